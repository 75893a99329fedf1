import random
import sys
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import plain_overlaps as plain

from textprep.arrays import Ragged
from textprep.steps.folding import PADDING, fold
from textprep.steps.near_dedup.signatures import signatures_of, similarity

WORDS = [
    "the",
    "Mill",
    "a",
    "eightsix",
    "extraordinarily",
    "é",
    "日本",
    "ﬁn",
    "42",
    "-",
    "\n",
    "🙂",
]
TEXTS = st.lists(st.sampled_from([*WORDS, " ", " ", " "]), max_size=40).map("".join)


def joined(texts):
    return Ragged.of_bytes([text.encode() for text in texts])


def letters(text):
    return fold(joined([text]), with_spaces=False).to_bytes()[0]


def alike(text, other):
    first, second = signatures_of(joined([text, other]))
    return similarity((first == second).sum())


@pytest.mark.parametrize("with_spaces", [True, False])
def test_every_code_point_folds_as_the_plain_rule_says(with_spaces):
    points = [*range(0xD800), *range(0xE000, 0x34100), 0xE0100, sys.maxunicode]
    texts = ["".join(map(chr, points[at : at + 97])) for at in range(0, len(points), 97)]
    found = fold(joined(texts), with_spaces)
    expected = [plain.folded(text) for text in texts]
    assert found.to_bytes() == [
        text if with_spaces else text.replace(b" ", b"") for text in expected
    ]
    assert len(found.values) == found.offsets[-1] + PADDING


@pytest.mark.parametrize(
    ("text", "other"),
    [
        ("Don’t, STOP!", "dont\r\nstop"),
        ("Straße ﬁn", "STRASSE fin"),
        ("naïve cafe\u0301", "naive café"),
        ("ＡＢＣ１２３", "abc123"),
        ("soft\xadhyphen", "softhyphen"),
        ("ΟΔΟΣ Ёлка", "οδος елка"),
        ("한국어 がぎ", unicodedata.normalize("NFD", "한국어 がぎ")),
        ("ｶﾀｶﾅ、漢字。", "カタカナ漢字"),
    ],
)
def test_case_accents_width_and_punctuation_play_no_part(text, other):
    assert letters(text) == letters(other) != b""


def test_digits_and_letters_stay_apart():
    texts = ["10", "20", "abc", "абв", "αβγ", "日", "本", "कि", "का", "あ", "い"]
    assert len(set(map(letters, texts))) == len(texts)


@settings(max_examples=30)
@given(st.lists(TEXTS | st.text(max_size=30), max_size=4))
def test_signatures_are_the_plain_ones(texts):
    assert signatures_of(joined(texts)).tolist() == list(map(plain.signature, texts))


def test_long_and_repetitive_texts_have_the_plain_signatures():
    texts = [" ".join(plain.made_up(6000, 1)), "the same six words once more " * 3000 + "the end"]
    assert signatures_of(joined(texts)).tolist() == list(map(plain.signature, texts))


def test_agreement_estimates_the_jaccard_similarity_of_real_pages():
    rng, pages = random.Random(0), [page for page in plain.web_pages() if len(page) > 500]
    pairs = [(page, plain.edited(page, rng.uniform(0, 0.2), rng)) for page in pages]
    errors = np.array([alike(*pair) - plain.jaccard(*pair) for pair in pairs])
    # Independent hashes would be off by 0.03.
    assert abs(errors.mean()) < 0.005 and errors.std() < 0.032


@pytest.mark.parametrize(
    "alphabet", [range(0x4E00, 0x5200), range(0x3041, 0x3094), range(0xE01, 0xE2F)]
)
def test_scripts_without_spaces_have_shingles(alphabet):
    rng = random.Random(0)
    text, other = ("".join(map(chr, rng.choices(alphabet, k=2000))) for _ in range(2))
    assert alike(text, f"{text[:700]}。{other[:9]}{text[705:]}") > 0.9
    assert alike(text, other) < 0.1
