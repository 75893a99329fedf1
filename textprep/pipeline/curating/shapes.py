"""What the records look like, field by field, and the one Parquet schema that follows from it."""

import pyarrow as pa
from msgspec import Struct

from textprep.errors import DataError
from textprep.pipeline.curating.leaves import NUMBER, Leaf, arrow_type, common, common_number

OBJECT, LIST, MAP = "an object", "a list", "a map"
MOST_FIELDS = 1000  # more are keys that are really data, and each would be a column


class Shape(Struct, omit_defaults=True):
    """All that was seen of one field."""

    kinds: dict[str, str] = {}  # such as "a number", with the place of the first
    leaves: list[Leaf] = []  # the types of its plain values
    inner: dict[str, "Shape"] = {}  # an object's fields
    keys: "Shape | None" = None  # of a map
    items: "Shape | None" = None  # of a list or a map
    declared: Leaf | None = None  # a file's type for it, in case it is always null
    is_json: bool = False  # whether it is stored as JSON text, which keeps any value as it is
    least: int = 0  # of its integers
    most: int = 0
    widest_at: str = ""  # the place of the one that is farthest from 0

    def add(self, other: "Shape") -> None:
        """`other` is of later records."""
        self.kinds = self.kinds | other.kinds | self.kinds
        self.leaves = list(dict.fromkeys(self.leaves + other.leaves))
        self.declared = self.declared or other.declared
        self.is_json |= other.is_json
        self.note_integers(other.least, other.most, other.widest_at)
        for name, shape in other.inner.items():
            self.inner.setdefault(name, Shape()).add(shape)
        if other.keys:
            self.keys = self.keys or Shape()
            self.keys.add(other.keys)
        if other.items:
            self.items = self.items or Shape()
            self.items.add(other.items)

    def note_integers(self, least: int, most: int, place: str) -> None:
        if max(most, -least) > max(self.most, -self.least):
            self.widest_at = place
        self.least, self.most = min(self.least, least), max(self.most, most)

    def count_fields(self) -> int:
        parts = [*self.inner.values(), *filter(None, [self.keys, self.items])]
        return len(self.inner) + sum(part.count_fields() for part in parts)


def beyond_parquet(path: str, cause: str, place: str) -> DataError:
    subject = f"The field {path!r}" if path else "The record"
    return DataError(
        f"{place}: {subject} {cause}, which Parquet cannot hold. Pass --format jsonl, which keeps "
        "each record as it is."
    )


def too_many_fields(shape: Shape, path: str = "") -> DataError:
    """Names the object that has the most of them."""
    parts = {joined(path, name): part for name, part in shape.inner.items()}
    parts |= {f"{path}[]": shape.items} if shape.items else {}
    largest = max(parts, key=lambda own: parts[own].count_fields())
    if parts[largest].count_fields() > len(shape.inner):
        return too_many_fields(parts[largest], largest)
    places = [place for part in shape.inner.values() for place in part.kinds.values()]
    cause = f"has so many names that the records have over {MOST_FIELDS:,} fields"
    return beyond_parquet(path, cause, (places or ["The input"])[-1])


def joined(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def schema_for(records: Shape, mixed_as_json: bool) -> pa.Schema:
    if mixed_as_json:
        _mark_mixed(records)
    return pa.schema({name: _type_for(shape, name) for name, shape in records.inner.items()})


def _mark_mixed(shape: Shape) -> None:
    """Such as a message's content, which is a text here and a list of parts there."""
    shape.is_json |= len(shape.kinds) > 1
    for part in [*shape.inner.values(), *filter(None, [shape.items])]:
        _mark_mixed(part)


def _type_for(shape: Shape, path: str) -> pa.DataType:
    if shape.is_json:
        return pa.json_()
    if len(shape.kinds) > 1:
        (first, there), (second, here), *_ = shape.kinds.items()
        raise beyond_parquet(path, f"is {second} here and {first} in {there}", here)
    if not shape.kinds and not shape.declared:
        return pa.null()
    kind = next(iter(shape.kinds or shape.declared or ()))
    if kind == OBJECT and not shape.inner:
        return pa.json_()  # Parquet has no object without fields, but its JSON can say {}
    if kind == OBJECT:
        return pa.struct(
            {name: _type_for(inner, joined(path, name)) for name, inner in shape.inner.items()}
        )
    if kind in (LIST, MAP):
        items = _type_for(shape.items or Shape(), f"{path}[]")
        if kind == LIST:
            return pa.list_(items)
        keys = _type_for(shape.keys or Shape(), path)
        return pa.map_(pa.string() if keys == pa.null() else keys, items)
    if kind != NUMBER:
        return arrow_type(common(shape.leaves or list(filter(None, [shape.declared]))))
    if isinstance(leaf := common_number(shape.leaves, shape.least, shape.most), str):
        raise beyond_parquet(path, leaf, shape.widest_at or shape.kinds[NUMBER])
    return arrow_type(leaf)
