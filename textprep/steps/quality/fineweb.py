# UNTIL THE NEW RuleSet LANDS: delete this file then.
# ruff: noqa
# type: ignore
from functools import partial

from textprep.steps.quality import columns

measure = partial(columns.measure, "fineweb")
