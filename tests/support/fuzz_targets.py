"""What the fuzzer calls, and the valid inputs that it starts from."""

from unittest.mock import patch

import textprep
from support import build, texts, write
from support.input_files import DAMAGED, ORDINARY, read
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.sources.formats import arrow, columns, delimited, json_stream, parquet, text  # noqa: F401
from textprep.tokenization import bpe_files, rank_file
from textprep.tokenization.sentinel.dictionary import parse_dictionary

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
        # With a tiny limit, every Parquet page and Arrow batch is looked into.
        limit, unseen = (100_000, columns.UNPACKED_UNSEEN) if data[1] < 128 else (30, 0)
        with patch.object(columns, "UNPACKED_UNSEEN", unseen):
            read(file, max_record_size=limit, **OPTIONS[data[1] % len(OPTIONS)])


def reader_seeds(folder):
    for name, data in (ORDINARY | {name: data for name, (data, _) in DAMAGED.items()}).items():
        kind = next((n for n, own in enumerate(NAMES) if own[1:] in name), 0)
        if len(data) < 4000:
            yield from (bytes([kind, options]) + data for options in (0, 140))


def small_bpe(folder):
    textprep.BPETokenizer().train(texts(2), 270).save(folder / "bpe")
    return folder / "bpe"


def merges(data, folder):
    bpe_files.parse(*data.rpartition(b"\0")[::2], "vocabulary", "merges")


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
