"""Parquet and Arrow unpack many records at once, so their headers are read first."""

import random
from functools import partial

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from support import build, manifest
from support.input_files import arrow_stream, read

from textprep import TextprepError
from textprep.readers.formats import arrow, columnar, parquet

PARQUET = {
    f"{codec}-{version}-{'dictionary' if dictionary else 'plain'}": partial(
        pq.write_table, compression=codec, data_page_version=version, use_dictionary=dictionary
    )
    for codec in ("none", "zstd")
    for version, dictionary in (("1.0", True), ("1.0", False), ("2.0", False))
}
WRITERS = PARQUET | {
    "stream": lambda table, path: arrow_stream(table, str(path)),
    **{
        f"feather-{codec}": partial(pyarrow.feather.write_feather, compression=codec)
        for codec in ("uncompressed", "lz4", "zstd")
    },
}
SHAPES = {
    "string": lambda texts: pa.array(texts),
    "large": lambda texts: pa.array(texts, pa.large_string()),
    "dictionary": lambda texts: pa.array(texts).dictionary_encode(),
}
TEXTS = [None, *(random.Random(seed).randbytes(400).hex() for seed in range(50)), None]


@pytest.fixture
def every_piece_is_large(monkeypatch):
    monkeypatch.setattr(columnar, "ALWAYS_UNPACKED_BYTES", 0)


def forbid_decoding(monkeypatch):
    """A refusal must come before any row is decoded."""

    def decode(batches, *_):
        raise AssertionError(f"{len(next(iter(batches)))} rows were decoded")

    monkeypatch.setattr(arrow, "batches_to_records", decode)
    monkeypatch.setattr(parquet, "batches_to_runs", decode)


def written(path, column, writer):
    writer(pa.table({"id": range(len(column)), "text": column}), path)
    return path


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("writer", WRITERS)
def test_a_large_piece_is_read_unless_it_must_hold_a_large_record(
    writer, shape, every_piece_is_large, monkeypatch, tmp_path
):
    good = written(tmp_path / "good", SHAPES[shape](TEXTS), WRITERS[writer])
    assert read(good, max_record_size=1000) == TEXTS[1:-1]
    bad = written(tmp_path / "bad", SHAPES[shape]([*TEXTS, "a" * 60_000, "b"]), WRITERS[writer])
    assert len(read(bad, max_record_size=200_000)) == len(TEXTS)
    forbid_decoding(monkeypatch)
    with pytest.raises(TextprepError, match=r"bad: a record may be larger than 1\.0 kB.*max-rec"):
        read(bad, max_record_size=1000)


@pytest.mark.parametrize("writer", [name for name in WRITERS if "zstd" in name])
def test_a_large_piece_that_inflates_is_refused(
    writer, every_piece_is_large, monkeypatch, tmp_path
):
    """On average, its records are far within the limit."""
    texts = [*map(str, range(100)), "a" * 50_000]
    file = written(tmp_path / "bad", texts, WRITERS[writer])
    assert read(file, max_record_size=60_000) == texts
    forbid_decoding(monkeypatch)
    with pytest.raises(TextprepError, match=r"101 values unpack from .* to 5\d\.\d kB"):
        read(file, max_record_size=10_000)


@pytest.mark.parametrize(
    "shape",
    [
        *SHAPES.values(),
        lambda texts: pa.array(texts, pa.string_view()),
        lambda texts: pa.RunEndEncodedArray.from_arrays(range(1, len(texts) + 1), texts),
    ],
)
def test_in_a_small_piece_a_large_record_is_rejected_alone(shape, tmp_path, out):
    file = written(tmp_path / "a.arrow", shape([*TEXTS, "a" * 1001]), WRITERS["feather-lz4"])
    with pytest.raises(TextprepError, match=r"a\.arrow, row 53: the record is larger than 1\.0 kB"):
        read(file, max_record_size=1000)
    build(file, out, max_record_size=1000, on_error="skip")
    documents = manifest(out)["ledger"]["documents"]
    assert (documents["written"], documents["dropped"]) == (50, {"empty": 2, "rejected": 1})


def test_many_numbers_are_not_taken_for_a_large_record(every_piece_is_large, tmp_path):
    table = pa.table({"vector": [[n / 7] * 2 for n in range(5000)], "text": ["ab"] * 5000})
    pyarrow.feather.write_feather(table, tmp_path / "a.arrow")
    assert read(tmp_path / "a.arrow", max_record_size=1000) == ["ab"] * 5000


def test_rows_that_share_a_value_are_made_one_at_a_time(monkeypatch, tmp_path):
    column = pa.DictionaryArray.from_arrays([0] * 200, ["a" * 2000])
    file = written(tmp_path / "a.arrow", column, WRITERS["feather-zstd"])
    made, value = [], columnar._wanted_value
    monkeypatch.setattr(columnar, "_wanted_value", lambda *given: made.append(1) or value(*given))
    with pytest.raises(TextprepError, match="row 1: the record is larger"):
        read(file, max_record_size=1000)
    assert made == [1]


def test_a_large_dictionary_page_makes_for_small_batches(monkeypatch, tmp_path):
    file = written(tmp_path / "a.parquet", ["a" * 10_000] * 100, pq.write_table)
    sizes, to_runs = [], parquet.batches_to_runs

    def weighed(batches, *others):
        return to_runs((sizes.append(batch.nbytes) or batch for batch in batches), *others)

    monkeypatch.setattr(parquet, "WORST_BATCH_BYTES", 50_000)
    monkeypatch.setattr(parquet, "batches_to_runs", weighed)
    assert len(read(file)) == 100
    assert 30_000 < max(sizes) <= 50_000
