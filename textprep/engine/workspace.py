"""What the stages of one run share: the locked output folder, the cache and the executor."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from textprep import storage
from textprep.config.jobs import Job, TrainBpeJob
from textprep.config.sections import Running
from textprep.dataset.folder import STATE
from textprep.dataset.ownership import check_ownership, claim
from textprep.dataset.permit import Permits
from textprep.engine.cache.folder import SCRATCH_PARTS, Cache, clear_folder
from textprep.engine.cache.memo import Memo
from textprep.engine.executor import Executor
from textprep.engine.on_ray.sharing import refuse_job_folder
from textprep.engine.progress import Progress
from textprep.errors import TextprepError
from textprep.storage.lock import Lock
from textprep.storage.locking import lock_for


class Workspace:
    def __init__(self, job: Job, lock: Lock, progress: Progress) -> None:
        self.output = storage.absolute(job.output)
        self.lock, self.permits = lock, Permits(self.output, lock)
        self.cache = Cache.of(job)
        self.recheck, self.is_dry_run = job.recheck, job.dry_run
        state = f"{self.output}/{STATE}"
        self.memo = Memo(f"{state}/memo")
        libraries = ["regex"] if isinstance(job, TrainBpeJob) else []  # it cuts the pieces
        folders = [state, self.cache.root]
        self.executor = Executor(job.section(Running), progress, folders, libraries)
        self.warnings = [lock.warning] if lock.warning else []

    def clear_scratch(self) -> None:
        cache = self.cache
        entries = storage.children(cache.path(cache.scratch))
        parts = [f"{cache.scratch}/{entry.name}" for entry in entries if entry.kind == "folder"]
        if len(parts) == SCRATCH_PARTS:  # there are over a thousand files, and may be millions
            list(self.executor.map(clear_folder, cache, parts, seconds=[1] * len(parts)))
        else:
            for part in parts:
                clear_folder(cache, part)
        clear_folder(cache, cache.scratch)


@contextmanager
def workspace(job: Job, holds: str, progress: Progress) -> Iterator[Workspace]:
    """`holds` is "dataset" or "tokenizer". For a dry run nothing is locked or written."""
    output = storage.absolute(job.output)
    refuse_job_folder(output)
    check_ownership(output, holds)
    if job.dry_run:
        space = Workspace(job, Lock(output, ""), progress)
        with space.executor:
            yield space
        return
    with lock_for(output, f"{output}/{STATE}/lock") as lock:
        claim(output, holds)
        space = Workspace(job, lock, progress)
        with space.permits, space.executor:
            try:
                yield space
            except BaseException:
                with suppress(TextprepError):  # so that the next run keeps what is finished
                    space.memo.flush()
                raise
