"""Every format gives all of a record's fields when `--where`, `--apply` or `curate` asks."""

import io
import json
import tarfile
from datetime import UTC, date, datetime
from decimal import Decimal

import datasets
import deltalake
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import write
from support.input_files import DOCS, ORDINARY, wet, whole

from textprep import TextprepError
from textprep.readers.formats import json_records

NESTED = [
    {"text": "é", "meta": {"tags": ["a"], "deep": {"n": 2**70}}, "score": 0.5, "none": None},
    {"text": "b", "n": -(2**63) - 1},
]


@pytest.mark.parametrize("name", ORDINARY)
def test_a_whole_record_has_its_text_as_str(name, tmp_path):
    records = whole(write(tmp_path / name, ORDINARY[name]), tmp_path)
    assert [record["text"] for record in records if record["text"]] == DOCS


@pytest.mark.parametrize("long_line", [1 << 20, 10])
def test_json_of_every_shape(long_line, tmp_path, monkeypatch):
    monkeypatch.setattr(json_records, "LONG_LINE", long_line)
    for text, settings in [
        ("\n".join(map(json.dumps, NESTED)), {}),
        (json.dumps(NESTED), {}),
        (json.dumps({"data": NESTED}), {"records_field": "data"}),
    ]:
        assert whole(write(tmp_path / "a.json", text.encode()), tmp_path, **settings) == NESTED


@pytest.mark.parametrize("writer", [pq.write_table, pyarrow.feather.write_feather])
def test_columns_of_every_type(writer, tmp_path):
    moment = pa.scalar(1, pa.time64("ns"))
    columns = {
        "doc": [{"body": "é".encode(), "tags": ["x"]}],
        "kind": pa.array(["web"]).dictionary_encode(),
        "counts": pa.array([{"a": 1}], pa.map_(pa.string(), pa.int8())),
        "price": [Decimal("1.50")],
        "raw": [b"\xff"],
        "moment": pa.array([moment]),
    }
    writer(pa.table(columns), tmp_path / "table")
    assert whole(tmp_path / "table", tmp_path, text_field="doc.body") == [
        {"doc": {"body": "é", "tags": ["x"]}, "kind": "web", "counts": {"a": 1}}
        | {"price": Decimal("1.50"), "raw": b"\xff", "moment": moment}
    ]


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (pa.array(["a", "b" * 2001, "c"]), "larger than 2"),
        (pa.array([["a"], ["b" * 1500] * 2, []]), "larger than 2"),
        (pa.array(["a", "b" * 2001, "c"]).dictionary_encode(), "larger than 2"),
        (pa.array([b"a", b"\xff", b"c"]).view(pa.string()), "not valid UTF-8"),
        (pa.array([0, 2**30, 0], pa.date32()), "the column 'other' cannot be read"),
    ],
)
def test_a_bad_value_costs_only_its_row(column, message, tmp_path):
    path = tmp_path / "a.arrow"
    pyarrow.feather.write_feather(pa.table({"text": list("xyz"), "other": column}), path)
    with pytest.raises(TextprepError, match=f"row 2: .*{message}"):
        whole(path, tmp_path, max_record_size=2000)
    records = whole(path, tmp_path, max_record_size=2000, on_error="skip")
    assert [record["text"] for record in records] == ["x", "z"]


def test_no_cell_hides_another(tmp_path):
    path = write(tmp_path / "a.csv", b",text,tag,tag,tag_1,\n0,a,b,c,d,\n")
    assert whole(path, tmp_path) == [
        {"column0": "0", "text": "a", "tag": "b", "tag_2": "c", "tag_1": "d"}
    ]


def test_a_table_need_not_have_the_text_yet(tmp_path):
    path = write(tmp_path / "a.csv", b"sep=;\n\nquestion;answer\nwhy, then?;so\n")
    assert whole(path, tmp_path) == [{"question": "why, then?", "answer": "so"}]


def test_wet_headers(tmp_path):
    [record] = whole(write(tmp_path / "a.wet", wet(["é"])), tmp_path)
    assert (record["text"], record["url"]) == ("é", "https://example.org/0")


def test_a_sample_has_each_of_its_parts_once(tmp_path):
    parts = {"7.cls": b"3", "7.jpg": b"\xff\xd8\0", "7.json": b'{"caption": "c"}', "7.txt": b"t"}
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, data in parts.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    shared = {"__key__": "7", "cls": "3", "jpg": b"\xff\xd8\0"}
    assert whole(tmp_path / "a.tar", tmp_path) == [shared | {"caption": "c", "text": "t"}]
    assert whole(tmp_path / "a.tar", tmp_path, text_field="json.caption") == [
        shared | {"txt": "t", "json": {"caption": "c"}}
    ]


@pytest.mark.parametrize("mapping", [{}, {"delta.columnMapping.mode": "name"}])
def test_a_delta_table_with_its_names_and_partitions(mapping, tmp_path):
    partition = {"year": 2024, "day": date(2024, 1, 2), "ok": True, "none": None}
    partition["at"] = datetime(2024, 1, 2, 3, tzinfo=UTC)
    rows = [{"text": "a", "links": [{"to": "b"}], "meta": {"n": 1}} | partition]
    table = pa.Table.from_pylist(rows)
    table = table.set_column(6, "none", table["none"].cast(pa.int32()))
    folder = tmp_path / "table"
    deltalake.write_deltalake(folder, table, partition_by=list(partition), configuration=mapping)
    assert whole(folder, tmp_path) == rows


def test_partitions_in_the_names_of_folders(tmp_path):
    rows = [{"text": "a", "language": "en/GB"}, {"text": "b", "language": None}]
    pq.write_to_dataset(pa.Table.from_pylist(rows), tmp_path / "in", partition_cols=["language"])
    assert sorted(whole(tmp_path / "in", tmp_path), key=lambda row: row["text"]) == rows


def test_a_dataset_in_memory_is_exported_with_every_column(tmp_path):
    rows = [{"text": "a", "meta": {"n": 1}}]
    assert whole(datasets.Dataset.from_list(rows), tmp_path, where="meta.n > 0") == rows
