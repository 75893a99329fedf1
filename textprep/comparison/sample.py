"""One source's sample: stretches are read as a build reads, and passages are drawn from them."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from random import Random

import numpy as np

from textprep import storage
from textprep.comparison.passages import Passage, Pool, joined, passages_of
from textprep.comparison.stretches import Stretch, choose_stretches
from textprep.config.comparison import CompareJob
from textprep.config.sections import Reading
from textprep.engine.progress import Progress
from textprep.errors import DataError, some_of
from textprep.readers.documents import BYTES_PER_RECORD, Batch, size_of
from textprep.readers.unit_reader import Found, FoundOrRun, UnitReader
from textprep.readers.units import FileRange, InputFile, Unit
from textprep.steps.plan import Curation

# So much is read for each byte of the sample. It leaves enough after filters, and reaches further
# into files that can only be read from their start.
READ_FACTOR = 10
# A file whose start alone gives this share of all that is read gets a warning.
MOST_FROM_ONE_START = 0.2


@dataclass
class Sample:
    texts: list[bytes]
    documents: int
    is_whole: bool  # whether it is all of the source's text
    warnings: list[str] = field(default_factory=list)


class _QuotaReader(UnitReader):
    """Stops once its records have `quota` bytes."""

    def __init__(self, file_range: FileRange, settings: Reading, quota: float) -> None:
        super().__init__(Unit([file_range]), settings)
        self.quota, self.spent, self.has_more = quota, 0, False

    def records(self, fields: tuple[str, ...], is_whole: bool = False) -> Iterator[Found]:
        self.spent, self.has_more = 0, False
        for found in super().records(fields, is_whole):
            if self.spent >= self.quota:
                self.has_more = True
                return
            self.spent += size_of(found[2]) - BYTES_PER_RECORD
            yield found

    def runs(self, fields: tuple[str, ...]) -> Iterator[FoundOrRun]:
        return self.records(fields)  # one by one, since a run could be far above the quota


class Sampler:
    def __init__(self, job: CompareJob, curation: Curation, progress: Progress) -> None:
        """`job` is as the source sees it."""
        self.reading, self.size, self.seed = job.section(Reading), job.sample_size, job.seed
        self.curation, self.progress = curation, progress
        self.load = cache(lambda step: step.load())
        self.pool = Pool(self.size)
        self.saw_all = True  # whether that pool was offered all of the source's text
        self.dropped: Counter[str] = Counter()
        self.rejections: list[str] = []
        self.only_starts: list[str] = []

    def draw_from(self, files: list[InputFile]) -> Sample:
        budget = READ_FACTOR * self.size
        self.saw_all = sum(file.size for file in files) <= budget
        chosen = choose_stretches(files, budget, Random(self.seed))
        self.progress.start("Sampling", sum(one.size for _, own in chosen for one in own))
        for number, (file, stretches) in enumerate(chosen):
            self._read_file(number, file, stretches)
            self.progress.advance(sum(stretch.size for stretch in stretches))
        passages = self.pool.chosen()
        if not passages:
            raise DataError(self._why_empty())
        texts = joined(passages)
        size = sum(map(len, texts))
        is_whole = self.saw_all and size == self.pool.offered_bytes
        documents = len({passage.document for passage in passages})
        return Sample(texts, documents, is_whole, list(self._warnings(size)))

    def _read_file(self, number: int, file: InputFile, stretches: list[Stretch]) -> None:
        """Reads on from the start of each stretch, for as many bytes as that has.

        A range has only the lines or row groups that start in it, and none at all if the file must
        be read from its start. So we go backward, and what a range lacks is owed by the one before.
        """
        if sum(stretch.size for stretch in stretches) == file.size:
            self._read_range(number, FileRange(file, 0, file.size), math.inf)
            return
        end, owed = file.size, 0
        for start, size in reversed([Stretch(0, 0), *stretches]):
            owed += size
            if owed and start < end:
                spent = self._read_range(number, FileRange(file, start, end), owed)
                # Records are a little smaller than their lines, and that is no debt.
                owed = 0 if spent else owed
            end = start

    def _read_range(self, number: int, file_range: FileRange, quota: float) -> int:
        """Returns the bytes of the records that it read."""
        reader = _QuotaReader(file_range, self.reading, quota)
        pool = reader.attempt(partial(self._pool_of, number, file_range))
        # A long record overshoots the quota. Its passages get that much less of a chance.
        overshoot = max(reader.spent / quota, 1)
        chosen = pool.chosen()
        for passage in chosen:
            self.pool.add(passage._replace(lot=passage.lot * overshoot))
        self.saw_all &= sum(len(passage.text) for passage in chosen) == pool.offered_bytes
        self.dropped.update(reader.tally.dropped)
        path = storage.shown(file_range.file.path)
        is_much = quota > MOST_FROM_ONE_START * READ_FACTOR * self.size
        if reader.has_more and file_range.start == 0 and is_much:
            self.only_starts.append(path)
        self.rejections += [f"{path}: {rejection.reason}" for rejection in reader.rejections]
        return reader.spent

    def _pool_of(self, number: int, file_range: FileRange, reader: UnitReader) -> Pool:
        """Apart from the sample's, since a file that turns out to be damaged is read again."""
        pool = Pool(self.size)
        draw = Random(f"{self.seed} {file_range.file.name} {file_range.start}")
        for batch in self.curation.documents(reader):
            batch = self._curated(batch)
            for record, text in zip(batch.table["ordinal"].to_pylist(), batch.texts, strict=True):
                document = number, file_range.start, record
                for start, passage in passages_of(text, self.size):
                    pool.add(Passage(draw.random(), document, start, passage))
        return pool

    def _curated(self, batch: Batch) -> Batch:
        """Cleaned, and without the documents that a filter drops."""
        batch, measures = self.curation.run(batch, self.curation.measure_keys, self.load)
        fails = np.zeros(len(batch.texts), np.bool_)
        for check in self.curation.checks:
            own = check.fails(check.values(measures[check.step])) & ~fails
            self.dropped[check.reason] += int(own.sum())
            fails |= own
        return batch.without(set(np.flatnonzero(fails).tolist())) if fails.any() else batch

    def _why_empty(self) -> str:
        counts = self.dropped + Counter(rejected=len(self.rejections))
        reasons = some_of([f"{count:,} {reason}" for reason, count in counts.most_common()])
        dropped = f" Every record that was read is dropped: {reasons}." if counts else ""
        return f"There is no text to compare on.{dropped} Check the input and the filters."

    def _warnings(self, size: int) -> Iterator[str]:
        if self.rejections:
            yield (
                f"{len(self.rejections):,} bad record(s) or file(s) were skipped, such as in "
                f"{self.rejections[0]}."
            )
        if self.only_starts:
            yield (
                f"Only the start of {some_of(self.only_starts)} is in the sample, since such a "
                "file cannot be read from the middle. A larger --sample-size reads further."
            )
        if size < self.size and not self.saw_all:
            yield "The sample is below --sample-size, since little of what was read is usable text."
