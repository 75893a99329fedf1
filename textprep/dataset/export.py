"""Writes each split of a dataset as one file, and keeps what lies beside it true to that file."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from textprep import storage
from textprep.arrays import Array, bytes_of
from textprep.dataset.folder import open_checked, read_tokenizer_files
from textprep.dataset.formats import BadShard, encode_megatron_index, shard_format
from textprep.dataset.manifest import Manifest, Shard, require_tokens, shards_of
from textprep.dataset.shards import decode_index, join_pieces, padding_after
from textprep.dataset.trainers import (
    META,
    encode_meta,
    encode_stopping_meta,
    is_managed_meta,
    meta_fits,
    remove_index_cache,
)
from textprep.dataset.versions import id_of, load_version
from textprep.errors import DataError, StorageError, UsageError, strict_refusal, suggest
from textprep.hashing import Buffer, checksum, key_of
from textprep.tokenizers.loading import restore_tokenizer

EXPORT_FORMATS = ("bin", "megatron")
POINTER = ".name"  # the suffix of the file that holds a split's current hashed name
HASH_DIGITS = 16


class ExportedSplit(Struct):
    files: list[str]
    tokens: int


class ExportResult(Struct):
    format: str
    dtype: str
    splits: dict[str, ExportedSplit]
    warnings: list[str]
    other_files: list[str] = []
    version: str = ""


class _Plan(NamedTuple):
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
    hashed_names: bool | None = None,
    strict: bool = False,
    version: int | str = 0,
) -> ExportResult:
    """`output` is a folder, or for one split a name that ends in `.bin`."""
    manifest = require_tokens(load_version(folder, version), folder)
    if manifest.kind != "tokens":
        raise UsageError(
            f"{storage.shown(folder)} holds {manifest.kind} samples, which cannot be joined. "
            "Export a dataset that textprep build made."
        )
    if manifest.has_sides:
        raise UsageError(
            f"{storage.shown(folder)} holds preferences, which a joined file could not tell apart. "
            "Read it with textprep.open_dataset."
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
    result = ExportResult(format, dtype, {}, [], version=id_of(manifest))
    chosen = _choose_splits(folder, manifest, splits, result.warnings)
    _check_place(folder, output)

    plan = _Plan({}, {}, [])
    plain_stems = _stems(output, chosen)
    for name, plain_stem in plain_stems.items():
        joined = _JoinedSplit(folder, manifest, manifest.splits[name].shards)
        stem = f"{plain_stem}-{_content_hash(joined, result)}" if hashed_names else plain_stem
        paths = [stem + suffix for suffix in target.suffixes]
        for path in paths:
            _check_free(path, overwrite)
        result.splits[name] = ExportedSplit(paths, manifest.splits[name].tokens)
        plan.contents[f"{stem}.bin"] = joined.ids(result.dtype, advance)
        if format == "megatron":
            _add_index(plan, stem, partial(encode_megatron_index, result.dtype, joined.lengths))
        if hashed_names:
            _check_free(pointer := plain_stem + POINTER, overwrite)
            plan.contents[pointer] = [os.fsencode(f"{os.path.basename(stem)}\n")]
            result.other_files.append(pointer)
        _supersede(plan, plain_stem, overwrite)
    _add_meta(plan, folder, manifest, result)

    if not splits and not output.endswith(".bin"):
        _refuse_other_splits(output, plain_stems)
    result.warnings += _check_megatron_caches(plan, keeps_name=hashed_names is False)
    if strict and result.warnings:
        raise strict_refusal("exported", result.warnings)
    start(sum(shard.bytes for name in chosen for shard in manifest.splits[name].shards))
    _execute(plan)
    return result


def _execute(plan: _Plan) -> None:
    # No file gets its name until all are whole, so that a failure leaves the old ones together.
    with ExitStack() as stack:
        # A disk takes the buffers one by one, so they need not exist at once.
        ready = {
            path: stack.enter_context(storage.staged(os.path.dirname(path), content))
            for path, content in plan.contents.items()
        }
        # Caches go first: if we are stopped between the two, Megatron only makes them again.
        for stem, is_stale in plan.caches.items():
            try:
                remove_index_cache(stem)
            except StorageError:  # often another user's: a container's root
                if is_stale:
                    raise
        for path, publish in ready.items():
            publish(os.path.basename(path))
    for path in plan.obsolete:
        storage.delete(path)


class _JoinedSplit(NamedTuple):
    """A split as one run of ids and one of lengths. It holds and checks one shard at a time."""

    folder: str
    manifest: Manifest
    shards: list[Shard]

    def ids(self, dtype: str, advance: Callable[[int], None]) -> Iterator[Buffer]:
        layout = self.manifest.layout
        for shard in self.shards:
            starts, lengths, _ = self._pieces(shard)
            with open_checked(self.folder, shard, hashed=True) as data:
                ids = shard_format(layout.format).ids(data, layout)
                tokens = _without_padding(ids, starts, lengths)
            yield bytes_of(tokens.astype(dtype, copy=False))
            advance(shard.bytes)

    def lengths(self) -> Iterator[Array]:
        """Of the documents. Where packing cut one into separate rows, of each piece."""
        runs_on = self.manifest.settings.get("pack") == "concat"
        unfinished = np.empty(0, np.int64)  # the last document may go on in the next shard
        for shard in self.shards:
            _, lengths, is_first = self._pieces(shard)
            lengths = np.append(unfinished, lengths)
            if runs_on and len(unfinished) and not is_first[0]:
                lengths = np.append(lengths[:2].sum(), lengths[2:])
            yield lengths[:-1]
            unfinished = lengths[-1:]
        yield unfinished

    def _pieces(self, shard: Shard) -> list[Array]:
        names = ["start", "length", "first"]
        with open_checked(self.folder, shard.index, hashed=True) as data:
            index = join_pieces(
                decode_index(data, None if self.manifest.layout.has_groups else names)
            )
            columns = [index[name].to_numpy() for name in names]
            if not index.num_rows or columns[1].sum() != shard.tokens:
                raise BadShard("it does not add up to the manifest's tokens")
        return columns


def _without_padding(ids: Array, starts: Array, lengths: Array) -> Array:
    gaps = padding_after(starts, lengths, len(ids))
    if not gaps[:-1].any():
        return ids[: lengths.sum()]
    stretches = np.stack([lengths, gaps], axis=1).ravel()
    is_token: Array = np.repeat(np.tile([True, False], len(starts)), stretches)
    return ids[is_token]


def _add_index(plan: _Plan, stem: str, index: Callable[[], Iterable[Buffer]]) -> None:
    path = f"{stem}.idx"
    plan.contents[path] = index()
    # Megatron's cached offsets depend on the index alone.
    is_same = storage.status(path) and checksum([storage.view(path)]) == checksum(index())
    plan.caches[stem] = not is_same


def _check_megatron_caches(plan: _Plan, keeps_name: bool) -> list[str]:
    """A cache that we cannot find would apply the old offsets to the new data."""
    warnings = []
    for stem, is_stale in plan.caches.items():
        if is_stale and storage.status(f"{stem}.idx"):
            change = f"The documents in {storage.shown(stem)}.idx change under the same name"
            if not (keeps_name or storage.children(f"{stem}/cache")):
                raise UsageError(
                    f"{change}, and a Megatron with --data-cache-path would apply its old offsets "
                    "to them. Pass --hashed-names, under which no cache can go stale. If there is "
                    "no such cache, or you delete it yourself, pass --no-hashed-names."
                )
            warnings.append(
                f"{change}. Megatron's cache beside it is cleared. If you also keep one under "
                "--data-cache-path, delete that, or export with --hashed-names."
            )
    return warnings


def _content_hash(joined: _JoinedSplit, result: ExportResult) -> str:
    shards = [shard.content for shard in joined.shards]
    pack = joined.manifest.settings.get("pack")
    return key_of(shards, pack, result.format, result.dtype)[:HASH_DIGITS]


def _supersede(plan: _Plan, plain_stem: str, overwrite: bool) -> None:
    """What an earlier export of this split left would pass for a part of this one."""
    pointer = plain_stem + POINTER
    if storage.status(pointer) and pointer not in plan.contents:
        _check_free(pointer, overwrite)
        plan.obsolete.append(pointer)
    old_name = os.fsdecode(storage.read_if_present(pointer) or b"").removesuffix("\n")
    old_stem = os.path.join(os.path.dirname(plain_stem), old_name)
    is_ours = re.fullmatch(f"{re.escape(plain_stem)}-[0-9a-f]{{{HASH_DIGITS}}}", old_stem)
    for stem in [plain_stem, old_stem] if is_ours else [plain_stem]:
        for path in f"{stem}.bin", f"{stem}.idx":
            if storage.status(path) and path not in plan.contents:
                _check_free(path, overwrite)
                plan.obsolete.append(path)
                plan.caches.setdefault(stem, False)


def _add_meta(plan: _Plan, folder: str, manifest: Manifest, result: ExportResult) -> None:
    """nanoGPT reads the `meta.pkl` beside a `train.bin`, so the two change together."""
    train = next((p for p in plan.contents if os.path.basename(p) == "train.bin"), None)
    if train is None:
        return
    path = os.path.join(os.path.dirname(train), META)
    has_ours = is_managed_meta(path)
    if result.format != "bin" and not has_ours:
        return

    if storage.status(path) and not has_ours:
        if result.dtype != "uint16" or not meta_fits(path, manifest.tokenizer.vocab_size):
            raise UsageError(
                f"{storage.shown(path)} is for another vocabulary, and nanoGPT would use it for "
                "the new files. It is not textprep's: delete it, or choose another -o."
            )
        result.warnings.append(
            f"{storage.shown(path)} is not textprep's. Its size of vocabulary fits, so it stays."
        )
    elif meta := _make_meta(folder, manifest, result):
        plan.contents[path] = [meta]
        result.other_files.append(path)
    elif has_ours:
        plan.obsolete.append(path)


def _make_meta(folder: str, manifest: Manifest, result: ExportResult) -> bytes | None:
    if result.dtype != "uint16":
        if result.format != "bin":
            return None
        result.warnings.append(
            f"train.bin holds {result.dtype} ids, so its {META} stops nanoGPT, which reads only "
            "uint16. For nanoGPT, build with a tokenizer of at most 65,536 ids. For another "
            "reader, choose another name: --split train -o ids.bin."
        )
        return encode_stopping_meta()
    tokenizer = restore_tokenizer(
        manifest.tokenizer.kind, read_tokenizer_files(folder, manifest.tokenizer)
    )
    layout = manifest.layout
    return encode_meta(tokenizer, layout.bos_id if layout.eos_id is None else layout.eos_id)


def _refuse_other_splits(output: str, stems: Mapping[str, str]) -> None:
    """An older `val.bin` may hold text of the new `train.bin`, or another tokenizer's ids."""
    others = {os.path.join(output, name) for name in ("train", "val", "test")} - {*stems.values()}
    paths = [stem + suffix for stem in sorted(others) for suffix in (".bin", ".idx", POINTER)]
    if leftovers := [storage.shown(path) for path in paths if storage.status(path)]:
        raise UsageError(
            f"The dataset has no split to replace {', '.join(leftovers)}, which a trainer would "
            "take for part of this export. Delete what is out of date. To keep it, name the "
            f"splits: {' '.join(f'--split {name}' for name in stems)}."
        )


def _choose_splits(
    folder: str, manifest: Manifest, names: Sequence[str], warnings: list[str]
) -> list[str]:
    chosen = []
    for name in dict.fromkeys(names or manifest.splits):
        if shards_of(folder, manifest, name):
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
