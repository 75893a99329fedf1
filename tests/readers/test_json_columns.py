"""Arrow's JSON type, which `datasets` gives to a field whose values have several types."""

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, documents, pieces, reference
from support.input_files import read, whole

import textprep
from textprep import TextprepError
from textprep.jobs.ray_steps import with_texts

ROWS = [
    {
        "text": 'café\n"x"',
        "src": "web",
        "meta": {"n": "one", "tags": [1, "a"]},
        "extra": {"a": "p"},
    },
    {"text": "two", "src": 7, "meta": {"n": 2, "tags": []}, "extra": {"b": [1]}},
    {"text": "three", "src": "book", "meta": {"n": None, "tags": [{"k": 1}]}, "extra": None},
]
JSON = datasets.Json()
FEATURES = {"text": JSON, "src": JSON, "extra": JSON}
FEATURES["meta"] = {"n": JSON, "tags": datasets.List(JSON)}


def dataset():
    return datasets.Dataset.from_list(ROWS, datasets.Features(FEATURES))


@pytest.fixture(params=["parquet", "saved", "memory"])
def stored(request, tmp_path):
    if request.param == "memory":
        return dataset()
    (dataset().to_parquet if request.param == "parquet" else dataset().save_to_disk)(
        tmp_path / "in"
    )
    return tmp_path / "in"


def test_records_are_as_datasets_gives_them(stored, tmp_path):
    assert whole(stored, tmp_path, where="true") == list(dataset()) == ROWS


def test_the_text_the_id_and_where(stored, out):
    build(stored, out, id_field="meta.n", eos=False)
    assert documents(out) == [reference()(row["text"]) for row in ROWS]
    assert [piece["id"] for piece in pieces(out)] == ["one", "2", None]
    for where, kept in [("src::text != 'web'", ROWS[1:]), ("extra.a = 'p'", ROWS[:1])]:
        build(stored, out, where=where, eos=False, allow_shrink=True)
        assert documents(out) == [reference()(row["text"]) for row in kept]


def test_curate_writes_texts_as_text_and_the_rest_as_json(stored, tmp_path, out):
    textprep.curate(stored, out, executor="inline")
    assert pq.read_table(out / "train")["text"].to_pylist() == [row["text"] for row in ROWS]
    assert whole(out, tmp_path / "again") == ROWS


@pytest.mark.ray
def test_a_ray_dataset(on_ray, out):
    import ray

    rows = ray.data.from_arrow(dataset().data.table)
    build(rows, out, where="meta.n is not null", id_field="meta.n", eos=False, executor="ray")
    assert sorted(documents(out)) == sorted(reference()(row["text"]) for row in ROWS[:2])
    assert {piece["id"] for piece in pieces(out)} == {"one", "2"}


def test_a_step_of_a_ray_pipeline():
    [(_, texts)] = with_texts(dataset().data.table, "text")
    assert texts == [row["text"].encode() for row in ROWS]


@pytest.mark.parametrize(
    ("value", "cause"),
    [("not JSON", "cannot be read"), ("12", "is a number"), ("[" * 999, "nested deeper")],
)
def test_a_bad_value_costs_its_record(value, cause, tmp_path):
    pq.write_table(pa.table({"text": pa.array(['"a"', value], pa.json_())}), tmp_path / "a.parquet")
    with pytest.raises(TextprepError, match=f"row 2: .*{cause}"):
        read(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet", on_error="skip") == ["a"]
