# MOVED
# ruff: noqa
from textprep.dataset.retention import delete_retired as delete_retired  # MOVED  # noqa  # fmt: skip
from textprep.dataset.retention import place_files as place_files  # MOVED  # noqa  # fmt: skip
