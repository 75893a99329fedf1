import json
import shutil

import pytest
from support import build, small_tokenizer, texts, write
from support.chats import CHATML, assistant, build_chats, user

import textprep
from textprep import TextprepError


@pytest.fixture
def diff(command):
    return lambda *arguments: json.loads(command("diff", *arguments, "--json"))


def moves(difference):
    return {entry["source"]: (entry["came"], entry["went"]) for entry in difference["documents"]}


@pytest.mark.parametrize(
    "settings",
    [
        {"seq_len": 32},
        {"shuffle": True, "validation": 0.2, "format": "parquet"},
        {"pack": "best-fit", "seq_len": 32},
    ],
)
def test_documents_are_followed_through_edits_and_renames(
    settings, corpus, out, diff, small_units, monkeypatch
):
    monkeypatch.setattr("textprep.inspection.diff.TOKENS_AT_ONCE", 100)
    settings |= {"keep_versions": 2, "shard_size": "3kB"}
    first = build(corpus, out, **settings)
    old = texts(40, seed=1)
    write(corpus / "1.jsonl", ["inserted", *old[:9], old[9] + "!", *old[11:], old[20]])
    (corpus / "2.jsonl").rename(corpus / "renamed.jsonl")
    (corpus / "3.jsonl").unlink()
    write(corpus / "5.jsonl", texts(7, seed=5))
    second = build(corpus, out, **settings)

    found = diff(out)
    assert found == diff(out, first.version, second.version) == diff(out, 1)
    assert (found["before"]["version"], found["after"]["version"]) == (
        first.version,
        second.version,
    )
    assert found["inputs"] == {
        "added": ["5.jsonl", "renamed.jsonl"],
        "changed": ["1.jsonl"],
        "removed": ["2.jsonl", "3.jsonl"],
        "unchanged": 2,
    }
    assert {"name": "documents.written", "before": 200, "after": 168} in found["ledger"]
    [documents] = found["documents"]
    assert (documents["came"], documents["went"]) == (3 + 7, 2 + 40)
    assert documents["first_came"] == ["1.jsonl:1", "1.jsonl:11", "1.jsonl:41"]
    assert documents["first_went"][:2] == ["1.jsonl:10", "1.jsonl:11"]
    assert moves(diff(out, 0, 1)) == {None: (42, 10)} and moves(diff(out, 0, 0)) == {None: (0, 0)}


def test_two_folders_with_other_settings(corpus, out, tmp_path, diff, command):
    build(corpus, out)
    other = tmp_path / "other"
    bpe = small_tokenizer(tmp_path / "bpe")
    short = build(corpus, other, tokenizer=bpe, min_tokens=99).ledger.documents.dropped["too_short"]
    found = diff(out, other)
    assert found["tokenizer"]["before"].startswith("gpt2") and found["notes"] == []
    assert {"name": "min_tokens", "before": 0, "after": 99} in found["settings"]
    assert moves(found) == {None: (0, short)}
    said = command("diff", out, other)
    assert "min_tokens from 0 to 99" in said and f"{short} went, such as 0.jsonl:" in said

    write(corpus / "0.jsonl", texts(41))
    build(corpus, other, tokenizer=bpe)
    assert moves(found := diff(out, other)) == {None: (41, 40)}
    assert "no tokens to compare" in found["notes"][0]


def test_a_mix_is_compared_by_source_and_a_repeat_is_no_other_document(tmp_path, out, diff):
    def built(counts, epochs):
        sources = [
            {"name": name, "inputs": write(tmp_path / f"{name}.jsonl", texts(count, ord(name)))}
            | {"epochs": epochs}
            for name, count in counts.items()
        ]
        build(None, out, sources=sources, shuffle=True, keep_versions=2)

    built({"a": 50, "b": 50, "c": 9}, epochs=1)
    built({"a": 55, "b": 48, "d": 4}, epochs=3)
    assert moves(diff(out)) == {"a": (5, 0), "b": (0, 2), "c": (0, 9), "d": (4, 0)}


def test_without_the_old_shards_all_but_the_documents_is_compared(corpus, out, diff, command):
    build(corpus, out)
    with pytest.raises(TextprepError, match="knows of no version before"):
        diff(out)
    write(corpus / "5.jsonl", texts(7, seed=5))
    build(corpus, out, append=True)
    assert moves(diff(out)) == {None: (7, 0)}
    build(corpus, out, seq_len=64)
    assert moves(diff(out)) == {None: (0, 0)}
    command("gc", out)
    found = diff(out)
    assert found["settings"] == [{"name": "seq_len", "before": 1024, "after": 64}]
    assert found["documents"] is None and "has deleted" in found["notes"][0]


def test_records_are_compared_by_their_places(corpus, out, tmp_path, diff):
    shutil.copy(corpus / "0.jsonl", corpus / "copy.jsonl")
    textprep.curate(corpus, out)
    build(corpus, tmp_path / "tokens", dedup=True)
    assert moves(diff(out, tmp_path / "tokens")) == {None: (0, 40)}


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_a_conversation_with_another_mask_is_another_document(format, tmp_path, out, diff):
    def built(template=CHATML, **first_answer):
        longer = [user("a"), assistant("b", **first_answer), user("c"), assistant("d")]
        chats = [[user("Hi"), assistant("Hello")], longer]
        build_chats(chats, tmp_path, template, format=format, keep_versions=2)

    built()
    built(weight=0)
    [documents] = diff(out)["documents"]
    assert documents["first_came"] == documents["first_went"] == ["chats.jsonl:2"]
    built("Another " + CHATML)
    assert "no tokens to compare" in diff(out)["notes"][0]
