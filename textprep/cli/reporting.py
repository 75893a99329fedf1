"""`textprep report`."""
