"""What the reading stage found, as a manifest records it: inputs, ledger and rejections."""

from collections.abc import Iterable
from itertools import groupby

import orjson

from textprep.cache.blocks import Damaged
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input
from textprep.errors import DataError
from textprep.pipeline.reading import ReadingStage, read_rejections
from textprep.sources.units import InputFile


def inputs_of(stage: ReadingStage) -> list[Input]:
    return as_inputs(
        (part.file, digest)
        for unit, segment in stage
        for part, digest in zip(unit.parts, segment.hashes, strict=True)
    )


def as_inputs(hashed: Iterable[tuple[InputFile, str]]) -> list[Input]:
    return [
        Input(file.name, file.size, [digest for _, digest in parts])
        for file, parts in groupby(hashed, key=lambda pair: pair[0])
    ]


def reading_ledger(stage: ReadingStage) -> Ledger:
    ledger, rejected_files = Ledger(), set()
    for unit, segment in stage:
        tally = segment.tally
        ledger.documents.read += tally.records
        ledger.drop("empty", tally.empty)
        ledger.drop("rejected", tally.rejected_records)
        ledger.text_bytes += tally.text_bytes
        ledger.replaced_surrogates += tally.surrogates
        rejected_files |= {unit.parts[index].file.name for index in tally.rejected_parts}
    ledger.rejected_files = len(rejected_files)
    return ledger


def rejection_lines(stage: ReadingStage) -> list[bytes]:
    """One JSON line for each rejected record or file. Fails if there are too many."""
    lines: list[bytes] = []
    for unit, segment, bases in stage.origins():
        rejections = read_rejections(stage.work.cache, segment)
        if rejections is None:
            raise Damaged(str(segment.rejections))
        entries = (
            {
                "file": unit.parts[rejection.part].file.name,
                "record": rejection.record and bases[rejection.part] + rejection.record,
                "reason": rejection.reason,
            }
            for rejection in rejections
        )
        if text := b"".join(orjson.dumps(e, option=orjson.OPT_APPEND_NEWLINE) for e in entries):
            lines.append(text)
    if lines:
        _check_share(stage, lines[0])
    return lines


def _check_share(stage: ReadingStage, first_lines: bytes) -> None:
    def total(counts: Iterable[int]) -> int:
        return max(sum(counts), 1)

    # A rejected file's records are unknown, so it counts by its bytes.
    lost_parts = (unit.parts[index] for unit, s in stage for index in s.tally.rejected_parts)
    by_bytes = sum(part.end - part.start for part in lost_parts) / total(u.size for u, _ in stage)
    by_records = sum(s.tally.rejected_records for _, s in stage) / total(
        s.tally.records for _, s in stage
    )
    share, most = by_bytes + (1 - by_bytes) * by_records, stage.work.reading.max_rejected
    if share > most:
        first = orjson.loads(first_lines.partition(b"\n")[0])
        place = first["file"] + (f", record {first['record']}" if first["record"] else "")
        raise DataError(
            f"{share:.1%} of the input was rejected, above the limit of {most:.1%}. The first: "
            f"{place}: {first['reason']}. Mend the input, or raise --max-rejected."
        )
