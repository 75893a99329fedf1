"""A record's conversation, in whichever of the usual forms it comes, and the way back."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

from textprep.chat import marks
from textprep.chat.message_forms import (
    ITEMS,
    MEDIA_FIX,
    ParsedMessage,
    parse_messages,
    parse_tools,
    role_of,
)
from textprep.chat.messages import (
    ASSISTANT,
    INSTRUCTING,
    RESERVED,
    ROLES,
    BadConversation,
    Conversation,
    Message,
    are_parts,
    content_of,
    is_plain,
)
from textprep.chat.tables import as_json, parse_nested
from textprep.config.inputs import USUAL_MESSAGES_FIELD
from textprep.readers import fields as names
from textprep.readers.documents import ABSENT, Rewritten, look_up, missing_field

Fields: TypeAlias = dict[str, Any]  # those of a record that are known and not null, by usual name

APPLY_FIX = "Make the list of messages with an --apply function."
# Where these two are there, other questions and answers beside them are metadata.
USUAL_PAIRS = (("prompt", "completion"), ("instruction", "output"))
# A list that was shortened, as pandas and spreadsheets do to a long cell, or is too long to parse.
LIKE_MESSAGES = re.compile(r"""(?s)\s*\[\{["'](?:role|content|from)["']:.*(?:\}\]|\.\.\.\]?)\s*""")
INLINE_MEDIA = re.compile(r"<(img|audio|video)>[^<\s]+</\1>")  # in ms-swift's queries
CONTAINER = re.compile(r"[\w./-]+(:[\w.-]+|@sha256:\w+)")  # an agent's `image` is often Docker's


class Entries(NamedTuple):
    """A record's messages, each still in the form that it came in."""

    entries: list[Any]
    prompt: Sequence[Any] = ()  # what comes before them, as context
    made_of: tuple[str, ...] = ()  # the names of the fields that hold the two


def conversation_of(record: dict[str, Any], field: str, is_of_table: bool) -> Conversation:
    """Raises `BadConversation`. A table's record may hold values that JSON lacks, such as dates."""
    keys = names.known_fields(tuple(record))
    if names.BESIDE_MESSAGES.isdisjoint(keys) and _is_plain_dialogue(given := record.get(field)):
        return Conversation(given, None, {}, (), True)

    fields = usable_fields(record, keys, field, is_of_table)
    # A function of --apply has made the messages from whichever fields it wanted.
    is_made = isinstance(record, Rewritten)
    is_unusual = not names.UNUSUAL.isdisjoint(fields)
    if is_unusual and not is_made:
        _refuse_media(fields)
    if (found := _find_entries(record, field, fields, is_of_table)) is None:
        _refuse_pair(fields, field, [])
        raise _no_conversation(record, field, fields)
    if not is_unusual and len(found.prompt) < 2:  # a shortcut, like the one above
        messages = [*found.prompt, *found.entries]
        if _is_plain_dialogue(messages) and (not found.prompt or messages[0]["role"] == "user"):
            messages = [*_system_messages(messages[0], fields, is_made), *messages]
            return Conversation(messages, *_tools_and_variables(fields), (), True)

    if not (parsed := _parse_entries(found, fields)):
        return Conversation([])
    if is_unusual and not is_made:
        _refuse_pair(fields, field, [entry.message for entry in parsed])
    if "history" in fields and not _is_made_of_other_fields(record, field):
        parsed = _add_history(parsed, fields["history"])
    parsed[:0] = map(ParsedMessage, _system_messages(parsed[0].message, fields, is_made))
    return _assemble(parsed, fields, is_unusual and marks.rejects_record(fields))


def _is_plain_dialogue(given: Any) -> TypeGuard[list[Message]]:
    """Whether it is fit for a template as it is, as most are."""
    if type(given) is not list or not given:
        return False
    return all(map(is_plain, given)) and given[-1]["role"] == ASSISTANT


def usable_fields(
    record: dict[str, Any], keys: Mapping[str, str], field: str, is_of_table: bool
) -> Fields:
    fields = {name: record[key] for name, key in keys.items() if record[key] is not None}
    if "." in field and isinstance(holder := look_up(record, field.rpartition(".")[0]), dict):
        beside = names.known_fields(tuple(holder)).items()
        fields |= {name: holder[key] for name, key in beside if holder[key] is not None}
    if not is_of_table:
        return fields
    return {
        name: value if _is_plain_dialogue(value) else as_json(value)
        for name, value in fields.items()
    }


def _find_entries(
    record: dict[str, Any], field: str, fields: Fields, is_of_table: bool
) -> Entries | None:
    if field != USUAL_MESSAGES_FIELD:
        if (given := look_up(record, field)) is ABSENT:
            return None
        if given in (None, ""):
            return Entries([])
        if is_of_table and not _is_plain_dialogue(given):
            given = as_json(given)
        return _from_list(given, field, fields)
    for name in names.LISTS:
        if fields.get(name, "") != "":  # CSV has no null but ""
            # A `conversation` that is no list is metadata.
            if name != "conversation" or isinstance(parse_nested(fields[name]), list):
                return _from_list(fields[name], name, fields)
    if found := _from_question_and_answer(fields):
        return found
    is_null = names.looks_like_conversation([*record]) and "conversation" not in fields
    if is_null:
        _refuse_pair(fields, field, [])
    return Entries([]) if is_null else None


def _from_list(given: object, field: str, fields: Fields) -> Entries:
    """`given` is the value of the field that is meant to hold the messages."""
    if not isinstance(entries := parse_nested(given), list):
        raise BadConversation(
            f"field {field!r} is no list of messages, nor such a list as JSON text",
            "Name the list of messages with --messages-field.",
        )
    reply = next((name for name in names.REPLIES if fields.get(name)), None)
    if reply and entries and role_of(parse_nested(entries[-1])) == "user":
        answering = as_entries(parse_if_messages(fields[reply]), reply, ASSISTANT)
        return Entries(answering, entries, (field, reply))
    return Entries(entries, (), (field,))


def _from_question_and_answer(fields: Fields) -> Entries | None:
    if not (pair := _names_of_pair(fields)):
        return None
    question, answer = parse_if_messages(fields[pair[0]]), fields[pair[1]]
    if isinstance(question, list):
        # After a question that is text, such JSON is what the model is asked to write.
        answer = parse_if_messages(answer)
    if pair[0] == "query" and isinstance(question, str) and (tag := INLINE_MEDIA.search(question)):
        raise BadConversation(
            f"the query names a file in <{tag[1]}>, which would be lost", MEDIA_FIX
        )
    if len(fields) > 2:
        question = _add_input(question, pair, fields)
    answering = as_entries(answer, pair[1], ASSISTANT)
    if isinstance(answer, str):
        answering[0] |= {name: fields[name] for name in names.REASONINGS if fields.get(name)}
    return Entries(answering, as_entries(question, pair[0], "user"), pair)


def _names_of_pair(fields: Fields) -> tuple[str, str] | None:
    usual = [pair for pair in USUAL_PAIRS if pair[0] in fields and pair[1] in fields]
    # In a CSV file that mixes forms, the cells of the other forms are empty.
    if pair := next((pair for pair in usual if fields[pair[0]] or fields[pair[1]]), None):
        return pair
    questions = [name for name in names.QUESTIONS if name in fields]
    answers = [name for name in names.ANSWERS if name in fields]
    if not (questions and answers):
        return None
    return _choose_field(questions, fields, "question"), _choose_field(answers, fields, "answer")


def _choose_field(candidates: list[str], fields: Fields, what: str) -> str:
    first, *others = [name for name in candidates if fields[name] != ""] or candidates
    for other in others:
        if fields[other] != fields[first] and other not in names.ADDITIONS:
            raise BadConversation(f"either {first!r} or {other!r} could be the {what}", APPLY_FIX)
    return first


def _add_input(question: object, pair: tuple[str, str], fields: Fields) -> object:
    """Alpaca's `input` follows on a new line. A `prompt` for a `completion` is whole."""
    is_whole = pair == USUAL_PAIRS[0]
    for name in ("input",) if is_whole else (*names.ADDITIONS, *names.UNPLACED):
        if name == pair[0] or (addition := fields.get(name, "")) in ("", [], question):
            continue
        if isinstance(addition, bool) or addition != addition:  # a flag, or a missing cell's NaN
            continue
        if is_whole and not (isinstance(question, str) and isinstance(addition, str)):
            continue
        if isinstance(question, str) and isinstance(addition, str | int | float):
            if is_whole and str(addition) in question:
                continue
            if not is_whole and name in names.ADDITIONS:
                question = f"{question}\n{addition}" if question else str(addition)
                continue
        cause = f"it is not known where {name!r} belongs, beside {pair[0]!r} and {pair[1]!r}"
        raise BadConversation(cause, APPLY_FIX)
    return question


def parse_if_messages(value: object) -> object:
    """Any other list that a text spells is what someone said."""
    if not isinstance(value, str):
        return value
    if isinstance(found := parse_nested(value), list):
        entries = list(map(parse_nested, found))
        if all(isinstance(entry, dict) for entry in entries) and any(map(is_message, entries)):
            return entries
    elif LIKE_MESSAGES.fullmatch(value):
        raise BadConversation(
            "a list of messages is cut short, or cannot be parsed", "Write it whole, as JSON."
        )
    return value


def is_message(entry: dict[str, Any]) -> bool:
    said = ("content", "value", "tool_calls", "function_call", "function_calls", "refusal")
    is_item = entry.get("type") in ITEMS and "call_id" in entry
    return is_item or (role_of(entry) in ROLES and not entry.keys().isdisjoint(said))


def as_entries(value: object, field: str, role: str) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if isinstance(value, dict) and is_message(value):
        return [value]
    if not isinstance(value, list):
        raise BadConversation(f"field {field!r} is neither text nor a list of messages")
    return value


def _parse_entries(found: Entries, fields: Fields) -> list[ParsedMessage]:
    record_marks = {
        name: fields[name] for name in marks.MARKS.intersection(fields) if fields[name] != ""
    }
    parsed = parse_messages([*found.prompt, *found.entries], record_marks)
    if any(role_of(entry) != "user" for entry in found.prompt):
        for context in parsed[: len(parse_messages(found.prompt))]:
            context.is_trained = False
    return parsed


def _is_made_of_other_fields(record: dict[str, Any], field: str) -> bool:
    """Whether an --apply function has made the messages, and not just edited them."""
    if not isinstance(record, Rewritten):
        return False
    return all(look_up(record.as_read, name) is ABSENT for name in (field, *names.LISTS))


def _add_history(parsed: list[ParsedMessage], history: object) -> list[ParsedMessage]:
    """Its answers are trained too, as in LLaMA-Factory and ms-swift."""
    if not is_filled(history):
        return parsed
    entries = parse_nested(history)
    try:
        earlier = parse_messages(entries if isinstance(entries, list) else [history])
    except BadConversation as problem:
        cause = f"'history' is no list of earlier questions and answers ({problem})"
        raise BadConversation(cause, "Correct it, or rename it if it is something else.") from None
    start = int(parsed[0].message["role"] in INSTRUCTING)
    messages, repeated = [entry.message for entry in parsed], [entry.message for entry in earlier]
    if repeated in (messages[: len(earlier)], messages[start : start + len(earlier)]):
        return parsed
    return [*parsed[:start], *earlier, *parsed[start:]]


def _system_messages(first: Message, fields: Fields, may_differ: bool) -> list[Message]:
    """The one to put before the first message, if any."""
    found = []
    # OpenAI's Responses have `instructions` beside their `input`.
    for name in (*names.SYSTEMS, "instructions") if "input" in fields else names.SYSTEMS:
        if name not in fields or not (text := _system_prompt(fields[name], name)):
            continue
        if first["role"] not in INSTRUCTING:
            found.append(first := {"role": "system", "content": text})
        elif text.strip() not in content_of(first) and not may_differ:
            raise BadConversation(
                f"the record has two system prompts: {name!r} differs from the system message",
                "Remove one. The system message that an --apply function returns is kept.",
            )
    return found


def _system_prompt(value: object, name: str) -> str:
    """Empty for a flag or a number, such as the NaN of a missing cell."""
    if isinstance(value, str):
        parts = parse_nested(value)
        return content_of({"content": parts}) if parts and are_parts(parts) else value
    if not is_filled(value):
        return ""
    try:
        [entry] = parse_messages([{"role": "system", "content": value}])
    except (BadConversation, ValueError):
        raise BadConversation(f"{name!r} is neither text nor a list of text parts") from None
    return content_of(entry.message)


def _assemble(parsed: list[ParsedMessage], fields: Fields, is_rejected: bool) -> Conversation:
    messages = [entry.message for entry in parsed]
    untrained, parts = [], []
    for number, entry in enumerate(parsed):
        if entry.message["role"] == ASSISTANT and (is_rejected or not entry.is_trained):
            untrained.append(number)
        elif entry.untrained:
            parts += [(number, *span) for span in entry.untrained]
    tools, variables = _tools_and_variables(fields)
    are_plain = all(map(is_plain, messages))
    return Conversation(messages, tools, variables, tuple(untrained), are_plain, tuple(parts))


def _tools_and_variables(fields: Fields) -> tuple[list[dict[str, Any]] | None, dict[str, Any]]:
    if names.FOR_TEMPLATE.isdisjoint(fields):
        return None, {}
    return parse_tools(fields.get("tools"), fields.get("functions")), _parse_variables(fields)


def _parse_variables(fields: Fields) -> dict[str, Any]:
    variables = parse_nested(fields.get(names.VARIABLES)) or {}
    if not isinstance(variables, dict):
        raise BadConversation(f"{names.VARIABLES!r} is no object")
    if clashing := variables.keys() & RESERVED:
        raise BadConversation(f"{names.VARIABLES!r} cannot set {min(clashing)!r}")
    if (thinks := marks.parse_flag(fields.get("enable_thinking"))) is not None:  # verl's column
        if variables.get("enable_thinking", thinks) != thinks:
            raise BadConversation(f"'enable_thinking' differs from that in {names.VARIABLES!r}")
        variables = variables | {"enable_thinking": thinks}
    return variables


def _refuse_media(fields: Fields) -> None:
    for name in names.MEDIA:
        if name in fields and is_filled(value := fields[name]):
            if name == "image" and isinstance(value, str) and CONTAINER.fullmatch(value):
                continue
            raise BadConversation(f"the record has {name!r}, which would be lost", MEDIA_FIX)


def _refuse_pair(fields: Fields, field: str, messages: list[Message]) -> None:
    """A pair is fine where the messages are plainly one whole side of it."""
    sides = [name for name in (*names.CHOSEN, *names.REJECTED) if is_filled(fields.get(name))]
    if not sides:
        return
    if field in sides and any(message["role"] == "user" for message in messages):
        return
    if field not in sides and sides[0] in names.CHOSEN and messages:
        chosen = as_entries(parse_if_messages(fields[sides[0]]), sides[0], ASSISTANT)
        if content_of(parse_messages(chosen)[-1].message) == content_of(messages[-1]):
            return
    raise BadConversation(
        f"the record is a preference pair, with {' and '.join(map(repr, sides[:2]))}",
        "For DPO or a reward model, pass --preferences in place of --chat. To train on the better "
        "side, make its messages with an --apply function, or name a field that has all of them "
        "with --messages-field.",
    )


def _no_conversation(record: dict[str, Any], field: str, fields: Fields) -> BadConversation:
    """Says what the record is instead."""
    cause, fix = missing_field(record, field, "")
    if "segments" in record:
        cause, fix = "the record has template-free 'segments', and no roles", APPLY_FIX
    elif "completions" in record and "labels" in record:
        cause, fix = "the record has stepwise 'labels', which are for a reward model", APPLY_FIX
    elif "input_ids" in record:
        cause, fix = "the record is tokenized already", "Give the messages that it was made from."
    elif not fields.keys().isdisjoint(names.QUESTIONS):
        cause, fix = f"the record has a prompt but no answer ({cause})", APPLY_FIX
    elif isinstance(record.get("text"), str) or not fields.keys().isdisjoint(names.ANSWERS):
        cause = f"the record is plain text ({cause})"
        fix = "For pretraining text, leave out --chat."
    else:
        fix = "Name the list of messages with --messages-field, or use 'prompt' and 'completion'."
    return BadConversation(cause, fix)


def is_filled(value: object) -> bool:
    """Whether it holds some text or data, and not just a flag or a number."""
    if isinstance(value := parse_nested(value), str):
        return value.strip() not in ("", "null", "None", "nan") and marks.parse_flag(value) is None
    return not isinstance(value, int | float) and _holds_anything(value)


def _holds_anything(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_anything, value.values() if isinstance(value, dict) else value))
    return value not in (None, "")


def with_conversation(
    record: dict[str, Any], field: str, conversation: Conversation
) -> dict[str, Any]:
    """A copy of a record that holds this edit of its conversation, and none of the old text.

    The messages are in `field`. Answers that are only context become the record's `loss_mask`, and
    a mark inside a message changes where it would no longer be true, as `train_detail` may.
    """
    fields = usable_fields(record, names.known_fields(tuple(record)), field, is_of_table=True)
    found = _find_entries(record, field, fields, is_of_table=True)
    spent = _source_fields(found.made_of if found else (), fields)
    if conversation.messages and conversation.messages[-1]["role"] == "user":
        spent.update(names.REPLIES)  # it would be taken for the answer
    if conversation.tools and not parse_tools(fields.get("tools"), None):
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
        put(names.VARIABLES, dict(conversation.variables))
    holder[key] = messages = list(conversation.messages)
    answers, untrained = conversation.answers, conversation.untrained
    for number in set(answers).difference(untrained):
        spans = [part[1:] for part in conversation.untrained_parts if part[0] == number]
        messages[number] = marks.with_marks(messages[number], marks.merge_spans(spans))
    if any(marks.is_trained(messages[number]) for number in untrained):
        put("loss_mask", [int(number not in untrained) for number in answers])
    return result


def _source_fields(made_of: tuple[str, ...], fields: Fields) -> set[str]:
    """The names of all that the messages were made from, and of the marks that count them."""
    found = {*made_of, *names.SYSTEMS, "history"}
    found |= {name for name in names.MARKS if isinstance(parse_nested(fields.get(name)), list)}
    if "input" in fields:
        found.add("instructions")
    if made_of and made_of[0] in names.QUESTIONS:
        found.update(names.REASONINGS, () if made_of == USUAL_PAIRS[0] else names.ADDITIONS)
        if isinstance(fields.get("input"), str):
            found.add("input")
        said = list(map(fields.get, made_of))
        found |= {name for name in (*names.QUESTIONS, *names.ANSWERS) if fields.get(name) in said}
    return found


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
