"""One message, from any of the forms that datasets use to the one that chat templates take."""

import json
from typing import Any, TypeAlias

from textprep.errors import suggest

Message: TypeAlias = dict[str, Any]

ASSISTANT = "assistant"
INSTRUCTING = ("system", "developer")
TOOL_ROLES = ("tool", "ipython", "environment", "function", "observation")
ROLES = frozenset(("user", ASSISTANT, *INSTRUCTING, *TOOL_ROLES))
# ShareGPT's speakers.
ROLE_OF_SPEAKER = {
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot"), ASSISTANT),
    **dict.fromkeys(("observation", "function_response"), "tool"),
    "human": "user",
}
CALLING_SPEAKER = "function_call"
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


def message_of(given: object) -> Message:
    given = unpacked(given)
    if not isinstance(given, dict):
        raise BadConversation("the message is no object with a role and a content")
    # As in transformers, a null field is no field.
    message = {name: value for name, value in given.items() if value is not None}
    if "from" in message and "role" not in message:
        message = _from_sharegpt(message)
    _check_role(message)
    if calls := objects_in(message.pop("tool_calls", []), "tool_calls"):
        message["tool_calls"] = calls
    elif called := message.pop("function_call", None):  # OpenAI's older form
        message["tool_calls"] = _as_calls(called)
    _check_content(message)
    if reasonings := [message[name] for name in REASONING_FIELDS if name in message]:
        reasoning = next(filter(None, reasonings), reasonings[0])
        if not isinstance(reasoning, str):
            raise BadConversation("the reasoning is not text")
        # Templates differ in the name that they read.
        message["thinking"] = message.get("thinking") or reasoning
        message["reasoning_content"] = reasoning
    return message


def unpacked(value: object) -> Any:
    """Tables often hold a list or an object as JSON text."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        try:
            return json.loads(value)
        except (ValueError, RecursionError):
            pass
    return value


def objects_in(value: object, name: str) -> list[dict[str, Any]]:
    listed = unpacked(value)
    found: list[Any] = list(map(unpacked, listed)) if isinstance(listed, list) else [None]
    if not all(isinstance(one, dict) for one in found):
        raise BadConversation(f"{name!r} is no list of objects, nor such a list as JSON text")
    return found


def _as_calls(value: object) -> list[dict[str, Any]]:
    """From one function with its arguments, or a list of them."""
    called = unpacked(value)
    functions = objects_in([called] if isinstance(called, dict) else called, "function_call")
    return [{"type": "function", "function": function} for function in functions]


def _from_sharegpt(message: Message) -> Message:
    speaker, value = message.pop("from"), message.pop("value", None)
    if speaker == CALLING_SPEAKER:
        return message | {"role": ASSISTANT, "tool_calls": _as_calls(value)}
    role = ROLE_OF_SPEAKER.get(speaker, speaker) if isinstance(speaker, str) else speaker
    return {"role": role} | ({} if value is None else {"content": value}) | message


def _listed(message: Message) -> str:
    return ", ".join(repr(str(name)[:40]) for name in list(message)[:10]) or "none"


def _check_role(message: Message) -> None:
    if "role" not in message:
        fields = _listed(message)
        raise BadConversation(f"the message has no 'role' or 'from'; its fields are {fields}")
    role = str(message["role"])[:40]
    if role not in ROLES:
        meant = ROLE_OF_SPEAKER.get(role.lower())
        fix = f"Did you mean {meant!r}?" if meant else suggest(role, sorted(ROLES))
        raise BadConversation(f"there is no role {role!r}", fix)


def _check_content(message: Message) -> None:
    content = message.get("content")
    if content is None:
        if message["role"] != ASSISTANT or not any(map(message.get, IN_PLACE_OF_CONTENT)):
            raise BadConversation(f"the message has no content; its fields are {_listed(message)}")
    elif message["role"] in TOOL_ROLES and not (isinstance(content, str) or are_parts(content)):
        return  # a tool may answer with any JSON
    elif not isinstance(content, str) and not are_parts(content):
        raise BadConversation(
            "the content is neither text nor a list of text parts",
            "Leave out the conversations that have images or sound.",
        )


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
