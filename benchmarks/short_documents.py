"""Today's textprep against the release, on 10 million one-line documents. It needs no corpus."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa
from bench import Bench, Lines, memory
from pyarrow import parquet
from tables import MILLION, one_line
from versions import RELEASE, case_of, copy_of_release, copy_of_today

DOCUMENTS = 10 * MILLION
WARM_UP_DOCUMENTS = 250_000  # enough for a build to load its kernels


def _json_lines(folder: Path, count: int) -> None:
    with (folder / "a.jsonl").open("w") as file:
        file.writelines(f'{{"text": "{one_line(number)}"}}\n' for number in range(count))


def _parquet(folder: Path, count: int) -> None:
    texts = pa.array(map(one_line, range(count)), pa.string(), size=count)
    parquet.write_table(pa.table({"text": texts}), folder / "a.parquet")


def _against_the_release(bench: Bench, label: str, write: Callable[[Path, int], None]) -> Lines:
    sources = {
        RELEASE: copy_of_release(bench.scratch / "release"),
        "today": copy_of_today(bench.scratch / "today"),
    }

    def builds(count: int) -> dict[str, Callable]:
        write(corpus := Path(tempfile.mkdtemp(dir=bench.scratch)), count)
        return {name: case_of(source, ["build"], corpus) for name, source in sources.items()}

    bench.compare(builds(WARM_UP_DOCUMENTS), once=True)  # compiles each copy's modules and kernels
    runs = bench.compare(builds(DOCUMENTS))
    for name, run in runs.items():
        ratio = run.seconds / runs[RELEASE].seconds
        yield f"{label}, {name}", f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"


def short_json_lines(bench: Bench) -> Lines:
    return _against_the_release(bench, "JSON Lines", _json_lines)


def short_parquet(bench: Bench) -> Lines:
    return _against_the_release(bench, "Parquet", _parquet)
