"""textprep inside a Ray Data pipeline of the user's: its steps, its input and its output."""

import gzip
import json
import random
import re
import subprocess
import sys
from datetime import datetime

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import (
    EOS,
    NEOX,
    ROOT,
    build,
    data_file,
    documents,
    jsonl,
    manifest,
    pieces,
    reference,
    settle,
    small_tokenizer,
    snapshot,
    texts,
    write,
)
from support.chats import TOOLS, assistant, user

import textprep
from textprep import TextprepError
from textprep.passes import ray_input

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("on_ray")]


def of_rows(rows, blocks=1):
    import ray.data

    return ray.data.from_items(rows, override_num_blocks=blocks)


def taken(dataset):
    batches = dataset.iter_batches(batch_size=None, batch_format="pyarrow")
    return [row for table in batches for row in table.to_pylist()]


def test_read_gives_each_text_its_file_and_record(tmp_path, small_units):
    by_file = {
        name: texts(200, seed) for seed, name in enumerate(["a.jsonl", "b.jsonl.gz", "c.parquet"])
    }
    by_file["a.jsonl"][3] = ""
    write(tmp_path / "a.jsonl", by_file["a.jsonl"])
    write(tmp_path / "b.jsonl.gz", gzip.compress(jsonl(by_file["b.jsonl.gz"])))
    table = pa.table({"text": by_file["c.parquet"]})
    pq.write_table(table, tmp_path / "c.parquet", row_group_size=30, compression="none")
    assert min((tmp_path / name).stat().st_size for name in ("a.jsonl", "c.parquet")) > 50_000
    settle()
    found = sorted(taken(textprep.ray.read(tmp_path)), key=lambda row: (row["file"], row["record"]))
    assert found == [
        {"text": text, "file": name, "record": record}
        for name in by_file
        for record, text in enumerate(by_file[name], 1)
        if text
    ]


def test_read_names_a_bad_record_or_skips_it_and_all_of_a_damaged_file(tmp_path):
    write(tmp_path / "a.jsonl", b'{"text": "one", "n": 7}\n[broken\n')
    lines = b'{"text": "lost", "n": 1}\n' * 400_000  # more than a batch
    write(tmp_path / "b.jsonl.gz", gzip.compress(lines)[:-4])
    settle()
    with pytest.raises(Exception, match=r"a.jsonl, line 2: not valid JSON.*on_error='skip'"):
        taken(textprep.ray.read(tmp_path / "a.jsonl"))
    rows = taken(textprep.ray.read(tmp_path, on_error="skip", id_field="n"))
    assert rows == [{"text": "one", "file": "a.jsonl", "record": 1, "id": "7"}]


@pytest.mark.parametrize(("tokenizer", "eos"), [("gpt2", False), (NEOX, True)])
def test_the_chained_steps_give_the_chunks_of_a_build(tokenizer, eos, tmp_path, out):
    pages = data_file("web/pages.jsonl").read_bytes().splitlines(keepends=True)
    file = write(tmp_path / "pages.jsonl", b"".join(pages[:150]))
    filters = {"quality": ["gopher", "c4"], "language": "en"}
    settings = {"tokenizer": tokenizer, "seq_len": 128, "eos": eos, "keep_delimiter": eos}
    ledger = build(file, out, clean="wikitext", pack="pad", **filters, **settings).ledger
    assert ledger.hard_cuts and 20 < ledger.documents.written < 140

    rows = textprep.ray.keep(textprep.ray.clean(textprep.ray.read(file), "wikitext"), **filters)
    chunks = taken(textprep.ray.split(textprep.ray.tokenize(rows, tokenizer), **settings))
    assert sorted((row["record"], row["input_ids"]) for row in chunks) == sorted(
        (piece["record"], piece["ids"]) for piece in pieces(out)
    )


def test_the_steps_keep_other_columns_and_take_any_text(tmp_path):
    bodies = ["a  b\n\nc d e", None, "", "x <|endoftext|>"]
    rows = of_rows([{"body": text, "n": n, "meta": {"n": [n]}} for n, text in enumerate(bodies)], 4)
    cleaned = textprep.ray.clean(rows, "squeeze", text_field="body")
    found = taken(textprep.ray.tokenize(cleaned, "gpt2", text_field="body"))
    found.sort(key=lambda row: row["n"])
    assert [row["meta"] for row in found] == [{"n": [n]} for n in range(4)]
    assert found[0]["body"].startswith("a b") and found[1]["body"] is None
    assert [row["input_ids"] for row in found] == [reference()(row["body"] or "") for row in found]

    chunks = taken(textprep.ray.split(rows.limit(4), "gpt2", 3, text_field="body", eos=True))
    assert {row["n"] for row in chunks} == {0, 3}
    assert [row["input_ids"] for row in chunks if row["n"] == 0] == [
        reference()("a  b"),
        [198, 198],
        reference()("c d e"),
        [EOS],
    ]


def test_the_tokenizer_is_resolved_when_the_step_is_made(tmp_path):
    folder = small_tokenizer(tmp_path / "tokenizer")
    expected = textprep.BPETokenizer.load(folder).encode("the river")
    rows = textprep.ray.tokenize(of_rows([{"text": "the river"}]), folder)
    folder.rename(tmp_path / "gone")
    assert taken(rows)[0]["input_ids"] == list(expected)


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda rows: textprep.ray.clean(rows, "wikitex"), "Did you mean 'wikitext'"),
        (lambda rows: textprep.ray.keep(rows), "No filter is named"),
        (lambda rows: textprep.ray.keep(rows, qualty="c4"), "Did you mean 'quality'"),
        (lambda rows: textprep.ray.keep(rows, quality="c4", min_score=0.9), "without classifier"),
        (lambda rows: textprep.ray.split(rows, "gpt2", 0), "seq_len cannot be 0"),
        (lambda rows: textprep.ray.tokenize(["text"], "gpt2"), "takes a Ray dataset, not list"),
        (lambda rows: textprep.ray.read("no-such-folder"), "no-such-folder"),
        (lambda rows: textprep.build([rows, rows], "out"), "must be the only input"),
    ],
)
def test_a_mistake_is_refused_before_anything_runs(step, message):
    with pytest.raises(TextprepError, match=message):
        step(of_rows([{"text": "a"}]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"body": "a"}, "no column 'text', but 'body'"),
        ({"text": 7}, "holds int64, not text"),
        ({"text": b"\xff"}, "not all UTF-8"),
        ({"input_ids": [1, 60_000]}, "60000 is outside the tokenizer's vocabulary"),
    ],
)
def test_a_wrong_column_is_named(row, message):
    with pytest.raises(Exception, match=message):
        taken(textprep.ray.split(of_rows([row]), "gpt2"))


def test_the_same_rows_give_the_same_bytes_however_they_come(tmp_path, out, monkeypatch):
    monkeypatch.setattr(ray_input, "FILE_BYTES", 20_000)
    bodies = [*texts(200), *["a copy"] * 900, None]
    metas = [
        {"score": 1},
        {"score": 0.5, "seen": datetime(2026, 1, 2)},
        {"score": 2, "tags": ["a"]},
    ]
    rows = [{"text": text, "meta": metas[len(text or "") % 3]} for text in bodies]
    rows.sort(key=lambda row: str(row["meta"]))  # so that Ray infers other types for each block
    settings = {"pack": "none", "where": "meta.score > 0"}
    summary = textprep.build(of_rows(rows, 9), out, **settings)
    assert summary.input_files > 4 and summary.ledger.documents.dropped == {"empty": 1}
    assert sorted(documents(out)) == sorted([*reference()(text), EOS] for text in bodies if text)

    random.Random(0).shuffle(rows)
    textprep.build(of_rows(rows, 2), tmp_path / "again", **settings)
    assert snapshot(tmp_path / "again") == snapshot(out)
    assert textprep.build(of_rows(rows, 1), out, **settings).units_tokenized == 0
    assert not list((out / ".textprep/scratch").iterdir())


def test_a_ray_dataset_is_a_source_of_a_mix(corpus, out):
    rows = of_rows([{"text": text, "n": n} for n, text in enumerate(texts(30, seed=9))], 3)
    sources = [
        {"name": "files", "inputs": corpus, "epochs": 1},
        {"name": "rows", "inputs": rows, "epochs": 2, "id_field": "n"},
    ]
    textprep.build(None, out, sources=sources, shuffle=True, pack="none")
    ids = [int(piece["id"]) for piece in pieces(out) if piece["file"] == "rows/00000.arrow"]
    assert sorted(ids) == sorted([*range(30)] * 2)
    assert [source["documents_read"] for source in manifest(out)["sources"]] == [200, 30]


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([{"body": "a"}], {}, "no column 'text', but 'body'"),
        ([{"text": "a"}, {"text": 1}], {}, "blocks disagree on a column"),
        ([], {}, "has no rows"),
        ([{"text": "a"}], {"dry_run": True}, "A dry run needs files"),
        ([{"text": "a"}], {"executor": "inline"}, "is read on Ray"),
    ],
)
def test_a_dataset_that_cannot_be_built_is_one_message(rows, settings, message, out):
    with pytest.raises(TextprepError, match=message):
        textprep.build(of_rows(rows, 2), out, **settings)
    assert snapshot(out) == {}


def test_a_build_leaves_the_callers_ray_data_settings_alone(corpus, out):
    import ray.data

    before = ray.data.DataContext.get_current().copy()
    assert textprep.build(corpus, out).executor == "ray"
    after = ray.data.DataContext.get_current()
    assert after.target_max_block_size == before.target_max_block_size > 1
    assert after.enable_progress_bars and after.op_resource_reservation_enabled


@pytest.mark.parametrize("format", ["npy", "parquet", "megatron", "nanotron", "llmc", "bin"])
def test_to_ray_gives_the_rows_of_one_version(format, corpus, out):
    settings = {"format": format, "pack": "concat", "seq_len": 32, "shard_size": "30kB"}
    build(corpus, out, keep_versions=2, **settings)
    dataset = textprep.open_dataset(out)
    expected = [dataset[row].tolist() for row in range(len(dataset))]
    build(corpus / "0.jsonl", out, keep_versions=2, allow_shrink=True, **settings)

    batches = list(textprep.open_dataset(out, version=1).to_ray().iter_batches(batch_size=50))
    assert batches[0].keys() == {"input_ids"} and batches[0]["input_ids"].shape == (50, 32)
    found = np.concatenate([batch["input_ids"] for batch in batches])
    assert found.dtype == np.int64 and sorted(found.tolist()) == sorted(expected)


def test_to_ray_gives_whole_documents_as_lists(corpus, out):
    build(corpus, out, pack="none", shard_size="30kB")
    rows = taken(textprep.open_dataset(out).to_ray())
    assert sorted(row["input_ids"] for row in rows) == sorted(documents(out))


@pytest.mark.any_ray
def test_the_manuals_examples_run(corpus, monkeypatch):
    monkeypatch.chdir(corpus.parent)
    page, names = (ROOT / "docs/clusters.md").read_text(), {}
    for code in re.findall(r"^```py\n(.*?)^```", page, re.DOTALL | re.MULTILINE):
        exec(code, names)
    assert names["rows"].count() == names["summary"].splits["train"].rows > 8


@pytest.mark.any_ray
def test_the_example_trains_on_two_workers(corpus, out, tmp_path, on_ray, monkeypatch):
    pytest.importorskip("torch")
    build(corpus, out, tokenizer=small_tokenizer(tmp_path / "tokenizer"), seq_len=256)
    monkeypatch.setenv("RAY_ADDRESS", on_ray.address)
    command = [sys.executable, ROOT / "examples/train_on_ray.py", out, tmp_path / "results"]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr[-3000:]
    workers = json.loads(result.stdout.splitlines()[-1])
    assert [worker["steps"] for worker in workers] == [len(textprep.open_dataset(out)) // 8] * 2
    assert all(worker["last_loss"] < 0.8 * worker["first_loss"] for worker in workers)


def test_a_dataset_must_hold_its_tools_as_json_text(out):
    row = {"messages": [user("Hi"), assistant("Hello")], "tools": TOOLS}
    with pytest.raises(textprep.TextprepError, match=r"all objects in 'tools'.*as JSON text"):
        textprep.curate(of_rows([row]), out, chat=True, format="jsonl")
    rows = of_rows([row | {"tools": json.dumps(TOOLS)}])
    assert textprep.curate(rows, out, chat=True, format="jsonl").ledger.documents.written == 1
