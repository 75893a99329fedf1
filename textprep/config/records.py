"""The settings of `textprep curate`, which writes records in place of tokens."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import BeforeValidator, model_validator

from textprep.config.base import Names, Section, setting
from textprep.config.jobs import BuildJob, SourceSettings, SplittingJob
from textprep.config.overlaps import Overlaps
from textprep.config.quantities import Count, Size, Whole
from textprep.config.sections import Versioning

TOKEN_FORMATS = ("npy", "megatron", "nanotron", "llmc", "bin")  # of a build's job file


class RecordShards(Section):
    title = "Shards"
    format: Literal["parquet", "jsonl"] = setting(
        "parquet", "The output's file format: `parquet` or `jsonl`. Both are compressed with zstd."
    )
    shard_size: Size = setting(
        128_000_000, "About how large each output file, or shard, should be.", ge=1000
    )


def each_once(sources: Any) -> Any:
    """A source needs no amount here."""

    def completed(source: Any) -> Any:
        lacks_amount = isinstance(source, Mapping) and not source.keys() & {"weight", "epochs"}
        return {**source, "epochs": 1} if lacks_amount else source

    return list(map(completed, sources)) if isinstance(sources, list | tuple) else sources


class CurateJob(SplittingJob, Overlaps, RecordShards, Versioning):
    title = "Selection"
    sources: Annotated[tuple[SourceSettings, ...], BeforeValidator(each_once)] = ()
    seed: Whole = setting(0, "The seed for --shuffle.")
    drop_field: Names = setting(
        (), "Leave this field out of the records. Write a.b for a nested one."
    )
    token_budget: Count | None = None  # no flag: a build's job file may have it

    @property
    def needs_every_field(self) -> bool:
        return True

    def amount_warnings(self) -> list[str]:
        """A mix's amounts are counted in tokens, and there are none."""
        is_asked = {
            "weight": any(source.weight for source in self.sources),
            "epochs": any(source.epochs not in (None, 1) for source in self.sources),
            "token_budget": bool(self.token_budget),
        }
        if ignored := " and ".join(name for name in is_asked if is_asked[name]):
            return [
                f"curate counts no tokens, so it ignores {ignored}, and takes each record once."
            ]
        return []

    @model_validator(mode="after")
    def _the_order_is_used(self) -> Self:
        if self.sources:
            self.refuse("holdout", "beside sources", "Give each source its own inputs.")
        elif not self.shuffle:
            self.refuse("seed", "without --shuffle", "Add that, or leave it out.")
        return self


SelectingJob: TypeAlias = BuildJob | CurateJob
