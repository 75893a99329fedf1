"""Rows read in ranges, from single pages and from the disk cache, against the shards read whole."""

import json
import multiprocessing
import shutil
import tempfile
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, manifest, shards, texts, write
from support.fake_hub import ranged, served
from support.s3_server import flat_s3_server

from textprep import TextprepError, open_dataset
from textprep.dataset import formats
from textprep.dataset.formats import FORMATS
from textprep.loader import disk_cache, parquet, split_reader, stored

PACKINGS = {
    "concat": {"pack": "concat", "seq_len": 32},
    "best-fit": {"pack": "best-fit", "seq_len": 32, "overflow": "chop"},
    "none": {"pack": "none"},
}
Answer = namedtuple("Answer", "path size")
Server = namedtuple("Server", "url answers")


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """Datasets of a dozen shards or more. A Parquet shard has several row groups and pages."""
    folder = tmp_path_factory.mktemp("ranges")
    source = write(folder / "in.jsonl", texts(300))

    @cache
    def dataset(format="npy", pack="concat"):
        out = folder / f"{format}-{pack}"
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(formats, "ROW_GROUP_TOKENS", 1000)
            patch.setattr(pq, "ParquetWriter", partial(pq.ParquetWriter, max_rows_per_page=5))
            build(source, out, format=format, shard_size="8kB", **PACKINGS[pack])
        assert len(shards(out)) > 2 * stored.DOWNLOADED_SHARDS
        return out

    return dataset


@pytest.fixture(autouse=True)
def _tiny_files_count_as_large(monkeypatch):
    monkeypatch.setattr(stored, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(stored, "STEP_SLOTS", 64)


@pytest.fixture
def serve():
    """Serves a folder over HTTP, and lists what it sends of the shards and indexes."""
    state = {}

    def answer(request):
        path = state["folder"] / request.path[1:]
        if not path.is_file():
            return 404, {}, b""
        status, headers, body = 200, {}, path.read_bytes()
        if state["honours_ranges"]:
            status, headers, body = ranged(request, body)
        if not body:
            return 416, {}, b""
        if path.suffix != ".json":
            state["answers"].append(Answer(path, len(body)))
        return status, headers, body

    def start(folder, honours_ranges=True):
        state.update(folder=folder, honours_ranges=honours_ranges, answers=[])
        return Server(url, state["answers"])

    with served(answer) as url:
        yield start


def assert_same_rows(found, expected, count=40):
    for number in list(expected.sampler())[:count]:
        np.testing.assert_equal(found[number], expected[number])


@pytest.mark.parametrize(
    ("name", "pack"),
    [*((name, "concat") for name in FORMATS), ("parquet", "none"), ("npy", "best-fit")],
)
def test_every_view_is_the_same_from_a_url(name, pack, built, serve):
    local, remote = (open_dataset(at) for at in (built(name, pack), serve(built(name, pack)).url))
    assert_same_rows(remote.with_boundaries(), local.with_boundaries(), 12)
    assert_same_rows(remote.windows(100), local.windows(100), 5)
    assert_same_rows(remote.documents, local.documents, 5)
    assert remote.pieces(-1) == local.pieces(-1)


@pytest.mark.parametrize("name", ["npy", "llmc", "parquet"])
def test_a_shuffled_row_takes_one_small_request(name, built, serve):
    server = serve(built(name))
    data = open_dataset(server.url)
    numbers = list(data.sampler())[:40]
    for _ in range(2):  # the first time, headers and footers are fetched too
        server.answers.clear()
        for number in numbers:
            data[number]
        data._reader._parquet._decoded.clear()
    assert 30 < len(server.answers) <= 40
    assert max(size for _, size in server.answers) <= (5 * 32 * 4 if name == "parquet" else 32 * 2)


@pytest.mark.parametrize("order", [{"shuffle": False, "world_size": 2}, {"block": 100}])
@pytest.mark.parametrize("name", ["npy", "parquet"])
def test_neighbouring_rows_take_one_request_for_a_file(name, order, built, serve):
    server = serve(built(name))
    rows = open_dataset(server.url).with_boundaries()
    numbers = list(rows.sampler(**order))
    if "block" in order:  # few enough blocks that no shard is dropped and wanted again
        numbers = numbers[:300]
    for number in numbers[:40]:
        rows[number]
    server.answers.clear()
    for number in numbers[40:]:
        rows[number]
    assert 0 < len(server.answers) == len(set(server.answers))
    assert all(size == path.stat().st_size for path, size in server.answers)


def test_an_index_is_fetched_without_its_ids(tmp_path, serve):
    ids = np.random.default_rng(0).bytes(3000 * 100).hex()
    lines = [f'{{"text": "a", "id": "{ids[n : n + 200]}"}}\n' for n in range(0, len(ids), 200)]
    out = tmp_path / "out"
    build(write(tmp_path / "in.jsonl", "".join(lines).encode()), out, id_field="id", seq_len=32)
    server, index = serve(out), shards(out)[0]["index"]
    assert_same_rows(
        open_dataset(server.url).with_boundaries(), open_dataset(out).with_boundaries(), 1
    )
    sizes = [size for path, size in server.answers if path == out / index["path"]]
    assert len(sizes) == 2
    assert sum(sizes) < index["bytes"] / 4


def test_s3_is_asked_for_ranges(built, monkeypatch):
    s3fs, out, asked = pytest.importorskip("s3fs"), built(), []
    paths = [out / "manifest.json", *out.glob("train/*"), *out.glob("index/*")]
    objects = {f"data/{path.relative_to(out)}": path.read_bytes() for path in paths}

    def note(request):
        if request.path.endswith(".npy"):
            asked.append(request.headers["Range"])

    with flat_s3_server(objects, note) as environment:
        for name, value in environment.items():
            monkeypatch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        assert_same_rows(open_dataset("s3://bucket/data"), open_dataset(out), 10)
    s3fs.S3FileSystem.clear_instance_cache()
    assert 10 < len(asked) <= 30
    assert all(asked)


@pytest.mark.parametrize("name", ["npy", "parquet"])
def test_a_server_may_ignore_ranges(name, built, serve):
    server = serve(built(name), honours_ranges=False)
    remote, local = open_dataset(server.url), open_dataset(built(name))
    np.testing.assert_equal(remote.with_boundaries()[3], local.with_boundaries()[3])
    assert len(server.answers) == 2  # the shard and its index
    assert_same_rows(remote, local, 10)


@pytest.mark.parametrize("honours_ranges", [True, False])
@pytest.mark.parametrize("name", ["npy", "bin", "parquet"])
def test_damage_far_from_the_range_is_named(name, honours_ranges, built, serve, tmp_path):
    out = shutil.copytree(built(name), tmp_path / "out")
    url, shard = serve(out, honours_ranges).url, shards(out)[0]
    for path in out / shard["path"], out / shard["index"]["path"]:
        whole = path.read_bytes()
        for damaged in whole[:-1], whole[:200], whole + b"\0":
            path.write_bytes(damaged)
            with pytest.raises(TextprepError, match=f"{path.name} is damaged: {len(damaged):,} b"):
                open_dataset(url).with_boundaries()[0]
        path.unlink()
        with pytest.raises(TextprepError, match=f"{path.name} is missing.*textprep gc"):
            open_dataset(url).with_boundaries()[0]
        path.write_bytes(whole)


@pytest.mark.parametrize(("name", "place"), [("npy", 0), ("npy", 8), ("llmc", 4), ("parquet", -1)])
def test_a_damaged_header_is_named(name, place, built, serve, tmp_path):
    out = shutil.copytree(built(name), tmp_path / "out")
    path = out / shards(out)[0]["path"]
    data = bytearray(path.read_bytes())
    data[place] ^= 2
    path.write_bytes(data)
    for folder in out, serve(out).url:
        with pytest.raises(TextprepError, match=f"{path.name} is damaged"):
            open_dataset(folder)[20]


@pytest.mark.parametrize(("piece", "moved_by"), [(0, -1), (1, -1), (-1, 32)])
def test_pieces_that_overlap_or_leave_their_shard_are_named(piece, moved_by, built, tmp_path):
    out = shutil.copytree(built(), tmp_path / "out")
    listed = manifest(out)
    index = listed["splits"]["train"]["shards"][0]["index"]
    table = pq.read_table(out / index["path"])
    starts = table["start"].to_pylist()
    starts[piece] += moved_by
    pq.write_table(table.set_column(0, "start", [starts]), out / index["path"])
    index["bytes"] = (out / index["path"]).stat().st_size
    (out / "manifest.json").write_text(json.dumps(listed))
    with pytest.raises(TextprepError, match="is damaged: its pieces disagree with the manifest"):
        open_dataset(out).with_boundaries()[0]


def chunks_in(data):
    return parquet.parse_footer(lambda start, end: data[start:end], len(data))


def first_pages(data):
    chunk = chunks_in(data)[0][0]
    return parquet.list_pages(data[chunk.start : chunk.end], chunk.start)


def test_the_footer_is_read_as_pyarrow_reads_it(built):
    shard = shards(built("parquet"))[0]
    for path in built("parquet") / shard["path"], built("parquet") / shard["index"]["path"]:
        expected = [
            [
                (
                    column["path_in_schema"].partition(".")[0],
                    start := column["dictionary_page_offset"] or column["data_page_offset"],
                    start + column["total_compressed_size"],
                    (column["physical_type"], column["compression"]) == ("INT32", "ZSTD"),
                )
                for column in group["columns"]
            ]
            for group in pq.read_metadata(path).to_dict()["row_groups"]
        ]
        assert chunks_in(memoryview(path.read_bytes())) == expected


def test_any_damage_to_a_footer_gives_the_right_row_or_an_error(built, tmp_path):
    out = shutil.copytree(built("parquet"), tmp_path / "out")
    data, path, errors = open_dataset(out), out / shards(out)[0]["path"], 0
    whole, expected = path.read_bytes(), open_dataset(built("parquet"))[0]
    for place in range(len(whole) - 8 - pq.read_metadata(path).serialized_size, len(whole))[:400]:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 2]) + whole[place + 1 :])
        try:
            assert np.array_equal(data._reader.for_shard(0).read_slots(0, 0, 32), expected)
        except TextprepError as error:
            errors += f"{path.name} is damaged" in str(error)
    assert errors > 50


def parquet_of(rows, **options):
    """The file, and the pages of its one row group."""
    sink = pa.BufferOutputStream()
    table = pa.table(
        [pa.array(rows, formats.ID_LIST)], pa.schema([formats.PARQUET_SCHEMA.field(0)])
    )
    pq.write_table(table, sink, **{"compression": "zstd", "use_dictionary": False} | options)
    data = memoryview(sink.getvalue()).cast("B")
    return data, first_pages(data)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.data(), st.sampled_from([3, 50_000, 1 << 31]), st.sampled_from([1, 40, 30_000]))
def test_pages_hold_the_ids_that_pyarrow_wrote(data, vocab_size, longest):
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    rows = [rng.integers(vocab_size, size=size) for size in rng.integers(longest, size=9) + 1]
    size = data.draw(st.sampled_from([100, 1 << 20]))
    file, found = parquet_of(rows, write_statistics=False, data_page_size=size)
    decoded = [parquet.decode_page(page, file[page.start : page.end]) for page in found]
    assert np.array_equal(np.concatenate(decoded), np.concatenate(rows))
    page, ids = data.draw(st.sampled_from(list(zip(found, decoded, strict=True))))
    start = data.draw(st.integers(0, len(ids) - 1))
    end = data.draw(st.integers(start + 1, len(ids)))
    assert np.array_equal(
        parquet.decode_page_range(page, file[page.start : page.end], start, end), ids[start:end]
    )


@pytest.mark.parametrize(
    "options",
    [{"data_page_version": "1.0"}, {"use_dictionary": True}, {"compression": "snappy"}],
)
def test_pyarrow_reads_pages_of_another_kind(options, built, tmp_path, monkeypatch):
    writer = pq.ParquetWriter
    monkeypatch.setattr(pq, "ParquetWriter", lambda *to, **usual: writer(*to, **usual | options))
    out = tmp_path / "out"
    build(built().parent / "in.jsonl", out, format="parquet", seq_len=32)
    table = pq.read_table([out / shard["path"] for shard in shards(out)])
    assert [row.tolist() for row in open_dataset(out)] == table["input_ids"].to_pylist()


def test_todays_shards_are_read_by_the_page(built, monkeypatch):
    """If a new pyarrow writes another kind of page, reads are still right but ten times slower."""
    monkeypatch.setattr(parquet, "DECODED_PAGES", 1)
    table = pq.read_table([built("parquet") / shard["path"] for shard in shards(built("parquet"))])
    monkeypatch.delattr(pq.ParquetFile, "read_row_group")
    data, expected = open_dataset(built("parquet")), table["input_ids"].to_pylist()
    assert all(data[number].tolist() == expected[number] for number in data.sampler())


def test_damage_at_a_pages_end_is_found_by_a_read_of_its_start(tmp_path, out):
    build(write(tmp_path / "in.jsonl", texts(500)), out, format="parquet", seq_len=32)
    path = out / shards(out)[0]["path"]
    data = bytearray(path.read_bytes())
    page = first_pages(memoryview(data))[0]
    data[page.end - 1] = 0  # zstd's last byte is never that
    assert (
        len(parquet.decode_page_range(page, memoryview(data)[page.start : page.end], 0, 32)) == 32
    )
    path.write_bytes(data)
    with pytest.raises(TextprepError, match=f"{path.name} is damaged"):
        open_dataset(out)[0]


@pytest.fixture
def as_if_many(monkeypatch):
    """Opens a dataset's rows as if it had thousands of shards. It lists the indexes decoded."""
    decoded, index = [], split_reader.SplitReader.read_index

    def noted(self, shard, columns):
        decoded.append(shard)
        return index(self, shard, columns)

    def opened(folder):
        expected = list(open_dataset(folder).with_boundaries())
        monkeypatch.setattr(split_reader, "INDEXES", 1)
        monkeypatch.setattr(split_reader, "MAPPED_SHARDS", 2)
        monkeypatch.setattr(split_reader.SplitReader, "read_index", noted)
        return open_dataset(folder).with_boundaries(), expected, decoded

    return opened


def assert_all_right(rows, expected, seed=0):
    for number in rows.sampler(seed=seed):
        row = rows[number]
        assert all(np.array_equal(row[name], column) for name, column in expected[number].items())


@pytest.mark.parametrize("pack", PACKINGS)
def test_a_shuffle_decodes_each_index_once(pack, built, as_if_many):
    rows, expected, decoded = as_if_many(built("npy", pack))
    descriptors = psutil.Process().num_fds()
    assert_all_right(rows, expected)
    assert sorted(decoded) == list(range(len(shards(built("npy", pack)))))
    assert psutil.Process().num_fds() <= descriptors + 3


@pytest.mark.parametrize("lack", ["room", "folder"])
def test_rows_are_right_without_a_disk_cache(lack, built, as_if_many, monkeypatch, tmp_path):
    rows, expected, decoded = as_if_many(built("npy", "none"))
    if lack == "room":
        monkeypatch.setattr(disk_cache, "DISK_CACHE_BYTES", 1500)
    else:
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert_all_right(rows, expected)
    assert len(decoded) > 2 * len(set(decoded))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_forked_workers_and_threads_do_not_mix_their_disk_caches(built, as_if_many):
    rows, expected, _ = as_if_many(built())
    rows[0]
    process = multiprocessing.get_context("fork").Process
    workers = [process(target=assert_all_right, args=[rows, expected, seed]) for seed in (1, 2)]
    for worker in workers:
        worker.start()
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(partial(assert_all_right, rows, expected), [3, 4]))
    for worker in workers:
        worker.join()
    assert [worker.exitcode for worker in workers] == [0, 0]
