"""`inspect --dropped`. What each test expects comes from its input, and never from the lists."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import deltalake
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import BERT, ROOT, build, jsonl, manifest, pieces, reference, settle, texts, write
from support.input_files import DOCS, ORDINARY, tar

import textprep
from textprep.dataset.manifest import load_manifest
from textprep.engine.gc import gc
from textprep.errors import DataError, UsageError
from textprep.inspection import drops
from textprep.inspection.reasons import format_value
from textprep.inspection.texts import InputTexts
from textprep.outputs import drop_files
from textprep.readers.formats import delimited as drop_log
from textprep.readers.range_reader import RangeReader

LONG = "word " * 40


def lines(*records):
    return "".join(f"{line if isinstance(line, str) else json.dumps(line)}\n" for line in records)


def places(found):
    return [(drop["file"], drop["record"]) for drop in found]


@pytest.fixture
def passes(monkeypatch):
    """How often each range of each file is parsed."""
    counts, records = Counter(), RangeReader.records

    def counting(self, *arguments):
        counts[self.range.file.name, self.range.start] += 1
        return records(self, *arguments)

    monkeypatch.setattr(RangeReader, "records", counting)
    return counts


def test_each_reason_has_its_detail_and_its_text(tmp_path, out, dropped, inspect):
    kept = "a document that stays"
    records = [kept, "", None, kept, "Hi", LONG, "\x00"]
    content = lines(*({"key": f"k{n}", "body": {"text": t}} for n, t in enumerate(records, 1)))
    write(tmp_path / "in/a.jsonl", (content + lines("", "{", {"body": {"text": "no id"}})).encode())
    write(tmp_path / "in/b.jsonl.gz", b"\x1f\x8b cut short")
    settings = {"text_field": "body.text", "id_field": "key", "dedup": True, "min_tokens": 2}
    settings |= {"pack": "pad", "seq_len": 16, "overflow": "drop", "tokenizer": BERT}
    settings |= {"eos_token": "[SEP]", "on_error": "skip", "max_rejected": 1}
    build(tmp_path / "in", out, **settings)
    gc(str(out), None, keep_current=False)

    found = dropped(out)
    assert [(d["record"], d["id"], d["reason"], d.get("value"), d.get("text")) for d in found] == [
        (2, "k2", "empty", None, ""),
        (3, "k3", "empty", None, ""),
        (4, "k4", "duplicate", None, kept),
        (5, "k5", "too_short", 1, "Hi"),
        (6, "k6", "too_long", 40, LONG),
        (7, "k7", "no_tokens", None, "\x00"),
        (9, None, "rejected", None, None),
        (10, None, "rejected", None, "no id"),
        (None, None, "rejected", None, None),
    ]
    assert found[2]["duplicate_of"] == {"file": "a.jsonl", "record": 1}
    assert [drop["detail"] for drop in found[2:5]] == [
        "the same text as a.jsonl:1",
        "1 tokens, below the limit of 2",
        "40 tokens, above the limit of 14",
    ]
    assert "not valid JSON" in found[6]["detail"] and "cannot be read" in found[6]["why_no_text"]
    assert found[-1]["file"] == "b.jsonl.gz" and "file is rejected" in found[-1]["detail"]
    assert dropped(out, "--reason", "too short", "--reason", "too-long") == found[3:5]
    assert dropped(out, "--reason", "not_sampled") == []
    shown = inspect(out, "--dropped")
    assert "rejected   2 documents and 1 file" in shown and "first" not in shown
    assert f"a.jsonl:4, id k4\n  duplicate: the same text as a.jsonl:1\n  | {kept}\n" in shown
    with pytest.raises(UsageError, match="are: rejected, empty, no_tokens, too_short, too_long,"):
        dropped(out, "--reason", "duplicates")


APPLY = """
from pathlib import Path

Path(__file__).with_name("ran").touch()

def shout(record):
    assert record["n"] != 3, "no threes"
    return None if record["n"] == 2 else record["text"].upper()
"""


@pytest.mark.parametrize("job", [textprep.build, textprep.curate])
def test_the_reasons_of_curation_with_the_texts_that_they_saw(job, tmp_path, out, dropped, inspect):
    english = "The mill stood by the river, and it was the first to be lost in the flood. " * 5
    german = "Die Mühle stand am Fluss, bis das Hochwasser sie im Frühjahr mit sich nahm. " * 5
    documents = ["unwanted", "refused", "failing", german, english[:75], english, english * 2]
    table = pa.table({"n": range(1, 8), "text": documents})
    pq.write_table(table, tmp_path / "in.parquet")
    module = write(tmp_path / "mine.py", APPLY.encode())
    settings = {"where": "n > 1", "apply": f"{module}:shout", "language": "en", "id_field": "n"}
    thresholds = {"gopher.max_words": 100, "gopher.min_stop_words": False}
    settings |= {"quality": "gopher", "thresholds": thresholds, "executor": "inline"}
    job(tmp_path / "in.parquet", out, on_error="skip", max_rejected=1, **settings)
    (tmp_path / "ran").unlink()

    found = dropped(out)
    shouted = [text.upper() for text in (*documents[3:5], documents[6])]
    assert [drop["text"] for drop in found] == documents[:3] + shouted
    expected = {
        "where": "--where n > 1",
        "apply": "shout",
        "rejected": "no threes",
        "language": "below the limit of 65% (de)",
        "gopher.min_words": "17 words, below the limit of 50",
        "gopher.max_words": "170 words, above the limit of 100",
    }
    assert [drop["reason"] for drop in found] == list(expected)
    for drop in found:
        assert expected[drop["reason"]] in drop["detail"]
    assert dropped(out, "--reason", "gopher") == found[4:]
    assert dropped(out, "--reason", "gopher-repetition") == []
    assert [drop["id"] for drop in found] == list("123457")
    assert "in.parquet:3, id 3\n  dropped as rejected" in inspect(out, "--id", 3)
    assert not (tmp_path / "ran").exists()


def test_every_input_format_gives_its_texts(tmp_path, out, dropped):
    for name, content in ORDINARY.items():
        write(tmp_path / "in" / name, content)
    build(tmp_path / "in", out, dedup=True)
    first, *others = sorted(ORDINARY)
    found = dropped(out)
    assert [(drop["file"], drop["text"]) for drop in found] == [
        (name, text) for name in others for text in DOCS
    ]
    originals = [{"file": first, "record": number} for number in range(1, len(DOCS) + 1)]
    assert [drop["duplicate_of"] for drop in found] == originals * len(others)


@pytest.mark.parametrize(
    ("content", "settings"),
    [
        ("é\n\nstays\n\né\n", {"text_mode": "line", "encoding": "cp1252"}),
        ("é\n\n\nstays\non\n\né", {"text_mode": "paragraph"}),
        ("é<>stays<>é", {"separator": "<>"}),
    ],
)
def test_a_text_file_is_cut_as_the_build_cut_it(content, settings, tmp_path, out, dropped):
    name = os.fsdecode(b"caf\xe9 %41.txt")
    source = write(tmp_path / name, content.encode(settings.get("encoding", "utf-8")))
    build(source, out, dedup=True, **settings)
    assert [drop["text"] for drop in dropped(out, "--reason", "duplicate")] == ["é"]


def test_a_delta_table_and_an_archive_of_samples(tmp_path, out, dropped):
    rows = pa.table({"text": ["x", "a long text", "y"], "year": [1, 2, 2]})
    mapped = {"delta.columnMapping.mode": "name"}
    deltalake.write_deltalake(tmp_path / "in/t", rows, partition_by="year", configuration=mapped)
    members = {"1.json": b'{"year": 3}', "1.txt": b"z", "2.json": b"{", "2.txt": b"lost"}
    write(tmp_path / "in/s.tar", tar(members | {"3.json": b'{"year": 4}', "3.txt": b"w"}))
    build(tmp_path / "in", out, min_tokens=2, id_field="year", on_error="skip", max_rejected=1)
    found = {drop["text"]: drop["id"] for drop in dropped(out, "--reason", "too_short")}
    assert found == {"x": "1", "y": "2", "z": "3", "w": "4"}


def test_scattered_lists_merge_and_no_range_is_parsed_twice(
    tmp_path, out, dropped, passes, small_units, monkeypatch
):
    monkeypatch.setattr(drop_files, "FILE_BYTES", 1)
    monkeypatch.setattr(drop_log, "MOST_HELD_BYTES", 2000)
    monkeypatch.setattr(drops, "PART_BYTES", 1000)
    kinds = {0: "empty", 1: "duplicate", 2: "rejected", 3: "only_delimiters"}
    delimiter = " a b c d e f g h i j k l m n o p q"  # longer than a row, so that none of it stays
    expected, documents = [], {}
    for seed, name in enumerate(["a.jsonl", "b.parquet"]):
        in_file = documents[name] = texts(300, seed)
        for number in range(7, 300):
            if kind := kinds.get(number % 7):
                delimiters = delimiter * (number // 7 + 50 * seed)
                in_file[number] = ["", in_file[5], None, delimiters][number % 7]
                if kind == "rejected" and seed:  # a table has no such record
                    kind = "empty"
                expected.append((name, number + 1, kind, in_file[number]))
    content = lines(*("{" if text is None else {"text": text} for text in documents["a.jsonl"]))
    write(tmp_path / "in/a.jsonl", content.encode())
    table = pa.table({"text": documents["b.parquet"]})
    pq.write_table(table, tmp_path / "in/b.parquet", row_group_size=20, compression="none")
    packing = {"pack": "best-fit", "seq_len": 16, "delimiter": reference()(delimiter), "eos": False}
    packing |= {"shuffle": True, "shard_size": 20_000, "keep_delimiter": False}
    build(tmp_path / "in", out, dedup=True, on_error="skip", max_rejected=1, **packing)
    assert all(len(file["xxh128"]) > 1 for file in manifest(out)["inputs"])

    passes.clear()
    found = dropped(out)
    assert [(d["file"], d["record"], d["reason"], d.get("text") or "") for d in found] == [
        (*place, text or "") for *place, text in expected
    ]
    assert set(passes.values()) == {1}
    copies = [drop for drop in found if drop["reason"] == "duplicate"]
    assert all(drop["duplicate_of"] == {"file": drop["file"], "record": 6} for drop in copies)


def test_a_mix_lists_what_it_leaves_out_by_each_sources_settings(tmp_path, out, dropped):
    documents = {"web": texts(300, 1, words=5), "books": ["x", *texts(20, 2)]}
    write(tmp_path / "web/a.jsonl", documents["web"])
    write(tmp_path / "books/a.jsonl", lines(*({"body": t} for t in documents["books"])).encode())
    sources = [
        {"name": "web", "inputs": tmp_path / "web", "epochs": 0.5},
        {"name": "books", "inputs": tmp_path / "books", "epochs": 2, "text_field": "body"},
    ]
    build(None, out, sources=sources, validation=0.1, min_tokens=2)
    written = places([*pieces(out), *pieces(out, "validation")])
    assert [(drop["file"], drop["record"], drop["text"]) for drop in dropped(out)] == [
        (f"{name}/a.jsonl", number, text)
        for name, in_source in documents.items()
        for number, text in enumerate(in_source, 1)
        if (f"{name}/a.jsonl", number) not in written
    ]
    assert (
        Counter(drop["reason"] for drop in dropped(out))
        == (manifest(out)["ledger"]["documents"]["dropped"])
    )


def test_a_copy_in_another_split(tmp_path, out, dropped):
    write(tmp_path / "in/train.jsonl", ["one", "two"])
    write(tmp_path / "in/test.jsonl", ["three", "two"])
    build(tmp_path / "in", out, split="all", dedup=True)
    [drop] = dropped(out)
    assert (drop["file"], drop["record"], drop["text"]) == ("test.jsonl", 2, "two")
    assert drop["duplicate_of"] == {"file": "train.jsonl", "record": 2}


def test_evaluation_samples_list_their_rejections(tmp_path, out, dropped):
    records = lines({"inputs": [5, 1], "targets": [[7]]}, {"inputs": [5, 1]})
    source = write(tmp_path / "quiz.jsonl", records.encode())
    settings = {"mask_token": 1, "sop_token": 2, "on_error": "skip", "max_rejected": 1}
    textprep.eval_samples(
        "generation", source, out, tokenizer="gpt2", executor="inline", **settings
    )
    [drop] = dropped(out)
    assert (drop["record"], drop["reason"]) == (2, "rejected") and "'targets'" in drop["detail"]


@pytest.mark.parametrize(
    ("change", "why"),
    [
        (lambda source, out: write(source, ["b", "a", "long enough"]), "has changed"),
        (lambda source, out: write(source, ["new", "a", "b", "long enough"]), "has changed"),
        (lambda source, out: source.unlink(), "no longer there"),
        (lambda source, out: shutil.rmtree(out / ".textprep"), "no note"),
    ],
)
def test_no_text_is_shown_from_other_bytes(change, why, tmp_path, out, dropped, inspect):
    source = write(tmp_path / "in.jsonl", ["a", "b", "long enough"])
    build(source, out, min_tokens=2)
    times = source.stat()
    change(source, out)
    if source.exists():
        os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    found = dropped(out)
    assert places(found) == [("in.jsonl", 1), ("in.jsonl", 2)]
    assert all("text" not in drop and why in drop["why_no_text"] for drop in found)
    assert why in inspect(out, "--dropped")


def test_a_change_while_the_texts_are_read(tmp_path, out):
    source = write(tmp_path / "in.jsonl", ["a", "b"])
    build(source, out)
    found = InputTexts(str(out), load_manifest(str(out)))
    assert [found.of("in.jsonl", n).text for n in (2, 2, 1)] == ["b", "b", "a"]
    settle()
    write(source, ["b", "a"])
    assert "has changed" in found.of("in.jsonl", 2).why_not


def test_each_version_keeps_its_own_lists_and_note(tmp_path, out, dropped):
    records = lines({"a": "x", "b": "long enough"}, {"a": "long enough", "b": "y"})
    source = write(tmp_path / "in.jsonl", records.encode())
    for field, least in [("a", 0), ("a", 2), ("b", 2)]:
        build(source, out, text_field=field, min_tokens=least, keep_versions=2)
    gc(str(out), None, keep_current=False)
    assert [[d["text"] for d in dropped(out, "--version", n)] for n in (0, 1)] == [["y"], ["x"]]

    moved = write(tmp_path / "elsewhere/in.jsonl", source.read_bytes())
    source.unlink()
    build(moved, out, text_field="b", min_tokens=2, keep_versions=2)
    assert dropped(out)[0]["text"] == "y"
    assert len(list((out / ".textprep/inputs").iterdir())) == 2


def test_a_url_is_noted_without_its_password(tmp_path, out, dropped):
    for host in ("open", "me:hunter2@closed"):
        url = f"memory://{host}/{tmp_path.name}/in.jsonl"
        fsspec.filesystem("memory").pipe(url, jsonl(["a", "long enough"]))
        build(url, out, min_tokens=2)
        [drop] = dropped(out)
        assert drop.get("text") == "a" if host == "open" else "no password" in drop["why_no_text"]
    [note] = (out / ".textprep/inputs").iterdir()
    assert "memory://closed/" in note.read_text() and "hunter2" not in note.read_text()


def test_a_store_that_is_down_is_not_asked_for_every_file(tmp_path, out, dropped, monkeypatch):
    memory, folder = fsspec.filesystem("memory"), f"memory://store/{tmp_path.name}"
    memory.pipe({f"{folder}/{n}.jsonl": jsonl(["a", "long enough"]) for n in range(5)})
    build(folder, out, min_tokens=2)

    def refuse(*_, **__):
        raise PermissionError("denied")

    monkeypatch.setattr(type(memory), "info", refuse)
    causes = [drop["why_no_text"] for drop in dropped(out)]
    assert all(cause.startswith(f"Cannot look at {folder}") for cause in causes[:3])
    assert causes[3:] == ["memory://store failed 3 times in a row"] * 2


def test_a_refresh_adds_the_lists_to_an_older_dataset(tmp_path, monkeypatch, dropped, inspect):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/compat/v1", tmp_path / "stored"))
    with pytest.raises(DataError, match="A refresh adds the lists"):
        dropped("npy")
    assert "dropped nothing" in inspect("samples", "--dropped")
    build("job.toml", "npy")
    [drop] = dropped("npy")
    record = (tmp_path / "stored/corpus" / drop["file"]).read_text().split("\n")[drop["record"] - 1]
    squeezed = json.loads(record)["text"].replace("\n\n", "\n")  # as the job's cleaner leaves it
    assert (drop["reason"], drop["text"]) == ("duplicate", squeezed)


def test_the_terminal_gets_a_bounded_and_harmless_list(tmp_path, out, inspect):
    text = "\x1b[31m\r\x9b" + "line\n" * 1000
    records = lines(*[{"text": text, "id": "a\x07\nb"}] * 300)
    build(write(tmp_path / "in.jsonl", records.encode()), out, dedup=True, id_field="id")
    shown = inspect(out, "--dropped")
    assert shown.replace("\n", "").isprintable() and shown.count("\n") < 200
    assert shown.count(", id a\\x07\\nb\n") == 20 and "--json prints them all" in shown

    command = [sys.executable, "-m", "textprep", "inspect", out, "--dropped", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert json.loads(process.stdout.readline())["text"] == text
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_damaged_list_is_named(tmp_path, out, dropped):
    build(write(tmp_path / "in.jsonl", ["a", "a"]), out, dedup=True)
    path = manifest(out)["dropped"][0]["path"]
    (out / path).write_bytes((out / path).read_bytes()[::-1])
    with pytest.raises(DataError, match=f"{path} is damaged"):
        dropped(out)


@pytest.mark.parametrize(
    ("limit", "scale", "value", "shown"),
    [
        (0.8, "share", 0.72345, "72.3%"),
        (0.8, "share", 0.799996, "79.9996%"),
        (0.12344, "ratio", 0.12346, "0.1235"),
        (100_000, "count", 1_234_567.0, "1,234,567"),
        (0.07, "share", 0.07, "7%"),
    ],
)
def test_rounding_keeps_a_value_on_its_side_of_the_limit(limit, scale, value, shown):
    assert format_value(value, SimpleNamespace(limit=limit, scale=scale)) == shown
