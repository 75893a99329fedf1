"""Finds the shape of the records that stay. A task describes a block, and the memo keeps that."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from textprep.chat.tables import needs_json
from textprep.engine.cache.folder import Cache
from textprep.engine.cache.gathering import Gatherer
from textprep.engine.executor import Stage
from textprep.engine.workspace import Workspace
from textprep.hashing import key_of
from textprep.pipeline.curating.leaves import (
    MOST_DIGITS,
    NATURAL,
    Leaf,
    holds,
    leaf_of,
    natural,
    sort_of,
)
from textprep.pipeline.curating.packed import slices_of, unpacked_rows
from textprep.pipeline.curating.shapes import (
    LIST,
    MAP,
    MOST_FIELDS,
    OBJECT,
    Shape,
    beyond_parquet,
    joined,
    too_many_fields,
)
from textprep.pipeline.curating.storing import DECLARED
from textprep.selection.corpus_blocks import BlockDocuments, CorpusBlock
from textprep.selection.drop_lists import MEMO_PREFIX
from textprep.sequences import SpilledList

VERSION = 2  # raise it when the same records would give other shapes
MOST_DEPTH = 30  # Parquet's readers refuse a deeper schema
SURVEY_RATE = 150e6


def shape_of(space: Workspace, blocks: Iterable[CorpusBlock], has_chat: bool) -> Shape:
    """Only the blocks that the memo does not know are read."""
    keys, due, due_keys = [], SpilledList(CorpusBlock), []
    for block in (block for block in blocks if block.kept.documents):
        # With the drop lists' prefix, a run that skips selection keeps these too.
        keys.append(key := MEMO_PREFIX + key_of("shape", VERSION, block.identity, has_chat))
        if space.recheck or space.memo.get(key, Shape) is None:
            due.append(block)
            due_keys.append(key)
    sizes = [block.block.bytes for block in due]
    stage = Stage("Finding columns", shape_of_block, SURVEY_RATE)
    for index, shape in space.executor.stream(stage, (space.cache, has_chat), due, sizes):
        space.memo.put(due_keys[index], shape)

    total = Shape()
    for shape in filter(None, (space.memo.get(key, Shape) for key in keys)):
        total.add(shape)
        if total.count_fields() > MOST_FIELDS:
            raise too_many_fields(total)
    return total


def shape_of_block(work: tuple[Cache, bool], block: CorpusBlock) -> Shape:
    cache, has_chat = work
    documents = BlockDocuments(cache, block)
    gathered = Gatherer(cache, [documents.kept_rows()]).gather()
    declared = documents.table[DECLARED].combine_chunks().filter(documents.is_kept)
    schemas = [
        pa.struct(pa.ipc.read_schema(pa.py_buffer(data))) if data else None
        for data in declared.dictionary.to_pylist()
    ]
    numbers, table, shape = declared.indices.to_numpy(), gathered.table, Shape()

    def place_of(row: int) -> str:
        return f"{table['file'][row].as_py()}, record {table['record'][row].as_py()}"

    for rows in slices_of(gathered):
        records = unpacked_rows(gathered, rows)
        changes = np.flatnonzero(np.diff(numbers[rows.start : rows.stop])) + 1
        for start, end in pairwise([0, *changes.tolist(), len(rows)]):
            values = _Values(records[start:end], list(rows[start:end]))
            schema = schemas[numbers[rows[start]]]
            _Survey(place_of, has_chat).look_at(values, schema, shape, "", depth=0)
        if shape.count_fields() > MOST_FIELDS:
            raise too_many_fields(shape)
    return shape


class _Values(NamedTuple):
    """What one field has in some records."""

    values: list[Any]
    rows: list[int]  # the record of each

    def by_sort(self) -> list["_Values"]:
        """Without the nulls."""
        types = set(map(type, self.values))
        if len(types) == 1 and types <= {dict, list, *NATURAL}:
            return [self]
        groups: dict[object, _Values] = defaultdict(lambda: _Values([], []))
        for value, row in zip(*self, strict=True):
            if value is not None:
                values, rows = groups[sort_of(value)]
                values.append(value)
                rows.append(row)
        return list(groups.values())


NO_VALUES = _Values([], [])


class _Survey:
    def __init__(self, place_of: Callable[[int], str], has_chat: bool) -> None:
        self.place_of, self.has_chat = place_of, has_chat

    def look_at(
        self, found: _Values, declared: pa.DataType | None, shape: Shape, path: str, depth: int
    ) -> None:
        if self.has_chat and needs_json(path, found.values):
            shape.is_json = True
            return
        if isinstance(declared, pa.JsonType):
            if not all(isinstance(value, str | None) for value in found.values):
                shape.is_json = True
                return
            declared = pa.string()
        declared = _unwrapped(declared)
        sorts = found.by_sort()
        if depth > MOST_DEPTH:
            if not sorts:
                return
            cause = f"is nested deeper than {MOST_DEPTH}"
            raise beyond_parquet(path, cause, self.place_of(sorts[0].rows[0]))
        for own in sorts:
            if isinstance(own.values[0], dict | list):
                kind = _container_of(own, declared)
                fitting = declared if _declared_container(declared) == kind else None
                self._look_inside(kind, own, fitting, shape, path, depth)
            else:
                kind = self._look_at_plain(own, leaf_of(declared), shape)
            if kind not in shape.kinds:
                shape.kinds[kind] = self.place_of(own.rows[0])
        if not sorts and not shape.declared:
            if container := _declared_container(declared):
                self._look_inside(container, NO_VALUES, declared, shape, path, depth)
            shape.declared = (container,) if container else leaf_of(declared)

    def _look_at_plain(self, own: _Values, declared: Leaf | None, shape: Shape) -> str:
        kind, leaf = natural(own.values)
        if declared and declared != leaf and holds(declared, leaf, own.values):
            leaf = declared
        if leaf not in shape.leaves:
            shape.leaves.append(leaf)
        if type(own.values[0]) is int:
            least, most, limit = min(own.values), max(own.values), 10**MOST_DIGITS
            row = own.rows[own.values.index(max(least, most, key=abs))]
            shape.note_integers(max(least, -limit), min(most, limit), self.place_of(row))
        return kind

    def _look_inside(
        self, kind: str, own: _Values, declared: Any, shape: Shape, path: str, depth: int
    ) -> None:
        if kind == OBJECT:
            types = {field.name: field.type for field in declared or ()}
            names = dict.fromkeys(chain.from_iterable(own.values)) or types
            for name in islice(names, MOST_FIELDS + 1):
                found = _Values([holder.get(name) for holder in own.values], own.rows)
                inner = shape.inner.setdefault(name, Shape())
                self.look_at(found, types.get(name), inner, joined(path, name), depth + 1)
            return
        rows = np.repeat(own.rows, list(map(len, own.values))).tolist() if own.rows else []
        members = _Values(list(chain.from_iterable(own.values)), rows)
        item_type = declared and (declared.item_type if kind == MAP else declared.value_type)
        if kind == MAP:
            shape.keys = shape.keys or Shape()
            self.look_at(members, declared and declared.key_type, shape.keys, path, depth + 1)
            members = _Values([item for holder in own.values for item in holder.values()], rows)
        shape.items = shape.items or Shape()
        self.look_at(members, item_type, shape.items, f"{path}[]", depth + 1)


def _unwrapped(kind: pa.DataType | None) -> pa.DataType | None:
    """A dictionary, for one, is only a way to store its values."""
    if isinstance(kind, pa.DictionaryType | pa.RunEndEncodedType):
        return _unwrapped(kind.value_type)
    if isinstance(kind, pa.BaseExtensionType) and not leaf_of(kind):
        return _unwrapped(kind.storage_type)
    return kind


def _declared_container(kind: pa.DataType | None) -> str | None:
    if isinstance(kind, pa.StructType | pa.MapType):
        return MAP if isinstance(kind, pa.MapType) else OBJECT
    return LIST if hasattr(kind, "value_field") else None


def _container_of(own: _Values, declared: pa.DataType | None) -> str:
    if isinstance(own.values[0], list):
        return LIST
    has_names = set(map(type, chain.from_iterable(own.values))) <= {str}
    return OBJECT if has_names and not isinstance(declared, pa.MapType) else MAP
