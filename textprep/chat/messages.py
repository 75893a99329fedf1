"""A conversation and its messages, in the form that chat templates take."""

import json
import re
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from itertools import accumulate, chain, pairwise, repeat
from os.path import commonprefix
from typing import Any, NamedTuple, Self, TypeAlias

import msgspec

from textprep.readers.fields import SIDE_NAMES, iter_texts

Message: TypeAlias = dict[str, Any]
Span: TypeAlias = tuple[int, int]  # of a text, in characters

ASSISTANT = "assistant"
INSTRUCTING = ("system", "developer")
TOOL_ROLES = ("tool", "ipython", "environment", "function", "observation")
ROLES = frozenset(("user", ASSISTANT, *INSTRUCTING, *TOOL_ROLES))
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")
IN_PLACE_OF_CONTENT = ("tool_calls", "function_calls", *REASONING_FIELDS)  # the second is OLMo's
# What else an answer may say: OLMo's calls, Command R's plan and Gemma's results.
ALSO_SAID = dict.fromkeys(("function_calls", "tool_plan", "tool_responses"))

OPENER, CLOSER = "<think>", "</think>"
OPENING = re.compile(rf"\s*(?:{OPENER}\s*)?")
WORD = re.compile(r"\w+\s*|\W\s*")
# The arguments of `apply_chat_template`, which no template variable can stand in for.
RESERVED = {
    *("messages", "conversation", "conversations", "tools", "chat_template", "tokenize"),
    *("add_generation_prompt", "continue_final_message", "sanitize_control_tokens", "padding"),
    *("truncation", "max_length", "return_tensors", "return_dict", "tokenizer_kwargs"),
    *("return_assistant_tokens_mask", "strftime_now", "self"),
}
NO_VARIABLES: dict[str, Any] = {}
_SORTED_JSON = msgspec.json.Encoder(order="sorted")


class BadConversation(Exception):
    """`turn` counts the messages from 1."""

    def __init__(self, cause: str, fix: str = "Correct the record.", turn: int | None = None):
        self.cause, self.fix, self.turn = cause, fix, turn

    def __str__(self) -> str:
        return f"in turn {self.turn}, {self.cause}" if self.turn else self.cause


class Sides(NamedTuple):
    """Makes a conversation a preference record. Its messages are the prompt's, then each side's.

    So whatever judges or edits a conversation takes the whole record.
    """

    counts: tuple[int, ...]  # of each side's messages: chosen and rejected, a completion, or none
    label: bool | None = None  # whether a completion is good
    margin: float | None = None  # of a pair, for a reward model
    is_text: bool = False  # whether the messages are only the parts of a text, for no template
    made_of: tuple[str, ...] = ()  # the keys of the record that it was read from
    is_implicit: bool = False  # whether the prompt is just what two such texts start with

    @property
    def names(self) -> tuple[str, ...]:
        return SIDE_NAMES[len(self.counts)]


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    variables: Mapping[str, Any] = NO_VARIABLES  # for the template, such as `enable_thinking`
    untrained: tuple[int, ...] = ()  # the assistant's messages that are there only as context
    is_plain: bool = False  # whether every message is, for a shortcut
    # Spans of answers that are only context: a message's number, a start and an end.
    untrained_parts: tuple[tuple[int, int, int], ...] = ()
    sides: Sides | None = None

    @property
    def identity(self) -> bytes:
        """Equal for equal conversations, whatever their files. Datasets store its hash."""
        fields: list[object] = [self.messages, self.tools, self.variables, self.untrained]
        if self.sides:
            fields += [self.sides.counts, self.sides.label]
        parts = self.untrained_parts
        return _SORTED_JSON.encode([*fields, parts] if parts else fields)

    @property
    def answers(self) -> list[int]:
        """The numbers of the assistant's messages."""
        return [n for n, message in enumerate(self.messages) if message["role"] == ASSISTANT]

    def text(self, with_instructions: bool = True) -> str:
        """What was said, without any template: this is what filters and decontamination see."""
        messages = self.uncut().messages if with_instructions else self.messages
        said = [m for m in messages if with_instructions or m["role"] not in INSTRUCTING]
        if self.is_plain:
            return "\n\n".join([message["content"] for message in said])
        return "\n\n".join(text for message in said for text in _texts_of(message) if text)

    def transcript(self) -> str:
        """For people to read."""
        speakers = [message["role"] for message in self.messages]
        if sides := self.sides:
            names = sides.names if sides.label is None else ["good" if sides.label else "bad"]
            of_sides = list(chain(*map(repeat, names, sides.counts)))
            speakers[len(speakers) - len(of_sides) :] = of_sides
        return "\n".join(
            f"{speaker}: {' '.join(filter(None, _texts_of(message)))}"
            for speaker, message in zip(speakers, self.messages, strict=True)
        )

    def split(self) -> list[list[Message]]:
        """The messages of a preference record's prompt, and those of each side."""
        assert self.sides
        counts = self.sides.counts
        edges = accumulate(counts, initial=len(self.messages) - sum(counts))
        return [self.messages[start:end] for start, end in pairwise([0, *edges])]

    def uncut(self) -> Self:
        """An implicit prompt may end inside a word. This puts it back before each side."""
        if not (self.sides and self.sides.is_implicit):
            return self
        prompt, *sides = self.messages
        whole = [side | {"content": prompt["content"] + side["content"]} for side in sides]
        return self._replace(messages=[prompt | {"content": ""}, *whole])

    def cut(self) -> Self:
        """The way back. As in TRL, a space goes with the word after it."""
        if not (self.sides and self.sides.is_implicit):
            return self
        prompt, *sides = self.messages
        start = shared_start(*(side["content"] for side in sides)).removesuffix(" ")
        rests = [side | {"content": side["content"][len(start) :]} for side in sides]
        return self._replace(messages=[prompt | {"content": start}, *rests])

    def text_of(self, messages: list[Message], with_instructions: bool = True) -> str:
        """Of some of its messages."""
        return Conversation(messages, is_plain=self.is_plain).text(with_instructions)

    def first(self, count: int) -> Self:
        untrained = tuple(number for number in self.untrained if number < count)
        parts = tuple(part for part in self.untrained_parts if part[0] < count)
        messages = self.messages[:count]
        return self._replace(messages=messages, untrained=untrained, untrained_parts=parts)

    def with_messages(self, edited: list[Message]) -> Self:
        """The same messages with other texts. The untrained parts move with their text."""
        parts = tuple(
            (number, *_move_span(start, end, self.messages[number], edited[number]))
            for number, start, end in self.untrained_parts
        )
        return self._replace(messages=edited, untrained_parts=parts)

    def with_each_text(self, change: Callable[[str], str]) -> Self:
        """Every string at any depth is changed, the names of fields too."""
        messages, tools, variables = _map_texts([self.messages, self.tools, self.variables], change)
        return self.with_messages(messages)._replace(tools=tools, variables=variables)


def _texts_of(message: Message) -> list[str]:
    texts = [message.get("reasoning_content", ""), content_of(message)]
    if calls := message.get("tool_calls"):
        texts += [text for _, text in iter_texts([call.get("function", call) for call in calls])]
    if not ALSO_SAID.keys().isdisjoint(message):
        texts += [text for _, text in iter_texts(list(map(message.get, ALSO_SAID)))]
    if (thinking := message.get("thinking")) != texts[0] and isinstance(thinking, str):
        texts.append(thinking)
    return texts


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    """It numbers equal names otherwise than `mask_private`. Stored ids depend on both ways."""
    if isinstance(value, dict):
        changed: dict[Any, Any] = {}
        for name, inner in value.items():
            name = _map_texts(name, change)
            if name in changed:  # two names have become one, as two addresses do
                numbered = (f"{name} {number}" for number in range(2, len(value) + 2))
                name = next(other for other in numbered if other not in changed)
            changed[name] = _map_texts(inner, change)
        return changed
    if isinstance(value, list):
        return [_map_texts(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def _move_span(start: int, end: int, before: Message, after: Message) -> Span:
    """Where a span of a content lies after an edit. An edited word that it overlaps is inside."""
    old, new = content_of(before), content_of(after)
    if old == new:
        return start, end
    old_words, new_words = WORD.findall(old), WORD.findall(new)
    old_at, new_at = ([0, *accumulate(map(len, words))] for words in (old_words, new_words))
    edges = []
    matcher = SequenceMatcher(None, old_words, new_words, autojunk=False)
    for kind, first, last, new_first, new_last in matcher.get_opcodes():
        if old_at[first] < end and start < old_at[last]:
            if kind == "equal":
                shift = new_at[new_first] - old_at[first]
                edges += [max(start, old_at[first]) + shift, min(end, old_at[last]) + shift]
            else:
                edges += [new_at[new_first], new_at[new_last]]
    return (edges[0], edges[-1]) if edges else (0, 0)


def shared_start(*texts: str) -> str:
    return commonprefix(texts)  # noqa: RUF071, since they are no paths


def is_plain(message: object) -> bool:
    """Whether it has a role and a text and no more, as most do. Then it needs no change."""
    return (
        type(message) is dict
        and len(message) == 2
        and type(message.get("content")) is str
        and type(message.get("role")) is str
        and message["role"] in ROLES
    )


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


def with_content(message: Message, text: str) -> Message:
    """It stays a list of parts if it was one."""
    is_listed = isinstance(message.get("content"), list)
    return message | {"content": as_parts(text) if is_listed else text}


class Answer(NamedTuple):
    """The assistant's texts, whether its reasoning has a field or is a think block."""

    reasoning: str
    reply: str  # the content after any think block
    has_block: bool  # also if the data's own block is empty


Answers: TypeAlias = Mapping[int, Answer]  # by the number of the message


def split_answer(message: Message) -> Answer:
    content, field = content_of(message), message.get("reasoning_content", "")
    if end := block_end(content):
        inline = content[reasoning_start(content) : end - len(CLOSER)]
        if field.strip() in ("", inline.strip()):
            return Answer(inline, content[end:], True)
    return Answer(field, content, bool(field.strip()))


def block_end(content: str) -> int:
    """Where its think block ends. 0 if it starts with none."""
    at = content.find(CLOSER)
    if at < 0:
        return 0
    end = at + len(CLOSER)
    if content[:at].lstrip().startswith(OPENER):
        return end
    # A model's saved output lacks the opener where its prompt had it. A tag that the answer only
    # speaks of stands within a line.
    is_at_edge = content.endswith("\n", 0, at) or content.startswith(("\n", "\r\n"), end)
    return end if is_at_edge and OPENER not in content[:at] else 0


def reasoning_start(content: str) -> int:
    """In a content that starts with a think block."""
    opening = OPENING.match(content)
    assert opening
    return opening.end()
