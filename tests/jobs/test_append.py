import gzip
import io
import json
import os
import shutil
import tempfile
from collections import Counter
from functools import wraps
from pathlib import Path

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support import (
    BERT,
    EOS,
    ROBERTA,
    build,
    documents,
    jsonl,
    manifest,
    pieces,
    reference,
    settle,
    shards,
    small_tokenizer,
    snapshot,
    texts,
    write,
)
from support.faults import after_each_fault

import textprep
from textprep import TextprepError, open_dataset
from textprep.dataset.formats import FORMATS
from textprep.dataset.retention import pin
from textprep.engine.gc import gc
from textprep.inspection.report import render
from textprep.outputs import hash_files
from textprep.readers import range_reader
from textprep.selection import old_documents
from textprep.steps.near_dedup import search

pytestmark = pytest.mark.usefixtures("small_units")
EVERYTHING = {"dedup": True, "near_dedup": True, "shuffle": True, "validation": 0.2}


def append(inputs, out, **settings):
    return build(inputs, out, append=True, **settings)


def places(out):
    """Each split's documents, with their copies."""
    return {
        split: Counter(
            (piece["file"], piece["record"]) for piece in pieces(out, split) if piece["first"]
        )
        for split in manifest(out)["splits"]
    }


def data_files(out):
    kept = ("train/", "validation/", "index/")
    return {name: data for name, data in snapshot(out).items() if name.startswith(kept)}


def night_of(seed, copies, words):
    """New texts, and copies or near-copies of those of another night."""
    return texts(12, seed, words=120) + [
        text + " more" * words for text in texts(6, copies, words=120)
    ]


@settings(max_examples=6)
@example(
    nights=[(0, 1, 0), (1, 0, 1), (0, 1, 2)],
    chosen=set(EVERYTHING),
    pack="best-fit",
    min_tokens=150,
)
@given(
    nights=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 3), st.integers(0, 2)), min_size=2, max_size=4
    ),
    chosen=st.sets(st.sampled_from(sorted(EVERYTHING))),
    pack=st.sampled_from(["concat", "best-fit", "none"]),
    min_tokens=st.sampled_from([0, 150]),
)
def test_a_rolling_series_has_the_documents_of_a_fresh_build(nights, chosen, pack, min_tokens):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(search, "MOST_DOCUMENTS", 20)
        patch.setattr(hash_files, "MOST_SIGNATURES", 7)
        patch.setattr(hash_files, "MOST_HASHES", 7)
        root = Path(folder)
        rolling, growing, fresh = root / "rolling", root / "growing", root / "fresh"
        job = {name: EVERYTHING[name] for name in chosen}
        job |= {"pack": pack, "min_tokens": min_tokens, "shard_size": "4kB"}
        job["tokenizer"] = small_tokenizer(root / "bpe")
        for number, night in enumerate(nights):
            # Else it might be a renamed old file, or mostly repeat one.
            pages = [*night_of(*night), *(f"Night {number}.{n} " * 60 for n in range(19))]
            write(root / f"all/{number}.jsonl", pages)
            shutil.rmtree(root / "latest", ignore_errors=True)
            write(root / f"latest/{number}.jsonl", pages)
            old_files, old = data_files(rolling), manifest(rolling)["splits"] if number else {}

            append(root / "latest", rolling, **job)
            append(root / "all", growing, **job)
            for folder in (rolling, growing):
                gc(str(folder), None, keep_current=False)
            assert snapshot(rolling) == snapshot(growing)
            assert old_files.items() <= data_files(rolling).items()
            for name, split in old.items():
                assert shards(rolling, name)[: len(split["shards"])] == split["shards"]

        textprep.verify(rolling)
        build(root / "all", fresh, **job)
        assert places(rolling) == places(fresh)
        assert manifest(rolling)["inputs"] == manifest(fresh)["inputs"]
        assert not any(
            "sampler" in warning for warning in build(root / "all", growing, **job).warnings
        )
        gc(str(growing), None, keep_current=False)
        assert snapshot(growing) == snapshot(fresh)


@pytest.mark.parametrize("job", [{"dedup": True}, {"near_dedup": True, "near_threshold": 0.6}])
def test_the_bloom_filter_spares_work_and_changes_no_byte(job, tmp_path, monkeypatch):
    old, moved = texts(400, words=100), []
    build(write(tmp_path / "in/a.jsonl", old).parent, tmp_path / "start", **job)
    write(tmp_path / "in/b.jsonl", old[::40] + [f"{text} a b c" for text in old[7::40]])
    honest = old_documents.fetch_hashes

    @wraps(honest)
    def noted(*arguments):
        block = honest(*arguments)
        moved[-1] += block.size.documents
        return block

    monkeypatch.setattr(old_documents, "fetch_hashes", noted)
    results = []
    for most_bits in (old_documents.MOST_BITS, 0):
        monkeypatch.setattr(old_documents, "MOST_BITS", most_bits)
        moved.append(0)
        out = shutil.copytree(tmp_path / "start", tmp_path / str(most_bits))
        assert sum(append(tmp_path / "in", out, **job).appended.documents.dropped.values()) >= 10
        results.append(snapshot(out))
    assert results[0] == results[1] and moved[0] < 40 and moved[1] == 400


@pytest.mark.parametrize("format", FORMATS)
def test_new_rows_follow_the_old_ones_in_every_format(format, corpus, out):
    append(corpus, out, format=format)
    before = list(open_dataset(out))
    write(corpus / "00-sorts-early.jsonl", texts(30, seed=9))
    summary = append(corpus, out, format=format)
    assert (summary.changes.added, summary.changes.unchanged) == (["00-sorts-early.jsonl"], 5)
    assert (summary.units_tokenized, summary.units_reused, summary.shards_written) == (1, 0, 1)
    assert (summary.appended.documents.written, summary.ledger.documents.written) == (30, 230)
    after = open_dataset(out)
    np.testing.assert_equal(list(after)[: len(before)], before)
    assert after.documents[200].file == "00-sorts-early.jsonl"
    textprep.verify(out)


def test_old_files_are_read_only_if_their_status_has_changed(corpus, out, monkeypatch):
    settle()
    build(corpus, out, dedup=True)
    gc(str(out), None, keep_current=False)
    opened, honest = [], range_reader.detect
    monkeypatch.setattr(
        range_reader, "detect", lambda name, *a: opened.append(name) or honest(name, *a)
    )

    def files_read(**settings):
        opened.clear()
        settle()
        append(corpus, out, dedup=True, **settings)
        return sorted(set(opened))

    write(corpus / "5.jsonl", texts(5, seed=5))
    os.utime(corpus / "2.jsonl")
    assert files_read() == ["2.jsonl", "5.jsonl"]
    before = snapshot(out)
    assert files_read() == []
    assert len(files_read(recheck=True)) == 6
    shutil.rmtree(out / ".textprep")
    assert len(files_read()) == 6 and files_read() == []
    assert snapshot(out) == before


def test_a_night_with_nothing_to_add_is_no_failure(corpus, out):
    first = append(corpus, out, dedup=True, validation=0.2).version
    summary = append(corpus, out, dedup=True, validation=0.2, strict=True)
    assert (summary.version, summary.appended.documents.read) == (first, 0)
    before = data_files(out)
    shutil.copy(corpus / "1.jsonl", corpus / "copy.jsonl")
    write(corpus / "empty.jsonl", b"")
    summary = append(corpus, out, dedup=True, validation=0.2, strict=True)
    assert summary.appended.documents.dropped == {"duplicate": 40} and data_files(out) == before
    textprep.verify(out)


def test_an_old_file_under_a_new_name_is_not_appended_again(tmp_path, out):
    days = [write(tmp_path / f"day{n}/part.jsonl", texts(200, seed=n)).parent for n in range(3)]
    append(days[:1], out)  # alone, its file is called "part.jsonl"
    summary = append(days[:2], out)
    assert summary.changes.added == ["day1/part.jsonl"] and len(summary.passed_over) == 1
    assert append(days, out).changes.added == ["day2/part.jsonl"]
    build(days, tmp_path / "fresh")
    assert documents(out) == documents(tmp_path / "fresh")


@pytest.mark.parametrize("edit", ["longer", "as long"])
def test_an_edited_old_file_is_refused(edit, corpus, out):
    large = write(corpus / "large.jsonl", texts(200, seed=8))
    append(corpus, out)
    before, data = snapshot(out), large.read_bytes()
    write(large, data + jsonl(["more"]) if edit == "longer" else data[:-6] + b'END"}\n')
    write(corpus / "new.jsonl", ["new"])
    for dry_run in (True, False):
        with pytest.raises(TextprepError, match=r"changed \(large\.jsonl\).*new names.*afresh"):
            append(corpus, out, dry_run=dry_run)
    assert snapshot(out) == before
    large.unlink()
    assert append(corpus, out).changes.added == ["new.jsonl"]


@pytest.mark.parametrize("nights", [1, 6])
def test_a_forgotten_append_does_not_drop_the_only_copy(nights, corpus, out):
    append(corpus, out, dedup=True)
    for number in range(5, 4 + nights):
        write(corpus / f"{number}.jsonl", texts(40, seed=number))
        append(corpus, out, dedup=True)
    before = snapshot(out)
    (corpus / "1.jsonl").rename(corpus / "renamed.jsonl")
    (corpus / "0.jsonl").unlink()
    for changed in ({}, {"seq_len": 64}, {"max_shrink": 0.9}):
        with pytest.raises(TextprepError, match=r"\(0\.jsonl\).*only copy.*Add append") as refusal:
            build(corpus, out, dedup=True, **changed)
        assert refusal.value.kind == "shrink" and snapshot(out) == before
    meant = {"allow_shrink": True} if nights == 1 else {"append": False, "max_shrink": 0.5}
    assert build(corpus, out, dedup=True, **meant).retired_versions == nights


def gzip_one(corpus):
    write(corpus / "0.jsonl.gz", gzip.compress((corpus / "0.jsonl").read_bytes()))
    (corpus / "0.jsonl").unlink()
    return 0, 40


def rename_and_grow(corpus):
    write(corpus / "grown.jsonl", (corpus / "0.jsonl").read_bytes() + jsonl(texts(9, seed=9)))
    (corpus / "0.jsonl").unlink()
    return 9, 40


def compact(corpus):
    paths = sorted(corpus.iterdir())
    write(corpus / "all.jsonl", b"".join(path.read_bytes() for path in paths))
    for path in paths:
        path.unlink()
    return 0, 200


# A dataset that began without --append has no hashes, so its shards stand in for them.
STARTS = {
    "appended": {"append": True},
    "concat": {"shard_size": "4kB", "seq_len": 64, "validation": 0.2},
    "cut": {"pack": "best-fit", "seq_len": 64, "shuffle": True, "shard_size": "9kB"},
    "discarded": {"pack": "pad", "seq_len": 64, "keep_delimiter": False, "format": "parquet"},
    "lossy": {"tokenizer": BERT, "eos_token": "[SEP]", "unknown_token": "[UNK]"},
}


@pytest.mark.parametrize(
    ("start", "change"),
    [("appended", rename_and_grow), ("appended", compact), *((name, gzip_one) for name in STARTS)],
)
def test_old_documents_in_a_new_file_do_not_come_twice(start, change, corpus, out):
    job = STARTS[start] | {"append": True}
    build(corpus, out, **STARTS[start])
    gc(str(out), None, keep_current=False)
    before, (new, old) = snapshot(out), change(corpus)
    write(corpus / "new.jsonl", texts(300, seed=7) + texts(2, seed=1))
    with pytest.raises(TextprepError, match=f"has {old} of those {old + new} .* Add dedup"):
        build(corpus, out, **job)
    assert snapshot(out) == before
    added = build(corpus, out, **job, dedup=True).appended.documents
    assert (added.written, added.dropped) == (300 + new, {"duplicate": old + 2})
    write(corpus / "next.jsonl", [*texts(5, seed=7), *texts(5, seed=3), "new"])
    assert build(corpus, out, **job, dedup=True).appended.documents.written == 1
    textprep.verify(out)


def test_a_few_repeats_are_ordinary_input(tmp_path, out):
    for name in ("a", "b"):
        for number, text in enumerate([*texts(3, seed=name), "The licence"]):
            write(tmp_path / f"in/{name}/{number}.txt", text.encode())
        write(tmp_path / "in/always.txt", b"So that the names stay")
        summary = append(tmp_path / "in", out)
    assert summary.appended.documents.written == 4
    write(tmp_path / "in/a/0.txt.gz", gzip.compress((tmp_path / "in/a/0.txt").read_bytes()))
    (tmp_path / "in/a/0.txt").unlink()
    for number in range(3):
        write(tmp_path / f"in/c/{number}.txt", f"New {number}".encode())
    with pytest.raises(TextprepError, match=r"a/0\.txt\.gz repeats a/0\.txt"):
        append(tmp_path / "in", out)


def as_parquet(documents):
    sink = io.BytesIO()
    pq.write_table(pa.table({"text": documents}), sink)
    return sink.getvalue()


@pytest.mark.parametrize("name", ["late.jsonl", "late.jsonl.gz", "late.parquet"])
def test_a_file_that_was_half_uploaded_is_appended_when_it_is_whole(name, corpus, out, dropped):
    late, job = texts(200, seed=8) + texts(3, seed=1), {"on_error": "skip", "max_rejected": 1}
    whole = as_parquet(late) if "parquet" in name else jsonl(late)
    whole = gzip.compress(whole) if "gz" in name else whole
    append(corpus, out, **job)
    for end in (len(whole) // 3, len(whole) - 50, len(whole)):
        write(corpus / name, whole[:end])
        summary = append(corpus, out, **job)
    assert summary.changes.changed == [name] and summary.warnings == []
    assert documents(out)[200:] == [[*reference()(text), EOS] for text in late]
    assert append(corpus, out, **job).appended.documents.read == 0
    assert {drop["reason"] for drop in dropped(out)} <= {"rejected", "already_appended"}
    textprep.verify(out)


@pytest.mark.parametrize("edit", ["start", "grown after a bad line"])
def test_a_rejection_does_not_excuse_an_edit(edit, corpus, out):
    whole = jsonl(texts(30, seed=8))
    first = whole[:-9] if edit == "start" else b"broken\n" + whole
    append(write(corpus / "late.jsonl", first).parent, out, on_error="skip")
    write(corpus / "late.jsonl", first.replace(b"8.0", b"8.X", edit == "start") + whole[-9:])
    with pytest.raises(TextprepError, match=r"changed \(late\.jsonl\)"):
        append(corpus, out, on_error="skip")


def test_an_append_follows_the_recorded_start_token_and_delimiter(corpus, out):
    job = {"tokenizer": ROBERTA, "pack": "best-fit", "seq_len": 64}
    build(corpus, out, **job, bos=False, keep_delimiter=False)
    write(corpus / "new.jsonl", texts(40, seed=9))
    assert append(corpus, out, **job).appended.tokens.added == 40
    assert "keep_delimiter" not in manifest(out)["settings"]


def test_a_changed_setting_is_refused(corpus, out, tmp_path):
    items = write(tmp_path / "items.jsonl", texts(3, seed=1, words=200))
    job = {"quality": "gopher-repetition", "decontaminate": items}
    append(corpus, out, **job)
    before = snapshot(out)
    for named, changed in {
        "seq_len from 1024 to 64": {"seq_len": 64},
        "eos_id from 50256 to unset": {"eos": False},
        "near_dedup from unset to true": {"near_dedup": True},
        "limit from unset to 5": {"limit": 5},
        'tokenizer from "gpt2': {"tokenizer": small_tokenizer(tmp_path / "bpe")},
        "max_top_2grams from 0.2 to 0.5": {"thresholds": {"gopher-repetition.max_top_2grams": 0.5}},
        "decontaminate from": {
            "decontaminate": write(tmp_path / "b/items.jsonl", texts(3, seed=2))
        },
    }.items():
        with pytest.raises(TextprepError, match=f"(?s)Set them back.*afresh.*{named}"):
            append(corpus, out, **job | changed)
    assert snapshot(out) == before
    append(corpus, out, **job, keep_versions=3, engine="reference", on_error="skip", workers=1)


def test_what_cannot_be_appended_to_is_refused(corpus, out, tmp_path):
    append(corpus, tmp_path / "trial", limit=10)
    with pytest.raises(TextprepError, match="is a trial"):
        append(corpus, tmp_path / "trial", limit=10)
    with pytest.raises(TextprepError, match="Give each source epochs"):
        append(None, out, sources=[{"name": "a", "inputs": corpus, "weight": 1}])
    with pytest.raises(TextprepError, match="a dataset object has none"):
        append(datasets.Dataset.from_dict({"text": ["a"]}), out)

    append(corpus, out)
    shard = out / shards(out)[0]["path"]
    write(shard, shard.read_bytes()[::-1])
    with pytest.raises(TextprepError, match=f"{shard.name}, and an append does not write"):
        append(corpus, out, recheck=True)
    shard.unlink()
    with pytest.raises(TextprepError, match=f"{shard.name}, and an append does not write"):
        append(corpus, out)
    write(out / "manifest.json", b"{")
    with pytest.raises(TextprepError, match="not a valid dataset manifest"):
        append(corpus, out)
    assert (out / "manifest.json").read_bytes() == b"{"
    (out / "manifest.json").unlink()
    with pytest.raises(TextprepError, match="has lost its manifest"):
        append(corpus, out)


def test_the_accounts_of_all_nights_add_up(tmp_path, out, dropped, inspect):
    items = texts(3, seed=7, words=300)
    job = {"dedup": True, "min_tokens": 20, "on_error": "skip"}
    job["decontaminate"] = write(tmp_path / "items.jsonl", items)
    for number in range(2):
        pages = [*texts(30, number), *texts(2, seed=0), f"{number} {items[0]}", items[number + 1]]
        write(tmp_path / f"in/{number}.jsonl", jsonl(pages) + b"broken\n")
        assert "was rejected" in append(tmp_path / "in", out, **job).warnings[0]
    write(tmp_path / "in/2.jsonl", texts(5, seed=2))
    assert append(tmp_path / "in", out, **job).warnings == []

    build(tmp_path / "in", fresh := tmp_path / "fresh", **job)
    assert dropped(out) == dropped(fresh) and "duplicate_of" in json.dumps(dropped(out))
    for key in ("benchmarks", "rejected", "filters"):
        assert manifest(out)[key] == manifest(fresh)[key]
    assert manifest(out)["benchmarks"][0]["items_found"] == 3
    assert manifest(out)["ledger"]["documents"] == manifest(fresh)["ledger"]["documents"]
    assert "after 2 appends" in inspect(out) and "too_short" in render(str(out))


def test_a_mix_is_appended_to_where_only_one_source_has_grown(tmp_path, out):
    sources = [
        {"name": name, "inputs": write(tmp_path / name / "0.jsonl", texts(300, n)).parent}
        | {"epochs": 2 - n}
        for n, name in enumerate("ab")
    ]
    job = {"sources": sources, "shuffle": True, "validation": 0.1}
    append(None, out, **job)
    assert append(None, out, **job, strict=True).shards_written == 0
    write(tmp_path / "a/1.jsonl", texts(3, seed=5))
    summary = append(None, out, **job, strict=True)
    fresh = build(None, tmp_path / "fresh", **job)
    assert places(out) == places(tmp_path / "fresh") and summary.sources == fresh.sources


def test_max_dropped_judges_the_new_files_alone(corpus, out):
    append(corpus, out, dedup=True, max_dropped="50%")
    before = snapshot(out)
    write(corpus / "again.jsonl", [*texts(9, seed=1), "new"])
    with pytest.raises(TextprepError, match=r"90.0% of the 10 documents .*9 as duplicate"):
        append(corpus, out, dedup=True, max_dropped="50%")
    assert snapshot(out) == before


@pytest.mark.parametrize("dies", [False, True])
def test_a_fault_at_every_storage_operation_of_an_append(dies, tmp_path, out):
    corpus, old, clean = tmp_path / "corpus", tmp_path / "old", tmp_path / "clean"
    job = {"tokenizer": small_tokenizer(tmp_path / "bpe", 270), "engine": "reference"}
    job |= {"dedup": True, "keep_versions": 2}
    first = append(write(corpus / "a.jsonl", texts(3)).parent, old, **job).version
    pin(str(old), "run-1", "0")
    gc(str(old), None, keep_current=False)
    (corpus / "a.jsonl").unlink()  # so nothing could make its shard again
    write(corpus / "b.jsonl", texts(5))
    append(corpus, shutil.copytree(old, clean), **job)
    for number in after_each_fault(old, out, lambda: append(corpus, out, **job), dies):
        assert manifest(out) in (manifest(old), manifest(clean))
        textprep.verify(out)
        if number % 3 == 0:
            gc(str(out), None, keep_current=False)
        append(corpus, out, **job)
        assert snapshot(out) == snapshot(clean), number
    assert number > 30 and len(open_dataset(out, version=first).documents) == 3


def test_appends_by_workers_give_the_inline_bytes(corpus, out, tmp_path):
    build(corpus, out, **EVERYTHING)
    shutil.copytree(out, tmp_path / "inline")
    os.utime(corpus / "0.jsonl")
    write(corpus / "new.jsonl", night_of(7, 1, 0) + texts(40, seed=2))
    summary = append(corpus, out, **EVERYTHING, executor="local")
    assert summary.executor == "local" and summary.appended.documents.dropped["duplicate"] >= 40
    append(corpus, tmp_path / "inline", **EVERYTHING)
    assert snapshot(out) == snapshot(tmp_path / "inline")
