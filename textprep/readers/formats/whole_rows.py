# MOVED
# ruff: noqa
from textprep.readers.formats.columnar import holds_json as holds_json  # MOVED  # noqa  # fmt: skip
