# MOVED
# ruff: noqa
from textprep.readers.formats.delimited import MOST_HELD_BYTES as MOST_HELD_BYTES  # MOVED  # noqa  # fmt: skip
