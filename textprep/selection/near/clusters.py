# MOVED
# ruff: noqa
from textprep.steps.near_dedup.search import adopt as adopt  # MOVED  # noqa  # fmt: skip
