# MOVED
# ruff: noqa
from textprep.outputs.record_files import RecordFile as Encoder  # MOVED  # noqa  # fmt: skip
from textprep.outputs.record_files import JsonLinesFile as JsonLines  # MOVED  # noqa  # fmt: skip
from textprep.outputs.record_files import ParquetFile as Parquet  # MOVED  # noqa  # fmt: skip
from textprep.outputs.record_files import find_misfit as column_that_fails  # MOVED  # noqa  # fmt: skip
