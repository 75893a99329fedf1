# MOVED
# ruff: noqa
from textprep.bpe_training.coordinator import LocalMergers as LocalMergers  # MOVED  # noqa  # fmt: skip
