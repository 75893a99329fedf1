# MOVED
# ruff: noqa
from textprep.outputs.record_schema import VERSION as VERSION  # MOVED  # noqa  # fmt: skip
from textprep.outputs.record_schema import shape_of as shape_of  # MOVED  # noqa  # fmt: skip
