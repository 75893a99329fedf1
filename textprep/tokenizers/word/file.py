# MOVED
# ruff: noqa
from textprep.tokenizers.word_vocabulary import format_words_file as files_of  # MOVED  # noqa  # fmt: skip
