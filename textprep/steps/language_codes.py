# MOVED
# ruff: noqa
from textprep.steps.models.labels import resolve_language as labels_for  # MOVED  # noqa  # fmt: skip
