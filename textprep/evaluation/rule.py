# MOVED
# ruff: noqa
from textprep.evaluation.layout import SampleRule as SampleRule  # MOVED  # noqa  # fmt: skip
from textprep.evaluation.layout import make_sample_rule as sample_rule  # MOVED  # noqa  # fmt: skip
