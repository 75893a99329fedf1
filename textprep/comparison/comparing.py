# MOVED
# ruff: noqa
from textprep.jobs.compare_tokenizers import Comparison as Comparison  # MOVED  # noqa  # fmt: skip
from textprep.jobs.compare_tokenizers import SourceFigures as SourceFigures  # MOVED  # noqa  # fmt: skip
from textprep.jobs.compare_tokenizers import compare as compare  # MOVED  # noqa  # fmt: skip
