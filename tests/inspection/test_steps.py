"""`inspect`, `diff` and the report on a job of `[[steps]]`."""

import json

import pytest
from support import build, write

from textprep.config.rules import RULES
from textprep.dataset.manifest import load_manifest
from textprep.errors import UsageError
from textprep.inspection.report import render
from textprep.inspection.report.funnel import build_funnels

ONLY_WORDS = {f"gopher.{name}": False for name in RULES["gopher"] if name != "min_words"}


def at_least(words, **more):
    return {"quality": "gopher", "thresholds": ONLY_WORDS | {"gopher.min_words": words}, **more}


def numbered(path, texts):
    records = (json.dumps({"n": number, "text": text}) for number, text in enumerate(texts, 1))
    return write(path, "\n".join(records).encode())


def lower(record):
    return record["text"].lower()


def funnels(folder):
    return build_funnels(str(folder), load_manifest(str(folder)))


def counts(funnel):
    return [(row.cause.label, row.reached, row.dropped) for row in funnel.rows]


def test_named_steps_are_explained_in_their_order(tmp_path, out, dropped, inspect, command):
    texts = ["A b c", "A b c", "Too short", "a B C", "Not this text", "", "The last stays"]
    steps = [
        {"dedup": True, "name": "first"},
        at_least(3, name="strict"),
        {"apply": lower, "name": "lowered"},
        {"where": "n <> 5", "name": "chosen"},
        {"dedup": True, "name": "again"},
    ]
    build(numbered(tmp_path / "in.jsonl", texts), out, steps=steps)
    found = dropped(out)
    assert [(d["record"], d["reason"], d["detail"], d["text"]) for d in found] == [
        (2, "first", "the same text as in.jsonl:1", "A b c"),
        (3, "strict.min_words", "2 words, below the limit of 3", "Too short"),
        (4, "again", "the same text as in.jsonl:1", "a b c"),
        (5, "chosen", "its fields fail --where n <> 5", "not this text"),
        (6, "empty", "its text is empty or null", ""),
    ]
    assert not any("step" in drop for drop in found)
    assert dropped(out, "--reason", "strict") == found[1:2]
    assert dropped(out, "--reason", "lowered") == []
    with pytest.raises(UsageError, match=r"are: empty, first, strict\.min_words, chosen, again\."):
        dropped(out, "--reason", "second")
    assert "dropped as again: the same text as in.jsonl:1\n  | a b c" in inspect(
        out, "--id", "in.jsonl:4"
    )

    [funnel] = funnels(out)
    assert counts(funnel) == [
        ("empty", 7, 1),
        ("first", 6, 1),
        ("strict.min_words", 5, 1),
        ("chosen", 4, 1),
        ("again", 3, 1),
    ]
    originals = [row.dropped_quotes[0].other.lines for row in funnel.rows[1::3]]
    assert originals == [("A b c",), ("a b c",)] and funnel.rows[2].histogram

    command("gc", out)  # the cache held the function's results
    again = dropped(out, "--reason", "again")[0]
    assert again["text"] == "a B C" and again["text_note"] in inspect(out, "--dropped")
    assert "text_note" not in dropped(out, "--reason", "first")[0]
    assert funnels(out)[0].rows[-1].dropped_quotes[0].note == again["text_note"]
    assert "as it was read" in render(str(out))


def test_steps_that_share_a_reason_are_told_apart(tmp_path, out, dropped, inspect):
    texts = ["a", "a b", "a b c", "a b c d", "b c d e", "c d e f", "d e f g"]
    source = numbered(tmp_path / "in.jsonl", texts)
    of_source = [{"where": "n <> 4"}, at_least(2)]
    sources = [
        {"name": "x", "inputs": source, "epochs": 1, "steps": of_source},
        {"name": "y", "inputs": source, "epochs": 1},
    ]
    build(None, out, sources=sources, steps=[at_least(4), {"where": "n < 6"}])
    found = [drop for drop in dropped(out) if drop["file"] == "x/in.jsonl"]
    assert [(drop["record"], drop["step"], drop.get("limit")) for drop in found] == [
        (1, 1, 2),
        (2, 2, 4),
        (3, 2, 4),
        (4, 0, None),
        (6, 3, None),
        (7, 3, None),
    ]
    assert "where (steps[3]): its fields fail --where n < 6" in inspect(out, "--dropped")
    x, y = funnels(out)
    assert counts(x) == [
        ("where (steps[0])", 7, 1),
        ("gopher.min_words (steps[1])", 6, 1),
        ("gopher.min_words (steps[2])", 5, 2),
        ("where (steps[3])", 3, 2),
    ]
    assert [quote.place.record for quote in x.rows[3].dropped_quotes] == [6, 7]
    assert [row.histogram.limit for row in x.rows[1:3]] == ["2", "4"]
    assert counts(y) == [("gopher.min_words", 7, 3), ("where", 4, 2)]


def test_a_named_near_copy_and_leak_stand_beside_what_they_match(tmp_path, out, inspect):
    text = " ".join(f"Word{number}" for number in range(200))
    item = " ".join(f"Term{number}" for number in range(30))
    source = numbered(tmp_path / "in.jsonl", [text, f"{text} More", f"Asked: {item}"])
    quiz = write(tmp_path / "quiz.jsonl", json.dumps({"q": item, "other": "unread"}).encode())
    steps = [
        {"decontaminate": quiz, "decontaminate_field": "q", "name": "leak"},
        {"apply": lower},
        {"near_dedup": True, "name": "alike"},
    ]
    build(source, out, steps=steps)
    shown = inspect(out, "--dropped")
    assert "alike: about" in shown and "The document that stays:\n  | word0 word1" in shown
    assert "leak: it holds 100% of the benchmark item" in shown and "| Asked: Term0" in shown
    assert f"The item:\n  | {item}\n" in shown and "unread" not in shown
    assert counts(funnels(out)[0]) == [("leak", 3, 1), ("alike", 2, 1)]


def test_a_late_pii_step_masks_what_earlier_steps_dropped(tmp_path, out, inspect):
    address = "jane.doe@mail.org"
    source = numbered(
        tmp_path / "in.jsonl", [address, f"to {address}", f"to {address}", "it stays"]
    )
    write(source, source.read_bytes() + f'\n["{address}"]'.encode())
    steps = [at_least(2), {"dedup": True}, {"clean": ["pii"]}]
    build(source, out, steps=steps, on_error="skip", max_rejected=1)
    for shown in inspect(out, "--dropped"), render(str(out)):
        assert "to email@example.com" in shown and "jane" not in shown


def test_diff_names_the_step_that_changed(tmp_path, out, command):
    source = numbered(tmp_path / "in.jsonl", ["a b", "a b c", "a b c d"])
    build(source, out, steps=[{"dedup": True}, at_least(2, name="strict")], keep_versions=2)
    steps = [{"where": "n < 9"}, {"dedup": True}, at_least(3, name="strict")]
    build(source, out, steps=steps, keep_versions=2)
    shown = command("diff", out)
    assert 'steps[0] from unset to {"where":"n < 9"}' in shown
    assert "steps[2].thresholds.gopher.min_words from 2" in shown and "steps[1]" not in shown
    assert "documents.dropped.strict.min_words from 0 to 1" in shown
    assert "1 went, such as in.jsonl:1" in shown
