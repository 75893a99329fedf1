"""Writes each split of a dataset as one file, and keeps what lies beside it true to that file."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

from msgspec import Struct

from textprep import storage
from textprep.dataset.folder import tokenizer_files
from textprep.dataset.formats import shard_format
from textprep.dataset.formats.megatron import index_parts
from textprep.dataset.joining import JoinedSplit
from textprep.dataset.manifest import Manifest
from textprep.dataset.megatron_cache import remove_index_cache
from textprep.dataset.nanogpt_meta import META, is_own_meta, meta_for
from textprep.dataset.versions import id_of, load_version
from textprep.errors import DataError, StorageError, UsageError, strict_refusal, suggest
from textprep.hashing import Buffer, checksum, key_of
from textprep.tokenization.loading import restore

EXPORT_FORMATS = ("bin", "megatron")
POINTER = ".name"  # the suffix of the file that holds a split's current hashed name
HASH_DIGITS = 16


class ExportedSplit(Struct):
    files: list[str]
    tokens: int


class Exported(Struct):
    format: str
    dtype: str
    splits: dict[str, ExportedSplit]
    warnings: list[str]
    other_files: list[str] = []
    version: str = ""


class _Changes(NamedTuple):
    """What an export will do. All of it is known before anything is touched."""

    contents: dict[str, Iterable[Buffer]]  # by path, in the order in which they get their names
    caches: dict[str, bool]  # the stems whose Megatron cache goes, and whether it would be stale
    obsolete: list[str]  # files to remove afterwards


def export(
    folder: str,
    output: str,
    format: str | None = None,
    splits: Sequence[str] = (),
    overwrite: bool = False,
    start: Callable[[int], None] = lambda _: None,
    advance: Callable[[int], None] = lambda _: None,
    *,
    hashed_names: bool = False,
    strict: bool = False,
    version: int | str = 0,
) -> Exported:
    """`output` is a folder, or for one split a name that ends in `.bin`."""
    manifest = load_version(folder, version)
    if manifest.kind != "tokens":
        raise UsageError(
            f"{storage.shown(folder)} holds {manifest.kind} samples, which cannot be joined. "
            "Export a dataset that textprep build made."
        )
    if manifest.layout.has_mask:
        raise UsageError(
            f"{storage.shown(folder)} has a loss mask, for which a joined file has no place. "
            "Read it with textprep.open_dataset, or build with --format bin for OLMo-core."
        )
    format = format or ("megatron" if manifest.layout.format == "megatron" else "bin")
    if format not in EXPORT_FORMATS:
        raise UsageError(f"Export has no --format {format!r}. {suggest(format, EXPORT_FORMATS)}")
    target = shard_format(format)
    dtype = target.dtype_for(manifest.tokenizer.vocab_size - 1)
    result = Exported(format, dtype, {}, [], version=id_of(manifest))
    chosen = _chosen_splits(folder, manifest, splits, result.warnings)
    _check_place(folder, output)

    changes = _Changes({}, {}, [])
    plain_stems = _stems(output, chosen)
    for name, plain_stem in plain_stems.items():
        joined = JoinedSplit(folder, manifest, manifest.splits[name].shards)
        stem = f"{plain_stem}-{_content_hash(joined, result)}" if hashed_names else plain_stem
        paths = [stem + suffix for suffix in target.suffixes]
        for path in paths:
            _check_free(path, overwrite)
        result.splits[name] = ExportedSplit(paths, manifest.splits[name].tokens)
        changes.contents[f"{stem}.bin"] = joined.ids(result.dtype, advance)
        if format == "megatron":
            _add_index(changes, stem, partial(index_parts, result.dtype, joined.lengths))
        if hashed_names:
            _check_free(plain_stem + POINTER, overwrite)
            _add_pointer(changes, plain_stem, stem, result)
    _add_meta(changes, folder, manifest, result)

    stems_in_use = list(plain_stems.values())
    if not splits and not output.endswith(".bin"):
        stems_in_use += [os.path.join(output, name) for name in ("train", "val", "test")]
    result.warnings += _stale_cache_warnings(changes)
    result.warnings += _leftover_warnings(changes, stems_in_use)
    if strict and result.warnings:
        raise strict_refusal("exported", result.warnings)
    start(sum(shard.bytes for name in chosen for shard in manifest.splits[name].shards))
    _carry_out(changes)
    return result


def _carry_out(changes: _Changes) -> None:
    # No file gets its name until all are whole, so that a failure leaves the old ones together.
    with ExitStack() as stack:
        # A disk takes the buffers one by one, so they need not exist at once.
        ready = {
            path: stack.enter_context(storage.staged(os.path.dirname(path), content))
            for path, content in changes.contents.items()
        }
        # Caches go first: if we are stopped between the two, Megatron only makes them again.
        for stem, is_stale in changes.caches.items():
            try:
                remove_index_cache(stem)
            except StorageError:  # often another user's: a container's root
                if is_stale:
                    raise
        for path, publish in ready.items():
            publish(os.path.basename(path))
    for path in changes.obsolete:
        storage.delete(path)


def _add_index(changes: _Changes, stem: str, index: Callable[[], Iterable[Buffer]]) -> None:
    path = f"{stem}.idx"
    changes.contents[path] = index()
    # Megatron's cached offsets depend on the index alone.
    is_same = storage.status(path) and checksum([storage.view(path)]) == checksum(index())
    changes.caches[stem] = not is_same


def _stale_cache_warnings(changes: _Changes) -> list[str]:
    changed = [f"{stem}.idx" for stem, is_stale in changes.caches.items() if is_stale]
    replaced = [storage.shown(path) for path in changed if storage.status(path)]
    if not replaced:
        return []
    return [
        f"The documents in {' and '.join(replaced)} change under the same name. If Megatron runs "
        "with --data-cache-path, delete the indices there, or it applies old offsets to the new "
        "data. With --hashed-names no cache can go stale."
    ]


def _content_hash(joined: JoinedSplit, result: Exported) -> str:
    shards = [shard.content for shard in joined.shards]
    pack = joined.manifest.settings.get("pack")
    return key_of(shards, pack, result.format, result.dtype)[:HASH_DIGITS]


def _add_pointer(changes: _Changes, plain_stem: str, stem: str, result: Exported) -> None:
    """The file that names `stem`. The files that it named before are superseded."""
    pointer = plain_stem + POINTER
    changes.contents[pointer] = [os.fsencode(f"{os.path.basename(stem)}\n")]
    result.other_files.append(pointer)
    old_name = os.fsdecode(storage.read_if_present(pointer) or b"").removesuffix("\n")
    old_stem = os.path.join(os.path.dirname(stem), old_name)
    is_ours = re.fullmatch(f"{re.escape(plain_stem)}-[0-9a-f]{{{HASH_DIGITS}}}", old_stem)
    if is_ours and old_stem != stem:
        changes.obsolete.extend([f"{old_stem}.bin", f"{old_stem}.idx"])
        changes.caches[old_stem] = False


def _add_meta(changes: _Changes, folder: str, manifest: Manifest, result: Exported) -> None:
    """nanoGPT reads the `meta.pkl` beside a `train.bin`, so the two change together."""
    train = next((p for p in changes.contents if os.path.basename(p) == "train.bin"), None)
    if train is None:
        return
    path = os.path.join(os.path.dirname(train), META)
    has_ours = is_own_meta(path)
    if result.format != "bin" and not has_ours:
        return

    meta = None
    if result.dtype == "uint16":
        try:
            meta = _meta_of(folder, manifest)
        except DataError as error:
            result.warnings.append(f"nanoGPT gets no {META}, and will assume GPT-2: {error}")
    elif result.format == "bin":
        # With a meta.pkl, nanoGPT would take each half of an id for a token and never fail.
        result.warnings.append(
            f"{storage.shown(train)} holds {result.dtype} ids, and nanoGPT reads it as uint16. "
            "For nanoGPT, build with a tokenizer of at most 65,536 ids. For another reader, "
            "choose another name: --split train -o ids.bin."
        )

    if storage.status(path) and not has_ours:
        result.warnings.append(
            f"{storage.shown(path)} is not textprep's, and was left alone. nanoGPT takes the "
            "vocabulary from it: unless it fits the new files, delete it and export again."
        )
    elif meta:
        changes.contents[path] = [meta]
        result.other_files.append(path)
    elif has_ours:
        changes.obsolete.append(path)


def _meta_of(folder: str, manifest: Manifest) -> bytes | None:
    tokenizer = restore(manifest.tokenizer.kind, tokenizer_files(folder, manifest.tokenizer))
    layout = manifest.layout
    return meta_for(tokenizer, layout.bos_id if layout.eos_id is None else layout.eos_id)


def _leftover_warnings(changes: _Changes, stems: list[str]) -> list[str]:
    """About older files under names that a trainer reads together with the new ones."""
    paths = [stem + suffix for stem in dict.fromkeys(stems) for suffix in (".bin", ".idx", POINTER)]
    leftovers = [path for path in paths if path not in changes.contents and storage.status(path)]
    if not leftovers:
        return []
    return [
        f"This export does not replace {', '.join(map(storage.shown, leftovers))}, which a trainer "
        "may take for part of it. Delete what is out of date, or choose another -o."
    ]


def _chosen_splits(
    folder: str, manifest: Manifest, names: Sequence[str], warnings: list[str]
) -> list[str]:
    chosen = []
    for name in dict.fromkeys(names or manifest.splits):
        if name not in manifest.splits:
            raise UsageError(
                f"{storage.shown(folder)} has no split {name!r}. {suggest(name, manifest.splits)}"
            )
        if manifest.splits[name].shards:
            chosen.append(name)
        elif names:
            raise DataError(f"The {name} split of {storage.shown(folder)} is empty. Name another.")
        else:
            warnings.append(f"The {name} split is empty, so it has no file.")
    return chosen


def _stems(output: str, splits: list[str]) -> dict[str, str]:
    if not output.endswith(".bin"):
        short = {} if "val" in splits else {"validation": "val"}
        return {name: os.path.join(output, short.get(name, name)) for name in splits}
    if len(splits) != 1:
        raise UsageError(
            f"{storage.shown(output)} names one file, and the splits are {', '.join(splits)}. "
            "Choose one with --split, or name a folder."
        )
    return {splits[0]: output.removesuffix(".bin")}


def _check_place(folder: str, output: str) -> None:
    if not storage.is_local(output):
        raise UsageError(
            f"Export writes to a disk, and {storage.shown(output)} is a URL. "
            "Export to a folder, and upload that."
        )
    if f"{os.path.realpath(output)}/".startswith(f"{os.path.realpath(folder)}/"):
        raise UsageError(
            f"{storage.shown(output)} lies in the dataset, where its files would be strays. "
            "Choose another -o."
        )


def _check_free(path: str, overwrite: bool) -> None:
    if (entry := storage.status(path)) and entry.kind != "file":
        raise UsageError(f"{storage.shown(path)} is a {entry.kind}. Choose another -o.")
    if entry and not overwrite:
        raise UsageError(f"{storage.shown(path)} exists. Pass --overwrite, or choose another -o.")
