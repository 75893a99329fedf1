"""Makes a new version current in one step, and only then removes what it supersedes."""

from collections.abc import Container, Iterable, Mapping
from contextlib import suppress

from textprep import storage
from textprep.dataset import folder as names
from textprep.dataset import versions
from textprep.dataset.card import dataset_card
from textprep.dataset.manifest import (
    MANIFEST,
    AnyManifest,
    File,
    Manifest,
    TokenizerRecord,
    load_any_manifest,
    to_json,
)
from textprep.errors import DataError, TextprepError
from textprep.hashing import sha256
from textprep.storage.lock import Lock
from textprep.tokenization.base import Tokenizer


def tokenizer_record(tokenizer: Tokenizer, name: str | None) -> TokenizerRecord:
    files = [
        File(f"{names.TOKENIZER}/{file}", sha256([data]), len(data))
        for file, data in sorted(tokenizer.files.items())
    ]
    return TokenizerRecord(name, tokenizer.kind, tokenizer.fingerprint, tokenizer.vocab_size, files)


def write_record(output: str, folder: str, suffix: str, content: list[bytes]) -> File:
    """A small file that the driver has made, under a name that its content decides."""
    digest = sha256(content)
    file = File(f"{folder}/{names.stem_for(digest)}{suffix}", digest, sum(map(len, content)))
    if storage.read_if_present(f"{output}/{file.path}") != b"".join(content):
        names.mark_unfinished(output)
        storage.write(f"{output}/{file.path}", content)
    return file


def commit(
    output: str,
    lock: Lock,
    manifest: AnyManifest,
    previous: AnyManifest | None,
    tokenizer: Mapping[str, bytes],
    keep_versions: int,
) -> None:
    if imbalances := manifest.ledger.imbalances() + manifest.unlisted_drops():
        raise TextprepError(
            f"The ledger does not balance ({'; '.join(imbalances)}), so nothing was committed. "
            "This is a fault in textprep: please report it."
        )
    data = to_json(manifest)
    if data != storage.read_if_present(f"{output}/{MANIFEST}"):
        lock.confirm()
        names.mark_unfinished(output)
        if previous:
            storage.write(f"{output}/{names.PREVIOUS}", [to_json(previous)])
        if previous and keep_versions > 1:
            versions.archive(output, previous)
        _write_tokenizer(output, manifest, tokenizer)
        _write_card(output, manifest, has_older_versions=previous is not None)
        lock.replace(f"{output}/{MANIFEST}", data)
    lock.confirm()
    tidy(output, lock, manifest, keep_versions, tokenizer)


def _write_tokenizer(output: str, manifest: AnyManifest, tokenizer: Mapping[str, bytes]) -> None:
    """Like the card, the tokenizer's files keep their names while their content changes."""
    for file in manifest.tokenizer_files:
        new = tokenizer[file.path.partition("/")[2]]
        old = storage.read_if_present(f"{output}/{file.path}")
        if new != old:
            # The old spare serves the manifests that name it. The new one marks the file as ours.
            for data in filter(None, (old, new)):
                storage.write(f"{output}/{_spare_of(data)}", [data])
            storage.write(f"{output}/{file.path}", [new])
    # Files of another kind of tokenizer.
    with suppress(DataError):
        for file in load_any_manifest(output).tokenizer_files:
            old = storage.read_if_present(f"{output}/{file.path}")
            if old and file.path.partition("/")[2] not in tokenizer:
                storage.write(f"{output}/{_spare_of(old)}", [old])


def _write_card(output: str, manifest: AnyManifest, has_older_versions: bool) -> None:
    card = dataset_card(manifest, has_older_versions)
    if card != storage.read_if_present(f"{output}/{names.CARD}"):
        storage.write(f"{output}/{names.CARD}", [card])


def _spare_of(data: bytes) -> str:
    return names.spare_path(File("", sha256([data]), len(data)))


def tidy(
    output: str,
    lock: Lock,
    manifest: AnyManifest,
    keep_versions: int | None,
    tokenizer: Mapping[str, bytes],
) -> None:
    """Make the folder agree with `manifest`, touching only our own files."""
    _write_tokenizer(output, manifest, tokenizer)
    present = names.listing(output)
    older = _older_to_keep(output, present, manifest, keep_versions)
    older |= _pins_of(output)
    needed = {MANIFEST, names.CARD, *_paths_of(manifest), *_needed_by(older, manifest)}
    unneeded = [path for path in present if path not in needed]
    old_tokenizer = [path for path in unneeded if _is_old_tokenizer_file(output, path, present)]
    # Manifests go before their shards, and a tokenizer file before the spare that vouches for it.
    own = sorted(filter(names.is_own, unneeded), key=lambda path: not path.endswith(".json"))
    lock.confirm()  # else what was listed might be a later run's work
    for path in dict.fromkeys(old_tokenizer + own):
        storage.delete(f"{output}/{path}")
    for folder in {names.VERSIONS, names.PINS} | {path.rpartition("/")[0] for path in own} - {""}:
        storage.prune(f"{output}/{folder}")
    _write_card(output, manifest, has_older_versions=bool(older))
    storage.delete(f"{output}/{names.UNFINISHED}")


def _older_to_keep(
    output: str, present: Iterable[str], current: AnyManifest, keep_versions: int | None
) -> dict[str, AnyManifest]:
    """By their paths."""
    kept, stems = {}, {versions.stem_of(current)}
    for path in versions.older_versions(present):
        stem = path.rpartition("-")[2].removesuffix(".json")
        if stem not in stems and (keep_versions is None or len(stems) < keep_versions):
            with suppress(DataError):  # a damaged one keeps nothing alive
                kept[path] = load_any_manifest(output, path)
                stems.add(stem)
    return kept


def _pins_of(output: str) -> dict[str, AnyManifest]:
    """By their paths."""
    return {versions.pin_path(name): own for name, own in versions.pinned(output).items()}


def _paths_of(manifest: AnyManifest) -> set[str]:
    return {file.path for file in [*manifest.data_files, *manifest.tokenizer_files]}


def _needed_by(others: Mapping[str, AnyManifest], current: AnyManifest | None) -> set[str]:
    needed, in_place = set(others), current.tokenizer_files if current else []
    for other in others.values():
        needed |= {file.path for file in other.data_files}
        needed |= {names.spare_path(file) for file in other.tokenizer_files if file not in in_place}
    return needed


def remove_uncommitted(output: str, lock: Lock, manifest: AnyManifest | None) -> None:
    """Leave the versions that were committed, if there are any, and no other file of ours."""
    if manifest:
        lock.confirm()
        record = manifest.tokenizer if isinstance(manifest, Manifest) else None
        tidy(output, lock, manifest, None, names.tokenizer_files(output, record) if record else {})
        return
    unneeded = names.listing(output).keys() - _needed_by(_pins_of(output), None)
    lock.confirm()
    for path in filter(names.is_own, unneeded):
        storage.delete(f"{output}/{path}")


def _is_old_tokenizer_file(output: str, path: str, present: Container[str]) -> bool:
    """Such a file has no name of our making, so its spare copy is what vouches for it."""
    if not path.startswith(f"{names.TOKENIZER}/"):
        return False
    return _spare_of(storage.read_if_present(f"{output}/{path}") or b"") in present


def stray_warnings(output: str, *manifests: AnyManifest | None) -> list[str]:
    """About the first files in the folder that are not ours, by name or by these manifests."""
    known = {MANIFEST, names.CARD, *map(versions.pin_path, versions.pin_names(output))}
    for manifest in filter(None, manifests):
        known |= _paths_of(manifest)
    present = names.listing(output)
    strays = [
        path
        for path in sorted(present.keys() - known)
        if not (names.is_own(path) or names.is_hidden(path))
        and not _is_old_tokenizer_file(output, path, present)
    ]
    return [
        f"{storage.shown(output)}/{storage.shown(path)} is not textprep's. It was left alone."
        for path in strays[:10]
    ]
