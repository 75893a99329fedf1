"""A worker's memory on corpora whose tables outweigh their tokens. It needs no corpus."""

import json
from collections.abc import Iterable
from pathlib import Path

import zstandard
from bench import POOL, Bench, Lines, memory

MILLION = 1_000_000


def _write(path: Path, records: Iterable[dict[str, str]]) -> Path:
    with zstandard.open(path, "wt") if path.suffix == ".zst" else path.open("w") as file:
        file.writelines(json.dumps(record) + "\n" for record in records)
    return path


def one_line(number: int) -> str:
    return f"Line {number} says that the mill stands by the river."


def _peak(bench: Bench, corpus: Path, *flags: str) -> str:
    build = bench.build(*POOL, *flags, corpus=corpus)
    run = bench.compare({"": build}, once=True)[""]
    return f"{run.seconds:.1f} s, {memory(run)}"


def tables(bench: Bench) -> Lines:
    # A compressed file is one unit, however large it is.
    for id_bytes, name in [(600, "a.jsonl"), (2300, "a.jsonl"), (2300, "a.jsonl.zst")]:
        records = ({"id": f"{n:x>{id_bytes}}", "text": one_line(n)} for n in range(MILLION))
        corpus = _write(bench.scratch / name, records)
        label = f"1 million documents with ids of {id_bytes:,} bytes in {name}, --shuffle"
        yield label, _peak(bench, corpus, "--id-field", "id", "--shuffle")

    corpus = _write(bench.scratch / "a.jsonl", ({"text": one_line(n)} for n in range(10 * MILLION)))
    for flags in ([], ["--dedup", "--shuffle"]):
        label = " ".join(["10 million one-line documents, best-fit", *flags])
        yield label, _peak(bench, corpus, "--pack", "best-fit", *flags)

    for millions in (10, 40):
        corpus.write_text((json.dumps({"text": one_line(0)}) + "\n") * millions * MILLION)
        yield f"one text {millions} million times, --dedup", _peak(bench, corpus, "--dedup")
