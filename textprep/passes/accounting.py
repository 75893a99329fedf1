"""What the passes have read, as a manifest records it: inputs, ledger and rejections."""

from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from math import inf
from typing import Any, NamedTuple

import orjson

from textprep.cleaning import mask_cause
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input
from textprep.engine.cache.blocks import StoredTable, read_table
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.repair import reporting_all_misses
from textprep.errors import DataError
from textprep.passes.reading import FileSet, FinishedUnit, with_their_blocks
from textprep.passes.run import CorpusRun, SourceRun
from textprep.readers.units import Unit
from textprep.redaction import escaped
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import REJECTED
from textprep.steps.base import masks_pii


class Account(NamedTuple):
    inputs: list[Input]
    ledger: Ledger  # all but what became of the last passes' blocks
    rejections: list[bytes]  # JSON Lines, with a line for each rejected record or file


def account_for(run: CorpusRun) -> Account:
    """Fails if too much of a file set was rejected."""
    rejections = []
    for source in run.sources:
        blocks = list(map(iter, source.blocks))
        for file_set in source.file_sets:
            # A filter may reject a document too.
            by_pass = map(with_their_blocks, file_set.passes, blocks)
            tables = [
                (of_unit[0][0], found)
                for of_unit in zip(*by_pass, strict=True)
                if (found := [table for pair in of_unit for table in _rejection_tables(*pair)])
            ]
            with reporting_all_misses([found for _, found in tables]):
                rejections += _list_rejections(run.ctx.cache, source, file_set, tables)
    first_pass = chain.from_iterable(file_set.passes[0] for file_set in run.file_sets)
    inputs = as_inputs((done.unit, done.encoded.hashes) for done in first_pass)
    return Account(inputs, _ledger_of(run), rejections)


def as_inputs(hashed_units: Iterable[tuple[Unit, list[str]]]) -> list[Input]:
    """Each unit comes with a hash for each of its ranges."""
    hashed_files = (
        (file_range.file, digest)
        for unit, hashes in hashed_units
        for file_range, digest in zip(unit.ranges, hashes, strict=True)
    )
    return [
        Input(file.name, file.size, [digest for _, digest in pairs])
        for file, pairs in groupby(hashed_files, key=lambda pair: pair[0])
    ]


def _ledger_of(run: CorpusRun) -> Ledger:
    ledger, rejected_files = Ledger(), set()
    for source in run.sources:
        for reason, count in source.early_drops().items():
            ledger.drop(reason, count)
    for file_set in run.file_sets:
        ledger.documents.read += file_set.records
        ledger.text_bytes += file_set.text_bytes
        for done in chain.from_iterable(file_set.passes):
            tally, notes = done.encoded.tally, done.encoded.notes
            if truncated := notes.truncated_documents:
                ledger.drop("truncated", tokens=notes.truncated_tokens)
                ledger.documents.truncated = (ledger.documents.truncated or 0) + truncated
            ledger.replaced_surrogates += tally.surrogates
            rejected_files |= {done.unit.ranges[file].file for file in tally.rejected_files}
    ledger.rejected_files = len(rejected_files)
    return ledger


def _rejection_tables(done: FinishedUnit, blocks: list[CorpusBlock]) -> Iterator[StoredTable]:
    lists = (dropped for block in blocks for dropped in block.drop_lists)
    by_filters = (dropped.details for dropped in lists if dropped.reason == REJECTED)
    return filter(None, [done.encoded.rejections, *by_filters])


def _list_rejections(
    cache: Cache,
    source: SourceRun,
    file_set: FileSet,
    tables: list[tuple[FinishedUnit, list[StoredTable]]],
) -> list[bytes]:
    """The lines of each unit that has any."""
    shown = mask_cause if masks_pii(source.source.steps) else str
    by_unit, lost_records, lost_bytes = [], 0, 0
    for done, of_unit in tables:
        rows = [row for table in of_unit for row in read_table(cache, table).to_pylist()]
        rows.sort(key=lambda row: (row["file"], row["record"] or inf))
        entries: list[dict[str, Any]] = []
        for row in rows:
            file_range, record = done.unit.ranges[row["file"]], row["record"]
            # A rejected file's records are unknown, so it counts by its bytes.
            lost_records, lost_bytes = (
                lost_records + bool(record),
                lost_bytes + (0 if record else file_range.size),
            )
            entry = {"file": file_range.file.name, "record": record and done.lines_before + record}
            entries.append(entry | {"reason": shown(row["reason"])})
        by_unit.append(b"".join(orjson.dumps(entry) + b"\n" for entry in entries))
    if not by_unit:
        return []

    by_bytes = lost_bytes / max(sum(done.unit.size for done in file_set.units), 1)
    share = by_bytes + (1 - by_bytes) * (lost_records / max(file_set.records, 1))
    if share > (most := source.source.job.max_rejected):
        first = orjson.loads(by_unit[0].partition(b"\n")[0])
        place = escaped(first["file"]) + (f", record {first['record']}" if first["record"] else "")
        raise DataError(
            f"{share:.1%} of the input was rejected, above the limit of {most:.1%}. The first: "
            f"{place}: {first['reason']}. Mend the input, or raise --max-rejected."
        )
    return by_unit
