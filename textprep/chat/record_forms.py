"""Which of a record's fields hold its messages, and the records that are no conversation."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from textprep.chat.marks import truth_of
from textprep.chat.messages import (
    ASSISTANT,
    INSTRUCTING,
    ROLES,
    BadConversation,
    Message,
    are_parts,
    content_of,
)
from textprep.chat.nested_text import nested
from textprep.chat.turns import ITEMS, MEDIA_FIX, Turn, role_of, turns_of
from textprep.readers import chat_fields as names
from textprep.readers.documents import missing_field

Fields: TypeAlias = dict[str, Any]  # those of a record that are known and not null, by usual name

APPLY_FIX = "Make the list of messages with an --apply function."
# Where these two are there, other questions and answers beside them are metadata.
USUAL_PAIRS = (("prompt", "completion"), ("instruction", "output"))
# A list that was shortened, as pandas and spreadsheets do to a long cell, or is too long to parse.
LIKE_MESSAGES = re.compile(r"""(?s)\s*\[\{["'](?:role|content|from)["']:.*(?:\}\]|\.\.\.\]?)\s*""")
INLINE_MEDIA = re.compile(r"<(img|audio|video)>[^<\s]+</\1>")  # in ms-swift's queries
CONTAINER = re.compile(r"[\w./-]+(:[\w.-]+|@sha256:\w+)")  # an agent's `image` is often Docker's


class Listed(NamedTuple):
    entries: list[Any]
    prompt: Sequence[Any] = ()  # what comes before them, as context
    made_of: tuple[str, ...] = ()  # the names of the fields that hold the two


def is_filled(value: object) -> bool:
    """Whether it holds some text or data, and not just a flag or a number."""
    if isinstance(value := nested(value), str):
        return value.strip() not in ("", "null", "None", "nan") and truth_of(value) is None
    return not isinstance(value, int | float) and _holds_anything(value)


def _holds_anything(value: object) -> bool:
    if isinstance(value, dict | list):
        return any(map(_holds_anything, value.values() if isinstance(value, dict) else value))
    return value not in (None, "")


def check_for_media(fields: Fields) -> None:
    for name in names.MEDIA:
        if name in fields and is_filled(value := fields[name]):
            if name == "image" and isinstance(value, str) and CONTAINER.fullmatch(value):
                continue
            raise BadConversation(f"the record has {name!r}, which would be lost", MEDIA_FIX)


def check_for_pair(fields: Fields, field: str, messages: list[Message]) -> None:
    """A pair is fine where the messages are plainly one whole side of it."""
    sides = [name for name in (*names.CHOSEN, *names.REJECTED) if is_filled(fields.get(name))]
    if not sides:
        return
    if field in sides and any(message["role"] == "user" for message in messages):
        return
    if field not in sides and sides[0] in names.CHOSEN and messages:
        chosen = _as_entries(_listed_if_messages(fields[sides[0]]), sides[0], ASSISTANT)
        if content_of(turns_of(chosen)[-1].message) == content_of(messages[-1]):
            return
    raise BadConversation(
        f"the record is a preference pair, with {' and '.join(map(repr, sides[:2]))}",
        "To train on the better side, make its messages with an --apply function, or name a field "
        "that has all of them with --messages-field.",
    )


def listed_in(given: object, field: str, fields: Fields) -> Listed:
    """`given` is the value of the field that is meant to hold the messages."""
    if not isinstance(entries := nested(given), list):
        raise BadConversation(
            f"field {field!r} is no list of messages, nor such a list as JSON text",
            "Name the list of messages with --messages-field.",
        )
    reply = next((name for name in names.REPLIES if fields.get(name)), None)
    if reply and entries and role_of(nested(entries[-1])) == "user":
        answering = _as_entries(_listed_if_messages(fields[reply]), reply, ASSISTANT)
        return Listed(answering, entries, (field, reply))
    return Listed(entries, (), (field,))


def question_and_answer(fields: Fields) -> Listed | None:
    if not (pair := _names_of_pair(fields)):
        return None
    question, answer = _listed_if_messages(fields[pair[0]]), fields[pair[1]]
    if isinstance(question, list):
        # After a question that is text, such JSON is what the model is asked to write.
        answer = _listed_if_messages(answer)
    if pair[0] == "query" and isinstance(question, str) and (tag := INLINE_MEDIA.search(question)):
        raise BadConversation(
            f"the query names a file in <{tag[1]}>, which would be lost", MEDIA_FIX
        )
    if len(fields) > 2:
        question = _with_additions(question, pair, fields)
    answering = _as_entries(answer, pair[1], ASSISTANT)
    if isinstance(answer, str):
        answering[0] |= {name: fields[name] for name in names.REASONINGS if fields.get(name)}
    return Listed(answering, _as_entries(question, pair[0], "user"), pair)


def source_fields(listed: Listed, fields: Fields) -> set[str]:
    """The names of all that the messages were made from, and of the marks that count them."""
    found = {*listed.made_of, *names.SYSTEMS, "history"}
    if "input" in fields:
        found.add("instructions")
    if listed.made_of and listed.made_of[0] in names.QUESTIONS:
        is_whole = listed.made_of == USUAL_PAIRS[0]
        found.update(names.REASONINGS, () if is_whole else names.ADDITIONS)
        if isinstance(fields.get("input"), str):
            found.add("input")
        said = list(map(fields.get, listed.made_of))
        found.update(
            name for name in (*names.QUESTIONS, *names.ANSWERS) if fields.get(name) in said
        )
    return found | {name for name in names.MARKS if isinstance(nested(fields.get(name)), list)}


def _names_of_pair(fields: Fields) -> tuple[str, str] | None:
    usual = [pair for pair in USUAL_PAIRS if pair[0] in fields and pair[1] in fields]
    # In a CSV file that mixes forms, the cells of the other forms are empty.
    if pair := next((pair for pair in usual if fields[pair[0]] or fields[pair[1]]), None):
        return pair
    questions = [name for name in names.QUESTIONS if name in fields]
    answers = [name for name in names.ANSWERS if name in fields]
    if not (questions and answers):
        return None
    return _only(questions, fields, "question"), _only(answers, fields, "answer")


def _only(candidates: list[str], fields: Fields, what: str) -> str:
    first, *others = [name for name in candidates if fields[name] != ""] or candidates
    for other in others:
        if fields[other] != fields[first] and other not in names.ADDITIONS:
            raise BadConversation(f"either {first!r} or {other!r} could be the {what}", APPLY_FIX)
    return first


def _with_additions(question: object, pair: tuple[str, str], fields: Fields) -> object:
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


def _listed_if_messages(value: object) -> object:
    """Any other list that a text spells is what someone said."""
    if not isinstance(value, str):
        return value
    if isinstance(listed := nested(value), list):
        entries = list(map(nested, listed))
        if all(isinstance(entry, dict) for entry in entries) and any(map(_is_message, entries)):
            return entries
    elif LIKE_MESSAGES.fullmatch(value):
        raise BadConversation(
            "a list of messages is cut short, or cannot be parsed", "Write it whole, as JSON."
        )
    return value


def _is_message(entry: dict[str, Any]) -> bool:
    said = ("content", "value", "tool_calls", "function_call", "function_calls", "refusal")
    is_item = entry.get("type") in ITEMS and "call_id" in entry
    return is_item or (role_of(entry) in ROLES and not entry.keys().isdisjoint(said))


def _as_entries(value: object, field: str, role: str) -> list[Any]:
    if isinstance(value, str):
        return [{"role": role, "content": value}]
    if isinstance(value, dict) and _is_message(value):
        return [value]
    if not isinstance(value, list):
        raise BadConversation(f"field {field!r} is neither text nor a list of messages")
    return value


def no_conversation(record: dict[str, Any], field: str, fields: Fields) -> BadConversation:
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
        cause, fix = (
            f"the record is plain text ({cause})",
            "For pretraining text, leave out --chat.",
        )
    else:
        fix = "Name the list of messages with --messages-field, or use 'prompt' and 'completion'."
    return BadConversation(cause, fix)


def with_history(turns: list[Turn], history: object) -> list[Turn]:
    """Its answers are trained too, as in LLaMA-Factory and ms-swift."""
    if not is_filled(history):
        return turns
    try:
        earlier = turns_of(entries if isinstance(entries := nested(history), list) else [history])
    except BadConversation as problem:
        cause = f"'history' is no list of earlier questions and answers ({problem})"
        raise BadConversation(cause, "Correct it, or rename it if it is something else.") from None
    start = int(turns[0].message["role"] in INSTRUCTING)
    for repeated in (turns, turns[start:]):
        if [turn.message for turn in repeated[: len(earlier)]] == [
            turn.message for turn in earlier
        ]:
            return turns
    return [*turns[:start], *earlier, *turns[start:]]


def system_prompt(value: object, name: str) -> str:
    """Empty for a flag or a number, such as the NaN of a missing cell."""
    if isinstance(value, str):
        parts = nested(value)
        return content_of({"content": parts}) if parts and are_parts(parts) else value
    if not is_filled(value):
        return ""
    try:
        [turn] = turns_of([{"role": "system", "content": value}])
    except (BadConversation, ValueError):
        raise BadConversation(f"{name!r} is neither text nor a list of text parts") from None
    return content_of(turn.message)
