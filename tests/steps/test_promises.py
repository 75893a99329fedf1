"""Curation as a whole: what each change costs, and that no way of running it changes the bytes."""

import json
import shutil

import pytest
from support import (
    ROOT,
    build,
    data_file,
    documents,
    manifest,
    pieces,
    reference,
    settle,
    snapshot,
    texts,
    tokenizer_named,
    write,
)
from support.input_files import wet

import textprep
from textprep.engine.gc import gc
from textprep.passes import encoder
from textprep.readers import documents as reading
from textprep.readers import range_reader

pytestmark = pytest.mark.usefixtures("small_units")
LONG_ENOUGH = {
    "quality": "gopher",
    "thresholds": {"gopher": {"min_alphabetic_words": False, "min_word_length": False}},
}


def shout(record):
    return None if record["n"] % 7 == 0 else record["text"].replace(" the ", " THE ")


@pytest.fixture(scope="module")
def pages():
    lines = data_file("web/pages.jsonl").read_text().split("\n")[:120]
    return [json.loads(line)["text"] for line in lines]


@pytest.fixture
def crawl(pages, tmp_path):
    """Three files, the last of which repeats some pages of the first."""
    for name, some in {"a": pages[:30], "b": pages[30:60], "c": pages[60:70] + pages[:10]}.items():
        lines = (json.dumps({"text": text, "n": n}) + "\n" for n, text in enumerate(some))
        write(tmp_path / f"crawl/{name}.jsonl", "".join(lines).encode())
    settle()
    return tmp_path / "crawl"


@pytest.fixture
def opened(monkeypatch):
    names, honest = [], range_reader.detect
    monkeypatch.setattr(range_reader, "detect", lambda n, *a: names.append(n) or honest(n, *a))
    return names


def test_each_change_costs_what_the_manual_says(crawl, out, tmp_path, opened):
    settings = {"quality": ["gopher"]}
    build(crawl, out, **settings)
    for change, reads, tokenizes in [
        ({"thresholds": {"gopher.min_words": 300}}, False, False),
        ({"language": "en"}, True, False),
        ({"language_threshold": 0.99}, False, False),
        ({"quality": ["gopher", "fineweb"]}, True, False),
        ({"quality": ["fineweb", "gopher"]}, False, False),
        ({"quality": ["fineweb", "gopher", "c4"]}, True, True),
        ({"thresholds": {"c4.min_sentences": 20}}, False, False),
        ({"thresholds": {"c4.terminal_punctuation": False}}, True, True),
        ({"where": "n > 2"}, True, True),
    ]:
        settings |= change
        before = manifest(out)["ledger"]
        expected = build(crawl, out, dry_run=True, **settings)
        opened.clear()
        summary = build(crawl, out, **settings)
        assert (bool(opened), bool(summary.units_tokenized)) == (reads, tokenizes), change
        assert (bool(expected.units_measured), bool(expected.units_tokenized)) == (reads, tokenizes)
        assert manifest(out)["ledger"] != before or "language" in change, change
    build(crawl, tmp_path / "fresh", **settings)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_another_tokenizer_measures_nothing(crawl, out):
    first = build(crawl, out, quality="gopher")
    second = build(crawl, out, quality="gopher", tokenizer=ROOT / "tests/compat/v1/bpe")
    assert second.units_tokenized and not second.units_measured
    assert second.ledger.documents == first.ledger.documents


def test_measures_stay_with_their_documents_wherever_blocks_are_cut(corpus, tmp_path, monkeypatch):
    write(corpus / "0.jsonl", [text if n % 5 else "" for n, text in enumerate(texts(60))])
    build(corpus, tmp_path / "whole", **LONG_ENOUGH)
    monkeypatch.setattr(reading, "BATCH_BYTES", 1000)
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 1500)
    monkeypatch.setattr("textprep.passes.unit_task.MOST_HELD_MEASURE_BYTES", 500)
    assert build(corpus, tmp_path / "cut", **LONG_ENOUGH).ledger.documents.dropped["empty"] == 12
    assert documents(tmp_path / "cut") == documents(tmp_path / "whole")
    assert 20 < len(documents(tmp_path / "cut")) < 150


def test_the_copy_that_stays_passes_its_sources_filters(tmp_path, out):
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", texts(40))
    sources = [
        {"name": "strict", "inputs": tmp_path / "a.jsonl", "epochs": 1, **LONG_ENOUGH},
        {"name": "lenient", "inputs": tmp_path / "b.jsonl", "epochs": 1},
    ]
    build(None, out, sources=sources, dedup=True, pack="none")
    assert sorted(piece["record"] for piece in pieces(out)) == list(range(1, 41))
    assert {piece["file"] for piece in pieces(out)} == {"strict/a.jsonl", "lenient/b.jsonl"}


def test_a_mixs_shares_are_those_of_what_the_filters_leave(tmp_path, out):
    for seed, name in enumerate("ab"):
        write(tmp_path / f"{name}.jsonl", texts(600, seed))
    sources = [
        {"name": "a", "inputs": tmp_path / "a.jsonl", "weight": 3},
        {"name": "b", "inputs": tmp_path / "b.jsonl", "weight": 1, "quality": []},
    ]
    summary = build(None, out, sources=sources, token_budget="60k", **LONG_ENOUGH)
    assert summary.ledger.documents.dropped["gopher.min_words"] > 100
    tokens = sum(piece["length"] for piece in pieces(out) if piece["file"] == "a/a.jsonl")
    assert tokens == pytest.approx(45_000, rel=0.01)


EVERYTHING = {
    "preset": "fineweb",
    "where": "n <> 3",
    "apply": [shout],
    "dedup": True,
    "shuffle": True,
    "validation": 0.2,
}


@pytest.mark.ray
@pytest.mark.any_ray
def test_ray_gives_the_inline_bytes(crawl, out, tmp_path, on_ray):
    dropped = build(crawl, tmp_path / "inline", **EVERYTHING).ledger.documents.dropped
    assert {"where", "apply", "duplicate"} < dropped.keys()
    assert textprep.build(crawl, out, **EVERYTHING).executor == "ray"
    assert snapshot(out) == snapshot(tmp_path / "inline")


@pytest.mark.parametrize("loss", ["gc", "gc --keep-current", "damage"])
def test_a_lost_cache_costs_only_time(loss, crawl, out, tmp_path):
    build(crawl, out, **LONG_ENOUGH, dedup=True)
    if loss == "damage":
        for path in sorted((out / ".textprep/segments").iterdir())[::2]:
            write(path, path.read_bytes().replace(b"1", b"2").replace(b"\1", b"\2"))
    else:
        gc(str(out), None, keep_current=loss != "gc")
    stricter = {"quality": "gopher", "thresholds": {"gopher.min_words": 200}, "dedup": True}
    summary = build(crawl, out, **stricter)
    assert bool(summary.units_measured) == (loss != "gc --keep-current")
    build(crawl, tmp_path / "fresh", **stricter)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_a_lost_list_of_drops_is_found_and_written_again(crawl, out):
    build(crawl, out, quality="gopher")
    before = snapshot(out)
    shutil.rmtree(out / "dropped")
    with pytest.raises(textprep.TextprepError, match="dropped/"):
        textprep.verify(out)
    assert build(crawl, out, quality="gopher").shards_written == 0
    assert snapshot(out) == before


def test_finewebs_recipe_reads_wet_files_and_json_lines_alike(pages, tmp_path):
    pages = [f"{page}\nWrite to ann@mail.org about all of this." for page in pages]
    pages.append("Im Frühling stieg der Fluss, und die Leute bauten ihre Mühle wieder auf.")
    write(tmp_path / "pages.jsonl", pages)
    write(tmp_path / "pages.warc.wet.gz", wet(pages, gzip=True))
    summary = build(tmp_path / "pages.jsonl", tmp_path / "a", preset="fineweb")
    build(tmp_path / "pages.warc.wet.gz", tmp_path / "b", preset="fineweb")
    assert documents(tmp_path / "a") == documents(tmp_path / "b")
    steps = {reason.partition(".")[0] for reason in summary.ledger.documents.dropped}
    assert steps >= {"language", "gopher-repetition", "gopher", "fineweb"}
    ending = reference()("Write to email@example.com about all of this.")
    assert all(ids[-len(ending) - 1 : -1] == ending for ids in documents(tmp_path / "a"))


def test_train_bpe_learns_from_the_documents_that_a_build_keeps(crawl, out, tmp_path):
    steps = {"where": "n <> 3", "apply": shout}
    without_dedup = b'language = "en"\nquality = ["gopher", "c4"]\nclean = "pii"'
    job = [write(tmp_path / "job.toml", without_dedup), crawl]
    built = build(job, out, eos=False, **steps)
    trained = textprep.train_bpe(job, tmp_path / "bpe", vocab_size=400, executor="inline", **steps)
    assert trained.ledger.documents == built.ledger.documents
    kept = [tokenizer_named("gpt2").bytes_of(ids).decode() for ids in documents(out)]
    plain = textprep.BPETokenizer().train(kept, vocab_size=400)
    assert textprep.BPETokenizer.load(tmp_path / "bpe").merges == plain.merges
