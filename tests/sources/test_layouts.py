"""Folders in which other tools keep their state."""

import json
import shutil
import struct
import uuid
import zlib

import datasets
import deltalake
import fsspec
import pyarrow as pa
import pytest
from support import build, documents, jsonl, pieces, reference, settle, snapshot, texts, write
from support.input_files import parquet, read

from textprep import TextprepError
from textprep.sources.layouts import delta


def write_delta(folder, words, **options):
    rows = {"text": list(words), "year": [2020 + number % 2 for number in range(len(words))]}
    deltalake.write_deltalake(folder, pa.table(rows), **options)
    return deltalake.DeltaTable(folder)


def texts_of(folder):
    return pa.table(deltalake.DeltaTable(folder).scan().read_all())["text"].to_pylist()


@pytest.fixture
def edited_table(tmp_path):
    folder = tmp_path / "lake/a table"
    changes = {"delta.enableChangeDataFeed": "true"}
    table = write_delta(folder, "abcd", partition_by="year", configuration=changes)
    table.delete("text = 'a'")
    table.update({"text": "'B'"}, predicate="text = 'b'")
    table.create_checkpoint()
    write_delta(folder, "e", mode="append")
    write(folder / "year=2020/failed-write.parquet", parquet(["never committed"]))
    return folder


def test_a_delta_table_wherever_it_lies(edited_table, tmp_path):
    live = sorted(texts_of(edited_table))
    assert live == ["B", "c", "d", "e"]
    for typed in (edited_table, f"{tmp_path}/**/*.parquet", f"{edited_table}/*/*"):
        assert sorted(read(typed)) == live
    write(tmp_path / "lake/more.jsonl", ["f"])
    assert sorted(read(tmp_path / "lake")) == [*live, "f"]
    assert sorted(read(edited_table / "year=2020")) == ["c", "e"]
    assert sorted(read(f"{edited_table}/year=2021/*.parquet")) == ["B", "d"]
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(edited_table), url, recursive=True)
    assert sorted(read(url)) == live


def test_stale_files_that_a_shell_named_are_read_with_a_warning(edited_table, out):
    [warning] = build(list(edited_table.glob("year=*/*.parquet")), out).warnings
    assert "in a Delta table, but not its data" in warning
    live = deltalake.DeltaTable(edited_table).file_uris()
    assert build(live, out.with_name("live")).warnings == []


def test_a_tables_columns_are_the_logs(tmp_path, out):
    mapped = {"delta.columnMapping.mode": "name"}
    write_delta(tmp_path / "mapped", "ab", partition_by="year", configuration=mapped)
    build(tmp_path / "mapped", out, id_field="year", eos=False)
    assert sorted((p["id"], p["ids"]) for p in pieces(out)) == [("2020", [64]), ("2021", [65])]
    with pytest.raises(TextprepError, match="no field 'body'; the fields are 'text', 'year'"):
        read(tmp_path / "mapped", text_field="body")

    write_delta(tmp_path / "grown", "ab")
    newer = pa.table({"meta": [{"title": "c"}]})
    deltalake.write_deltalake(tmp_path / "grown", newer, mode="append", schema_mode="merge")
    assert read(tmp_path / "grown", text_field="meta.title") == ["c"]
    assert sorted(read(tmp_path / "grown", id_field="meta")) == ["a", "b"]
    with pytest.raises(TextprepError, match=r"no field 'meta\.name'"):
        read(tmp_path / "grown", text_field="meta.name")


def delete_by_vector(folder, version, rows):
    """As Delta's protocol lays it out. deltalake reads deletion vectors, and writes none."""
    bitmap = struct.pack(f"<IIHHI{len(rows)}H", 12346, 1, 0, len(rows) - 1, 16, *rows)
    data = struct.pack("<IQI", 1681511377, 1, 0) + bitmap
    path = folder / f"deletion_vector_{uuid.UUID(int=0)}.bin"
    write(path, struct.pack(">BI", 1, len(data)) + data + struct.pack(">I", zlib.crc32(data)))
    vector = {"storageType": "u", "pathOrInlineDv": "0" * 20, "offset": 1}
    vector |= {"sizeInBytes": len(data), "cardinality": len(rows)}
    first = (folder / f"_delta_log/{0:020}.json").read_text().splitlines()
    [added] = [action["add"] for action in map(json.loads, first) if "add" in action]
    removed = {"path": added["path"], "dataChange": True, "deletionTimestamp": 1}
    actions = [{"remove": removed}, {"add": added | {"deletionVector": vector}}]
    write(folder / f"_delta_log/{version:020}.json", "\n".join(map(json.dumps, actions)).encode())


def test_a_refresh_follows_a_deletion_vector(tmp_path, out, small_units):
    folder, corpus = tmp_path / "a table", texts(400)
    groups = deltalake.WriterProperties(max_row_group_size=50, compression="UNCOMPRESSED")
    vectors = {"delta.enableDeletionVectors": "true"}
    write_delta(folder, corpus, configuration=vectors, writer_properties=groups)
    settle()
    assert build(folder, out, eos=False).units_tokenized > 2
    delete_by_vector(folder, 1, [0, 123, 399])
    kept = texts_of(folder)
    assert kept == corpus[1:123] + corpus[124:399]

    summary = build(folder, out, eos=False)
    assert documents(out) == list(map(reference(), kept))
    assert (len(summary.changes.changed), summary.warnings) == (1, [])
    assert next(pieces(out))["record"] == 2
    build(folder, tmp_path / "fresh", eos=False)
    assert snapshot(out) == snapshot(tmp_path / "fresh")
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(folder), url, recursive=True)
    assert read(url) == kept


def test_without_the_extra_only_a_table_that_needs_it_is_refused(
    edited_table, tmp_path, monkeypatch
):
    write_delta(tmp_path / "added", "ab")
    write_delta(tmp_path / "added", "c", mode="append")
    write(tmp_path / "lake/more.jsonl", ["f"])
    monkeypatch.setattr(delta, "find_spec", lambda name: None)
    assert sorted(read(tmp_path / "added")) == ["a", "b", "c"]
    assert read(f"{tmp_path}/lake/**/*.jsonl") == ["f"]
    with pytest.raises(TextprepError, match=r"a table needs the 'delta' extra.*pip install"):
        read(tmp_path / "lake")


def test_a_damaged_delta_table_is_refused(edited_table, out):
    shutil.rmtree(edited_table / "year=2021")
    with pytest.raises(TextprepError, match="year=2021 is part of a Delta table, but is missing"):
        read(edited_table)
    assert "is missing" in build(f"{edited_table}/*/*.parquet", out).warnings[0]
    assert build(f"{edited_table}/*0/*.parquet", out).warnings == []
    write(edited_table / f"_delta_log/{4:020}.json", b'{"add": {"pa')
    with pytest.raises(TextprepError, match="Cannot read the log of the Delta table"):
        read(edited_table)


def test_saved_datasets_below_the_input_or_several_at_once(tmp_path, out):
    def dataset(text):
        return datasets.Dataset.from_dict({"text": [text]})

    dataset("a").save_to_disk(tmp_path / "sets/one")
    parts = {"train": dataset("b"), "test": dataset("c"), "extra": dataset("d")}
    datasets.DatasetDict(parts).save_to_disk(tmp_path / "sets/two")
    for name in ("one", "two"):
        datasets.load_from_disk(tmp_path / "sets" / name).map(lambda row: {"text": "a cached copy"})
    assert read(tmp_path / "sets") == read(f"{tmp_path}/sets/**/*.arrow") == ["a", "d", "b"]
    assert read(f"{tmp_path}/sets/*/test/*.arrow") == read(f"{tmp_path}/sets/two/te*") == ["c"]
    datasets.DatasetDict(train=dataset("a")).save_to_disk(tmp_path / "other")
    build([tmp_path / "other", tmp_path / "sets/two"], out, split="all", eos=False)
    found = {split: documents(out, split) for split in parts}
    assert found == {"train": [[64], [65]], "test": [[66]], "extra": [[67]]}


def test_the_cache_of_load_dataset(tmp_path, out):
    file = str(write(tmp_path / "a.jsonl", ["a"]))
    loaded = datasets.Dataset.from_json(file, cache_dir=str(tmp_path / "cache"))
    loaded.map(lambda row: {"text": "a cached copy"})
    assert read(f"{tmp_path}/cache/**/*.arrow") == ["a"]
    assert build(tmp_path / "cache", out, strict=True).input_files == 1
    newer = str(write(tmp_path / "b.jsonl", ["a", "b"]))
    datasets.Dataset.from_json(newer, cache_dir=str(tmp_path / "cache"))
    assert "two versions of one dataset" in build(tmp_path / "cache", out).warnings[0]


def stream_log(*names):
    entries = [{"path": f"file:///old/place/{name}", "action": "add"} for name in names]
    return "\n".join(["v1", *map(json.dumps, entries)]).encode()


def iceberg(*sizes):
    totals = {"total-data-files": len(sizes), "total-files-size": sum(sizes)}
    summary = {name: str(total) for name, total in (totals | {"total-delete-files": 0}).items()}
    snapshots = [{"snapshot-id": 7, "summary": summary}]
    return json.dumps({"current-snapshot-id": 7, "snapshots": snapshots}).encode()


KEPT, STALE = jsonl(["kept"]), jsonl(["stale"])
KEPT_TABLE = parquet(["kept"])
READ = {
    "hadoop": {"part-r-00000": KEPT, "_SUCCESS": b"", "_logs/history/job": b"x", "_x.json": STALE},
    "partitions": {"_p=1/part-00000.json": KEPT, "_SUCCESS": b""},
    "databricks": {
        "part-00000-tid-1-a.json": STALE,
        "part-00000-tid-2-a.json": KEPT,
        "part-00000-tid-3-a.json": STALE,
        "_committed_2": b'{"added": [], "removed": ["part-00000-tid-1-a.json"]}',
        "_started_2": b"",
        "_started_3": b"",
    },
    "stream": {
        "p=a b/part-00000-a.json": KEPT,
        "p=a b/part-00000-failed.json": STALE,
        "_spark_metadata/8": stream_log("expired.json"),
        "_spark_metadata/9.compact": stream_log(),
        "_spark_metadata/10": stream_log("p=a%20b/part-00000-a.json"),
    },
    "checkpoint": {"a.jsonl": KEPT, "c/offsets/0": b"v1", "c/commits/0": b"v1", "c/metadata": b"1"},
    "datatrove": {"output/a.jsonl": KEPT, "executor.json": b"{}", "logs/task_0.log": b"x"},
    "hub": {
        "blobs/1": KEPT,
        "refs/main": b"new",
        "snapshots/old/a.jsonl": STALE,
        "snapshots/new/README.md": b"A card",
        "snapshots/new/data/a.jsonl": KEPT,
    },
    "wikipedia": {"wiki_00": KEPT, "xxwiki-1-md5sums.txt": b"x", "dumpstatus.json": b"{}"},
    "iceberg": {
        "data/a.parquet": KEPT_TABLE,
        "metadata/v9.metadata.json": iceberg(),
        "metadata/v10.metadata.json": iceberg(len(KEPT_TABLE)),
    },
}
REFUSED = {
    "an Iceberg table": READ["iceberg"] | {"data/stale.parquet": KEPT_TABLE},
    "a Hudi table": {f"p/a-0_1-2-3_{n}.parquet": KEPT_TABLE for n in (1, 2)} | {".hoodie/x": b""},
    "a Lance table": {"data/a.lance": b"\0", "_versions/1": b"", "_transactions/1": b""},
    "lacks batch 1": {"a.json": KEPT, **{f"_spark_metadata/{n}": stream_log() for n in (0, 2)}},
    "several revisions": READ["hub"] | {"refs/main": b"gone"},
}


def write_all(folder, files):
    for name, data in files.items():
        write(folder / name, data)
    return folder


@pytest.mark.parametrize("tool", READ)
def test_a_tools_state_and_leftovers_are_not_read(tool, tmp_path):
    assert read(write_all(tmp_path / "a/one", READ[tool])) == ["kept"]
    write_all(tmp_path / "b/two", READ[tool])
    assert read(tmp_path) == ["kept", "kept"]


@pytest.mark.parametrize("what", REFUSED)
def test_a_folder_that_cannot_be_read_rightly_is_named(what, tmp_path):
    write_all(tmp_path / "table", REFUSED[what])
    write(tmp_path / "other.ndjson", ["other"])
    with pytest.raises(TextprepError, match=what):
        read(tmp_path)
    assert read(f"{tmp_path}/**/*.ndjson") == ["other"]


def test_an_iceberg_tables_data_folder_is_the_table(tmp_path, out):
    data = write_all(tmp_path / "table", REFUSED["an Iceberg table"]) / "data"
    with pytest.raises(TextprepError, match="an Iceberg table"):
        read(data)
    assert "an Iceberg table" in build(data / "a.parquet", out).warnings[0]


def test_the_output_of_an_unfinished_job_is_warned_of(tmp_path, out):
    folder = write_all(tmp_path / "job", {"part-00000": KEPT, "_temporary/0/part-00001": STALE})
    summary = build(folder, out)
    assert "has failed or is still running" in summary.warnings[0]
    assert summary.ledger.documents.read == 1
