# MOVED
# ruff: noqa
from textprep.jobs.compare_tokenizers import Figures as Figures  # MOVED  # noqa  # fmt: skip
