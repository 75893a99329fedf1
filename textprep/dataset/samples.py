# MOVED
# ruff: noqa
from textprep.dataset.shards import SAMPLE_COLUMNS as COLUMNS  # MOVED  # noqa  # fmt: skip
from textprep.dataset.shards import SAMPLE_INDEX as INDEX  # MOVED  # noqa  # fmt: skip
from textprep.dataset.shards import SAMPLE_INDEX_WITH_IDS as INDEX_WITH_IDS  # MOVED  # noqa  # fmt: skip
from textprep.dataset.shards import encode_samples as encode_samples  # MOVED  # noqa  # fmt: skip
