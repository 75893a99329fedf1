"""`textprep inspect`."""
