"""Which versions' files stay in place: retiring the others, pinning, and deleting the retired.

Some trainers read every shard in `train/`. So only the files of the current, pinned and
`--keep-versions` versions lie where their manifests say. Those of all other versions lie at the
same paths below `retired/`, where readers look next. Only `delete_retired` deletes a version.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from textprep import storage
from textprep.dataset import versions
from textprep.dataset.folder import (
    PINS,
    RETIRED,
    STATE,
    VERSIONS,
    is_managed,
    is_retired,
    list_dataset_files,
    mark_unfinished,
    retired_path,
    spare_path,
)
from textprep.dataset.manifest import Manifest, load_manifest, to_json
from textprep.errors import DataError, UsageError, some_of
from textprep.storage.locks import Lock, lock_for

MOVES_AT_ONCE = 64  # in an object store a move is a copy, which takes a second or more


class RetiredVersions(NamedTuple):
    versions: list[str]  # the ids of those that no pin keeps, newest first
    bytes: int


def place_files(
    output: str,
    lock: Lock,
    current: Manifest | None,
    keep_versions: int | None = None,
    is_manifest_lost: bool = False,
) -> RetiredVersions:
    """Puts each managed file where it belongs. Without `keep_versions`, kept versions stay so.

    A file of no version is a leftover and is deleted, unless a lost manifest may have listed it.
    """
    pins = versions.load_pins(output)  # before the listing, since `unpin` retires and then deletes
    present = list_dataset_files(output)
    older = _manifest_places(present, current, keep_versions)
    kept = [path for path, place in older.items() if not is_retired(place)]
    retired = [path for path, place in older.items() if is_retired(place)]

    needed = {file.path for file in current.data_files} if current else set()
    for manifest in [*_load_readable(output, kept), *pins.values()]:
        needed |= _paths_needed_by(manifest, current)
    ours = set(filter(is_managed, present)) - older.keys()
    ours -= set(map(versions.pin_path, pins))
    in_retired = {path for path in ours if is_retired(path)}
    unneeded = ours - in_retired - needed
    leftovers = set() if is_manifest_lost else _unclaimed(output, unneeded, retired, current)
    leftovers |= set(versions.older_manifests(ours))  # each repeats a newer manifest
    leftovers |= in_retired & set(map(retired_path, needed & ours))

    moves = {path: place for path, place in older.items() if path != place}
    moves |= {path: retired_path(path) for path in sorted(unneeded - leftovers)}
    moves |= _restore_moves(needed, present)
    _move_files(output, lock, moves)
    _delete(output, lock, leftovers)
    _prune(output, [*moves, *leftovers, f"{PINS}/"])

    sizes = {moves.get(path, path): present[path].size for path in present.keys() - leftovers}
    pinned_ids = set(map(versions.id_of, pins.values()))
    of_pins = {older[path] for path in retired if versions.archived_id(path) in pinned_ids}
    return RetiredVersions(
        [id_ for id_ in map(versions.archived_id, retired) if id_ not in pinned_ids],
        sum(size for path, size in sizes.items() if is_retired(path) and path not in of_pins),
    )


def _manifest_places(
    present: Iterable[str], current: Manifest | None, keep_versions: int | None
) -> dict[str, str]:
    """Where each older version's manifest belongs, by where it is. The newest comes first."""
    places, seen = {}, {versions.id_of(current)} if current else set()
    for path in versions.older_manifests(present):
        if versions.archived_id(path) not in seen:
            is_kept = len(seen) < keep_versions if keep_versions else not is_retired(path)
            folder = VERSIONS if is_kept else RETIRED
            places[path] = f"{folder}/{path.partition('/')[2]}"
            seen.add(versions.archived_id(path))
    return places


def _load_readable(output: str, paths: Iterable[str]) -> Iterable[Manifest]:
    for path in paths:
        with suppress(DataError):  # a damaged one keeps nothing alive
            yield load_manifest(output, path)


def _paths_needed_by(older: Manifest, current: Manifest | None) -> set[str]:
    """The paths that it needs. A tokenizer file that the current one lacks is kept as a spare."""
    in_place = current.tokenizer_files if current else []
    spares = (spare_path(file) for file in older.tokenizer_files if file not in in_place)
    return {*(file.path for file in older.data_files), *spares}


def _unclaimed(
    output: str, paths: set[str], manifests: list[str], current: Manifest | None
) -> set[str]:
    """Those that none of the manifests lists. Usually the newest has all, and no more are read."""
    for manifest in _load_readable(output, manifests if paths else ()):
        if not (paths := paths - _paths_needed_by(manifest, current)):
            break
    return paths


def _restore_moves(paths: set[str], present: Mapping[str, object]) -> dict[str, str]:
    """The moves that bring these files back from `retired/`."""
    sources = {retired_path(path): path for path in sorted(paths - present.keys())}
    return {source: path for source, path in sources.items() if source in present}


def _move_files(output: str, lock: Lock, moves: Mapping[str, str]) -> None:
    def move(source: str) -> None:
        storage.move(f"{output}/{source}", f"{output}/{moves[source]}")

    sources = list(moves)
    with ThreadPoolExecutor(1 if storage.is_local(output) else MOVES_AT_ONCE) as threads:
        for start in range(0, len(sources), MOVES_AT_ONCE):
            lock.confirm()  # else what was listed might be a later run's work
            list(threads.map(move, sources[start : start + MOVES_AT_ONCE]))


def delete_retired(output: str, lock: Lock) -> None:
    """Call `place_files` first, which takes out what a kept version needs."""
    found = storage.files_under(f"{output}/{RETIRED}")
    paths = set(map(retired_path, filter(is_managed, found)))
    _delete(output, lock, paths)
    _prune(output, paths)


def _delete(output: str, lock: Lock, paths: set[str]) -> None:
    lock.confirm()
    # Manifests go first, so that none outlasts its shards.
    for path in dict.fromkeys([*versions.older_manifests(paths), *sorted(paths)]):
        storage.delete(f"{output}/{path}")


def _prune(output: str, paths: Iterable[str]) -> None:
    folders = {path.rpartition("/")[0] for path in paths} | {VERSIONS, RETIRED}
    for folder in sorted(folders - {""}, reverse=True):  # the inner ones first
        storage.prune(f"{output}/{folder}")


def pin(folder: str, name: str, version: str) -> Manifest:
    """A pin is one file, so it takes effect in one step."""
    _check_name(name)
    manifest = versions.load_version(folder, version)
    path, data = f"{folder}/{versions.pin_path(name)}", to_json(manifest)
    if (existing := storage.read_if_present(path)) not in (None, data):
        raise UsageError(
            f"The pin {name!r} keeps another version, which a run may be reading. "
            "Choose another name, or `textprep unpin` it first."
        )

    # A build looks for pins after its commit. So one that is in place while its version is still
    # the current one is safe, and need not wait for a build that is running.
    if manifest == load_manifest(folder):
        storage.write(path, [data])
        if manifest == load_manifest(folder):
            return manifest
        if existing is None:
            storage.delete(path)
    with lock_for(folder, f"{folder}/{STATE}/lock") as lock:
        present = {path.removeprefix(f"{RETIRED}/") for path in list_dataset_files(folder)}
        if any(file.path not in present for file in manifest.data_files):
            raise versions.version_gone_error(folder, versions.id_of(manifest))
        lock.confirm()
        storage.write(path, [data])
        # Its files come back, for trainers that take their paths from the pin.
        needed = _paths_needed_by(manifest, load_manifest(folder))
        _move_files(folder, lock, _restore_moves(needed, list_dataset_files(folder)))
    return manifest


def unpin(folder: str, name: str) -> None:
    """The next build retires the version's files, and `gc` deletes them."""
    if name not in (names := versions.list_pins(folder)):
        has = f"Its pins are {some_of(names)}." if names else "It has none: check the path."
        raise DataError(f"{storage.shown(folder)} has no pin {name!r}. {has}")
    mark_unfinished(folder)  # so that `verify` does not take those files for strays
    with suppress(DataError):  # a damaged pin is given up
        manifest = load_manifest(folder, versions.pin_path(name))
        known = map(versions.archived_id, versions.list_older_versions(folder))
        if versions.id_of(manifest) not in known and manifest != load_manifest(folder):
            oldest = f"{RETIRED}/{0:08d}-{versions.stem_of(manifest)}.json"
            storage.write(f"{folder}/{oldest}", [to_json(manifest)])
    storage.delete(f"{folder}/{versions.pin_path(name)}")


def _check_name(name: str) -> None:
    if not versions.PIN_NAME.fullmatch(name):
        raise UsageError(
            f"A pin cannot be called {name!r}. Use up to 100 letters and digits, with any of "
            "'.', '-' and '_' after the first."
        )
    if any(form.fullmatch(name) for form in (versions.NUMBER, versions.ID, versions.FINGERPRINT)):
        raise UsageError(
            f"A pin cannot be called {name!r}, which reads as a version. Use a name such as "
            "'run-7', and choose the version with --version."
        )
