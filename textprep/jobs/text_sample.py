"""A sample of one source's text: stretches are read as a build reads, and passages drawn from them.

Each passage of a text draws a number, and those with the lowest numbers stay, so memory is bounded.
A short text is one passage. A long one is several, so that no book can be the whole sample.
"""

import math
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import accumulate
from operator import attrgetter
from random import Random
from typing import NamedTuple, TypeAlias

from textprep import storage
from textprep.config.inputs import ParsingSettings, ReadingSettings
from textprep.config.jobs import CompareJob
from textprep.engine.progress import Progress
from textprep.errors import DataError, UsageError, some_of
from textprep.passes.sources import Source
from textprep.readers.documents import BYTES_PER_RECORD, PLACE_COLUMNS, Batch, size_of
from textprep.readers.unit_reader import Found, FoundOrRun, UnitReader
from textprep.readers.units import FileRange, InputFile, Unit
from textprep.steps.plan import Pass, cut_into_passes
from textprep.steps.stored import current_records

STRETCHES = 100  # each costs a few requests in an object store
LEAST_PASSAGES = 250  # in a full sample
LEAST_PASSAGE_BYTES = 200
# So much is read for each byte of the sample. It leaves enough after filters, and reaches further
# into files that can only be read from their start.
READ_FACTOR = 10
# A file whose start alone gives this share of all that is read gets a warning.
MOST_FROM_ONE_START = 0.2


Document: TypeAlias = tuple[int, int, int]  # its file's number, its range's start, and its record


class Passage(NamedTuple):
    lot: float
    document: Document
    start: int  # in the document's text
    text: bytes


class Stretch(NamedTuple):
    """Of one file, as it is stored."""

    start: int
    size: int


@dataclass
class Sample:
    texts: list[bytes]
    documents: int
    is_whole: bool  # whether it is all of the source's text
    warnings: list[str] = field(default_factory=list)


class _QuotaReader(UnitReader):
    """Stops once its records have `quota` bytes."""

    def __init__(self, file_range: FileRange, settings: ReadingSettings, quota: float) -> None:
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


class Pool:
    """Keeps the passages with the lowest lots, until they have `size` bytes."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.offered_bytes = 0
        self._passages: list[Passage] = []
        self._bytes = 0

    def add(self, passage: Passage) -> None:
        self._passages.append(passage)
        self._bytes += len(passage.text)
        self.offered_bytes += len(passage.text)
        if self._bytes > 2 * self.size:
            self.chosen()

    def chosen(self) -> list[Passage]:
        self._passages.sort(key=attrgetter("lot"))
        self._bytes = 0
        for count, passage in enumerate(self._passages):
            if self._bytes >= self.size:
                del self._passages[count:]
                break
            self._bytes += len(passage.text)
        return self._passages


class TextSampler:
    def __init__(self, source: Source[CompareJob], progress: Progress) -> None:
        job, self.progress = source.job, progress
        self.reading, self.size, self.seed = source.reading, job.sample_size, job.seed
        steps = [step for step in source.steps if not step.is_shared]
        self.passes = cut_into_passes(job.section(ParsingSettings), steps)
        if any("_record" in step.reads_fields for step in steps):
            raise UsageError(
                "compare-tokenizers reads from the middle of files, so it cannot tell a "
                "document's _record. Run `textprep curate` first, and compare on its output."
            )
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
        self.progress.start("Sampling", sum(part.size for _, parts in chosen for part in parts))
        for number, (file, stretches) in enumerate(chosen):
            self._read_file(number, file, stretches)
            self.progress.advance(sum(stretch.size for stretch in stretches))
        passages = self.pool.chosen()
        if not passages:
            raise DataError(self._why_empty())
        texts = join_passages(passages)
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
        records = None
        for plan in self.passes[:-1]:
            records = self._kept_records(plan, reader, records)
        for batch in self._kept_batches(self.passes[-1], reader, records):
            for record, text in zip(batch.table["ordinal"].to_pylist(), batch.texts, strict=True):
                document = number, file_range.start, record
                for start, passage in passages_of(text, self.size):
                    pool.add(Passage(draw.random(), document, start, passage))
        return pool

    def _kept_batches(
        self, plan: Pass, reader: UnitReader, records: Iterator[Found] | None
    ) -> Iterator[Batch]:
        is_last = plan is self.passes[-1]
        for batch in plan.read(reader, not is_last, is_last, records):
            batch, reasons = plan.run_and_judge(batch, self.load)
            self.dropped.update(filter(None, reasons))
            yield batch.without({number for number, reason in enumerate(reasons) if reason})

    def _kept_records(
        self, plan: Pass, reader: UnitReader, records: Iterator[Found] | None
    ) -> Iterator[Found]:
        """With no cache to store them in, they go straight to the next pass."""
        for batch in self._kept_batches(plan, reader, records):
            files, numbers, ordinals = (batch.table[name].to_pylist() for name in PLACE_COLUMNS)
            found = zip(files, numbers, current_records(batch, plan.parsing), strict=True)
            yield from reader.revisit(
                list(zip(found, ordinals, batch.provenances or [], strict=True))
            )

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


def choose_stretches(
    files: list[InputFile], budget: int, draw: Random
) -> list[tuple[InputFile, list[Stretch]]]:
    """About `budget` bytes in all, or every file whole if that is no more."""
    edges = list(accumulate((file.size for file in files), initial=0))
    total = edges[-1]
    if total <= budget:
        return [(file, [Stretch(0, file.size)]) for file in files]

    # With the files laid end to end, one stretch lies at random in each of as many equal parts.
    size, by_file = budget // STRETCHES, defaultdict(list)
    for part in range(STRETCHES):
        first, last = total * part // STRETCHES, total * (part + 1) // STRETCHES
        start = draw.randint(first, last - size)
        end = start + size
        while start < end:  # it may run on through several files
            number = bisect_right(edges, start) - 1
            stop = min(end, edges[number + 1])
            by_file[number].append(Stretch(start - edges[number], stop - start))
            start = stop
    return [(files[number], stretches) for number, stretches in by_file.items()]


def passages_of(text: bytes, sample_size: int) -> Iterator[tuple[int, bytes]]:
    """Each with its start. They are cut before a space or a newline wherever there is one."""
    most, start = max(sample_size // LEAST_PASSAGES, LEAST_PASSAGE_BYTES), 0
    while len(text) - start > most:
        earliest, latest = start + most // 2, start + most
        end = max(text.rfind(b" ", earliest, latest), text.rfind(b"\n", earliest, latest))
        if end < 0:
            end = latest
            while text[end] & 0xC0 == 0x80:  # within a character
                end -= 1
        yield start, text[start:end]
        start = end
    if text:
        yield start, text[start:]


def join_passages(passages: Iterable[Passage]) -> list[bytes]:
    """In corpus order. Neighbours become one text again, so a whole document has its true ids."""
    texts: list[list[bytes]] = []
    reached = None
    for _, document, start, text in sorted(passages, key=attrgetter("document", "start")):
        if (document, start) != reached:
            texts.append([])
        texts[-1].append(text)
        reached = document, start + len(text)
    return list(map(b"".join, texts))
