# MOVED
# ruff: noqa
from textprep.storage.locks import Lock as Lock  # MOVED  # noqa  # fmt: skip
