"""`textprep curate`: the same choice as a build's, kept as records."""

import json

import datasets
import pytest
from support import build, documents, manifest, settle, shards, snapshot, texts, write
from support.records import curate, lines, stored

import textprep
from textprep import TextprepError
from textprep.dataset.export import export
from textprep.engine.gc import gc
from textprep.inspection.report import render
from textprep.outputs import record_shards
from textprep.passes import encoder, sources

FILTERS = {"quality": "gopher", "thresholds": "gopher.min_words=20", "clean": "squeeze"}
FILTERS |= {"dedup": True, "id_field": "id", "on_error": "skip"}
FORMATS = ["parquet", "jsonl"]
LAX_C4 = {"thresholds": {"c4": {"min_sentences": False}}}


def records(seed, count=60):
    return [
        {"id": f"{seed}.{number}", "text": f"{text} the  of and" + " river" * 60 * (number % 3)}
        for number, text in enumerate(texts(count, seed))
    ]


@pytest.fixture
def corpus(tmp_path, monkeypatch):
    """Twelve units, with a copy, an empty text and a broken line."""
    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", 0)
    for seed in range(11):
        write(tmp_path / f"in/{seed:02}.jsonl", lines(records(seed)))
    write(tmp_path / "in/11.jsonl", lines([records(0)[2], {"id": "e", "text": ""}]) + b"{broken\n")
    return tmp_path / "in"


@pytest.mark.parametrize("format", FORMATS)
def test_building_the_records_gives_the_ids_of_building_with_the_filters(format, corpus, out):
    direct, again = out.with_name("direct"), out.with_name("again")
    ledger = build(corpus, direct, pack="none", **FILTERS).ledger
    curate(corpus, out, format=format, shard_size=9000, on_error="skip")  # an older version
    summary = curate(corpus, out, format=format, shard_size=9000, keep_versions=2, **FILTERS)
    assert summary.ledger.documents == ledger.documents
    assert {"duplicate", "empty", "rejected"} < ledger.documents.dropped.keys()
    assert manifest(out)["dropped"] == manifest(direct)["dropped"]
    assert manifest(out)["filters"] == manifest(direct)["filters"]
    assert len(shards(out)) > 3
    textprep.verify(out)

    for named in (out, out / "train", f"{out}/train/*"):
        assert not build(named, again, pack="none", allow_shrink=True).warnings
        assert documents(again) == documents(direct)


@pytest.mark.parametrize("order", [{"shuffle": True, "validation": 0.2}, {"holdout": 0.2}])
def test_shuffle_and_validation_are_a_builds(order, corpus, out):
    direct, again = out.with_name("direct"), out.with_name("again")
    build(corpus, direct, pack="none", on_error="skip", **order)
    curate(corpus, out, on_error="skip", **order)
    assert list(build(out, again).splits) == ["train"]
    assert manifest(again)["ledger"]["documents"]["read"] == len(stored(out))
    build(out, again, pack="none", split="all")
    for split in ("train", "validation"):
        assert documents(again, split) == documents(direct, split)


def test_a_rerun_redoes_only_what_changed(corpus, out):
    settle()
    settings = FILTERS | {"shard_size": 9000}
    first = curate(corpus, out, **settings)
    assert curate(corpus, out, **settings).shards_written == 0
    assert curate(corpus, out, dry_run=True, **settings).units_reused == first.units_read == 12

    write(corpus / "05.jsonl", lines(records(50)))
    changed = curate(corpus, out, **settings)
    assert changed.units_read == 1
    assert 0 < changed.shards_written < changed.shards_reused

    settings["thresholds"] = "gopher.min_words=150"
    for format in FORMATS:
        stricter = curate(corpus, out, format=format, **settings)
        assert (stricter.units_read, stricter.units_measured) == (0, 0)
    assert stricter.ledger.documents.written < first.ledger.documents.written
    curate(corpus, out.with_name("fresh"), format=format, **settings)
    gc(str(out), None, keep_current=False)
    assert snapshot(out) == snapshot(out.with_name("fresh"))


def test_a_crash_and_a_lost_cache_change_no_byte(corpus, out, monkeypatch):
    settings = FILTERS | {"shard_size": 9000}
    curate(corpus, out.with_name("fresh"), **settings)
    real, calls = record_shards.write_shard, iter(range(3))

    def failing(*arguments, **keywords):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return real(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(record_shards, "write_shard", failing)
        curate(corpus, out, **settings)
    for block in sorted((out / ".textprep").rglob("*.ids"))[::2]:
        block.unlink()
    curate(corpus, out, **settings)
    assert gc(str(out), None, keep_current=False).files
    textprep.verify(out)
    assert snapshot(out) == snapshot(out.with_name("fresh"))


@pytest.mark.parametrize("format", FORMATS)
def test_files_come_near_the_shard_size(format, tmp_path, out, monkeypatch):
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 1)
    monkeypatch.setattr(sources, "UNIT_BYTES", 60_000)
    curate(write(tmp_path / "a.jsonl", texts(6000)), out, format=format, shard_size=60_000)
    sizes = [shard["bytes"] for shard in shards(out)]
    assert 30_000 < sum(sizes) / len(sizes) < 75_000
    assert max(sizes) < 105_000


def test_a_text_that_a_cleaner_empties_is_dropped(tmp_path, out):
    summary = curate(
        write(tmp_path / "a.jsonl", ["Menu", "It is a whole sentence."]),
        out,
        quality="c4",
        **LAX_C4,
    )
    assert summary.ledger.documents.dropped == {"empty": 1}
    assert len(stored(out)) == 1


def test_a_builds_job_file_serves(tmp_path, out):
    write(tmp_path / "web.jsonl", lines([{"text": "a", "url": "u"}]))
    write(tmp_path / "code.jsonl", lines([{"file": {"body": "b", "size": 1}}]))
    job = f"""
        output = "{tmp_path}/tokens"
        tokenizer = "none/such"
        format = "megatron"
        min_tokens = 5
        token_budget = 1000
        [sources.web]
        inputs = "{tmp_path}/web.jsonl"
        weight = 3
        [sources.code]
        inputs = "{tmp_path}/code.jsonl"
        text_field = "file.body"
    """
    job_file = write(tmp_path / "job.toml", job.encode())
    with pytest.raises(TextprepError, match="its output is that command's folder"):
        textprep.curate(job_file)
    with pytest.raises(TextprepError, match="min_tokens"):
        curate(job_file, out, strict=True)
    about_length, about_amounts = curate(job_file, out).warnings
    assert "min_tokens" in about_length
    assert "ignores weight and token_budget" in about_amounts
    assert stored(out) == [
        {"text": "a", "url": "u", "file": None},
        {"text": "b", "url": None, "file": {"size": 1}},
    ]


def test_a_text_moves_over_no_other_value(tmp_path, out):
    path = write(tmp_path / "a.jsonl", lines([{"text": "a", "body": "b"}]))
    mix = [{"name": "a", "inputs": path}, {"name": "b", "inputs": path, "text_field": "body"}]
    with pytest.raises(TextprepError, match=r"line 1: .* all go in 'text', which it has already"):
        curate(None, out, sources=mix)


def test_a_dataset_in_memory_keeps_its_columns(out):
    rows = [{"text": "a", "meta": {"n": 1}}]
    curate(datasets.Dataset.from_list(rows), out)
    assert stored(out) == rows


def test_missing_input_does_not_replace_the_records(corpus, out):
    curate(corpus, out, on_error="skip")
    with pytest.raises(TextprepError, match=r"would lose 99\.\d% of its records"):
        curate(corpus, out, limit=5)


def test_workers_give_the_inline_bytes(tmp_path, out, command):
    for number in range(3):  # each is large enough to be a unit
        rows = [record | {f"field{number}": number} for record in records(number % 2, 500)]
        write(tmp_path / f"in/{number}.jsonl", lines(rows))
    flags = ["--dedup", "--shard-size", "40kB", "--executor", "local"]
    said = command("curate", tmp_path / "in", "-o", out, *flags)
    assert "3 read" in said and "(local)" in said
    curate(tmp_path / "in", tmp_path / "inline", dedup=True, shard_size="40kB")
    assert snapshot(out) == snapshot(tmp_path / "inline")


def test_inspect_and_report_show_what_applies(corpus, out, inspect):
    curate(corpus, out, on_error="skip")
    curate(corpus, out, **FILTERS)

    def inspected(*flags):
        return inspect(out, *flags)

    assert f"1 shard, {len(stored(out))} records" in inspected()
    assert json.loads(inspected("--json"))["fields"] == {"id": "string", "text": "string"}
    assert inspected("--files").split() == [str(out / shards(out)[0]["path"])]
    assert "00.jsonl:3" in inspected("--dropped", "--reason", "duplicate")
    assert shards(out)[0]["path"] in inspected("--id", stored(out)[5]["id"])
    body = render(str(out)).partition("<body>")[2]
    assert "gopher.min_words" in body and "Shards unchanged: 0 of 1" in body
    assert "token" not in body.lower()


def test_what_needs_tokens_refuses(corpus, out, tmp_path):
    curate(corpus / "00.jsonl", out)
    before = snapshot(out)
    for needs_tokens in (textprep.open_dataset, lambda _: export(str(out), f"{out}.bin", None)):
        with pytest.raises(TextprepError, match="records from `textprep curate`, which have no"):
            needs_tokens(out)
    with pytest.raises(TextprepError, match="holds records from `textprep curate`"):
        build(corpus / "00.jsonl", out)
    assert snapshot(out) == before
    build(corpus / "00.jsonl", tmp_path / "tokens")
    with pytest.raises(TextprepError, match="holds tokens from `textprep build`"):
        curate(corpus / "00.jsonl", tmp_path / "tokens")


def test_records_have_a_format_version_that_the_first_release_refuses(corpus, out):
    curate(corpus / "00.jsonl", out)
    assert manifest(out)["format_version"] == 2


@pytest.mark.parametrize("format", FORMATS)
def test_verify_counts_the_records(format, corpus, out):
    curate(corpus / "00.jsonl", out, format=format)
    wrong = manifest(out)
    wrong["splits"]["train"]["shards"][0]["rows"] -= 1
    (out / "manifest.json").write_text(json.dumps(wrong))
    with pytest.raises(TextprepError, match="it has 60 records, its index 60 and the manifest 59"):
        textprep.verify(out)
