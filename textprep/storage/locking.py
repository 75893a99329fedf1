# MOVED
# ruff: noqa
from textprep.storage.file_paths import is_on_s3 as is_on_s3  # MOVED  # noqa  # fmt: skip
from textprep.storage.locks import lock_for as lock_for  # MOVED  # noqa  # fmt: skip
