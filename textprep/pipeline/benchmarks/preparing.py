"""The index of a job's benchmarks, made again only if they have changed, and its step."""

import unicodedata
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import bytes_of
from textprep.config.records import SelectingJob
from textprep.dataset.manifest import BenchmarkRecord
from textprep.engine.cache.blocks import (
    Block,
    BlockData,
    StoredTable,
    read_column,
    read_table,
    write_blocks,
)
from textprep.engine.cache.folder import KEPT, Cache
from textprep.engine.cache.repair import lacking_files
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, UsageError
from textprep.hashing import checksum, key_of
from textprep.pipeline.benchmarks.naming import Benchmark, in_benchmark
from textprep.selection.leaks import LEAKS, Contaminated
from textprep.steps.steps import Result, Step, Texts

VERSION = 2, unicodedata.unidata_version  # raise it when the same texts would give other finds


class Prepared(Struct):
    records: list[BenchmarkRecord]  # with nothing found yet
    identity: str  # of the index, which holds no name
    # Neither is stored in a dry run.
    index: Block | None = None  # its table has the `item` of each text
    places: StoredTable | None = None

    @property
    def filter(self) -> Contaminated:
        assert self.places
        files = [file.path for record in self.records for file in record.inputs]
        return Contaminated(files, self.places)


def prepared(space: Workspace, job: SelectingJob, benchmarks: list[Benchmark]) -> Prepared:
    key = key_of("benchmarks", VERSION, benchmarks, job.decontaminate_field)
    is_trusted = all(file.stamp and file.settled for one in benchmarks for file in one.files)
    known = space.memo.get(key, Prepared) if is_trusted and not space.recheck else None
    if known and not lacking_files(space.cache, known):
        return known
    space.executor.progress.start("Reading benchmarks", 0)
    made = _indexed(None if job.dry_run else space.cache, benchmarks, job.decontaminate_field)
    if not job.dry_run:
        # What cannot be trusted is noted too, for `gc --keep-current`.
        space.memo.put(key if is_trusted else made.identity, made)
    return made


def _indexed(cache: Cache | None, benchmarks: list[Benchmark], fields: tuple[str, ...]) -> Prepared:
    # Imported here, so that an unchanged refresh does not load Numba.
    from textprep.pipeline.benchmarks.items import Items
    from textprep.steps.decontamination.index import index_of

    items, inputs, edges = Items(fields, benchmarks), [], [0]
    for benchmark in benchmarks:
        with in_benchmark(benchmark.name):
            inputs.append(items.add(benchmark))
        edges.append(len(items.records))
    if items.unseen_fields:
        raise UsageError(
            f"No benchmark has a text in --decontaminate-field {items.unseen_fields[0]!r}. "
            "Correct the name, or leave it out."
        )
    index, of_texts = index_of(*items.take_texts()), np.asarray(items.of_texts)

    is_judged = np.zeros(edges[-1], np.bool_)
    is_judged[of_texts[index.weights > 0]] = True
    records = []
    for benchmark, own, (start, end) in zip(benchmarks, inputs, pairwise(edges), strict=True):
        if not (judged := int(is_judged[start:end].sum())):
            raise _all_too_short(benchmark.name, end - start)
        too_short = end - start - judged
        records.append(
            BenchmarkRecord(benchmark.name, end - start, too_short, own, benchmark.origin)
        )

    identity = key_of(VERSION, [checksum([bytes_of(own)]) for own in (*index, of_texts)])
    if cache is None:
        return Prepared(records, identity)
    columns = {name: [values] for name, values in index._asdict().items()}
    places = pa.table({"file": np.asarray(items.files), "record": np.asarray(items.records)})
    blocks = [BlockData(pa.table({"item": of_texts}), columns), BlockData(places, {})]
    stored_index, stored_places = write_blocks(cache, KEPT, blocks)
    return Prepared(records, identity, stored_index, stored_places.table)


def _all_too_short(name: str, count: int) -> DataError:
    return DataError(
        f"None of the {count:,} items of the benchmark {name!r} can be looked for. An item needs a "
        "question of about eight words, or another text of about twelve. Check "
        "--decontaminate and --decontaminate-field."
    )


class FindLeaks(Step):
    name, in_kernels, bytes_per_second = LEAKS, True, 200e6
    reads_instructions = True

    def __init__(self, cache: Cache, benchmarks: Prepared) -> None:
        self.cache, self.index = cache, benchmarks.index
        self.identity = LEAKS, benchmarks.identity

    def load(self) -> Any:
        from textprep.steps.decontamination.index import Index

        assert self.index
        arrays = {name: read_column(self.cache, own) for name, own in self.index.columns.items()}
        return Index(**arrays), read_table(self.cache, self.index.table)["item"].to_numpy()

    def run(self, texts: Texts, loaded: Any) -> Result:
        from textprep.steps.decontamination.scanning import finds_in

        index, item_of_text = loaded
        documents, found, coverages = finds_in(texts.joined, index)
        order = np.lexsort((found, -coverages, documents))
        offsets = documents.searchsorted(np.arange(len(texts.each) + 1)).astype(np.int32)
        fullest = np.zeros(len(texts.each))
        np.maximum.at(fullest, documents, coverages)
        items = pa.ListArray.from_arrays(offsets, item_of_text[found[order]])
        return Result(texts, {"items": items, "coverage": fullest})
