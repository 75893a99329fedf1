"""`textprep export`."""
