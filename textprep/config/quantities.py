"""Sizes, counts and shares, read as people type them."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, Field

NUMBER = r"(\d{1,3}(?:,\d{3})+|\d[\d_]*(?:\.\d*)?(?:e\+?\d{1,2})?|\.\d+)"
BYTE_UNITS = {"": 1, "b": 1, "byte": 1, "bytes": 1} | {
    prefix + ending: base**power
    for power, prefix in enumerate("kmgt", 1)
    for ending, base in (("", 1000), ("b", 1000), ("i", 1024), ("ib", 1024))
}
COUNT_UNITS = {"": 1, "k": 10**3, "m": 10**6, "b": 10**9, "g": 10**9, "t": 10**12}


def _scaled(value: object, units: dict[str, int], example: str) -> object:
    if isinstance(value, bool):
        raise ValueError(f"write it like {example}")
    if not isinstance(value, str):
        return value
    match = re.fullmatch(rf"{NUMBER}\s*([a-z]*)", value.strip().lower())
    if not match or match[2] not in units:
        raise ValueError(f"write it like {example}")
    amount = Decimal(re.sub("[,_]", "", match[1])) * units[match[2]]
    if not match[2] and amount % 1:
        raise ValueError(f"it is no whole number; write it like {example}")
    return int(amount)


def _size(value: object) -> object:
    return _scaled(value, BYTE_UNITS, "256MB, 1.5GiB or 1000000")


def count_of(value: object) -> object:
    return _scaled(value, COUNT_UNITS, "500M, 2.5B or 1000000")


def _share(value: object) -> object:
    if isinstance(value, str) and (match := re.fullmatch(r"([\d.]+)\s*%", value.strip())):
        return float(Decimal(str(float(match[1]))) / 100)
    return value


def _whole(value: object) -> object:
    return _scaled(value, {"": 1}, "2048") if isinstance(value, bool) else value


Size = Annotated[int, BeforeValidator(_size), Field(gt=0, lt=1 << 62)]
Count = Annotated[int, BeforeValidator(count_of), Field(gt=0, lt=1 << 62)]
Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0, lt=1 << 63)]
Share = Annotated[float, BeforeValidator(_share), Field(ge=0, le=1)]
Score = Annotated[float, BeforeValidator(_share), Field(allow_inf_nan=False)]
TokenId = Annotated[int, BeforeValidator(_whole), Field(ge=0, lt=1 << 31)]


def format_size(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:,.1f} TB"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
