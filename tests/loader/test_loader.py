import json
import pickle
import runpy
import subprocess
import sys
from collections import Counter
from itertools import islice, product

import numpy as np
import psutil
import pytest
import support
from support import EOS, ROOT, build, reference, shards, texts, write

from textprep import TextprepError, open_dataset
from textprep.dataset import formats
from textprep.dataset.formats import FORMATS
from textprep.loader import split_reader
from textprep.loader.sampler import shuffle_positions

TEXTS = [*texts(60), *texts(1, seed=5, words=4000), *texts(20, seed=2, words=3)]
CHOPPED = {"seq_len": 32, "overflow": "chop"}
PACKINGS = {
    "concat": {"pack": "concat", "seq_len": 32},
    "best-fit": {"pack": "best-fit", **CHOPPED},
    "shuffled": {"pack": "pad", "shuffle": True, **CHOPPED},
    "none": {"pack": "none"},
}


def encoded(record, layout):
    ids = [layout.bos_id, *reference()(TEXTS[record - 1]), layout.eos_id]
    return [id_ for id_ in ids if id_ is not None]


def built(folder, **settings):
    source = write(folder / "in.jsonl", TEXTS)
    build(source, folder / "out", **{"shard_size": "2kB"} | settings)
    return folder / "out"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return open_dataset(built(tmp_path_factory.mktemp("data"), **PACKINGS["best-fit"]))


@pytest.mark.parametrize(
    ("name", "packing"),
    [
        *product(["npy", "parquet"], PACKINGS),
        # These differ from npy only in what lies before the ids.
        *zip(["megatron", "nanotron", "llmc", "bin"], PACKINGS, strict=True),
        ("llmc", "none"),
    ],
)
def test_every_view_gives_back_the_source(name, packing, tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "ROW_GROUP_TOKENS", 200)
    data = open_dataset(built(tmp_path, format=name, **PACKINGS[packing]))
    whole, stream = {n + 1: encoded(n + 1, data.layout) for n in range(len(TEXTS))}, []
    assert sorted(document.record for document in data.documents) == list(whole)
    for document in data.documents:
        assert (document.file, document.ids.tolist()) == ("in.jsonl", whole[document.record])
    for number, row in enumerate(data.with_boundaries()):
        ids, positions, documents = [], [], []
        for count, piece in enumerate(data.pieces(number)):
            length = piece.end - piece.start
            ids += whole[piece.record][piece.offset : piece.offset + length]
            positions += range(length)
            documents += [count] * length
        padding = (data.layout.seq_len or len(ids)) - len(ids)
        assert data[number].tolist() == row["input_ids"].tolist() == ids + [EOS] * padding
        assert row["position_ids"].tolist() == positions + [0] * padding
        assert row["document_ids"].tolist() == documents + [-1] * padding
        stream += ids
    assert len(stream) == sum(map(len, whole.values()))
    for length, stride in (50, 37), (7, 90), (len(stream) - 1, 1), (len(stream), 1):
        found = [(x.tolist(), y.tolist()) for x, y in data.windows(length, stride)]
        starts = range(0, len(stream) - length, stride)
        assert found == [(stream[n : n + length], stream[n + 1 : n + length + 1]) for n in starts]
    arrays = data[-1], data.documents[0].ids, *data.windows(3)[0], *row.values()
    assert {array.dtype for array in arrays} == {np.dtype(np.int64)}


@pytest.mark.parametrize("packing", PACKINGS)
def test_documents_of_repeated_epochs_are_each_whole(packing, tmp_path, out):
    source = {"name": "web", "inputs": write(tmp_path / "in.jsonl", TEXTS), "epochs": 3}
    build(None, out, sources=[source], shard_size="4kB", **PACKINGS[packing])
    data = open_dataset(out)
    documents = list(data.documents)
    assert set(Counter(document.record for document in documents).values()) == {3}
    assert all(ids.tolist() == encoded(record, data.layout) for ids, _, record, _ in documents)


def test_a_split_document_lacks_only_its_delimiters(tmp_path):
    data = open_dataset(built(tmp_path, pack="best-fit", seq_len=32, overflow="split"))
    assert len(data.documents) == len(TEXTS)
    for ids, _, record, _ in data.documents:
        assert ids[ids != 198].tolist() == [
            id_ for id_ in encoded(record, data.layout) if id_ != 198
        ]


def test_cut_documents_that_share_a_line_are_never_mixed_up(tmp_path, out):
    source = write(tmp_path / "in.txt", b"short@@" + b"long " * 50)
    build(source, out, separator="@@", **PACKINGS["best-fit"])
    lengths = {record: len(ids) for ids, _, record, _ in open_dataset(out).documents}
    assert lengths == {1: 2, 2: 52}


def test_few_shards_stay_open(tmp_path, monkeypatch):
    monkeypatch.setattr(split_reader, "MAPPED_SHARDS", 2)
    out = built(tmp_path, seq_len=32)
    data, expected = open_dataset(out), support.rows(out)
    assert np.array_equal(list(data), expected)
    held = [file for file in psutil.Process().open_files() if file.path.startswith(str(out))]
    assert len(held) <= 2 < len(shards(out))


@pytest.mark.parametrize("block", [None, 1, 7, 64])
@pytest.mark.parametrize("count", [1, 2, 17, 64, 1000])
def test_every_epoch_is_a_permutation(count, block):
    epochs = shuffle_positions(np.arange(3 * count), count, 5, block).reshape(3, count)
    assert (np.sort(epochs) == np.arange(count)).all()
    assert count < 17 or len(np.unique(epochs, axis=0)) == 3


def test_the_order_mixes_and_never_changes():
    order = shuffle_positions(np.arange(10_000), 10_000, 0, None)
    assert abs(np.corrcoef(order, np.arange(10_000))[0, 1]) < 0.03  # three standard deviations
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.03
    assert (order == shuffle_positions(np.arange(10_000), 10_000, 1, None)).sum() < 10
    # Saved states rely on these. If they change, so must ORDER_VERSION.
    assert shuffle_positions(np.arange(3), 10**12, 0, None).tolist() == [
        743443976986,
        412132261370,
        216720138132,
    ]


@pytest.mark.parametrize("settings", [{}, {"shuffle": False}, {"block": 10}])
def test_resuming_with_other_ranks_loses_and_repeats_nothing(data, settings):
    windows, seen = data.windows(16, 11), []
    state = windows.sampler(**settings).state_dict()
    for world_size, steps in (3, 40), (5, 7), (7, None), (1, None):
        ranks = [
            windows.sampler(epochs=2, rank=rank, world_size=world_size, **settings)
            for rank in range(world_size)
        ]
        for sampler in ranks:
            sampler.load_state_dict(json.loads(json.dumps(state)))
        for step in islice(zip(*ranks, strict=True), steps):
            seen += step
            for sampler in ranks:
                sampler.advance(1)
        state = ranks[0].state_dict()
        assert all(sampler.state_dict() == state for sampler in ranks)
    assert seen == list(islice(windows.sampler(epochs=None, **settings), 2 * len(windows)))
    assert Counter(seen) == dict.fromkeys(range(len(windows)), 2)


def test_samples_count_themselves(data):
    sampler, order = data.sampler(), list(data.sampler())
    assert np.array_equal(list(islice(sampler.samples(), 5)), [data[n] for n in order[:5]])
    assert list(sampler) == order[5:]


def test_prefetching_does_not_move_the_state(data):
    loading = pytest.importorskip("torch.utils.data")
    seen, state = [], data.sampler().state_dict()
    for workers, batch_size, steps in (2, 4, 3), (1, 5, 2), (0, 3, None):
        sampler = data.sampler()
        sampler.load_state_dict(state)
        loader = loading.DataLoader(data, batch_size, sampler=sampler, num_workers=workers)
        for batch in islice(loader, steps):
            seen += batch.tolist()
            sampler.advance(len(batch))
        state = sampler.state_dict()
    assert seen == [data[n].tolist() for n in data.sampler()]


def test_views_pickle_without_their_open_files(data):
    for view in data, data.with_boundaries(), data.windows(9), data.documents:
        expected = view[5]
        np.testing.assert_equal(pickle.loads(pickle.dumps(view))[5], expected)


def test_another_state_or_a_bad_setting_is_refused(data, tmp_path):
    state = data.sampler().state_dict()
    other = open_dataset(built(tmp_path, seq_len=32))
    for message, attempt in {
        "another dataset": lambda: other.sampler().load_state_dict(state),
        "seed=0.*seed=1": lambda: data.sampler(seed=1).load_state_dict(state),
        "windows of 8": lambda: data.windows(8).sampler().load_state_dict(state),
        "no sampler's state": lambda: data.sampler().load_state_dict({}),
        "position must": lambda: data.sampler().load_state_dict(state | {"position": -1}),
        "world_size must": lambda: data.sampler(rank=2, world_size=2),
        "too few": lambda: data.windows(10**9).sampler(epochs=None),
        "Cannot advance": lambda: data.sampler().advance(len(data) + 1),
        "stride must": lambda: data.windows(8, 0),
        "Did you mean 'train'": lambda: open_dataset(tmp_path / "out", "trian"),
    }.items():
        with pytest.raises(TextprepError, match=message):
            attempt()
    with pytest.raises(IndexError, match="no row"):
        data[len(data)]


def test_a_run_resumes_on_the_version_before_a_refresh(corpus, out):
    build(corpus, out, seq_len=32, keep_versions=2)
    before, state = support.rows(out), open_dataset(out).sampler().state_dict()
    write(corpus / "0.jsonl", texts(5, seed=9))
    build(corpus, out, seq_len=32, keep_versions=2)
    older = open_dataset(out, version=1)
    older.sampler().load_state_dict(state)
    assert np.array_equal(list(older), before)
    assert len(open_dataset(out)) < len(older)


@pytest.mark.parametrize("name", FORMATS)
def test_a_short_or_missing_file_is_named(name, tmp_path):
    out = built(tmp_path, format=name)
    shard = shards(out)[0]
    for file in shard["index"], shard:
        path = out / file["path"]
        whole = path.read_bytes()
        path.write_bytes(whole[:-2])
        with pytest.raises(TextprepError, match=f"{path.name} is damaged: .* bytes where"):
            open_dataset(out).with_boundaries()[0]
        path.unlink()
        with pytest.raises(TextprepError, match=f"{path.name} is missing.*textprep gc"):
            open_dataset(out).with_boundaries()[0]
        path.write_bytes(whole)


def test_reading_imports_neither_ray_nor_torch(tmp_path):
    code = (
        "import sys, textprep; data = textprep.open_dataset(sys.argv[1]); data.documents[0]; "
        "next(data.windows(8).sampler().samples()); "
        "print({'ray', 'torch', 'transformers', 'datasets'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", code, built(tmp_path)]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_the_example_learns(tmp_path):
    pytest.importorskip("torch").set_num_threads(1)  # more would only spin
    train = runpy.run_path(str(ROOT / "examples/train_tiny.py"))["train"]
    losses = train(built(tmp_path, **PACKINGS["best-fit"]), steps=25, batch_size=2)
    assert np.mean(losses[-5:]) < 0.6 * losses[0]
