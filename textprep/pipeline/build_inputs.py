"""The reading stages of a build: one for each split of its input."""

from typing import NamedTuple

from textprep.config.sections import BuildJob, Reading, Tokenizing
from textprep.pipeline.plan import plan_units
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.tokenizing import Tokenize
from textprep.pipeline.workspace import Workspace
from textprep.sources.listing import Listing
from textprep.tokenization.base import Tokenizer


class Feed(NamedTuple):
    split: str
    stage: ReadingStage


def feeds_of(job: BuildJob, listing: Listing, tokenizer: Tokenizer, space: Workspace) -> list[Feed]:
    reading, tokenizing = job.section(Reading), job.section(Tokenizing)
    work = Tokenize(reading, space.cache, job.recheck, tokenizer, tokenizing)
    return [
        Feed(split, ReadingStage(work, plan_units(files, job), job.limit, space.memo))
        for split, files in listing.splits.items()
    ]
