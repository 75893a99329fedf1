# MOVED
# ruff: noqa
from textprep.storage.file_paths import Entry as Entry  # MOVED  # noqa  # fmt: skip
