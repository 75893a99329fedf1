"""What the jobs that write tokens share: `build` and `eval-samples`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob
from textprep.dataset.commit import tokenizer_record
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import (
    BenchmarkRecord,
    DropFile,
    HashFile,
    Layout,
    Manifest,
    Samples,
    Shard,
    SourceRecord,
    Split,
    to_json,
)
from textprep.dataset.trainer_limits import trainer_warnings
from textprep.engine.workspace import Workspace
from textprep.pipeline.accounting import Account
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.sharded_recipe import ShardedRecipe, write_filters, write_rejections
from textprep.pipeline.summary import DatasetSummary
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import is_name


class Contents(NamedTuple):
    """What a job adds to the manifest."""

    ledger: Ledger  # what became of the documents and tokens that were read
    shards: dict[str, list[Shard]]  # by split
    sources: Sequence[SourceRecord] = ()
    samples: Samples | UnsetType = UNSET
    dropped: Sequence[DropFile] = ()
    filters: Sequence[FilterRecord] = ()
    benchmarks: Sequence[BenchmarkRecord] = ()
    hashes: Sequence[HashFile] = ()


class DatasetRecipe(ShardedRecipe):
    has_tokens = True
    job: BuildJob | EvalSamplesJob
    tokenizer: Tokenizer
    summary: DatasetSummary

    @abstractmethod
    def write_shards(self, space: Workspace, reading: ReadingStage, account: Account) -> Contents:
        """From the units' blocks to shards, through `self.publisher`."""

    def tokenizer_files(self) -> Mapping[str, bytes]:
        return self.tokenizer.files

    def outline_with(self, layout: Layout, settings: dict[str, Any]) -> Manifest:
        """`settings` are those that shape the output."""
        job = self.job
        shared_settings = {"special_tokens": job.special_tokens, "limit": job.limit}
        tokenizer_name = job.tokenizer if is_name(job.tokenizer) else None
        return Manifest(
            layout=layout,
            settings=shared_settings | settings | self.listing.origin,
            tokenizer=tokenizer_record(self.tokenizer, tokenizer_name),
            ledger=Ledger(),
            splits={},
            inputs=[],
        )

    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Manifest:
        contents, ledger = self.write_shards(space, reading, account), account.ledger
        ledger.tokens.encoded = reading.tokens
        ledger.add(contents.ledger)
        return replace(
            self.outline(),
            kind="tokens" if contents.samples is UNSET else "evaluation",
            samples=contents.samples,
            ledger=ledger,
            rejected=write_rejections(space.output, account),
            dropped=list(contents.dropped) or UNSET,
            filters=write_filters(space.output, contents.filters),
            benchmarks=list(contents.benchmarks) or UNSET,
            sources=list(contents.sources),
            splits={split: Split.of(shards) for split, shards in contents.shards.items()},
            inputs=account.inputs,
            hashes=list(contents.hashes) or UNSET,
        )

    def own_warnings(self, made: Manifest) -> list[str]:
        warnings = []
        if self.previous and _only_the_shards_differ(self.previous, made):
            warnings.append(
                "The inputs and settings are as before, but the shards have changed: this "
                "textprep corrects how the old ones were made, or pyarrow was "
                "upgraded. To resume a sampler state that was saved on the old shards, open "
                "their version, and pin it before the next `textprep gc`."
            )
        # The versions before an append have no shards of their own.
        is_appended_to = isinstance(self.job, BuildJob) and self.job.append
        keep_versions = 1 if is_appended_to else self.job.keep_versions
        return [*warnings, *trainer_warnings(made, self.tokenizer, keep_versions, self.pins)]


def _only_the_shards_differ(old: Manifest, new: Manifest) -> bool:
    def shards(manifest: Manifest) -> object:
        return [shard.content for shard in manifest.shards]

    def request(manifest: Manifest) -> bytes:
        sources = [(source.name, source.settings) for source in manifest.sources]
        asked = manifest.settings, sources, manifest.layout, manifest.samples or None
        read = manifest.inputs, list(manifest.splits), manifest.rejected
        return to_json([asked, read, manifest.tokenizer.fingerprint])

    # No manifest records the files that a function of --apply reads.
    settings = [new.settings, *(source.settings for source in new.sources)]
    if old.appended_to or any("apply" in recorded for recorded in settings):
        return False
    return shards(old) != shards(new) and request(old) == request(new)
