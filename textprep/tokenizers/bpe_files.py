# MOVED
# ruff: noqa
from textprep.tokenizers.bpe_model import format_bpe_files as files_of  # MOVED  # noqa  # fmt: skip
from textprep.tokenizers.bpe_model import parse_bpe_files as parse  # MOVED  # noqa  # fmt: skip
