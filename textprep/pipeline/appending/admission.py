"""What must hold of a dataset before anything is appended to it."""

from textprep import storage
from textprep.dataset.changes import SettingChange
from textprep.dataset.folder import CARD, UNFINISHED, listing
from textprep.dataset.manifest import MANIFEST, File, Manifest
from textprep.errors import DataError, UsageError
from textprep.execution.executor import Stage
from textprep.execution.workspace import Workspace
from textprep.hashing import sha256
from textprep.pipeline.publishing import HASH_RATE

BUILD_AFRESH = "leave out --append to build afresh from the files that are there now"
REVISION = "revision"  # of a Hub dataset: a later commit is how its new files come


def check_never_committed(output: str) -> None:
    """For a folder with no manifest. A plain build would remove the shards of one that was lost."""
    if storage.status(f"{output}/{CARD}") and not storage.status(f"{output}/{UNFINISHED}"):
        raise DataError(
            f"{storage.shown(output)} has lost its {MANIFEST}. Restore it, or {BUILD_AFRESH}."
        )


def check_settings(previous: Manifest, changed: list[SettingChange]) -> None:
    if previous.settings.get("limit"):
        raise UsageError(
            "The dataset is a trial with --limit, which may hold only the start of a file, so "
            f"nothing can be appended to it. Choose a new --output, or {BUILD_AFRESH}."
        )
    if changed := [own for own in changed if own.name.rpartition(".")[2] != REVISION]:
        listed = "".join(f"\n- {change}" for change in changed)
        raise UsageError(
            "--append needs the settings that the dataset was built with. Set them back, choose a "
            f"new --output, or {BUILD_AFRESH}. These have changed:{listed}"
        )


def check_whole(space: Workspace, previous: Manifest) -> None:
    """An append cannot write old files again, and must not commit a version that lacks one."""
    files = previous.data_files
    sizes = {path: entry.size for path, entry in listing(space.output).items()}
    damaged = [file for file in files if sizes.get(file.path) != file.bytes]
    if space.recheck and not damaged:
        stage = Stage("Rechecking", has_its_hash, HASH_RATE)
        verdicts = space.executor.run(stage, space.output, files, [file.bytes for file in files])
        damaged = [file for file, is_whole in zip(files, verdicts, strict=True) if not is_whole]
    if damaged:
        raise DataError(
            f"{len(damaged):,} of the dataset's files are missing or damaged, such as "
            f"{storage.shown(space.output)}/{damaged[0].path}, and an append does not write them "
            f"again. Restore them, or {BUILD_AFRESH}."
        )


def has_its_hash(output: str, file: File) -> bool:
    return sha256([storage.view(f"{output}/{file.path}")]) == file.sha256
