import csv
import gzip
import io
import json
import os
import tarfile

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather
from support import build, cli, manifest, pieces, settle, small_tokenizer, snapshot, write
from support.fake_hub import fake_hub, sha
from support.plain_overlaps import made_up

import textprep
from textprep.engine.gc import gc
from textprep.errors import DataError, UsageError
from textprep.inspection.report import render
from textprep.steps.decontamination import step, texts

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
        found.name: (found.items, found.too_short, found.items_found, found.documents_dropped)
        for found in summary.benchmarks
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
        patch.setattr(step, "_make_index", None)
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


def test_items_that_are_too_short_are_refused_unless_that_is_meant(out, tmp_path):
    benchmark = write(tmp_path / "a.jsonl", [QUESTIONS[1], "What is 2 + 2?", ""])
    settle()
    for is_dry in (False, False, True):  # the later ones have the index from the cache
        with pytest.raises(DataError, match=r"2 of the 3 items .* too short .*short=0\.67\."):
            run(out, benchmark, dry_run=is_dry, append=True)
    summary = run(out, benchmark, max_too_short=0.67)
    assert counts(summary) == {"a.jsonl": (3, 2, 1, 1)} and not summary.warnings
    assert counts(run(out, benchmark, append=True)) == counts(summary)


def test_a_short_question_is_found_verbatim_or_with_its_answer(out, tmp_path):
    quiz = {"Who painted the ceiling of the old town hall?": "Ann", "Who built it?": sentence(0, 2)}
    pages = [*quiz, "Q: Who built it? A: " + sentence(0, 2), "Who painted the old town hall?"]
    write(tmp_path / "pages.jsonl", pages)
    run(out, write(tmp_path / "a.jsonl", lines({"q": q, "answer": a} for q, a in quiz.items())))
    assert kept(out) == [2, 4]


# No question or choice is long enough by itself.
QUIZ = [
    ("Which of these statements is true?", ["Owls hunt at night", "Bats are blind", "Eels fly"]),
    ("Malting is the process of", ["soaking barley, then drying it", "milling rye", "baking"]),
    ("How many arches has the bridge of the abbey?", [11, 11, 12]),
    ("Which metal melts first in a forge?", ["tin", "iron", "copper"]),
]


def table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue().encode()


def archived(**members):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(f"{name}.csv")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def whole(value):
    return json.dumps(value, indent=1).encode()


FLAT = [{"choices": choices, "question": question, "answer": 0} for question, choices in QUIZ]
ROWS = [[question, *choices, "A"] for question, choices in QUIZ]
FORMS = {
    "flat.jsonl": lines(FLAT),
    "arc.jsonl": lines({"question": q, "choices": {"text": c, "label": [*"ABC"]}} for q, c in QUIZ),
    "stems.jsonl": lines(
        {"question": {"stem": q, "choices": [{"text": text, "label": "A"} for text in c]}}
        for q, c in QUIZ
    ),
    "lettered.jsonl": lines(
        {"prompt": q, "options": dict(zip("ABC", c, strict=True))} for q, c in QUIZ
    ),
    "labelled.jsonl": lines(
        {"Problem": q, "options": [f"{a}) {b}" for a, b in zip("ABC", c, strict=True)]}
        for q, c in QUIZ
    ),
    "scored.json": whole(
        {
            "keywords": ["quiz"],
            "examples": [
                {"input": q, "target_scores": {f"{text}{' ' * n}": 0 for n, text in enumerate(c)}}
                for q, c in QUIZ
            ],
        }
    ),
    "wrapped.json": json.dumps({"canary": sentence("canary", 4), "examples": FLAT}).encode(),
    "keyed.json": whole(dict(zip(["owls", "malt", "bridge", "forge"], FLAT, strict=True))),
    "deep.json": whole({"version": "1", "data": {"dev": FLAT[:2], "test": FLAT[2:]}}),
    "pandas.json": whole({name: dict(enumerate(item[name] for item in FLAT)) for name in FLAT[0]}),
    "header.csv": table([["Question", "A", "B", "C", "Answer"], *ROWS]),
    "cell.csv": table([["question", "choices"], *([q, [*map(str, c)]] for q, c in QUIZ)]),
    "mmlu.csv": table(ROWS),
    "ids.tsv": table(([f"q{n}", *row] for n, row in enumerate(ROWS)), delimiter="\t"),
    "mmlu.tar": archived(dev=table(ROWS[:2]), test=table(ROWS[2:])),
}
LAYOUTS = [
    ("\n", "\n{}", ""),
    ("\n", "\n{1}. {0}", "ABC"),
    (" Options:", " ({1}) {0}", "abc"),
    ("", "\r\n  {1}) {0}", "123"),
    ("", " {1}. {0};", ["i", "ii", "iii"]),
    ("", "\nOption {1}: {0}", "ABC"),
]


@pytest.mark.parametrize("name", FORMS)
def test_a_question_and_its_choices_count_together_in_any_form(name, out, tmp_path, dropped):
    leaks = [
        f"Quiz. {question}{before}{''.join(map(form.format, choices, labels or choices))} Next"
        for question, choices in QUIZ
        for before, form, labels in LAYOUTS
        if len(str(choices)) > 30 or "Options" not in before
    ]
    others = [f"{QUIZ[0][0]} A. Snow is white B. Coal is blue", "tin, iron, copper", PAGES[0]]
    write(tmp_path / "pages.jsonl", [*others, sentence("canary", 4), *leaks])
    summary = run(out, write(tmp_path / name, FORMS[name]))
    assert kept(out) == [1, 2, 3, 4] and counts(summary) == {name: (4, 0, 4, len(leaks))}


def test_a_table_of_one_row_and_an_object_that_is_one_item(out, tmp_path):
    write(tmp_path / "single/a.csv", table([[QUESTIONS[1], "yes", "no", "A"]]))
    tests = [{"input": "1 2", "output": "3"}] * 3
    write(tmp_path / "single/b.json", whole({"task": QUESTIONS[3], "tests": tests}))
    assert counts(run(out, "single")) == {"single": (2, 0, 2, 3)}


@pytest.mark.parametrize("field", [[], "input", "examples.input"])
def test_the_instruction_of_a_wrapped_benchmark_is_no_item(field, out, tmp_path, dropped, inspect):
    examples = [{"input": f"{PAGES[0]} {text}", "target": "yes"} for text in QUESTIONS[:8]]
    benchmark = write(tmp_path / "a.json", whole({"examples": examples}))
    summary = run(out, benchmark, decontaminate_field=field)
    assert kept(out) == [1, 5] and counts(summary) == {"a.json": (8, 0, 2, 3)}
    assert [drop["benchmark_item"]["record"] for drop in dropped(out)] == [2, 4, 4]
    assert inspect(out, "--dropped").count(f"| {PAGES[0][:30]}") == 3


def test_a_folder_gives_the_items_of_all_its_splits(out, tmp_path):
    for number, split in enumerate(["train", "test", "validation"]):
        write(tmp_path / f"splits/{split}.jsonl", lines(ITEMS[number::3]))
    assert counts(run(out, "splits")) == {"splits": (12, 0, 3, 3)}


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
    monkeypatch.setattr(texts, "MOST_TEXTS", 10)
    with pytest.raises(UsageError, match="more than 10 texts"):
        run(out)


def arrow(records):
    sink = pa.BufferOutputStream()
    feather.write_feather(pa.Table.from_pylist(records), sink, chunksize=50)
    return sink.getvalue().to_pybytes()


MANY = [{"question": sentence(number)} for number in range(200)]
LARGE = {
    "a.jsonl": lines(MANY),
    "a.jsonl.gz": gzip.compress(lines(MANY)),
    "a.json": whole(MANY),
    "a.parquet": parquet(MANY),
    "a.arrow": arrow(MANY),
    "a.csv": table([item["question"].replace(" ", "\n")] for item in MANY).join([b"q\n", b""]),
}


@pytest.mark.parametrize("name", LARGE)
def test_the_size_is_foreseen_from_the_first_items(name, out, tmp_path, monkeypatch):
    monkeypatch.setattr(texts, "SAMPLED_ITEMS", 20)
    monkeypatch.setattr(texts, "MOST_TEXTS", 190)
    with monkeypatch.context() as patch, pytest.raises(UsageError, match="more than 190 texts"):
        patch.setattr(texts._FoldedTexts, "add", (added := []).append)
        run(out, write(tmp_path / name, LARGE[name]))
    assert len(added) < 20
    monkeypatch.setattr(texts, "MOST_TEXTS", 215)
    assert counts(run(out, name))[name][0] == 200
