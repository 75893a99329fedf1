"""Conversations that move between JSON and a table, as in `curate` and from a Ray dataset.

Templates write tools and their arguments out as JSON, so every key and digit becomes a token. But a
table gives all objects of a column the same keys, in one order and with one type each.
"""

from collections.abc import Mapping
from typing import Any

from textprep.chat.conversations import SHAREGPT_FIELD, VARIABLES
from textprep.sources.documents import look_up

OTHER_FIELDS = (SHAREGPT_FIELD, "prompt", "completion", "tools", "functions", VARIABLES)
WRITTEN_AS_JSON = ("arguments", "content")  # in a message, if they are objects


def remove_absent_fields(record: dict[str, Any], messages_field: str) -> None:
    """In a table, a null stands for a key that the object lacks. In JSON it would be a value."""
    for field in (messages_field, *OTHER_FIELDS):
        _remove_nulls(look_up(record, field))


def _remove_nulls(value: object) -> None:
    if isinstance(value, dict):
        for name in [name for name in value if value[name] is None]:
            del value[name]
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            _remove_nulls(inner)


def reshaping_warnings(types: Mapping[str, str], table: str, fix: str) -> list[str]:
    """`types` has each column's Arrow type, in Arrow's words."""
    has_tools = "struct<" in types.get("tools", "")
    has_objects = any(
        f"{name}: struct<" in own for own in types.values() for name in WRITTEN_AS_JSON
    )
    if not (has_tools or has_objects):
        return []
    return [
        f"{table} gives all tools, and all arguments and results of tool calls, the same keys and "
        "types. So a chat template may get their keys in another order, 1.0 in place of 1, and no "
        f"nulls. {fix}"
    ]
