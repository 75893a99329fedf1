"""`textprep build`: files go in, and shards of packed token rows come out. Start at `recipe`."""
