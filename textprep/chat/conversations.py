"""A record's conversation, in whichever of the usual forms it comes."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self, TypeGuard

import msgspec

from textprep.chat import marks, record_forms
from textprep.chat.messages import (
    ASSISTANT,
    INSTRUCTING,
    BadConversation,
    Message,
    content_of,
    is_plain,
)
from textprep.chat.moved_spans import moved
from textprep.chat.nested_text import nested
from textprep.chat.record_forms import Fields, Listed
from textprep.chat.tools import tools_of
from textprep.chat.turns import Turn, role_of, turns_of
from textprep.config.chat import USUAL_MESSAGES_FIELD
from textprep.readers import chat_fields as names
from textprep.readers.documents import ABSENT, Rewritten, look_up
from textprep.readers.record_texts import texts_in

FIELDS, VARIABLES = names.FIELDS, names.VARIABLES
# What else an answer may say: OLMo's calls, Command R's plan and Gemma's results.
ALSO_SAID = dict.fromkeys(("function_calls", "tool_plan", "tool_responses"))
# The arguments of `apply_chat_template`, which no template variable can stand in for.
RESERVED = {
    *("messages", "conversation", "conversations", "tools", "chat_template", "tokenize"),
    *("add_generation_prompt", "continue_final_message", "sanitize_control_tokens", "padding"),
    *("truncation", "max_length", "return_tensors", "return_dict", "tokenizer_kwargs"),
    *("return_assistant_tokens_mask", "strftime_now", "self"),
}
NO_VARIABLES: dict[str, Any] = {}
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


def _texts_of(message: Message) -> list[str]:
    texts = [message.get("reasoning_content", ""), content_of(message)]
    if calls := message.get("tool_calls"):
        texts += [text for _, text in texts_in([call.get("function", call) for call in calls])]
    if not ALSO_SAID.keys().isdisjoint(message):
        texts += [text for _, text in texts_in(list(map(message.get, ALSO_SAID)))]
    if (thinking := message.get("thinking")) != texts[0] and isinstance(thinking, str):
        texts.append(thinking)
    return texts


def _changed(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        changed: dict[Any, Any] = {}
        for name, inner in value.items():
            name = _changed(name, change)
            if name in changed:  # two names have become one, as two addresses do
                numbered = (f"{name} {number}" for number in range(2, len(value) + 2))
                name = next(other for other in numbered if other not in changed)
            changed[name] = _changed(inner, change)
        return changed
    if isinstance(value, list):
        return [_changed(inner, change) for inner in value]
    return change(value) if isinstance(value, str) else value


def conversation_of(record: dict[str, Any], field: str, is_of_table: bool) -> Conversation:
    """A table's record may hold values that JSON lacks, such as dates."""
    keys = names.known_fields(tuple(record))
    if names.BESIDE_MESSAGES.isdisjoint(keys) and _is_plain_dialogue(given := record.get(field)):
        return Conversation(given, None, {}, (), True)

    fields = _known_fields(record, keys, field, is_of_table)
    # A function of --apply has made the messages from whichever fields it wanted.
    is_made = isinstance(record, Rewritten)
    is_unusual = not names.UNUSUAL.isdisjoint(fields)
    if is_unusual and not is_made:
        record_forms.check_for_media(fields)
    if (listed := _listed(record, field, fields, is_of_table)) is None:
        record_forms.check_for_pair(fields, field, [])
        raise record_forms.no_conversation(record, field, fields)
    if not is_unusual and len(listed.prompt) < 2:
        messages = [*listed.prompt, *listed.entries]
        if _is_plain_dialogue(messages) and (not listed.prompt or messages[0]["role"] == "user"):
            messages = [*_system_messages(messages[0], fields, is_made), *messages]
            return Conversation(messages, *_tools_and_variables(fields), (), True)

    if not (turns := _turns(listed, fields)):
        return Conversation([])
    if is_unusual and not is_made:
        record_forms.check_for_pair(fields, field, [turn.message for turn in turns])
    if "history" in fields and not _is_made_of_other_fields(record, field):
        turns = record_forms.with_history(turns, fields["history"])
    turns[:0] = map(Turn, _system_messages(turns[0].message, fields, is_made))
    return _conversation(turns, fields, is_unusual and marks.rejects_record(fields))


def with_conversation(
    record: dict[str, Any], field: str, conversation: Conversation
) -> dict[str, Any]:
    """A copy of a record that holds this edit of its conversation, and none of the old text.

    The messages are in `field`. Answers that are only context become the record's `loss_mask`, and
    a mark inside a message changes where it would no longer be true, as `train_detail` may.
    """
    fields = _known_fields(record, names.known_fields(tuple(record)), field, is_of_table=True)
    spent = record_forms.source_fields(_listed(record, field, fields, True) or Listed([]), fields)
    if conversation.messages and conversation.messages[-1]["role"] == "user":
        spent.update(names.REPLIES)  # it would be taken for the answer
    if conversation.tools and not tools_of(fields.get("tools"), None):
        spent.add("functions")

    result = dict(record)
    holder, key = _copy_path(result, field)

    def put(name: str, value: object) -> None:
        """Takes the field out in any spelling, and writes a value where it was."""
        home = result
        for place in (result, holder):
            for spelling in [other for other in place if names.usual_name(other) == name]:
                del place[spelling]
                home = place
        if value is not None:
            home[name] = value

    for name in spent:
        put(name, None)
    if conversation.tools:
        put("tools", conversation.tools)
    if conversation.variables:
        put(VARIABLES, dict(conversation.variables))
    holder[key] = messages = list(conversation.messages)
    answers, untrained = conversation.answers, conversation.untrained
    for number in set(answers).difference(untrained):
        stretches = [part[1:] for part in conversation.untrained_parts if part[0] == number]
        messages[number] = marks.with_marks(messages[number], marks.joined(stretches))
    if any(marks.is_trained(messages[number]) for number in untrained):
        put("loss_mask", [int(number not in untrained) for number in answers])
    return result


def _copy_path(record: dict[str, Any], field: str) -> tuple[dict[str, Any], str]:
    """Copies the objects on the way to `body.messages`. Returns the last, and the key in it."""
    *path, key = field.split(".")
    holder = record
    for step in path:
        if not isinstance(holder.get(step), dict):
            return record, field
        holder[step] = dict(holder[step])
        holder = holder[step]
    if path:
        record.pop(field, None)  # a key with the dots in it would be found first
    return holder, key


def _known_fields(
    record: dict[str, Any], keys: Mapping[str, str], field: str, is_of_table: bool
) -> Fields:
    fields = {name: record[key] for name, key in keys.items() if record[key] is not None}
    if "." in field and isinstance(holder := look_up(record, field.rpartition(".")[0]), dict):
        beside = names.known_fields(tuple(holder)).items()
        fields |= {name: holder[key] for name, key in beside if holder[key] is not None}
    if not is_of_table:
        return fields
    return {
        name: value if _is_plain_dialogue(value) else _as_json(value)
        for name, value in fields.items()
    }


def _is_made_of_other_fields(record: dict[str, Any], field: str) -> bool:
    """Whether an --apply function has made the messages, and not just edited them."""
    if not isinstance(record, Rewritten):
        return False
    return all(look_up(record.as_read, name) is ABSENT for name in (field, *names.LISTS))


def _is_plain_dialogue(given: Any) -> TypeGuard[list[Message]]:
    """Whether it is fit for a template as it is, as most are."""
    if type(given) is not list or not given:
        return False
    return all(map(is_plain, given)) and given[-1]["role"] == ASSISTANT


def _listed(record: dict[str, Any], field: str, fields: Fields, is_of_table: bool) -> Listed | None:
    if field != USUAL_MESSAGES_FIELD:
        if (given := look_up(record, field)) is ABSENT:
            return None
        if given in (None, ""):
            return Listed([])
        if is_of_table and not _is_plain_dialogue(given):
            given = _as_json(given)
        return record_forms.listed_in(given, field, fields)
    for name in names.LISTS:
        if fields.get(name, "") != "":  # CSV has no null but ""
            is_metadata = name == "conversation" and not isinstance(nested(fields[name]), list)
            if not is_metadata:
                return record_forms.listed_in(fields[name], name, fields)
    if listed := record_forms.question_and_answer(fields):
        return listed
    is_null = names.name_a_conversation([*record]) and "conversation" not in fields
    if is_null:
        record_forms.check_for_pair(fields, field, [])
    return Listed([]) if is_null else None


def _turns(listed: Listed, fields: Fields) -> list[Turn]:
    record_marks = {
        name: fields[name] for name in marks.MARKS.intersection(fields) if fields[name] != ""
    }
    turns = turns_of([*listed.prompt, *listed.entries], record_marks)
    if any(role_of(entry) != "user" for entry in listed.prompt):
        for turn in turns[: len(turns_of(listed.prompt))]:
            turn.is_trained = False
    return turns


def _system_messages(first: Message, fields: Fields, may_differ: bool) -> list[Message]:
    """The one to put before the first message, if any."""
    found = []
    # OpenAI's Responses have `instructions` beside their `input`.
    for name in (*names.SYSTEMS, "instructions") if "input" in fields else names.SYSTEMS:
        if name not in fields or not (text := record_forms.system_prompt(fields[name], name)):
            continue
        if first["role"] not in INSTRUCTING:
            found.append(first := {"role": "system", "content": text})
        elif text.strip() not in content_of(first) and not may_differ:
            raise BadConversation(
                f"the record has two system prompts: {name!r} differs from the system message",
                "Remove one. The system message that an --apply function returns is kept.",
            )
    return found


def _conversation(turns: list[Turn], fields: Fields, is_rejected: bool) -> Conversation:
    messages = [turn.message for turn in turns]
    untrained, parts = [], []
    for number, turn in enumerate(turns):
        if turn.message["role"] == ASSISTANT and (is_rejected or not turn.is_trained):
            untrained.append(number)
        elif turn.untrained:
            parts += [(number, *stretch) for stretch in turn.untrained]
    tools, variables = _tools_and_variables(fields)
    are_plain = all(map(is_plain, messages))
    return Conversation(messages, tools, variables, tuple(untrained), are_plain, tuple(parts))


def _tools_and_variables(fields: Fields) -> tuple[list[dict[str, Any]] | None, dict[str, Any]]:
    if names.FOR_TEMPLATE.isdisjoint(fields):
        return None, {}
    return tools_of(fields.get("tools"), fields.get("functions")), _variables(fields)


def _variables(fields: Fields) -> dict[str, Any]:
    variables = nested(fields.get(VARIABLES)) or {}
    if not isinstance(variables, dict):
        raise BadConversation(f"{VARIABLES!r} is no object")
    if clashing := variables.keys() & RESERVED:
        raise BadConversation(f"{VARIABLES!r} cannot set {min(clashing)!r}")
    if (thinks := marks.truth_of(fields.get("enable_thinking"))) is not None:  # verl's column
        if variables.get("enable_thinking", thinks) != thinks:
            raise BadConversation(f"'enable_thinking' differs from that in {VARIABLES!r}")
        variables = variables | {"enable_thinking": thinks}
    return variables


def _as_json(value: Any) -> Any:
    """With such values as dates in the form that JSON gives them."""
    if isinstance(value, dict):
        return {str(name): _as_json(inner) for name, inner in value.items()}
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
