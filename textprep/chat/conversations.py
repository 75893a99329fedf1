"""A record's conversation, in whichever of the usual forms it comes."""

import re
from collections.abc import Callable, Mapping
from difflib import SequenceMatcher
from itertools import accumulate
from typing import Any, NamedTuple, Self

import msgspec

from textprep.chat.messages import (
    ASSISTANT,
    INSTRUCTING,
    BadConversation,
    Message,
    are_parts,
    content_of,
    is_plain,
    message_of,
    objects_in,
    unpacked,
)
from textprep.config.chat import USUAL_MESSAGES_FIELD
from textprep.sources.documents import ABSENT, look_up, missing_field
from textprep.sources.record_texts import texts_in

SHAREGPT_FIELD, VARIABLES = "conversations", "chat_template_kwargs"
# The arguments of `apply_chat_template`, which no template variable can stand in for.
RESERVED = {
    *("messages", "conversation", "conversations", "tools", "chat_template", "tokenize"),
    *("add_generation_prompt", "continue_final_message", "sanitize_control_tokens", "padding"),
    *("truncation", "max_length", "return_tensors", "return_dict", "tokenizer_kwargs"),
    *("return_assistant_tokens_mask", "strftime_now", "self"),
}
NO_VARIABLES: dict[str, Any] = {}
WORD = re.compile(r"\w+\s*|\W\s*")
_SORTED_JSON = msgspec.json.Encoder(order="sorted")


class Conversation(NamedTuple):
    messages: list[Message]
    tools: list[dict[str, Any]] | None = None
    variables: Mapping[str, Any] = NO_VARIABLES  # for the template, such as `enable_thinking`
    untrained: tuple[int, ...] = ()  # the assistant's messages that are there only as context
    is_plain: bool = False  # whether every message is, for a shortcut
    # The same for stretches of answers: a message's number, and a start and end in its content.
    untrained_parts: tuple[tuple[int, int, int], ...] = ()

    @property
    def identity(self) -> bytes:
        """Equal for equal conversations, whatever their files. Datasets store its hash."""
        fields = [self.messages, self.tools, self.variables, self.untrained]
        parts = self.untrained_parts
        return _SORTED_JSON.encode([*fields, parts] if parts else fields)

    @property
    def answers(self) -> list[int]:
        """The numbers of the assistant's messages."""
        return [n for n, message in enumerate(self.messages) if message["role"] == ASSISTANT]

    def text(self, with_instructions: bool = True) -> str:
        """What was said, without any template: this is what filters and decontamination see."""
        said = [m for m in self.messages if with_instructions or m["role"] not in INSTRUCTING]
        if self.is_plain:
            return "\n\n".join([message["content"] for message in said])
        return "\n\n".join(text for message in said for text in _texts_of(message) if text)

    def transcript(self) -> str:
        """For people to read."""
        return "\n".join(
            f"{message['role']}: {' '.join(filter(None, _texts_of(message)))}"
            for message in self.messages
        )

    def first(self, count: int) -> Self:
        untrained = tuple(number for number in self.untrained if number < count)
        parts = tuple(part for part in self.untrained_parts if part[0] < count)
        messages = self.messages[:count]
        return self._replace(messages=messages, untrained=untrained, untrained_parts=parts)

    def with_messages(self, edited: list[Message]) -> Self:
        """The same messages with other texts. The untrained parts move with their text."""
        parts = tuple(
            (
                number,
                *moved(start, end, content_of(self.messages[number]), content_of(edited[number])),
            )
            for number, start, end in self.untrained_parts
        )
        return self._replace(messages=edited, untrained_parts=parts)

    def with_each_text(self, change: Callable[[str], str]) -> Self:
        """Every string at any depth is changed, the names of fields too."""
        messages, tools, variables = _changed([self.messages, self.tools, self.variables], change)
        return self.with_messages(messages)._replace(tools=tools, variables=variables)


def moved(start: int, end: int, old: str, new: str) -> tuple[int, int]:
    """An edited word that the stretch overlaps is wholly inside it afterwards."""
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


def _texts_of(message: Message) -> list[str]:
    functions = [call.get("function", call) for call in message.get("tool_calls", ())]
    of_calls = [text for _, text in texts_in(functions)]
    return [message.get("reasoning_content", ""), content_of(message), *of_calls]


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {_changed(name, change): _changed(own, change) for name, own in value.items()}
    if isinstance(value, list):
        return [_changed(own, change) for own in value]
    return change(value) if isinstance(value, str) else value


def conversation_of(record: dict[str, Any], field: str, is_of_table: bool) -> Conversation:
    """A table gives each object all the fields that any has, so there a null means none."""
    given, in_prompt = _listed_messages(record, field)
    if is_plain_throughout := all(map(is_plain, given)):
        messages = given
    else:
        messages = _checked(_as_json(given) if is_of_table else given)
        is_plain_throughout = all(map(is_plain, messages))

    untrained: tuple[int, ...] = ()
    system = record.get("system")
    if system and are_parts(system):
        system = content_of({"content": system})
    if messages and system and isinstance(system, str) and messages[0]["role"] not in INSTRUCTING:
        messages, in_prompt = [{"role": "system", "content": system}, *messages], in_prompt + 1
    if in_prompt or not is_plain_throughout:
        untrained = tuple(
            number
            for number, message in enumerate(messages)
            if message["role"] == ASSISTANT and (number < in_prompt or message.get("weight") == 0)
        )

    tools, variables = record.get("tools"), record.get(VARIABLES)
    if not tools and "functions" in record:
        tools = _tools_of_functions(record["functions"]) or tools
    if tools is None and variables is None:
        return Conversation(messages, None, {}, untrained, is_plain_throughout)
    if is_of_table:
        tools, variables = _as_json([tools, variables])
    tools = None if tools in (None, "", "null") else objects_in(tools, "tools")
    return Conversation(messages, tools, _variables(variables), untrained, is_plain_throughout)


def _tools_of_functions(functions: object) -> list[dict[str, Any]]:
    """OpenAI's older form. A field of that name which holds anything else is the user's own."""
    listed = unpacked(functions)
    if isinstance(listed, list) and all(isinstance(own, dict) and "name" in own for own in listed):
        return [{"type": "function", "function": own} for own in listed]
    return []


def _listed_messages(record: dict[str, Any], field: str) -> tuple[list[Any], int]:
    """Also returns how many of them belong to a prompt."""
    given = look_up(record, field)
    if field == USUAL_MESSAGES_FIELD and given in (ABSENT, None, ""):  # CSV has no null but ""
        if record.get(SHAREGPT_FIELD) not in (None, ""):
            field, given = SHAREGPT_FIELD, record[SHAREGPT_FIELD]
        elif record.get("prompt") is not None and record.get("completion") is not None:
            return _prompt_and_completion(record["prompt"], record["completion"])
        elif SHAREGPT_FIELD in record or record.keys() >= {"prompt", "completion"}:
            given = None
    if given is ABSENT:
        fix = "Name the list of messages with --messages-field, or use 'prompt' and 'completion'."
        raise BadConversation(*missing_field(record, field, fix))
    if given is None or given == "":
        return [], 0
    if not isinstance(listed := unpacked(given), list):
        raise BadConversation(
            f"field {field!r} is no list of messages, nor such a list as JSON text",
            "Name the list of messages with --messages-field.",
        )
    return listed, 0


def _prompt_and_completion(prompt: object, completion: object) -> tuple[list[Any], int]:
    if isinstance(prompt := _unpacked_if_messages(prompt), list):
        # After a prompt that is text, such JSON is what the model is asked to write.
        completion = _unpacked_if_messages(completion)
    asking = _as_messages(prompt, "prompt", "user")
    return asking + _as_messages(completion, "completion", ASSISTANT), len(asking)


def _unpacked_if_messages(value: object) -> object:
    """Any other JSON is what someone said."""
    listed = unpacked(value)
    if listed is value or not listed or not isinstance(listed, list):
        return value
    try:
        _checked(listed)
    except BadConversation:
        return value
    return listed


def _as_messages(value: object, field: str, role: str) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if not isinstance(value, list):
        raise BadConversation(f"field {field!r} is neither text nor a list of messages")
    return value


def _checked(given: list[Any]) -> list[Message]:
    messages = []
    for turn, one in enumerate(given, 1):
        try:
            messages.append(message_of(one))
        except BadConversation as problem:
            problem.turn = turn
            raise
    return messages


def _variables(given: object) -> dict[str, Any]:
    variables = unpacked(given) or {}
    if not isinstance(variables, dict):
        raise BadConversation(f"{VARIABLES!r} is no object")
    if clashing := variables.keys() & RESERVED:
        raise BadConversation(f"{VARIABLES!r} cannot set {min(clashing)!r}")
    return variables


def _as_json(value: Any) -> Any:
    """Without null fields, and with such values as dates in the form that JSON gives them."""
    if isinstance(value, dict):
        return {str(name): _as_json(own) for name, own in value.items() if own is not None}
    if isinstance(value, list):
        return list(map(_as_json, value))
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):  # some writers store text so. JSON's form would be base64
        try:
            return value.decode()
        except UnicodeDecodeError:
            return value
    return msgspec.to_builtins(value, enc_hook=str)
