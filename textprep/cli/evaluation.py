"""`textprep eval-samples`."""
