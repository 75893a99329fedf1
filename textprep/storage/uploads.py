# MOVED
# ruff: noqa
from textprep.storage.buckets import abort_uploads as abort_uploads  # MOVED  # noqa  # fmt: skip
from textprep.storage.buckets import upload_together as upload_together  # MOVED  # noqa  # fmt: skip
