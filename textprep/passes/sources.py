"""What a job reads: its sources, each with its files and its steps. Nothing is written here."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import groupby, pairwise, repeat, takewhile
from typing import Any, Generic, TypeAlias, TypeVar

from msgspec.structs import replace

from textprep import storage
from textprep.config.inputs import (
    InputSettings,
    PageReadingSettings,
    ParsingSettings,
    ReadingSettings,
)
from textprep.config.jobs import (
    CORPUS_STEP_KEYS,
    BuildJob,
    CuratedJob,
    Job,
    SplittingJob,
    TrainBpeJob,
    TrainWordsJob,
)
from textprep.dataset.folder import stem_for
from textprep.dataset.manifest import MANIFEST, load_manifest, require_tokens
from textprep.engine.cache import KEPT, Cache
from textprep.engine.context import Context
from textprep.errors import UsageError, in_source, suggest
from textprep.hashing import Buffer, checksum
from textprep.passes.fields import SourceFields
from textprep.readers.checkouts import AS_CODE
from textprep.readers.corpus import find_benchmark, find_corpus, leave_out_held_out
from textprep.readers.detection import may_be_cuttable
from textprep.readers.formats import FORMATS
from textprep.readers.listing import Listing
from textprep.readers.units import FileRange, InputFile, Unit
from textprep.runs import cut_runs
from textprep.sequences import SpilledList
from textprep.steps.base import CorpusStep, Step, Surroundings
from textprep.steps.extract.step import holds_pages
from textprep.steps.plan import (
    Table,
    expand_shorthand,
    is_shared,
    make_steps,
    record_flat,
    record_listed,
    settle_steps,
)

JobType = TypeVar("JobType", bound=Job)
Tables: TypeAlias = list[tuple[int | None, Table]]  # with their numbers: see `make_steps`

# Half a second of work: a task's own cost is small beside it, and little is redone after a crash.
# Units start at multiples of it, so appending to a file changes only its last ones.
UNIT_BYTES = 48 << 20
SMALL_FILE_BYTES = 256 << 10
RUN_BYTES = 4 << 20
LEAST_FILE_WEIGHT = 4 << 10  # opening a file costs as much as reading this


@dataclass
class Source(Generic[JobType]):
    """Files, and how to read them. A plain corpus is a mix of one source, which has no name."""

    name: str | None
    number: int
    job: JobType  # as this source sees it
    files: dict[str, list[InputFile]]  # by split
    listed_steps: Sequence[Table] = ()  # its `[[sources.steps]]`
    steps: list[Step] = field(default_factory=list)  # its own, and then the job's
    job_steps: list[Step] = field(default_factory=list)  # the latter
    fields: SourceFields = field(init=False)

    @property
    def prefix(self) -> str:
        """Of its files' names."""
        return f"{self.name}/" if self.name else ""

    @property
    def reading(self) -> ReadingSettings:
        has_extractor = any(step.key == "extract" for step in self.steps)
        return self.job.section(PageReadingSettings if has_extractor else ReadingSettings)


class Corpus(Generic[JobType]):
    """A job's sources. Making it finds every mistake in their inputs and steps that it can."""

    def __init__(self, job: JobType, drops_at_once: bool = False) -> None:
        """See `Surroundings` for `drops_at_once`."""
        self.job, self.listing = job, Listing()  # which has all that the sources' own have
        self.sources: list[Source[JobType]] = []
        if isinstance(job, CuratedJob) and job.sources:
            for settings in job.sources:
                self._add_source(settings.name, job.of_source(settings), settings.steps)
        else:
            self._add_source(None, job)
        self._make_steps(drops_at_once)

    @property
    def is_mix(self) -> bool:
        return self.sources[0].name is not None

    @property
    def steps(self) -> list[Step]:
        """Those of all sources, each once."""
        return list(dict.fromkeys(step for source in self.sources for step in source.steps))

    @property
    def final_dedup(self) -> CorpusStep | None:
        """The last step of all, if it looks for copies among the very texts that are written."""
        for last in self.sources[0].job_steps[-1:]:
            if isinstance(last, CorpusStep) and last.finds_copies and not last.within:
                return last
        return None

    @property
    def why_no_append(self) -> str | None:
        """What needs all documents, if anything does."""
        for step in self.steps:
            if isinstance(step, CorpusStep) and not step.takes_appends:
                return f"The step {step.key}"
            if isinstance(step, CorpusStep) and step.field:
                if any(source.fields.may_read(step) for source in self.sources):
                    return "The count of near_dedup's copies"
        return None

    def _add_source(self, name: str | None, job: JobType, steps: Sequence[Table] = ()) -> None:
        with in_source(name):
            listing = list_files(job)
        source = Source(name, len(self.sources), job, listing.splits, steps)
        self.sources.append(source)
        if name is None:
            self.listing = listing
            _settle_splits(source, listing)
            return
        files = [replace(file, name=source.prefix + file.name) for file in listing.files]
        source.files, mix = {"train": files}, self.listing
        mix.splits[name] = files
        mix.warnings += [f"In the source {name!r}: {text}" for text in listing.warnings]
        mix.passed_over.update(listing.passed_over)
        mix.origin.update({f"{name}.{key}": value for key, value in listing.origin.items()})
        if listing.unwritten:
            mix.unwritten[name] = job

    def _make_steps(self, drops_at_once: bool) -> None:
        """A source has its own `steps`, those of its shorthand, and then the job's."""
        job, made = self.job, list[Step]()
        listed = job.steps if isinstance(job, CuratedJob) else ()
        # A job has either the list or the shorthand.
        of_job = [
            *enumerate(listed, 1),
            *zip(repeat(None), expand_shorthand(job, CORPUS_STEP_KEYS)),
        ]
        shared: dict[int, list[Step]] = {}  # by their table's id

        def make(table: Table, number: int | None, around: Surroundings) -> list[Step]:
            made.extend(steps := make_steps(table, number, around))
            return steps

        for source in self.sources:
            around = Surroundings(
                job=source.job,
                earlier=source.steps,
                all_so_far=made,
                files=[file for files in source.files.values() for file in files],
                splits=list(source.files),
                adds_to_dataset=adds_to_dataset(job),
                list_files=partial(list_files, job),
                drops_at_once=drops_at_once,
            )
            of_source = [
                *enumerate(source.listed_steps, 1),
                *zip(repeat(None), expand_shorthand(source.job)),
            ]
            of_source, of_job_here = _with_extraction(of_source, of_job, around)
            with in_source(source.name):
                for number, table in of_source:
                    source.steps += make(table, number, around)
            for number, table in of_job_here:
                if is_shared(table) and id(table) not in shared:
                    earlier = around._replace(earlier=source.job_steps)
                    shared[id(table)] = make(table, number, earlier)
                new = shared.get(id(table)) or make(table, number, around)
                source.steps += new
                source.job_steps += new
            with in_source(source.name):
                settle_steps(source.steps)
                source.fields = SourceFields(source.job, source.number, source.steps)

    def use_settings(self, job: JobType) -> None:
        """The same job, once its defaults are resolved."""
        self.job = self.sources[0].job = job
        if isinstance(job, CuratedJob):
            for source, settings in zip(self.sources, job.sources, strict=False):
                source.job = job.of_source(settings)

    def record_steps(self) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The steps' settings for a manifest: the job's, and each source's.

        Where flags could have named them all, it has those. So both ways give one manifest.
        """
        flat = [record_flat(source.steps) for source in self.sources]
        job_steps = self.sources[0].job_steps
        if None in flat or any(s.is_shared and s not in job_steps for s in self.steps):
            if len({(*(step.key for step in s.job_steps),) for s in self.sources}) > 1:
                job_steps = []  # only some extract, so each source lists all of its steps
            of_sources = [s.steps[: len(s.steps) - len(job_steps)] for s in self.sources]
            return record_listed(job_steps), list(map(record_listed, of_sources))
        of_job = record_flat([step for step in job_steps if step.is_shared]) or {}
        return of_job, [{k: v for k, v in (keys or {}).items() if k not in of_job} for keys in flat]

    def prepare(self, ctx: Context) -> None:
        """Once the output is open."""
        ctx.warnings += self.listing.warnings
        for step in self.steps:
            step.prepare(ctx)
            ctx.executor.warm_ups += [step.warm_up] if step.warm_up else []


def _with_extraction(
    of_source: Tables, of_job: Tables, around: Surroundings
) -> tuple[Tables, Tables]:
    """A crawl needs no setting: its text is extracted first of all, but after a blocklist."""
    tables = [table for _, table in (*of_source, *of_job)]
    if not isinstance(around.job, CuratedJob) or any("extract" in table for table in tables):
        return of_source, of_job
    if not any(holds_pages(around, html_files_too=False)):
        return of_source, of_job
    place = len(list(takewhile(lambda table: "blocklist" in table, tables)))
    added: Tables = [(None, {"extract": "auto"})]
    if place <= len(of_source):
        return of_source[:place] + added + of_source[place:], of_job
    place -= len(of_source)
    return of_source, of_job[:place] + added + of_job[place:]


def _settle_splits(source: Source[Any], listing: Listing) -> None:
    job = source.job
    if isinstance(job, TrainBpeJob | TrainWordsJob):
        source.files = {"train": listing.files}
    if isinstance(job, SplittingJob) and job.draws_validation:
        if not job.split and "validation" in listing.splits:
            listing.pass_over("validation", "the validation split, while the job draws its own")
        if "train" not in listing.splits or "validation" in listing.splits:
            raise UsageError("--validation and --holdout draw from train. Set --split train.")
        source.files = listing.splits


def adds_to_dataset(job: Job) -> bool:
    """Then the dataset's settings stand, since an append cannot change them."""
    is_append = isinstance(job, BuildJob) and job.append
    return is_append and storage.status(f"{storage.absolute(job.output)}/{MANIFEST}") is not None


def list_files(job: Job, corpus: InputSettings | None = None) -> Listing:
    """The job's own, unless a benchmark's is given."""

    def keep(rows: Buffer) -> str:
        if job.dry_run:
            raise UsageError("A dry run needs files. Save the dataset first, and name its folder.")
        path = folder.path(f"{KEPT}/{stem_for(checksum([rows]))}.ids")
        if not storage.status(path):
            storage.write(path, [rows])
        return path

    @cache
    def earlier() -> set[str]:
        if not adds_to_dataset(job):
            return set()
        names = (file.path for file in require_tokens(load_manifest(output), output).inputs)
        return {name.partition("/")[2] if is_mix else name for name in names}

    check_input_format(job)
    output, folder = storage.absolute(job.output), Cache.of(job)
    is_mix = isinstance(job, CuratedJob) and job.sources
    if corpus:
        return find_benchmark(corpus, [output, folder.root], keep)
    listing = find_corpus(job, [output, folder.root], keep, earlier)
    if is_mix or isinstance(job, TrainBpeJob | TrainWordsJob):
        leave_out_held_out(listing, job.split)
    return listing


def check_input_format(settings: ParsingSettings) -> None:
    if (kind := settings.input_format) and kind not in FORMATS:
        raise UsageError(f"--input-format cannot be {kind!r}. {suggest(kind, FORMATS)}")


def plan_units(files: list[InputFile], settings: ParsingSettings) -> Sequence[Unit]:
    units = SpilledList(Unit)
    for are_small, neighbours in groupby(files, key=lambda file: file.size < SMALL_FILE_BYTES):
        if are_small:
            units.extend(_units_of_small_files(list(neighbours)))
        else:
            units.extend(unit for file in neighbours for unit in _units_of_file(file, settings))
    return units


def _units_of_small_files(files: list[InputFile]) -> list[Unit]:
    whole = [FileRange(file, 0, file.size) for file in files]
    weights = [max(file.size, LEAST_FILE_WEIGHT) for file in files]
    runs = cut_runs([file.name for file in files], weights, RUN_BYTES)
    return [Unit(whole[run.start : run.stop]) for run in runs]


def _units_of_file(file: InputFile, settings: ParsingSettings) -> list[Unit]:
    is_cut = (
        not file.members and AS_CODE not in file.settings and may_be_cuttable(file.name, settings)
    )
    count = max(round(file.size / UNIT_BYTES), 1) if is_cut else 1
    edges = [*range(0, count * UNIT_BYTES, UNIT_BYTES), file.size]
    return [Unit([FileRange(file, start, end)]) for start, end in pairwise(edges)]
