"""`build --append`: what may be appended to, and how the old manifest and the new one join."""

from typing import Any

from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from textprep import storage
from textprep.config.jobs import BuildJob
from textprep.dataset.breakdown import Breakdown, join_breakdowns
from textprep.dataset.changes import SettingChange
from textprep.dataset.commit import write_record
from textprep.dataset.folder import list_dataset_files, open_checked
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import (
    BenchmarkRecord,
    EarlierVersion,
    File,
    Manifest,
    PreferenceCounts,
    SourceRecord,
    Split,
)
from textprep.dataset.versions import id_of
from textprep.engine.context import Context
from textprep.errors import DataError, UsageError
from textprep.inspection.drops import lacks_lists
from textprep.inspection.input_locations import read_locations
from textprep.inspection.reasons import read_filter_records
from textprep.jobs.dataset_folder import DatasetFolder, join_inputs, write_filters
from textprep.jobs.old_files import BUILD_AFRESH, OldFiles, hash_stored_ids, unhashed_ids
from textprep.outputs.drop_files import add_up_filters
from textprep.outputs.publishing import find_damaged
from textprep.passes.sources import Corpus
from textprep.selection.old_documents import OldDataset, OldHashes

DAMAGE_FIX = f"An append needs it. Else {BUILD_AFRESH}."
REVISION = "revision"  # of a Hub dataset: a later commit is how its new files come
SOURCE_COUNTS = (
    "documents_read",
    "text_bytes",
    "tokens_encoded",
    "tokens_wanted",
    "tokens_written",
    "tokens_trained",
)


class Append:
    def __init__(self, folder: DatasetFolder, corpus: Corpus[BuildJob]) -> None:
        """Refuses what cannot be appended to, and leaves the corpus only its new files."""
        assert folder.previous
        self.ctx, self.previous = ctx, previous = folder.ctx, folder.previous
        _check_settings(previous, folder.changed_settings)
        _check_whole(ctx, previous)
        self.locations = read_locations(ctx.output, previous)
        noted = self.locations.files if self.locations else {}
        self.old_files = OldFiles(ctx, previous, noted, corpus.listing.files)
        self.has_new_files = False
        for source in corpus.sources:
            settings, by_split = source.reading, {}
            for split, files in source.files.items():
                by_split[split], renamed = self.old_files.sort(files, settings, source.prefix)
                for file in renamed:
                    corpus.listing.passed_over[storage.shown(file.path)] = (
                        "appended under another name"
                    )
            source.files = by_split
            self.has_new_files |= any(by_split.values())

    def old_dataset(self) -> OldDataset:
        old, listed = self.previous, self.previous.hashes or []
        files = [file for file in listed if file.step is UNSET]
        hashes = OldHashes(files, unhashed_ids(old) if old.hashes_of or not files else None)
        if self.has_new_files and not files:
            hashes = replace(hashes, files=hash_stored_ids(self.ctx, old))
        return OldDataset(
            hashes,
            step_hashes=[file for file in listed if file.step is not UNSET],
            gone_files=[file.path for file in self.old_files.gone],
            last_records=self.old_files.last_records,
            preference_kind=old.preferences.kind if old.preferences else None,
        )

    def join(self, dataset: OldDataset, new: Manifest) -> Manifest:
        """The old shards come first, as they are."""
        old, output = self.previous, self.ctx.output
        if not self.has_new_files:
            return replace(old, tokenizer=new.tokenizer)
        ledger = Ledger()
        ledger.add(old.ledger)
        ledger.add(new.ledger)
        earlier = EarlierVersion(
            id_of(old), {name: len(split.shards) for name, split in old.splits.items()}
        )
        benchmarks = list(map(_join_benchmark, old.benchmarks or (), new.benchmarks or ()))
        # Lists of the new drops alone would pass for all of them.
        dropped = [] if lacks_lists(old) else [*(old.dropped or ()), *(new.dropped or ())]
        splits = [*old.splits, *(name for name, split in new.splits.items() if split.shards)]
        return replace(
            new,
            ledger=ledger,
            rejected=_join_rejections(output, old.rejected, new.rejected),
            dropped=dropped or UNSET,
            filters=_join_filters(output, old, new),
            benchmarks=benchmarks or UNSET,
            breakdown=old.breakdown
            and join_breakdowns([old.breakdown, new.breakdown or Breakdown()]),
            preferences=old.preferences and _join_preferences(old.preferences, new.preferences),
            sources=list(map(_join_source, old.sources, new.sources)),
            splits={name: _join_split(name, old, new) for name in splits},
            inputs=join_inputs(old.inputs, new.inputs),
            hashes=[*dataset.hashes.files, *dataset.step_hashes, *(new.hashes or ())],
            hashes_of=UNSET if dataset.hashes.unhashed_ids is None else "ids",
            appended_to=[*(old.appended_to or ()), earlier],
        )


def check_appendable(corpus: Corpus[Any]) -> None:
    """Also for the first append, so that the second is no surprise."""
    if cause := corpus.why_no_append:
        raise UsageError(
            f"{cause} needs all documents, and --append reads only the new ones. Build without "
            "--append: a refresh redoes only what the new files change."
        )


def _check_settings(previous: Manifest, changed: list[SettingChange]) -> None:
    if previous.settings.get("limit"):
        raise UsageError(
            "The dataset is a trial with --limit, which may hold only the start of a file, so "
            f"nothing can be appended to it. Choose a new --output, or {BUILD_AFRESH}."
        )
    if "phase" in previous.settings:
        raise UsageError(
            "The dataset is one phase of a run, and an append would not keep it apart from the "
            "others. Refresh them all with their job file."
        )
    changed = [change for change in changed if not _may_change(change)]
    if previous.settings.get("dedup") and not previous.hashes and not changed:
        raise UsageError(
            "The dataset was built with --dedup by release 0.1.0, which kept no hashes of its "
            "documents. Build it once more from all of its input, without --append."
        )
    if changed:
        listed = "".join(f"\n- {change}" for change in changed)
        raise UsageError(
            "--append needs the settings that the dataset was built with. Set them back, choose a "
            f"new --output, or {BUILD_AFRESH}. These have changed:{listed}"
        )


def _may_change(change: SettingChange) -> bool:
    is_dedup_turned_on = change.name == "dedup" and change.after
    return is_dedup_turned_on or change.name.rpartition(".")[2] == REVISION


def _check_whole(ctx: Context, previous: Manifest) -> None:
    """An append cannot write old files again, and must not commit a version that lacks one."""
    files = previous.data_files
    sizes = {path: entry.size for path, entry in list_dataset_files(ctx.output).items()}
    damaged = [file for file in files if sizes.get(file.path) != file.bytes]
    if ctx.job.recheck and not damaged:
        damaged = find_damaged(ctx, files)
    if damaged:
        raise DataError(
            f"{len(damaged):,} of the dataset's files are missing or damaged, such as "
            f"{storage.shown(ctx.output)}/{damaged[0].path}, and an append does not write them "
            f"again. Restore them, or {BUILD_AFRESH}."
        )


def _join_split(name: str, old: Manifest, new: Manifest) -> Split:
    splits = [manifest.splits[name] for manifest in (old, new) if name in manifest.splits]
    return Split.of([shard for split in splits for shard in split.shards])


def _join_source(old: SourceRecord, new: SourceRecord) -> SourceRecord:
    counts = [name for name in SOURCE_COUNTS if getattr(old, name) is not UNSET]
    joined = replace(old, **{name: getattr(old, name) + getattr(new, name) for name in counts})
    if isinstance(old.settings.get("epochs"), str) and old.epochs and new.epochs:
        distinct = old.tokens_wanted / old.epochs + new.tokens_wanted / new.epochs
        joined.epochs = round(joined.tokens_wanted / distinct, 4)
    return joined


def _join_preferences(old: PreferenceCounts, new: PreferenceCounts | UnsetType) -> PreferenceCounts:
    """The new count of contradictions is of all records."""
    return replace(old + new, contradicting=new.contradicting) if new else old


def _join_benchmark(old: BenchmarkRecord, new: BenchmarkRecord) -> BenchmarkRecord:
    return new.with_finds(old.found + new.found, old.documents_dropped + new.documents_dropped)


def _join_rejections(output: str, old: File | None, new: File | None) -> File | None:
    if not (old and new):
        return old or new
    with (
        open_checked(output, old, hashed=True) as first,
        open_checked(output, new, hashed=True) as second,
    ):
        return write_record(output, "rejected", ".jsonl", [bytes(first), bytes(second)])


def _join_filters(output: str, old: Manifest, new: Manifest) -> File | UnsetType:
    if not old.filters:
        return UNSET
    records = [*read_filter_records(output, old), *read_filter_records(output, new)]
    return write_filters(output, add_up_filters(records))
