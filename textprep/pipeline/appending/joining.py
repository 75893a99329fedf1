"""One manifest from a dataset's and an addition's. The old shards come first, as they are."""

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from textprep.dataset.checked import opened
from textprep.dataset.commit import write_record
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import (
    BenchmarkRecord,
    Earlier,
    File,
    Input,
    Manifest,
    SourceRecord,
    Split,
)
from textprep.dataset.versions import id_of
from textprep.inspection.drops import lacks_lists
from textprep.inspection.reasons import filter_records
from textprep.pipeline.filter_records import added_up
from textprep.pipeline.sharded_recipe import write_filters
from textprep.selection.extent import OldDataset

SOURCE_COUNTS = (
    "documents_read",
    "text_bytes",
    "tokens_encoded",
    "tokens_wanted",
    "tokens_written",
    "tokens_trained",
)


def joined(output: str, old: Manifest, target: OldDataset, new: Manifest) -> Manifest:
    ledger = Ledger()
    ledger.add(old.ledger)
    ledger.add(new.ledger)
    earlier = Earlier(id_of(old), {name: len(split.shards) for name, split in old.splits.items()})
    benchmarks = list(map(_joined_benchmark, old.benchmarks or (), new.benchmarks or ()))
    # Lists of the new drops alone would pass for all of them.
    dropped = [] if lacks_lists(old) else [*(old.dropped or ()), *(new.dropped or ())]
    splits = [*old.splits, *(name for name, split in new.splits.items() if split.shards)]
    return replace(
        new,
        ledger=ledger,
        rejected=_joined_rejections(output, old.rejected, new.rejected),
        dropped=dropped or UNSET,
        filters=_joined_filters(output, old, new),
        benchmarks=benchmarks or UNSET,
        sources=list(map(_joined_source, old.sources, new.sources)),
        splits={name: _joined_split(name, old, new) for name in splits},
        inputs=joined_inputs(old.inputs, new.inputs),
        hashes=[*target.hashes, *(new.hashes or ())],
        hashes_of=UNSET if target.unhashed_ids is None else "ids",
        appended_to=[*(old.appended_to or ()), earlier],
    )


def joined_inputs(old: list[Input], new: list[Input]) -> list[Input]:
    """A file that was cut short before is in both, and keeps its place."""
    return list({file.path: file for file in [*old, *new]}.values())


def _joined_split(name: str, old: Manifest, new: Manifest) -> Split:
    splits = [own.splits[name] for own in (old, new) if name in own.splits]
    return Split.of([shard for split in splits for shard in split.shards])


def _joined_source(old: SourceRecord, new: SourceRecord) -> SourceRecord:
    counts = [name for name in SOURCE_COUNTS if getattr(old, name) is not UNSET]
    return replace(old, **{name: getattr(old, name) + getattr(new, name) for name in counts})


def _joined_benchmark(old: BenchmarkRecord, new: BenchmarkRecord) -> BenchmarkRecord:
    return new.with_finds(old.found + new.found, old.documents_dropped + new.documents_dropped)


def _joined_rejections(output: str, old: File | None, new: File | None) -> File | None:
    if not (old and new):
        return old or new
    with opened(output, old, hashed=True) as first, opened(output, new, hashed=True) as second:
        return write_record(output, "rejected", ".jsonl", [bytes(first), bytes(second)])


def _joined_filters(output: str, old: Manifest, new: Manifest) -> File | UnsetType:
    if not old.filters:
        return UNSET
    records = [*filter_records(output, old), *filter_records(output, new)]
    return write_filters(output, added_up(records))
