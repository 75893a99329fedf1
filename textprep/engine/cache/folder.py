"""Where a job's cache lies."""

import os
from typing import Self

from msgspec import Struct

from textprep import storage
from textprep.config.jobs import Job
from textprep.dataset.folder import STATE, is_managed
from textprep.errors import UsageError
from textprep.hashing import key_of

# Work that outlasts its run. Every release uses this folder name, so `gc` frees all their files.
KEPT = "segments"
# Work that is removed when its run ends.
SCRATCH = "scratch"
SCRATCH_PARTS = 256  # folders, named by two hexadecimal digits, so that many tasks can clear it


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

    def file_in(self, folder: str, stem: str) -> str:
        part = f"{stem[:2]}/" if folder == self.scratch else ""
        return f"{folder}/{part}{stem}.ids"


def clear_folder(cache: Cache, folder: str) -> None:
    for entry in storage.children(cache.path(folder)):
        if is_managed(entry.path):
            storage.delete(entry.path)
    storage.prune(cache.path(folder))
