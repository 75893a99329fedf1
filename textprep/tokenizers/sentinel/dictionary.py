# MOVED
# ruff: noqa
from textprep.tokenizers.sentinel_vocabulary import parse_dictionary as parse_dictionary  # MOVED  # noqa  # fmt: skip
