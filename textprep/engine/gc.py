"""`textprep gc`: deletes retired versions, the cache and what crashes left, and no other file."""

import time

import msgspec

from textprep import storage
from textprep.dataset.commit import remove_uncommitted, stray_warnings
from textprep.dataset.folder import STATE, has_lost_manifest, is_managed, read_owner, stem_for
from textprep.dataset.manifest import MANIFEST, load_manifest, to_json
from textprep.dataset.permit import revoke
from textprep.dataset.phases import list_phases
from textprep.dataset.retention import delete_retired
from textprep.dataset.versions import archived_id, list_older_versions, load_pins
from textprep.engine.cache import KEPT, SCRATCH
from textprep.engine.memo import Memo
from textprep.errors import DataError, UsageError
from textprep.storage.locks import lock_for

CACHE_NOTES = f"{STATE}/caches"


class Freed(msgspec.Struct):
    files: int
    bytes: int
    seconds: float
    warnings: list[str]
    versions: list[str]  # the ids of those that it deleted
    # What still holds old data.
    kept_versions: list[str]
    pins: list[str]
    caches: list[str]


def gc(output: str, cache: str | None, keep_current: bool) -> Freed:
    """Of phases, it frees each one's folder, and the cache that they share."""
    freed, phases = _free(output, cache, keep_current), list_phases(output)
    for name in (phase.name for phase in phases if storage.status(f"{output}/{phase.name}")):
        more = _free(f"{output}/{name}", None, keep_current)
        freed.files, freed.bytes = freed.files + more.files, freed.bytes + more.bytes
        freed.seconds, freed.warnings = freed.seconds + more.seconds, freed.warnings + more.warnings
        freed.versions += more.versions
        freed.kept_versions += more.kept_versions
        freed.pins += [f"{pin} of {name}" for pin in more.pins]
    return freed


def _free(output: str, cache: str | None, keep_current: bool) -> Freed:
    started, owner = time.monotonic(), read_owner(output)
    if not owner:
        raise UsageError(f"{storage.shown(output)} is no output of textprep's. Check the path.")
    state = f"{output}/{STATE}"
    roots = [output, *([cache] if cache else [])]
    with lock_for(output, f"{state}/lock") as lock:
        before = _sizes(roots)
        revoke(output)
        has_manifest = owner == "dataset" and storage.status(f"{output}/{MANIFEST}")
        manifest = load_manifest(output) if has_manifest else None
        if owner == "dataset" and not manifest and has_lost_manifest(output):
            raise DataError(
                f"{storage.shown(output)} has lost its {MANIFEST}, so gc cannot tell which shards "
                "are current. Restore it, or build again."
            )
        deleted = []
        if owner != "phases":  # whose files of ours all belong to its datasets
            deleted = remove_uncommitted(output, lock, manifest).versions
            delete_retired(output, lock)
        warnings = stray_warnings(output, manifest) if manifest else []
        unneeded = []
        # The memo holds just what the last run used.
        job_output = (
            output.rpartition("/")[0] if manifest and "phase" in manifest.settings else output
        )
        kept = Memo(f"{job_output}/{STATE}/memo").cache_files() if keep_current else set()
        for root in dict.fromkeys([state, cache or state]):
            for name, entry in storage.files_under(root).items():
                is_cache = name.startswith((f"{KEPT}/", f"{SCRATCH}/")) and name not in kept
                if is_cache or storage.TEMPORARY_NAME.fullmatch(entry.name):
                    unneeded.append(entry.path)
        lock.confirm()
        # The units' results first, so that an interrupted run leaves none without its blocks.
        for path in sorted(
            filter(is_managed, unneeded), key=lambda path: not path.endswith(".json")
        ):
            storage.delete(path)
        after = _sizes(roots)
        pinned = {} if owner == "phases" else load_pins(output)
        pins = [name for name, version in pinned.items() if version != manifest]
        caches = outside_caches(output, emptied=cache)
    gone = [size for path, size in before.items() if path not in after]
    warnings += [lock.warning] if lock.warning else []
    seconds = round(time.monotonic() - started, 2)
    older = [] if owner == "phases" else list(map(archived_id, list_older_versions(output)))
    return Freed(len(gone), sum(gone), seconds, warnings, deleted, older, pins, caches)


def note_cache(output: str, cache: str) -> None:
    """So that `gc` can name a cache outside the output, which holds the text's tokens too."""
    if not cache.startswith(f"{output}/") and not storage.status(path := _note_of(output, cache)):
        storage.write(path, [to_json(storage.shown(cache))])


def outside_caches(output: str, emptied: str | None) -> list[str]:
    if emptied:
        storage.delete(_note_of(output, emptied))
    notes = filter(
        is_managed, (entry.path for entry in storage.children(f"{output}/{CACHE_NOTES}"))
    )
    return sorted(msgspec.json.decode(storage.read(note), type=str) for note in notes)


def _note_of(output: str, cache: str) -> str:
    return f"{output}/{CACHE_NOTES}/{stem_for(storage.shown(cache))}.json"


def _sizes(roots: list[str]) -> dict[str, int]:
    return {
        entry.path: entry.size for root in roots for entry in storage.files_under(root).values()
    }
