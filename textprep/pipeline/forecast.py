"""`--dry-run`: what a run would find and reuse. It writes nothing.

It hashes what a run would, and tries the reading settings on the first records of a few files.
"""

import posixpath
from typing import NamedTuple

from textprep import storage
from textprep.dataset.manifest import Input
from textprep.engine.cache.folder import KEPT
from textprep.pipeline.accounting import as_inputs
from textprep.pipeline.input_warnings import Read
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.unit_task import Outcome, UnitTask
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import FileRange, Unit

MOST_FILES_TRIED, RECORDS_TRIED = 8, 100


class Forecast(NamedTuple):
    inputs: list[Input]
    units_to_make: int
    units_to_measure: int
    units_reused: int
    executor: str
    reads: list[Read]  # what is known of the input


def forecast(reading: ReadingStage, inputs_before: list[Input]) -> Forecast:
    # With no earlier version to compare and no cache to look in, hashes would tell nothing.
    is_worth_hashing = inputs_before or storage.status(reading.space.cache.path(KEPT))
    hashed, to_make, to_measure, reads = [], [], [], []
    for index, file_set in enumerate(reading.file_sets):
        left, work = reading.limit, file_set.work
        for number, unit in enumerate(file_set.planned):
            task = UnitTask(index, number, unit, left)
            known = reading.remembered(task)
            hashes = known.receipt.hashes if known else [""] * len(unit.ranges)
            if is_worth_hashing and (not known or work.unmeasured(known.receipt, known.measures)):
                reader = UnitReader(unit, work.reading, left)
                receipt = work.cached(reader)
                known = Outcome(receipt, work.cached_measures(reader)) if receipt else None
                hashes = [file.content_hash for file in reader.files]
            hashed.append((unit, hashes))
            if work.unmeasured(known.receipt, known.measures) if known else work.measure_keys:
                to_measure.append(task)
            if not known:
                to_make.append(task)
                continue
            reads.append(Read(index, unit, known.receipt.tally))
            if left:
                left -= known.receipt.tally.records
                if not left:
                    break
    uses_ray = reading.space.executor.would_use_ray(reading.seconds_for(to_make or to_measure))
    reused = len(hashed) - len(to_make)
    for index, file_set in enumerate(reading.file_sets):
        due = [task for task in to_make if task.file_set == index]
        reads += _first_records(file_set, due, reading.space.warnings)
    executor = "ray" if uses_ray else "inline"
    return Forecast(as_inputs(hashed), len(to_make), len(to_measure), reused, executor, reads)


def _first_records(file_set: FileSet, due: list[UnitTask], warnings: list[str]) -> list[Read]:
    """Raises what a run would raise at once. One file of each suffix stands for the others."""
    examples: dict[str, FileRange] = {}
    for task in due:
        for file_range in task.unit.ranges:
            if not file_range.start:
                examples.setdefault(posixpath.splitext(file_range.file.name)[1], file_range)
        if task.limit:  # a run might never reach the files that follow
            examples = dict(list(examples.items())[:1])
            break
    work, reads = file_set.work, []
    for file_range in list(examples.values())[:MOST_FILES_TRIED]:
        limit = min(due[0].limit or RECORDS_TRIED, RECORDS_TRIED)
        reader = UnitReader(Unit([file_range]), work.reading, limit)
        reader.attempt(work.try_on)
        reads.append(Read(due[0].file_set, Unit([file_range]), reader.tally))
        if reader.rejections and reader.tally.records == reader.tally.rejected_records:
            place = reader.files[0].place((first := reader.rejections[0]).record)
            warnings.append(f"No record was read at the start of {place}: {first.reason}.")
    return reads
