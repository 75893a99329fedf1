"""Conversations in tables.

Templates write tools and their arguments out as JSON, so every key and digit becomes a token. But a
table gives all objects of a column the same keys, in one order and with one type each.
"""

from typing import Any

import pyarrow as pa

# Their objects have keys of the user's own choosing.
FREE_FORM = ("arguments", "input", "content", "value", "output", "chat_template_kwargs")
TOOL_LISTS = ("tools", "functions")


def remove_absent_fields(value: Any, kind: pa.DataType) -> None:
    """In a struct, a null stands for a key that the object lacks. In JSON it is a value."""
    if isinstance(value, dict) and isinstance(kind, pa.StructType):
        for name in [name for name in value if value[name] is None]:
            del value[name]
        for name, inner in value.items():
            if isinstance(inner, dict | list) and (number := kind.get_field_index(name)) >= 0:
                remove_absent_fields(inner, kind[number].type)
    elif isinstance(value, list) and (item_type := getattr(kind, "value_type", None)):
        for item in value:
            remove_absent_fields(item, item_type)


def needs_json(path: str, values: list[Any]) -> bool:
    """Whether a struct could change these values of the field at a path like `messages[].name`."""
    name = path.rpartition(".")[2]
    if name in TOOL_LISTS:
        return list in map(type, values)
    return name in FREE_FORM and dict in map(type, values)
