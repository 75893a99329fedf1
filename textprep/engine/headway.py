# MOVED
# ruff: noqa
from textprep.engine.progress import report_progress as tell  # MOVED  # noqa  # fmt: skip
