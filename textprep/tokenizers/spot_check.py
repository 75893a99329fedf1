# MOVED
# ruff: noqa
from textprep.tokenizers.encoder import SpotCheck as SpotCheck  # MOVED  # noqa  # fmt: skip
