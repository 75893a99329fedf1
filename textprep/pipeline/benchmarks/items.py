# MOVED
# ruff: noqa
from textprep.steps.decontamination.texts import BenchmarkTexts as Items  # MOVED  # noqa  # fmt: skip
from textprep.steps.decontamination.texts import SAMPLED_ITEMS as SAMPLED_ITEMS  # MOVED  # noqa  # fmt: skip
from textprep.steps.decontamination.texts import _FoldedTexts as _Folded  # MOVED  # noqa  # fmt: skip
