# MOVED
# ruff: noqa
from textprep.storage.locks import lock_for as lock_for  # MOVED  # noqa  # fmt: skip
