"""What input at and past the limits costs, with the default settings. It needs no corpus."""

import json
import os
import subprocess
import tarfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import zstandard
from bench import TEXTPREP, Bench, Lines

MB = 1_000_000
WET_HEADERS = b"WARC/1.0\r\nWARC-Type: conversion\r\nContent-Length: %d\r\n\r\n"


def _tar_header(size: int) -> bytes:
    header = tarfile.TarInfo("a.txt")
    header.size = size
    return header.tobuf(tarfile.GNU_FORMAT)


ENDLESS = {
    "JSON Lines": ("a.jsonl.zst", b'{"text": "', b"a", []),
    "JSON array": ("a.json.zst", b'[{"text": "', b"a", []),
    "JSON Lines, nesting": ("a.jsonl.zst", b'{"text": ', b"[", []),
    "JSON array, nesting": ("a.json.zst", b'[{"text": ', b"[", []),
    "CSV": ("a.csv.zst", b'text\n"', b"a", []),
    "CSV, a cell of lines": ("a.csv.zst", b'text\n"', b"a" * 79 + b"\n", []),
    "text": ("a.txt.zst", b"", b"a", []),
    "text by line": ("a.txt.zst", b"", b"a", ["--text-mode", "line"]),
    "text by paragraph": ("a.txt.zst", b"", b"a" * 79 + b"\n", ["--text-mode", "paragraph"]),
    "text at a separator": ("a.txt.zst", b"", b"a", ["--separator", "|"]),
    "JSON under a key": ("a.json.zst", b'{"a": [{"text": "', b"a", ["--records-field", "a"]),
    "WET": ("a.wet.zst", WET_HEADERS % (10_000 * MB), b"a", []),
    "tar": ("a.tar.zst", _tar_header(10_000 * MB), b"a", []),
}
WRITERS = {
    "Parquet": lambda table, path: pq.write_table(table, path, compression="zstd"),
    "Parquet, no dictionary": lambda table, path: pq.write_table(
        table, path, compression="zstd", use_dictionary=False
    ),
    "Arrow": lambda table, path: pyarrow.feather.write_feather(table, path, compression="zstd"),
}


def _cost(path: Path, *flags: object, refusal: str = "") -> str:
    out = path.with_name(f"out-{time.monotonic_ns()}")
    command = [*TEXTPREP, "build", path, "-o", out, "--executor", "inline", *flags]
    started = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read().decode()
        _, status, usage = os.wait4(process.pid, 0)
    if os.waitstatus_to_exitcode(status) != bool(refusal) or refusal not in said:
        raise SystemExit(f"{command} ended with {status}:\n{said}")
    return f"{time.perf_counter() - started:.1f} s, {usage.ru_maxrss * 1024 / MB:,.0f} MB"


def _apart(function, *arguments: object) -> None:
    """A command's peak memory starts at its parent's, so the parent must stay small."""
    with ProcessPoolExecutor(1) as pool:
        pool.submit(function, *arguments).result()


def _write_endless(path: Path, start: bytes, filling: bytes) -> None:
    frame = zstandard.compress(filling * (100 * MB // len(filling)))
    path.write_bytes(zstandard.compress(start + filling) + frame * 100)


def _write_columns(path: Path, writer: str, size: int) -> None:
    WRITERS[writer](pa.table({"text": ["short"] * 100 + ["a" * size] + ["short"] * 900}), path)


def _write_document(path: Path, filling: str, size: int) -> None:
    path.write_text(json.dumps({"text": filling * (size // len(filling))}))


def refusals(bench: Bench) -> Lines:
    for label, (name, start, filling, flags) in ENDLESS.items():
        _apart(_write_endless, path := bench.scratch / name, start, filling)
        yield f"{label}, 10 GB", _cost(path, *flags, refusal="Raise --max-")
    for writer in WRITERS:
        for size in (390, 1500, 2100):
            _apart(_write_columns, path := bench.scratch / "columns", writer, size * MB)
            yield f"{writer}, a row of {size} MB", _cost(path, refusal="Raise --max-record-size")


def extremes(bench: Bench) -> Lines:
    """Each at two sizes, to show that the cost is in proportion."""
    cases = {
        "one repeated character": ("^", MB),
        "no space": ("aBc1é,", 10 * MB),
        "one document": ("Some words. ", 100 * MB),
    }
    for engine in ("auto", "reference"):
        for label, (filling, size) in cases.items():
            costs = []
            for length in (size // 2, size):
                _apart(_write_document, path := bench.scratch / "a.jsonl", filling, length)
                costs.append(f"{length / MB:g} MB: {_cost(path, '--engine', engine)}")
            yield f"{label}, {engine}", "; ".join(costs)
    for count, corpus in bench.tiny_files(100_000, 200_000):
        for engine in ("auto", "reference"):
            yield f"{count:,} files, {engine}", _cost(corpus, "--engine", engine)
