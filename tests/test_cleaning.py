import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import vectors

from textprep.cleaning import clean


def cleaned(texts, *cleaners):
    return [text.decode() for text in clean([text.encode() for text in texts], cleaners)]


def plain_trim(text, opener, closer):
    done = ""
    while (start := text.find(opener)) >= 0 and (end := text.find(closer, start + 1)) >= 0:
        done += text[: start + 1] + text[start + 1 : end].strip() + closer
        text = text[end + 1 :]
    return done + text


def plain_wikitext(text):
    text = re.sub("/' [0-9]/", "/'[0-9]/", text.replace("s '", "s'"))
    for mark in "-,.":
        text = text.replace(f" @{mark}@ ", mark)
    for mark in ":;.!?,":
        text = text.replace(f" {mark} ", f"{mark} ")
    for pair in ("()", "[]", "{}", '""', "''"):
        text = plain_trim(text, *pair)
    for count in (4, 3, 2):
        text = text.replace(" ".join("=" * count), "=" * count)
    for old, new in [(" ° ", "°"), (" \n", "\n"), ("\n ", "\n"), (" N ", " 1 "), (" 's", "'s")]:
        text = text.replace(old, new)
    return text


@pytest.mark.vectors
def test_vectors():
    data = vectors("cleaning")
    cases = data["cases"] + data["corrected"]
    assert cleaned([case["text"] for case in cases], "wikitext") == [c["output"] for c in cases]


FRAGMENTS = [
    *"     s'/5N=°\n()[]{}\":;.!?,é日🙂\u00a0\u2003\u3000\x1c\x85±",
    *[" @-@ ", " @.@", "@,@ ", "/' 5/", "= =", " 's", " N "],
]
documents = st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=30).map("".join), max_size=5)


@given(documents)
@settings(max_examples=1500)
def test_wikitext_equals_the_plain_passes(texts):
    assert cleaned(texts, "wikitext") == list(map(plain_wikitext, texts))


@given(documents)
def test_squeeze_equals_the_plain_expression(texts):
    assert cleaned(texts, "squeeze") == [re.sub(r"([ \n])\1+", r"\1", text) for text in texts]


@pytest.mark.parametrize(("start", "repeated"), [("", "("), ("(", " "), ("", "[ ")])
def test_unclosed_openers_finish_unchanged(start, repeated):
    text = start + repeated * 3_000_000
    assert cleaned([text], "wikitext") == [text]


def test_cleaners_apply_in_order():
    assert cleaned(["a  , b"], "squeeze", "wikitext") == ["a, b"]
    assert cleaned(["a  , b"], "wikitext", "squeeze") == ["a , b"]
