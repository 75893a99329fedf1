"""What the reading stage found, as a manifest records it: inputs, ledger and rejections."""

from collections.abc import Iterable
from itertools import groupby
from typing import NamedTuple

import orjson

from textprep.cleaning.masking import masked_cause
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input
from textprep.engine.cache.blocks import read_table
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.repair import reporting_all_misses
from textprep.errors import DataError
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.readers.units import Unit
from textprep.redaction import escaped


class Account(NamedTuple):
    inputs: list[Input]
    ledger: Ledger
    rejections: list[bytes]  # JSON Lines, with a line for each rejected record or file


def account_of(reading: ReadingStage) -> Account:
    """Fails if too much of a file set was rejected."""
    rejections = []
    with reporting_all_misses([unit.receipt.rejections for unit in reading.units]):
        for file_set in reading.file_sets:
            if lines := _rejection_lines(reading.space.cache, file_set):
                _check_rejected_share(file_set, lines[0])
                rejections += lines
    return Account(inputs_of(reading), _ledger_of(reading), rejections)


def inputs_of(reading: ReadingStage) -> list[Input]:
    return as_inputs((read.unit, read.receipt.hashes) for read in reading.units)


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


def _ledger_of(reading: ReadingStage) -> Ledger:
    ledger, rejected_files = Ledger(), set()
    for read in reading.units:
        tally = read.receipt.tally
        ledger.documents.read += tally.records
        for reason, count in tally.dropped.items():
            ledger.drop(reason, count)
        ledger.drop("rejected", tally.rejected_records)
        if truncated := read.receipt.encoding.truncated_documents:
            ledger.drop("truncated", tokens=read.receipt.encoding.truncated_tokens)
            ledger.documents.truncated = (ledger.documents.truncated or 0) + truncated
        ledger.text_bytes += tally.text_bytes
        ledger.replaced_surrogates += tally.surrogates
        rejected_files |= {read.unit.ranges[file].file for file in tally.rejected_files}
    ledger.rejected_files = len(rejected_files)
    return ledger


def _rejection_lines(cache: Cache, file_set: FileSet) -> list[bytes]:
    """The lines of each unit that has any."""
    by_unit, shown = [], masked_cause if "pii" in file_set.work.reading.clean else str
    for unit, receipt, lines_before, *_ in file_set.placed_units():
        if not receipt.rejections:
            continue
        entries = (
            {
                "file": unit.ranges[row["file"]].file.name,
                "record": row["record"] and lines_before[row["file"]] + row["record"],
                "reason": shown(row["reason"]),
            }
            for row in read_table(cache, receipt.rejections).to_pylist()
        )
        by_unit.append(b"".join(orjson.dumps(entry) + b"\n" for entry in entries))
    return by_unit


def _check_rejected_share(file_set: FileSet, first_lines: bytes) -> None:
    all_bytes = lost_bytes = lost_records = 0
    for read in file_set.units:
        tally = read.receipt.tally
        all_bytes += read.unit.size
        # A rejected file's records are unknown, so it counts by its bytes.
        lost_bytes += sum(read.unit.ranges[file].size for file in tally.rejected_files)
        lost_records += tally.rejected_records
    by_bytes = lost_bytes / max(all_bytes, 1)
    share = by_bytes + (1 - by_bytes) * (lost_records / max(file_set.records, 1))
    most = file_set.work.reading.max_rejected
    if share > most:
        first = orjson.loads(first_lines.partition(b"\n")[0])
        place = escaped(first["file"]) + (f", record {first['record']}" if first["record"] else "")
        raise DataError(
            f"{share:.1%} of the input was rejected, above the limit of {most:.1%}. The first: "
            f"{place}: {first['reason']}. Mend the input, or raise --max-rejected."
        )
