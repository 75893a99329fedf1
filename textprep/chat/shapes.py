"""Finds what a template would leave out of a conversation, without raising an error.

Some write only the first system message, or only the first of a turn's tool calls. A real text may
be trimmed or escaped on its way, so it is hard to look for. The template is therefore tried on a
conversation of the same shape, in which every text and call is a word of its own.
"""

import re
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple, TypeAlias

from textprep.chat import trials
from textprep.chat.conversations import Conversation
from textprep.chat.messages import ROLES, TOOL_ROLES, Message, are_parts

TEXT, CALL = "Tzx", "Czx"
WORD = re.compile(rf"(?:{TEXT}|{CALL})\d+x\d+x")  # with its turn, and its place in the turn


class MessageShape(NamedTuple):
    role: str
    texts: int | None = 1  # several for parts, 0 for an empty content, and None for no content
    calls: int = 0
    has_function_calls: bool = False  # OLMo's form: all of a turn's calls as one text


Shape: TypeAlias = tuple[MessageShape, ...]
PLAIN_SHAPES = {role: MessageShape(role) for role in ROLES}


class LeftOut(NamedTuple):
    refusal: tuple[str, int] | None  # what is missing, and its turn
    text_beside_calls: bool  # some templates, as Llama 3's, mean to write the calls alone


def shape_of(conversation: Conversation) -> Shape:
    if conversation.is_plain:
        return tuple([PLAIN_SHAPES[message["role"]] for message in conversation.messages])
    return tuple(map(_shape_of_message, conversation.messages))


def _shape_of_message(message: Message) -> MessageShape:
    content, calls = message.get("content"), len(message.get("tool_calls", ()))
    if content is None:
        texts = None
    elif are_parts(content):
        texts = len(content)
    else:
        texts = 0 if content == "" else 1
    has_function_calls = not calls and bool(message.get("function_calls"))
    return MessageShape(message["role"], texts, calls, has_function_calls)


def made_up(shape: Shape) -> list[Message]:
    messages, call_ids, result_ids = [], _call_ids(), _call_ids()
    for turn, (role, texts, calls, has_function_calls) in enumerate(shape, 1):
        message: Message = {"role": role}
        if texts is not None:
            words = _words(TEXT, turn, texts)
            parts = [{"type": "text", "text": word} for word in words]
            message["content"] = parts if texts > 1 else "".join(words)
        if calls:
            message["tool_calls"] = [
                trials.call({"place": word}, next(call_ids)) for word in _words(CALL, turn, calls)
            ]
        if has_function_calls:
            [message["function_calls"]] = _words(CALL, turn, 1)
        if role in TOOL_ROLES:
            message |= {"name": trials.FUNCTION, "tool_call_id": next(result_ids)}
        messages.append(message)
    return messages


def left_out(shape: Shape, text: str) -> LeftOut:
    """`text` is what the template wrote for `made_up(shape)`."""
    written, text_beside_calls = set(WORD.findall(text)), False
    for turn, own in enumerate(shape, 1):
        calls = own.calls + own.has_function_calls
        missing_calls = set(_words(CALL, turn, calls)) - written
        missing_texts = set(_words(TEXT, turn, own.texts or 0)) - written
        if missing_calls:
            what = "tool calls" if len(missing_calls) == calls else "some of the tool calls"
            return LeftOut((what, turn), text_beside_calls)
        if missing_texts and calls:
            text_beside_calls = True
        elif missing_texts:
            what = "this message" if len(missing_texts) == own.texts else "a part of this message"
            return LeftOut((f"{what} of the role {own.role!r}", turn), text_beside_calls)
    return LeftOut(None, text_beside_calls)


def _words(kind: str, turn: int, how_many: int) -> list[str]:
    return [f"{kind}{turn}x{place}x" for place in range(how_many)]


def _call_ids() -> Iterator[str]:
    return (f"c{number:08}" for number in count())  # as long as `trials.CALL_ID`
