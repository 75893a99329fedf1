"""A message, in the form that chat templates take."""

import json
from typing import Any, TypeAlias

Message: TypeAlias = dict[str, Any]

ASSISTANT = "assistant"
INSTRUCTING = ("system", "developer")
TOOL_ROLES = ("tool", "ipython", "environment", "function", "observation")
ROLES = frozenset(("user", ASSISTANT, *INSTRUCTING, *TOOL_ROLES))
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
IN_PLACE_OF_CONTENT = ("tool_calls", "function_calls", *REASONING_FIELDS)  # the second is OLMo's


class BadConversation(Exception):
    """`turn` counts the messages from 1."""

    def __init__(self, cause: str, fix: str = "Correct the record.", turn: int | None = None):
        self.cause, self.fix, self.turn = cause, fix, turn

    def __str__(self) -> str:
        return f"in turn {self.turn}, {self.cause}" if self.turn else self.cause


def is_plain(message: object) -> bool:
    """Whether it has a role and a text and no more, as most do. Then it needs no change."""
    return (
        type(message) is dict
        and len(message) == 2
        and type(message.get("content")) is str
        and type(message.get("role")) is str
        and message["role"] in ROLES
    )


def unpacked(value: object) -> Any:
    """Tables often hold a list or an object as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]


def are_parts(content: object) -> bool:
    """Whether it is like `[{"type": "text", "text": "Hello"}]`."""
    return isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
        for part in content
    )


def content_of(message: Message) -> str:
    content = message.get("content", "")
    if isinstance(content, str):
        return content
    if are_parts(content):
        return "".join(part["text"] for part in content)
    return json.dumps(content, ensure_ascii=False)
