"""`textprep eval-samples`: records go in, and shards of samples come out. Start at `recipe`."""
