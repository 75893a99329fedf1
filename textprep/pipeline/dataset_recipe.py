"""What the jobs that write a dataset share: `build` and `eval-samples`."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET, UnsetType

from textprep import storage
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import BuildJob
from textprep.dataset.commit import (
    commit,
    remove_uncommitted,
    stray_warnings,
    tokenizer_record,
    write_record,
)
from textprep.dataset.dropped import DROPPED, FilterRecord
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import (
    MANIFEST,
    DropFile,
    File,
    Input,
    Layout,
    Manifest,
    NewerFormat,
    Samples,
    Shard,
    SourceRecord,
    Split,
    parse_manifest,
    to_json,
)
from textprep.dataset.trainer_limits import trainer_warnings
from textprep.errors import DataError
from textprep.execution.workspace import Workspace
from textprep.pipeline.accounting import Account
from textprep.pipeline.input_note import note_inputs
from textprep.pipeline.publishing import Publisher
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.recipe import Recipe
from textprep.pipeline.summary import DatasetSummary, SplitSummary
from textprep.sources.listing import Listing
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.loading import is_name


class Contents(NamedTuple):
    """What a job adds to the manifest."""

    layout: Layout
    settings: dict[str, Any]  # those that shape the output
    ledger: Ledger  # what became of the documents and tokens that were read
    shards: dict[str, list[Shard]]  # by split
    sources: tuple[SourceRecord, ...] = ()
    samples: Samples | UnsetType = UNSET
    dropped: Sequence[DropFile] = ()
    filters: Sequence[FilterRecord] = ()


class DatasetRecipe(Recipe[Manifest]):
    holds = "dataset"
    refuses_trial_over_dataset = True  # whether `--limit` may not cut down what is there
    job: BuildJob | EvalSamplesJob
    listing: Listing
    tokenizer: Tokenizer
    summary: DatasetSummary

    @abstractmethod
    def write_shards(self, space: Workspace, reading: ReadingStage, account: Account) -> Contents:
        """From the units' blocks to shards, through `self.publisher`."""

    def open_output(self, space: Workspace) -> list[Input]:
        self.publisher = Publisher(space)
        self.previous: Manifest | None = None
        if data := space.lock.read(f"{space.output}/{MANIFEST}"):
            try:
                self.previous = parse_manifest(data, f"{storage.shown(space.output)}/{MANIFEST}")
            except NewerFormat:
                raise
            except DataError:
                space.warnings.append(f"The old {MANIFEST} was damaged, and is replaced.")
        return self.previous.inputs if self.previous else []

    def check_input(self, reading: ReadingStage) -> None:
        """Refuse to lose over half of the dataset to files that are missing, or not read."""
        removed = self.summary.changes.removed
        if not self.previous or not removed or self.job.allow_shrink:
            return
        now, then = reading.tokens, self.previous.ledger.tokens.encoded
        # Another tokenizer's counts do not compare, unless the input was ids and no text at all.
        is_other_tokenizer = self.previous.tokenizer.fingerprint != self.tokenizer.fingerprint
        if is_other_tokenizer and self.previous.ledger.text_bytes:
            now = sum(unit.receipt.tally.text_bytes for unit in reading.units)
            then = self.previous.ledger.text_bytes
        if 2 * now >= then:
            return
        loss = f"{1 - now / then:.0%} of its tokens"
        listed = {file.name for file in self.listing.files}
        if missing := [name for name in removed if name not in listed]:
            raise DataError(
                f"{len(missing):,} input file(s) are missing, such as {missing[0]}. The dataset "
                f"would lose {loss}, so it was left as it is. Check that the input is all there, "
                "or pass --allow-shrink."
            )
        if self.refuses_trial_over_dataset:
            raise DataError(
                f"With this --limit the dataset would lose {loss}, so it was left as it is. "
                "Choose another --output for a trial, or pass --allow-shrink."
            )
        self.summary.warnings.append(f"With this --limit the dataset has lost {loss}.")

    def make(self, space: Workspace, reading: ReadingStage, account: Account) -> Manifest:
        job, ledger = self.job, account.ledger
        contents = self.write_shards(space, reading, account)
        ledger.tokens.encoded = reading.tokens
        ledger.add(contents.ledger)
        rejected = None
        if account.rejections:
            rejected = write_record(space.output, "rejected", ".jsonl", account.rejections)
        filters: File | UnsetType = UNSET
        if contents.filters:
            content = msgspec.json.encode(contents.filters)
            filters = write_record(space.output, DROPPED, ".json", [content])
        shared_settings = {"special_tokens": job.special_tokens, "limit": job.limit}
        tokenizer_name = job.tokenizer if is_name(job.tokenizer) else None
        return Manifest(
            kind="tokens" if contents.samples is UNSET else "evaluation",
            layout=contents.layout,
            samples=contents.samples,
            settings=shared_settings | contents.settings | self.listing.origin,
            tokenizer=tokenizer_record(self.tokenizer, tokenizer_name),
            ledger=ledger,
            rejected=rejected,
            dropped=list(contents.dropped) or UNSET,
            filters=filters,
            sources=list(contents.sources),
            splits={split: Split.of(shards) for split, shards in contents.shards.items()},
            inputs=account.inputs,
        )

    def review(self, space: Workspace, made: Manifest) -> None:
        if made.rejected:
            place = f"{self.summary.output}/{made.rejected.path}"
            space.warnings.append(f"Some input was rejected: see {place}")
        if self.previous and _only_the_shards_differ(self.previous, made):
            space.warnings.append(
                "The inputs and settings are as before, but the shards have changed: this "
                "textprep corrects how the old ones were sized or packed, or pyarrow was "
                "upgraded. A sampler state saved on the old shards does not fit the new ones."
            )
        space.warnings += trainer_warnings(made, self.tokenizer, self.job.keep_versions)
        space.warnings += stray_warnings(space.output, made, self.previous)

    def discard(self, space: Workspace) -> None:
        """Some trainers read every shard in the folder, whatever the manifest lists."""
        remove_uncommitted(space.output, space.lock, self.previous)

    def commit(self, space: Workspace, reading: ReadingStage, made: Manifest) -> None:
        note_inputs(reading, made)
        keep_versions = self.job.keep_versions
        commit(space.output, space.lock, made, self.previous, self.tokenizer, keep_versions)
        summary = self.summary
        summary.ledger = made.ledger
        summary.shards_written = self.publisher.shards_written
        summary.shards_reused = len(list(made.shards)) - summary.shards_written
        summary.splits = {
            name: SplitSummary(len(split.shards), split.rows, split.documents, split.tokens)
            for name, split in made.splits.items()
        }


def _only_the_shards_differ(old: Manifest, new: Manifest) -> bool:
    def shards(manifest: Manifest) -> object:
        return [(shard.sha256, shard.index.sha256) for shard in manifest.shards]

    def request(manifest: Manifest) -> bytes:
        sources = [(source.name, source.settings) for source in manifest.sources]
        asked = manifest.settings, sources, manifest.layout, manifest.samples or None
        read = manifest.inputs, list(manifest.splits), manifest.rejected
        return to_json([asked, read, manifest.tokenizer.fingerprint])

    return shards(old) != shards(new) and request(old) == request(new)
