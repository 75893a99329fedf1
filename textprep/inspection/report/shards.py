"""What the page shows of the shards: histograms from their indexes, and a few rows in full."""

import codecs
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, offsets_of
from textprep.dataset.folder import read_tokenizer_files
from textprep.dataset.manifest import Layout, Manifest, Shard
from textprep.dataset.shards import SEQUENCES, find_heads, read_index, read_tokens
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import restore_tokenizer

MOST_SHARDS = 200
LENGTH_LIMITS = 2 ** np.arange(63)  # the longest document of each bin
FILL_BINS = 10  # and one more, for rows with no padding
TRAIN_ROWS, OTHER_ROWS = 4, 1
MOST_PIECES = 6  # of a row
HEAD_TOKENS, TAIL_TOKENS = 90, 30  # of a piece
INDEX_COLUMNS = ["start", "length", "offset", "first", "file", "record"]

Item = TypeVar("Item")


class ShardStats(NamedTuple):
    shards_read: int
    shards: int
    lengths: Array  # documents, by source and bin
    fill: Array  # rows, by bin


def measure_shards(folder: str, manifest: Manifest) -> ShardStats:
    shards, seq_len = list(manifest.shards), manifest.layout.seq_len
    chosen = _evenly_spaced(shards, MOST_SHARDS)
    sources = {source.name: number for number, source in enumerate(manifest.sources)}
    lengths = np.zeros((len(sources) or 1, len(LENGTH_LIMITS)), np.int64)
    fill = np.zeros(FILL_BINS + 1, np.int64)
    for shard in chosen:
        index = read_index(folder, shard, INDEX_COLUMNS)
        _count_lengths(index, _source_numbers(index, sources), lengths)
        if seq_len:
            tokens = _tokens_per_row(index, shard.rows, seq_len)
            fill += np.bincount(tokens * FILL_BINS // seq_len, minlength=len(fill))
    return ShardStats(len(chosen), len(shards), np.maximum(lengths, 0), fill)


def _source_numbers(index: pa.Table, sources: dict[str, int]) -> Array:
    files = index["file"].combine_chunks()
    numbers = [sources.get(file.partition("/")[0], 0) for file in files.dictionary.to_pylist()]
    file_of_piece: Array = files.indices.to_numpy()
    return np.array(numbers)[file_of_piece]


def _count_lengths(index: pa.Table, sources: Array, counts: Array) -> None:
    """Each piece counts as its document's end, and takes back the count of the piece before it.

    So only last pieces remain, and nothing is remembered from shard to shard. The wrong bin is
    taken from only where a discarded delimiter lies across a bin's edge.
    """
    offsets, later = index["offset"].to_numpy(), ~index["first"].to_numpy()
    ends = offsets + index["length"].to_numpy()
    np.add.at(counts, (sources, np.searchsorted(LENGTH_LIMITS, ends)), 1)
    np.subtract.at(counts, (sources[later], np.searchsorted(LENGTH_LIMITS, offsets[later])), 1)


def _tokens_per_row(index: pa.Table, rows: int, seq_len: int) -> Array:
    starts, lengths = index["start"].to_numpy(), index["length"].to_numpy()
    edges = np.arange(rows + 1) * seq_len
    piece = np.searchsorted(starts, edges, side="right") - 1
    before: Array = offsets_of(lengths)[piece] + np.minimum(edges - starts[piece], lengths[piece])
    return np.diff(before)


def _evenly_spaced(items: Sequence[Item], most: int) -> list[Item]:
    count = min(len(items), most)
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


class Span(NamedTuple):
    """One token, or the few that share a character."""

    text: str
    ids: list[int]
    special: bool
    trained: bool  # always, where there is no loss mask


class ShownPiece(NamedTuple):
    file: str
    record: int
    first: bool
    offset: int
    length: int
    head: list[Span]
    left_out: int
    tail: list[Span]
    side: str = ""  # where a piece is a preference record's prompt, or one of its answers


class Row(NamedTuple):
    split: str
    number: int  # in its split, from 0
    pieces: list[ShownPiece]
    pieces_left_out: int
    tokens: int
    padding: int


def sample_rows(folder: str, manifest: Manifest) -> Iterator[Row]:
    """A few of each split, decoded token by token."""
    tokenizer = restore_tokenizer(
        manifest.tokenizer.kind, read_tokenizer_files(folder, manifest.tokenizer)
    )
    for name, split in manifest.splits.items():
        wanted = _evenly_spaced(range(split.rows), TRAIN_ROWS if name == "train" else OTHER_ROWS)
        first_row = 0
        for shard in split.shards:
            if rows := [n - first_row for n in wanted if 0 <= n - first_row < shard.rows]:
                reader = _RowReader(folder, shard, manifest.layout, tokenizer)
                yield from (reader.read_row(name, first_row + row, row) for row in rows)
                del reader  # before the next shard is decoded
            first_row += shard.rows


class _RowReader:
    def __init__(self, folder: str, shard: Shard, layout: Layout, tokenizer: Tokenizer) -> None:
        self.index = read_index(folder, shard)
        self.ids, self.mask = read_tokens(folder, shard, layout)
        self.starts = self.index["start"].to_numpy()
        self.ends = self.starts + self.index["length"].to_numpy()
        self.seq_len, self.tokenizer = layout.seq_len, tokenizer
        self.row_starts = np.append(self.starts[find_heads(self.index)], len(self.ids))

    def read_row(self, split: str, number: int, row: int) -> Row:
        if self.seq_len:
            start, end = row * self.seq_len, (row + 1) * self.seq_len
        else:
            start, end = int(self.row_starts[row]), int(self.row_starts[row + 1])
        inside = np.flatnonzero((self.starts < end) & (self.ends > start))
        lengths = np.minimum(self.ends[inside], end) - np.maximum(self.starts[inside], start)
        tokens, entries = int(lengths.sum()), self.index.take(inside[:MOST_PIECES]).to_pylist()
        pieces = [self._read_piece(side, start, end) for entry in entries for side in _sides(entry)]
        return Row(split, number, pieces, len(inside) - len(entries), tokens, end - start - tokens)

    def _read_piece(self, entry: dict[str, Any], row_start: int, row_end: int) -> ShownPiece:
        skipped = max(row_start - entry["start"], 0)  # with concat, a piece runs over rows
        slots = slice(entry["start"] + skipped, min(entry["start"] + entry["length"], row_end))
        ids = self.ids[slots]
        mask = np.ones(len(ids), np.bool_) if self.mask is None else self.mask[slots]
        left_out = max(len(ids) - HEAD_TOKENS - TAIL_TOKENS, 0)
        head = slice(HEAD_TOKENS if left_out else len(ids))
        tail = slice(head.stop + left_out, len(ids))
        return ShownPiece(
            entry["file"],
            entry["record"],
            first=entry["first"] and not skipped,
            offset=entry["offset"] + skipped,
            length=len(ids),
            head=list(_decode_spans(ids[head], mask[head], self.tokenizer)),
            left_out=left_out,
            tail=list(_decode_spans(ids[tail], mask[tail], self.tokenizer)),
            side=entry.get("side", ""),
        )


def _sides(entry: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """An entry of the index, or one like it for each of its sequences."""
    start = entry["start"]
    if "prompt_length" not in entry:
        yield entry
    for name in SEQUENCES:
        if length := entry.get(f"{name}_length"):
            label = ("good " if entry["label"] else "bad ") if name == "completion" else ""
            yield entry | {"start": start, "length": length, "side": label + name}
            start += length


def _decode_spans(ids: Array, mask: Array, tokenizer: Tokenizer) -> Iterator[Span]:
    decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
    special = set(tokenizer.special_tokens.values())
    text, joined = "", []
    for position, token_id in enumerate(ids.tolist(), 1):
        data = tokenizer.token_bytes(token_id)
        text += decoder.decode(b"[%d]" % token_id if data is None else data, position == len(ids))
        joined.append(token_id)
        if not decoder.getstate()[0]:  # no character is left half read
            yield Span(text, joined, token_id in special, bool(mask[position - 1]))
            text, joined = "", []
