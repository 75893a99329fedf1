"""Copies chosen documents out of several blocks into one flat array, in any order."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged, offsets_of
from textprep.cache.blocks import read_ids, read_table
from textprep.packing.gather import copy_runs
from textprep.pipeline.building.members import Member


class Chosen(NamedTuple):
    members: list[Member]
    starts: list[Array]  # for each member, where its chosen documents start in its ids
    table: pa.Table  # length, file, record, id and key, member after member


class Gathered(NamedTuple):
    ids: Ragged
    table: pa.Table


def choose(
    cache: str,
    members: list[Member],
    indices_of: Callable[[Member, pa.Table], Array],
    keys_of: Callable[[Member, pa.Table], Array] | None = None,
) -> Chosen:
    """Reads no ids yet."""
    starts, tables = [], []
    for member in members:
        table = read_table(cache, member.block)
        chosen = indices_of(member, table)
        starts.append(offsets_of(table["length"].to_numpy())[chosen])
        described = _described(member, table)
        if keys_of:
            described = described.set_column(
                4, "key", pa.array(keys_of(member, table), pa.uint64())
            )
        tables.append(described.take(chosen))
    return Chosen(members, starts, pa.concat_tables(tables).combine_chunks())


def _described(member: Member, table: pa.Table) -> pa.Table:
    if member.origin is None:
        return table
    parts, files = table["part"].to_numpy(), pa.array(member.origin.files, pa.string())
    return pa.table(
        {
            "length": table["length"],
            "file": pa.DictionaryArray.from_arrays(parts, files),
            "record": table["record"].to_numpy() + np.array(member.origin.bases)[parts],
            "id": table["id"],
            "key": np.zeros(len(table), np.uint64),
        }
    )


def gather(
    cache: str,
    chosen: Chosen,
    dtype: str,
    order: Array | None = None,
    gaps: tuple[int, int] = (0, 0),
    tail: int = 0,
) -> Gathered:
    """`gaps` leaves slots before and after each document, and `tail` after the last."""
    lengths = chosen.table["length"].to_numpy()
    order = np.arange(len(lengths)) if order is None else order
    offsets, positions = offsets_of(lengths[order] + sum(gaps)), np.empty_like(order)
    positions[order] = offsets[:-1] + gaps[0]
    ids, first = np.empty(offsets[-1] + tail, dtype), 0
    for member, starts in zip(chosen.members, chosen.starts, strict=True):
        own = slice(first, first + len(starts))
        if len(starts):
            copy_runs(read_ids(cache, member.block), starts, lengths[own], ids, positions[own])
        first = own.stop
    return Gathered(Ragged(ids, offsets), chosen.table.take(order))


def used_files(files: pa.ChunkedArray) -> pa.DictionaryArray:
    """With only the names that occur."""
    whole = files.combine_chunks()
    used, numbers = np.unique(whole.indices.to_numpy(), return_inverse=True)
    return pa.DictionaryArray.from_arrays(numbers.astype(np.int32), whole.dictionary.take(used))


def sections_of(gathered: Gathered, counts: Array) -> list[tuple[list[Array], pa.Table]]:
    """Consecutive runs of `counts` documents, as `write_blocks` takes them."""
    (ids, offsets), edges = gathered.ids, offsets_of(counts)
    sections = []
    for first, last in zip(edges[:-1][counts > 0], edges[1:][counts > 0], strict=True):
        table = gathered.table.slice(first, last - first)
        table = table.set_column(1, "file", used_files(table["file"])).take(np.arange(len(table)))
        sections.append(([ids[offsets[first] : offsets[last]]], table))
    return sections
