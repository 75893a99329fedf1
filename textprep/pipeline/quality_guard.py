"""Refuses `--quality` where its rules would drop text merely for not being English."""

from contextlib import nullcontext
from functools import partial

import pyarrow as pa

from textprep.config.jobs import CuratedJob, Job
from textprep.engine.cache.blocks import read_table
from textprep.errors import errors_prefixed
from textprep.pipeline.plan import adds_to_a_dataset
from textprep.pipeline.reading import ReadingStage
from textprep.steps.quality.languages import check_languages, check_sample

MOST_UNITS_SAMPLED = 16


def check_quality_fits(job: Job, reading: ReadingStage) -> None:
    """Before any unit is read, this goes by `--language`. Afterwards, also by the documents."""
    if not isinstance(job, CuratedJob):
        return
    for number, name in enumerate(file_set.name for file_set in reading.file_sets):
        settings = job.of_file_set(name)
        if not settings.quality or adds_to_a_dataset(job):
            continue
        with errors_prefixed(f"In the source {name!r}") if job.sources else nullcontext():
            check_languages(settings)
            if not settings.language:
                step = "gopher" if "gopher" in settings.quality else settings.quality[0]
                if tables := reading.repairing(partial(_sample, reading, number, step)):
                    check_sample(settings, pa.concat_tables(tables))


def _sample(reading: ReadingStage, file_set: int, step: str) -> list[pa.Table]:
    """Measures from all over the file set."""
    units = reading.file_sets[file_set].units
    chosen = (units[n] for n in range(0, len(units), len(units) // MOST_UNITS_SAMPLED + 1))
    measured = [unit.measures[step] for unit in chosen if step in unit.measures]
    return [read_table(reading.space.cache, table) for of in measured for table in of.tables[:1]]
