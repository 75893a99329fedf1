# MOVED
# ruff: noqa
from textprep.steps.apply.dependencies import OpenedFiles as OpenedFiles  # MOVED  # noqa  # fmt: skip
from textprep.steps.apply.dependencies import hash_path as hash_of  # MOVED  # noqa  # fmt: skip
