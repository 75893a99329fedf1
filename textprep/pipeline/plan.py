# MOVED
# ruff: noqa
from textprep.passes.sources import UNIT_BYTES as UNIT_BYTES  # MOVED  # noqa  # fmt: skip
