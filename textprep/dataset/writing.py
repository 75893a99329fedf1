# MOVED
# ruff: noqa
from textprep.dataset.shards import write_shard as write_shard  # MOVED  # noqa  # fmt: skip
