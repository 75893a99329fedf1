# MOVED
# ruff: noqa
from textprep.steps.decontamination.index import find_texts as finds_in  # MOVED  # noqa  # fmt: skip
