"""What the fuzzer calls, and the valid inputs that it starts from."""

import gzip
import tarfile
from unittest.mock import patch

import textprep
from support import build, texts, write
from support.input_files import DAMAGED, ORDINARY, read, tar, wet
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.readers.formats import FORMATS, columnar, import_format
from textprep.readers.listing import list_inputs
from textprep.tokenizers import bpe_model, rank_file
from textprep.tokenizers.sentinel_vocabulary import parse_dictionary

# The fuzzer follows only the modules that are loaded with this one.
for name in FORMATS:
    import_format(name)

NAMES = ["a.jsonl", "a.csv", "a.tsv", "a.txt", "a.parquet", "a.arrow", "a.jsonl.gz", "a"]
OPTIONS = [{}, {"text_mode": "line"}, {"text_mode": "paragraph"}, {"separator": "|"}]
OPTIONS += [
    {"on_error": "skip"},
    {"encoding": "shift_jis"},
    {"text_field": "a.b", "id_field": "id"},
]


def readers(data, folder):
    if len(data) >= 2:
        file = write(folder / NAMES[data[0] % len(NAMES)], data[2:])
        # With a tiny limit, the size of every Parquet page and Arrow batch is judged.
        limit, unjudged = (100_000, columnar.ALWAYS_UNPACKED_BYTES) if data[1] < 128 else (30, 0)
        with patch.object(columnar, "ALWAYS_UNPACKED_BYTES", unjudged):
            read(file, max_record_size=limit, **OPTIONS[data[1] % len(OPTIONS)])


def reader_seeds(folder):
    for name, data in (ORDINARY | {name: data for name, (data, _) in DAMAGED.items()}).items():
        kind = next((n for n, known in enumerate(NAMES) if known[1:] in name), 0)
        if len(data) < 4000:
            yield from (bytes([kind, options]) + data for options in (0, 140))


SHAPES = [
    ("a.tar", {}),
    ("a.tar", {"on_error": "skip", "id_field": "json.url", "text_mode": "line"}),
    ("a.wet", {"on_error": "skip", "id_field": "url"}),
    ("a.json", {"records_field": "a.b"}),
    ("a.json", {}),
    ("a.csv", {"csv_escapes": "quoted"}),
    ("a.tsv", {"csv_escapes": "anywhere"}),
]


def shapes(data, folder):
    if data:
        name, options = SHAPES[data[0] % len(SHAPES)]
        content = with_tar_checksums(data[1:]) if name == "a.tar" else data[1:]
        read(write(folder / name, content), max_record_size=2000, **options)


def with_tar_checksums(data):
    """Else the fuzzer's changes to a header would all end at its checksum."""
    data = bytearray(data)
    for start in range(0, len(data) - 511, 512):
        if data[start + 257 : start + 262] == b"ustar":
            data[start + 148 : start + 156] = b" " * 8
            data[start + 148 : start + 155] = b"%06o\0" % sum(data[start : start + 512])
    return bytes(data)


def shape_seeds(folder):
    sample = {"1.txt": b"a", "1.json": b'{"url": "u"}', "é" * 99: gzip.compress(b"b")}
    archives = [tar(sample), tar(sample, format=tarfile.GNU_FORMAT), tar({"a": tar(sample)[:3072]})]
    for archive in archives:
        yield from (
            bytes([n]) + archive[: len(archive.rstrip(b"\0")) // 512 * 512 + 1024] for n in (0, 1)
        )
    yield b"\2" + wet(["a", "b"])
    yield from (bytes([n]) + b'{"n": [1], "a": {"b": [{"text": "a"}, {}]}}' for n in (3, 4))
    yield from (bytes([n]) + b'id,text\n0,"a \\"b\\"\n\\\\"\n1,c\\d\n' for n in (5, 6))


STATE_FILES = [
    ("_spark_metadata/0", b'v1\n{"path": "file:///a/p=1/part-00000.jsonl", "action": "add"}'),
    ("_committed_1", b'{"added": [], "removed": ["a"]}'),
    ("state.json", b'{"_data_files": [{"filename": "part-00000.jsonl"}]}'),
    ("dataset_dict.json", b'{"splits": ["train"]}'),
]


def layouts(data, folder):
    if data:
        folder /= str(number := data[0] % len(STATE_FILES))
        write(folder / "part-00000.jsonl", ["a"])
        write(folder / STATE_FILES[number][0], data[1:])
        list_inputs([str(folder)])


def small_bpe(folder):
    textprep.BPETokenizer().train(texts(2), 270).save(folder / "bpe")
    return folder / "bpe"


def merges(data, folder):
    bpe_model.parse_bpe_files(*data.rpartition(b"\0")[::2], "vocabulary", "merges")


def merge_seeds(folder):
    files = (small_bpe(folder) / f"tokenizer_{name}" for name in ("vocab.json", "merges.txt"))
    vocabulary, lines = (file.read_bytes() for file in files)
    yield b"".join(vocabulary.split()) + b"\0" + lines


def manifest(data, folder):
    write(folder / "out/manifest.json", data)
    textprep.verify(folder / "out")


def manifest_seeds(folder):
    build(
        write(folder / "a.jsonl", texts(3)), folder / "out", tokenizer=small_bpe(folder), pack="pad"
    )
    yield b"".join((folder / "out/manifest.json").read_bytes().split())


TARGETS = {
    "readers": (readers, reader_seeds),
    "shapes": (shapes, shape_seeds),
    "layouts": (layouts, lambda _: [bytes([n]) + file[1] for n, file in enumerate(STATE_FILES)]),
    "merges": (merges, merge_seeds),
    "manifest": (manifest, manifest_seeds),
    "dictionary": (
        lambda data, _: parse_dictionary(data, "dict.txt"),
        lambda _: [b"a 1\nb c 22\na 3 #fairseq:overwrite\n"],
    ),
    "ranks": (
        lambda data, _: rank_file.parse_ranks(data, "ranks"),
        lambda folder: [(small_bpe(folder) / rank_file.RANKS).read_bytes()],
    ),
    "job": (
        lambda data, folder: load_job(BuildJob, write(folder / "job.toml", data), {}),
        lambda _: [b'output = "o"\ninputs = ["a"]\nshard_size = "1.5MB"\nmax_rejected = "1%"\n'],
    ),
}
