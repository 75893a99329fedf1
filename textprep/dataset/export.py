"""Joins each split of a dataset into one file, holding one shard at a time."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from textprep import storage
from textprep.arrays import Array, bytes_of
from textprep.dataset.checked import opened
from textprep.dataset.formats import BadShard, shard_format
from textprep.dataset.formats.megatron import index_parts
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import Manifest, Shard, load_manifest
from textprep.errors import DataError, UsageError, suggest
from textprep.hashing import Buffer

EXPORT_FORMATS = ("bin", "megatron")


class ExportedSplit(Struct):
    files: list[str]
    tokens: int


class Exported(Struct):
    format: str
    dtype: str
    splits: dict[str, ExportedSplit]
    warnings: list[str]


def export(
    folder: str,
    output: str,
    format: str | None = None,
    splits: Sequence[str] = (),
    overwrite: bool = False,
    start: Callable[[int], None] = lambda _: None,
    advance: Callable[[int], None] = lambda _: None,
) -> Exported:
    """`output` is a folder, or for one split a name that ends in `.bin`."""
    manifest = load_manifest(folder)
    if manifest.kind != "tokens":
        raise UsageError(
            f"{storage.shown(folder)} holds {manifest.kind} samples, which cannot be joined. "
            "Export a dataset that textprep build made."
        )
    format = format or ("megatron" if manifest.layout.format == "megatron" else "bin")
    if format not in EXPORT_FORMATS:
        raise UsageError(f"Export has no --format {format!r}. {suggest(format, EXPORT_FORMATS)}")
    target = shard_format(format)
    result = Exported(format, target.dtype_for(manifest.tokenizer.vocab_size - 1), {}, [])
    chosen = _chosen_splits(folder, manifest, splits, result.warnings)
    _check_place(folder, output)
    for name, stem in _stems(output, chosen).items():
        paths = [stem + suffix for suffix in target.suffixes]
        for path in paths:
            _check_free(path, overwrite)
        result.splits[name] = ExportedSplit(paths, manifest.splits[name].tokens)
    start(sum(shard.bytes for name in chosen for shard in manifest.splits[name].shards))
    # No file gets its name until all are whole, so that a failure leaves the old ones together.
    with ExitStack() as stack:
        ready = {}
        for name, split in result.splits.items():
            source = _Source(folder, manifest, manifest.splits[name].shards)
            contents = [source.ids(result.dtype, advance)]
            if format == "megatron":
                contents.append(index_parts(result.dtype, source.lengths))
            for path, content in zip(split.files, contents, strict=True):
                # A disk takes the buffers one by one, so they need not exist at once.
                staged = storage.staged(os.path.dirname(path), content)
                ready[os.path.basename(path)] = stack.enter_context(staged)
        for name, publish in ready.items():
            publish(name)
    return result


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


class _Source(NamedTuple):
    """One split's shards, each checked against the manifest as it is read."""

    folder: str
    manifest: Manifest
    shards: list[Shard]

    def ids(self, dtype: str, advance: Callable[[int], None]) -> Iterator[Buffer]:
        layout = self.manifest.layout
        for shard in self.shards:
            starts, lengths, _ = self._pieces(shard)
            with opened(self.folder, shard, hashed=True) as data:
                ids = shard_format(layout.format).ids(data, layout)
                own = _without_padding(ids, starts, lengths)
            yield bytes_of(own.astype(dtype, copy=False))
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
        with opened(self.folder, shard.index, hashed=True) as data:
            index = decode_index(data, names)
            columns = [index[name].to_numpy() for name in names]
            if not index.num_rows or columns[1].sum() != shard.tokens:
                raise BadShard("it does not add up to the manifest's tokens")
        return columns


def _without_padding(ids: Array, starts: Array, lengths: Array) -> Array:
    gaps = np.append(starts[1:], len(ids)) - starts - lengths
    if starts[0] or (gaps < 0).any() or (lengths <= 0).any():
        raise BadShard("its index has pieces that overlap or lie outside it")
    if not gaps[:-1].any():
        return ids[: lengths.sum()]
    stretches = np.stack([lengths, gaps], axis=1).ravel()
    is_own: Array = np.repeat(np.tile([True, False], len(starts)), stretches)
    return ids[is_own]
