"""Which forms of a message a template can write, and a conversation converted to those forms.

Given another form, many templates raise no error. They write nothing, or Python's `repr`, or JSON
within JSON, and the model would learn that. So each form is tried on a made-up conversation.
"""

import json
import re
from collections.abc import Callable
from functools import cached_property
from typing import Any

from textprep.chat.messages import (
    ASSISTANT,
    CLOSER,
    INSTRUCTING,
    OPENER,
    REASONING_FIELDS,
    TOOL_ROLES,
    Answer,
    BadConversation,
    Conversation,
    Message,
    are_parts,
    as_parts,
    block_end,
    content_of,
    with_content,
)
from textprep.chat.tables import parse_json
from textprep.chat.template import TAG, Template

OTHER_TEMPLATE = "Give a --chat-template that writes them, or leave such conversations out."
# Such as <think> and </think>, [THINK] and [/THINK], <|START_THINKING|> and <|END_THINKING|>.
THINKING = r"(?i:think|thought|reason)\w*\|?[>\]▷]"
OPENING_TAG = rf"[<\[◁][|\w:]*?{THINKING}"
CLOSING_TAG = rf"[<\[◁]\|?(?:/|(?i:end_))[\w:]*?{THINKING}"

# For trial conversations. Each text is easy to find in what a template writes.
QUESTION, ANSWER, OTHER, THOUGHT = "Qzx question", "Azx answer", "Ozx other", "Rzx reasoning"
FUNCTION, ARGUMENT, DESCRIPTION = "fzx_function", "Vzx value", "Dzx description"
ARGUMENTS = {"place": ARGUMENT}
CALL_ID = "a1b2c3d4e"  # Mistral's templates insist on nine letters and digits
PARAMETERS = {"place": {"type": "string", "description": "Where."}}
TRIAL_TOOLS = [
    {
        "type": "function",
        "function": {
            "name": FUNCTION,
            "description": DESCRIPTION,
            "parameters": {"type": "object", "properties": PARAMETERS, "required": ["place"]},
        },
    }
]
ASKING, ANSWERING = {"role": "user", "content": QUESTION}, {"role": ASSISTANT, "content": ANSWER}


class TemplateCapabilities:
    """Most trials are made only once a conversation needs their result."""

    def __init__(self, template: Template) -> None:
        self.template = template
        self.takes_text = self._writes_well(str)
        self.takes_parts = self._writes_well(as_parts)

    def fit(self, conversation: Conversation) -> Conversation:
        """Converts it where that is needed. Raises if no form would do."""
        if conversation.is_plain and self.takes_text:
            return conversation
        for turn, message in enumerate(conversation.messages, 1):
            if "tool_calls" in message and not self._writes_calls:  # in either form
                raise BadConversation("the chat template omits tool calls", OTHER_TEMPLATE, turn)
        return self.convert(conversation)

    def convert(self, conversation: Conversation) -> Conversation:
        messages = list(map(self._convert_message, conversation.messages))
        return conversation._replace(messages=messages, is_plain=False)

    def _convert_message(self, message: Message) -> Message:
        if "tool_calls" in message:
            message = message | {"tool_calls": list(map(self._convert_call, message["tool_calls"]))}
        if "content" not in message and self._needs_content:
            message = message | {"content": ""}
        return self._convert_content(message)

    def _convert_content(self, message: Message) -> Message:
        content, role = message.get("content"), message["role"]
        if content is None:
            return message
        if are_parts(content):
            # A model writes one text. Some templates trim each part, or put something between.
            if role != ASSISTANT and self.takes_parts and role not in self._roles_without_parts:
                return message
        elif not isinstance(content, str) and self._takes_json:
            return message
        text, needs_parts = content_of(message), self.takes_parts and not self.takes_text
        return message | {"content": as_parts(text) if needs_parts else text}

    def _convert_call(self, call: dict[str, Any]) -> dict[str, Any]:
        if isinstance(call.get("function"), dict):
            return call | {"function": self._convert_call(call["function"])}
        arguments = call.get("arguments")
        if isinstance(arguments, str) and not self._takes_arguments_as_text:
            arguments = parse_json(arguments.strip() or "{}")
            if not isinstance(arguments, dict):
                raise BadConversation("a tool call's arguments are no JSON object")
            return call | {"arguments": arguments}
        if isinstance(arguments, dict) and not self._takes_arguments_as_object:
            return call | {"arguments": json.dumps(arguments, ensure_ascii=False)}
        return call

    def _try_as_given(self, *messages: Message) -> str:
        """Empty if the template refuses them."""
        try:
            return self.template.render(Conversation(list(messages))).text
        except BadConversation:
            return ""

    def _try_converted(self, *messages: Message) -> str:
        return self._try_as_given(*map(self._convert_content, messages))

    def _writes_well(self, form: Callable[[str], object]) -> bool:
        messages = ASKING | {"content": form(QUESTION)}, ANSWERING | {"content": form(ANSWER)}
        return _has_bare(self._try_as_given(*messages), QUESTION, ANSWER)

    @cached_property
    def _roles_without_parts(self) -> set[str]:
        parts = as_parts(QUESTION) + as_parts(OTHER)  # some write only the first
        return {role for role in (*INSTRUCTING, *TOOL_ROLES) if not self._writes_from(role, parts)}

    @cached_property
    def _takes_json(self) -> bool:
        """As a tool's result."""
        return self._writes_from("tool", {"result": OTHER})

    def _writes_from(self, role: str, content: object) -> bool:
        """Tries a message of this role in its usual place. The content must hold `OTHER`."""
        asking, answering = map(self._convert_content, (ASKING, ANSWERING))
        if role in INSTRUCTING:
            messages = [{"role": role, "content": content}, asking, answering]
        else:
            before = self._convert_message(trial_call()) if self._writes_calls else answering
            messages = [asking, before, trial_result(role) | {"content": content}, answering]
        return _has_bare(self._try_as_given(*messages), OTHER)

    def _with_call(self, arguments: object, **content: str) -> str:
        return self._try_converted(ASKING, trial_call(arguments) | content)

    def _with_call_in_any_form(self, arguments: object) -> str:
        return self._with_call(arguments) or self._with_call(arguments, content="")

    @cached_property
    def _takes_arguments_as_object(self) -> bool:
        return _has_bare(self._with_call_in_any_form(ARGUMENTS), ARGUMENT)

    @cached_property
    def _takes_arguments_as_text(self) -> bool:
        as_text = json.dumps(ARGUMENTS)
        text = self._with_call_in_any_form(as_text)
        if not self._takes_arguments_as_object:
            return as_text in text
        return text == self._with_call_in_any_form(ARGUMENTS)

    @cached_property
    def _writes_calls(self) -> bool:
        return self._takes_arguments_as_object or self._takes_arguments_as_text

    @cached_property
    def _needs_content(self) -> bool:
        as_text = not self._takes_arguments_as_object
        return not self._with_call(json.dumps(ARGUMENTS) if as_text else ARGUMENTS)

    @cached_property
    def other_block(self) -> tuple[str, str] | None:
        """What it writes before and after reasoning, where that is not a `<think>` block."""
        reasoning = dict.fromkeys(REASONING_FIELDS, THOUGHT)
        text = self._try_converted(ASKING, ANSWERING | reasoning)
        if THOUGHT not in text and self._writes_calls:
            calling = ASKING, trial_call() | reasoning
            text = self._try_as_given(*map(self._convert_message, calling))
        before, _, after = text.partition(THOUGHT)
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
        content in text and f": {content!r}" not in text and f'"text": "{content}"' not in text
        for content in contents
    )


def trial_call(arguments: object = ARGUMENTS) -> Message:
    function = {"name": FUNCTION, "arguments": arguments}
    call = {"id": CALL_ID, "type": "function", "function": function}
    return {"role": ASSISTANT, "tool_calls": [call]}


def trial_result(role: str = "tool") -> Message:
    return {"role": role, "content": OTHER, "name": FUNCTION, "tool_call_id": CALL_ID}


def move_reasoning_to_field(message: Message, answer: Answer) -> Message:
    """With the field, even an empty one, a template does not look for a block in the content."""
    if answer.has_block:
        reasoning = answer.reasoning.strip()
        fields = {"reasoning_content": reasoning, "thinking": reasoning}
        return _without_reasoning_fields(message, answer.reply.lstrip()) | fields
    return message | {"reasoning_content": ""} if CLOSER in answer.reply else message


def move_reasoning_to_content(message: Message, answer: Answer) -> Message:
    if not answer.has_block:
        return message
    block = f"{OPENER}\n{answer.reasoning.strip()}\n{CLOSER}\n\n"
    return _without_reasoning_fields(message, block + answer.reply.lstrip())


def remove_reasoning(conversation: Conversation) -> Conversation:
    messages, removed = list(conversation.messages), {}
    for number in conversation.answers:
        content = content_of(messages[number])
        reply = content[end:].lstrip() if (end := block_end(content)) else content
        messages[number] = _without_reasoning_fields(messages[number], reply)
        removed[number] = len(content) - len(reply)
    parts = tuple(
        (number, max(start - removed[number], 0), end - removed[number])
        for number, start, end in conversation.untrained_parts
        if end > removed[number]
    )
    return conversation._replace(messages=messages, untrained_parts=parts)


def _without_reasoning_fields(message: Message, content: str) -> Message:
    others = {name: value for name, value in message.items() if name not in REASONING_FIELDS}
    is_only_calls = not content and "tool_calls" in message and "content" not in message
    return others if is_only_calls else with_content(others, content)
