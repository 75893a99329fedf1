# MOVED
# ruff: noqa
from textprep.bpe_training.pieces import check_pattern_suits as check_pattern_suits  # MOVED  # noqa  # fmt: skip
from textprep.bpe_training.pieces import count_cuts_at_marks as count_cuts_at_marks  # MOVED  # noqa  # fmt: skip
