"""Files to units, from names and sizes alone. The number of workers plays no part."""

from itertools import groupby

from textprep import storage
from textprep.cleaning import CLEANERS
from textprep.config.jobs import Job
from textprep.config.sections import Parsing
from textprep.dataset.folder import stem_for
from textprep.errors import UsageError, suggest
from textprep.hashing import Buffer, checksum
from textprep.pipeline.reading import SEGMENTS
from textprep.pipeline.runs import cut_runs
from textprep.pipeline.workspace import cache_folder
from textprep.sources.corpus import find_corpus
from textprep.sources.detection import may_be_cuttable
from textprep.sources.formats import FORMATS
from textprep.sources.listing import Listing
from textprep.sources.units import InputFile, Part, Unit

# Half a second of work: Ray's cost per task is small beside it, and little is redone after a crash.
# Parts start at multiples of it, so appending to a file changes only its last ones.
PART_BYTES = 48 << 20
SMALL_FILE_BYTES = 256 << 10
RUN_BYTES = 4 << 20
LEAST_FILE_WEIGHT = 4 << 10  # opening a file costs as much as reading this


def list_corpus(job: Job) -> Listing:
    def keep(rows: Buffer) -> str:
        if job.dry_run:
            raise UsageError("A dry run needs files. Save the dataset first, and name its folder.")
        path = f"{cache}/{SEGMENTS}/{stem_for(checksum([rows]))}.ids"
        if not storage.status(path):
            storage.write(path, [rows])
        return path

    _check_names(job)
    cache = cache_folder(job)
    return find_corpus(job, [storage.absolute(job.output), cache], keep)


def _check_names(settings: Parsing) -> None:
    for cleaner in settings.clean:
        if cleaner not in CLEANERS:
            raise UsageError(f"--clean cannot be {cleaner!r}. {suggest(cleaner, CLEANERS)}")
    if (kind := settings.input_format) and kind not in FORMATS:
        raise UsageError(f"--input-format cannot be {kind!r}. {suggest(kind, FORMATS)}")


def plan_units(files: list[InputFile], settings: Parsing) -> list[Unit]:
    units = []
    for is_small, stretch in groupby(files, key=lambda file: file.size < SMALL_FILE_BYTES):
        if is_small:
            parts = [Part(file, 0, file.size) for file in stretch]
            names = [part.file.name for part in parts]
            weights = [max(part.end, LEAST_FILE_WEIGHT) for part in parts]
            units += [
                Unit(parts[run.start : run.stop]) for run in cut_runs(names, weights, RUN_BYTES)
            ]
        else:
            units += [Unit([part]) for file in stretch for part in _parts(file, settings)]
    return units


def _parts(file: InputFile, settings: Parsing) -> list[Part]:
    count = max(round(file.size / PART_BYTES), 1) if may_be_cuttable(file.name, settings) else 1
    edges = [*range(0, count * PART_BYTES, PART_BYTES), file.size]
    return [Part(file, edges[index], edges[index + 1]) for index in range(count)]
