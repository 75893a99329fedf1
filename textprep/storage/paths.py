# MOVED
# ruff: noqa
from textprep.storage.failures import HUB_LOGIN as HUB_LOGIN  # MOVED  # noqa  # fmt: skip
from textprep.storage.failures import report_errors as reporting  # MOVED  # noqa  # fmt: skip
