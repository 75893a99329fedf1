"""`open_dataset`, and the four views of a split: rows, rows with boundaries, windows and documents.

It loads neither Ray nor torch unasked.
"""

import os
from collections.abc import Iterator
from functools import cached_property
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from textprep import storage
from textprep.arrays import Array, locate, spans
from textprep.config.python_wording import naming_keywords
from textprep.dataset.manifest import Manifest, PreferenceCounts, require_tokens, shards_of
from textprep.dataset.versions import id_of, load_version
from textprep.errors import UsageError, suggest
from textprep.hashing import number_of
from textprep.loader.sampler import View, check_whole_number
from textprep.loader.split_reader import SourceReader, SplitReader, read_preference
from textprep.loader.stored import MASK, DatasetVersion

if TYPE_CHECKING:
    import datasets
    import ray.data

    from textprep.loader.span_corruption import SpanCorruption

ORIGIN = itemgetter("file", "record", "id")


class Piece(NamedTuple):
    """The part of one document that lies in one row, at `row[start:end]`."""

    start: int
    end: int
    offset: int  # in its document, added tokens included
    file: str
    record: int
    id: str | None


class Document(NamedTuple):
    ids: Array
    file: str
    record: int
    id: str | None


@naming_keywords()
def open_dataset(
    path: str | os.PathLike[str],
    split: str = "train",
    version: int | str = 0,
    *,
    source: str | None = None,
) -> "Dataset":
    """With `source`, the rows have only the documents of that source of a mix.

    `version` is an id, a pin's name, a sampler state's `dataset`, or a number: 0 is the current
    version, and 1 the one before it.
    """
    folder = storage.absolute(path)
    named = version if isinstance(version, str) else check_whole_number("version", version, 0)
    return dataset_of(folder, require_tokens(load_version(folder, named), folder), split, source)


def dataset_of(folder: str, manifest: Manifest, split: str, source: str | None = None) -> "Dataset":
    kind = PreferenceDataset if manifest.has_sides else Dataset
    return kind(folder, manifest, split, source)


class _Rows:
    _noun = "row"

    def __init__(self, reader: SplitReader) -> None:
        self._reader = reader

    def _count_in(self, shards: int) -> int:
        return int(self._reader.row_edges[shards])

    def _span(self, shard: int, row: int) -> tuple[int, int]:
        """The slots at which a row starts and ends. Rows are counted within the shard."""
        if seq_len := self._reader.layout.seq_len:
            return row * seq_len, (row + 1) * seq_len
        return self._reader.pieces_in(shard, row)[0]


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
        version = DatasetVersion(folder, manifest.layout, self.version, earlier_counts)
        shards = shards_of(folder, manifest, split)
        if manifest.layout.has_groups:
            shards = [replace(shard, documents=shard.joined_documents) for shard in shards]
        reader, self._tokenizer = SplitReader(version, shards), manifest.tokenizer
        super().__init__(reader if source is None else _of_source(reader, manifest, source))
        self.layout, self.vocab_size = manifest.layout, manifest.tokenizer.vocab_size
        self._is_packed = manifest.settings["pack"] in ("concat", "best-fit")
        self._were_cut = bool(manifest.ledger.delimiter_cuts or manifest.ledger.hard_cuts)
        self._preferences = manifest.preferences or PreferenceCounts()

    @cached_property
    def documents(self) -> "Documents":
        return Documents(self._reader, self._were_cut)

    def _read(self, number: int) -> Array:
        shard, row_in_shard = locate(self._reader.row_edges, number)
        return self._reader.read_slots(shard, *self._span(shard, row_in_shard))

    def pieces(self, row: int) -> list[Piece]:
        """The documents in a row, and where they came from. The rest of the row is padding."""
        shard, row_in_shard = locate(self._reader.row_edges, self._check_number(row))
        row_start, row_end = self._span(shard, row_in_shard)
        starts, found = self._reader.extents(shard).starts, []
        for piece in range(*self._reader.piece_range(shard, row_in_shard)):
            last = int(starts[piece])
            for entry in self._reader.files_in(shard, piece):
                first, last = last, last + entry["length"]
                if (start := max(first, row_start)) < (end := min(last, row_end)):
                    offset, origin = entry["offset"] + start - first, ORIGIN(entry)
                    found.append(Piece(start - row_start, end - row_start, offset, *origin))
        return found

    def with_boundaries(self) -> "RowsWithBoundaries":
        """The rows as `input_ids`, `position_ids` and `document_ids`, which are -1 at padding.

        A dataset with a loss mask also has `loss_mask`, which is true at the tokens to train on.
        """
        return RowsWithBoundaries(self._reader)

    def for_transformers(self) -> "datasets.Dataset":
        """The rows for `Trainer` and `SFTTrainer`, read as they are asked for.

        Only `textprep.collator_for(trainer)` can batch them.
        """
        from textprep.loader.for_transformers import lazy_rows

        return lazy_rows(self.with_boundaries(), self.vocab_size, self._is_packed)

    def to_ray(self) -> "ray.data.Dataset":
        """The rows as a lazy Ray dataset of `input_ids` and any `loss_mask`, in no set order."""
        from textprep.loader.to_ray import to_ray

        return to_ray(self._reader)

    def span_corruption(
        self, *, seed: int = 0, density: float = 0.15, mean_span: float = 3.0
    ) -> "SpanCorruption":
        """T5's `input_ids` and `labels` for each row, with other spans in each epoch."""
        from textprep.loader.span_corruption import SpanCorruption  # it loads Numba

        return SpanCorruption(self._reader, self._tokenizer, seed, density, mean_span)

    def windows(self, length: int, stride: int | None = None) -> "Windows":
        """`(inputs, targets)` over all tokens but padding. The stride defaults to the length."""
        if self.layout.has_mask:
            raise UsageError(
                f"{storage.shown(self._reader.folder)} has a loss mask, which windows have no "
                "place for, so every token would be trained on. Read it with with_boundaries() "
                "or for_transformers()."
            )
        return Windows(self._reader, length, length if stride is None else stride)


class PreferenceDataset(Dataset):
    """`dataset[n]` is a dict with `prompt_ids`.

    A pair also has `chosen_ids`, `rejected_ids` and any `margin`, and a labelled example has
    `completion_ids` and `label`.
    """

    def _read(self, number: int) -> Any:
        return read_preference(self._reader, self._preferences, number)

    def for_transformers(self) -> "datasets.Dataset":
        """Pairs for `RewardTrainer`, read as they are asked for. Each side has the prompt too."""
        from textprep.loader.for_transformers import lazy_pairs

        if not self._preferences.pairs:
            raise UsageError(
                f"{storage.shown(self._reader.folder)} holds {self._preferences.kind}, whose "
                "trainers in TRL take no ids. Give them the records of `textprep curate`."
            )
        return lazy_pairs(self, has_margin=self._preferences.with_margin > 0)

    def to_ray(self) -> "ray.data.Dataset":
        """The rows as a lazy Ray dataset, in no set order."""
        from textprep.loader.to_ray import preferences_to_ray

        return preferences_to_ray(self._reader, self._preferences)

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise UsageError(
            f"{storage.shown(self._reader.folder)} holds {self._preferences.kind}, and this view "
            "would join a prompt and its sides. Read dataset[n], which has them apart."
        )

    with_boundaries = windows = span_corruption = _refuse
    documents = property(_refuse)


def _of_source(reader: SplitReader, manifest: Manifest, source: str) -> SplitReader:
    if source not in (names := [record.name for record in manifest.sources]):
        fix = suggest(str(source), names) if names else "It is no mix, so leave source= out."
        raise UsageError(f"{storage.shown(reader.folder)} has no source {source!r}. {fix}")
    return SourceReader(reader, source, is_concat=manifest.settings["pack"] == "concat")


class RowsWithBoundaries(_Rows, View[dict[str, Array]]):
    def _read(self, number: int) -> dict[str, Array]:
        shard, row_in_shard = locate(self._reader.row_edges, number)
        row_start, row_end = self._span(shard, row_in_shard)
        ids = self._reader.read_slots(shard, row_start, row_end)
        positions, documents = np.zeros(len(ids), np.int64), np.full(len(ids), -1, np.int64)
        for document, (start, end) in enumerate(self._reader.pieces_in(shard, row_in_shard)):
            start, end = max(start, row_start) - row_start, min(end, row_end) - row_start
            positions[start:end], documents[start:end] = np.arange(end - start), document
        row = {"input_ids": ids, "position_ids": positions, "document_ids": documents}
        if self._reader.layout.has_mask:
            row[MASK] = self._reader.read_slots(shard, row_start, row_end, MASK)
        return row


class Windows(View[tuple[Array, Array]]):
    _noun = "window"

    def __init__(self, reader: SplitReader, length: int, stride: int) -> None:
        self._reader = reader
        self._length = check_whole_number("length", length, 1)
        self._stride = check_whole_number("stride", stride, 1)

    def _count_in(self, shards: int) -> int:
        tokens = int(self._reader.token_edges[shards])
        return max((tokens - self._length - 1) // self._stride + 1, 0)

    def _samples(self) -> str:
        return f"windows of {self._length} at stride {self._stride}"

    def _read(self, number: int) -> tuple[Array, Array]:
        start = number * self._stride
        wanted = spans(self._reader.token_edges, start, start + self._length + 1)
        ids = np.concatenate([self._reader.read_tokens(*span) for span in wanted])
        return ids[:-1], ids[1:].copy()  # so that masking a target leaves the inputs alone


class CutPieces(NamedTuple):
    """The pieces of all documents that have several, sorted by key."""

    key: Array
    offset: Array
    shard: Array
    piece: Array


class Documents(View[Document]):
    """In the order of their first pieces."""

    _noun = "document"

    def __init__(self, reader: SplitReader, were_cut: bool) -> None:
        self._reader, self._were_cut = reader, were_cut

    def _count_in(self, shards: int) -> int:
        return int(self._reader.document_edges[shards])

    def _read(self, number: int) -> Document:
        shard, document = locate(self._reader.document_edges, number)
        piece = int(self._reader.extents(shard).firsts[document])
        entry = self._reader.origins(shard).slice(piece, 1)
        (origin,) = entry.to_pylist()
        if self._were_cut:
            parts = list(self._read_cut_pieces(entry)) or [self._ids(shard, piece)]
        else:
            parts = [self._ids(*place) for place in self._continued_pieces(shard, piece)]
        return Document(np.concatenate(parts), origin["file"], origin["record"], origin["id"])

    def _ids(self, shard: int, piece: int) -> Array:
        extents = self._reader.extents(shard)
        return self._reader.read_slots(shard, extents.starts[piece], extents.ends[piece])

    def _continued_pieces(self, shard: int, piece: int) -> Iterator[tuple[int, int]]:
        """A document that nothing cut but a shard's end goes on where the next shard starts."""
        reader = self._reader
        yield shard, piece
        while piece == len(reader.extents(shard).starts) - 1 and shard + 1 < len(reader.shards):
            shard, piece = shard + 1, 0
            if not reader.shards[shard].tokens or 0 in reader.extents(shard).firsts[:1]:
                return
            yield shard, piece

    def _read_cut_pieces(self, entry: pa.Table) -> Iterator[Array]:
        """The ids of each piece, or nothing for a document that was not cut."""
        cut, (key,) = self._cut_pieces, _keys(entry)
        start, end = cut.key.searchsorted([key, key + 1])
        # Every epoch cuts a document alike, so any copy of a piece will do.
        for at in start + np.unique(cut.offset[start:end], return_index=True)[1]:
            yield self._ids(int(cut.shard[at]), int(cut.piece[at]))

    @cached_property
    def _cut_pieces(self) -> CutPieces:
        """From all indexes, since the manifest does not say which shards were packed together."""

        def indexes() -> Iterator[pa.Table]:
            for shard in range(len(self._reader.shards)):
                yield self._reader.read_index(shard, ["offset", "first", "file", "record"])

        later = [_keys(index)[~index["first"].to_numpy()] for index in indexes()]
        # The last is above every key, so that each search lands on something.
        cut_keys, parts = np.unique(np.concatenate([*later, [np.iinfo(np.int64).max]])), []
        for shard, index in enumerate(indexes()):
            keys, offsets = _keys(index), index["offset"].to_numpy()
            pieces = np.flatnonzero(cut_keys[cut_keys.searchsorted(keys)] == keys)
            shards = np.full_like(pieces, shard)
            parts.append(np.stack([keys[pieces], offsets[pieces], shards, pieces]))
        found = np.concatenate(parts, axis=1)
        order = np.argsort(found[0])
        return CutPieces(*(column[order] for column in found))


def _keys(index: pa.Table) -> Array:
    """A number for each piece's file and record."""
    files = index["file"].combine_chunks()
    bases = np.array([number_of(name) >> 2 for name in files.dictionary.to_pylist()], np.int64)
    keys: Array = bases[files.indices.to_numpy()] + index["record"].to_numpy()
    return keys
