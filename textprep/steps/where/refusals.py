# MOVED
# ruff: noqa
from textprep.steps.where.condition import condition_error as refusal  # MOVED  # noqa  # fmt: skip
