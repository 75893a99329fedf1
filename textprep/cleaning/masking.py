# MOVED
# ruff: noqa
from textprep.cleaning import mask_pii as masked  # MOVED  # noqa  # fmt: skip
from textprep.cleaning import mask_cause as masked_cause  # MOVED  # noqa  # fmt: skip
