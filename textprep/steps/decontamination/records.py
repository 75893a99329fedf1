# MOVED
# ruff: noqa
from textprep.steps.decontamination.items import ASKED_FIELDS as ASKED  # MOVED  # noqa  # fmt: skip
from textprep.steps.decontamination.items import read_items as items_in  # MOVED  # noqa  # fmt: skip
