"""What reading costs in each input format, for the same documents."""

import csv
import io
import json
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pyarrow as pa
from bench import Bench, Lines
from pyarrow import feather, parquet
from warcio.warcwriter import WARCWriter


def _json_lines(texts: list[str], path: Path) -> None:
    path.write_text(
        "".join(json.dumps({"text": text}, ensure_ascii=False) + "\n" for text in texts)
    )


def _wrapped(texts: list[str], path: Path) -> None:
    path.write_text(json.dumps({"data": [{"text": text} for text in texts]}, ensure_ascii=False))


def _columns(write: Callable[[pa.Table, Path], None], texts: list[str], path: Path) -> None:
    write(pa.table({"text": texts}), path)


def _csv(texts: list[str], path: Path, **dialect: object) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file, quoting=csv.QUOTE_ALL, **dialect)
        rows.writerows([("id", "text"), *enumerate(texts)])


def _spark_csv(texts: list[str], path: Path) -> None:
    _csv(texts, path, escapechar="\\", doublequote=False)


def _wet(texts: list[str], path: Path) -> None:
    with path.open("wb") as file:
        writer = WARCWriter(file, gzip=False)
        for text in texts:
            content = io.BytesIO(text.encode())
            writer.write_record(writer.create_warc_record("urn:page", "conversion", content))


def _tar(texts: list[str], path: Path) -> None:
    with tarfile.open(path, "w") as archive:
        for number, text in enumerate(texts):
            header = tarfile.TarInfo(f"{number}.txt")
            header.size = len(data := text.encode())
            archive.addfile(header, io.BytesIO(data))


CASES = {
    "JSON Lines": (_json_lines, "jsonl", []),
    "JSON under a key": (_wrapped, "json", ["--records-field", "data"]),
    "Parquet": (partial(_columns, parquet.write_table), "parquet", []),
    "Arrow": (partial(_columns, feather.write_feather), "arrow", []),
    "CSV": (_csv, "csv", []),
    "Spark's CSV": (_spark_csv, "csv", ["--csv-escapes", "quoted"]),
    "WET": (_wet, "wet", []),
    "tar": (_tar, "tar", ["--input-format", "text"]),  # some documents start like a web page
}


def inputs(bench: Bench) -> Lines:
    return _against_json_lines(bench, list(CASES))


def csv_input(bench: Bench) -> Lines:
    return _against_json_lines(bench, ["JSON Lines", "CSV"])


def _against_json_lines(bench: Bench, labels: list[str]) -> Lines:
    builds = {}
    for label in labels:
        write, suffix, flags = CASES[label]
        folder = Path(tempfile.mkdtemp(dir=bench.scratch))
        for file in bench.files:
            texts = [json.loads(line)["text"].replace("\0", "") for line in file.open("rb")]
            write(texts, folder / f"{file.stem}.{suffix}")
        builds[label] = bench.build("--executor", "inline", *flags, corpus=folder)
    runs = bench.compare(builds)
    for label, run in runs.items():
        yield label, f"{run.seconds:.1f} s, {run.seconds / runs['JSON Lines'].seconds:.2f} times"
