"""`--dry-run`: what a run would find and reuse. It hashes what a run would, and writes nothing."""

from textprep import storage
from textprep.dataset.manifest import Input
from textprep.execution.executor import Executor
from textprep.pipeline.accounting import as_inputs
from textprep.pipeline.reading import SEGMENTS, ReadingStage, UnitJob
from textprep.pipeline.summary import Changes, Summary
from textprep.sources.unit_reader import UnitReader
from textprep.sources.units import InputFile


def forecast(
    stages: list[ReadingStage],
    before: list[Input],
    executor: Executor,
    summary: Summary,
) -> int:
    """Fills in `summary`, and returns the number of units that would be worked on."""
    hashed: list[tuple[InputFile, str]] = []
    seconds = []
    for stage in stages:
        worth_hashing = before or storage.status(f"{stage.work.cache}/{SEGMENTS}")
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
                continue
            summary.units_reused += 1
            if left and not (left := left - segment.tally.records):
                break
        seconds += stage.seconds_for(pending, executor) if pending else []
    summary.changes = Changes.between(before, as_inputs(hashed))
    summary.executor = "ray" if executor.would_use_ray(seconds) else "inline"
    return len(seconds)
