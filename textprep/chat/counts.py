# MOVED
# ruff: noqa
from textprep.chat import EMPTY_ANSWER as EMPTY_ANSWER  # MOVED  # noqa  # fmt: skip
from textprep.chat import LOST_REASONING as LOST_REASONING  # MOVED  # noqa  # fmt: skip
from textprep.chat import TYPED as TYPED  # MOVED  # noqa  # fmt: skip
