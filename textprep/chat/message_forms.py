"""Messages, tools and tool calls, from the forms that datasets use to the one that templates take.

That is the form in which an OpenAI-style server gives them to a template.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from textprep.chat import marks
from textprep.chat.messages import (
    ASSISTANT,
    IN_PLACE_OF_CONTENT,
    REASONING_FIELDS,
    ROLES,
    TOOL_ROLES,
    BadConversation,
    Message,
    Span,
    are_parts,
    content_of,
    is_plain,
)
from textprep.chat.tables import parse_nested, parse_objects
from textprep.errors import suggest
from textprep.readers.fields import MEDIA

CALLING = ("function_call", "tool_call")  # speakers whose text is a call
ROLE_OF_SPEAKER = {
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "model", "bot", *CALLING), ASSISTANT),
    **dict.fromkeys(("observation", "observations", "function_response", "tool_response"), "tool"),
    "human": "user",
}
# A question and its answer in one object.
EXCHANGES = (("human", "assistant"), ("user", "assistant"), ("human", "gpt"), ("input", "output"))
ITEMS = ("function_call", "function_call_output", "reasoning")  # of OpenAI's Responses

TEXT_PARTS = ("text", "input_text", "output_text", "refusal")
REASONING_PARTS = ("thinking", "reasoning", "reasoning_text", "summary_text")
CALL_PARTS = ("tool_use", "tool_call")
TEXT_FIELDS = ("text", "value", "content", "refusal", "thinking", "reasoning")
MEDIA_WORDS = ("image", "audio", "video", "file", "document")
UNUSUAL = marks.MARKS.union(marks.DETAILS, MEDIA)
MEDIA_FIX = "Only text can be trained: leave such records out, as with --where."
UNEVEN_FIX = "Mark the whole answer, or only parts of its text."

NO_TOOLS: tuple[object, ...] = (None, "", "null", "None", {})
OTHER_NAMES_OF_ARGUMENTS = ("input", "parameters", "args")  # Anthropic's, Llama's, LangChain's
BESIDE_FUNCTION = {
    *marks.MARKS,
    "id",
    "call_id",
    "type",
    "index",
    "status",
    "cache_control",
    "caller",
}


@dataclass(slots=True)
class ParsedMessage:
    message: Message
    is_trained: bool = True  # if it is the assistant's
    untrained: Sequence[Span] = ()  # of its content


def parse_messages(
    given: Sequence[Any], record_marks: dict[str, Any] | None = None
) -> list[ParsedMessage]:
    """`record_marks` has the fields of a record that mark its messages."""
    items = [(number, item) for number, entry in enumerate(given, 1) for item in _items_of(entry)]
    by_message: list[dict[str, Any]] = [{}] * len(items)
    if record_marks:
        by_message = marks.marks_by_message(record_marks, [role_of(item) for _, item in items])
    messages: list[ParsedMessage] = []
    awaits_answer = False  # whether the last message is only reasoning so far
    for (number, item), marked in zip(items, by_message, strict=True):
        if not (marked or awaits_answer) and (message := _plain_message(item)):
            messages.append(ParsedMessage(message))
            continue
        try:
            new = _parse_item(item, marked)
            kind = item.get("role") or item.get("type")
            is_answer = new[0].message["role"] == ASSISTANT
            before = messages[-1].message if messages else {}
            if is_answer and before.get("role") == ASSISTANT and (awaits_answer or kind in CALLING):
                messages[-1] = _continue_answer(messages[-1], new[0])
            else:
                messages += new
            if kind == "function" and "tool_calls" in before:  # OpenAI's older name
                messages[-1].message["role"] = "tool"
            awaits_answer = kind == "reasoning"
        except BadConversation as problem:
            problem.turn = number
            raise
    return messages


def _plain_message(item: Any) -> Message | None:
    """A shortcut for the two commonest forms."""
    if type(item) is not dict or len(item) != 2:
        return None
    if (speaker := item.get("from")) in ("human", "gpt") and type(item.get("value")) is str:
        return {"role": ROLE_OF_SPEAKER[speaker], "content": item["value"]}
    return item if is_plain(item) and item["role"] != "function" else None


def _items_of(entry: object) -> list[Any]:
    """Most entries are one message. A question with its answer is two."""
    if type(entry) is not dict:
        entry = parse_nested(entry)
    if isinstance(entry, dict):
        if "role" in entry or "from" in entry:
            return [entry]
        for question, answer in EXCHANGES:
            if question in entry and answer in entry:
                rest = {name: entry[name] for name in entry.keys() - {question, answer, "system"}}
                system = [
                    {"role": "system", "content": text} for text in [entry.get("system")] if text
                ]
                asking = {"role": "user", "content": entry[question]}
                return [*system, asking, rest | {"role": ASSISTANT, "content": entry[answer]}]
    elif isinstance(entry, list) and len(entry) == 2 and all(type(text) is str for text in entry):
        return [{"role": "user", "content": entry[0]}, {"role": ASSISTANT, "content": entry[1]}]
    return [entry]


def role_of(item: object) -> str:
    """As templates name it. It is among `ROLES` only if the item is a message."""
    if not isinstance(item, dict):
        return ""
    if (role := item.get("role")) is not None and str(role) in ROLES:
        return str(role)
    if (speaker := role or item.get("from")) is None and item.get("type") in ITEMS:
        return "tool" if item["type"] == "function_call_output" else ASSISTANT
    return ROLE_OF_SPEAKER.get(name := str(speaker).lower(), name)


def _parse_item(item: object, record_marks: dict[str, Any]) -> list[ParsedMessage]:
    if not isinstance(item, dict):
        raise BadConversation("the message is no object with a role and a content")
    message = _normalize_fields(item)
    _settle_reasoning(message)
    if not record_marks and UNUSUAL.isdisjoint(message) and not _unusual_parts(message):
        _check_content(message)
        return [ParsedMessage(message)]
    if media := next(filter(message.get, MEDIA), None):
        raise BadConversation(f"the message has {media!r}", MEDIA_FIX)
    parsed, role, detail = ParsedMessage(message), message["role"], marks.parse_detail(message)
    parts = _unusual_parts(message)
    if role == ASSISTANT:
        parsed.is_trained = marks.is_trained(message) & marks.is_trained(record_marks)
    else:
        for marked in (message, record_marks, *parts, *(detail or ())):
            marks.check_context(marked, role)
    results = _take_parts(parsed, parts) if parts else []
    if results and "content" not in message:
        return results
    _check_content(message)
    if role == ASSISTANT and (detail or parsed.untrained):
        _settle_untrained(parsed, detail)
    return [*results, parsed]


def _normalize_fields(item: dict[str, Any]) -> Message:
    # As in transformers, a null field is no field.
    message = {name: value for name, value in item.items() if value is not None}
    speaker, role = message.get("role", message.get("from")), role_of(message)
    if speaker is None:
        return _from_responses(message)
    if role not in ROLES:
        speaker = str(speaker)[:40]
        raise BadConversation(f"there is no role {speaker!r}", suggest(speaker, sorted(ROLES)))
    if "role" not in message:
        del message["from"]
    if "value" in message and ("content" not in message or "role" not in message):
        message.setdefault("content", message.pop("value"))
    message["role"] = role
    # torchtune marks an answer whose content is a call.
    is_call = role == ASSISTANT and message.get("ipython") is True and "content" in message
    if is_call or str(speaker).lower() in CALLING:
        if are_parts(message.get("content")):
            message["content"] = content_of(message)
        place = str(speaker) if speaker != role else "content"
        message["tool_calls"] = parse_objects(message.pop("content", None), place)
    if "tool_calls" in message or "function_call" in message:
        _settle_calls(message)
    if (refusal := message.get("refusal")) and isinstance(refusal, str):
        if message.get("content") not in (None, "", [], refusal):
            raise BadConversation("the message has both a content and a 'refusal'", "Keep one.")
        message["content"] = message.pop("refusal")
    return message


def _from_responses(item: Message) -> Message:
    marked = {name: item[name] for name in marks.MARKS.intersection(item)}
    match item.get("type"):
        case "function_call":
            return marked | {"role": ASSISTANT, "tool_calls": parse_calls(item, "function_call")}
        case "function_call_output":
            return _tool_result(item.get("call_id"), item.get("output", ""))
        case "reasoning":
            parts = parse_objects(item.get("content") or item.get("summary", []), "summary")
            reasoning = {"reasoning_content": "\n\n".join(map(_text_of, parts))} if parts else {}
            return marked | {"role": ASSISTANT, "content": ""} | reasoning
    raise BadConversation(f"the message has no 'role' or 'from'; its fields are {_list_keys(item)}")


def _tool_result(id: object, content: object) -> Message:
    return {"role": "tool"} | ({"tool_call_id": id} if id else {}) | {"content": content}


def _settle_calls(message: Message) -> None:
    given = parse_objects(message.pop("tool_calls", None) or [], "tool_calls")
    if not given and (called := message.pop("function_call", None)):  # OpenAI's older form
        given = parse_objects(called, "function_call")
    if marks.is_trained(message) and not all(map(marks.is_trained, given)):
        raise BadConversation("only a tool call is marked as not to be trained", UNEVEN_FIX)
    if given:
        message["tool_calls"] = parse_calls(given, "tool_calls")


def _settle_reasoning(message: Message) -> None:
    if message.keys().isdisjoint(REASONING_FIELDS):
        return
    names = [name for name in REASONING_FIELDS if name in message]
    for name in names:
        if isinstance(parts := message[name], list) and all(type(part) is dict for part in parts):
            if marks.is_trained(message) and not all(map(marks.is_trained, parts)):
                raise BadConversation(
                    "a part of the reasoning is marked as not to be trained", UNEVEN_FIX
                )
            message[name] = "".join(map(_text_of, parts))
    reasoning = next(filter(None, map(message.get, names)), message[names[0]])
    if not isinstance(reasoning, str):
        raise BadConversation("the reasoning is not text")
    # Templates differ in the name that they read.
    message["thinking"] = message.get("thinking") or reasoning
    message["reasoning_content"] = reasoning


def _unusual_parts(message: Message) -> list[dict[str, Any]]:
    """Those of its content, unless it is fit for a template as it is."""
    content = message.get("content")
    if not isinstance(content, list) or not all(isinstance(part, dict) for part in content):
        return []
    if are_parts(content) and all(map(marks.MARKS.isdisjoint, content)):
        return []
    parts = [{name: value for name, value in part.items() if value is not None} for part in content]
    is_data = message["role"] in TOOL_ROLES and not all(map(_is_part_of_result, parts))
    return [] if is_data else parts


def _is_part_of_result(part: dict[str, Any]) -> bool:
    """A tool may answer with any JSON, in which an object may happen to have a `type`."""
    if _is_media(part):
        return not part.keys().isdisjoint(("source", "image_url", "data", "value"))
    texts = [part[name] for name in TEXT_FIELDS if name in part]
    is_text = part.get("type") in TEXT_PARTS and list(map(type, texts)) == [str]
    return is_text and (len(part) == 2 or "text" in part)


def _is_media(part: dict[str, Any]) -> bool:
    return any(word in str(part.get("type")) for word in MEDIA_WORDS)


def _take_parts(parsed: ParsedMessage, parts: list[dict[str, Any]]) -> list[ParsedMessage]:
    """Moves each part to its field of the message. Returns the tools' results among them."""
    message, texts, thoughts, calls, results = parsed.message, [], [], [], []
    is_answer, length = message["role"] == ASSISTANT, 0
    verdicts = [not is_answer or marks.is_trained(part) for part in parts]
    if not any(verdicts) and not any(map(message.get, IN_PLACE_OF_CONTENT)):
        parsed.is_trained = False
    for part, is_trained in zip(parts, verdicts, strict=True):
        kind = part.get("type", "text")
        if kind in TEXT_PARTS:
            texts.append(_text_of(part))
            start, length = length, length + len(texts[-1])
            if not is_trained:
                parsed.untrained = [*parsed.untrained, (start, length)]
        elif parsed.is_trained and not is_trained:
            raise BadConversation(
                f"only a {kind!r} part is marked as not to be trained", UNEVEN_FIX
            )
        elif is_answer and kind in REASONING_PARTS:
            thoughts.append(_text_of(part))
        elif is_answer and kind in CALL_PARTS:
            calls += parse_calls(part.get("value", part.get("tool_call", part)), kind)
        elif not is_answer and kind == "tool_result":
            result = _tool_result(part.get("tool_use_id"), part.get("content", ""))
            results += _parse_item(result, {})
        elif kind != "redacted_thinking":  # which is encrypted
            fix = MEDIA_FIX if _is_media(part) else "Turn it into text, as with --apply."
            raise BadConversation(f"the content has a part of the type {str(kind)[:40]!r}", fix)
    if are_parts(message["content"]) and all(verdicts):
        return []
    del message["content"]
    if texts:
        as_parts = [{"type": "text", "text": text} for text in texts]
        message["content"] = texts[0] if len(texts) == 1 else as_parts
    _extend(message, "\n\n".join(thoughts), calls)
    return results


def _text_of(part: dict[str, Any]) -> str:
    text = next((part[name] for name in TEXT_FIELDS if part.get(name) is not None), None)
    if not isinstance(text, str):
        raise BadConversation(f"a part has no text; its fields are {_list_keys(part)}")
    return text


def _extend(message: Message, reasoning: str, calls: list[dict[str, Any]]) -> None:
    if reasoning and reasoning != (earlier := message.get("reasoning_content")):
        reasoning = f"{earlier}\n\n{reasoning}" if earlier else reasoning
        message["thinking"] = message["reasoning_content"] = reasoning
    if calls:
        message["tool_calls"] = [*message.get("tool_calls", ()), *calls]


def _settle_untrained(parsed: ParsedMessage, detail: list[dict[str, Any]] | None) -> None:
    message, text = parsed.message, content_of(parsed.message)
    by_detail = marks.untrained_by_detail(detail, len(text)) if detail else []
    parsed.untrained = marks.merge_spans([*parsed.untrained, *by_detail])
    if parsed.untrained:
        message["content"] = text  # between parts, a template may add or trim whitespace
    if parsed.untrained == [(0, len(text))] and not any(map(message.get, IN_PLACE_OF_CONTENT)):
        parsed.is_trained = False


def _continue_answer(parsed: ParsedMessage, more: ParsedMessage) -> ParsedMessage:
    """One answer may come as several items: its reasoning, its text and each of its calls."""
    message, is_trained, untrained = dict(parsed.message), parsed.is_trained, parsed.untrained
    text, has_more_than_text = content_of(message), any(map(message.get, IN_PLACE_OF_CONTENT))
    if is_trained and not more.is_trained:
        if text or "tool_calls" in message:
            raise BadConversation("only a tool call is marked as not to be trained", UNEVEN_FIX)
        is_trained = False
    elif more.is_trained and not is_trained and text and not has_more_than_text:
        message["content"], is_trained, untrained = text, True, [(0, len(text))]
    _extend(message, more.message.get("reasoning_content", ""), more.message.get("tool_calls", []))
    if content_of(more.message):
        message["content"], untrained = more.message["content"], more.untrained
    elif not text and "tool_calls" in message:
        message.pop("content", None)
    return ParsedMessage(message, is_trained, untrained)


def _list_keys(fields: dict[str, Any]) -> str:
    return ", ".join(repr(str(name)[:40]) for name in list(fields)[:10]) or "none"


def _check_content(message: Message) -> None:
    content = message.get("content")
    if content is None:
        if message["role"] != ASSISTANT or not any(map(message.get, IN_PLACE_OF_CONTENT)):
            raise BadConversation(
                f"the message has no content; its fields are {_list_keys(message)}"
            )
    # A tool may answer with any JSON.
    elif not (isinstance(content, str) or are_parts(content) or message["role"] in TOOL_ROLES):
        raise BadConversation("the content is neither text nor a list of text parts")


def parse_tools(tools: object, functions: object) -> list[dict[str, Any]] | None:
    """`functions` is OpenAI's older field. If it holds anything else, it is the user's own."""
    listed = [] if tools in NO_TOOLS else parse_objects(tools, "tools")
    if (
        not listed
        and isinstance(older := parse_nested(functions), list)
        and all(isinstance(function, dict) and "name" in function for function in older)
    ):
        listed = older
    return list(map(_wrap_tool, listed)) or None


def _wrap_tool(tool: dict[str, Any]) -> dict[str, Any]:
    if "function" not in tool:
        if "name" not in tool or tool.get("type") not in (None, "function", "custom"):
            return tool  # a built-in one, such as a web search
        schema = {
            "parameters" if name in ("input_schema", "inputSchema") else name: value
            for name, value in tool.items()
            if name not in ("type", "cache_control")
        }
        tool = {"type": "function", "function": schema}
    function = parse_nested(tool["function"])
    if isinstance(function, dict) and isinstance(function.get("parameters"), str):
        function = function | {"parameters": parse_nested(function["parameters"])}
    return tool | {"function": function}


def parse_calls(value: object, name: str) -> list[dict[str, Any]]:
    return list(map(_wrap_call, parse_objects(value, name)))


def _wrap_call(call: dict[str, Any]) -> dict[str, Any]:
    if call.get("function") is None:
        flat = {name: value for name, value in call.items() if name not in BESIDE_FUNCTION}
        id = call.get("call_id") or call.get("id")
        call = ({"id": id} if id else {}) | {"type": "function", "function": flat}
    if not isinstance(function := parse_nested(call["function"]), dict) or not function.get("name"):
        raise BadConversation("a tool call has no function with a 'name'")
    if (arguments := function.get("arguments")) is None:
        others = {name: value for name, value in function.items() if value is not None}
        function = {"name": others.pop("name")}
        arguments = next((others[name] for name in OTHER_NAMES_OF_ARGUMENTS if name in others), {})
        if others and others.keys().isdisjoint(OTHER_NAMES_OF_ARGUMENTS):
            raise BadConversation(f"a tool call has {min(others)[:40]!r}, but no 'arguments'")
    while isinstance(arguments, str) and arguments.lstrip().startswith('"'):  # encoded again
        try:
            arguments = json.loads(arguments)
        except ValueError:
            raise BadConversation("a tool call's arguments are no JSON object") from None
    return call | {"function": function | {"arguments": arguments}}
