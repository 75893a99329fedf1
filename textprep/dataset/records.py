# MOVED
# ruff: noqa
from textprep.dataset.shards import RECORD_INDEX as INDEX  # MOVED  # noqa  # fmt: skip
from textprep.dataset.shards import RECORD_SUFFIXES as SUFFIXES  # MOVED  # noqa  # fmt: skip
from textprep.dataset.shards import describe_fields as described  # MOVED  # noqa  # fmt: skip
