# MOVED
# ruff: noqa
from textprep.readers.fields import select_texts as chosen_texts  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import is_within as is_within  # MOVED  # noqa  # fmt: skip
from textprep.readers.fields import iter_texts as texts_in  # MOVED  # noqa  # fmt: skip
