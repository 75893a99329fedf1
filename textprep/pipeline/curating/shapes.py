# MOVED
# ruff: noqa
from textprep.outputs.record_schema import Shape as Shape  # MOVED  # noqa  # fmt: skip
from textprep.outputs.record_files import parquet_error as beyond_parquet  # MOVED  # noqa  # fmt: skip
from textprep.outputs.record_schema import schema_for as schema_for  # MOVED  # noqa  # fmt: skip
