# MOVED
# ruff: noqa
from textprep.outputs.drop_files import FILE_BYTES as FILE_BYTES  # MOVED  # noqa  # fmt: skip
