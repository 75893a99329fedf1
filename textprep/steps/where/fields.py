# MOVED
# ruff: noqa
from textprep.steps.where.condition import Field as Field  # MOVED  # noqa  # fmt: skip
from textprep.steps.where.condition import field_names as names_in  # MOVED  # noqa  # fmt: skip
