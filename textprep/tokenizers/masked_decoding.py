# MOVED
# ruff: noqa
from textprep.tokenizers.special_ids import masked_decode as masked_decode  # MOVED  # noqa  # fmt: skip
