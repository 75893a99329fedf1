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
from support.input_files import parquet, read, whole

from textprep import TextprepError
from textprep.readers import delta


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


def test_stale_files_that_a_shell_named_are_refused(edited_table, out):
    with pytest.raises(TextprepError, match="in a Delta table, but not its data"):
        build(list(edited_table.glob("year=*/*.parquet")), out)
    live = deltalake.DeltaTable(edited_table).file_uris()
    assert build(live, out).ledger.documents.read == 4


def scanned(folder):
    rows = pa.table(deltalake.DeltaTable(folder).scan().read_all())
    return by_text(rows.to_pylist(maps_as_pydicts="strict"))


def by_text(rows):
    return sorted(rows, key=lambda row: row["text"])


def edit_first_commit(folder, edit):
    log = folder / f"_delta_log/{0:020}.json"
    actions = list(map(json.loads, log.read_text().splitlines()))
    for action in actions:
        edit(action)
    log.write_text("\n".join(map(json.dumps, actions)))


LINK = pa.struct({"to": pa.string(), "rank": pa.int32()})
NESTED = pa.table(
    {
        "text": list("abcde"),
        "links": pa.array([[{"to": "x"}], [{"to": "y"}, None], [], None, []], pa.list_(LINK)),
        "by_name": pa.array([{"k": {"to": "x"}}, {}, None, {}, {}], pa.map_(pa.string(), LINK)),
        "meta": [{"deep": [[{"n": 1}]]}, None, {"deep": None}, {"deep": [None]}, None],
        "Part of": [None, None, "null", "", "50% a/b"],
        "year": [1, 1, None, 2, 2],
        "site": ["x", "x", "x", "a b%41", ""],
    }
)


@pytest.mark.parametrize("mode", ["none", "name", "id"])
def test_a_table_gives_the_rows_that_deltalake_scans(mode, tmp_path, out):
    folder, mapping = tmp_path / "a table", {"delta.columnMapping.mode": mode}
    partitions = ["Part of", "year", "site"]
    deltalake.write_deltalake(folder, NESTED, partition_by=partitions, configuration=mapping)
    assert (
        by_text(whole(folder, tmp_path))
        == scanned(folder)
        == NESTED.to_pylist(maps_as_pydicts="strict")
    )
    for where, kept in [("links[1].to = 'y'", 65), ("by_name['k'].to = 'x'", 64)]:
        build(folder, out, where=where, eos=False, allow_shrink=True)
        assert documents(out) == [[kept]]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_and_dropped_columns_at_any_depth(mode, tmp_path):
    folder = tmp_path / "table"
    deltalake.write_deltalake(folder, NESTED, configuration={"delta.columnMapping.mode": mode})

    def alter(action):
        if "metaData" in action:
            schema = json.loads(action["metaData"]["schemaString"])
            text, links, *_, site = schema["fields"]
            text["name"], site["name"] = "title", "text"
            to, _rank = links["type"]["elementType"]["fields"]
            links["type"]["elementType"]["fields"] = [to | {"name": "rank"}]
            if mode == "id":  # whose files may have any names
                site["metadata"]["delta.columnMapping.physicalName"] = "other"
            action["metaData"]["schemaString"] = json.dumps(schema)

    edit_first_commit(folder, alter)
    assert by_text(whole(folder, tmp_path)) == scanned(folder)
    assert read(folder) == ["x", "x", "x", "a b%41"]


@pytest.mark.parametrize("feature", ["madeUp", "typeWidening"])
def test_a_feature_that_deltalake_cannot_read_is_refused(feature, tmp_path):
    write_delta(tmp_path / "table", "ab")
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7}
    protocol |= {"readerFeatures": [feature], "writerFeatures": [feature]}
    edit_first_commit(
        tmp_path / "table", lambda action: action.get("protocol", {}).update(protocol)
    )
    with pytest.raises(TextprepError, match=f"(?i)Delta table.*{feature}"):
        read(tmp_path / "table")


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


def test_a_table_needs_the_extra(tmp_path, monkeypatch):
    write_delta(tmp_path / "lake/a table", "ab")
    write(tmp_path / "lake/more.jsonl", ["f"])
    monkeypatch.setattr(delta, "find_spec", lambda name: None)
    assert read(f"{tmp_path}/lake/**/*.jsonl") == ["f"]
    with pytest.raises(TextprepError, match=r"a table needs the 'delta' extra.*pip install"):
        read(tmp_path / "lake")


def test_a_damaged_delta_table_is_refused(edited_table, out):
    shutil.rmtree(edited_table / "year=2021")
    with pytest.raises(TextprepError, match="year=2021 is part of a Delta table, but is missing"):
        read(edited_table)
    with pytest.raises(TextprepError, match="is missing"):
        read(f"{edited_table}/*/*.parquet")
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
    with pytest.raises(TextprepError, match="two versions of one dataset"):
        build(tmp_path / "cache", out)
    assert build(list(tmp_path.glob("cache/json/default-*/")), out).input_files == 2


def stream_log(*names):
    entries = [{"path": f"file:///old/place/{name}", "action": "add"} for name in names]
    return "\n".join(["v1", *map(json.dumps, entries)]).encode()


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
        "trees/new.json": STALE,
        "snapshots/new/LICENSE": b"Free",
        "snapshots/old/a.jsonl": STALE,
        "snapshots/new/README.md": b"A card",
        "snapshots/new/data/a.jsonl": KEPT,
    },
    "shared": {"blobs/.huggingface-shared-blobs": b"1", "blobs/ab/c": STALE, "a.jsonl": KEPT},
    "wikipedia": {"wiki_00": KEPT, "xxwiki-1-md5sums.txt": b"x", "dumpstatus.json": b"{}"},
}
REFUSED = {
    "an Iceberg table.*read_iceberg": {
        "data/a.parquet": KEPT_TABLE,
        "metadata/v1.metadata.json": b"",
    },
    "a Hudi table.*read_hudi": {"p/a-0_1-2-3_1.parquet": KEPT_TABLE, ".hoodie/x": b""},
    "partition of a Hudi": {"a.parquet": KEPT_TABLE, ".hoodie_partition_metadata": b""},
    "no _SUCCESS": {"_temporary/0/part-00001": STALE},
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


def test_a_part_of_a_folder_follows_its_rules(tmp_path):
    data = write_all(tmp_path / "table", REFUSED["an Iceberg table.*read_iceberg"]) / "data"
    for typed in (data, data / "a.parquet"):
        with pytest.raises(TextprepError, match="an Iceberg table"):
            read(typed)
    hub = write_all(tmp_path / "hub", READ["hub"])
    assert read(hub / "snapshots") == read(f"{hub}/**/*.json*") == ["kept"]
    assert read(hub / "snapshots/old") == ["stale"]


def test_the_output_of_an_unfinished_job_is_read_only_file_by_file(tmp_path, out):
    files = {"p=1/part-00000.parquet": KEPT_TABLE, "_temporary/0/part-00001": STALE}
    folder = write_all(tmp_path / "job", files)
    for typed in (folder, folder / "p=1", f"{folder}/*/part-*"):
        with pytest.raises(TextprepError, match="has failed or is still running"):
            read(typed)
    assert "may be incomplete" in build(folder / "p=1/part-00000.parquet", out).warnings[0]
    write(folder / "_SUCCESS", b"")
    assert read(folder) == ["kept"]
