# MOVED
# ruff: noqa
from textprep.steps.models.cld2 import Cld2 as Cld2  # MOVED  # noqa  # fmt: skip
