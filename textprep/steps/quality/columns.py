# UNTIL THE NEW RuleSet LANDS: delete this file then.
# ruff: noqa
# type: ignore
from textprep.steps.quality import rule_sets
from textprep.steps.quality.text import PaddedTexts
from textprep.steps.steps import Result, Texts


def padded(texts):
    if "padded" not in texts.derived:
        texts.derived["padded"] = PaddedTexts(texts.each)
    return texts.derived["padded"]


def middle_letters(texts):
    return rule_sets.middle_letters(padded(texts))


def measure(rule_set, texts, **parameters):
    edited, measures = rule_sets.measure(rule_set, padded(texts), **parameters)
    return Result(texts if edited is None else Texts(edited), measures)
