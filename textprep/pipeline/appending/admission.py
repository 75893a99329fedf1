"""What must hold of a dataset before anything is appended to it."""

from msgspec.structs import replace

from textprep import storage
from textprep.config.jobs import BuildJob
from textprep.dataset.changes import SettingChange
from textprep.dataset.folder import listing
from textprep.dataset.manifest import File, Layout, Manifest
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.errors import DataError, UsageError
from textprep.hashing import sha256
from textprep.pipeline.publishing import HASH_RATE

BUILD_AFRESH = "build afresh from the files that are there now, with --no-append --allow-shrink"
REVISION = "revision"  # of a Hub dataset: a later commit is how its new files come


def with_recorded_defaults(job: BuildJob, previous: Manifest) -> BuildJob:
    """New shards follow the old ones, where the job leaves a choice to textprep's defaults."""
    recorded = {
        "bos": previous.layout.bos_id is not None,
        "keep_delimiter": bool(previous.settings.get("keep_delimiter")),
    }
    left_open = recorded.keys() - job.model_fields_set
    return job.model_copy(update={name: recorded[name] for name in left_open})


def with_recorded_ids(layout: Layout, job: BuildJob, previous: Manifest) -> Layout:
    """Likewise for the special tokens that the job does not name."""
    for role in ("bos", "eos", "pad"):
        name = f"{role}_id"
        is_named = getattr(job, f"{role}_token") or getattr(job, name, None) is not None
        if not is_named and None not in (getattr(layout, name), getattr(previous.layout, name)):
            layout = replace(layout, **{name: getattr(previous.layout, name)})
    return layout


def check_settings(previous: Manifest, changed: list[SettingChange]) -> None:
    if previous.settings.get("limit"):
        raise UsageError(
            "The dataset is a trial with --limit, which may hold only the start of a file, so "
            f"nothing can be appended to it. Choose a new --output, or {BUILD_AFRESH}."
        )
    if previous.settings.get("dedup") and not previous.hashes:
        raise UsageError(
            "The dataset was built with --dedup by release 0.1.0, which kept no hashes of its "
            "documents. Build it once more from all of its input, without --append."
        )
    if changed := [change for change in changed if not _may_change(change)]:
        listed = "".join(f"\n- {change}" for change in changed)
        raise UsageError(
            "--append needs the settings that the dataset was built with. Set them back, choose a "
            f"new --output, or {BUILD_AFRESH}. These have changed:{listed}"
        )


def _may_change(change: SettingChange) -> bool:
    is_dedup_turned_on = change.name == "dedup" and change.after
    return is_dedup_turned_on or change.name.rpartition(".")[2] == REVISION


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
