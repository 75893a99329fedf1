# MOVED
# ruff: noqa
from textprep.dataset.versions import list_versions as versions_of  # MOVED  # noqa  # fmt: skip
