"""Finds where each text of a conversation lies in what the template wrote.

A search proves nothing of a text such as "a", or of one that is there twice. So the conversation is
then rendered once more, with a numbered mark in front of each text.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import count, pairwise
from typing import Any, NamedTuple

from textprep.chat.conversations import Conversation
from textprep.chat.messages import REASONING_FIELDS, Message, are_parts, content_of
from textprep.chat.reasoning import Answer, reasoning_start, with_content
from textprep.chat.template import TAG, Rendered, Span, Template, TemplateFailure

# The kinds of text. The first three are an answer's.
REASONING, REPLY, CALL, CONTEXT, TOOL = "reasoning", "reply", "call", "context", "tool"
NO_MESSAGE = -1

# Unicode keeps these characters for a program's own use. JSON and Python's `repr` may escape them.
MARK = re.compile(r"\ufdd2(\d+)\ufdd3")
MARK_OR_ESCAPED = re.compile(r"(?:\ufdd2|\\+ufdd2)(\d+)(?:\ufdd3|\\+ufdd3)")  # far slower
# A template may test how a message starts, as for `<tool_response>`, so the mark comes after that.
LEADING_TAG = re.compile(rf"\s*(?:(?:{TAG})(?!\s*\Z))?")


class Text(NamedTuple):
    number: int  # of its message
    kind: str
    text: str  # without the whitespace at its ends
    place: Span | None  # None if it was left out, and empty if it is not there as it was given


Visit = Callable[[int, str, str], str]  # from a number, a kind and a text to what goes before it


def locate(
    conversation: Conversation,
    answers: Mapping[int, Answer],
    rendered: Rendered,
    template: Template,
) -> list[Text]:
    found: list[tuple[int, str, str]] = []
    numbers = count()

    def mark(number: int, kind: str, text: str) -> str:
        found.append((number, kind, text))
        return f"\ufdd2{next(numbers)}\ufdd3"

    marked = _marked(conversation, answers, mark)
    texts = [text for _, _, text in found]
    if not any(kind in (CALL, TOOL) or template.may_write(text) for _, kind, text in found):
        if all(places := _in_order(found, rendered.text)):
            return [Text(*text, place) for text, place in zip(found, places, strict=True)]
    try:
        places = _by_marks(texts, template.render(marked), rendered)
    except TemplateFailure:  # it checks the texts, as that a call names one of the tools
        places = _in_order(found, rendered.text)
    return [Text(*text, place) for text, place in zip(found, places, strict=True)]


def _in_order(texts: list[tuple[int, str, str]], written: str) -> list[Span | None]:
    places, start = [], 0
    for _, kind, text in texts:
        places.append(place := find(text, written, 0 if kind == TOOL else start, len(written)))
        start = place[1] if place else start
    return places


def _by_marks(texts: list[str], marked: Rendered, rendered: Rendered) -> list[Span | None]:
    """Turn by turn, so that a mark which changes what one turn has moves no other."""
    places: list[Span | None] = [None] * len(texts)
    pattern = MARK_OR_ESCAPED if "\\ufdd2" in marked.text else MARK
    has_same_turns = len(marked.turns) == len(rendered.turns)
    with_marks, without = (
        pairwise([0, *(start for _, start, _ in render.turns if has_same_turns), len(render.text)])
        for render in (marked, rendered)
    )
    for (first, last), (start, end) in zip(with_marks, without, strict=True):
        shift, marks = start - first, list(pattern.finditer(marked.text, first, last))
        has_same_size = last - first - sum(len(mark[0]) for mark in marks) == end - start
        for mark in marks:
            number, at = int(mark[1]), mark.start() + shift
            shift -= len(mark[0])
            if number < len(texts) and places[number] is None:
                place = _place_at(at, texts[number], rendered.text)
                if not place and not has_same_size:
                    place = find(texts[number], rendered.text, start, end)
                places[number] = place or (min(at, end), min(at, end))
    return places


def _place_at(at: int, text: str, written: str) -> Span | None:
    for spelling in _spellings(text):
        if written.startswith(spelling, at):
            return at, at + len(spelling)
    return None


def find(text: str, written: str, start: int, end: int) -> Span | None:
    for spelling in _spellings(text):
        if (at := written.find(spelling, start, end)) >= 0:
            return at, at + len(spelling)
    return None


def _spellings(text: str) -> Iterator[str]:
    """As it is, or within the quotes of JSON or Python."""
    yield text
    yield (as_json := json.dumps(text, ensure_ascii=False)[1:-1])
    yield json.dumps(text)[1:-1]
    yield repr(text)[1:-1]
    yield json.dumps(as_json, ensure_ascii=False)[1:-1]
    for quote in "'\"":  # templates that write calls in Python escape little else
        quoted = text.replace("\\", "\\\\").replace(quote, f"\\{quote}")
        yield quoted
        yield quoted.replace("\n", "\\n").replace("\r", "\\r")


def _marked(conversation: Conversation, answers: Mapping[int, Answer], mark: Visit) -> Conversation:
    messages = [
        _marked_answer(message, answers[number], number, mark)
        if number in answers
        else _marked_context(message, number, mark)
        for number, message in enumerate(conversation.messages)
    ]
    tools = conversation.tools and [
        _with_function(tool, lambda function: _marked_name(function, NO_MESSAGE, TOOL, mark))
        for tool in conversation.tools
    ]
    return conversation._replace(messages=messages, tools=tools)


def _with_mark(text: str, number: int, kind: str, mark: Visit, start: int = 0) -> str:
    """The mark is for all from `start` on."""
    rest = text[start:].lstrip()
    return (
        text[: len(text) - len(rest)] + mark(number, kind, rest.rstrip()) + rest if rest else text
    )


def _marked_context(message: Message, number: int, mark: Visit) -> Message:
    def with_mark(text: str) -> str:
        tag = LEADING_TAG.match(text)
        return _with_mark(text, number, CONTEXT, mark, tag.end() if tag else 0)

    content = message["content"]
    if are_parts(content):
        return message | {"content": [part | {"text": with_mark(part["text"])} for part in content]}
    return message | {"content": with_mark(content_of(message))}


def _marked_answer(message: Message, answer: Answer, number: int, mark: Visit) -> Message:
    message, content = dict(message), content_of(message)
    reasoning, reply = answer.reasoning.strip(), answer.reply.strip()
    head = content[: len(content.rstrip()) - len(reply)]  # with any think block
    tail = content[len(head) :]
    if reasoning:
        with_mark = mark(number, REASONING, reasoning) + reasoning
        for name in REASONING_FIELDS:
            if name in message:
                message[name] = message[name].replace(reasoning, with_mark, 1)
        start = reasoning_start(head)
        head = head[:start] + head[start:].replace(reasoning, with_mark, 1)
    if content:
        message = with_content(message, head + _with_mark(tail, number, REPLY, mark))

    def marked_call(function: dict[str, Any]) -> dict[str, Any]:
        function = _marked_name(function, number, CALL, mark)
        if "arguments" not in function:
            return function
        return function | {"arguments": _marked_values(function["arguments"], number, mark)}

    if "tool_calls" in message:
        message["tool_calls"] = [
            _with_function(call, marked_call) for call in message["tool_calls"]
        ]
    elif "function_calls" in message:
        message["function_calls"] = _marked_values(message["function_calls"], number, mark)
    return message


def _with_function(
    holder: dict[str, Any], change: Callable[[dict[str, Any]], dict[str, Any]]
) -> dict[str, Any]:
    is_wrapped = isinstance(holder.get("function"), dict)
    return holder | {"function": change(holder["function"])} if is_wrapped else change(holder)


def _marked_name(function: dict[str, Any], number: int, kind: str, mark: Visit) -> dict[str, Any]:
    name = function.get("name")
    return (
        function | {"name": _with_mark(name, number, kind, mark)}
        if isinstance(name, str)
        else function
    )


def _marked_values(value: Any, number: int, mark: Visit) -> Any:
    if isinstance(value, dict):
        return {name: _marked_values(inner, number, mark) for name, inner in value.items()}
    if isinstance(value, list):
        return [_marked_values(inner, number, mark) for inner in value]
    return _with_mark(value, number, CALL, mark) if isinstance(value, str) else value


def unmarked_in(value: Any) -> Iterator[str]:
    """What arguments have besides texts: names and numbers, which a mark would change."""
    if isinstance(value, dict):
        yield from map(str, value)
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from unmarked_in(inner)
    elif isinstance(value, int | float):
        yield str(value)
