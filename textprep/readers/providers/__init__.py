# MOVED
# ruff: noqa
from textprep.readers.listing import DataFiles as DataFiles  # MOVED  # noqa  # fmt: skip
from textprep.readers.corpus import PROVIDERS as PROVIDERS  # MOVED  # noqa  # fmt: skip
