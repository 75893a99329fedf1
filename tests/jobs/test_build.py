import gzip
import json
import os
from collections import defaultdict

import numpy as np
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BERT,
    EOS,
    NEOX,
    ROBERTA,
    T5,
    build,
    cli,
    documents,
    jsonl,
    manifest,
    pieces,
    reference,
    rows,
    shards,
    snapshot,
    texts,
    tokenizer_named,
    write,
)
from support.input_files import parquet

import textprep
from textprep import TextprepError
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.engine.progress import Progress
from textprep.jobs.run import run_job
from textprep.passes import encoder
from textprep.readers import documents as documents_module
from textprep.runs import cut_runs

CORPUS = [text for seed in range(5) for text in texts(40, seed)]


def expected(corpus=CORPUS):
    return [[*reference()(text), EOS] for text in corpus]


def test_concat_is_the_documents_end_to_end(corpus, out):
    summary = build(corpus, out, seq_len=128)
    stream = [id_ for ids in expected() for id_ in ids]
    shard = np.load(out / shards(out)[0]["path"], mmap_mode="r")
    assert (shard.dtype, shard.shape) == (np.uint16, (-(-len(stream) // 128), 128))
    assert shard.ravel().tolist() == stream + [EOS] * summary.ledger.padding
    assert manifest(out)["ledger"]["tokens"]["written"] == len(stream)
    assert [(p["file"], p["record"]) for p in pieces(out)][39:41] == [
        ("0.jsonl", 40),
        ("1.jsonl", 1),
    ]


@pytest.mark.parametrize("format", ["npy", "parquet"])
@pytest.mark.parametrize(
    "packing",
    [{"pack": "concat"}, {"pack": "none"}]
    + [{"pack": p, "overflow": o} for p in ("best-fit", "pad") for o in ("split", "chop", "drop")],
    ids=lambda packing: "-".join(packing.values()),
)
def test_every_packing_accounts_for_every_token(packing, format, corpus, out, small_units):
    settings = {"seq_len": 64, "shard_size": "2kB", "min_tokens": 12, "format": format}
    ledger = build(corpus, out, **packing, **settings).ledger
    textprep.verify(out)
    right = expected()
    assert ledger.tokens.encoded == sum(len(ids) - 1 for ids in right)
    kept = [ids for ids in right if len(ids) > 12]
    assert ledger.documents.dropped["too_short"] == len(right) - len(kept)
    if packing.get("overflow") == "drop":
        kept = [ids for ids in kept if len(ids) <= 64]
    assert (ledger.delimiter_cuts > 0) == (packing.get("overflow") == "split")
    assert ledger.tokens.written == sum(map(len, kept))
    assert len(shards(out)) > 1
    if format == "npy":
        found = defaultdict(list)
        for piece in pieces(out):
            source = right[40 * int(piece["file"][0]) + piece["record"] - 1]
            assert piece["ids"] == source[piece["offset"] : piece["offset"] + piece["length"]]
            found[piece["file"], piece["record"]] += piece["ids"]
        assert [ids.count(EOS) for ids in found.values()] == [1] * len(kept)


def test_datasets_loads_a_parquet_dataset(corpus, out, tmp_path):
    import datasets

    build(corpus, out, pack="best-fit", seq_len=256, shard_size="20kB", format="parquet")
    build(corpus, tmp_path / "npy", pack="best-fit", seq_len=256, shard_size="20kB")
    loaded = datasets.load_dataset(str(out), cache_dir=tmp_path / "cache")["train"].to_dict()
    assert loaded["input_ids"] == rows(tmp_path / "npy").tolist()
    assert loaded["length"] == list(map(sum, loaded["document_lengths"]))
    lengths = [length for row in loaded["document_lengths"] for length in row]
    assert lengths == [piece["length"] for piece in pieces(tmp_path / "npy")]


def test_split_cuts_at_each_tokenizers_own_paragraph_break(tmp_path, out):
    file = write(tmp_path / "a.jsonl", ["one two three.\n\nfour five six"])
    ranks = write(
        tmp_path / "r.tiktoken", tokenizer_named("cl100k_base").files["tokenizer.tiktoken"]
    )
    for name in ("gpt2", NEOX, ranks):
        ledger = build(file, out, tokenizer=name, pack="pad", seq_len=6, eos=False).ledger
        chunks = [tokenizer_named(str(name)).decode(piece["ids"]) for piece in pieces(out)]
        assert chunks == ["one two three.\n\n", "four five six"]
        assert (ledger.delimiter_cuts, ledger.hard_cuts) == (1, 0)
    build(file, out, pack="pad", seq_len=7, eos=False, delimiter="13")
    assert [piece["length"] for piece in pieces(out)] == [4, 5]


@pytest.mark.parametrize("name", [ROBERTA, BERT, "gpt2", T5])
def test_a_document_starts_as_its_tokenizer_would_start_it(name, tmp_path, out):
    from transformers import AutoTokenizer

    file = write(tmp_path / "a.jsonl", ["The mill."])
    framed, bare = (
        AutoTokenizer.from_pretrained(name).encode("The mill.", add_special_tokens=add)
        for add in (True, False)
    )
    build(file, out, tokenizer=name, eos=False, pad_id=0)
    assert documents(out) == [framed[: framed.index(bare[0])] + bare]
    build(file, out, tokenizer=name, eos=False, pad_id=0, bos=False)
    assert documents(out) == [bare]


def test_the_type_follows_the_largest_id_padding_included(corpus, out):
    build(corpus, out, pad_id=70_000)
    assert rows(out).dtype == np.uint32 and rows(out)[-1, -1] == 70_000
    textprep.verify(out)


@pytest.mark.parametrize("pack", ["concat", "none", "best-fit"])
def test_a_document_larger_than_a_shard(pack, tmp_path, out):
    long = " ".join(["word"] * 5000)
    build(
        write(tmp_path / "a.jsonl", ["a", long, "b"]), out, pack=pack, shard_size=1000, seq_len=32
    )
    textprep.verify(out)
    assert all(shard["tokens"] for shard in shards(out))
    assert sum(shard["tokens"] for shard in shards(out)) == 5005


@pytest.mark.parametrize(
    ("name", "encode"),
    [
        ("a.jsonl", jsonl),
        ("a.jsonl.gz", lambda corpus: gzip.compress(jsonl(corpus))),
        ("a.jsonl.zst", lambda corpus: b"".join(zstandard.compress(jsonl([t])) for t in corpus)),
        ("a.parquet", lambda corpus: parquet(corpus, row_group_size=7)),
    ],
)
def test_a_large_file_is_spread_or_streamed(name, encode, tmp_path, out, small_units, monkeypatch):
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 5000)
    monkeypatch.setattr(documents_module, "BATCH_BYTES", 3000)
    summary = build(write(tmp_path / name, encode(CORPUS)), out, pack="none", shard_size="8kB")
    assert (summary.units_tokenized > 1) == (name in ("a.jsonl", "a.parquet"))
    assert documents(out) == expected()
    assert [piece["record"] for piece in pieces(out)] == list(range(1, len(CORPUS) + 1))


def test_the_bar_moves_while_one_task_reads_a_long_file(tmp_path, out, monkeypatch):
    monkeypatch.setattr("textprep.readers.streams.BUFFER_BYTES", 4096)
    monkeypatch.setattr("zlib_ng.gzip_ng.READ_BUFFER_SIZE", 4096)
    monkeypatch.setattr(documents_module, "BATCH_BYTES", 4000)
    file = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(texts(300)), 0))
    steps = {}

    class Noting(Progress):
        def start(self, title, total, unit="B"):
            self.advance = steps.setdefault(title, []).append

    run_job(load_job(BuildJob, file, {"output": out, "executor": "inline"}), Noting())
    assert sum(steps["Tokenizing"]) == file.stat().st_size
    assert len(steps["Tokenizing"]) > 5 and min(steps["Tokenizing"]) > 0


def test_files_folders_and_globs_name_the_same_corpus(corpus, tmp_path):
    spellings = [corpus, f"{corpus}/*.jsonl", sorted(corpus.iterdir(), reverse=True)]
    for number, inputs in enumerate(spellings):
        build(inputs, tmp_path / str(number))
    assert snapshot(tmp_path / "0") == snapshot(tmp_path / "1") == snapshot(tmp_path / "2")
    assert str(tmp_path) not in (tmp_path / "0/manifest.json").read_text()


def test_a_text_file_is_one_document(tmp_path, out):
    write(tmp_path / "in/a.txt", b"one\n\ntwo\n")
    write(tmp_path / "in/b.txt.gz", gzip.compress(b"three"))
    build(tmp_path / "in", out)
    assert documents(out) == expected(["one\n\ntwo\n", "three"])


def test_limit_takes_the_first_documents(corpus, out, small_units):
    assert build(corpus, out, limit=50).units_tokenized == 2
    assert documents(out) == expected(CORPUS[:50])
    build(corpus, out)
    assert documents(out) == expected()


def test_a_dry_run_writes_nothing(corpus, out):
    summary = build(corpus, out, dry_run=True)
    assert (summary.units_tokenized, summary.input_files, out.exists()) == (1, 5, False)


def test_a_lone_surrogate_is_replaced_and_counted(tmp_path, out):
    summary = build(write(tmp_path / "a.jsonl", ["a\ud800b"]), out)
    assert documents(out) == expected(["a\ufffdb"])
    assert summary.ledger.replaced_surrogates == 1


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.jsonl", jsonl(CORPUS) + b"{oops}\n", "a.jsonl, line 201: not valid JSON"),
        ("a.jsonl", jsonl(CORPUS)[:-20], "a.jsonl, line 200: .*cut short"),
        (
            "a.jsonl",
            b'{"body": "x", "id": 1}\n',
            "line 1: no field 'text'.*'body', 'id'.*text_field",
        ),
        ("a.jsonl.gz", gzip.compress(jsonl(CORPUS))[:-30], "a.jsonl.gz: .*cut short"),
        ("a.jsonl.zst", zstandard.compress(jsonl(CORPUS))[:-1], "a.jsonl.zst: .*cut short"),
        ("a.parquet", parquet(CORPUS)[:-9], "a.parquet: .*cut short"),
        ("a.jsonl", b'{"text": ""}\n', r"No document is left to write \(1 empty\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_named_and_leaves_no_manifest(name, data, message, tmp_path, out, small_units):
    with pytest.raises(TextprepError, match=message):
        build(write(tmp_path / name, data), out)
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("name", ["notes.txt", "README.md", "train/mine.npy", "manifest.json"])
def test_someone_elses_folder_is_refused_and_untouched(name, corpus, out):
    write(out / name, json.dumps({"mine": True}).encode())
    with pytest.raises(TextprepError, match="no part of a textprep dataset"):
        build(corpus, out)
    assert [path.name for path in out.iterdir()] == [name.partition("/")[0]]


def test_an_unbalanced_ledger_stops_the_commit(corpus, out, monkeypatch):
    from textprep.outputs import token_shards

    honest = token_shards._shard_edges
    monkeypatch.setattr(token_shards, "_shard_edges", lambda *arguments: honest(*arguments)[:-1])
    with pytest.raises(TextprepError, match="ledger does not balance"):
        build(corpus, out, shard_size="10kB")
    assert not (out / "manifest.json").exists()


@given(st.lists(st.integers(1, 30), min_size=2, max_size=120), st.data())
def test_runs_are_bounded_and_a_change_moves_only_nearby_cuts(weights, data):
    names, limit = [f"file-{n}" for n in range(len(weights))], 60
    gone = data.draw(st.integers(0, len(weights) - 1))
    runs = cut_runs(names, weights, limit)
    assert [index for run in runs for index in run] == list(range(len(names)))
    assert all(sum(weights[run.start : run.stop]) <= limit for run in runs)
    rest = names[:gone] + names[gone + 1 :]
    after = cut_runs(rest, weights[:gone] + weights[gone + 1 :], limit)
    for name in {names[run.start] for run in runs} ^ {rest[run.start] for run in after}:
        low, high = sorted([names.index(name), gone])
        assert sum(weights[low + 1 : high]) <= limit


def test_a_plain_build_imports_nothing_slow(tmp_path, out):
    file = write(tmp_path / "a.jsonl", jsonl(["Some words. " * 500] * 9))
    result = cli("build", file, "-o", out, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0 and "pyarrow" in imported
    assert not imported & {"pandas", "numba", "ray", "transformers", "datasets"}
