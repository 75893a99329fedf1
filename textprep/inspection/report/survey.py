"""Histograms of document length and row fill, from one shard's index at a time."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, offsets_of
from textprep.dataset.manifest import Manifest
from textprep.inspection.report.reading import evenly_spaced, read_index

MOST_SHARDS = 200
LENGTH_LIMITS = 2 ** np.arange(63)  # the longest document of each bin
FILL_BINS = 10  # and one more, for rows with no padding


class Survey(NamedTuple):
    shards_read: int
    shards: int
    lengths: Array  # documents, by source and bin
    fill: Array  # rows, by bin


def survey(folder: str, manifest: Manifest) -> Survey:
    shards, seq_len = list(manifest.shards), manifest.layout.seq_len
    chosen = evenly_spaced(shards, MOST_SHARDS)
    sources = {source.name: number for number, source in enumerate(manifest.sources)}
    lengths = np.zeros((len(sources) or 1, len(LENGTH_LIMITS)), np.int64)
    fill = np.zeros(FILL_BINS + 1, np.int64)
    for shard in chosen:
        index = read_index(folder, shard)
        _count_lengths(index, _source_numbers(index, sources), lengths)
        if seq_len:
            tokens = _tokens_per_row(index, shard.rows, seq_len)
            fill += np.bincount(tokens * FILL_BINS // seq_len, minlength=len(fill))
    return Survey(len(chosen), len(shards), np.maximum(lengths, 0), fill)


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
