# MOVED
# ruff: noqa
from textprep.steps.where.evaluation import Kind as Kind  # MOVED  # noqa  # fmt: skip
from textprep.steps.where.evaluation import kind_of as kind_of  # MOVED  # noqa  # fmt: skip
from textprep.steps.where.evaluation import kind_of_cell as kind_of_cell  # MOVED  # noqa  # fmt: skip
