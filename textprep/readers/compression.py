# MOVED
# ruff: noqa
from textprep.readers.streams import COMPRESSION_SUFFIXES as SUFFIXES  # MOVED  # noqa  # fmt: skip
