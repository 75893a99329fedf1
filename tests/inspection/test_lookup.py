"""`inspect --id`."""

import json

import pytest
from support import ROOT, build, shards, texts, write

import textprep
from textprep.errors import DataError, UsageError
from textprep.inspection import lookup


@pytest.fixture
def source(tmp_path):
    documents = [*texts(30, words=20), "x", texts(1, words=20)[0]]
    ids = [*range(30), "short", 7]
    records = (json.dumps({"id": id, "text": t}) for id, t in zip(ids, documents, strict=True))
    return write(tmp_path / "in.jsonl", "\n".join(records).encode())


@pytest.fixture
def found(inspect):
    return lambda folder, id: json.loads(inspect(folder, "--id", id, "--json"))["documents"]


@pytest.mark.parametrize("pack", ["concat", "best-fit", "none"])
def test_the_rows_are_those_that_the_loader_traces_to_it(pack, source, out, found):
    packing = {"pack": pack} | ({} if pack == "none" else {"seq_len": 16})
    packing |= {"overflow": "chop"} if pack == "best-fit" else {}
    mix = [{"name": "s", "inputs": source, "epochs": 2}]
    build(None, out, sources=mix, validation=0.2, shuffle=True, shard_size=1000, **packing)
    expected = {record: {} for record in range(1, 33)}
    for split in ("train", "validation"):
        dataset = textprep.open_dataset(out, split)
        paths = [shard["path"] for shard in shards(out, split) for _ in range(shard["rows"])]
        for row, path in enumerate(paths):
            for piece in dataset.pieces(row):
                expected[piece.record].setdefault((split, path), set()).add(row)
    assert len(shards(out)) > 2
    for record in range(1, 33, 3):
        [outcome] = found(out, f"s/in.jsonl:{record}")
        written = {(at["split"], at["shard"]): set(at["rows"]) for at in outcome["written"]}
        assert written == expected[record] and "reason" not in outcome


def test_every_document_with_an_id(source, out, found, inspect, monkeypatch):
    build(source, out, id_field="id", dedup=True, min_tokens=2, pack="none")
    kept, copy = found(out, 7)
    assert (kept["record"], kept["written"][0]["rows"]) == (8, [7])
    assert kept["text"] == texts(30, words=20)[7]
    assert (copy["record"], copy["written"], copy["duplicate_of"]["record"]) == (32, [], 1)
    assert f"written to train, row 7, in {shards(out)[0]['path']}" in inspect(out, "--id", 7)
    assert "dropped as too_short: 1 tokens, below" in inspect(out, "--id", "short")
    assert found(out, f"{source}:31") == found(out, "in.jsonl:31") == found(out, "short")
    for typed, message in [
        ("nobody", "has the id 'nobody'"),
        ("in.jsonl:33", "no document at in.jsonl:33"),
        ("out.jsonl:1", "its inputs are in.jsonl"),
    ]:
        with pytest.raises(DataError, match=message):
            found(out, typed)
    monkeypatch.setattr(lookup, "MOST_DOCUMENTS", 1)
    with pytest.raises(UsageError, match="Over 1 documents have the id '7'"):
        found(out, 7)


def test_without_ids_a_place_will_do(tmp_path, out, found):
    write(tmp_path / "in/a.jsonl", b'{"text": "fine"}\n{\n')
    write(tmp_path / "in/b.jsonl.gz", b"\x1f\x8b cut short")
    build(tmp_path / "in", out, on_error="skip", max_rejected=1)
    with pytest.raises(UsageError, match=r"has no ids.*--id a\.jsonl:1"):
        found(out, "7")
    assert found(out, "a.jsonl:1")[0]["text"] == "fine"
    assert "not valid JSON" in found(out, "a.jsonl:2")[0]["detail"]
    assert "the file is rejected" in found(out, "b.jsonl.gz:5")[0]["detail"]


def test_datasets_of_an_earlier_release(found):
    stored = ROOT / "tests/compat/v1"
    assert found(stored / "npy", "a.jsonl:1")[0]["written"]
    assert found(stored / "samples", "questions.jsonl:1")[0]["written"][0]["rows"] == [0]
    with pytest.raises(DataError, match=r"may have gone.*A refresh adds the lists"):
        found(stored / "npy", "a.jsonl:99")


@pytest.mark.parametrize(
    ("folder", "flags", "message"),
    [
        ("npy", ["--dropped", "--id", "a"], "--dropped and --id cannot be combined"),
        ("npy", ["--reason", "empty"], "--reason is for --dropped"),
        ("bpe", ["--dropped"], "holds a tokenizer"),
    ],
)
def test_flags_that_do_not_fit(folder, flags, message, inspect):
    with pytest.raises(UsageError, match=message):
        inspect(ROOT / "tests/compat/v1" / folder, *flags)
