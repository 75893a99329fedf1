# MOVED
# ruff: noqa
from textprep.readers.file_names import HELD_OUT as HELD_OUT  # MOVED  # noqa  # fmt: skip
from textprep.readers.file_names import split_of as split_of  # MOVED  # noqa  # fmt: skip
