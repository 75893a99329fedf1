"""The folder `dropped/`: which documents went and why, and what each filter measured.

It names documents and holds none of their text. Rejected records are in `rejected/`.
"""

from typing import Literal

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec import UNSET, Struct, UnsetType

from textprep.dataset.folder import stem_for
from textprep.dataset.manifest import DropFile
from textprep.dataset.permit import Permit
from textprep.hashing import sha256

DROPPED = "dropped"
SCHEMA = pa.schema(
    {
        "file": pa.string(),
        "record": pa.int64(),  # the line or row, from 1
        "id": pa.large_string(),
        "reason": pa.string(),  # as in the ledger
        "value": pa.float64(),  # what was measured; for `too_short` and `too_long`, the tokens
        "note": pa.string(),  # such as the likeliest language, or the function of --apply
        "duplicate_file": pa.string(),  # the document that stays in its place
        "duplicate_record": pa.int64(),
        "benchmark_file": pa.string(),  # the item that it holds most of
        "benchmark_record": pa.int64(),
    }
)
# A further column, only where two steps share a reason: the step's number in its source, from 0.
STEP = pa.field("step", pa.int32())
# These are stored as dictionaries.
FEW_VALUES = ["file", "reason", "note", "duplicate_file", "benchmark_file"]
ROW_GROUP_ROWS = 1 << 17


class Example(Struct):
    file: str
    record: int
    id: str | None
    value: float
    note: str | UnsetType = UNSET  # its key in `FilterRecord.limits`


class FilterRecord(Struct):
    """One threshold of one source, and the documents that the filters before it let through."""

    source: str | None  # in a mix
    reason: str
    side: Literal["min", "max"]
    limit: float
    description: str  # of the measure, to follow a number
    scale: Literal["share", "ratio", "count", "score"]
    reached: int
    dropped: int
    # `counts[i]` documents lie between `edges[i - 1]` and `edges[i]`; the outer two bins are open.
    # The limit is an edge, and no bin has both kept and dropped documents.
    edges: list[float]
    counts: list[int]
    kept_examples: list[Example]  # from early in the corpus, and near the limit
    dropped_examples: list[Example]
    step: int | UnsetType = UNSET  # see `STEP`
    # Where each document has the limit of its language: those that judged, by the note of their
    # drops, with None for no limit. `counts` then has each value times `limit` over its own limit.
    limits: dict[str, float | None] | UnsetType = UNSET


def write_drop_file(
    permit: Permit, identity: object, table: pa.Table, is_in_order: bool = False
) -> DropFile:
    """`table` has the columns of `SCHEMA`, or dictionaries of them. See `DropFile.first`."""
    schema = SCHEMA.append(STEP) if STEP.name in table.column_names else SCHEMA
    sink = pa.BufferOutputStream()
    with pq.ParquetWriter(
        sink,
        schema,
        compression="zstd",
        use_dictionary=FEW_VALUES,
        column_encoding={"record": "DELTA_BINARY_PACKED"},
        write_statistics=False,
    ) as writer:
        # In slices, so that a long file name is never spelled out a million times at once.
        for start in range(0, len(table), ROW_GROUP_ROWS):
            writer.write_table(table.slice(start, ROW_GROUP_ROWS).cast(schema).combine_chunks())
    data = memoryview(sink.getvalue()).cast("B")
    digest = sha256([data])
    path = f"{DROPPED}/{stem_for(identity, digest)}.parquet"
    with permit.staged([[data]]) as publish:
        publish([path])
    counts = table["reason"].combine_chunks().value_counts().to_pylist()
    reasons = dict(sorted((count["values"], count["counts"]) for count in counts))
    first = table["file"][0].as_py(), table["record"][0].as_py()
    return DropFile(path, digest, len(data), reasons, first if is_in_order else None)


def drop_table(
    reason: object, steps: list[int | None] | None = None, **columns: object
) -> pa.Table:
    """With null in the columns that are not given. `reason` is one for all, or one for each."""
    table = pa.table(columns)
    reasons = pa.repeat(reason, len(table)) if isinstance(reason, str) else reason
    table = table.append_column("reason", reasons)
    filled = {}
    for field in SCHEMA:
        kind = pa.dictionary(pa.int32(), field.type) if field.name in FEW_VALUES else field.type
        is_given = field.name in table.column_names
        filled[field.name] = (table[field.name] if is_given else pa.nulls(len(table))).cast(kind)
    table = pa.table(filled)
    return table if steps is None else table.append_column(STEP, pa.array(steps, STEP.type))
