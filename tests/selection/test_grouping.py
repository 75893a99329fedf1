"""Shards are sized by what stays, and tasks by what they hold."""

import json
from functools import wraps

import numpy as np
import pytest
from support import build, pieces, shards, texts, write

import textprep
from textprep.engine import exchange
from textprep.outputs import token_shards
from textprep.passes import encoder
from textprep.readers import documents as batching
from textprep.selection import grouping

pytestmark = pytest.mark.usefixtures("small_units")


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """About 1 MB of ids, in 100 files."""
    folder = tmp_path_factory.mktemp("large")
    for number in range(100):
        write(folder / f"{number:03}.jsonl", texts(150, seed=number, words=12))
    return folder


@pytest.fixture(scope="module")
def cache_dir(tmp_path_factory):
    """So that `large` is tokenized only once."""
    return tmp_path_factory.mktemp("cache")


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("share", [0.01, 0.05])
def test_a_thin_sample_fills_its_shards(share, shuffle, large, cache_dir, out, monkeypatch):
    monkeypatch.setattr(grouping, "LEAST_BUCKET_BYTES", 1)
    target, sources = round(share * 200_000), [{"name": "a", "inputs": large, "epochs": share}]
    settings = {"shuffle": shuffle, "shard_size": target, "pack": "none", "cache_dir": cache_dir}
    summary = build(None, out, sources=sources, **settings)
    sizes = [2 * shard["tokens"] / target for shard in shards(out)]
    assert len(sizes) > 2 and np.mean(sizes) > 0.5 and max(sizes) < 1.5
    assert ("Gathering" in summary.stage_seconds) == (not shuffle)
    textprep.verify(out)


def test_a_thin_stretch_is_joined_and_the_others_stay(large, cache_dir, out):
    sources = [
        {"name": "whole", "inputs": f"{large}/00*", "epochs": 1},
        {"name": "thin", "inputs": f"{large}/0[1-9]*", "epochs": 0.02},
    ]
    build(None, out, sources=sources[:1], shard_size="20kB", cache_dir=cache_dir)
    alone = [shard["path"] for shard in shards(out)]
    build(None, out, sources=sources, shard_size="20kB", cache_dir=cache_dir)
    mixed = [shard["path"] for shard in shards(out)]
    assert len(alone) > 3 and mixed[: len(alone) - 1] == alone[:-1]
    assert len(mixed) <= len(alone) + 3


def test_one_edit_in_a_mix_writes_only_the_shards_that_change(corpus, out):
    sources = [
        {"name": "a", "inputs": f"{corpus}/[012].jsonl", "epochs": 1.5},
        {"name": "b", "inputs": f"{corpus}/[34].jsonl", "epochs": 1},
    ]
    build(None, out, sources=sources, shard_size="12kB")

    def edit(name):
        before = {shard["path"] for shard in shards(out)}
        write(corpus / name, (corpus / name).read_bytes().replace(b"Document", b"A note"))
        summary = build(None, out, sources=sources, shard_size="12kB")
        changed = {shard["path"] for shard in shards(out)} - before
        assert summary.shards_written == len(changed) < summary.shards_reused
        return summary.shards_written

    assert edit("4.jsonl") == 1
    assert edit("0.jsonl") >= 2  # its two epochs, and wherever the sample's edge has moved


def test_a_refresh_copies_out_only_the_validation_documents_of_changed_groups(
    corpus, out, monkeypatch
):
    for number in range(5, 60):
        write(corpus / f"{number}.jsonl", texts(40, seed=number))
    settings = {"validation": 0.05, "shard_size": "5kB"}
    copied, honest = [], grouping.copy_kept
    counted = wraps(honest)(lambda *given: copied.append(1) or honest(*given))
    monkeypatch.setattr(grouping, "copy_kept", counted)
    build(corpus, out, **settings)
    at_first = len(copied)
    write(corpus / "30.jsonl", texts(400, seed=99)[:60])
    build(corpus, out, **settings)
    assert 0 < len(copied) - at_first < at_first / 2


@pytest.fixture
def little_memory(monkeypatch):
    """The limits of a task, a block and a batch, each a thousandth of the real one."""
    for module in (grouping, exchange):
        monkeypatch.setattr(module, "TASK_MEMORY", 400_000)
    monkeypatch.setattr(encoder, "BLOCK_STRING_BYTES", 64_000)
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 48_000)
    monkeypatch.setattr(batching, "BATCH_FIELD_BYTES", 32_000)
    monkeypatch.setattr(batching, "BATCH_BYTES", 8_000)
    monkeypatch.setattr("textprep.passes.sources.UNIT_BYTES", 1 << 30)


@pytest.mark.parametrize("order", [{}, {"shuffle": True}, {"holdout": 0.6}], ids=str)
@pytest.mark.parametrize(("count", "id_bytes"), [(1000, 2300), (10_000, 0)])
def test_no_task_holds_more_than_its_share_of_rows_and_ids(
    count, id_bytes, order, tmp_path, out, little_memory, monkeypatch
):
    held = []

    class Watched(token_shards.Gatherer):
        def __init__(self, *arguments):
            super().__init__(*arguments)
            held.append((len(self.table), self.table.nbytes))

    for module in (token_shards, exchange, grouping):
        monkeypatch.setattr(module, "Gatherer", Watched)
    ids = [f"{number:x>{id_bytes}}" for number in range(count)]
    lines = "".join(json.dumps({"id": id_, "text": "a line"}) + "\n" for id_ in ids)
    file = write(tmp_path / "a.jsonl", lines.encode())
    build(file, out, id_field="id", pack="best-fit", shard_size="128kB", **order)
    most_rows, most_bytes = np.max(held, axis=0)
    assert most_rows < 2300 and most_bytes < 150_000
    splits = ["train", "validation"] if "holdout" in order else ["train"]
    assert sorted(piece["id"] for split in splits for piece in pieces(out, split)) == sorted(ids)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("overflow", ["split", "chop"])
def test_no_row_holds_the_same_piece_twice(shuffle, overflow, corpus, out, tmp_path, monkeypatch):
    write(
        corpus / "4.jsonl", texts(30, seed=0) + texts(10, seed=5, words=600)
    )  # 30 are in 0.jsonl too
    sources = [
        {"name": "once", "inputs": f"{corpus}/[01].jsonl", "epochs": 1},
        {"name": "often", "inputs": f"{corpus}/4.jsonl", "epochs": 4},
    ]
    settings = {"pack": "best-fit", "seq_len": 512, "overflow": overflow, "shuffle": shuffle}

    def repeats_and_rows(folder):
        summary = build(None, folder, sources=sources, **settings)
        [_] = shards(folder)
        places = [(p["start"] // 512, *p["ids"]) for p in pieces(folder)]
        return len(places) - len(set(places)), summary.splits["train"].rows

    repeats, rows = repeats_and_rows(out)
    textprep.verify(out)
    monkeypatch.setattr(token_shards, "_has_a_record_twice", lambda _: False)
    plain_repeats, plain_rows = repeats_and_rows(tmp_path / "plain")
    assert repeats == 0 < plain_repeats and rows <= plain_rows + 5


def test_a_text_that_occurs_very_often_still_fills_its_rows(tmp_path, out):
    sources = [{"name": "a", "inputs": write(tmp_path / "a.jsonl", ["same"] * 3000), "epochs": 2}]
    assert build(None, out, sources=sources, pack="best-fit").splits["train"].rows == 128
