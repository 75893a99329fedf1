"""What the stages of one run share, and `Context.map`, which runs a stage."""

import secrets
from array import array
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import copy
from dataclasses import dataclass, replace
from tempfile import TemporaryDirectory
from typing import Generic, Self

from textprep import storage
from textprep.config.jobs import Job
from textprep.config.sections import RunSettings
from textprep.dataset.folder import STATE, check_ownership, claim_folder
from textprep.dataset.permit import Permits
from textprep.engine.cache import SCRATCH_PARTS, Cache, CacheMiss, clear_folder
from textprep.engine.executor import Executor
from textprep.engine.gc import note_cache
from textprep.engine.memo import Memo
from textprep.engine.on_ray.cluster import refuse_job_folder
from textprep.engine.progress import Timed
from textprep.engine.tasks import Item, Result, Shared, result_type
from textprep.errors import StorageError, TextprepError, strict_refusal
from textprep.sequences import SpilledList, picked
from textprep.storage.locks import Lock, lock_for

MOST_REPAIRS = 3  # of any one cache file


@dataclass
class Stage(Generic[Shared, Item, Result]):
    """A cached, parallel map: `task(shared, item)` for each item.

    Items and results travel through msgspec, which takes their types from the task's annotations.
    A task may run twice, so doing so must be harmless.
    """

    title: str  # for the progress bar. A stage without one shows none
    task: Callable[[Shared, Item], Result]
    shared: Shared
    items: Sequence[Item]
    size: Callable[[Item], int]  # the bytes that an item's task reads
    # All that decides an item's result. An item without a key is never skipped.
    key: Callable[[Item], str | None] | None = None
    bytes_per_second: float = 400e6  # a rough rate on one core
    in_kernels: bool = False  # kernels release the interpreter's lock, so threads help
    needs_gpu: bool = False  # then it has a worker for each

    def __post_init__(self) -> None:
        self.result_type: type[Result] = result_type(self.task)

    def key_at(self, number: int) -> str | None:
        """Items go by their numbers, since getting one out of `items` may mean decoding it."""
        return self.key(self.items[number]) if self.key else None

    def recall(self, ctx: "Context", number: int) -> Result | None:
        return ctx.recall(self.key_at(number), self.result_type)

    def remember(self, ctx: "Context", number: int, result: Result) -> None:
        ctx.remember(self.key_at(number), result)

    def prepare(self, ctx: "Context") -> None:
        """Called when only the items that must run are left, if there are any."""

    def estimate_seconds(self, ctx: "Context", sizes: list[int]) -> list[float]:
        return [size / self.bytes_per_second for size in sizes]


class Context:
    """One run of a job: its locked output folder, its cache and its executor."""

    lock: Lock
    permits: Permits
    memo: Memo
    executor: Executor

    def __init__(self, job: Job, progress: Timed) -> None:
        self.job, self.progress = job, progress
        self.output, self.cache = storage.absolute(job.output), Cache.of(job)
        self.run_id = secrets.token_hex(8)  # marks results, so that the summary can count ours
        self.warnings: list[str] = []
        # Whether a task checks the cache files of an earlier result before it reuses that.
        self.checks_cache = job.recheck
        self.scope = ""  # starts the memo's keys of what is written to the output
        self._holds: str | None = None
        self._phases: dict[str, Context] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        with self._stack:
            if kind and hasattr(self, "memo") and not self.job.dry_run:
                with suppress(TextprepError):  # so that the next run keeps what is finished
                    self.memo.flush()

    def open_output(self, holds: str) -> None:
        """Nothing is written before this, or in a dry run. See `read_owner` for `holds`."""
        if self._holds:  # in an earlier attempt
            return
        self._lock_output(holds)
        state = f"{self.output}/{STATE}"
        self.memo = Memo(f"{state}/memo")
        executor = Executor(self.job.section(RunSettings), self.progress, [state, self.cache.root])
        self.executor = self._stack.enter_context(executor)

    def open_phase(self, name: str) -> "Context":
        """This run, with the output in that folder. It shares the cache, memo and workers."""
        if name not in self._phases:
            phase = copy(self)
            phase.output, phase.scope = f"{self.output}/{name}", f"{name}/"
            phase._lock_output("dataset")
            self._phases[name] = phase
        return self._phases[name]

    def _lock_output(self, holds: str) -> None:
        output = self.output
        refuse_job_folder(output)
        check_ownership(output, holds)
        self._holds, self.lock = holds, Lock(output, "")
        if not self.job.dry_run:
            self.lock = self._stack.enter_context(lock_for(output, f"{output}/{STATE}/lock"))
            claim_folder(output, holds)
            if self.job.cache_dir:
                note_cache(output, self.cache.root)
            self.permits = self._stack.enter_context(Permits(output, self.lock))
        self.warnings += [self.lock.warning] if self.lock.warning else []

    @contextmanager
    def rehearsing(self) -> Iterator["Context"]:
        """For a dry run: its stages run in this process, and write to a temporary folder."""
        rehearsal, settings = copy(self), RunSettings(executor="inline")
        with TemporaryDirectory() as folder, Executor(settings, self.progress) as executor:
            rehearsal.cache = Cache(self.cache.root, self.cache.scratch, folder)
            rehearsal.executor, rehearsal._phases = executor, {}
            yield rehearsal

    def map(self, stage: Stage[Shared, Item, Result]) -> Sequence[Result]:
        """A result for each item, in their order. Only the items that the memo lacks run."""
        results, due = SpilledList(stage.result_type), array("q")
        for number in range(len(stage.items)):
            if (known := stage.recall(self, number)) is None:
                due.append(number)
            else:
                results[number] = known
        if not due:
            return results

        are_all_due = len(due) == len(stage.items)
        left = replace(stage, items=stage.items if are_all_due else picked(stage.items, due))
        left.prepare(self)
        sizes = list(map(left.size, left.items))
        seconds = left.estimate_seconds(self, sizes)
        for index, result in self.executor.run_tasks(
            left.title,
            left.task,
            left.shared,
            left.items,
            sizes,
            seconds,
            left.in_kernels,
            left.needs_gpu,
        ):
            stage.remember(self, due[index], result)
            results[due[index]] = result
        return results

    def recall(self, key: str | None, kind: type[Result]) -> Result | None:
        return None if key is None or self.job.recheck else self.memo.get(key, kind)

    def remember(self, key: str | None, result: object) -> None:
        if key is not None and not self.job.dry_run:
            self.memo.put(key, result)

    def run_with_repair(self, attempt: Callable[[], Result]) -> Result:
        """Call `attempt` again whenever the cache turns out to lack a file.

        The results that name the file are forgotten. All other finished work is in the memo.
        """
        misses = Counter[str]()
        while True:
            try:
                return attempt()
            except CacheMiss as miss:
                misses.update(miss.files)
                if max(misses.values()) > MOST_REPAIRS:
                    raise StorageError(
                        f"Files in {storage.shown(self.cache.root)} are damaged as fast as they "
                        "are made. Check the disk, and that no `textprep gc` runs on this cache."
                    ) from None
                self.memo.forget(miss.files)
                self.checks_cache = True

    def stop_if_strict(self) -> None:
        """A job calls this as soon as it can, so that little work is in vain."""
        if self.job.strict and self.warnings:
            raise strict_refusal("committed", list(dict.fromkeys(self.warnings)))

    def tidy(self) -> None:
        """After the commit: keep only what this run has used of the memo, and no scratch file."""
        self.memo.compact()
        cache = self.cache
        entries = storage.children(cache.path(cache.scratch))
        parts = [f"{cache.scratch}/{entry.name}" for entry in entries if entry.kind == "folder"]
        # With every part in use there are over a thousand files, and may be millions.
        if len(parts) == SCRATCH_PARTS and self.executor.name != "inline":
            self.map(Stage("", clear_folder, cache, parts, lambda _: 1, bytes_per_second=1))
        else:
            for part in parts:
                clear_folder(cache, part)
        clear_folder(cache, cache.scratch)
