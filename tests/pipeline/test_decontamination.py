import gzip
import json
import os

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, cli, manifest, pieces, settle, small_tokenizer, snapshot, write
from support.fake_hub import fake_hub, sha
from support.plain_overlaps import made_up

import textprep
from textprep.cache.gc import gc
from textprep.errors import DataError, UsageError
from textprep.pipeline.benchmarks import items, preparing
from textprep.report.page import render

pytestmark = pytest.mark.usefixtures("small_units")


def sentence(seed, words=9):
    return " ".join(made_up(words, seed)).capitalize() + "."


ITEMS = [{"id": n, "question": sentence(f"q{n}"), "answer": sentence(f"a{n}")} for n in range(12)]
PAGES = [
    sentence("clean", 50),
    f"{sentence('start', 90)} {ITEMS[1]['question']} {sentence('end', 50)}",
    f"{ITEMS[2]['answer']} and {ITEMS[3]['question']}",
    ITEMS[3]["question"].upper(),
    sentence("other benchmark"),
]


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "pages.jsonl", PAGES)
    write(tmp_path / "evals/test.jsonl", lines(ITEMS))
    write(tmp_path / "more/test.jsonl", [PAGES[4], ITEMS[1]["question"]])
    settle()


def run(out, decontaminate="evals/test.jsonl", inputs="pages.jsonl", **settings):
    return build(inputs, out, decontaminate=decontaminate, pack="none", **settings)


def kept(out, split="train"):
    return [piece["record"] for piece in pieces(out, split)]


def counts(summary):
    return {
        one.name: (one.items, one.too_short, one.items_found, one.documents_dropped)
        for one in summary.benchmarks
    }


def test_the_summary_the_ledger_and_the_lists_agree(out, dropped, inspect):
    summary = run(out)
    assert kept(out) == [1, 5] and summary.ledger.documents.dropped == {"contaminated": 3}
    assert counts(summary) == counts(run(out)) == {"test.jsonl": (12, 0, 3, 3)}
    found = dropped(out)
    assert [drop["benchmark_item"]["record"] for drop in found] == [2, 3, 4]
    assert found[0]["detail"] == "it holds 100% of the benchmark item test.jsonl:2"
    assert "test.jsonl: 3 of 12 items found, 3 documents dropped" in inspect(out)
    textprep.verify(out)


def test_a_leak_is_shown_beside_its_item_and_no_item_is_published(out, inspect):
    run(out)
    gc(str(out), None, keep_current=False)
    for shown in (inspect(out, "--dropped"), render(str(out))):
        # The page's own start is far from the leak.
        assert shown.count(ITEMS[1]["question"]) == 2 and PAGES[1][:30] not in shown
    assert not any(ITEMS[1]["question"][:20].encode() in data for data in snapshot(out).values())
    os.remove("evals/test.jsonl")
    assert "evals/test.jsonl is no longer there" in inspect(out, "--dropped")


def test_an_added_benchmark_tokenizes_nothing(out, tmp_path):
    build("pages.jsonl", out, pack="none")
    assert run(out).units_tokenized == 0
    both = ["evals/test.jsonl", "more/test.jsonl"]
    assert run(out, both, dry_run=True).units_measured == 1
    summary = run(out, both)
    assert (summary.units_tokenized, summary.units_measured) == (0, 1)
    assert counts(summary) == {"evals/test.jsonl": (12, 0, 3, 3), "more/test.jsonl": (2, 0, 2, 2)}
    assert summary.ledger.documents.dropped == {"contaminated": 4}
    run(tmp_path / "fresh", both)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_an_unchanged_benchmark_is_not_read_and_a_changed_one_is(out, tmp_path, monkeypatch):
    run(out)
    before = snapshot(out)
    with monkeypatch.context() as patch:
        patch.setattr(preparing, "_indexed", None)
        assert run(out).shards_written == 0
    gc(str(out), None, keep_current=False)
    os.rename("evals", "moved")
    run(out, "moved/test.jsonl")
    assert snapshot(out) == before
    write(tmp_path / "moved/test.jsonl", lines(ITEMS[:2]))
    run(out, "moved/test.jsonl")
    assert kept(out) == [1, 3, 4, 5]


def test_fields_choose_the_texts(out):
    run(out, decontaminate_field="answer")
    assert kept(out) == [1, 2, 4, 5]
    assert manifest(out)["settings"]["decontaminate_field"] == ["answer"]
    run(out, ["evals", "more"], decontaminate_field=["answer", "text"])
    assert kept(out) == [1, 4]


QUESTIONS = [item["question"] for item in ITEMS]


def parquet(records):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_pylist(records), sink)
    return sink.getvalue().to_pybytes()


SAVED = {
    "a.jsonl.gz": gzip.compress(lines({"q": text} for text in QUESTIONS)),
    "a.json": json.dumps([{"turns": [{"says": text}]} for text in QUESTIONS], indent=2).encode(),
    "wrapped.json": json.dumps({"examples": [{"input": text} for text in QUESTIONS]}).encode(),
    "a.parquet": parquet([{"choices": ["A", text]} for text in QUESTIONS]),
    "a.csv": "\r\n".join(["id;question", *(f"7;{text}" for text in QUESTIONS)]).encode("utf-8-sig"),
    "headless.csv": "\n".join(f"{text},A" for text in QUESTIONS[1:]).encode(),
    "a.txt": "\n".join(QUESTIONS).encode("utf-16"),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_benchmark_may_be_saved_in_any_format(name, out, tmp_path):
    run(out, write(tmp_path / name, SAVED[name]))
    assert kept(out) == [1, 5]


def test_a_dataset_in_memory_is_a_benchmark(out):
    splits = {"train": ITEMS[:2], "test": ITEMS[3:]}
    benchmark = datasets.DatasetDict({n: datasets.Dataset.from_list(s) for n, s in splits.items()})
    assert counts(run(out, [benchmark])) == {"dataset 1": (11, 0, 2, 3)}


def test_a_hub_dataset_is_a_benchmark(out, tmp_path):
    files = {"data/train.jsonl": lines(ITEMS[:2]), "data/test.jsonl": lines(ITEMS[2:])}
    command = ["build", "pages.jsonl", "-o", out, "--tokenizer", small_tokenizer(tmp_path / "bpe")]
    with fake_hub("org/maths", {"main": files}) as hub:
        environment = hub.environment(tmp_path / "home")
        ran = cli(*command, "--decontaminate", "org/maths::test", env=environment)
        assert "org/maths::test: 2 of 10 items found" in ran.stdout, ran.stderr
        assert manifest(out)["benchmarks"][0]["origin"]["revision"] == sha(b"main")
        ran = cli(*command, "--decontaminate", "org/math", env=environment)
    assert ran.returncode == 2 and "OWNER/NAME[@REVISION][:CONFIG[:SPLIT]]" in ran.stderr


def test_only_training_documents_go(out, tmp_path):
    write(tmp_path / "splits/train.jsonl", PAGES)
    write(tmp_path / "splits/test.jsonl", PAGES)
    run(out, inputs="splits", split="all")
    assert (kept(out), kept(out, "test")) == ([1, 5], [1, 2, 3, 4, 5])
    with pytest.raises(UsageError, match="drops documents from train"):
        run(out, inputs="splits", split="test")


def test_a_leak_is_never_the_survivor_of_its_near_copies(out, tmp_path):
    page = sentence("page", 300)
    write(tmp_path / "pages.jsonl", [f"{page} {QUESTIONS[0]}", page])
    summary = textprep.curate(
        "pages.jsonl", out, decontaminate="evals", near_dedup=True, executor="inline"
    )
    assert pq.read_table(out / "train")["text"].to_pylist() == [page]
    assert counts(summary) == {"evals": (12, 0, 1, 1)}


def test_a_field_that_all_items_share_does_not_count_but_a_repeated_item_does(out, tmp_path):
    records = [item | {"instruction": PAGES[0]} for item in ITEMS]
    run(out, write(tmp_path / "a.jsonl", lines(records + records[1:2] * 20)))
    assert kept(out) == [1, 5]


def test_items_that_are_too_short_are_counted(out, tmp_path):
    summary = run(out, write(tmp_path / "a.jsonl", [QUESTIONS[1], "What is 2 + 2?", ""]))
    assert counts(summary) == {"a.jsonl": (3, 2, 1, 1)}
    assert "2 of the 3 items of the benchmark 'a.jsonl' are too short" in summary.warnings[0]


@pytest.mark.parametrize(
    ("content", "settings", "error", "message"),
    [
        (None, {}, DataError, "benchmark 'a.jsonl' of decontaminate: No input matches"),
        (b"", {}, DataError, "it has no records"),
        (lines([{"q": "Why?"}]), {}, DataError, "None of the 1 items"),
        (lines(ITEMS) + b"{\n", {"on_error": "skip"}, DataError, r"a\.jsonl, line 13: "),
        (lines(ITEMS), {"decontaminate_field": "q"}, UsageError, "are 'question', 'answer'"),
        (lines(ITEMS), {"decontaminate_field": ["answer", "q"]}, UsageError, "No benchmark has"),
    ],
    ids=["missing", "empty", "short", "broken", "other field", "misspelled field"],
)
def test_a_benchmark_that_cannot_be_used_stops_the_build(
    content, settings, error, message, out, tmp_path
):
    if content is not None:
        write(tmp_path / "a.jsonl", content)
    with pytest.raises(error, match=message):
        run(out, "a.jsonl", **settings)
    assert not (out / "manifest.json").exists()


def test_benchmarks_past_the_limit_are_refused(out, monkeypatch):
    monkeypatch.setattr(items, "MOST_TEXTS", 10)
    with pytest.raises(UsageError, match="more than 10 texts"):
        run(out)
