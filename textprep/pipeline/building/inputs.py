"""What a build reads: each split of its input, or each source of its mix."""

from contextlib import AbstractContextManager
from typing import Any

from msgspec.structs import replace

from textprep.config.curating import Curating
from textprep.config.jobs import CuratedJob, Source
from textprep.config.records import SelectingJob
from textprep.config.sections import Parsing
from textprep.errors import UsageError, errors_prefixed
from textprep.pipeline.plan import list_corpus
from textprep.readers.listing import Listing
from textprep.steps.plan import Curation


def list_build_inputs(job: SelectingJob) -> Listing:
    if job.sources:
        return list_mix(job)
    listing = list_corpus(job)
    if job.draws_validation and not job.split and "validation" in listing.splits:
        listing.pass_over("validation", "the validation split, while the job draws its own")
    if job.draws_validation and ("train" not in listing.splits or "validation" in listing.splits):
        raise UsageError("--validation and --holdout draw from train. Set --split train.")
    return listing


def list_mix(job: CuratedJob) -> Listing:
    """The listing's splits are the sources, and file names start with theirs."""
    mix = Listing()
    for source in job.sources:
        with in_source(source):
            listing = list_corpus(job.of_source(source))
        mix.warnings += [f"In the source {source.name!r}: {text}" for text in listing.warnings]
        if listing.unwritten:
            mix.unwritten[source.name] = job.of_source(source)
        mix.splits[source.name] = [
            replace(file, name=f"{source.name}/{file.name}") for file in listing.files
        ]
        mix.passed_over.update(listing.passed_over)
        mix.origin.update({f"{source.name}.{key}": value for key, value in listing.origin.items()})
    return mix


def curations_of(job: CuratedJob, listing: Listing) -> dict[str, Curation]:
    """By file set."""
    if job.recheck and any(own.classifier or own.language_model for own in (job, *job.sources)):
        from textprep.steps.fasttext_model import forget_statuses

        forget_statuses()
    if not job.sources:
        return dict.fromkeys(listing.splits, Curation(job.section(Parsing), job.section(Curating)))
    curations = {}
    for source in job.sources:
        own = job.of_source(source)
        with in_source(source):
            curations[source.name] = Curation(own.section(Parsing), own.section(Curating))
    return curations


def recorded_for(job: CuratedJob, source: Source, curation: Curation) -> dict[str, Any]:
    """A source's settings in a manifest."""
    return job.of_source(source).as_recorded(Parsing) | curation.recorded | job.selection_of(source)


def in_source(source: Source) -> AbstractContextManager[None]:
    return errors_prefixed(f"In the source {source.name!r}")
