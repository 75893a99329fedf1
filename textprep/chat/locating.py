"""Finds where each text of a conversation lies in what the template wrote.

A search proves nothing of a text such as "a", or of one that is there twice. So the conversation is
then rendered once more, with a numbered label in front of each text.
"""

import json
import re
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

from textprep.chat.messages import (
    REASONING_FIELDS,
    Answer,
    Answers,
    Conversation,
    Message,
    Span,
    are_parts,
    content_of,
    reasoning_start,
    with_content,
)
from textprep.chat.template import TAG, Rendered, Template, TemplateFailure

# The kinds of text. The first three are an answer's.
REASONING, REPLY, CALL, CONTEXT, TOOL = "reasoning", "reply", "call", "context", "tool"
NO_MESSAGE = -1

# Unicode keeps these characters for a program's own use. JSON and Python's `repr` may escape them.
LABEL = re.compile(r"\ufdd2(\d+)\ufdd3")
LABEL_OR_ESCAPED = re.compile(r"(?:\ufdd2|\\+ufdd2)(\d+)(?:\ufdd3|\\+ufdd3)")  # far slower
# A template may test how a message starts, as for `<tool_response>`, so the label comes after that.
LEADING_TAG = re.compile(rf"\s*(?:(?:{TAG})(?!\s*\Z))?")


class LocatedText(NamedTuple):
    number: int  # of its message
    kind: str
    text: str  # without the whitespace at its ends
    place: Span | None  # None if it was left out, and empty if it is not there as it was given

    @property
    def is_whole(self) -> bool:
        return self.place is not None and self.place[1] > self.place[0]


def locate_texts(
    conversation: Conversation, answers: Answers, rendered: Rendered, template: Template
) -> list[LocatedText]:
    labeller = _Labeller()
    labelled, found = labeller.conversation(conversation, answers), labeller.texts
    may_mislead = any(kind in (CALL, TOOL) or template.may_write(text) for _, kind, text in found)
    if may_mislead or not all(places := _find_in_order(found, rendered.text)):
        try:
            texts = [text for _, _, text in found]
            places = _find_by_labels(texts, template.render(labelled), rendered)
        except TemplateFailure:  # it checks the texts, as that a call names one of the tools
            places = _find_in_order(found, rendered.text)
    return [LocatedText(*text, place) for text, place in zip(found, places, strict=True)]


def _find_in_order(texts: list[tuple[int, str, str]], written: str) -> list[Span | None]:
    places, start = [], 0
    for _, kind, text in texts:
        places.append(place := find_text(text, written, 0 if kind == TOOL else start, len(written)))
        start = place[1] if place else start
    return places


def _find_by_labels(texts: list[str], labelled: Rendered, rendered: Rendered) -> list[Span | None]:
    """Turn by turn, so that a label which changes what one turn has moves no other."""
    places: list[Span | None] = [None] * len(texts)
    pattern = LABEL_OR_ESCAPED if "\\ufdd2" in labelled.text else LABEL
    has_same_turns = len(labelled.turns) == len(rendered.turns)
    with_labels, without_labels = (
        pairwise([0, *(start for _, start, _ in render.turns if has_same_turns), len(render.text)])
        for render in (labelled, rendered)
    )
    for (first, last), (start, end) in zip(with_labels, without_labels, strict=True):
        shift, labels = start - first, list(pattern.finditer(labelled.text, first, last))
        has_same_size = last - first - sum(len(label[0]) for label in labels) == end - start
        for label in labels:
            number, at = int(label[1]), label.start() + shift
            shift -= len(label[0])
            if number < len(texts) and places[number] is None:
                place = _place_at(at, texts[number], rendered.text)
                if not place and not has_same_size:
                    place = find_text(texts[number], rendered.text, start, end)
                places[number] = place or (min(at, end), min(at, end))
    return places


def _place_at(at: int, text: str, written: str) -> Span | None:
    for spelling in _spellings(text):
        if written.startswith(spelling, at):
            return at, at + len(spelling)
    return None


def find_text(text: str, written: str, start: int, end: int) -> Span | None:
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


class _Labeller:
    """Copies the parts of a conversation with a label before each text, and lists those texts."""

    def __init__(self) -> None:
        self.texts: list[tuple[int, str, str]] = []  # each one's message, kind and text
        self._number = NO_MESSAGE  # of the message at hand

    def conversation(self, given: Conversation, answers: Answers) -> Conversation:
        messages = []
        for number, message in enumerate(given.messages):
            self._number, answer = number, answers.get(number)
            messages.append(self._answer(message, answer) if answer else self._context(message))
        self._number = NO_MESSAGE
        tools = given.tools and [self._function(tool, TOOL) for tool in given.tools]
        return given._replace(messages=messages, tools=tools)

    def _text(self, text: str, kind: str, start: int = 0) -> str:
        """The label is for all from `start` on."""
        if not (rest := text[start:].lstrip()):
            return text
        self.texts.append((self._number, kind, rest.rstrip()))
        return f"{text[: -len(rest)]}\ufdd2{len(self.texts) - 1}\ufdd3{rest}"

    def _context(self, message: Message) -> Message:
        def label(text: str) -> str:
            tag = LEADING_TAG.match(text)
            return self._text(text, CONTEXT, tag.end() if tag else 0)

        if are_parts(content := message["content"]):
            return message | {"content": [part | {"text": label(part["text"])} for part in content]}
        return message | {"content": label(content_of(message))}

    def _answer(self, message: Message, answer: Answer) -> Message:
        message, content = dict(message), content_of(message)
        reasoning, reply = answer.reasoning.strip(), answer.reply.strip()
        head = content[: len(content.rstrip()) - len(reply)]  # with any think block
        tail = content[len(head) :]
        if reasoning:
            labelled = self._text(reasoning, REASONING)
            for name in REASONING_FIELDS:
                if name in message:
                    message[name] = message[name].replace(reasoning, labelled, 1)
            start = reasoning_start(head)
            head = head[:start] + head[start:].replace(reasoning, labelled, 1)
        if content:
            message = with_content(message, head + self._text(tail, REPLY))
        if "tool_calls" in message:
            message["tool_calls"] = [self._function(call, CALL) for call in message["tool_calls"]]
        elif "function_calls" in message:
            message["function_calls"] = self._values(message["function_calls"])
        return message

    def _function(self, holder: dict[str, Any], kind: str) -> dict[str, Any]:
        """Of a tool its name, and of a call its arguments too."""
        is_wrapped = isinstance(holder.get("function"), dict)
        function = dict(holder["function"] if is_wrapped else holder)
        if isinstance(function.get("name"), str):
            function["name"] = self._text(function["name"], kind)
        if kind == CALL and "arguments" in function:
            function["arguments"] = self._values(function["arguments"])
        return holder | {"function": function} if is_wrapped else function

    def _values(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {name: self._values(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return list(map(self._values, value))
        return self._text(value, CALL) if isinstance(value, str) else value


def names_and_numbers(value: Any) -> Iterator[str]:
    """What arguments have besides texts: names and numbers, which a label would change."""
    if isinstance(value, dict):
        yield from map(str, value)
        value = list(value.values())
    if isinstance(value, list):
        for inner in value:
            yield from names_and_numbers(inner)
    elif isinstance(value, int | float):
        yield str(value)
