# MOVED
# ruff: noqa
from textprep.outputs.drop_files import edges_of as edges_of  # MOVED  # noqa  # fmt: skip
