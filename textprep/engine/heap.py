# MOVED
# ruff: noqa
from textprep.engine.resources import release_heap as release_heap  # MOVED  # noqa  # fmt: skip
from textprep.engine.resources import tune_heap as tune_heap  # MOVED  # noqa  # fmt: skip
