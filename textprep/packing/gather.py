# MOVED
# ruff: noqa
from textprep.packing.placement import copy_runs as copy_runs  # MOVED  # noqa  # fmt: skip
