"""Between the columns of a user's table and what our kernels take."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.python_wording import with_keywords
from textprep.errors import DataError, UsageError, suggest
from textprep.readers.documents import BATCH_BYTES, BYTES_PER_DOCUMENT
from textprep.redaction import escaped

TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
    pa.null(),
)


def check_keywords(given: Mapping[str, object], keywords: type) -> None:
    """A step takes only some of the settings that its sections have."""
    known = list(keywords.__annotations__)
    for name in given:
        if name not in known:
            raise UsageError(f"This step has no setting {name!r}. {suggest(name, known)}")


def warn(warnings: Iterable[str]) -> None:
    """Ray shows a worker's log on the driver."""
    for warning in warnings:
        logging.getLogger("textprep").warning(escaped(with_keywords(warning)))


def runs_of(weights: Array, most: int) -> Iterator[tuple[int, int]]:
    """Neighbours that weigh about this much together, each as a start and a stop."""
    starts = np.flatnonzero(np.diff(offsets_of(weights)[:-1] // most, prepend=-1))
    return pairwise([*starts.tolist(), len(weights)])


def with_texts(table: pa.Table, field: str) -> Iterator[tuple[pa.Table, list[bytes]]]:
    """The table in batches, each with its texts. A null is an empty text."""
    column = _text_column(table, field).cast(pa.large_binary()).fill_null(b"")
    weights = pc.binary_length(column).to_numpy() + BYTES_PER_DOCUMENT
    for start, stop in runs_of(weights, BATCH_BYTES):
        yield table[start:stop], column[start:stop].to_pylist()


def _text_column(table: pa.Table, field: str) -> pa.ChunkedArray:
    if field not in table.column_names:
        listed = ", ".join(map(repr, table.column_names))
        raise DataError(f"The dataset has no column {field!r}, but {listed}. Set text_field.")
    column = table[field]
    if isinstance(column.type, pa.JsonType):
        column = _decoded(column, field)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in TEXT_TYPES:
        raise DataError(f"The column {field!r} holds {kind}, not text. Set text_field.")
    try:
        column = column.cast(pa.large_string())
        column.validate(full=True)
    except pa.ArrowInvalid:
        raise DataError(f"The column {field!r} is not all UTF-8. Decode it first.") from None
    return column


def _decoded(column: pa.ChunkedArray, field: str) -> pa.ChunkedArray:
    try:
        texts = [value and json.loads(value) for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.large_string())
    except (ValueError, TypeError, RecursionError):
        raise DataError(f"The column {field!r} holds JSON, not all text. Set text_field.") from None


def as_strings(texts: list[bytes]) -> pa.Array:
    return pa.array(texts, pa.large_binary()).view(pa.large_string())


def as_lists(ids: Ragged) -> pa.Array:
    return pa.LargeListArray.from_arrays(ids.offsets, ids.values.astype(np.int32))


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)
