"""Files to units, from names and sizes alone. The number of workers plays no part."""

from collections.abc import Sequence
from functools import cache
from itertools import groupby, pairwise

from textprep import storage
from textprep.cleaning import CLEANERS
from textprep.config.jobs import BuildJob, CuratedJob, Job, TrainBpeJob, TrainWordsJob
from textprep.config.sections import Corpus, Parsing
from textprep.dataset.folder import stem_for
from textprep.dataset.manifest import MANIFEST, load_manifest, require_tokens
from textprep.engine.cache.folder import KEPT, Cache
from textprep.errors import UsageError, suggest
from textprep.hashing import Buffer, checksum
from textprep.readers.corpus import find_benchmark, find_corpus, leave_out_held_out
from textprep.readers.detection import may_be_cuttable
from textprep.readers.formats import FORMATS
from textprep.readers.listing import Listing
from textprep.readers.units import FileRange, InputFile, Unit
from textprep.runs import cut_runs
from textprep.sequences import SpilledList

# Half a second of work: Ray's cost per task is small beside it, and little is redone after a crash.
# Units start at multiples of it, so appending to a file changes only its last ones.
UNIT_BYTES = 48 << 20
SMALL_FILE_BYTES = 256 << 10
RUN_BYTES = 4 << 20
LEAST_FILE_WEIGHT = 4 << 10  # opening a file costs as much as reading this


def adds_to_a_dataset(job: Job) -> bool:
    """Then the dataset's settings stand, since an append cannot change them."""
    is_append = isinstance(job, BuildJob) and job.append
    return is_append and storage.status(f"{storage.absolute(job.output)}/{MANIFEST}") is not None


def list_corpus(job: Job, corpus: Corpus | None = None) -> Listing:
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
        if not adds_to_a_dataset(job):
            return set()
        names = (file.path for file in require_tokens(load_manifest(output), output).inputs)
        return {name.partition("/")[2] if is_mix else name for name in names}

    check_names(job)
    output, folder = storage.absolute(job.output), Cache.of(job)
    is_mix = isinstance(job, CuratedJob) and job.sources
    if corpus:
        return find_benchmark(corpus, [output, folder.root], keep)
    listing = find_corpus(job, [output, folder.root], keep, earlier)
    if is_mix or isinstance(job, TrainBpeJob | TrainWordsJob):
        leave_out_held_out(listing, job.split)
    return listing


def check_names(settings: Parsing) -> None:
    for cleaner in settings.clean:
        if cleaner not in CLEANERS:
            raise UsageError(f"--clean cannot be {cleaner!r}. {suggest(cleaner, CLEANERS)}")
    if (kind := settings.input_format) and kind not in FORMATS:
        raise UsageError(f"--input-format cannot be {kind!r}. {suggest(kind, FORMATS)}")


def plan_units(files: list[InputFile], settings: Parsing) -> Sequence[Unit]:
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


def _units_of_file(file: InputFile, settings: Parsing) -> list[Unit]:
    is_cut = not file.members and may_be_cuttable(file.name, settings)
    count = max(round(file.size / UNIT_BYTES), 1) if is_cut else 1
    edges = [*range(0, count * UNIT_BYTES, UNIT_BYTES), file.size]
    return [Unit([FileRange(file, start, end)]) for start, end in pairwise(edges)]
