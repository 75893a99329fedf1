"""Every text in a record, at any depth."""

from collections.abc import Iterator, Sequence
from typing import Any


def texts_in(value: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Each with the name of its field, such as "choices.text". A list adds nothing to a name."""
    if isinstance(value, str):
        yield path, value
    elif isinstance(value, dict):
        for name, inner in value.items():
            yield from texts_in(inner, f"{path}.{name}" if path else str(name))
    elif isinstance(value, list):
        for inner in value:
            yield from texts_in(inner, path)


def is_within(path: str, field: str) -> bool:
    return f"{path}.".startswith(f"{field}.")


def chosen_texts(record: dict[str, Any], fields: Sequence[str]) -> list[tuple[str, str]]:
    """Those within these fields. With no field, all."""
    found = texts_in(record)
    return [pair for pair in found if not fields or any(is_within(pair[0], own) for own in fields)]
