"""What a build reads: each split of its input, or each source of its mix."""

from typing import NamedTuple

from msgspec.structs import replace

from textprep.config.jobs import BuildJob
from textprep.config.sections import Reading, Tokenizing
from textprep.errors import UsageError
from textprep.pipeline.plan import list_corpus, plan_units
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.tokenizing import Tokenize
from textprep.pipeline.workspace import Workspace
from textprep.sources.listing import Listing
from textprep.tokenization.base import Tokenizer


class Feed(NamedTuple):
    split: str
    stage: ReadingStage


def list_build_inputs(job: BuildJob) -> Listing:
    """In a mix, the listing's splits are the sources, and file names start with theirs."""
    if not job.sources:
        listing = list_corpus(job)
        if job.draws_validation and (
            "train" not in listing.splits or "validation" in listing.splits
        ):
            raise UsageError("--validation and --holdout draw from train. Set --split train.")
        return listing
    mix = Listing({}, {}, {})
    for source in job.sources:
        listing = list_corpus(job.of_source(source))
        mix.splits[source.name] = [
            replace(f, name=f"{source.name}/{f.name}") for f in listing.files
        ]
        mix.passed_over.update(listing.passed_over)
        mix.origin.update({f"{source.name}.{key}": value for key, value in listing.origin.items()})
    return mix


def feeds_of(job: BuildJob, listing: Listing, tokenizer: Tokenizer, space: Workspace) -> list[Feed]:
    feeds, sources = [], {source.name: job.of_source(source) for source in job.sources}
    for name, files in listing.splits.items():
        reading = sources.get(name, job).section(Reading)
        work = Tokenize(reading, space.cache, job.recheck, tokenizer, job.section(Tokenizing))
        stage = ReadingStage(work, plan_units(files, reading), job.limit, space.memo)
        feeds.append(Feed("train" if sources else name, stage))
    return feeds
