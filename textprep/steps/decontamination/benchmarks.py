"""What `--decontaminate` names, as files."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from textprep import storage
from textprep.config.inputs import InputSettings
from textprep.errors import UsageError, errors_prefixed
from textprep.readers.formats import format_by_name
from textprep.readers.listing import Listing
from textprep.readers.units import InputFile

HUB_NAME = re.compile(
    r"(?P<dataset>\w[\w.-]*/\w[\w.-]*)(@(?P<revision>[^:]+))?"
    r"(:(?P<dataset_config>[^:]+)?(:(?P<split>[^:]+))?)?"
)
HUB_FIX = "Name a benchmark by its path, or on the Hub as OWNER/NAME[@REVISION][:CONFIG[:SPLIT]]."


class BenchmarkFiles(InputSettings):
    """The job's own reading settings are for its corpus, and do not apply."""

    @property
    def needs_every_field(self) -> bool:
        return True


# A text file as one item would match only a document that holds most of the benchmark.
READING = {"text_mode": "line"}


class Benchmark(NamedTuple):
    name: str  # no path, since the manifest has it
    files: list[InputFile]
    origin: dict[str, str | bool]  # of a Hub dataset

    def name_of(self, file: InputFile) -> str:
        """Among the files of all benchmarks."""
        is_the_file = len(self.files) == 1 and self.name.endswith(file.name)
        return self.name if is_the_file else f"{self.name}/{file.name}"


def list_benchmarks(
    named: Sequence[Any], earlier: Sequence[Any], list_files: Callable[[InputSettings], Listing]
) -> list[Benchmark]:
    """`earlier` are those of other steps, whose names these must not take."""
    paths = [_parts_of(given, 0) for given in named]
    by_path = {tuple(_parts_of(given, 0)): given for given in earlier if isinstance(given, str)}
    others = [given for path, given in by_path.items() if list(path) not in paths]
    benchmarks = []
    for given, name in zip(named, _names([*others, *named])[len(others) :], strict=True):
        with in_benchmark(name):
            corpus = BenchmarkFiles.model_validate(READING | _corpus_settings(given))
            try:
                listing = list_files(corpus)
            except UsageError as error:  # its fix names the flags of the corpus
                cause = str(error).partition(" Check --dataset")[0]
                raise UsageError(f"{cause} {HUB_FIX}" if corpus.dataset else cause) from None
        benchmarks.append(Benchmark(name, listing.files, listing.origin))
    return benchmarks


def in_benchmark(name: str) -> AbstractContextManager[None]:
    return errors_prefixed(f"In the benchmark {name!r} of --decontaminate")


def _corpus_settings(given: Any) -> dict[str, Any]:
    """Every split is taken unless one is named."""
    if not isinstance(given, str):
        return {"dataset_object": given, "split": "all"}
    if on_hub := _as_hub_name(given):
        return {"split": "all"} | {key: part for key, part in on_hub.groupdict().items() if part}
    return {"inputs": given}


def _as_hub_name(typed: str) -> re.Match[str] | None:
    """A mistyped path, such as evals/test.jsonl, is none."""
    found = HUB_NAME.fullmatch(typed)
    is_path = not found or format_by_name(typed) or os.path.exists(typed.partition("/")[0])
    return None if is_path else found


def _names(benchmarks: Sequence[Any]) -> list[str]:
    """The end of each path: as little of it as tells it from the others."""
    paths = [_parts_of(given, number) for number, given in enumerate(benchmarks, 1)]
    names = []
    for path in paths:
        if paths.count(path) > 1:
            raise UsageError(f"--decontaminate names {path[-1]} twice. Leave one out.")
        ends = (path[-size:] for size in range(1, len(path) + 1))
        unique = (end for end in ends if sum(other[-len(end) :] == end for other in paths) == 1)
        names.append("/".join(next(unique, path)))
    return names


def _parts_of(given: Any, number: int) -> list[str]:
    if not isinstance(given, str):
        return [f"dataset {number}"]
    if _as_hub_name(given):
        return [given]
    path = os.fsencode(storage.shown(storage.absolute(given))).decode(errors="backslashreplace")
    *folders, last = path.rstrip("/").split("/")
    # A pattern alone, such as *.jsonl, would say nothing.
    return [*folders[:-1], "/".join([*folders[-1:], last])] if "*" in last else [*folders, last]
