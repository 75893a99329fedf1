"""Rows and their types, without whatever depends on how Ray has blocked them."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from textprep.arrays import Ragged
from textprep.engine.cache.blocks import IDS, BlockData
from textprep.errors import DataError
from textprep.pipeline.curating.packed import Packer
from textprep.readers.formats.whole_rows import holds_json

EXACT_FLOATS = 2**53
JSON = pa.json_(pa.large_string())


def plain_table(table: pa.Table) -> pa.Table:
    """Ray's tensors and other extension types, as what they are stored in. JSON stays JSON."""
    for index, field in enumerate(table.schema):
        if isinstance(field.type, pa.BaseExtensionType) and not holds_json(field.type):
            chunks = [chunk.storage for chunk in table[index].chunks]
            stored = pa.chunked_array(chunks, field.type.storage_type)
            table = table.set_column(index, field.name, stored)
    return table


def plain_type(kind: pa.DataType, json: pa.DataType = JSON) -> pa.DataType:
    """One spelling for each kind of value, and the fields of a struct by name."""
    if isinstance(kind, pa.JsonType):
        return json
    if pa.types.is_dictionary(kind):
        return plain_type(kind.value_type)
    if kind in (pa.string(), pa.string_view()):
        return pa.large_string()
    if kind in (pa.binary(), pa.binary_view()):
        return pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct(sorted((field.name, plain_type(field.type, json)) for field in kind))
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        return kind if pa.types.is_map(kind) else pa.large_list(plain_type(kind.value_type, json))
    return kind


def plain_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema(plain_type(pa.struct(schema)))


def common_schema(schemas: Iterable[pa.Schema]) -> pa.Schema:
    try:
        return plain_schema(pa.unify_schemas(list(schemas), promote_options="permissive"))
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise DataError(
            f"The Ray dataset's blocks disagree on a column ({error}). Give it one type."
        ) from None


def _plain_value(value: Any) -> Any:
    """Beside other rows, a row may have gained null fields, and its integers may be floats."""
    if isinstance(value, dict):
        return {name: _plain_value(own) for name, own in sorted(value.items()) if own is not None}
    if isinstance(value, list):
        return list(map(_plain_value, value))
    if isinstance(value, float) and value.is_integer() and abs(value) < EXACT_FLOATS:
        return int(value)
    return value


def hashed_rows(table: pa.Table) -> BlockData:
    """Each distinct row, packed, with its hash and how often it occurs."""
    packer = Packer()
    try:
        counts = Counter(
            packer.pack(_plain_value(row)) for row in table.to_pylist(maps_as_pydicts="strict")
        )
    except (TypeError, ValueError, KeyError) as error:
        raise DataError(
            f"A row of the Ray dataset cannot be stored ({error}). Drop or mend that column."
        ) from None
    packed = Ragged.of_bytes(list(counts))
    hashes = np.frombuffer(b"".join(map(xxhash.xxh3_128_digest, counts)), "<u8").reshape(-1, 2)
    columns = {
        "key": hashes[:, 0],
        "hash_low": hashes[:, 1],
        "length": packed.lengths,
        "count": np.fromiter(counts.values(), np.int64),
    }
    return BlockData(pa.table(columns), {IDS: [packed.values]})
