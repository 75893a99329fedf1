"""`textprep gc`: frees the cache and what crashes left. It knows its own files by their names."""

import time

import msgspec

from textprep import storage
from textprep.cache.folder import KEPT, SCRATCH
from textprep.cache.memo import Memo
from textprep.dataset.commit import remove_uncommitted, stray_warnings
from textprep.dataset.folder import STATE, is_own
from textprep.dataset.manifest import MANIFEST, load_any_manifest
from textprep.dataset.ownership import owner_of
from textprep.dataset.permit import revoke
from textprep.errors import UsageError
from textprep.storage.locking import lock_for


class Freed(msgspec.Struct):
    files: int
    bytes: int
    seconds: float
    warnings: list[str]


def gc(output: str, cache: str | None, keep_current: bool) -> Freed:
    started, owner = time.monotonic(), owner_of(output)
    if not owner:
        raise UsageError(f"{storage.shown(output)} is no output of textprep's. Check the path.")
    state = f"{output}/{STATE}"
    roots = [output, *([cache] if cache else [])]
    with lock_for(output, f"{state}/lock") as lock:
        before = _sizes(roots)
        revoke(output)
        has_manifest = owner == "dataset" and storage.status(f"{output}/{MANIFEST}")
        manifest = load_any_manifest(output) if has_manifest else None
        remove_uncommitted(output, lock, manifest)
        warnings = stray_warnings(output, manifest) if manifest else []
        unneeded = []
        # The memo holds just what the last run used.
        kept = Memo(f"{state}/memo").cache_files() if keep_current else set()
        for root in dict.fromkeys([state, cache or state]):
            for name, entry in storage.files_under(root).items():
                is_cache = name.startswith((f"{KEPT}/", f"{SCRATCH}/")) and name not in kept
                if is_cache or storage.TEMPORARY_NAME.fullmatch(entry.name):
                    unneeded.append(entry.path)
        lock.confirm()
        # Receipts first, so that an interrupted run leaves none without its blocks.
        for path in sorted(filter(is_own, unneeded), key=lambda path: not path.endswith(".json")):
            storage.delete(path)
        after = _sizes(roots)
    gone = [size for path, size in before.items() if path not in after]
    warnings += [lock.warning] if lock.warning else []
    return Freed(len(gone), sum(gone), round(time.monotonic() - started, 2), warnings)


def _sizes(roots: list[str]) -> dict[str, int]:
    return {
        entry.path: entry.size for root in roots for entry in storage.files_under(root).values()
    }
