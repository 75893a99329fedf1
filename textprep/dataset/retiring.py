"""Puts each of our files where it belongs. Nothing here deletes a version, but `delete_retired`.

Some trainers read every shard in `train/`. So only the files of the current, pinned and
`--keep-versions` versions lie where their manifests say. Those of all other versions lie at the
same paths below `retired/`, where readers look next.
"""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

from textprep import storage
from textprep.dataset import folder as names
from textprep.dataset import versions
from textprep.dataset.manifest import Manifest, load_manifest
from textprep.errors import DataError
from textprep.storage.lock import Lock

MOVES_AT_ONCE = 64  # in an object store a move is a copy, which takes a second or more


class Retired(NamedTuple):
    versions: list[str]  # the ids of those that no pin keeps, newest first
    bytes: int


def place_files(
    output: str,
    lock: Lock,
    current: Manifest | None,
    keep_versions: int | None = None,
    is_manifest_lost: bool = False,
) -> Retired:
    """Without `keep_versions`, those that are kept stay so.

    A file of no version is a leftover and is deleted, unless a lost manifest may have listed it.
    """
    pins = versions.pinned(output)  # before the listing, since `unpin` retires and then deletes
    present = names.listing(output)
    older = _manifest_places(present, current, keep_versions)
    kept = [path for path, place in older.items() if not names.is_retired(place)]
    retired = [path for path, place in older.items() if names.is_retired(place)]

    needed = {file.path for file in current.data_files} if current else set()
    for manifest in [*_loaded(output, kept), *pins.values()]:
        needed |= files_of(manifest, current)
    ours = set(filter(names.is_own, present)) - older.keys()
    ours -= set(map(versions.pin_path, pins))
    in_retired = {path for path in ours if names.is_retired(path)}
    unneeded = ours - in_retired - needed
    leftovers = set() if is_manifest_lost else _unclaimed(output, unneeded, retired, current)
    leftovers |= set(versions.older_versions(ours))  # each repeats a newer manifest
    leftovers |= in_retired & set(map(names.retired_path, needed & ours))

    moves = {path: place for path, place in older.items() if path != place}
    moves |= {path: names.retired_path(path) for path in sorted(unneeded - leftovers)}
    moves |= _restoring(needed, present)
    move_files(output, lock, moves)
    _delete(output, lock, leftovers)
    _prune(output, [*moves, *leftovers, f"{names.PINS}/"])

    sizes = {moves.get(path, path): present[path].size for path in present.keys() - leftovers}
    pinned_ids = set(map(versions.id_of, pins.values()))
    of_pins = {older[path] for path in retired if versions.id_in(path) in pinned_ids}
    return Retired(
        [id_ for id_ in map(versions.id_in, retired) if id_ not in pinned_ids],
        sum(size for path, size in sizes.items() if names.is_retired(path) and path not in of_pins),
    )


def _manifest_places(
    present: Iterable[str], current: Manifest | None, keep_versions: int | None
) -> dict[str, str]:
    """Where each older version's manifest belongs, by where it is. The newest comes first."""
    places, seen = {}, {versions.id_of(current)} if current else set()
    for path in versions.older_versions(present):
        if versions.id_in(path) not in seen:
            is_kept = len(seen) < keep_versions if keep_versions else not names.is_retired(path)
            folder = names.VERSIONS if is_kept else names.RETIRED
            places[path] = f"{folder}/{path.partition('/')[2]}"
            seen.add(versions.id_in(path))
    return places


def _loaded(output: str, paths: Iterable[str]) -> Iterable[Manifest]:
    for path in paths:
        with suppress(DataError):  # a damaged one keeps nothing alive
            yield load_manifest(output, path)


def files_of(older: Manifest, current: Manifest | None) -> set[str]:
    """The paths that it needs. A tokenizer file that the current one lacks is kept as a spare."""
    in_place = current.tokenizer_files if current else []
    spares = (names.spare_path(file) for file in older.tokenizer_files if file not in in_place)
    return {*(file.path for file in older.data_files), *spares}


def _unclaimed(
    output: str, paths: set[str], manifests: list[str], current: Manifest | None
) -> set[str]:
    """Those that none of the manifests lists. Usually the newest has all, and no more are read."""
    for manifest in _loaded(output, manifests if paths else ()):
        if not (paths := paths - files_of(manifest, current)):
            break
    return paths


def _restoring(paths: set[str], present: Mapping[str, object]) -> dict[str, str]:
    """The moves that bring these files back from `retired/`."""
    sources = {names.retired_path(path): path for path in sorted(paths - present.keys())}
    return {source: path for source, path in sources.items() if source in present}


def restore(output: str, lock: Lock, manifest: Manifest) -> None:
    needed = files_of(manifest, load_manifest(output))
    move_files(output, lock, _restoring(needed, names.listing(output)))


def move_files(output: str, lock: Lock, moves: Mapping[str, str]) -> None:
    def move(source: str) -> None:
        storage.move(f"{output}/{source}", f"{output}/{moves[source]}")

    sources = list(moves)
    with ThreadPoolExecutor(1 if storage.is_local(output) else MOVES_AT_ONCE) as threads:
        for start in range(0, len(sources), MOVES_AT_ONCE):
            lock.confirm()  # else what was listed might be a later run's work
            list(threads.map(move, sources[start : start + MOVES_AT_ONCE]))


def delete_retired(output: str, lock: Lock) -> None:
    """Call `place_files` first, which takes out what a kept version needs."""
    found = storage.files_under(f"{output}/{names.RETIRED}")
    paths = set(map(names.retired_path, filter(names.is_own, found)))
    _delete(output, lock, paths)
    _prune(output, paths)


def _delete(output: str, lock: Lock, paths: set[str]) -> None:
    lock.confirm()
    # Manifests go first, so that none outlasts its shards.
    for path in dict.fromkeys([*versions.older_versions(paths), *sorted(paths)]):
        storage.delete(f"{output}/{path}")


def _prune(output: str, paths: Iterable[str]) -> None:
    folders = {path.rpartition("/")[0] for path in paths} | {names.VERSIONS, names.RETIRED}
    for folder in sorted(folders - {""}, reverse=True):  # the inner ones first
        storage.prune(f"{output}/{folder}")
