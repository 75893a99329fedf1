# MOVED
# ruff: noqa
from textprep.engine.payload import Pickler as Pickler  # MOVED  # noqa  # fmt: skip
from textprep.engine.payload import SentByValue as SentByValue  # MOVED  # noqa  # fmt: skip
