"""The formats of token shards. Rows go in and the bytes of a shard's files come out, and back.

A new format is a `ShardFormat` and a line in `FORMATS`. docs/format.md describes each one's files.
"""

import io
import struct
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep.arrays import Array, bytes_of, narrowest_dtype, offsets_of
from textprep.dataset.manifest import MASK_SUFFIX, Layout
from textprep.errors import DataError, UsageError, suggest
from textprep.hashing import Buffer

FLAT: dict[str, object] = {"pack": "none"}  # for trainers that cut their own windows

NPY_MAGIC = b"\x93NUMPY\x01\x00"

LLMC_HEADER = struct.Struct("<3i1012x")  # magic, version, token count
LLMC_MAGIC_AND_VERSION = {"uint16": (20240520, 1), "uint32": (20240801, 7)}
LLMC_MOST_TOKENS = (1 << 31) - 1

MEGATRON_HEADER = struct.Struct("<9sQBQQ")  # magic, version, type code, sequences, documents + 1
MEGATRON_TYPE_CODES = {"uint16": 8, "int32": 4}

ROW_GROUP_TOKENS = 1 << 20
# Without nulls, Arrow writes lists at twice the speed.
ID_LIST = pa.list_(pa.field("element", pa.int32(), nullable=False))
FLAG_LIST = pa.list_(pa.field("element", pa.bool_(), nullable=False))
PARQUET_SCHEMA = pa.schema(
    [
        pa.field("input_ids", ID_LIST, nullable=False),
        pa.field("length", pa.int32(), nullable=False),
        pa.field("document_lengths", ID_LIST, nullable=False),
    ]
)
MASK_FIELD = pa.field("loss_mask", FLAG_LIST, nullable=False)


class Rows(NamedTuple):
    """A shard's content, whatever its format."""

    ids: Array  # the rows laid end to end, padding included
    starts: Array  # of the documents' pieces, ascending
    lengths: Array
    mask: Array | None = None  # for each id, whether it is trained on
    sides: pa.Table | None = None  # for each row, those columns of the index that cut it up

    def row_offsets(self, seq_len: int | None) -> Array:
        return (
            np.arange(0, len(self.ids) + 1, seq_len)
            if seq_len
            else np.append(self.starts, len(self.ids))
        )


class BadShard(Exception):
    """Says what is wrong."""


class ShardFormat(ABC):
    suffixes: tuple[str, ...]  # the main file's first
    version: object = 1  # part of every shard's key: change it when the bytes change
    defaults: Mapping[str, object] = {}  # settings that suit its trainers
    needs_large_shards = False
    most_tokens: int | None = None  # that a shard can hold
    names_tokenizer = False  # whether its files need `Layout.tokenizer_name`
    takes_mask = False  # whether its trainers can be given a loss mask
    takes_sides = False  # whether no trainer would take its rows of preferences for text
    # Whether the ids are the main file's last bytes, as they are in memory. The loader can then
    # fetch any range of them.
    is_raw = False

    def suffixes_for(self, layout: Layout) -> tuple[str, ...]:
        return (*self.suffixes, MASK_SUFFIX) if layout.has_mask else self.suffixes

    def dtype_for(self, largest_id: int) -> str:
        return narrowest_dtype(largest_id)

    @abstractmethod
    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        """The content of each file, by suffix."""

    @abstractmethod
    def ids(self, data: memoryview, layout: Layout) -> Array:
        """The flat ids of the main file, as a view where the format allows."""

    def mask(self, files: Mapping[str, memoryview]) -> Array:
        """The flat loss mask, of a shard that has one."""
        values = np.frombuffer(files[MASK_SUFFIX], np.uint8)
        if values.max(initial=0) > 1:
            raise BadShard("its loss mask has a value other than 0 and 1")
        return values.view(np.bool_)

    def check(self, files: Mapping[str, memoryview], rows: Rows, layout: Layout) -> None:
        """Raise `BadShard` unless all that the files say besides the ids agrees with `rows`."""
        for suffix, buffers in self.encode(rows, layout).items():
            position = 0
            for buffer in buffers:
                found = files[suffix][position : position + len(buffer)]
                if not np.array_equal(
                    np.frombuffer(found, np.uint8), np.frombuffer(buffer, np.uint8)
                ):
                    raise BadShard(f"its {suffix} file disagrees with its ids or its index")
                position += len(buffer)
            if position != len(files[suffix]):
                raise BadShard(f"its {suffix} file is longer than its content")


class Bin(ShardFormat):
    """Raw ids from byte 0, for nanoGPT and OLMo-core. Its subclasses add a header, or files."""

    suffixes: tuple[str, ...] = (".bin",)
    defaults: Mapping[str, object] = FLAT
    takes_mask = True
    is_raw = True

    def header(self, rows: Rows, layout: Layout) -> list[Buffer]:
        return []

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        files = {self.suffixes[0]: [*self.header(rows, layout), bytes_of(rows.ids)]}
        return files if rows.mask is None else files | {MASK_SUFFIX: [bytes_of(rows.mask)]}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        if len(data) % np.dtype(layout.dtype).itemsize:
            raise BadShard(f"its size is no whole number of {layout.dtype} ids")
        return np.frombuffer(data, layout.dtype)


class Npy(Bin):
    """A real `.npy`: `(rows, seq_len)`, or flat where documents are not packed."""

    suffixes = (".npy",)
    takes_sides = True
    defaults: Mapping[str, object] = {}

    def header(self, rows: Rows, layout: Layout) -> list[Buffer]:
        ids = rows.ids.reshape(-1, layout.seq_len) if layout.seq_len else rows.ids
        header = io.BytesIO()
        np.lib.format.write_array_header_1_0(header, np.lib.format.header_data_from_array_1_0(ids))
        return [header.getvalue()]

    def ids(self, data: memoryview, layout: Layout) -> Array:
        if data[:8] != NPY_MAGIC:
            raise BadShard("it is not an npy file")
        return super().ids(data[10 + int.from_bytes(data[8:10], "little") :], layout)


class Llmc(Bin):
    """What llm.c and modded-nanogpt read: a header of 256 int32 values, then the ids."""

    defaults = FLAT | {"bos": True, "eos": False}
    needs_large_shards = True
    most_tokens = LLMC_MOST_TOKENS
    takes_mask = False

    def header(self, rows: Rows, layout: Layout) -> list[Buffer]:
        if len(rows.ids) > LLMC_MOST_TOKENS:
            raise DataError(
                f"A shard would have {len(rows.ids):,} tokens, and an llmc header counts up to "
                f"{LLMC_MOST_TOKENS:,}. Lower --shard-size, or cut up the longest documents."
            )
        return [LLMC_HEADER.pack(*LLMC_MAGIC_AND_VERSION[layout.dtype], len(rows.ids))]

    def ids(self, data: memoryview, layout: Layout) -> Array:
        expected = LLMC_MAGIC_AND_VERSION.get(layout.dtype)
        if len(data) < LLMC_HEADER.size or LLMC_HEADER.unpack_from(data)[:2] != expected:
            raise BadShard(f"it is not an llmc file of {layout.dtype} ids")
        return super().ids(data[LLMC_HEADER.size :], layout)


class Megatron(Bin):
    """Megatron-LM's pair: raw ids in `.bin`, and in `.idx` one sequence for each row."""

    suffixes = (".bin", ".idx")
    takes_mask = False

    def dtype_for(self, largest_id: int) -> str:
        return "uint16" if largest_id < 1 << 16 else "int32"

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        lengths = np.diff(rows.row_offsets(layout.seq_len))
        index = list(encode_megatron_index(layout.dtype, lambda: [lengths]))
        return super().encode(rows, layout) | {".idx": index}


def encode_megatron_index(dtype: str, lengths: Callable[[], Iterable[Array]]) -> Iterator[Buffer]:
    """An `.idx` whose every sequence is a document. `lengths` is read anew for each part."""
    if dtype not in MEGATRON_TYPE_CODES:
        raise BadShard(f"Megatron has no type {dtype}")
    counts = [len(batch) for batch in lengths()]
    yield MEGATRON_HEADER.pack(
        b"MMIDIDX", 1, MEGATRON_TYPE_CODES[dtype], sum(counts), sum(counts) + 1
    )
    for batch in lengths():
        if batch.max(initial=0) >= 1 << 31:
            raise DataError(
                f"A document has {batch.max():,} tokens, more than Megatron's index can hold. "
                "Cut it up, or use --format bin."
            )
        yield bytes_of(batch.astype("<i4"))
    position = 0
    for batch in lengths():
        offsets = position + offsets_of(batch) * np.dtype(dtype).itemsize
        yield bytes_of(offsets[:-1])
        position = offsets[-1]
    first = 0
    for count in [*counts, 1]:
        yield bytes_of(np.arange(first, first + count, dtype="<i8"))
        first += count


class Nanotron(Bin):
    """For nanotron and datatrove: raw ids, each document's end, and three lines about them."""

    suffixes = (".ds", ".ds.index", ".ds.metadata")
    names_tokenizer = True
    takes_mask = False

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        count = len(rows.ids)
        # The format knows no gaps, so padding counts with the document before it.
        ends = np.append(rows.starts[1:], count).astype("<u8")
        metadata = f"{layout.tokenizer_name}|{rows.ids.itemsize}\n{count}\n{short_count(count)}"
        return super().encode(rows, layout) | {
            ".ds.index": [bytes_of(ends)],
            ".ds.metadata": [metadata.encode()],
        }


def short_count(tokens: int) -> str:
    """Three digits and a metric prefix: 12,900,000 is "12.9 MT"."""
    digits, _, power = f"{tokens:.2e}".partition("e")
    thousands, shift = divmod(int(power), 3)
    return f"{float(digits) * 10**shift:.{2 - shift}f} {' kMGTPE'[thousands].strip()}T"


class Parquet(ShardFormat):
    """`input_ids`, `length` before padding, the row's `document_lengths`, and any `loss_mask`."""

    suffixes = (".parquet",)
    version = (1, pa.__version__)
    takes_mask = takes_sides = True

    def suffixes_for(self, layout: Layout) -> tuple[str, ...]:
        return self.suffixes

    def encode(self, rows: Rows, layout: Layout) -> dict[str, list[Buffer]]:
        offsets = rows.row_offsets(layout.seq_len)
        lengths, firsts = _document_lengths(rows, offsets)
        filled = np.diff(offsets_of(lengths)[firsts]).astype(np.int32)
        edges = np.searchsorted(offsets, np.arange(0, len(rows.ids), ROW_GROUP_TOKENS))
        schema = PARQUET_SCHEMA if rows.mask is None else PARQUET_SCHEMA.append(MASK_FIELD)
        schema = schema if rows.sides is None else pa.schema([*schema, *rows.sides.schema])
        sink = pa.BufferOutputStream()
        with pq.ParquetWriter(
            sink, schema, compression="zstd", use_dictionary=False, write_statistics=False
        ) as writer:
            for first, last in pairwise(np.union1d(edges, [len(offsets) - 1])):
                columns = [
                    _lists(rows.ids, offsets[first : last + 1]),
                    filled[first:last],
                    _lists(lengths, firsts[first : last + 1]),
                ]
                if rows.mask is not None:
                    columns.append(_lists(rows.mask, offsets[first : last + 1]))
                if rows.sides is not None:
                    columns += rows.sides[first:last].columns
                writer.write_table(pa.table(columns, schema=schema), row_group_size=last - first)
        return {".parquet": [memoryview(sink.getvalue()).cast("B")]}

    def ids(self, data: memoryview, layout: Layout) -> Array:
        parts = [np.empty(0, layout.dtype)]
        file = pq.ParquetFile(pa.BufferReader(data))
        for group in range(file.num_row_groups):
            ids = file.read_row_group(group, ["input_ids"])[0].combine_chunks().flatten().to_numpy()
            if ids.min(initial=0) < 0 or ids.max(initial=0) > np.iinfo(layout.dtype).max:
                raise BadShard(f"it holds an id outside {layout.dtype}")
            parts.append(ids.astype(layout.dtype))
        return np.concatenate(parts)

    def mask(self, files: Mapping[str, memoryview]) -> Array:
        file = pq.ParquetFile(pa.BufferReader(files[".parquet"]))
        if MASK_FIELD not in file.schema_arrow:
            raise BadShard(f"it has no column {MASK_FIELD.name}")
        batches = file.iter_batches(1024, columns=[MASK_FIELD.name])
        return np.concatenate(
            [batch[0].flatten().to_numpy(zero_copy_only=False) for batch in batches]
        )

    def check(self, files: Mapping[str, memoryview], rows: Rows, layout: Layout) -> None:
        offsets = rows.row_offsets(layout.seq_len)
        lengths, firsts = _document_lengths(rows, offsets)
        file = pq.ParquetFile(pa.BufferReader(files[".parquet"]))
        for column in ["input_ids", MASK_FIELD.name] if layout.has_mask else ["input_ids"]:
            batches = file.iter_batches(1024, columns=[column])
            widths = np.concatenate([batch[0].value_lengths().to_numpy() for batch in batches])
            if not np.array_equal(widths, np.diff(offsets)):
                raise BadShard("its rows do not have the manifest's shape")
        table = file.read(["length", "document_lengths"])
        if not (
            table[1].combine_chunks().equals(_lists(lengths, firsts))
            and np.array_equal(table[0], np.diff(offsets_of(lengths)[firsts]))
        ):
            raise BadShard("its lengths disagree with its index")
        if rows.sides is not None and not file.read(rows.sides.column_names).equals(rows.sides):
            raise BadShard("its sides disagree with its index")


def _document_lengths(rows: Rows, row_offsets: Array) -> tuple[Array, Array]:
    """The pieces' lengths once they are cut at every row's end, and each row's first piece."""
    starts = np.union1d(rows.starts, row_offsets[:-1])
    piece_ends = (rows.starts + rows.lengths)[np.searchsorted(rows.starts, starts, "right") - 1]
    lengths = np.minimum(piece_ends, np.append(starts[1:], len(rows.ids))) - starts
    return lengths, np.searchsorted(starts, row_offsets)


def _lists(values: Array, offsets: Array) -> pa.ListArray:
    part, starts = values[offsets[0] : offsets[-1]], (offsets - offsets[0]).astype(np.int32)
    if values.dtype == np.bool_:
        return pa.ListArray.from_arrays(starts, part, FLAG_LIST)
    return pa.ListArray.from_arrays(starts, part.astype(np.int32), ID_LIST)


FORMATS: dict[str, ShardFormat] = {
    "npy": Npy(),
    "parquet": Parquet(),
    "megatron": Megatron(),
    "nanotron": Nanotron(),
    "llmc": Llmc(),
    "bin": Bin(),
}


def shard_format(name: str) -> ShardFormat:
    if name not in FORMATS:
        raise UsageError(f"There is no format {name!r}. {suggest(name, FORMATS)}")
    return FORMATS[name]
