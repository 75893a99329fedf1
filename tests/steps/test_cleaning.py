import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import vectors
from support.plain_cleaning import plain_wikitext

from textprep.cleaning import clean


def cleaned(texts, *cleaners):
    return [text.decode() for text in clean([text.encode() for text in texts], cleaners)]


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
@settings(max_examples=500)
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
