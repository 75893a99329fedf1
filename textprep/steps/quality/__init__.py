"""Texts go in. The measures that the quality rules judge come out, and for C4 edited texts.

A rule set is a module here with `measure(texts, **parameters)`, and a table of thresholds in
`config/quality.py`. Each counts exactly as datatrove does, given the words of `words.py` and a text
whose line ends `lines.py` has tidied.
"""

import unicodedata
from importlib import import_module

from textprep.config.curating import Curating
from textprep.config.quality import PARAMETERS, RULES
from textprep.steps.checks import Check, Filtered
from textprep.steps.steps import Result, Step, Texts

VERSION = 2  # raise it when the same text would give other measures, or another edit
MIDDLE = "middle_letter"  # a measure of every rule set: a sample of the corpus's scripts


class RuleSet(Step):
    in_kernels = True
    bytes_per_second = 200e6

    def __init__(self, name: str, parameters: dict[str, float | bool]) -> None:
        self.name, self.parameters = name, parameters
        self.identity = (name, VERSION, unicodedata.unidata_version, parameters)
        self.edits = name == "c4"

    def run(self, texts: Texts, loaded: None) -> Result:
        # Imported here, so that a run with only a new threshold does not load Numba.
        from textprep.steps.quality.columns import middle_letters

        module = import_module(f"{__name__}.{self.name.replace('-', '_')}")
        edited, measures = module.measure(texts, **self.parameters)
        return Result(edited, measures | {MIDDLE: middle_letters(texts)})


def filters(settings: Curating) -> list[Filtered]:
    found = []
    in_force: dict[str, float | bool] = {}
    for rule_set in settings.quality:
        parameters = {
            name: settings.thresholds.get(f"{rule_set}.{name}", default)
            for name, default in PARAMETERS.get(rule_set, {}).items()
        }
        limits = {
            name: settings.thresholds.get(f"{rule_set}.{name}", rule.default)
            for name, rule in RULES[rule_set].items()
        }
        checks = [
            _check(rule_set, name, limit) for name, limit in limits.items() if limit is not False
        ]
        in_force |= {f"{rule_set}.{name}": value for name, value in (limits | parameters).items()}
        # The manifest takes the last one's, so each also has those of the rule sets before it.
        recorded: dict[str, object] = {
            "quality": list(settings.quality),
            "thresholds": dict(in_force),
        }
        found.append(Filtered(RuleSet(rule_set, parameters), checks, recorded))
    return found


def _check(rule_set: str, name: str, limit: float) -> Check:
    rule = RULES[rule_set][name]
    return Check(
        reason=f"{rule_set}.{name}",
        step=rule_set,
        column=rule.measure,
        side="min" if name.startswith("min_") else "max",
        limit=float(limit),
        description=rule.description,
        scale=rule.scale,
    )
