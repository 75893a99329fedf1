"""The types of plain values, which hold no others, and what several types have in common."""

from collections.abc import Callable, Collection
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

# An Arrow type, as its function in pyarrow and that function's arguments: ("decimal128", 5, 2).
Leaf: TypeAlias = tuple[Any, ...]

NUMBER = "a number"
UNITS = ["s", "ms", "us", "ns"]
MOST_DIGITS, MOST_WIDE_DIGITS = 38, 76  # of a decimal128 and a decimal256
SIMPLE = {
    getattr(pa, name)(): name
    for name in (
        *("bool_", "string", "large_string", "binary", "large_binary", "uuid", "date32"),
        *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
        *("float16", "float32", "float64"),
    )
}
# For each of Python's types: its kind, in a message's words, and the type that holds any of them.
NATURAL: dict[type, tuple[str, Leaf]] = {
    str: ("text", ("string",)),
    bytes: ("bytes", ("binary",)),
    bool: ("a boolean", ("bool_",)),
    int: (NUMBER, ("int64",)),
    float: (NUMBER, ("float64",)),
    UUID: ("a UUID", ("uuid",)),
    date: ("a date", ("date32",)),
    time: ("a time of day", ("time64", "us")),
    timedelta: ("a duration", ("duration", "us")),
}
FAMILIES: list[Callable[[pa.DataType], bool]] = [
    pa.types.is_integer,
    pa.types.is_floating,
    pa.types.is_decimal,
    pa.types.is_timestamp,
    pa.types.is_time,
    pa.types.is_duration,
]
SAME_VALUES = {"string": ("large_string",), "binary": ("large_binary", "binary")}


def arrow_type(leaf: Leaf) -> pa.DataType:
    return getattr(pa, leaf[0])(*leaf[1:])


def leaf_of(kind: pa.DataType | None) -> Leaf | None:
    """As Parquet gives it back. None for a type that is nested, or that Parquet lacks."""
    if kind is None:
        return None
    if kind in SIMPLE:
        return (SIMPLE[kind],)
    if pa.types.is_fixed_size_binary(kind):
        return "binary", kind.byte_width
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision:
        return _decimal(kind.precision, kind.scale)
    if pa.types.is_duration(kind):
        return "duration", kind.unit
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        unit = "ms" if kind.unit == "s" else kind.unit  # Parquet has no seconds
        if pa.types.is_timestamp(kind):
            return "timestamp", unit, kind.tz
        return "time32" if unit == "ms" else "time64", unit
    return None


def _decimal(precision: int, scale: int) -> Leaf:
    return "decimal128" if precision <= MOST_DIGITS else "decimal256", precision, scale


def sort_of(value: Any) -> object:
    """Values of one sort go to `natural` together."""
    if type(value) is datetime:
        return datetime, value.tzinfo is None
    return value.type if isinstance(value, pa.Scalar) else type(value)


def natural(values: list[Any]) -> tuple[str, Leaf]:
    """Their kind, and a type that holds them if any does."""
    first = values[0]
    if type(first) in NATURAL:
        return NATURAL[type(first)]
    if isinstance(first, Decimal):
        if not all(value.is_finite() for value in values):
            return NUMBER, _decimal(MOST_WIDE_DIGITS + 1, 0)
        scale = max(0, *(-value.as_tuple().exponent for value in values))
        return NUMBER, _decimal(max(1, *(value.adjusted() + 1 for value in values)) + scale, scale)
    if isinstance(first, datetime):
        unit, zone = "us", "UTC" if first.tzinfo else None
    elif pa.types.is_timestamp(first.type):
        unit, zone = "ns", first.type.tz
    elif pa.types.is_time(first.type):
        return NATURAL[time][0], ("time64", "ns")
    else:
        return NATURAL[timedelta][0], ("duration", "ns")
    return f"a timestamp {'with' if zone else 'without'} a time zone", ("timestamp", unit, zone)


def holds(declared: Leaf, own: Leaf, values: list[Any]) -> bool:
    """Whether the type that their file declares keeps these values, whose natural type is `own`.

    It may not in an archive, whose members have schemas of their own, or for an edited text.
    """
    if declared[0] in SAME_VALUES.get(own[0], ()):
        return len(declared) == 1 or all(len(value) == declared[1] for value in values)
    try:
        kind, own_kind = arrow_type(declared), arrow_type(own)
        if not any(is_of(kind) and is_of(own_kind) for is_of in FAMILIES):
            return False
        if pa.types.is_timestamp(kind) and bool(kind.tz) != bool(own_kind.tz):
            return False
        if pa.types.is_integer(kind):
            limits = np.iinfo(str(kind))
            return bool(limits.min <= min(values) and max(values) <= limits.max)
        column = column_of(values, own_kind).cast(kind)  # it refuses any loss but a float's
        if pa.types.is_floating(kind):
            return np.array_equal(column.to_numpy(), values, equal_nan=True)
        return True
    except (pa.ArrowException, ValueError, OverflowError):
        return False


def column_of(values: list[Any], kind: pa.DataType) -> pa.Array:
    if getattr(kind, "unit", None) == "ns":
        values = [value.value if isinstance(value, pa.Scalar) else value for value in values]
    return pa.array(values, kind)


def common(leaves: Collection[Leaf]) -> Leaf:
    """A type for values of these types, which are of one kind, and not numbers."""
    if len(leaves) == 1:
        return next(iter(leaves))
    name = min(leaf[0] for leaf in leaves)
    if "binary" in name:
        return ("binary",)
    if name == "large_string":
        return ("string",)
    unit = max((leaf[1] for leaf in leaves), key=UNITS.index)
    if name == "timestamp":
        zones = {leaf[2] for leaf in leaves}
        return name, unit, zones.pop() if len(zones) == 1 else "UTC"
    return "duration" if name == "duration" else "time64", unit


def common_number(leaves: Collection[Leaf], least: int, most: int) -> Leaf | str:
    """A type that keeps every number, or why there is none. The integers lie in that range."""
    decimals = [leaf[1:] for leaf in leaves if "decimal" in leaf[0]]
    has_floats = any("float" in leaf[0] for leaf in leaves)
    widest = max(most, -least)
    if has_floats and decimals:
        return "has both decimals and floats"
    if has_floats and widest > 2**53:
        return "has floats beside an integer that a float would round"
    if widest >= 10**MOST_DIGITS:
        return f"has an integer of more than {MOST_DIGITS} digits"
    if decimals:
        scale = max(scale for _, scale in decimals)
        digits = [precision - scale for precision, scale in decimals]
        precision = max(*digits, len(str(widest)) if widest else 0) + scale
        if precision > MOST_WIDE_DIGITS:
            return f"has decimals that need more than {MOST_WIDE_DIGITS} digits"
        return _decimal(precision, scale)
    if len(leaves) == 1 and ("int64",) not in leaves:
        return next(iter(leaves))
    if has_floats:
        return ("float64",)
    if least >= -(2**63) and most < 2**63:
        return ("int64",)
    return ("uint64",) if least >= 0 and most < 2**64 else _decimal(MOST_DIGITS, 0)
