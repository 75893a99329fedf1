"""Makes a new version current in one step, and only then retires what it supersedes."""

from collections.abc import Mapping
from contextlib import suppress

from textprep import storage
from textprep.dataset import folder as names
from textprep.dataset import versions
from textprep.dataset.card import dataset_card
from textprep.dataset.manifest import (
    MANIFEST,
    File,
    Manifest,
    TokenizerRecord,
    load_manifest,
    to_json,
)
from textprep.dataset.retiring import Retired, place_files
from textprep.errors import DataError, TextprepError
from textprep.hashing import sha256
from textprep.storage.lock import Lock
from textprep.tokenizers.base import Tokenizer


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
    manifest: Manifest,
    previous: Manifest | None,
    tokenizer: Mapping[str, bytes],
    keep_versions: int,
) -> Retired:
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
            place = names.VERSIONS if keep_versions > 1 else names.RETIRED
            versions.archive(output, previous, place)
        _write_tokenizer(output, manifest, tokenizer)
        _write_card(output, manifest, has_older_versions=previous is not None)
        lock.replace(f"{output}/{MANIFEST}", data)
    lock.confirm()
    return tidy(output, lock, manifest, keep_versions, tokenizer)


def _write_tokenizer(output: str, manifest: Manifest, tokenizer: Mapping[str, bytes]) -> None:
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
        for file in load_manifest(output).tokenizer_files:
            old = storage.read_if_present(f"{output}/{file.path}")
            if old and file.path.partition("/")[2] not in tokenizer:
                storage.write(f"{output}/{_spare_of(old)}", [old])


def _write_card(output: str, manifest: Manifest, has_older_versions: bool) -> None:
    card = dataset_card(manifest, has_older_versions)
    if card != storage.read_if_present(f"{output}/{names.CARD}"):
        storage.write(f"{output}/{names.CARD}", [card])


def _spare_of(data: bytes) -> str:
    return names.spare_path(File("", sha256([data]), len(data)))


def tidy(
    output: str,
    lock: Lock,
    manifest: Manifest,
    keep_versions: int | None,
    tokenizer: Mapping[str, bytes],
) -> Retired:
    """Make the folder agree with `manifest`, touching only our own files."""
    _write_tokenizer(output, manifest, tokenizer)
    # An old tokenizer file goes before the spare that vouches for it.
    for name in storage.files_under(f"{output}/{names.TOKENIZER}").keys() - tokenizer.keys():
        if _is_old_tokenizer_file(output, path := f"{names.TOKENIZER}/{name}"):
            storage.delete(f"{output}/{path}")
    retired = place_files(output, lock, manifest, keep_versions)
    is_kept = not all(map(names.is_retired, versions.kept_versions(output)))
    _write_card(output, manifest, has_older_versions=is_kept or bool(versions.pin_names(output)))
    storage.delete(f"{output}/{names.UNFINISHED}")
    return retired


def _paths_of(manifest: Manifest) -> set[str]:
    return {file.path for file in [*manifest.data_files, *manifest.tokenizer_files]}


def remove_uncommitted(output: str, lock: Lock, manifest: Manifest | None) -> Retired:
    """Leave the versions that were committed, if there are any, and no other file of ours."""
    if not manifest:
        return place_files(output, lock, None)
    lock.confirm()
    tokenizer = names.tokenizer_files(output, manifest.tokenizer) if manifest.has_tokens else {}
    return tidy(output, lock, manifest, None, tokenizer)


def _is_old_tokenizer_file(output: str, path: str) -> bool:
    """Such a file has no name of our making, so its spare copy is what vouches for it."""
    if not path.startswith(f"{names.TOKENIZER}/"):
        return False
    spare = _spare_of(storage.read_if_present(f"{output}/{path}") or b"")
    return bool(storage.status(f"{output}/{spare}"))


def stray_warnings(output: str, *manifests: Manifest | None) -> list[str]:
    """About the first files in the folder that are not ours, by name or by these manifests."""
    known = {MANIFEST, names.CARD, *map(versions.pin_path, versions.pin_names(output))}
    for manifest in filter(None, manifests):
        known |= _paths_of(manifest)
    present = names.listing(output)
    strays = [
        path
        for path in sorted(present.keys() - known)
        if not (names.is_own(path) or names.is_hidden(path))
        and not _is_old_tokenizer_file(output, path)
    ]
    return [
        f"{storage.shown(output)}/{storage.shown(path)} is not textprep's. It was left alone."
        for path in strays[:10]
    ]
