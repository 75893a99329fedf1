import re

import ftfy
import pytest
from ftfy.chardata import CHARMAP_ENCODINGS
from hypothesis import given, settings
from hypothesis import strategies as st
from support import vectors
from support.plain_cleaning import plain_wikitext
from support.stories import STORIES

from textprep.cleaning import clean
from textprep.steps.clean import Clean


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


@pytest.mark.parametrize("encoding", CHARMAP_ENCODINGS)
def test_mojibake_repairs_each_line_as_ftfy_does(encoding):
    lines = [line.encode().decode(encoding) for line in "\n".join(STORIES.values()).split("\n")]
    repaired = list(map(ftfy.fix_encoding, lines))
    assert cleaned(["\n".join(lines)], "mojibake") == ["\n".join(repaired)] and repaired != lines


@pytest.mark.parametrize("at_once", [1, 1000])
def test_mojibake_of_other_kinds(at_once, monkeypatch):
    monkeypatch.setattr("textprep.cleaning.mojibake.MOST_BYTES_AT_ONCE", at_once)
    broken = ["sound é\r\ncafÃ©\r\n", "voilÃ le", "itÃ¢â‚¬â„¢s", "\x93so\x94", "â€œaâ€\ufffd"]
    expected = ["sound é\r\ncafé\r\n", "voilà le", "it’s", "“so”", "“a\ufffd"]
    assert cleaned(broken, "mojibake") == expected


def test_mojibake_leaves_sound_text_and_its_style_alone():
    texts = [*STORIES.values(), "“ﬁne” &amp; ＷＩＤＥ， e\u0301\x1b[0m\r\n", "SÃO PAULO", ""]
    assert cleaned(texts, "mojibake") == texts


def test_half_a_surrogate_pair_in_mojibake_gives_valid_text():
    [text] = cleaned([b"caf\xc3\xa9 \xed\xa0\xbd".decode("latin-1")], "mojibake")
    assert text.startswith("café")


def test_another_release_of_ftfy_is_another_step(monkeypatch):
    before = Clean("mojibake")
    monkeypatch.setattr("importlib.metadata.version", lambda library: "0")
    assert Clean("mojibake").identity != before.identity and before.libraries == ("ftfy",)


@pytest.mark.parametrize(
    ("text", "left"),
    [
        ("See https://a.example/b?c=d&e=%20#f, then go.", "See, then go."),
        ("A mill (HTTP://a.example/Mill_(building)).\nftp://b.example\nEnd", "A mill ().\n\nEnd"),
        ("На www.a.example/вики/Москва есть.", "На есть."),
        ("见https://a.example/b了解详情。", "见了解详情。"),
        ('<a href="http://a.example/">', '<a href="">'),
        *((text, text) for text in ("README.md at a.example", "awww.nice", "the http:// scheme")),
    ],
)
def test_urls(text, left):
    assert cleaned([text], "urls") == [left]


@pytest.mark.parametrize("repeated", ["http://(", "www..", "http://a(b"])
def test_urls_that_never_end_finish(repeated):
    text = repeated * 100_000 + "\nThe end"
    assert cleaned([text], "urls")[0].endswith("\nThe end")
