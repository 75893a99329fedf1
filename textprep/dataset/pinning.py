# MOVED
# ruff: noqa
from textprep.dataset.retention import pin as pin  # MOVED  # noqa  # fmt: skip
from textprep.dataset.retention import unpin as unpin  # MOVED  # noqa  # fmt: skip
