"""Plan, stages and commit. The only package that imports Ray."""
