# MOVED
# ruff: noqa
from textprep.steps.near_dedup.search import MOST_DOCUMENTS as MOST_DOCUMENTS  # MOVED  # noqa  # fmt: skip
