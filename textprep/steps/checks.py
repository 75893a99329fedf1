# MOVED
# ruff: noqa
from textprep.selection.filters import Threshold as Check  # MOVED  # noqa  # fmt: skip
