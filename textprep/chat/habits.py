"""Which forms of a message a template can write, and a conversation put into those forms.

Given another form, many templates raise no error. They write nothing, or Python's `repr`, or JSON
within JSON, and the model would learn that.
"""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from textprep.chat import trials
from textprep.chat.conversations import Conversation
from textprep.chat.messages import (
    ASSISTANT,
    INSTRUCTING,
    REASONING_FIELDS,
    TOOL_ROLES,
    BadConversation,
    Message,
    are_parts,
    as_parts,
    content_of,
    unpacked,
)
from textprep.chat.reasoning import CLOSER
from textprep.chat.template import TAG, Template
from textprep.chat.trials import ANSWER, ANSWERING, ASKING, OTHER, QUESTION, calls, says

OTHER_TEMPLATE = "Give a --chat-template that writes them, or leave such conversations out."
# Such as <think> and </think>, [THINK] and [/THINK], <|START_THINKING|> and <|END_THINKING|>.
THINKING = r"(?i:think|thought|reason)\w*\|?[>\]▷]"
OPENING_TAG = rf"[<\[◁][|\w:]*?{THINKING}"
CLOSING_TAG = rf"[<\[◁]\|?(?:/|(?i:end_))[\w:]*?{THINKING}"


class Habits:
    def __init__(self, template: Template) -> None:
        self.template = template
        self.takes_text = self._writes_well(str)
        self.takes_parts = self._writes_well(as_parts)

    def fitted(self, conversation: Conversation) -> Conversation:
        if conversation.is_plain and self.takes_text:
            return conversation
        for turn, message in enumerate(conversation.messages, 1):
            if "tool_calls" in message and not self._writes_calls:  # in either form
                raise BadConversation("the chat template omits tool calls", OTHER_TEMPLATE, turn)
        return self.reformed(conversation)

    def reformed(self, conversation: Conversation) -> Conversation:
        messages = list(map(self._in_form, conversation.messages))
        return conversation._replace(messages=messages, is_plain=False)

    def _in_form(self, message: Message) -> Message:
        if "tool_calls" in message:
            message = message | {"tool_calls": list(map(self._call_in_form, message["tool_calls"]))}
        if "content" not in message and self._needs_content:
            message = message | {"content": ""}
        return self._content_in_form(message)

    def _content_in_form(self, message: Message) -> Message:
        content, role = message.get("content"), message["role"]
        if content is None:
            return message
        if are_parts(content):
            # A model writes one text. Some templates trim each part, or put something between.
            if role != ASSISTANT and self._takes_parts_from(role):
                return message
        elif not isinstance(content, str) and self._takes_json:
            return message
        text = content_of(message)
        return message | {
            "content": text if self.takes_text or not self.takes_parts else as_parts(text)
        }

    def _call_in_form(self, call: dict[str, Any]) -> dict[str, Any]:
        if isinstance(call.get("function"), dict):
            return call | {"function": self._call_in_form(call["function"])}
        arguments = call.get("arguments")
        if isinstance(arguments, str) and not self._takes_arguments_as_text:
            arguments = unpacked(arguments.strip() or "{}")
            if not isinstance(arguments, dict):
                raise BadConversation("a tool call's arguments are no JSON object")
            return call | {"arguments": arguments}
        if isinstance(arguments, dict) and not self._takes_arguments_as_object:
            return call | {"arguments": json.dumps(arguments, ensure_ascii=False)}
        return call

    def _written(self, *messages: Message, tools: list[Any] | None = None) -> str:
        """Empty if the template refuses them."""
        try:
            return self.template.render(Conversation(list(messages), tools)).text
        except BadConversation:
            return ""

    def _tried(self, *messages: Message, tools: list[Any] | None = None) -> str:
        return self._written(*map(self._content_in_form, messages), tools=tools)

    def _writes_well(self, form: Callable[[str], object]) -> bool:
        text = self._written(says("user", form(QUESTION)), says(ASSISTANT, form(ANSWER)))
        return _has_bare(text, QUESTION, ANSWER)

    def _takes_parts_from(self, role: str) -> bool:
        return self.takes_parts and role not in self._roles_without_parts

    @cached_property
    def _roles_without_parts(self) -> set[str]:
        def writes(role: str) -> bool:
            two_parts = as_parts(QUESTION) + as_parts(OTHER)  # some write only the first
            return _has_bare(self._written(*self._around(says(role, two_parts))), OTHER)

        return {role for role in (*INSTRUCTING, *TOOL_ROLES) if not writes(role)}

    @cached_property
    def _takes_json(self) -> bool:
        """As a tool's result."""
        text = self._written(*self._around(trials.result() | {"content": {"result": OTHER}}))
        return _has_bare(text, OTHER)

    def _around(self, message: Message) -> list[Message]:
        """A conversation in which a message of this role has its usual place."""
        asking, answering = map(self._content_in_form, (ASKING, ANSWERING))
        if message["role"] in INSTRUCTING:
            return [message, asking, answering]
        before = self._in_form(calls()) if self._writes_calls else answering
        return [asking, before, trials.result(message["role"]) | message, answering]

    def _with_call(self, arguments: object, **content: str) -> str:
        return self._tried(ASKING, calls(arguments) | content)

    def _with_call_in_any_form(self, arguments: object) -> str:
        return self._with_call(arguments) or self._with_call(arguments, content="")

    @cached_property
    def _takes_arguments_as_object(self) -> bool:
        return _has_bare(self._with_call_in_any_form(trials.ARGUMENTS), trials.ARGUMENT)

    @cached_property
    def _takes_arguments_as_text(self) -> bool:
        as_text = json.dumps(trials.ARGUMENTS)
        text = self._with_call_in_any_form(as_text)
        if not self._takes_arguments_as_object:
            return as_text in text
        return text == self._with_call_in_any_form(trials.ARGUMENTS)

    @cached_property
    def _writes_calls(self) -> bool:
        return self._takes_arguments_as_object or self._takes_arguments_as_text

    @cached_property
    def _needs_content(self) -> bool:
        as_text = not self._takes_arguments_as_object
        return not self._with_call(json.dumps(trials.ARGUMENTS) if as_text else trials.ARGUMENTS)

    @cached_property
    def other_block(self) -> tuple[str, str] | None:
        """What it writes before and after reasoning, where that is not a `<think>` block."""
        reasoning = dict.fromkeys(REASONING_FIELDS, trials.REASONING)
        text = self._tried(ASKING, ANSWERING | reasoning)
        if trials.REASONING not in text and self._writes_calls:
            text = self._written(*map(self._in_form, (ASKING, calls() | reasoning)))
        before, _, after = text.partition(trials.REASONING)
        opener = re.search(rf"((?:{TAG})[\w =]*){{1,2}}\s*\Z", before)
        opener = opener or re.search(r"\S+\s*\Z", before)
        closer = re.match(rf"\s*(?:{TAG}|\S+)", after.partition(ANSWER)[0])
        if opener and closer and CLOSER not in closer[0]:
            return opener[0].strip(), closer[0].strip()
        return None

    @cached_property
    def empty_block(self) -> re.Pattern[str]:
        """Matches a think block with nothing in it, or the end of one that a prompt has begun."""
        patterns = [rf"(?:{OPENING_TAG}\s*)?{CLOSING_TAG}"]
        if self.other_block:
            patterns.append(r"\s*".join(map(re.escape, self.other_block)))
        return re.compile(rf"(?:{'|'.join(patterns)})\s*")


def _has_bare(text: str, *contents: str) -> bool:
    """Whether each content was written, and not as a field of a dict or a part in JSON."""
    return all(
        own in text and f": {own!r}" not in text and f'"text": "{own}"' not in text
        for own in contents
    )
