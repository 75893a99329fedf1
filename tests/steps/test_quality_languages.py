"""Rules that were made for English never drop another language unasked."""

import re

import pytest
from support import build, manifest, write
from support.stories import STORIES

from textprep.config.steps import CurationSettings
from textprep.errors import UsageError
from textprep.jobs.ray_steps import make_pass

ALL = ["gopher-repetition", "gopher", "c4", "fineweb"]


def advised(refusal):
    return re.findall(r"thresholds (\S+=\w+)", str(refusal.value))


@pytest.mark.parametrize(
    ("code", "quality", "language"),
    [
        *[("de", ["gopher"], ()), ("de", ALL, ()), ("hi", ["c4"], ()), ("zh", ALL, ())],
        *(("zh", [rule_set], ()) for rule_set in ALL),
        *[("hi", ["c4"], "en,hi"), ("zh", ALL, "en,zh"), ("th", ALL, "any")],
    ],
)
def test_another_language_is_refused_and_the_advice_keeps_it(code, quality, language, tmp_path):
    corpus = write(tmp_path / "a.jsonl", [STORIES["en"], *[STORIES[code]] * 7])
    out, settings = tmp_path / "out", {"quality": quality, "language": language}
    for is_dry in (False, bool(language)):  # the second run has its measures from the cache
        with pytest.raises(UsageError, match="made for English") as refusal:
            build(corpus, out, dry_run=is_dry, **settings)
    assert not (out / "manifest.json").exists()
    assert build(corpus, out, thresholds=advised(refusal), **settings).ledger.documents.written == 8


def test_c4_suits_many_languages():
    plan = make_pass(CurationSettings(language="EN-us,de,ru", quality=ALL))
    assert len(plan.steps) == 5


def test_rules_before_the_language_step_know_only_english(tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", [STORIES["de"]])
    rules = {"quality": "gopher", "thresholds": "gopher.min_stop_words=1"}
    with pytest.raises(UsageError, match="put the language step before the rules") as refusal:
        build(corpus, out, steps=[rules, {"language": "de"}])
    steps = [rules | {"thresholds": advised(refusal)}, {"language": "de"}]
    assert build(corpus, out, steps=steps).ledger.documents.written == 1


def test_english_may_be_asked_for_and_a_mixed_crawls_other_pages_just_go(tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", [STORIES["en"], STORIES["de"]] * 4)
    assert build(corpus, out, quality=ALL, language="en").ledger.documents.written == 4
    corpus = write(tmp_path / "b.jsonl", [STORIES["en"], STORIES["de"], STORIES["zh"]] * 4)
    assert build(corpus, tmp_path / "few", quality=ALL).ledger.documents.written == 4


def test_each_source_is_judged_by_its_own_language(tmp_path, out):
    sources = [
        {"name": code, "inputs": write(tmp_path / f"{code}.jsonl", [STORIES[code]])}
        | {"language": code, "epochs": 1}
        for code in ("en", "hi")
    ]
    with pytest.raises(UsageError, match=r"In the source 'hi': .* made for English"):
        build([], out, sources=sources, quality=ALL)
    sources[1]["thresholds"] = {"c4.terminal_punctuation": False}
    build([], out, sources=sources, quality=ALL)
    assert not manifest(out)["ledger"]["documents"]["dropped"]


def test_an_append_goes_by_the_settings_of_its_dataset(tmp_path, out, monkeypatch):
    settings = {"language": "en,hi", "quality": "c4", "append": True}
    write(tmp_path / "in/a.jsonl", [STORIES["en"]])
    with pytest.raises(UsageError, match="made for English"):
        build(tmp_path / "in", out, **settings)
    with monkeypatch.context() as patch:  # as a release without the refusal
        patch.setattr("textprep.steps.quality.step.check_languages", lambda *_: None)
        build(tmp_path / "in", out, **settings)
    write(tmp_path / "in/b.jsonl", [STORIES["en"].replace("mill", "forge")])
    assert build(tmp_path / "in", out, **settings).ledger.documents.written == 2
