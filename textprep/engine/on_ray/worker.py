# MOVED
# ruff: noqa
from textprep.engine.tasks import Reply as Reply  # MOVED  # noqa  # fmt: skip
