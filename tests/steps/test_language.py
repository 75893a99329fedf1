import json

import pyarrow.parquet as pq
import pycld2
import pytest
from support import build, data_file, manifest, settle, small_tokenizer, snapshot, write
from support.fasttext_models import library_scores, trained
from support.model_runs import drops, judge_language

import textprep
from textprep.config.steps import CurationSettings
from textprep.errors import UsageError
from textprep.jobs.ray_steps import make_pass
from textprep.readers.unit_reader import UnitReader

TEXTS = {
    "en": "The river rose in the spring, and the people of the valley had to rebuild their mill.",
    "de": "Im Frühling stieg der Fluss, und die Leute im Tal mussten ihre Mühle wieder aufbauen.",
    "fr": "La rivière a monté au printemps, et les gens de la vallée ont reconstruit leur moulin.",
    "he": "הנהר עלה באביב, ואנשי העמק היו צריכים לבנות מחדש את הטחנה שלהם.",
    "no": "Jeg vet ikke hvordan de klarte det, men noen av dem bygget møllen opp igjen selv.",
    "jv": "Kali kuwi banjir ing mangsa rendheng, lan wong-wong ing desa kudu mbangun omahe maneh.",
    "zh": "春天河水上涨了，山谷里的人们不得不重新建造他们的磨坊。",
}
TRADITIONAL = "春天河水上漲了，山谷裡的人們不得不重新建造他們的磨坊，這個工作很難。"
LABELS = {"eng_Latn": "en", "deu_Latn": "de", "cmn_Hans": "zh", "cmn_Hant": "fr", "nb": "no"}


def codes(typed, **settings):
    [step] = make_pass(CurationSettings(language=typed, **settings)).steps
    return step.recorded["language"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lines = [f"__label__{label} {TEXTS[code]}" for label, code in LABELS.items()] * 40
    return trained(tmp_path_factory.mktemp("language") / "lid.bin", lines, minn=2, maxn=4, epoch=40)


@pytest.fixture(autouse=True)
def _no_notes_at_home(monkeypatch, tmp_path):
    monkeypatch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(tmp_path / "assets"))


@pytest.fixture
def run(tmp_path, out):
    """Builds from `TEXTS`, followed by a record without letters."""
    corpus = write(tmp_path / "in.jsonl", [*TEXTS.values(), "12 345 67"])
    tokenizer = small_tokenizer(tmp_path / "tokenizer")
    settle()
    return lambda to=out, **settings: build(corpus, to, tokenizer=tokenizer, **settings)


def test_other_languages_are_dropped_with_their_names(run, out):
    run(language="en,de")
    found = [(row["reason"], row["value"], row["note"]) for row in drops(out).values()]
    others = ["fr", "he", "no", "jv", "zh", "undetermined"]
    assert found == [("language", 0, code) for code in others]


def test_other_languages_and_thresholds_read_no_text(run, out, tmp_path, monkeypatch):
    run(tmp_path / "fresh", language="fr,zh", language_threshold=0.9)
    run(language="en")
    monkeypatch.delattr(UnitReader, "consume")
    run(language="zh,FR", language_threshold=0.9)
    assert sorted(drops(out)) == [1, 2, 4, 5, 6, 8]
    assert manifest(out)["splits"] == manifest(tmp_path / "fresh")["splits"]


def test_any_asks_that_each_texts_own_language_reach_the_threshold():
    texts = [TEXTS["de"], TEXTS["zh"], f"{TEXTS['en']} {TEXTS['de']}", "12 345"]
    scores, _ = judge_language(texts, language="Any")
    assert [score >= 0.65 for score in scores] == [True, True, False, False]
    assert scores[2] > 0.4 and codes("ANY") == ["any"]
    with pytest.raises(UsageError, match="'any' beside other codes"):
        codes("de,any")


def test_curate_writes_the_likeliest_language_whichever_was_asked_for(tmp_path, out):
    corpus = write(tmp_path / "in.jsonl", [*TEXTS.values(), "12 345 67"])
    textprep.curate(corpus, out, language="en", language_threshold=0, format="parquet")
    [shard] = out.glob("train/*.parquet")
    assert pq.read_table(shard)["detected_language"].to_pylist() == [*TEXTS, "undetermined"]


def test_a_threshold_of_0_keeps_even_the_undetermined(run, out):
    run(language="en", language_threshold=0)
    assert drops(out) == {}


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        *[("EN", "en"), ("en-US", "en"), ("pt_BR", "pt"), ("es-419", "es"), ("zh-TW", "zh")],
        *[("nb", "no"), ("nb-NO", "no"), ("iw", "he"), ("fil", "tl"), ("__label__de", "de")],
    ],
)
def test_codes_as_people_write_them(typed, meant):
    assert codes(typed) == [meant]


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        *[("english", "'en' (English)"), ("eng_Latn", "'en'"), ("deu", "'de'"), ("spa", "'es'")],
        *[("jp", "'ja'"), ("zh-Hant", "'zh'"), ("germna", "'de'"), ("un", "")],
    ],
)
def test_an_unknown_code_is_an_error(typed, hint):
    with pytest.raises(UsageError) as caught:
        codes(f"fr,{typed}")
    assert f"{typed!r}, which CLD2" in str(caught.value)
    assert (f"Did you mean {hint}" if hint else "It has: aa, ab") in str(caught.value)


def test_both_chinese_scripts_are_zh():
    scores, _ = judge_language([TRADITIONAL, TEXTS["zh"] + TRADITIONAL], language="zh")
    assert min(scores) > 0.9


SHORT = {
    "zh": [
        *("明天会下雨吗？", "按大小排列以下动物：老鼠、大象、猫。", "謝謝你的幫忙", "水温很高。"),
        *("请解释 Transformer 和 attention mechanism 的区别。", "我用iPhone拍照"),
        "写一个函数：\ndef add(first, second):\n    return first + second\n它返回两个数的和。",
    ],
    "ja": ["東京都港区", "駅前広場", "今日は雨です。", "JavaScriptでasync/awaitを使う方法"],
    "ko": ["안녕하세요", "大韓民國 憲法은 國民의 權利를 保障한다", "JavaScript로 function 만들기"],
    "ru": ["Привет, как дела?"],
    "en": ["The word 你好 means hello in Chinese.", "How are you?"],
}


@pytest.mark.parametrize("code", SHORT)
def test_short_texts_and_those_with_latin_words_stay_and_no_others(code):
    texts = [text for of_language in SHORT.values() for text in of_language]
    scores, _ = judge_language(texts, language=code)
    assert [text for text, score in zip(texts, scores, strict=True) if score >= 0.65] == SHORT[code]


def test_a_mixed_text_scores_the_share_of_all_languages_that_are_named():
    text = " ".join([TEXTS["en"], TEXTS["de"], TEXTS["en"].upper()])
    percents = {code: percent for _, code, percent, _ in pycld2.detect(text, isPlainText=True)[2]}
    assert 0 < percents["de"] < percents["en"]
    assert judge_language([text], language="de") == ([percents["de"] / 100], ["en"])
    assert judge_language([text], language="de,en")[0][0] > 0.95


def test_what_cannot_be_told_is_undetermined():
    found = judge_language(["", " ", "ok", "3.14", "🙂🙂"], language="en,nl")
    assert found == ([0] * 5, ["undetermined"] * 5)


def test_text_is_not_taken_for_html():
    assert judge_language([f"<script {TEXTS['de']}>"], language="de")[0][0] > 0.9


def test_no_character_is_refused():
    every = "".join(chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000)
    with pytest.raises(pycld2.error):
        pycld2.detect(every)
    spoiled = TEXTS["de"].replace(" ", "\0", 2).replace(" ", "\x85", 2).replace(" ", "\uffff", 2)
    scores, _ = judge_language([every, spoiled, TEXTS["de"]], language="de")
    assert scores[0] < 0.1 and scores[1] == scores[2] > 0.9


def test_a_long_text_is_scored_to_its_end(monkeypatch):
    monkeypatch.setattr("textprep.steps.models.PART_BYTES", 100)
    text = f"{TEXTS['en']} " * 10 + f"{TEXTS['de']} " * 30
    [score], notes = judge_language([text], language="de")
    assert score == pytest.approx(0.75, abs=0.05) and notes == ["de"]


def test_real_pages_score_as_in_the_library_in_any_order():
    lines = data_file("web/pages.jsonl").read_bytes().splitlines()
    pages = [json.loads(line)["text"] for line in lines]
    pages = [page for page in pages if page.replace("\n", "").isprintable()]
    found = [pycld2.detect(page, isPlainText=True)[2] for page in pages]
    expected = [sum(entry[2] for entry in row if entry[1] == "en") / 100 for row in found]
    assert len(pages) > 100 and judge_language(pages[::-1], language="en")[0] == expected[::-1]


def test_a_fasttext_model_scores_as_in_the_library(model):
    texts = [*TEXTS.values(), f"{TEXTS['en'][:40]}\n{TEXTS['de'][:40]}"]
    scores, notes = judge_language(texts, language="eng_Latn,deu_Latn", language_model=model)
    expected = library_scores(model, texts)
    pairs = [(found["__label__eng_Latn"], found["__label__deu_Latn"]) for found in expected]
    assert scores == [sum(score for score in pair if score >= 0.01) for pair in pairs]
    assert [f"__label__{note}" for note in notes] == [max(row, key=row.get) for row in expected]


def test_a_fasttext_model_has_codes_of_its_own(model):
    found = codes("ENG-latn,cmn,no", language_model=model)
    assert found == ["cmn_Hans", "cmn_Hant", "eng_Latn", "nb"]
    with pytest.raises(UsageError, match=r"lid\.bin does not know\. Did you mean 'deu_Latn'"):
        codes("de", language_model=model)


def test_another_detector_measures_anew_and_tokenizes_nothing(run, out, model):
    run(language="en")
    assert run(language="eng", language_model=model).units_tokenized == 0
    assert drops(out)[2]["note"] == "deu_Latn" and 1 not in drops(out)
    assert not any(str(model.parent).encode() in data for data in snapshot(out).values())
