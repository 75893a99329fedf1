# MOVED
# ruff: noqa
from textprep.readers.detection import open_for_format as stream_for  # MOVED  # noqa  # fmt: skip
