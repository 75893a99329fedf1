# MOVED
# ruff: noqa
from textprep.readers.hf_datasets import as_file as as_file  # MOVED  # noqa  # fmt: skip
from textprep.readers.hf_datasets import wanted_columns as wanted_columns  # MOVED  # noqa  # fmt: skip
from textprep.readers.hf_datasets import wanted_fields as wanted_fields  # MOVED  # noqa  # fmt: skip
