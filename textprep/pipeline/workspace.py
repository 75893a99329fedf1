"""An output folder while a job holds it: its lock, its memo, its cache and its executor."""

import json
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import TypeVar

from textprep import storage
from textprep.cache.blocks import Damaged
from textprep.cache.memo import Memo
from textprep.config.jobs import Job
from textprep.config.sections import Running
from textprep.dataset.card import SIGNATURE
from textprep.dataset.folder import CARD, STATE, UNFINISHED, is_own, stem_for
from textprep.dataset.manifest import MANIFEST, to_json
from textprep.errors import StorageError, TextprepError, UsageError
from textprep.execution.executor import Executor
from textprep.execution.on_ray.cluster_check import refuse_job_folder
from textprep.execution.progress import Timed
from textprep.hashing import key_of
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import Summary
from textprep.storage.lock import Lock
from textprep.storage.locking import lock_for

Context = TypeVar("Context")
Item = TypeVar("Item")
Result = TypeVar("Result")

OWNER = f"{STATE}/owner"
SCRATCH = "scratch"
HARMLESS = {STATE, ".DS_Store", ".git", ".gitattributes", ".gitignore", ".gitkeep", "lost+found"}
RUN_RECORDS_KEPT = 30
MOST_REPAIRS = 3


def cache_folder(job: Job) -> str:
    output = storage.absolute(job.output)
    cache = storage.absolute(job.cache_dir) if job.cache_dir else f"{output}/{STATE}"
    if f"{cache}/".startswith(f"{output}/") and not f"{cache}/".startswith(f"{output}/{STATE}/"):
        raise UsageError("--cache-dir lies inside --output. Choose a folder outside it, or none.")
    return cache


def owner_of(output: str) -> str:
    """What textprep keeps in this folder: "dataset", "tokenizer" or nothing."""
    if owner := storage.read_if_present(f"{output}/{OWNER}"):
        return owner.decode(errors="replace")
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        manifest = json.loads(storage.read_if_present(f"{output}/{MANIFEST}") or "")
        if manifest["format_version"] and "inputs" in manifest:
            return "dataset" if "splits" in manifest else "tokenizer"
    return ""


def check_ownership(output: str, holds: str) -> None:
    """`holds` is "dataset" or "tokenizer"."""
    entry = storage.status(output)
    if entry and entry.kind != "folder":
        raise UsageError(f"The output {storage.shown(output)} is a file. Name a folder.")
    names = [child.name for child in storage.children(output) if child.name not in HARMLESS]
    foreign = names if owner_of(output) != holds else []
    if not foreign and CARD in names and holds == "dataset":
        foreign = [] if SIGNATURE.encode() in storage.read(f"{output}/{CARD}") else [CARD]
    if foreign:
        listed = ", ".join(map(storage.shown, foreign[:3])) + (", ..." if foreign[3:] else "")
        raise UsageError(
            f"{storage.shown(output)} holds files that are no part of a textprep {holds} "
            f"({listed}). Choose a new or empty folder for --output, or move them away."
        )


class Workspace:
    def __init__(self, job: Job, progress: Timed) -> None:
        self.output, self.cache = storage.absolute(job.output), cache_folder(job)
        self.progress, self.recheck = progress, job.recheck
        self.executor = Executor(job.section(Running), [f"{self.output}/{STATE}", self.cache])
        self.memo = Memo(f"{self.output}/{STATE}/memo")
        # In the cache, which every worker sees. Only this output's runs use it.
        self.scratch = f"{SCRATCH}/{key_of(os.fsencode(self.output))}"
        self.lock = Lock(self.output, "")
        self.warnings: list[str] = []
        self.written: dict[str, int] = {}  # shards written in this run, by their task's key

    def run(
        self,
        title: str,
        function: Callable[[Context, Item], Result],
        context: Context,
        items: Sequence[Item],
        sizes: Sequence[int],
        rate: float,
        in_kernels: bool = False,
    ) -> Iterator[tuple[int, Result]]:
        """A whole stage: choose where it runs, map it, and show its progress."""
        if items:
            seconds = [size / rate for size in sizes]
            self.executor.prepare(seconds, self.progress)
            self.progress.start(title, sum(sizes))
            for index, result in self.executor.map(function, context, items, seconds, in_kernels):
                self.progress.advance(sizes[index])
                yield index, result

    def mark_unfinished(self) -> None:
        if not storage.status(f"{self.output}/{UNFINISHED}"):
            storage.write(f"{self.output}/{UNFINISHED}", [b"A build has not ended here.\n"])

    def repairing(self, attempt: Callable[[], Result], *stages: ReadingStage) -> Result:
        """Whatever reads the cache may find it damaged."""
        for left in range(MOST_REPAIRS, -1, -1):
            try:
                return attempt()
            except Damaged as damage:
                for stage in stages if left else ():
                    stage.repair(set(damage.files), self.executor, self.progress)
        raise StorageError(
            f"Files in {storage.shown(self.cache)} are damaged as fast as they are made. "
            "Check the disk, and that no `textprep gc` runs on this cache."
        )

    def record(self, summary: Summary) -> None:
        """Time, host and engine belong here, never in the manifest."""
        self.progress.lap("")
        summary.stage_seconds = self.progress.seconds
        summary.seconds = round(sum(summary.stage_seconds.values()), 2)
        summary.executor = self.executor.name
        self.memo.compact()
        for entry in storage.children(f"{self.cache}/{self.scratch}"):
            if is_own(entry.path):
                storage.delete(entry.path)
        storage.prune(f"{self.cache}/{self.scratch}")
        folder = f"{self.output}/{STATE}/runs"
        earlier = [entry for entry in storage.children(folder) if is_own(entry.path)]
        number = int(earlier[-1].name[:8]) + 1 if earlier and earlier[-1].name[:8].isdigit() else 1
        record = {"ended": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()), "summary": summary}
        storage.write(
            f"{folder}/{number:08d}-{stem_for(number)}.json", [to_json(record)], durable=False
        )
        for entry in earlier[: 1 - RUN_RECORDS_KEPT]:
            storage.delete(entry.path)


@contextmanager
def workspace(job: Job, holds: str, progress: Timed) -> Iterator[Workspace]:
    """For a dry run nothing is locked or written."""
    output = storage.absolute(job.output)
    refuse_job_folder(output)
    check_ownership(output, holds)
    if job.dry_run:
        yield Workspace(job, progress)
        return
    with ExitStack() as stack:
        lock = stack.enter_context(lock_for(output, f"{output}/{STATE}/lock"))
        if storage.read_if_present(f"{output}/{OWNER}") != holds.encode():
            storage.write(f"{output}/{OWNER}", [holds.encode()])
        space = Workspace(job, progress)
        space.lock = lock
        space.warnings += [lock.warning] if lock.warning else []
        stack.enter_context(space.executor)
        try:
            yield space
        except BaseException:
            with suppress(TextprepError):
                space.memo.flush()
            raise
