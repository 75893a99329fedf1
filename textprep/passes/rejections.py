"""The records and files that `--on-error skip` has passed over, and the limit on their share."""

from collections.abc import Iterator, Sequence
from math import inf
from typing import Any

import orjson

from textprep.cleaning import mask_cause
from textprep.engine.cache import Cache, StoredTable, read_table, reporting_all_misses
from textprep.errors import DataError
from textprep.passes.reading import FileSet, FinishedUnit, with_their_blocks
from textprep.passes.sources import Source
from textprep.redaction import escaped
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import REJECTED
from textprep.steps.base import masks_of


def list_rejections(
    cache: Cache,
    source: Source[Any],
    file_sets: list[FileSet],
    blocks_by_pass: list[Sequence[CorpusBlock]],
) -> list[bytes]:
    """As JSON Lines. Fails if too much of a file set was rejected."""
    rejections, blocks = [], list(map(iter, blocks_by_pass))
    for file_set in file_sets:
        # A filter may reject a document too.
        by_pass = map(with_their_blocks, file_set.passes, blocks)
        tables = [
            (of_unit[0][0], found)
            for of_unit in zip(*by_pass, strict=True)
            if (found := [table for pair in of_unit for table in _rejection_tables(*pair)])
        ]
        with reporting_all_misses([found for _, found in tables]):
            rejections += _list_lines(cache, source, file_set, tables)
    return rejections


def _rejection_tables(done: FinishedUnit, blocks: list[CorpusBlock]) -> Iterator[StoredTable]:
    lists = (dropped for block in blocks for dropped in block.drop_lists)
    by_filters = (dropped.details for dropped in lists if dropped.reason == REJECTED)
    return filter(None, [done.encoded.rejections, *by_filters])


def _list_lines(
    cache: Cache,
    source: Source[Any],
    file_set: FileSet,
    tables: list[tuple[FinishedUnit, list[StoredTable]]],
) -> list[bytes]:
    """The lines of each unit that has any."""
    shown = mask_cause if masks_of(source.steps) else str
    by_unit, lost_records, lost_bytes = [], 0, 0
    for done, of_unit in tables:
        rows = [row for table in of_unit for row in read_table(cache, table).to_pylist()]
        rows.sort(key=lambda row: (row["file"], row["record"] or inf))
        entries: list[dict[str, Any]] = []
        for row in rows:
            file_range, record = done.unit.ranges[row["file"]], row["record"]
            # A rejected file's records are unknown, so it counts by its bytes.
            lost_records += bool(record)
            lost_bytes += 0 if record else file_range.size
            entry = {"file": file_range.file.name, "record": record and done.lines_before + record}
            entries.append(entry | {"reason": shown(row["reason"])})
        by_unit.append(b"".join(orjson.dumps(entry) + b"\n" for entry in entries))
    if not by_unit:
        return []

    by_bytes = lost_bytes / max(sum(done.unit.size for done in file_set.units), 1)
    share = by_bytes + (1 - by_bytes) * (lost_records / max(file_set.records, 1))
    if share > (most := source.job.max_rejected):
        first = orjson.loads(by_unit[0].partition(b"\n")[0])
        place = escaped(first["file"]) + (f", record {first['record']}" if first["record"] else "")
        raise DataError(
            f"{share:.1%} of the input was rejected, above the limit of {most:.1%}. The first: "
            f"{place}: {first['reason']}. Mend the input, or raise --max-rejected."
        )
    return by_unit
