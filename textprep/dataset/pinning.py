"""`textprep pin` and `unpin`. A pin is one file, so each of them takes effect in one step."""

from contextlib import suppress

from textprep import storage
from textprep.dataset import versions
from textprep.dataset.folder import RETIRED, STATE, listing, mark_unfinished
from textprep.dataset.manifest import Manifest, load_manifest, to_json
from textprep.dataset.retiring import restore
from textprep.errors import DataError, UsageError, some_of
from textprep.storage.locking import lock_for


def pin(folder: str, name: str, version: str) -> Manifest:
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
        present = {path.removeprefix(f"{RETIRED}/") for path in listing(folder)}
        if any(file.path not in present for file in manifest.data_files):
            raise versions.gone(folder, versions.id_of(manifest))
        lock.confirm()
        storage.write(path, [data])
        restore(folder, lock, manifest)  # for trainers that take its paths from the pin
    return manifest


def unpin(folder: str, name: str) -> None:
    """The next build retires the version's files, and `gc` deletes them."""
    if name not in (names := versions.pin_names(folder)):
        has = f"Its pins are {some_of(names)}." if names else "It has none: check the path."
        raise DataError(f"{storage.shown(folder)} has no pin {name!r}. {has}")
    mark_unfinished(folder)  # so that `verify` does not take those files for strays
    with suppress(DataError):  # a damaged pin is given up
        manifest = load_manifest(folder, versions.pin_path(name))
        known = map(versions.id_in, versions.kept_versions(folder))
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
