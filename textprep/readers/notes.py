# MOVED
# ruff: noqa
from textprep.readers.problems import InputWarning as Doubt  # MOVED  # noqa  # fmt: skip
from textprep.readers.problems import MANY_DOCUMENTS as MANY_DOCUMENTS  # MOVED  # noqa  # fmt: skip
from textprep.readers.problems import Notes as Notes  # MOVED  # noqa  # fmt: skip
from textprep.readers.problems import is_explained_by_name as is_explained_by_name  # MOVED  # noqa  # fmt: skip
