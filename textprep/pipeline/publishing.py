"""Runs the tasks that write shards, skipping those whose files are as they were left."""

from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from textprep import storage
from textprep.dataset.dropped import FilterRecord
from textprep.dataset.folder import listing, mark_unfinished
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import DropFile, File, HashFile, Shard
from textprep.dataset.permit import Permit
from textprep.engine.executor import Stage
from textprep.engine.tasks import Context, Item
from textprep.engine.workspace import Workspace
from textprep.errors import StorageFailing
from textprep.hashing import sha256
from textprep.sequences import picked

WRITE_RATE, HASH_RATE = 300e6, 1e9


class Written(Struct):
    """What a task that writes shards returns."""

    shards: list[Shard]
    ledger: Ledger
    stamps: list[str | None] = []  # the status of each of `files`, as the task left it
    tokens_by_source: list[int] = []
    trained_by_source: list[int] = []  # where there is a loss mask
    dropped: list[DropFile] = []
    filters: list[FilterRecord] = []
    hashes: list[HashFile] = []

    @property
    def files(self) -> list[File]:
        of_shards = (file for shard in self.shards for file in shard.files)
        return [*of_shards, *self.dropped, *self.hashes]


def confirmed(output: str, written: Written) -> Written:
    for file in written.files:
        entry = storage.status(f"{output}/{file.path}")
        if entry is None or entry.size != file.bytes:
            raise StorageFailing(
                f"{storage.shown(output)}/{file.path} was written but is not there, whole. "
                "Check the storage and run the command again."
            )
        written.stamps.append(entry.stamp)
    return written


def is_intact(output: str, written: Written) -> bool:
    return all(sha256([storage.view(f"{output}/{f.path}")]) == f.sha256 for f in written.files)


class Publisher:
    """A task is known by a key, which covers all that decides its shards."""

    def __init__(self, space: Workspace) -> None:
        self.space = space
        self._written_now: dict[str, Written] = {}
        self._written_early: set[str] = set()

    @property
    def shards_written(self) -> int:
        return sum(len(written.shards) for written in self._written_now.values())

    def remember_early(self, key: str, written: Written) -> None:
        """Of a task that ran before its stage. It counts as written only if that asks for it."""
        self.space.memo.put(key, written)
        self._written_early.add(key)

    def reusable(self, keys: Iterable[str]) -> dict[str, Written]:
        """The results of those tasks that need not run again."""
        space = self.space
        present = {path: (entry.size, entry.stamp) for path, entry in listing(space.output).items()}
        found = {}
        for key in keys:
            if (written := space.memo.get(key, Written)) and all(
                present.get(file.path) == (file.bytes, stamp)
                for file, stamp in zip(written.files, written.stamps, strict=True)
            ):
                found[key] = written
                if key in self._written_early:
                    self._written_now[key] = written
        if space.recheck:
            for key in self._damaged(found):
                del found[key]
        return found

    def _damaged(self, found: dict[str, Written]) -> list[str]:
        doubted = [key for key in found if key not in self._written_now]
        items = [found[key] for key in doubted]
        sizes = [sum(file.bytes for file in written.files) for written in items]
        stage = Stage("Rechecking", is_intact, HASH_RATE)
        verdicts = self.space.executor.run(stage, self.space.output, items, sizes)
        return [key for key, intact in zip(doubted, verdicts, strict=True) if not intact]

    def publish(
        self,
        task: Callable[[tuple[Context, Permit], Item], Written],
        context: Context,
        keys: Sequence[str],
        items: Sequence[Item],
        size_of: Callable[[Item], int],
        prepare: Callable[[Sequence[Item]], Sequence[Item]] = lambda due: due,
        title: str = "Writing",
    ) -> dict[str, Written]:
        """A result for each key. The items that are due go through `prepare`, and then the task."""
        results = self.reusable(keys)
        numbers = [number for number, key in enumerate(keys) if key not in results]
        if not numbers:
            return results
        mark_unfinished(self.space.output)
        due = prepare(picked(items, numbers))
        stage, sizes = Stage(title, task, WRITE_RATE), list(map(size_of, due))
        permitted = context, self.space.permits.issue()
        for index, written in self.space.executor.stream(stage, permitted, due, sizes):
            key = keys[numbers[index]]
            results[key] = self._written_now[key] = written
            self.space.memo.put(key, written)
        return results
