# MOVED
# ruff: noqa
from textprep.packing.kernels import split_documents as split_documents  # MOVED  # noqa  # fmt: skip
