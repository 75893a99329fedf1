"""Where a job's cache lies."""

import os
from typing import Self

from msgspec import Struct

from textprep import storage
from textprep.config.jobs import Job
from textprep.dataset.folder import STATE, is_own
from textprep.errors import UsageError
from textprep.hashing import key_of

# Work that outlasts its run. Every release uses this folder name, so `gc` frees all their files.
KEPT = "segments"
# Work that is removed when its run ends.
SCRATCH = "scratch"


class Cache(Struct, frozen=True):
    root: str  # every worker sees it
    scratch: str  # a folder below `root`, which only this output's runs use

    @classmethod
    def of(cls, job: Job) -> Self:
        output = storage.absolute(job.output)
        state = f"{output}/{STATE}"
        root = storage.absolute(job.cache_dir) if job.cache_dir else state
        if f"{root}/".startswith(f"{output}/") and not f"{root}/".startswith(f"{state}/"):
            raise UsageError(
                "--cache-dir lies inside --output. Choose a folder outside it, or none."
            )
        return cls(root, f"{SCRATCH}/{key_of(os.fsencode(output))}")

    def path(self, file: str) -> str:
        return f"{self.root}/{file}"

    def clear_scratch(self) -> None:
        for entry in storage.children(self.path(self.scratch)):
            if is_own(entry.path):
                storage.delete(entry.path)
        storage.prune(self.path(self.scratch))
