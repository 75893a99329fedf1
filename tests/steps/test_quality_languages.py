"""Rules that were made for English never drop another language unasked."""

import re

import pytest
from support import build, manifest, write

from textprep.config.steps import CurationSettings
from textprep.errors import UsageError
from textprep.jobs.ray_steps import make_pass
from textprep.steps.quality.step import check_languages

ALL = ["gopher-repetition", "gopher", "c4", "fineweb"]
PAGES = {
    "en": """The mill stood by the river for a hundred years, and ground all grain that grew nearby.
Farmers came with their carts from every village around it.
One spring the water rose higher than anyone could remember.
Both wheels were torn away during that single night.
Nobody had the money to build such a thing again, and so the place fell quiet.""",
    "de": """Die Mühle stand hundert Jahre lang am Fluss und mahlte das Korn der ganzen Gegend.
Aus jedem Dorf kamen Bauern mit ihren schweren Wagen herbei.
In einem Frühling stieg das Wasser höher als je zuvor.
Beide Räder wurden in einer einzigen Nacht fortgerissen.
Niemand hatte genug Geld für einen Neubau, und so wurde es still an diesem Ort.""",
    "zh": """河边的磨坊已经有一百年的历史，附近的粮食都在这里磨成面粉。
农民们赶着马车从各个村子来到这里。
有一年春天，河水涨得比任何时候都高。
两个水轮在一夜之间全被冲走了。
没有人出得起重建的钱，于是这个地方安静了下来。""",
    "hi": """नदी के किनारे एक पुरानी चक्की सौ साल तक चलती रही।
आसपास के हर गाँव से किसान अपनी गाड़ियाँ लेकर आते थे।
एक बार बसंत में पानी बहुत ऊपर तक चढ़ आया।
दोनों पहिए उसी रात बह गए और फिर कभी नहीं मिले।
किसी के पास उसे दोबारा बनाने के पैसे नहीं थे।""",
}


def advised(refusal):
    return re.findall(r"thresholds (\S+=\w+)", str(refusal.value))


@pytest.mark.parametrize("is_named", [True, False])
@pytest.mark.parametrize(
    ("code", "quality"),
    [("de", ["gopher"]), ("de", ALL), ("hi", ["c4"]), ("zh", ALL), *(("zh", [n]) for n in ALL)],
)
def test_another_language_is_refused_and_the_advice_keeps_it(code, quality, is_named, tmp_path):
    corpus, out = write(tmp_path / "a.jsonl", [PAGES["en"], *[PAGES[code]] * 7]), tmp_path / "out"
    settings = {"quality": quality} | ({"language": ["en", code]} if is_named else {})
    for is_dry in (False, is_named):  # the second run has its measures from the cache
        with pytest.raises(UsageError, match="made for English") as refusal:
            build(corpus, out, dry_run=is_dry, **settings)
    assert not (out / "manifest.json").exists()
    assert build(corpus, out, thresholds=advised(refusal), **settings).ledger.documents.written == 8


@pytest.mark.parametrize(
    ("language", "quality", "thresholds"),
    [
        ("EN-us,eng_Latn", ALL, {}),
        ("de,ru,hin_Latn", ["gopher-repetition", "c4", "fineweb"], {}),
        ("de", ALL, {"gopher.min_stop_words": 0}),
        ("ko", ["gopher"], {"gopher.min_stop_words": False, "gopher.min_word_length": 1}),
    ],
)
def test_rules_that_suit_the_language_pass(language, quality, thresholds):
    rule_sets = make_pass(CurationSettings(quality=quality, thresholds=thresholds)).steps
    check_languages(language.split(","), rule_sets)
    with pytest.raises(UsageError, match="'cmn_Hani' has no spaces"):
        check_languages(["cmn_Hani"], rule_sets)


def test_fewer_stop_words_are_still_english_ones():
    settings = CurationSettings(
        language="de", quality="gopher", thresholds="gopher.min_stop_words=1"
    )
    with pytest.raises(UsageError, match=r"gopher\.min_stop_words=false"):
        make_pass(settings)


def test_english_may_be_asked_for_and_a_mixed_crawls_other_pages_just_go(tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", [PAGES["en"], PAGES["de"]] * 4)
    assert build(corpus, out, quality=ALL, language="en").ledger.documents.written == 4
    corpus = write(tmp_path / "b.jsonl", [PAGES["en"], PAGES["de"], PAGES["zh"]] * 4)
    assert build(corpus, tmp_path / "few", quality=ALL).ledger.documents.written == 4


def test_each_source_is_judged_by_its_own_language(tmp_path, out):
    sources = [
        {"name": code, "inputs": write(tmp_path / f"{code}.jsonl", [PAGES[code]])}
        | {"language": code, "epochs": 1}
        for code in ("en", "de")
    ]
    with pytest.raises(UsageError, match=r"In the source 'de': .* made for English"):
        build([], out, sources=sources, quality="gopher")
    sources[1]["thresholds"] = {"gopher.min_stop_words": False}
    build([], out, sources=sources, quality="gopher")
    assert not manifest(out)["ledger"]["documents"]["dropped"]


def test_an_append_goes_by_the_settings_of_its_dataset(tmp_path, out, monkeypatch):
    settings = {"language": "en,de", "quality": "gopher", "append": True}
    write(tmp_path / "in/a.jsonl", [PAGES["en"]])
    with pytest.raises(UsageError, match="made for English"):
        build(tmp_path / "in", out, **settings)
    with monkeypatch.context() as patch:  # as a release without the refusal
        patch.setattr("textprep.steps.quality.step.check_languages", lambda *_: None)
        build(tmp_path / "in", out, **settings)
    write(tmp_path / "in/b.jsonl", [PAGES["en"].replace("mill", "forge")])
    assert build(tmp_path / "in", out, **settings).ledger.documents.written == 2
