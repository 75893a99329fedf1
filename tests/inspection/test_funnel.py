"""The funnel, its histograms and its examples."""

import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, build, snapshot, texts, write

from textprep.config.rules import RULES
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.manifest import load_manifest
from textprep.inspection.reasons import Reasons
from textprep.inspection.report import funnel, render
from textprep.inspection.report.charts import draw_histogram
from textprep.outputs.drop_files import edges_of
from textprep.selection.filters import Threshold

# So that the number of words alone decides.
ONLY_WORDS = {f"gopher.{name}": False for name in RULES["gopher"] if not name.endswith("n_words")}


def funnels(folder):
    return funnel.build_funnels(str(folder), load_manifest(str(folder)))


def counts(rows):
    return [(row.cause.label, row.reached, row.dropped) for row in rows]


def of_words(numbers):
    return [" ".join(["word"] * number) for number in numbers]


def test_a_threshold_has_its_histogram_and_both_sides(tmp_path, out, small_units):
    write(tmp_path / "in/a.jsonl", ["", *of_words(range(1, 41)), *of_words([40])])
    write(tmp_path / "in/b.jsonl", of_words(range(41, 61)))
    thresholds = ONLY_WORDS | {"gopher.min_words": 10, "gopher.max_words": 50}
    flags = {"quality": "gopher", "thresholds": thresholds, "dedup": True, "min_tokens": 12}
    build(tmp_path / "in", out, **flags)
    first = snapshot(out)
    build(tmp_path / "in", out, **flags)
    assert snapshot(out) == first
    [found] = funnels(out)
    assert counts(found.rows) == [
        ("empty", 62, 1),
        ("gopher.min_words", 61, 9),
        ("gopher.max_words", 52, 10),
        ("too_short", 42, 2),
        ("duplicate", 40, 1),
    ]
    _, least, most, short, copies = found.rows
    assert [quote.caption for quote in short.dropped_quotes + short.kept_quotes] == [
        "11",
        "10",
        "12",
        "13",
        "14",
    ]
    assert [quote.lines[0] for quote in least.dropped_quotes] == of_words([9, 8, 7])
    assert [quote.lines[0] for quote in least.kept_quotes] == of_words([10, 11, 12])
    assert [quote.caption for quote in most.dropped_quotes] == ["51", "52", "53"]
    [copy] = copies.dropped_quotes
    assert (copy.place, copy.other.place) == (("a.jsonl", 42), ("a.jsonl", 41))
    assert copy.lines == copy.other.lines == tuple(of_words([40]))

    words, _, tokens = Reasons(str(out), load_manifest(str(out))).thresholds.values()
    for record, values in ((words, [*range(1, 61), 40]), (tokens, [*range(10, 51), 40])):
        assert record.counts == np.histogram(values, [0, *record.edges, np.inf])[0].tolist()
    assert "under 10 words" in render(str(out))


def test_each_source_of_a_mix_has_its_own(tmp_path, out):
    write(tmp_path / "a.jsonl", of_words([1, 20, 30]))
    write(tmp_path / "b.jsonl", b'{\n{"text": ""}\n' + (tmp_path / "a.jsonl").read_bytes())
    curated = {"quality": "gopher", "thresholds": ONLY_WORDS | {"gopher.min_words": 25}}
    sources = [
        {"name": "a", "inputs": tmp_path / "a.jsonl", "epochs": 2, **curated},
        {"name": "b", "inputs": tmp_path / "b.jsonl", "epochs": 1},
    ]
    build(None, out, sources=sources, dedup=True, on_error="skip", max_rejected=1)
    assert [(found.source, counts(found.rows)) for found in funnels(out)] == [
        ("a", [("gopher.min_words", 3, 2)]),
        ("b", [("rejected", 5, 1), ("empty", 4, 1), ("duplicate", 3, 1)]),
    ]
    assert funnels(out)[1].rows[2].dropped_quotes[0].other.place == ("a/a.jsonl", 3)


def test_an_example_stays_text_and_short(tmp_path, out, monkeypatch):
    text = '</p><script>alert("日本語")</script>\x1b\u202e' + "x" * 100_000
    build(write(tmp_path / "<img src=x>.jsonl", [text, text]), out, dedup=True)
    page = render(str(out))
    assert "<script" not in page and "<img" not in page and len(page) < 200_000
    assert (
        page.count("&lt;/p&gt;&lt;script&gt;alert(&#34;日本語&#34;)&lt;/script&gt;\\x1b\\u202exx")
        == 2
    )
    monkeypatch.setattr(funnel, "MOST_INPUT_BYTES", 1000)
    assert "too much input" in funnels(out)[0].rows[0].dropped_quotes[0].why_no_text


def test_without_drops_or_without_lists(tmp_path, out):
    build(write(tmp_path / "in.jsonl", texts(3)), out)
    assert funnels(out) == []
    stored = ROOT / "tests/compat/v1/npy"
    assert counts(funnels(stored)[0].rows) == [("duplicate", 13, 1)]
    assert "A refresh adds them" in render(str(stored))


@pytest.mark.parametrize("scale", ["share", "ratio", "count"])
@settings(max_examples=40)
@given(side=st.sampled_from(["min", "max"]), data=st.data())
def test_any_limit_parts_the_bars(scale, side, data):
    limit = data.draw(st.floats(0, 1 if scale == "share" else 1e15, allow_subnormal=False))
    described = {"reason": "r", "side": side, "limit": limit, "description": "", "scale": scale}
    edges = edges_of(Threshold(step="", column="", **described))
    assert limit in edges and len(edges) < 130
    bins = {"edges": edges, "counts": [1] * (len(edges) + 1), "reached": 0, "dropped": 0}
    record = FilterRecord(None, **described, **bins, kept_examples=[], dropped_examples=[])
    drawn = draw_histogram(record)
    lower, upper = (drawn.dropped, drawn.kept) if side == "min" else (drawn.kept, drawn.dropped)
    bars = [list(map(int, re.findall(r"M(\d+)", path))) for path in (lower, upper)]
    above = sum(edge <= limit for edge in edges)
    assert bars == [list(range(above)), list(range(above, len(edges) + 1))]
