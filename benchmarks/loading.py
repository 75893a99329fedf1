"""How fast a trainer gets its rows, in the release and today. Every reader starts with no cache."""

import json
import os
import statistics
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import fsspec
from bench import HERE, Bench, Lines
from measure import timed
from versions import RELEASE, copy_of_release

sys.path.append(str(HERE.parent / "tests"))
from support.s3_server import s3_server

MANY_SHARDS, S3_SHARDS = 3000, 16
PACKING = "--pack", "best-fit", "--overflow", "chop"
Figures = dict[str, float]


def _built(bench: Bench, name: str, *flags: object) -> Path:
    running = "--executor", "inline", "--cache-dir", bench.scratch / "cache"
    bench.build(*PACKING, *running, *flags)(bench.scratch / name)
    return bench.scratch / name


def _shards(dataset: Path) -> list[dict]:
    return json.loads((dataset / "manifest.json").read_text())["splits"]["train"]["shards"]


def _read(bench: Bench, release: Path, *arguments: object) -> tuple[Figures, Figures]:
    """The medians of the release and of today's code, which take turns."""
    runs: dict[Path, list[Figures]] = {release: [], HERE.parent: []}
    for _ in range(bench.repeat):
        for source, figures in runs.items():
            command = ["env", f"PYTHONPATH={source}", sys.executable, HERE / "read_rows.py"]
            run = timed([*command, *arguments])
            figures.append(json.loads(run.stdout) | {"memory": run.driver_mb})
    then, now = (
        {name: statistics.median(run[name] for run in figures) for name in figures[0]}
        for figures in runs.values()
    )
    return then, now


def _rates(then: Figures, now: Figures) -> str:
    return (
        f"{now['rate']:,.0f} rows/s in {now['memory']:,.0f} MB; {RELEASE}: {then['rate']:,.0f} "
        f"in {then['memory']:,.0f} MB; {now['rate'] / then['rate']:.1f} times as fast"
    )


def _traffic(run: Figures) -> str:
    return (
        f"{run['rows']:,.0f} rows in {run['requests']:,.0f} requests, {run['bytes'] / 1e6:,.1f} MB"
    )


@contextmanager
def _bucket(folder: Path) -> Iterator[fsspec.AbstractFileSystem]:
    """`s3://rows` on the tests' own server, which needs `weed` on the PATH."""
    folder.mkdir()
    with s3_server(folder) as environment, patch.dict(os.environ, environment):
        s3 = fsspec.filesystem("s3", skip_instance_cache=True)
        s3.mkdir("rows")
        yield s3


def _on_a_disk(bench: Bench, release: Path, many: Path, parquet: Path) -> Lines:
    label = f"{len(_shards(many)):,} shards, shuffled"
    plain = _read(bench, release, many, 10)
    bounded = _read(bench, release, many, 16, "--boundaries")
    yield label, _rates(*plain)
    yield f"{label}, with boundaries", _rates(*bounded)
    for rate, part in {"rate": "from the first row", "later rate": "in the second half"}.items():
        then, now = (slow[rate] / fast[rate] for slow, fast in zip(bounded, plain, strict=True))
        yield f"Its share of plain rows' rate, {part}", f"{now:.2f}; {RELEASE}: {then:.2f}"
    yield "Parquet, shuffled", _rates(*_read(bench, release, parquet, 8))


def _on_s3(bench: Bench, release: Path, datasets: dict[str, Path]) -> Lines:
    with _bucket(bench.scratch / "s3") as s3:
        for name, dataset in datasets.items():
            for path in [dataset / "manifest.json", *dataset.glob("[ti]*/*")]:
                s3.put_file(str(path), f"rows/{name}/{path.relative_to(dataset)}")
            for order, arguments in {"shuffled": [4], "in order": [6, "--in-order"]}.items():
                then, now = _read(bench, release, f"s3://rows/{name}", *arguments, "--boundaries")
                label = f"{len(_shards(dataset))} {name} shards on S3, {order}, with boundaries"
                yield label, f"{_rates(then, now)}. {_traffic(now)}; {RELEASE}: {_traffic(then)}"


def loading(bench: Bench) -> Lines:
    release = copy_of_release(bench.scratch / "release")
    size = sum(file.stat().st_size for file in bench.files) * 2 // 3  # roughly, as ids
    few = "--shard-size", size // S3_SHARDS
    npy, parquet = _built(bench, "npy", *few), _built(bench, "parquet", *few, "--format", "parquet")
    size = sum(shard["bytes"] for shard in _shards(npy))
    many = _built(bench, "many", "--shard-size", size // MANY_SHARDS)
    yield from _on_a_disk(bench, release, many, parquet)
    yield from _on_s3(bench, release, {"npy": npy, "Parquet": parquet})
