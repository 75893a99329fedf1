# MOVED
# ruff: noqa
from textprep.steps.models.labels import strip_prefix as bare  # MOVED  # noqa  # fmt: skip
from textprep.steps.models.labels import format_labels as listed  # MOVED  # noqa  # fmt: skip
