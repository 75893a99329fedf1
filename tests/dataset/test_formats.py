"""The trainers' formats and `export`, read with the trainers' own readers where they exist."""

import json
import shutil
import struct
from functools import cache
from hashlib import sha256
from itertools import chain

import numpy as np
import pytest
from support import (
    EOS,
    build,
    cli,
    documents,
    manifest,
    pieces,
    reference,
    shards,
    snapshot,
    texts,
    tokenizer_named,
    write,
)

from textprep.dataset import formats
from textprep.dataset.export import export
from textprep.dataset.formats import FORMATS, Rows
from textprep.dataset.manifest import Layout
from textprep.dataset.verify import verify
from textprep.errors import DataError, UsageError
from textprep.selection import grouping

pytestmark = pytest.mark.filterwarnings("ignore:::megatron", "ignore:::torch")

TRAINER_FORMATS = ["megatron", "nanotron", "llmc", "bin"]
PACKS = ["none", "concat", "best-fit", "pad"]
TEXTS = [text for seed in range(5) for text in texts(40, seed=seed)]  # the `corpus` fixture's
WIDE_EOS = 100257


@cache
def expected(vocabulary="gpt2"):
    """Each document's ids, and the end token."""
    if vocabulary == "gpt2":
        return [reference()(text) for text in TEXTS], EOS
    encoded = tokenizer_named(vocabulary).reference(False)([text.encode() for text in TEXTS])
    assert encoded.values.max() > 65535
    return [ids.tolist() for ids in encoded.to_arrays()], WIDE_EOS


def ended(vocabulary="gpt2"):
    encoded, eos = expected(vocabulary)
    return [[*ids, eos] for ids in encoded]


def flat(lists):
    return list(chain.from_iterable(lists))


@pytest.fixture(params=["gpt2", "cl100k_base"])
def vocabulary(request):
    return request.param


@pytest.fixture
def tokenizer(vocabulary, tmp_path):
    if vocabulary == "gpt2":
        return vocabulary
    ranks = tokenizer_named(vocabulary).files["tokenizer.tiktoken"]
    return write(tmp_path / "cl100k_base.tiktoken", ranks)


def megatron_sequences(path):
    module = pytest.importorskip("megatron.core.datasets.indexed_dataset")
    dataset = module.IndexedDataset(str(path.with_suffix("")))
    assert dataset.document_indices.tolist() == list(range(len(dataset) + 1))
    return [dataset[number].tolist() for number in range(len(dataset))]


def paths(folder, split="train"):
    return [folder / shard["path"] for shard in shards(folder, split)]


def exported(folder, target, *arguments, **options):
    return export(str(folder), str(target), *arguments, **options)


def test_megatron_reads_every_document(corpus, out, vocabulary, tokenizer):
    build(corpus, out, format="megatron", tokenizer=tokenizer, shard_size=20_000)
    assert len(paths(out)) > 1
    assert flat(map(megatron_sequences, paths(out))) == ended(vocabulary)
    assert manifest(out)["layout"]["dtype"] == ("uint16" if vocabulary == "gpt2" else "int32")
    assert verify(str(out)).problems == []


def test_datatrove_reads_every_window_and_position(corpus, out, vocabulary, tokenizer):
    module = pytest.importorskip("datatrove.utils.dataset")
    build(corpus, out, format="nanotron", tokenizer=tokenizer)
    ids, width = flat(ended(vocabulary)), 2 if vocabulary == "gpt2" else 4
    positions = flat(range(len(document)) for document in ended(vocabulary))
    dataset = module.DatatroveFolderDataset(
        str(out / "train"), 31, token_size=width, return_positions=True
    )
    assert len(dataset) == len(ids) // 32
    for number in range(len(dataset)):
        window, start = dataset[number], number * 32
        assert window["input_ids"].tolist() == ids[start : start + 32]
        expected_positions = [
            min(p, place) for place, p in enumerate(positions[start : start + 32])
        ]
        assert window["positions"].tolist() == expected_positions
    [metadata] = out.glob("train/*.ds.metadata")
    name = manifest(out)["layout"]["tokenizer_name"]
    assert name == "gpt2" or vocabulary != "gpt2"
    assert metadata.read_text() == f"{name}|{width}\n{len(ids)}\n{len(ids) / 1000:.1f} kT"


def test_nanotron_names_a_local_tokenizer_by_its_content(corpus, tmp_path):
    build(corpus, tmp_path / "named", format="nanotron")
    for name in "ab":
        copy = shutil.copytree(tmp_path / "named/tokenizer", tmp_path / f"{name}-tokenizer")
        build(corpus, tmp_path / name, format="nanotron", tokenizer=copy)
    assert snapshot(tmp_path / "a") == snapshot(tmp_path / "b")
    build(corpus, tmp_path / "added", format="nanotron", add_token="<|x|>")
    names = {manifest(tmp_path / n)["layout"]["tokenizer_name"] for n in ("named", "a", "added")}
    assert len(names) == 3


@pytest.mark.parametrize(
    ("count", "text"),
    [(5, "5.00 T"), (999, "999 T"), (1000, "1.00 kT"), (999_999, "1.00 MT"), (129e5, "12.9 MT")],
)
def test_short_counts(count, text):
    assert formats.short_count(int(count)) == text


def test_llmc_has_its_header_and_the_separator_first(corpus, out, vocabulary, tokenizer):
    build(corpus, out, format="llmc", tokenizer=tokenizer)
    (encoded, separator), [path] = expected(vocabulary), paths(out)
    ids = flat([separator, *document] for document in encoded)
    *start, dtype = (20240520, 1, "<u2") if vocabulary == "gpt2" else (20240801, 7, "<u4")
    assert np.fromfile(path, "<i4", 256).tolist() == [*start, len(ids), *[0] * 253]
    assert np.fromfile(path, dtype, offset=1024).tolist() == ids
    assert verify(str(out)).problems == []


@pytest.mark.parametrize("setting", ["bos_token", "eos_token"])
def test_llmc_takes_a_named_separator(corpus, out, setting):
    build(corpus, out, format="llmc", add_token="<|x|>", **{setting: "<|x|>"})
    ids = np.fromfile(paths(out)[0], "<u2", offset=1024)
    assert ids.tolist() == flat([EOS + 1, *document] for document in expected()[0])


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"validation": 0.2},
        {"validation": 0.2, "shuffle": True},
        {"holdout": 0.2},
        {"dedup": True, "min_tokens": 150},
        {"pack": "best-fit", "seq_len": 256, "validation": 0.2},
    ],
    ids=str,
)
@pytest.mark.usefixtures("small_units")
def test_no_llmc_shard_is_small(tmp_path, out, settings):
    for number in range(60):
        write(tmp_path / f"in/{number:02}.jsonl", texts(150 if number == 30 else 4, seed=number))
    build(tmp_path / "in", out, format="llmc", shard_size=8000, **settings)
    for split in manifest(out)["splits"]:
        counts = [np.fromfile(path, "<i4", 3)[2] for path in paths(out, split)]
        assert len(counts) > 1
        assert min(counts) >= 8000 // 2 // 4
    assert verify(str(out)).problems == []


@pytest.mark.usefixtures("small_units")
def test_small_llmc_groups_are_not_all_joined_into_one_task(tmp_path, out, monkeypatch):
    monkeypatch.setattr(grouping, "_runs", lambda job, blocks, _: [[block] for block in blocks])
    for number in range(40):
        write(tmp_path / f"in/{number:02}.jsonl", texts(3, seed=number, words=30))
    build(tmp_path / "in", out, format="llmc", shard_size=16_000)
    tokens = [shard["tokens"] for shard in shards(out)]
    assert 2000 <= min(tokens) <= max(tokens) < 5000


def test_counts_stay_within_their_fields(corpus, out):
    with pytest.raises(UsageError, match="Use 2GB or less"):
        build(corpus, out, format="llmc", shard_size="3GB")
    huge = Rows(np.broadcast_to(np.uint16(0), 1 << 31), np.array([0]), np.array([1 << 31]))
    with pytest.raises(DataError, match="Lower --shard-size"):
        FORMATS["llmc"].encode(huge, Layout("llmc", "uint16", None, 0, None, None))
    with pytest.raises(DataError, match="Megatron's index"):
        list(formats.encode_megatron_index("uint16", lambda: [huge.lengths]))


def test_bin_is_raw_ids(corpus, out, vocabulary, tokenizer):
    build(corpus, out, format="bin", tokenizer=tokenizer, shard_size=20_000)
    dtype = "<u2" if vocabulary == "gpt2" else "<u4"
    assert flat(np.fromfile(path, dtype).tolist() for path in paths(out)) == flat(ended(vocabulary))


@pytest.mark.parametrize("pack", PACKS)
@pytest.mark.parametrize("format", TRAINER_FORMATS)
def test_every_pack_holds_the_rows_of_npy(corpus, out, tmp_path, format, pack):
    settings = {"pack": pack, "bos": True, "eos": True} | (
        {"seq_len": 64} if pack != "none" else {}
    )
    build(corpus, tmp_path / "npy", **settings)
    build(corpus, out, format=format, **settings)
    [path], rows = paths(out), np.load(paths(tmp_path / "npy")[0])
    ids = np.fromfile(path, "<u2", offset=1024 * (format == "llmc"))
    assert np.array_equal(ids, rows.ravel())
    assert verify(str(out)).problems == []
    if format == "nanotron":
        starts = [piece["start"] for piece in pieces(tmp_path / "npy")]
        assert np.fromfile(f"{path}.index", "<u8").tolist() == [*starts[1:], rows.size]
    if format == "megatron":
        wanted = documents(tmp_path / "npy") if pack == "none" else rows.tolist()
        assert megatron_sequences(path) == wanted


@pytest.mark.parametrize("format", TRAINER_FORMATS)
def test_a_row_length_needs_rows(corpus, out, format):
    with pytest.raises(UsageError, match="choose another pack"):
        build(corpus, out, format=format, seq_len=64)


@pytest.mark.parametrize(
    ("format", "suffix", "position", "problem"),
    [
        ("megatron", ".idx", 17, "its .idx file disagrees"),
        ("megatron", ".idx", 34, "its .idx file disagrees"),
        ("nanotron", ".ds.index", 0, "its .ds.index file disagrees"),
        ("nanotron", ".ds.metadata", 0, "its .ds.metadata file disagrees"),
        ("llmc", ".bin", 0, "not an llmc file"),
        ("llmc", ".bin", 8, "its .bin file disagrees"),
        ("bin", ".bin", 1, "outside the vocabulary"),
    ],
)
def test_verify_looks_beyond_the_hashes(corpus, out, format, suffix, position, problem):
    build(corpus, out, format=format)
    [path] = out.glob(f"train/*{suffix}")
    old = path.read_bytes()
    path.write_bytes(new := old[:position] + b"\xff" + old[position + 1 :])
    assert "SHA-256" in verify(str(out)).problems[0]
    text = (out / "manifest.json").read_text()
    (out / "manifest.json").write_text(text.replace(*(sha256(d).hexdigest() for d in (old, new))))
    [found] = verify(str(out)).problems
    assert problem in found


@pytest.mark.parametrize(
    ("format", "vocabulary"),
    [
        *((format, "gpt2") for format in FORMATS),
        # These say in their own ways that the ids are wide.
        *((format, "cl100k_base") for format in ["npy", "parquet", "megatron", "llmc"]),
    ],
)
def test_export_joins_any_format(corpus, out, tmp_path, format, vocabulary, tokenizer):
    settings = {"bos": False, "eos": True, "shard_size": 10_000}
    build(corpus, out, format=format, tokenizer=tokenizer, **settings)
    assert len(paths(out)) > 2
    result = exported(out, tmp_path / "raw", "bin")
    assert result.dtype == ("uint16" if vocabulary == "gpt2" else "uint32")
    assert np.fromfile(tmp_path / "raw/train.bin", result.dtype).tolist() == flat(ended(vocabulary))
    exported(out, tmp_path / "pair", "megatron")
    assert megatron_sequences(tmp_path / "pair/train.bin") == ended(vocabulary)


def test_export_rejoins_a_document_that_spans_many_shards(tmp_path, out):
    written = ["short", "long " * 4000, "end"]
    build(write(tmp_path / "in.jsonl", written), out, seq_len=16, shard_size=1000)
    exported(out, tmp_path / "one.bin", "megatron")
    assert megatron_sequences(tmp_path / "one.bin") == [[*reference()(t), EOS] for t in written]


@pytest.mark.parametrize("pack", ["best-fit", "pad"])
def test_export_leaves_out_padding(corpus, out, tmp_path, pack):
    build(corpus, out, pack=pack, seq_len=64, shard_size=10_000, pad_id=70_000)
    assert exported(out, tmp_path / "pair", "megatron").dtype == "uint16"
    assert megatron_sequences(tmp_path / "pair/train.bin") == [p["ids"] for p in pieces(out)]


def test_export_command(corpus, out, tmp_path, command):
    build(corpus, out, format="megatron", validation=0.2)
    target = tmp_path / "joined"
    result = json.loads(command("export", out, "-o", target, "--json"))
    files = snapshot(target)
    assert sorted(files) == ["train.bin", "train.idx", "val.bin", "val.idx"]
    assert result["splits"]["validation"]["tokens"] == len(files["val.bin"]) / 2
    count = manifest(out)["splits"]["validation"]["documents"]
    assert struct.unpack_from("<QQ", files["val.idx"], 18) == (count, count + 1)
    (target / "val.bin").write_bytes(b"mine")
    refused = cli("export", out, "-o", target, "--split", "validation")
    assert (refused.returncode, (target / "val.bin").read_bytes()) == (2, b"mine")
    assert "--overwrite" in refused.stderr
    assert "uint16 tokens" in command("export", out, "-o", target, "--overwrite")
    assert snapshot(target) == files


@pytest.mark.parametrize("damage", ["shard", "index", "missing"])
def test_a_failed_export_changes_nothing(corpus, out, tmp_path, damage):
    build(corpus, out, validation=0.2)
    write(tmp_path / "joined/train.bin", b"old")
    shard = shards(out, "validation")[-1]
    path = out / (shard["index"] if damage == "index" else shard)["path"]
    path.write_bytes(path.read_bytes()[:-2] + b"\1\1")
    if damage == "missing":
        path.unlink()
    with pytest.raises(DataError, match=f"{path.name}.*--recheck"):
        exported(out, tmp_path / "joined", overwrite=True)
    assert snapshot(tmp_path / "joined") == {"train.bin": b"old"}


def test_export_explains_wrong_requests(corpus, out, tmp_path):
    build(corpus, out, validation=0.2)
    (tmp_path / "taken/val.bin").mkdir(parents=True)
    for target, options, message in [
        (tmp_path / "new", {"format": "npy"}, "bin, megatron"),
        (tmp_path / "new", {"splits": ["trian"]}, "Did you mean 'train'"),
        (tmp_path / "one.bin", {}, "--split"),
        (tmp_path / "taken", {"overwrite": True}, "is a folder"),
        (out / "joined", {}, "lies in the dataset"),
        ("memory://joined", {}, "is a URL"),
    ]:
        with pytest.raises(UsageError, match=message):
            exported(out, target, **options)


def test_export_skips_an_empty_split(corpus, out, tmp_path):
    build(corpus, out, validation=1e-9)
    assert "validation split is empty" in exported(out, tmp_path / "joined").warnings[0]
    assert list(snapshot(tmp_path / "joined")) == ["train.bin"]
    with pytest.raises(DataError, match="is empty"):
        exported(out, tmp_path / "joined", splits=["validation"])
