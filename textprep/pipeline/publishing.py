"""Runs the tasks that write shards, skipping those whose files are as they were left."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from msgspec import Struct, field

from textprep import storage
from textprep.cache.blocks import Damaged
from textprep.dataset.folder import listing
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import File, Shard
from textprep.errors import StorageError
from textprep.hashing import sha256
from textprep.pipeline.workspace import Workspace

Context = TypeVar("Context")
Item = TypeVar("Item")
WRITE_RATE, HASH_RATE = 300e6, 1e9


class Written(Struct):
    shards: list[Shard] = []
    stamps: list[str | None] = []  # of each shard's files in turn
    ledger: Ledger = field(default_factory=Ledger)
    tokens_by_source: dict[str, int] = {}
    damaged: list[str] = []  # cache files that stood in the way

    @property
    def files(self) -> list[File]:
        return [file for shard in self.shards for file in shard.files]


def receipt(output: str, shards: list[Shard], ledger: Ledger) -> Written:
    written = Written(shards, [], ledger)
    for file in written.files:
        entry = storage.status(f"{output}/{file.path}")
        if entry is None or entry.size != file.bytes:
            raise StorageError(
                f"{storage.shown(output)}/{file.path} was written but is not there, whole. "
                "Check the storage and run the command again."
            )
        written.stamps.append(entry.stamp)
    return written


def is_intact(output: str, written: Written) -> bool:
    return all(sha256([storage.view(f"{output}/{f.path}")]) == f.sha256 for f in written.files)


def reusable(space: Workspace, keys: Sequence[str]) -> dict[int, Written]:
    present = {path: (e.size, e.stamp) for path, e in listing(space.output).items()}
    found = {}
    for index, key in enumerate(keys):
        if (written := space.memo.get(key, Written)) and all(
            present.get(file.path) == (file.bytes, stamp)
            for file, stamp in zip(written.files, written.stamps, strict=True)
        ):
            found[index] = written
    # Those that this very run wrote need no second look.
    doubted = [i for i in found if space.recheck and keys[i] not in space.written]
    receipts = [found[index] for index in doubted]
    sizes = [sum(file.bytes for file in written.files) for written in receipts]
    for done, intact in space.run(
        "Rechecking", is_intact, space.output, receipts, sizes, HASH_RATE
    ):
        if not intact:
            del found[doubted[done]]
    return found


def publish(
    space: Workspace,
    function: Callable[[Context, Item], Written],
    context: Context,
    items: Sequence[Item],
    keys: Sequence[str],
    sizes: Sequence[int],
) -> list[Written]:
    results = reusable(space, keys)
    left = [index for index in range(len(items)) if index not in results]
    if left:
        space.mark_unfinished()
    damaged = []
    todo, weights = [items[index] for index in left], [sizes[index] for index in left]
    for done, written in space.run("Writing", function, context, todo, weights, WRITE_RATE):
        damaged += written.damaged
        if not written.damaged:
            results[left[done]] = written
            space.written[keys[left[done]]] = len(written.shards)
            space.memo.put(keys[left[done]], written)
    if damaged:
        raise Damaged(*damaged)
    return [results[index] for index in range(len(items))]
