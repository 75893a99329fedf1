"""Records of any shape keep their values through `curate`, or get one clear error."""

import math
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import datasets
import duckdb
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import manifest, shards, write
from support.input_files import tar
from support.records import curate, lines, stored

import textprep
from textprep import TextprepError
from textprep.passes import sources

NOON = datetime(2024, 1, 2, 12)
TYPED = {
    "small": pa.array([1, None], pa.int8()),
    "unsigned": pa.array([2**64 - 1, 0], pa.uint64()),
    "single": pa.array([0.1, math.inf], pa.float32()),
    "half": pa.array([1.5, None], pa.float16()),
    "flag": [True, None],
    "price": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
    "raw": [b"\xff", b""],
    "digest": pa.array([b"ab", None], pa.binary(2)),
    "long": pa.array(["é", ""], pa.large_string()),
    "day": [date(2024, 1, 2), None],
    "naive": pa.array([NOON, None], pa.timestamp("ms")),
    "zoned": pa.array([1, 1_700_000_000_123_456], pa.timestamp("us", "Europe/Paris")),
    "exact": pa.array([1, -(2**62)], pa.timestamp("ns", "Asia/Tokyo")),
    "clock": pa.array([time(1, 2, 3), None], pa.time32("ms")),
    "tick": pa.array([1, None], pa.time64("ns")),
    "span": pa.array([timedelta(days=-1), None], pa.duration("s")),
    "instant": pa.array([1, None], pa.duration("ns")),
    "uuid": pa.array([UUID(int=7).bytes, None], pa.uuid()),
    "json": pa.array(['{"a":1}', '"mixed"'], pa.json_()),
    "vector": pa.array([[0.5, None], None], pa.list_(pa.float32())),
    "links": pa.array([[{"n": 1}, None], []], pa.list_(pa.struct({"n": pa.int16()}))),
    "counts": pa.array([{1: "a"}, {}], pa.map_(pa.int32(), pa.string())),
    "never": pa.nulls(2, pa.struct({"a": pa.list_(pa.uint8())})),
}


@pytest.fixture(autouse=True)
def a_unit_for_each_file(monkeypatch):
    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", 0)


def files_of(folder, values):
    """A file for each value. An Arrow array makes a Parquet file."""
    for number, value in enumerate(values):
        if isinstance(value, pa.Array):
            folder.mkdir(exist_ok=True)
            pq.write_table(pa.table({"text": ["t"], "x": value}), folder / f"{number}.parquet")
        else:
            write(folder / f"{number}.jsonl", lines([{"text": "t", "x": value}]))
    return folder


@pytest.mark.parametrize("writer", [pq.write_table, pyarrow.feather.write_feather])
def test_columns_keep_their_types(writer, tmp_path, out):
    table = pa.table({"text": ["a", "b"], **TYPED})
    writer(table, tmp_path / "table")
    curate(tmp_path / "table", out)
    assert pq.read_table(out / "train").equals(table)
    textprep.verify(out)


def test_a_way_of_storing_gives_way_to_the_plain_type(tmp_path, out):
    features = {"text": datasets.Value("string"), "grid": datasets.Array2D((1, 2), "int8")}
    rows = [{"text": "a", "grid": [[1, 2]]}]
    table = datasets.Dataset.from_list(rows, datasets.Features(features)).data.table
    table = table.append_column("kind", pa.array(["web"]).dictionary_encode())
    table = table.append_column("pair", pa.array([[1, 2]], pa.list_(pa.int8(), 2)))
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    curate(tmp_path / "a.arrow", out)
    assert stored(out) == [rows[0] | {"kind": "web", "pair": [1, 2]}]
    assert manifest(out)["fields"]["pair"] == "list<element: int8>"


def test_json_lines_spell_out_what_json_lacks(tmp_path, out):
    pq.write_table(pa.table({"text": ["a", "b"], **TYPED}), tmp_path / "a.parquet")
    curate(tmp_path / "a.parquet", out, format="jsonl")
    first, second = stored(out)
    assert second["single"] == math.inf
    expected = {"raw": "/w==", "price": "1.50", "day": "2024-01-02", "counts": {"1": "a"}}
    expected |= {"exact": "1970-01-01T00:00:00.000000001+00:00", "tick": "00:00:00.000000001"}
    expected |= {"zoned": "1970-01-01T01:00:00.000001+01:00", "span": "-P1D"}
    assert {name: first[name] for name in expected} == expected


def test_shards_of_differing_records_read_as_one_table(tmp_path, out):
    by_file = [
        {"text": "a", "score": 1, "late": None, "meta": {}, "tags": [], "none": {}},
        {"text": "b", "score": 0.5, "meta": {"n": 2**70}, "tags": [{"x": 1}]},
        {"text": "c", "late": "x", "meta": {"m": True}, "tags": [{"y": "z"}]},
    ]
    for number, record in enumerate(by_file):
        write(tmp_path / f"in/{number}.jsonl", lines([record] * 100))
    curate(tmp_path / "in", out, shard_size=1000)
    assert len(shards(out)) == 3
    loaded = datasets.load_dataset(str(out), split="train", cache_dir=str(tmp_path / "hf"))
    assert loaded[0]["none"] == {}
    query = duckdb.sql("SELECT * FROM read_parquet($p)", params={"p": f"{out}/train/*"})
    for table in (pq.read_table(out / "train"), query.to_arrow_table(), loaded.data.table):
        rows = table.drop_columns("none").sort_by("text").to_pylist()
        assert [list(row.values()) for row in rows[::100]] == [
            ["a", 1.0, None, {"n": None, "m": None}, []],
            ["b", 0.5, None, {"n": 2**70, "m": None}, [{"x": 1, "y": None}]],
            ["c", None, "x", {"n": None, "m": True}, [{"x": None, "y": "z"}]],
        ]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([pa.array([1], pa.int8()), 300], "int64"),
        ([pa.array([0.1], pa.float32()), 0.1], "double"),
        ([pa.array([None], pa.int8()), "a"], "string"),
        ([pa.array(["a"], pa.large_string()), "b"], "string"),
        ([2**63, 1], "uint64"),
        ([2**63, -1], "decimal128(38, 0)"),
        ([pa.array([Decimal("1.25")]), 1000], "decimal128(6, 2)"),
        (
            [pa.array([NOON], pa.timestamp("ms")), pa.array([1], pa.timestamp("ns"))],
            "timestamp[ns]",
        ),
        (
            [pa.array([0], pa.timestamp("us", zone)) for zone in ("Asia/Tokyo", "Europe/Paris")],
            "timestamp[us, tz=UTC]",
        ),
    ],
)
def test_types_widen(values, kind, tmp_path, out):
    curate(files_of(tmp_path / "in", values), out)
    assert manifest(out)["fields"]["x"] == kind
    plain = [value[0].as_py() if isinstance(value, pa.Array) else value for value in values]
    assert [record["x"] for record in stored(out)] == plain


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([1, "1"], "'x' is text here and a number in 0.jsonl, record 1"),
        ([1, True], "'x' is a boolean here"),
        ([[{"a": []}], [{"a": {}}]], r"'x\[\].a' is an object here and a list in 0.jsonl"),
        ([0.5, 2**53 + 1], "'x' has floats beside an integer"),
        ([1, 10**38], "'x' has an integer of more than 38 digits"),
        (["a", pa.array([b"a"])], "'x' is bytes here"),
        ([pa.array([NOON]), pa.array([NOON.replace(tzinfo=UTC)])], "with a time zone here"),
        ([pa.array([1], pa.timestamp("ns")), pa.array([datetime.max])], "'x' has a value unlike"),
        ([{}, {f"word{n}": n for n in range(1001)}], "'x' has so many names"),
        ([None, nested(40)], "is nested deeper than 30"),
    ],
)
def test_what_parquet_cannot_hold_is_named(values, message, tmp_path, out):
    folder = files_of(tmp_path / "in", values)
    with pytest.raises(TextprepError, match=rf"^1\.\w+, record 1: .*{message}.*format='jsonl'"):
        curate(folder, out)
    assert curate(folder, out, format="jsonl").units_read == 0
    if not isinstance(values[1], pa.Array):
        assert [record["x"] for record in stored(out)] == values


def test_a_dropped_record_has_no_say_in_the_schema(tmp_path, out):
    curate(files_of(tmp_path / "in", [1, "1"]), out, dedup=True)
    assert stored(out) == [{"text": "t", "x": 1}]


def test_the_edited_text_replaces_a_nested_one(tmp_path, out):
    record = {"doc": {"body": "a  b", "title": "\ud800"}, "text": "c  d"}
    path = write(tmp_path / "a.jsonl", lines([record]))
    summary = curate(path, out, text_field="doc.body", clean="squeeze")
    assert stored(out) == [{"doc": {"body": "a b", "title": "\ufffd"}, "text": "c  d"}]
    assert summary.ledger.replaced_surrogates == 1


def question_and_answer(record):
    return f"{record.pop('question')} {record['answer']}"


def test_apply_may_make_the_text_field(tmp_path, out):
    path = write(tmp_path / "a.csv", b"question,answer\nWhy?,So.\nHow?,\n")
    curate(path, out, where="answer != ''", apply=question_and_answer, text_field="doc.body")
    assert stored(out) == [{"question": "Why?", "answer": "So.", "doc": {"body": "Why? So."}}]


def test_a_members_types_do_not_narrow_anothers_values(tmp_path, out):
    narrow = pa.BufferOutputStream()
    pq.write_table(pa.table({"text": ["b"], "x": pa.array([0.5], pa.float32())}), narrow)
    members = {"a.jsonl": lines([{"text": "a", "x": 0.1}]), "b.parquet": bytes(narrow.getvalue())}
    curate(write(tmp_path / "a.tar", tar(members)), out)
    assert [record["x"] for record in stored(out)] == [0.1, 0.5]


VALUES = st.recursive(
    st.none() | st.integers() | st.floats(allow_nan=False) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from("ab"), inner),
    max_leaves=4,
)


def without_nulls(value):
    """Parquet has null for an absent field, and JSON for an object that never has one."""
    if isinstance(value, dict):
        return {name: without_nulls(inner) for name, inner in value.items() if inner is not None}
    if isinstance(value, list):
        return list(map(without_nulls, value))
    return {} if value == "{}" else value


@settings(max_examples=25, deadline=None)
@given(st.lists(VALUES, min_size=1, max_size=3))
def test_no_value_is_lost_in_silence(tmp_path_factory, values):
    folder = tmp_path_factory.mktemp("any")
    records = [{"text": "t", "x": value} for value in values]
    path, out = write(folder / "a.jsonl", lines(records)), folder / "out"
    try:
        curate(path, out)
    except TextprepError as error:
        assert "which Parquet cannot hold" in str(error)
        curate(path, out, format="jsonl")
        assert stored(out) == records
    else:
        assert without_nulls(stored(out)) == without_nulls(records)
