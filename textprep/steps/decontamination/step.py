"""`decontaminate`: drops the training documents that hold an item of a benchmark.

Its measures are the `items` that a document holds, the fullest first, and how much it holds of that
one, its `coverage`. Items are numbered through all of the step's benchmarks.
"""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, bytes_of, offsets_of
from textprep.dataset.manifest import BenchmarkRecord
from textprep.engine.cache import (
    KEPT,
    Block,
    BlockData,
    Cache,
    StoredTable,
    lacking_files,
    read_column,
    read_table,
    write_blocks,
)
from textprep.engine.context import Context, Stage
from textprep.errors import DataError, UsageError
from textprep.hashing import checksum, key_of
from textprep.readers.units import InputFile
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.filters import Filter
from textprep.selection.measures import AnyMeasure, Column
from textprep.sequences import SpilledList
from textprep.steps.base import Step, StepResult, StepSettings, Surroundings, Texts
from textprep.steps.decontamination.benchmarks import Benchmark, in_benchmark, list_benchmarks

VERSION = 2, unicodedata.unidata_version  # raise it when the same texts would give other finds


class StoredIndex(Struct):
    records: list[BenchmarkRecord]  # with nothing found yet
    identity: str  # it holds no name
    # Neither is stored in a dry run.
    block: Block | None = None  # its table has the `item` of each text
    places: StoredTable | None = None  # each item's `file`, by number, and `record`


class Decontaminate(Step):
    usual_reason = "contaminated"
    is_shared = in_kernels = reads_instructions = True
    paths: list[str]  # its benchmarks, as they were typed
    index: StoredIndex

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        if "train" not in around.splits:
            raise UsageError("--decontaminate drops documents from train. Set --split train.")
        assert around.list_files
        others = [step for step in around.all_so_far if isinstance(step, Decontaminate)]
        earlier = [path for step in others for path in step.paths]
        self.paths = [given for given in settings.decontaminate if isinstance(given, str)]
        self.benchmarks = list_benchmarks(settings.decontaminate, earlier, around.list_files)
        self.fields = settings.decontaminate_field
        self.max_too_short = 1 if around.adds_to_dataset else settings.max_too_short
        names = [benchmark.name for benchmark in self.benchmarks]
        self.recorded = {"decontaminate": names, "decontaminate_field": list(self.fields)}

    @property
    def files(self) -> dict[str, InputFile]:
        """By their names in the manifest."""
        return {b.name_of(file): file for b in self.benchmarks for file in b.files}

    def prepare(self, ctx: Context) -> None:
        """Reads the benchmarks, if they have changed."""
        key = key_of("benchmarks", VERSION, self.benchmarks, self.fields)
        is_trusted = all(file.is_trusted for file in self.files.values())
        index = ctx.recall(key, StoredIndex) if is_trusted else None
        if not index or lacking_files(ctx.cache, index):
            ctx.progress.start("Reading benchmarks", 0)
            cache = None if ctx.job.dry_run else ctx.cache
            index = _make_index(cache, self.benchmarks, self.fields)
            # What cannot be trusted is noted too, for `gc --keep-current`.
            ctx.remember(key if is_trusted else index.identity, index)
        self.cache, self.index, self.identity = ctx.cache, index, ("benchmarks", index.identity)
        for record in index.records:
            if record.too_short / record.items > self.max_too_short:
                raise DataError(
                    f"{record.too_short:,} of the {record.items:,} items of the benchmark "
                    f"{record.name!r} are too short to tell from ordinary text, so documents that "
                    "hold them would stay. If that is all right, pass --max-too-short "
                    f"{math.ceil(100 * record.too_short / record.items) / 100}."
                )

    def load(self) -> Any:
        from textprep.steps.decontamination.index import BenchmarkIndex

        stored = self.index.block
        assert stored
        arrays = {name: read_column(self.cache, stored.columns[name]) for name in stored.columns}
        return BenchmarkIndex(**arrays), read_table(self.cache, stored.table)["item"].to_numpy()

    def run(self, texts: Texts, loaded: Any) -> StepResult:
        from textprep.steps.decontamination.index import find_texts

        index, item_of_text = loaded
        documents, found, coverages = find_texts(texts.joined, index)
        order = np.lexsort((found, -coverages, documents))
        offsets = documents.searchsorted(np.arange(len(texts.each) + 1)).astype(np.int32)
        fullest = np.zeros(len(texts.each))
        np.maximum.at(fullest, documents, coverages)
        items = pa.ListArray.from_arrays(offsets, item_of_text[found[order]])
        return StepResult(texts, {"items": items, "coverage": fullest})

    def filters(self) -> Sequence[Filter]:
        files = [file.path for record in self.index.records for file in record.inputs]
        places = self.index.places
        return [Contaminated(reason=self.reason, step=self.slot, files=files, places=places)]

    @property
    def field(self) -> AnyMeasure:
        return Column(self.slot, "coverage")

    def count_finds(self, ctx: Context, blocks: Iterable[CorpusBlock]) -> list[BenchmarkRecord]:
        """The driver holds a flag for each item. A document may count for several benchmarks."""
        lists = (found for block in blocks for found in block.drop_lists if found.step == self.slot)
        tables = SpilledList(StoredTable, (found.details for found in lists if found.details))
        records = self.index.records
        edges = offsets_of([record.items for record in records])
        first_items = edges[:-1].tolist()
        stage = Stage(
            "Counting benchmark items",
            count_finds_in_block,
            (ctx.cache, first_items),
            tables,
            size=lambda table: table.bytes,
            key=lambda table: key_of("finds", table.checksum, first_items),
        )
        is_found, documents = np.zeros(edges[-1], np.bool_), np.zeros(len(records), np.int64)
        for items, holders in ctx.map(stage):
            is_found[items] = True
            documents += holders
        flags = np.split(is_found, edges[1:-1])
        return [
            record.with_finds(np.flatnonzero(found).tolist(), count)
            for record, found, count in zip(records, flags, documents.tolist(), strict=True)
        ]


class Contaminated(Filter, frozen=True, kw_only=True):
    files: list[str]  # of all benchmarks
    places: StoredTable | None

    def drops(self, documents: BlockDocuments) -> Array:
        holds_item: Array = documents.measures(self.step)["coverage"].to_numpy() > 0
        return holds_item & (documents.block.split == "train")

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        assert self.places
        measures = documents.measures(self.step).take(numbers)
        items = measures["items"].combine_chunks()
        fullest = items.values.take(items.offsets[:-1])
        places = read_table(documents.cache, self.places).take(fullest)
        return {
            "value": measures["coverage"],
            "benchmark_file": pa.DictionaryArray.from_arrays(places["file"].to_numpy(), self.files),
            "benchmark_record": places["record"],
            "items": items,  # for `count_finds` alone
        }


def count_finds_in_block(
    shared: tuple[Cache, list[int]], details: StoredTable
) -> tuple[list[int], list[int]]:
    """The items that its documents hold, and for each benchmark how many documents hold one."""
    cache, first_items = shared
    lists = read_table(cache, details)["items"].combine_chunks()
    items, holders = lists.flatten().to_numpy(), lists.value_parent_indices().to_numpy()
    benchmarks = np.searchsorted(first_items, items, "right") - 1
    documents = [len(np.unique(holders[benchmarks == n])) for n in range(len(first_items))]
    return np.unique(items).tolist(), documents


def _make_index(
    cache: Cache | None, benchmarks: list[Benchmark], fields: tuple[str, ...]
) -> StoredIndex:
    # Imported here, so that an unchanged refresh does not load Numba.
    from textprep.steps.decontamination.index import build_index
    from textprep.steps.decontamination.texts import BenchmarkTexts

    items, inputs, edges = BenchmarkTexts(fields, benchmarks), [], [0]
    for benchmark in benchmarks:
        with in_benchmark(benchmark.name):
            inputs.append(items.add(benchmark))
        edges.append(len(items.records))
    if items.unseen_fields:
        raise UsageError(
            f"No benchmark has a text in --decontaminate-field {items.unseen_fields[0]!r}. "
            "Correct the name, or leave it out."
        )
    index, of_texts = build_index(*items.take_texts()), np.asarray(items.of_texts)

    is_judged = np.zeros(edges[-1], np.bool_)
    is_judged[of_texts[index.weights > 0]] = True
    records = []
    for benchmark, files, (start, end) in zip(benchmarks, inputs, pairwise(edges), strict=True):
        if not (judged := int(is_judged[start:end].sum())):
            raise _all_too_short(benchmark.name, end - start)
        too_short = end - start - judged
        records.append(
            BenchmarkRecord(benchmark.name, end - start, too_short, files, benchmark.origin)
        )

    identity = key_of(VERSION, [checksum([bytes_of(array)]) for array in (*index, of_texts)])
    if cache is None:
        return StoredIndex(records, identity)
    columns = {name: [values] for name, values in index._asdict().items()}
    places = pa.table({"file": np.asarray(items.files), "record": np.asarray(items.records)})
    blocks = [BlockData(pa.table({"item": of_texts}), columns), BlockData(places, {})]
    stored_index, stored_places = write_blocks(cache, KEPT, blocks)
    return StoredIndex(records, identity, stored_index, stored_places.table)


def _all_too_short(name: str, count: int) -> DataError:
    return DataError(
        f"None of the {count:,} items of the benchmark {name!r} can be looked for. An item needs a "
        "question of about eight words, or another text of about twelve. Check "
        "--decontaminate and --decontaminate-field."
    )
