import json
import shutil

import pytest
from support import build, jsonl, settle, snapshot, texts, write

import textprep
from textprep import TextprepError
from textprep.engine.gc import gc
from textprep.jobs import train
from textprep.passes import encoder

pytestmark = pytest.mark.usefixtures("small_units")
SKIP = {"on_error": "skip", "executor": "inline"}


@pytest.fixture
def with_bad_lines(tmp_path):
    """More files than any one file may be repaired, so that one repair a round would not do."""
    for number in range(6):
        records = [
            {"text": text, "inputs": [number, n], "choices": [[3], [4]], "label": 0}
            for n, text in enumerate(texts(20, seed=number))
        ]
        lines = "".join(json.dumps(record) + "\n" for record in records)
        write(tmp_path / f"in/{number}.jsonl", lines.encode() + b"{oops\n")
    settle()
    return tmp_path / "in"


def samples(inputs, output, **settings):
    tokens = {"mask_token": 60000, "sop_token": 60001}
    return textprep.eval_samples("multiple-choice", inputs, output, **tokens, **settings)


@pytest.mark.parametrize(
    ("job", "change"),
    [
        (textprep.build, {"seq_len": 99, "dedup": True, "shuffle": True, "validation": 0.2}),
        (samples, {"shard_size": "1kB"}),
        (textprep.train_bpe, {"vocab_size": 280}),
        (textprep.train_words, {}),
    ],
)
def test_after_gc_a_job_makes_again_what_it_needs(job, change, with_bad_lines, out, tmp_path):
    job(with_bad_lines, out, **SKIP)
    before = snapshot(out)
    gc(str(out), None, keep_current=False)
    assert job(with_bad_lines, out, **SKIP).units_reused == 0
    assert snapshot(out) == before
    gc(str(out), None, keep_current=False)
    for folder in (out, tmp_path / "fresh"):
        job(with_bad_lines, folder, **SKIP, **change)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def with_address(record):
    return f"{record['text']} Write to ann@example.org"


@pytest.mark.parametrize("clean", ["squeeze", "pii"])  # `pii` keeps no unmasked text past a run
@pytest.mark.parametrize("keep_current", [False, True])
def test_every_pass_is_made_again(clean, keep_current, corpus, out, tmp_path):
    steps = [{"dedup": True}, {"apply": with_address}, {"clean": clean}, {"near_dedup": True}]
    write(corpus / "copies.jsonl", texts(9, seed=1))
    settle()
    build(corpus, out, steps=steps)
    gc(str(out), None, keep_current)
    for folder in (out, tmp_path / "fresh"):
        build(corpus, folder, steps=steps, special_tokens="parse", seq_len=99)
    gc(str(out), None, keep_current=False)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


@pytest.mark.ray
@pytest.mark.parametrize(
    ("job", "change"),
    [(textprep.build, {"shuffle": True}), (textprep.train_bpe, {"vocab_size": 280})],
)
def test_workers_report_what_the_cache_lacks(job, change, corpus, out, tmp_path, on_ray):
    settle()
    job(corpus, out, executor="inline")
    gc(str(out), None, keep_current=False)
    assert job(corpus, out, **change).executor == "ray"
    job(corpus, tmp_path / "fresh", executor="inline", **change)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


@pytest.mark.parametrize("where", ["inline", pytest.param("actors", marks=pytest.mark.ray)])
def test_counts_lost_just_before_merging_are_added_up_again(where, corpus, out, tmp_path, request):
    textprep.train_bpe(corpus, tmp_path / "fresh", vocab_size=280, executor="inline")
    if where == "actors":
        request.getfixturevalue("on_ray")
    honest, calls = train.merge, []

    def merge(*arguments):
        if not calls:
            shutil.rmtree(out / ".textprep/scratch")
        calls.append(1)
        return honest(*arguments)

    request.getfixturevalue("monkeypatch").setattr(train, "merge", merge)
    executor = "inline" if where == "inline" else "ray"
    textprep.train_bpe(corpus, out, vocab_size=280, executor=executor, merge_shards=2)
    assert len(calls) == 2 and snapshot(out) == snapshot(tmp_path / "fresh")


@pytest.mark.parametrize("keep_current", [False, True])
def test_remembered_drop_lists_are_kept_or_made_again(keep_current, corpus, out, tmp_path):
    settle()
    for _ in range(2):  # the second run skips selection, and must still count its files as used
        build(corpus, out, min_tokens=50)
    gc(str(out), None, keep_current)
    lists = len(list(out.glob(".textprep/segments/*.ids"))) - 6  # the blocks, and their index
    assert lists == 5 if keep_current else lists < 0
    summary = build(corpus, out, min_tokens=50, seq_len=99)
    assert ("Filtering" in summary.stage_seconds) == (not keep_current)
    build(corpus, tmp_path / "fresh", min_tokens=50, seq_len=99)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_a_cache_that_loses_every_write_is_an_error(tmp_path, out, monkeypatch):
    honest = encoder.write_blocks

    def lose(cache, folder, blocks):
        [block] = honest(cache, folder, blocks)
        write(out / ".textprep" / block.table.file, b"")
        return [block]

    monkeypatch.setattr(encoder, "write_blocks", lose)
    with pytest.raises(TextprepError, match="damaged as fast as they are made"):
        build(write(tmp_path / "a.jsonl", jsonl(["a"])), out)
