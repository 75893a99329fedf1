# MOVED
# ruff: noqa
from textprep.readers.formats import Run as Run  # MOVED  # noqa  # fmt: skip
