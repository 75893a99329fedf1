"""An answer's reasoning: in a field of its own, or in a think block at the start of its content."""

import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

from textprep.chat.conversations import Conversation
from textprep.chat.messages import REASONING_FIELDS, Message, as_parts, content_of

OPENER, CLOSER = "<think>", "</think>"
OPENING = re.compile(rf"\s*(?:{OPENER}\s*)?")


class Answer(NamedTuple):
    """Where its texts are does not matter here, so it is the same in every form."""

    reasoning: str
    reply: str  # the content after any think block
    has_block: bool  # also if the data's own block is empty


def block_end(content: str) -> int:
    """0 if it starts with no think block."""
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


def answer_of(message: Message) -> Answer:
    content, field = content_of(message), message.get("reasoning_content", "")
    if end := block_end(content):
        inline = content[reasoning_start(content) : end - len(CLOSER)]
        if field.strip() in ("", inline.strip()):
            return Answer(inline, content[end:], True)
    return Answer(field, content, bool(field.strip()))


def with_content(message: Message, text: str) -> Message:
    """It stays a list of parts if it was one."""
    is_listed = isinstance(message.get("content"), list)
    return message | {"content": as_parts(text) if is_listed else text}


def _bare(message: Message, content: str) -> Message:
    others = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
    return (
        with_content(others, content)
        if content or "tool_calls" not in message or "content" in message
        else others
    )


def in_field(message: Message, answer: Answer) -> Message:
    """With the field, even an empty one, a template does not look for a block in the content."""
    if answer.has_block:
        reasoning = answer.reasoning.strip()
        fields = {"reasoning_content": reasoning, "thinking": reasoning}
        return _bare(message, answer.reply.lstrip()) | fields
    return message | {"reasoning_content": ""} if CLOSER in answer.reply else message


def in_content(message: Message, answer: Answer) -> Message:
    if not answer.has_block:
        return message
    block = f"{OPENER}\n{answer.reasoning.strip()}\n{CLOSER}\n\n"
    return _bare(message, block + answer.reply.lstrip())


def in_form(
    form: Callable[[Message, Answer], Message],
    conversation: Conversation,
    answers: Mapping[int, Answer],
) -> Conversation:
    """The untrained parts are left as they are, and so belong to the given form."""
    messages = [
        form(message, answers[number]) if number in answers else message
        for number, message in enumerate(conversation.messages)
    ]
    return conversation._replace(messages=messages, is_plain=False)


def without_reasoning(conversation: Conversation) -> Conversation:
    messages, removed = list(conversation.messages), {}
    for number in conversation.answers:
        content = content_of(messages[number])
        reply = content[end:].lstrip() if (end := block_end(content)) else content
        messages[number], removed[number] = (
            _bare(messages[number], reply),
            len(content) - len(reply),
        )
    parts = tuple(
        (number, max(start - removed[number], 0), end - removed[number])
        for number, start, end in conversation.untrained_parts
        if end > removed[number]
    )
    return conversation._replace(messages=messages, untrained_parts=parts)
