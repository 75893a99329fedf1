"""Reads a built dataset for training. It loads neither Ray nor torch unasked."""

import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from textprep import storage
from textprep.arrays import Array
from textprep.config.python_wording import naming_keywords
from textprep.dataset.manifest import Manifest, Shard, require_tokens
from textprep.dataset.versions import id_of, load_version
from textprep.errors import UsageError, suggest
from textprep.loader.documents import Documents
from textprep.loader.edges import locate, spans
from textprep.loader.files import ShardFiles
from textprep.loader.one_source import SourceFiles
from textprep.loader.sampler import View, whole_number
from textprep.loader.stored import MASK, Home

if TYPE_CHECKING:
    import datasets
    import ray.data

COUNTING = np.arange(1 << 14)


class Piece(NamedTuple):
    """The part of one document that lies in one row, at `row[start:end]`."""

    start: int
    end: int
    offset: int  # in its document, added tokens included
    file: str
    record: int
    id: str | None


class _Rows:
    _noun = "row"

    def __init__(self, files: ShardFiles) -> None:
        self._files = files

    def _count_in(self, shards: int) -> int:
        return int(self._files.row_edges[shards])

    def _span(self, shard: int, row: int) -> tuple[int, int]:
        """The slots at which a row starts and ends. Rows are counted within the shard."""
        if seq_len := self._files.layout.seq_len:
            return row * seq_len, (row + 1) * seq_len
        return self._files.pieces_in(shard, row)[0]


def _counting(count: int) -> Array:
    """`np.arange(count)`, which a slice gives in less time."""
    return COUNTING[:count] if count <= len(COUNTING) else np.arange(count)


class RowsWithBoundaries(_Rows, View[dict[str, Array]]):
    def _read(self, number: int) -> dict[str, Array]:
        shard, own = locate(self._files.row_edges, number)
        row_start, row_end = self._span(shard, own)
        ids = self._files.slots(shard, row_start, row_end)
        positions, documents = np.zeros(len(ids), np.int64), np.empty(len(ids), np.int64)
        documents.fill(-1)
        for document, (start, end) in enumerate(self._files.pieces_in(shard, own)):
            start, end = max(start, row_start) - row_start, min(end, row_end) - row_start
            positions[start:end], documents[start:end] = _counting(end - start), document
        row = {"input_ids": ids, "position_ids": positions, "document_ids": documents}
        if self._files.layout.has_mask:
            row[MASK] = self._files.slots(shard, row_start, row_end, MASK)
        return row


class Windows(View[tuple[Array, Array]]):
    _noun = "window"

    def __init__(self, files: ShardFiles, length: int, stride: int) -> None:
        self._files = files
        self._length = whole_number("length", length, 1)
        self._stride = whole_number("stride", stride, 1)

    def _count_in(self, shards: int) -> int:
        return max((int(self._files.token_edges[shards]) - self._length - 1) // self._stride + 1, 0)

    def _samples(self) -> str:
        return f"windows of {self._length} at stride {self._stride}"

    def _read(self, number: int) -> tuple[Array, Array]:
        start = number * self._stride
        wanted = spans(self._files.token_edges, start, start + self._length + 1)
        ids = np.concatenate([self._files.tokens(*span) for span in wanted])
        return ids[:-1], ids[1:].copy()  # so that masking a target leaves the inputs alone


class Dataset(_Rows, View[Array]):
    """One split. `dataset[n]` is row `n`, as int64."""

    def __init__(
        self, folder: str, manifest: Manifest, split: str, source: str | None = None
    ) -> None:
        if manifest.kind != "tokens":
            raise UsageError(
                f"{storage.shown(folder)} holds evaluation samples, not rows of tokens. "
                "Read it with textprep.evaluation.load_samples."
            )
        self.version = id_of(manifest)
        earlier_counts = [earlier.shards.get(split, 0) for earlier in manifest.appended_to or ()]
        home = Home(folder, manifest.layout, self.version, earlier_counts)
        files = ShardFiles(home, shards_of(folder, manifest, split))
        super().__init__(files if source is None else _of_source(files, manifest, source))
        self.layout, self.vocab_size = manifest.layout, manifest.tokenizer.vocab_size
        self._is_packed = manifest.settings["pack"] in ("concat", "best-fit")
        were_cut = bool(manifest.ledger.delimiter_cuts or manifest.ledger.hard_cuts)
        self.documents = Documents(self._files, were_cut)

    def _read(self, number: int) -> Array:
        shard, own = locate(self._files.row_edges, number)
        return self._files.slots(shard, *self._span(shard, own))

    def pieces(self, row: int) -> list[Piece]:
        """The documents in a row, and where they came from. The rest of the row is padding."""
        shard, own = locate(self._files.row_edges, self._checked(row))
        row_start, row_end = self._span(shard, own)
        starts, ends, _, _ = self._files.extents(shard)
        origins, found = self._files.origins(shard), []
        for piece in range(*self._files.piece_range(shard, own)):
            start, end = max(int(starts[piece]), row_start), min(int(ends[piece]), row_end)
            (origin,) = origins.slice(piece, 1).to_pylist()
            origin["offset"] += start - int(starts[piece])
            found.append(Piece(start - row_start, end - row_start, **origin))
        return found

    def with_boundaries(self) -> RowsWithBoundaries:
        """The rows as `input_ids`, `position_ids` and `document_ids`, which are -1 at padding.

        A dataset with a loss mask also has `loss_mask`, which is true at the tokens to train on.
        """
        return RowsWithBoundaries(self._files)

    def for_transformers(self) -> "datasets.Dataset":
        """The rows for `Trainer` and `SFTTrainer`, read as they are asked for.

        Only `textprep.collator_for(trainer)` can batch them.
        """
        from textprep.loader.for_transformers.rows import lazy_rows

        return lazy_rows(self.with_boundaries(), self.vocab_size, self._is_packed)

    def to_ray(self) -> "ray.data.Dataset":
        """The rows as a lazy Ray dataset of `input_ids` and any `loss_mask`, in no set order."""
        from textprep.loader.to_ray import to_ray

        return to_ray(self._files)

    def windows(self, length: int, stride: int | None = None) -> Windows:
        """`(inputs, targets)` over all tokens but padding. The stride defaults to the length."""
        if self.layout.has_mask:
            raise UsageError(
                f"{storage.shown(self._files.folder)} has a loss mask, which windows have no "
                "place for, so every token would be trained on. Read it with with_boundaries() "
                "or for_transformers()."
            )
        return Windows(self._files, length, length if stride is None else stride)


def shards_of(folder: str, manifest: Manifest, split: str) -> list[Shard]:
    if split not in manifest.splits:
        raise UsageError(
            f"{storage.shown(folder)} has no split {split!r}. {suggest(split, manifest.splits)}"
        )
    return manifest.splits[split].shards


def _of_source(files: ShardFiles, manifest: Manifest, source: str) -> ShardFiles:
    if source not in (names := [own.name for own in manifest.sources]):
        fix = suggest(str(source), names) if names else "It is no mix, so leave source= out."
        raise UsageError(f"{storage.shown(files.folder)} has no source {source!r}. {fix}")
    return SourceFiles(files, source, is_concat=manifest.settings["pack"] == "concat")


@naming_keywords()
def open_dataset(
    path: str | os.PathLike[str],
    split: str = "train",
    version: int | str = 0,
    *,
    source: str | None = None,
) -> Dataset:
    """With `source`, the rows have only the documents of that source of a mix.

    `version` is an id, a pin's name, a sampler state's `dataset`, or a number: 0 is the current
    version, and 1 the one before it.
    """
    folder = storage.absolute(path)
    named = version if isinstance(version, str) else whole_number("version", version, 0)
    return Dataset(folder, require_tokens(load_version(folder, named), folder), split, source)
