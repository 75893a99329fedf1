"""After a language step, the rules judge each document as a text in its own language."""

import json
import random

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from icu4py.breakers import WordBreaker
from support import build, manifest, settle, small_tokenizer, write
from support.model_runs import drops
from support.stories import STORIES

import textprep
from textprep.config.steps import CurationSettings
from textprep.dataset.manifest import load_manifest
from textprep.errors import UsageError
from textprep.inspection.drops import iter_drops, list_parts
from textprep.inspection.reasons import Reasons
from textprep.inspection.report.funnel import build_funnels
from textprep.jobs.ray_steps import make_pass
from textprep.readers.documents import Batch
from textprep.readers.unit_reader import UnitReader
from textprep.steps.models.cld2 import Cld2
from textprep.steps.quality.languages import load_profiles, profile_name, profiles_of
from textprep.steps.quality.rule_sets import measure
from textprep.steps.quality.spacing import with_spaces
from textprep.steps.quality.text import PaddedTexts

RULE_SETS = ["gopher-repetition", "fineweb", "gopher"]
AFAR = (
    "nagay tanih nagay tanii maacisse kaa yab nagay sugte qafar afih baaxo xiqtam edde yaaben " * 2
)
NUMBERS = " 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30."


def judge(texts, **settings):
    """Each text's reason, or "", as `textprep.ray` finds it."""
    plan = make_pass(CurationSettings(**{"language": "any", "quality": RULE_SETS} | settings))
    batch = Batch([text.encode() for text in texts], pa.table({"text": texts}))
    return plan.run_and_judge(batch, lambda step: step.load())[1]


def words_of(text, script=""):
    texts = [text.encode()]
    words = PaddedTexts(texts, False, with_spaces(texts, script)).words
    bounds = words.bounds[: words.firsts[1] + 1]
    return [bytes(words.text[bounds[n] : bounds[n + 1]]).decode() for n in range(len(bounds) - 1)]


@pytest.fixture
def run(tmp_path, out):
    tokenizer = small_tokenizer(tmp_path / "tokenizer")

    def run(texts, name="a", **settings):
        if texts:
            write(tmp_path / f"in/{name}.jsonl", texts)
            settle()
        settings = {"language": "any", "quality": RULE_SETS} | settings
        return build(tmp_path / "in", out, tokenizer=tokenizer, **settings)

    return run


def test_good_text_stays_in_every_script():
    assert dict(zip(STORIES, judge([*STORIES.values()]), strict=True)) == dict.fromkeys(STORIES, "")


@pytest.mark.parametrize("code", [code for code in STORIES if code not in ("en", "ko")])
def test_word_salad_goes(code):
    [profile, *_], draws = profiles_of(code), random.Random(code)
    words = [word for word in words_of(STORIES[code], profile.script) if len(word) > 1]
    words = sorted({*words} - {*profile.stop_words})
    space = "" if code in ("zh", "ja", "th") else " "
    salad = space.join(draws.choices(words, k=600))
    by_chance = " ".join([*profile.stop_words[:2], salad])
    texts = [f"{salad}.", f"{by_chance}.", ", ".join(words * 2) + ".", "\n".join(words * 2)]
    assert all(judge(texts, language_threshold=0))


def test_a_batch_gives_what_each_text_gives_alone():
    texts = [*STORIES.values(), STORIES["de"] + NUMBERS, "404", STORIES["zh"][:30], AFAR]
    assert judge(texts, language_threshold=0) == [
        judge([text], language_threshold=0)[0] for text in texts
    ]


def test_verdicts_are_datatroves_with_fineweb_2s_figures():
    filters = pytest.importorskip("datatrove.pipeline.filters")
    from datatrove.data import Document
    from support.plain_quality import REASONS, SPLITTER

    # From FineWeb-2's pipeline, and its configs/rus_Cyrl.yml.
    off = dict.fromkeys(("dup_para_frac", "dup_line_char_frac", "dup_para_char_frac"), 0)
    stop_words = profiles_of("ru")[0].stop_words
    assert stop_words[:4] == ("в", "и", "на", "с") and len(stop_words) == 22
    theirs = {
        "gopher-repetition": filters.GopherRepetitionFilter(
            language=SPLITTER,
            dup_line_frac=0.322,
            top_n_grams=[(2, 0.184), (3, 0.164), (4, 0.146)],
            dup_n_grams=[*enumerate([0.168, 0.156, 0.145, 0.133, 0.121, 0.109], 5)],
            **off,
        ),
        "fineweb": filters.FineWebQualityFilter(
            language=SPLITTER,
            short_line_thr=999,
            char_duplicates_ratio=0.1,
            line_punct_thr=0.231,
            new_line_ratio=0.139,
        ),
        "gopher": filters.GopherQualityFilter(
            language=SPLITTER,
            min_avg_word_length=3,
            max_avg_word_length=11,
            max_non_alpha_words_ratio=0.713,
            stop_words=stop_words,
        ),
    }
    draws, words = random.Random(1), STORIES["ru"].replace(".", "").split()

    def page():
        ends = draws.choices(["", ".", NUMBERS[:20]], [draws.random() for _ in range(3)], k=12)
        lines = [" ".join(draws.sample(words, draws.randint(1, 12))) + end for end in ends]
        return "\n".join(lines + draws.sample(lines, draws.choice([0, 0, 1, 2, 3, 7])))

    pages = [page() for _ in range(150)]
    for rule_set, rules in theirs.items():
        verdicts = [rules.filter(Document(text, id="")) for text in pages]
        expected = ["" if v is True else f"{rule_set}.{REASONS[rule_set][v[1]]}" for v in verdicts]
        found = judge(pages, quality=rule_set, language_threshold=0)
        assert found == expected and len({*found}) > 2


WORDS = st.text("aбह日", min_size=1, max_size=2) | st.text("aб", min_size=7, max_size=10)


@given(st.lists(WORDS, max_size=63, unique=True), st.lists(WORDS, max_size=30), st.data())
@settings(max_examples=60)
def test_stop_words_are_counted_as_in_plain_python(stop_words, others, data):
    near_misses = [word + "a" for word in stop_words]
    words = others + data.draw(st.lists(st.sampled_from([*stop_words, *near_misses, "x"])))
    _, found = measure("gopher", PaddedTexts([" ".join([*words, "x"]).encode()]), (*stop_words,))
    assert found["stop_words"] == len({*words} & {*stop_words})
    assert found["stop_word_share"] == sum(word in stop_words for word in words) / (len(words) + 1)


def test_words_in_other_scripts():
    thai = STORIES["th"].splitlines()[1]
    assert words_of(f"{thai}... 3.5 km", "Thai") == [*WordBreaker(thai, "th"), "...", "3.5", "km"]
    assert words_of("我们喜欢Python。\n今天", "Hani") == ["我们", "喜欢", "Python", "。", "今天"]
    assert words_of("학교에서 집으로 간다.", "Hang") == [
        "학교",
        "에서",
        "집",
        "으로",
        "간",
        "다",
        ".",
    ]
    assert words_of("བོད་སྐད།", "Tibt") == ["བོད་", "སྐད", "།"]
    assert words_of("anak-anak - می\u200cرود\u200f a\u200bb") == [
        *("anak-anak", "-", "می\u200cرود", "a", "b")
    ]


@pytest.mark.parametrize(
    ("label", "text", "name"),
    [
        *[("sr", "Воденица, Wi-Fi", "srp_Cyrl"), ("sr", "Vodenica", "srp_Latn")],
        *[("srp_Latn", "Воденица", "srp_Latn"), ("ku", "ئاش", "ckb_Arab"), ("hi", "", "hin_Deva")],
        *[("zh", "", "cmn_Hani"), ("zho_Hant", "", "cmn_Hani"), ("ar", "", "arb_Arab")],
        *[("no", "", "nob_Latn"), ("ms", "", "zsm_Latn"), ("tl", "", "fil_Latn")],
        *[("als", "", "gsw_Latn"), ("als_Latn", "", "als_Latn"), ("pt-BR", "", "por_Latn")],
        *[("EN", "", "eng_Latn"), ("deu_Cyrl", "", "deu_Cyrl"), ("aa", "", "aa")],
    ],
)
def test_a_label_finds_its_profile(label, text, name):
    assert profile_name(label, text.encode()) == name


def test_the_table_is_sound_and_covers_the_default_detector():
    profiles = load_profiles()
    assert len(profiles.by_name) > 1900
    for name, profile in profiles.by_name.items():
        assert profiles_of(name) == [profile]
        assert 2 <= len({*profile.stop_words}) == len(profile.stop_words) < 64
    assert all(profile_name(code, b"text") in profiles.by_name for code in profiles.by_code)
    lacking = {code for code in Cld2().languages if not profiles_of(code)}
    assert lacking == {"aa", "na", "xx-Bugi", "xx-Goth", "zzp"}


def test_a_language_without_limits_is_refused_or_counted_apart(run, out):
    with pytest.raises(UsageError, match="has no limits for 'aa'"):
        run([AFAR, STORIES["de"]], language="aa,de")
    run([])
    assert [(row["reason"], row["note"]) for row in drops(out).values()] == [
        ("gopher-repetition.no_limits", "aa")
    ]
    assert explanations(out) == ["the rules have no limits for its language (aa)"]


def test_it_passes_with_limits_that_the_user_has_chosen():
    with pytest.raises(UsageError) as refusal:
        judge([AFAR], language="aa", quality="fineweb")
    advised = str(refusal.value).removesuffix(".").split(" --thresholds ")[1:]
    assert judge([AFAR], language="aa", quality="fineweb", thresholds=advised) == [""]


def explanations(out):
    listed = load_manifest(str(out))
    reasons = Reasons(str(out), listed)
    parts = list_parts(str(out), listed)
    return [reasons.explain(drop) for part in parts for drop in iter_drops(part.load())]


def funnel_row(out, reason):
    [funnel] = build_funnels(str(out), load_manifest(str(out)))
    return next(row for row in funnel.rows if row.cause.reason == reason)


def test_inspect_and_the_report_state_the_limit_that_judged(run, out):
    texts = [STORIES[code] + NUMBERS for code in ("en", "de", "ru")]
    texts.append(STORIES["ru"] + NUMBERS[:30] + ".")  # too many numbers for English
    run(texts, quality="gopher")
    limits = [words.partition("limit of ")[2] for words in explanations(out)]
    assert limits == ["80% (eng_Latn)", "77.4% (deu_Latn)", "71.3% (rus_Cyrl)"]
    row = funnel_row(out, "gopher.min_alphabetic_words")
    assert row.meaning == "under 71.3% to 80% of the words have a letter, by language"
    assert row.kept_quotes[0].caption.endswith("with a limit of 71.3% (rus_Cyrl)")
    assert row.histogram.limit == "limit" and row.histogram.kept and row.histogram.dropped

    run([], quality="gopher", language="ru")
    row = funnel_row(out, "gopher.min_alphabetic_words")
    assert (row.meaning, row.histogram.limit) == ("under 71.3% of the words have a letter", "71.3%")


def test_the_users_limit_wins_and_no_change_of_one_reads_text(run, out, monkeypatch):
    run([STORIES["en"], STORIES["de"] + NUMBERS, STORIES["zh"] + NUMBERS], language="en")
    monkeypatch.delattr(UnitReader, "consume")
    run([], language="de,zh", thresholds="gopher.min_alphabetic_words=0.5")
    assert [row["reason"] for row in drops(out).values()] == ["language"]


def test_an_append_needs_the_same_limits(run, out):
    run([STORIES["de"]], language="de", append=True)
    recorded = manifest(out)["settings"]["thresholds"]
    assert (recorded["gopher.max_word_length"], recorded["gopher.min_words"]) == ("by language", 50)
    with pytest.raises(UsageError, match=r'gopher\.max_word_length from "by language" to 10'):
        run([], language="de", append=True, thresholds="gopher.max_word_length=10")
    run([STORIES["de"] + NUMBERS], "b", language="de", append=True)
    assert explanations(out)[0].endswith("77.4% (deu_Latn)")

    other = load_profiles()._replace(fingerprint="other")
    with pytest.MonkeyPatch.context() as patch, pytest.raises(UsageError, match="language_limits"):
        patch.setattr("textprep.steps.quality.step.load_profiles", lambda: other)
        run([], language="de", append=True)


def test_english_alone_is_recorded_and_judged_as_without_a_language_step():
    def thresholds(**settings):
        steps = make_pass(CurationSettings(quality=RULE_SETS, **settings)).steps[-3:]
        return [(step.recorded, step.filters()) for step in steps]

    assert thresholds(language="en") == thresholds()
    assert thresholds(language="en", language_threshold=0.3) != thresholds()


def test_only_a_language_step_names_the_language(run, out):
    record = json.dumps({"text": STORIES["de"], "detected_language": "de"}).encode() + b"\n"
    write(out.parent / "in/a.jsonl", record)
    write(out.parent / "in/b.jsonl", [STORIES["en"]])
    run([], language=[], quality="gopher")
    assert drops(out)[1]["reason"] == "gopher.min_stop_words"
    # `where` starts a new pass, so the language reaches the rules through the stored records.
    steps = [{"language": "any"}, {"where": "detected_language = 'de'"}, {"quality": "gopher"}]
    build(out.parent / "in", out, steps=steps)
    assert [(row["file"], row["reason"]) for row in drops(out).values()] == [("b.jsonl", "where")]


def test_a_conversation_is_judged_by_its_language(tmp_path, out):
    def chat(answer):
        turns = {"user": STORIES["zh"][:14], "assistant": answer}
        return json.dumps({"messages": [{"role": r, "content": c} for r, c in turns.items()]})

    corpus = write(tmp_path / "a.jsonl", f"{chat(STORIES['zh'])}\n{chat('好的。')}\n".encode())
    textprep.curate(corpus, out, chat=True, language="zh", quality="gopher", executor="inline")
    assert manifest(out)["ledger"]["documents"]["dropped"] == {"gopher.min_words": 1}
