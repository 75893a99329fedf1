"""A field that a condition names, and its value in a record."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from textprep.readers.documents import ABSENT


@dataclass(frozen=True)
class Field:
    path: tuple[str | int, ...]  # keys, and places in lists, which count from 1
    dotted: int  # how many of them come before any bracket

    @cached_property
    def name(self) -> str:
        """Such as "messages[1].role"."""
        steps = [f"[{step}]" if isinstance(step, int) else f".{step}" for step in self.path]
        return "".join(steps)[1:]

    @cached_property
    def to_read(self) -> str:
        """What to ask a format for. It would take a dot within a nested name for a step."""
        keys = list(map(str, self.path[: self.dotted]))
        return keys[0] if any("." in key for key in keys) else ".".join(keys)

    def values_in(self, records: list[dict[str, Any]]) -> list[Any]:
        """`ABSENT` for a record that lacks the field."""
        if len(self.path) == 1 and "." not in self.name:
            name = self.name
            return [record.get(name, ABSENT) for record in records]
        # A table's reader gives a nested field under its dotted name, and a column may have one.
        flat = self.to_read
        after_flat = self.path[1 if flat == self.path[0] else self.dotted :]
        steps = (*flat.split("."), *after_flat)
        return [
            _follow(record[flat], after_flat) if flat in record else _follow(record, steps)
            for record in records
        ]


def _follow(value: Any, steps: tuple[str | int, ...]) -> Any:
    for step in steps:
        if isinstance(value, dict):
            value = value.get(step, ABSENT)
        elif is_map(value):
            value = dict(value).get(step, ABSENT)
        elif isinstance(step, str):
            return ABSENT
        elif isinstance(value, list):
            value = value[step - (step > 0)] if abs(step) <= len(value) else None
        elif isinstance(value, str | bytes):
            text = value if isinstance(value, str) else value.decode(errors="replace")
            value = text[step - (step > 0)] if abs(step) <= len(text) else ""
        else:
            return ABSENT
    return value


def is_map(value: Any) -> bool:
    """Arrow gives a map as a list of pairs."""
    return isinstance(value, list) and bool(value) and isinstance(value[0], tuple)


def names_in(record: dict[str, Any], depth: int = 3) -> list[str]:
    """The record's fields, to suggest one."""
    names = []
    for key, value in record.items():
        names.append(str(key))
        if isinstance(value, list) and value and isinstance(value[0], dict):
            key, value = f"{key}[1]", value[0]
        if isinstance(value, dict) and depth > 1:
            names += [f"{key}.{inner}" for inner in names_in(value, depth - 1)]
    return names
