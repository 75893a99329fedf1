# MOVED
# ruff: noqa
from textprep.dataset.folder import check_ownership as check_ownership  # MOVED  # noqa  # fmt: skip
from textprep.dataset.folder import claim_folder as claim  # MOVED  # noqa  # fmt: skip
from textprep.dataset.folder import read_owner as owner_of  # MOVED  # noqa  # fmt: skip
