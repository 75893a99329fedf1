# MOVED
# ruff: noqa
from textprep.chat.rule import NeverStops as NeverStops  # MOVED  # noqa  # fmt: skip
from textprep.chat.rule import check_template as check_template  # MOVED  # noqa  # fmt: skip
from textprep.chat.rule import stopping_settings as stopping_settings  # MOVED  # noqa  # fmt: skip
