# MOVED
# ruff: noqa
from textprep.inspection.report import render as render  # MOVED  # noqa  # fmt: skip
