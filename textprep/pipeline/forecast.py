"""`--dry-run`: what a run would find and reuse. It hashes what a run would, and writes nothing."""

from itertools import groupby

from textprep import storage
from textprep.pipeline.executor import Executor
from textprep.pipeline.reading import SEGMENTS, ReadingStage, UnitJob
from textprep.shards.manifest import Input
from textprep.sources.unit_reader import UnitReader
from textprep.sources.units import InputFile


def forecast(
    stage: ReadingStage, has_previous: bool, executor: Executor
) -> tuple[list[Input], list[float]]:
    """The inputs, and a time for each unit that would be worked on."""
    worth_hashing = has_previous or storage.status(f"{stage.work.cache}/{SEGMENTS}")
    hashed: list[tuple[InputFile, str]] = []
    pending, left = [], stage.limit
    for unit in stage.units:
        job = UnitJob(unit, left, redo=False)
        segment = stage.remembered(job)
        hashes = segment.hashes if segment else [""] * len(unit.parts)
        if not segment and worth_hashing:
            reader = UnitReader(unit, stage.work.reading, left)
            segment, hashes = stage.work.cached(reader), [p.content_hash for p in reader.parts]
        hashed += zip((part.file for part in unit.parts), hashes, strict=True)
        if not segment:
            pending.append(job)
        elif left and not (left := left - segment.tally.records):
            break
    inputs = [
        Input(file.name, file.size, [digest for _, digest in parts])
        for file, parts in groupby(hashed, key=lambda pair: pair[0])
    ]
    return inputs, stage.seconds_for(pending, executor) if pending else []
