"""What can be said of a source's curation only once all of its units have been read."""

from collections import defaultdict

from textprep.config.jobs import CuratedJob, Job
from textprep.errors import UsageError
from textprep.pipeline.input_warnings import Read
from textprep.pipeline.reading import ReadingStage


def review_curation(job: Job, reading: ReadingStage, reads: list[Read]) -> list[str]:
    """Returns warnings. Raises if `--where` names a field that no record of a source has."""
    is_mix = isinstance(job, CuratedJob) and bool(job.sources)
    by_source = defaultdict(list)
    for read in reads:  # without a mix, the file sets are the splits of one source
        by_source[read.file_set if is_mix else 0].append(read.tally)

    warnings = []
    for number, tallies in by_source.items():
        file_set = reading.file_sets[number]
        curation = file_set.work.curation
        records = "the first records" if job.limit or job.dry_run else "the records"
        records += f" of the source {file_set.name!r}" if is_mix else ""
        if curation.where and (message := curation.where.unknown_field(tallies, records)):
            if not job.dry_run:  # which tries only a few
                raise UsageError(message)
            warnings.append(message)
        warnings += curation.apply.warnings if curation.apply else []
    return list(dict.fromkeys(warnings))
