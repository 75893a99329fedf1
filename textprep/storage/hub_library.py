# MOVED
# ruff: noqa
from textprep.storage.hub import Unanswered as Unanswered  # MOVED  # noqa  # fmt: skip
from textprep.storage.hub import raise_on_failure as failing_loudly  # MOVED  # noqa  # fmt: skip
from textprep.storage.hub import share_listings as sharing_listings  # MOVED  # noqa  # fmt: skip
