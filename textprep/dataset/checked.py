# MOVED
# ruff: noqa
from textprep.dataset.folder import DamagedFile as DamagedFile  # MOVED  # noqa  # fmt: skip
from textprep.dataset.folder import MISSING as MISSING  # MOVED  # noqa  # fmt: skip
from textprep.dataset.folder import blame_file as blaming  # MOVED  # noqa  # fmt: skip
from textprep.dataset.folder import damaged_file_error as damaged  # MOVED  # noqa  # fmt: skip
from textprep.dataset.folder import open_checked as opened  # MOVED  # noqa  # fmt: skip
