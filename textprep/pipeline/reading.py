"""The first stage of every job: a task for each unit, skipped where its result is known.

The memo maps a file's status to its receipt, which spares reading an unchanged file only to learn
that it is unchanged.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import asdict, replace

from textprep.engine.cache.measures import Measured
from textprep.engine.cache.repair import Result, repairing, stored_in
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.pipeline.plan import plan_units
from textprep.pipeline.unit_task import Outcome, UnitTask, process_unit
from textprep.pipeline.unit_work import Receipt, UnitWork
from textprep.readers.compression import SUFFIXES
from textprep.readers.units import InputFile, Unit
from textprep.sequences import SpilledList

USUAL_COMPRESSION = 4
SECONDS_PER_FILE = 0.0003


class FinishedUnit(Struct, array_like=True):
    task: UnitTask
    receipt: Receipt
    measures: dict[str, Measured]  # by step
    is_new: bool  # whether this run made the receipt
    is_measured_anew: bool

    @property
    def unit(self) -> Unit:
        return self.task.unit


class PlacedUnit(NamedTuple):
    """A unit with what only the units before it can tell."""

    unit: Unit
    receipt: Receipt
    lines_before: list[int]  # for each of its files, the lines or rows that earlier units read
    records_before: int  # how many records of the file set come before it
    measures: dict[str, Measured]


def placed(units: Iterable[FinishedUnit]) -> Iterator[PlacedUnit]:
    """Those of one file set, in order from its first."""
    lines = records = 0
    for read in units:
        # Only a unit that starts inside a file has lines before it: the last unit's.
        lines_before = [lines if file_range.start else 0 for file_range in read.unit.ranges]
        yield PlacedUnit(read.unit, read.receipt, lines_before, records, read.measures)
        lines = lines_before[-1] + read.receipt.tally.lines[-1]
        records += read.receipt.tally.records


class FileSet:
    """The files of one split, or of one source of a mix, and what is done with their records."""

    def __init__(self, name: str, files: list[InputFile], work: UnitWork) -> None:
        self.name, self.work = name, work
        self.planned = plan_units(files, work.reading)
        self.units = SpilledList(FinishedUnit)  # by number; `--limit` leaves the last ones out
        self.records = self.tokens = self.text_bytes = 0  # in those units

    def add(self, unit: FinishedUnit) -> None:
        self.units[unit.task.number] = unit
        if not unit.task.redo:  # else it was made again, with the same records
            self.records += unit.receipt.tally.records
            self.tokens += sum(block.size.tokens for block in unit.receipt.blocks)
            self.tokens += unit.receipt.encoding.truncated_tokens
            self.text_bytes += unit.receipt.tally.text_bytes

    def placed_units(self) -> Iterator[PlacedUnit]:
        return placed(self.units)


class ReadingStage:
    """Reads all file sets at once. `limit` is the most records to read from each."""

    def __init__(self, space: Workspace, file_sets: list[FileSet], limit: int | None) -> None:
        self.space, self.file_sets, self.limit = space, file_sets, limit
        self.listener: Callable[[FinishedUnit], None] = lambda unit: None

    @property
    def units(self) -> Iterator[FinishedUnit]:
        return chain.from_iterable(file_set.units for file_set in self.file_sets)

    @property
    def text_bytes(self) -> int:
        return sum(file_set.text_bytes for file_set in self.file_sets)

    @property
    def tokens(self) -> int:
        return sum(file_set.tokens for file_set in self.file_sets)

    def run(self) -> None:
        while due := SpilledList(UnitTask, self._due()):
            unknown, are_only_measured = SpilledList(UnitTask), True
            for task in due:
                known = self.remembered(task)
                if known and not self._work(task).unmeasured(known.receipt, known.measures):
                    self._keep(task, known)
                else:
                    unknown.append(task)
                    are_only_measured &= known is not None
            self._execute(unknown, "Measuring" if are_only_measured else "")

    def _due(self) -> Iterator[UnitTask]:
        """Under a limit units go one by one, since each says how many records are left."""
        for index, file_set in enumerate(self.file_sets):
            unread = range(len(file_set.units), len(file_set.planned))
            if self.limit is None:
                yield from (UnitTask(index, n, file_set.planned[n], limit=None) for n in unread)
            elif unread and (left := self.limit - file_set.records):
                yield UnitTask(index, unread[0], file_set.planned[unread[0]], left)

    def repairing(self, attempt: Callable[[], Result]) -> Result:
        """Run a later stage, and make again whatever it finds lacking in the cache."""
        return repairing(attempt, self._remake)

    def _remake(self, files: set[str]) -> None:
        # A later stage's files need no more than this: it makes them anew on its next attempt.
        self.space.memo.forget(files)
        self._execute(
            [
                replace(unit.task, redo=True)
                for unit in self.units
                if any(one.file in files for one in stored_in([unit.receipt, unit.measures]))
            ]
        )

    def remembered(self, task: UnitTask) -> Outcome | None:
        """The receipt, with as many of its measures as are known."""
        work, memo, status = self._work(task), self.space.memo, _status_key(task)
        if self.space.recheck or status is None:
            return None
        receipt = memo.get(key_of(work.key, status), Receipt)
        if not receipt or not work.accepts(receipt):
            return None
        measures = {
            name: measured
            for name, key in work.measure_keys.items()
            if (measured := memo.get(key_of(key, status), Measured))
        }
        return Outcome(receipt, measures)

    def _remember(self, task: UnitTask, outcome: Outcome) -> None:
        work, status = self._work(task), _status_key(task)
        results: dict[str, Receipt | Measured] = {work.key: outcome.receipt}
        results |= {work.measure_keys[name]: one for name, one in outcome.measures.items()}
        for key, result in results.items():
            # A file whose status cannot be trusted is noted too, for `gc --keep-current`.
            self.space.memo.put(key_of(key, status) if status else result.file, result)

    def _work(self, task: UnitTask) -> UnitWork:
        return self.file_sets[task.file_set].work

    def _keep(self, task: UnitTask, outcome: Outcome) -> None:
        self.file_sets[task.file_set].add(finished := FinishedUnit(task, **asdict(outcome)))
        if not task.redo:
            self.listener(finished)

    def _execute(self, tasks: Sequence[UnitTask], title: str = "") -> None:
        if not tasks:
            return
        executor, works = self.space.executor, [file_set.work for file_set in self.file_sets]
        # One file of each set, for a cluster's nodes to prove that they see it.
        examples = {task.file_set: task.unit.ranges[0].file.path for task in tasks}
        executor.shared_files += examples.values()
        executor.libraries += [name for work in works for name in work.curation.libraries]
        in_kernels = all(work.in_kernels and work.curation.in_kernels for work in works)
        stage = Stage(title or works[0].title, process_unit, in_kernels=in_kernels)
        sizes = [task.unit.size for task in tasks]
        for index, outcome in executor.stream(stage, works, tasks, sizes, self.seconds_for(tasks)):
            task = tasks[index]
            self._remember(task, outcome)
            self._keep(task, outcome)

    def seconds_for(self, tasks: Sequence[UnitTask]) -> list[float]:
        """A rough time for each task."""
        busy = {task.file_set for task in tasks}

        def estimate(runs_here: bool) -> list[float]:
            rates = {n: _rate_of(self.file_sets[n].work, runs_here) for n in busy}
            return [_seconds_for(task.unit, rates[task.file_set]) for task in tasks]

        return estimate(runs_here=not self.space.executor.would_use_ray(estimate(runs_here=False)))


def _status_key(task: UnitTask) -> str | None:
    """None where a file's status cannot be trusted."""
    files = [file_range.file for file_range in task.unit.ranges]
    is_trusted = all(file.stamp and file.settled for file in files)
    return key_of(task.unit, task.limit) if is_trusted else None


def _rate_of(work: UnitWork, runs_here: bool) -> float:
    return 1 / (1 / work.bytes_per_second(runs_here) + work.curation.seconds_per_byte)


def _seconds_for(unit: Unit, bytes_per_second: float) -> float:
    compressed = (*SUFFIXES, ".parquet")
    text_bytes = sum(
        file_range.size * (USUAL_COMPRESSION if file_range.file.name.endswith(compressed) else 1)
        for file_range in unit.ranges
    )
    return text_bytes / bytes_per_second + SECONDS_PER_FILE * len(unit.ranges)
