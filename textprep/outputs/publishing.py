"""The stages that write into the dataset folder. A task is skipped if its files are intact."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from textprep import storage
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.folder import list_dataset_files, mark_unfinished
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import DropFile, File, HashFile, Shard
from textprep.dataset.permit import Permit
from textprep.engine.context import Context, Stage
from textprep.engine.tasks import Item, Shared
from textprep.errors import StorageFailing
from textprep.hashing import sha256

WRITE_RATE, HASH_RATE = 300e6, 1e9


class Written(Struct):
    """What a task that writes shards returns."""

    shards: list[Shard]
    ledger: Ledger
    run: str = ""  # that wrote it
    stamps: list[str | None] = []  # the status of each of `files`, as the task left it
    tokens_by_source: list[int] = []
    unplanned_by_source: list[int] = []  # of those, what a layout has added, which no mix foresees
    trained_by_source: list[int] = []  # where there is a loss mask
    dropped: list[DropFile] = []
    filters: list[FilterRecord] = []
    hashes: list[HashFile] = []

    @property
    def files(self) -> list[File]:
        of_shards = (file for shard in self.shards for file in shard.files)
        return [*of_shards, *self.dropped, *self.hashes]


def confirm_files(output: str, written: Written) -> Written:
    for file in written.files:
        entry = storage.status(f"{output}/{file.path}")
        if entry is None or entry.size != file.bytes:
            raise StorageFailing(
                f"{storage.shown(output)}/{file.path} was written but is not there, whole. "
                "Check the storage and run the command again."
            )
        written.stamps.append(entry.stamp)
    return written


def publish(
    ctx: Context,
    title: str,
    task: Callable[[tuple[Shared, Permit], Item], Written],
    shared: Shared,
    items: Sequence[Item],
    size: Callable[[Item], int],
    key: Callable[[Item], str],
    prepare: Callable[[Sequence[Item]], Sequence[Item]] = lambda due: due,
) -> dict[str, Written]:
    """What each item's task wrote, by its key. The items that must run go through `prepare`."""
    keys = [ctx.scope + key(item) for item in items]
    stage = _WritingStage(
        title,
        task,
        (shared, None),
        items,
        size,
        bytes_per_second=WRITE_RATE,
        keys=keys,
        reusable=find_reusable(ctx, keys),
        prepare_items=prepare,
    )
    return dict(zip(keys, ctx.map(stage), strict=True))


@dataclass
class _WritingStage(Stage[Any, Any, Written]):
    keys: Sequence[str] = ()
    reusable: dict[str, Written] = field(default_factory=dict)
    prepare_items: Callable[[Sequence[Any]], Sequence[Any]] = list

    def key_at(self, number: int) -> str:
        return self.keys[number]

    def recall(self, ctx: Context, number: int) -> Written | None:
        return self.reusable.get(self.keys[number])

    def remember(self, ctx: Context, number: int, result: Written) -> None:
        result.run = ctx.run_id
        super().remember(ctx, number, result)

    def prepare(self, ctx: Context) -> None:
        mark_unfinished(ctx.output)
        self.items = self.prepare_items(self.items)
        self.shared = self.shared[0], ctx.permits.issue()


def find_reusable(ctx: Context, keys: Iterable[str]) -> dict[str, Written]:
    """The results of those tasks that need not run again."""
    present = {
        path: (entry.size, entry.stamp) for path, entry in list_dataset_files(ctx.output).items()
    }
    found = {}
    for key in keys:
        # Even --recheck takes these, since it is enough to hash their files.
        if (written := ctx.memo.get(key, Written)) and all(
            present.get(file.path) == (file.bytes, stamp)
            for file, stamp in zip(written.files, written.stamps, strict=True)
        ):
            found[key] = written
    if not ctx.job.recheck:
        return found
    older = (written for written in found.values() if written.run != ctx.run_id)
    damaged = {file.path for file in find_damaged(ctx, [f for w in older for f in w.files])}
    return {key: w for key, w in found.items() if damaged.isdisjoint(f.path for f in w.files)}


def find_damaged(ctx: Context, files: Sequence[File]) -> list[File]:
    """Those of the dataset's files that have another hash."""
    items = [(file.path, file.sha256, file.bytes) for file in files]
    stage = Stage(
        "Rechecking",
        has_its_hash,
        ctx.output,
        items,
        lambda item: item[2],
        bytes_per_second=HASH_RATE,
    )
    return [file for file, is_whole in zip(files, ctx.map(stage), strict=True) if not is_whole]


def has_its_hash(output: str, file: tuple[str, str, int]) -> bool:
    path, digest, _ = file
    return sha256([storage.view(f"{output}/{path}")]) == digest


def count_new_shards(ctx: Context, results: Iterable[Written]) -> int:
    return sum(len(written.shards) for written in results if written.run == ctx.run_id)
