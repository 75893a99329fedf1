"""A few rows of each split, decoded token by token."""

import codecs
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from textprep.arrays import Array
from textprep.dataset.folder import tokenizer_files
from textprep.dataset.manifest import Layout, Manifest, Shard
from textprep.inspection.report.reading import evenly_spaced, read_ids, read_index, read_mask
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import restore

TRAIN_ROWS, OTHER_ROWS = 4, 1
MOST_PIECES = 6
HEAD_TOKENS, TAIL_TOKENS = 90, 30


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


class Row(NamedTuple):
    split: str
    number: int  # in its split, from 0
    pieces: list[ShownPiece]
    pieces_left_out: int
    tokens: int
    padding: int


def sample_rows(folder: str, manifest: Manifest) -> Iterator[Row]:
    tokenizer = restore(manifest.tokenizer.kind, tokenizer_files(folder, manifest.tokenizer))
    for name, split in manifest.splits.items():
        wanted = evenly_spaced(range(split.rows), TRAIN_ROWS if name == "train" else OTHER_ROWS)
        first_row = 0
        for shard in split.shards:
            if own := [n - first_row for n in wanted if 0 <= n - first_row < shard.rows]:
                reader = _RowReader(folder, shard, manifest.layout, tokenizer)
                yield from (reader.row(name, first_row + row, row) for row in own)
                del reader  # before the next shard is decoded
            first_row += shard.rows


class _RowReader:
    def __init__(self, folder: str, shard: Shard, layout: Layout, tokenizer: Tokenizer) -> None:
        self.index, self.ids = read_index(folder, shard), read_ids(folder, shard, layout)
        self.mask = read_mask(folder, shard, layout) if layout.has_mask else None
        self.starts = self.index["start"].to_numpy()
        self.ends = self.starts + self.index["length"].to_numpy()
        self.seq_len, self.tokenizer = layout.seq_len, tokenizer

    def row(self, split: str, number: int, row: int) -> Row:
        if self.seq_len:
            start, end = row * self.seq_len, (row + 1) * self.seq_len
        else:
            start, end = int(self.starts[row]), int(self.ends[row])
        own = np.flatnonzero((self.starts < end) & (self.ends > start))
        tokens = int((np.minimum(self.ends[own], end) - np.maximum(self.starts[own], start)).sum())
        entries = self.index.take(own[:MOST_PIECES]).to_pylist()
        pieces = [self._piece(entry, start, end) for entry in entries]
        return Row(split, number, pieces, len(own) - len(pieces), tokens, end - start - tokens)

    def _piece(self, entry: dict[str, Any], row_start: int, row_end: int) -> ShownPiece:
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
            head=list(spans_of(ids[head], mask[head], self.tokenizer)),
            left_out=left_out,
            tail=list(spans_of(ids[tail], mask[tail], self.tokenizer)),
        )


def spans_of(ids: Array, mask: Array, tokenizer: Tokenizer) -> Iterator[Span]:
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
