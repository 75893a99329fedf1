"""`--dry-run`: what a run would find and reuse. It hashes what a run would, and writes nothing."""

from typing import NamedTuple

from textprep import storage
from textprep.cache.folder import KEPT
from textprep.dataset.manifest import Input
from textprep.pipeline.accounting import as_inputs
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.unit_work import UnitTask
from textprep.sources.unit_reader import UnitReader


class Forecast(NamedTuple):
    inputs: list[Input]
    units_to_make: int
    units_reused: int
    executor: str


def forecast(reading: ReadingStage, inputs_before: list[Input]) -> Forecast:
    # With no earlier version to compare and no cache to look in, hashes would tell nothing.
    is_worth_hashing = inputs_before or storage.status(reading.space.cache.path(KEPT))
    hashed, to_make = [], []
    for index, file_set in enumerate(reading.file_sets):
        left = reading.limit
        for number, unit in enumerate(file_set.planned):
            task = UnitTask(index, number, unit, left)
            receipt = reading.remembered(task)
            hashes = receipt.hashes if receipt else [""] * len(unit.ranges)
            if not receipt and is_worth_hashing:
                reader = UnitReader(unit, file_set.work.reading, left)
                receipt = file_set.work.cached(reader)
                hashes = [file.content_hash for file in reader.files]
            hashed.append((unit, hashes))
            if not receipt:
                to_make.append(task)
            elif left:
                left -= receipt.tally.records
                if not left:
                    break
    uses_ray = reading.space.executor.would_use_ray(reading.seconds_for(to_make))
    reused = len(hashed) - len(to_make)
    return Forecast(as_inputs(hashed), len(to_make), reused, "ray" if uses_ray else "inline")
