"""The kernels, against datatrove's filters with our words plugged in."""

import json
import sys

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import data_file

from textprep.config.steps import CurationSettings
from textprep.jobs.ray_steps import make_pass
from textprep.steps.base import Texts
from textprep.steps.quality.refusals import MIDDLE
from textprep.steps.quality.text import (
    LETTER,
    LINE_BREAK,
    NOT_PUNCTUATION,
    TERMINAL,
    PaddedTexts,
    character_traits,
)

pytest.importorskip("datatrove.pipeline.filters")
from datatrove.utils.text import PUNCTUATION_SET, TERMINAL_PUNCTUATION
from support.plain_quality import (
    FILTERS,
    PLAIN_MEASURES,
    SPLITTER,
    datatrove_filter,
    plain_words,
    tidied,
)


def run(rule_set, texts, thresholds=()):
    """Each text's reason or None, the edited texts, and the measures."""
    [step] = make_pass(CurationSettings(quality=[rule_set], thresholds=thresholds)).steps
    edited, measures, _ = step.run(Texts([text.encode() for text in texts]), None)
    reasons = [None] * len(texts)
    table = pa.table(measures)
    for threshold in reversed(step.filters()):
        for number in np.flatnonzero(threshold.fails(table)):
            reasons[number] = threshold.reason
    return reasons, [text.decode() for text in edited.each], measures


def assert_as_datatrove(rule_set, texts, thresholds=(), **options):
    reasons, edited, measures = run(rule_set, texts, thresholds)
    judge = datatrove_filter(rule_set, **options)
    for number, text in enumerate(texts):
        reason, their_text = judge(text)
        if reason == "c4.max_brace_lines" and reasons[number] == "c4.max_lorem_ipsum_lines":
            # With both faults, datatrove names the one in the earlier line.
            assert measures["brace_lines"][number]
        else:
            assert reasons[number] == reason, text
        assert reason or edited[number] == their_text
    return reasons


def assert_plain_measures(rule_set, texts):
    measures = run(rule_set, texts)[2]
    for number, text in enumerate(texts):
        ours = {name: column[number] for name, column in measures.items()}
        by_byte = [character for character in tidied(text) for _ in character.encode()]
        letters = [0, *map(ord, filter(str.isalpha, by_byte[: len(by_byte) // 2]))]
        expected = PLAIN_MEASURES[rule_set](tidied(text)) | {MIDDLE: letters[-1]}
        assert ours == pytest.approx(expected, rel=0, abs=0, nan_ok=True)


@pytest.fixture(scope="module")
def pages():
    lines = data_file("web/pages.jsonl").read_bytes().splitlines()
    return [json.loads(line)["text"] for line in lines]


@pytest.mark.parametrize("rule_set", FILTERS)
def test_verdicts_on_web_pages_are_datatroves(rule_set, pages):
    reasons = assert_as_datatrove(rule_set, pages)
    assert None in reasons and len(set(reasons)) > 2


def test_finewebs_variant_of_c4_is_datatroves(pages):
    off = "c4.terminal_punctuation=false"
    assert_as_datatrove("c4", pages, off, filter_no_terminal_punct=False)


@pytest.mark.parametrize("rule_set", FILTERS)
@pytest.mark.parametrize("line_end", ["\r\n", "\r", "\r\r\n", " \n", "\t\xa0\r\n"])
def test_no_verdict_or_edit_depends_on_how_lines_end(rule_set, line_end, pages):
    spaced = [tidied(page).replace("\n", "\n\n") for page in pages[:50]]
    reasons, edited, measures = run(rule_set, [page.replace("\n", line_end) for page in spaced])
    expected = run(rule_set, spaced)
    np.testing.assert_equal((reasons, measures), expected[::2])
    assert None in reasons and (rule_set != "c4" or edited == expected[1])


SPACES = [*"    \n\n\n\t\r\x0b\x0c\x1c\x1e\x1f\x85\xa0\u2028\u2029\u3000", "\r\n", "\n\n"]
MARKS = [*"..,:/-_'’\"#•…!?。។\x00\x7f\u200b\ufeff🙂\U00011f43", "...", "--"]
LETTERS = [*"abéİß日𝒜1٣²１\u0301", "the", "The", "be", "that", "with", "abcdefgh", "thereabouts"]
C4_PHRASES = [
    *("[1]", "[]", "[٣2]", "[²]", "[", "]", "[edit]", "[Edit]", "[citation needed]", "[edit", "{"),
    *("lorem ipsum", "LOREM ", "ipsum", "İpsum", "JavaScript", "java", "script", "ſcript"),
    *("terms of ", "use", "USE", "s", " of", " cookies", " coo\u212aies", "cookie", " policy"),
    *("privacy", "One two three.", " a b c", "!\n", ".\n", '"\n'),
]


def strings_of(fragments, most):
    return st.lists(st.sampled_from(fragments), max_size=most).map("".join)


@st.composite
def repetitive(draw):
    """Few phrases in many orders, so that lines and n-grams repeat."""
    phrases = draw(st.lists(strings_of(SPACES + MARKS + LETTERS, 12), min_size=1, max_size=4))
    return draw(strings_of([*phrases, " ", "\n", "\n\n"], 30))


awkward = strings_of(SPACES + MARKS + LETTERS, 40)
same_letters = strings_of(["a ", "aa ", "aaa ", "aaaaaaa ", "b "], 60)
batches = st.lists(awkward | repetitive() | same_letters | st.text(max_size=20), max_size=4)


@given(batches)
@settings(max_examples=100)
def test_words_are_the_plain_expressions(texts):
    words = PaddedTexts([text.encode() for text in texts]).words
    for number, text in enumerate(texts):
        places = range(words.firsts[number], words.firsts[number + 1])
        found = [bytes(words.text[words.bounds[i] : words.bounds[i + 1]]).decode() for i in places]
        assert found == plain_words(text)


@given(batches)
@settings(max_examples=150)
def test_measures_and_verdicts_on_awkward_text(texts):
    for rule_set in PLAIN_MEASURES:
        assert_plain_measures(rule_set, texts)
        assert_as_datatrove(rule_set, texts)


# Our names for C4's settings, datatrove's, and values for each.
C4_SETTINGS = {
    "max_word_length": ("max_word_length", st.sampled_from([0, 6, 12, 1000, 1000])),
    "remove_citations": ("remove_citations", st.booleans()),
    "terminal_punctuation": ("filter_no_terminal_punct", st.booleans()),
    "min_line_words": ("min_words_per_line", st.integers(0, 3)),
    "remove_javascript": ("filter_javascript", st.booleans()),
    "remove_policies": ("filter_policy", st.booleans()),
    "min_sentences": ("min_num_sentences", st.integers(0, 4)),
}


@given(
    st.lists(strings_of(SPACES + MARKS + LETTERS + 3 * C4_PHRASES, 40), max_size=4),
    st.fixed_dictionaries({name: values for name, (_, values) in C4_SETTINGS.items()}),
    st.booleans(),
    st.booleans(),
)
@settings(max_examples=250)
def test_c4_edits_as_datatrove_with_any_settings(texts, chosen, lorem_ipsum, brace):
    options = {C4_SETTINGS[name][0]: value for name, value in chosen.items()}
    options |= {"filter_lorem_ipsum": lorem_ipsum, "filter_curly_bracket": brace}
    chosen |= {"max_lorem_ipsum_lines": lorem_ipsum and 0, "max_brace_lines": brace and 0}
    assert_as_datatrove("c4", texts, {"c4": chosen}, **options)


@given(awkward)
@settings(max_examples=120)
def test_sentences_are_the_plain_expressions(text):
    keep_all = {"c4": {"terminal_punctuation": False, "min_line_words": 0}}
    expected = sum(len(SPLITTER.sent_tokenize(line.strip())) for line in tidied(text).splitlines())
    assert run("c4", [text], keep_all)[2]["sentences"].tolist() == [expected]


def test_every_characters_traits_are_pythons_and_datatroves():
    everything = list(map(chr, range(sys.maxunicode + 1)))

    def having(trait):
        return set(map(chr, np.flatnonzero(character_traits() & trait).tolist()))

    assert having(LETTER) == set(filter(str.isalpha, everything))
    assert having(TERMINAL) == TERMINAL_PUNCTUATION
    not_punctuation = character_traits() & NOT_PUNCTUATION
    assert set(map(chr, np.flatnonzero(not_punctuation == 0))) == PUNCTUATION_SET
    lines = "x".join(everything).splitlines(keepends=True)
    assert having(LINE_BREAK) == {line[-1] for line in lines[:-1]}
    # `c4_lines.py` counts on there being no others.
    assert [other for other in everything[128:] if other.lower()[0].isascii()] == ["İ", "\u212a"]
