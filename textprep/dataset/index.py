# MOVED
# ruff: noqa
from textprep.dataset.shards import TOKEN_INDEX as SCHEMA  # MOVED  # noqa  # fmt: skip
from textprep.dataset.shards import decode_index as decode_index  # MOVED  # noqa  # fmt: skip
