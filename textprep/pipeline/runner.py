# MOVED
# ruff: noqa
from textprep.jobs.run import run_job as run  # MOVED  # noqa  # fmt: skip
