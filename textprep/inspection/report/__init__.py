"""`textprep report`. A dataset's folder goes in, and one HTML page comes out. Start at `page`."""
