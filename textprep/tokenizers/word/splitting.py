# MOVED
# ruff: noqa
from textprep.tokenizers.word_vocabulary import split_runs as runs_of  # MOVED  # noqa  # fmt: skip
