"""A record's prompt and answers, in whichever of the usual forms they come, and the way back."""

import math
import re
from itertools import chain
from typing import Any, NamedTuple

from textprep.chat import marks
from textprep.chat.conversations import (
    Fields,
    as_entries,
    conversation_of,
    is_message,
    parse_if_messages,
    usable_fields,
)
from textprep.chat.message_forms import parse_messages
from textprep.chat.messages import (
    ASSISTANT,
    BadConversation,
    Conversation,
    Message,
    Sides,
    content_of,
    is_plain,
)
from textprep.chat.tables import parse_nested
from textprep.readers import fields as names
from textprep.readers.documents import missing_field

LABELS, MARGINS = ("label", "kto_tag"), ("margin", "Margin", "MARGIN")
# What is read into any prompt, and what into a question alone. Media are there to be refused.
BESIDE_PROMPT = (*names.SYSTEMS, "history", *sorted(names.FOR_TEMPLATE), *names.MEDIA)
ONE_PROMPT_FIX = "Let an --apply function return the whole 'prompt', and None for the other field."
TRL_COLUMNS = ("prompt", "chosen", "rejected", "completion", "messages")
BESIDE_QUESTION = (*names.ADDITIONS, *names.BESIDE_QUESTION)
# Anthropic's HH data has a whole dialogue in one string.
SPEAKER = re.compile(r"(?:\A\s*|\r?\n\r?\n)(Human|Assistant):")


class Prompt(NamedTuple):
    given: str | list[Message]
    made_of: tuple[str, ...] = ()


def preference_of(record: dict[str, Any], is_of_table: bool, plain_strings: bool) -> Conversation:
    """It has `sides`. Raises `BadConversation`."""
    keys = names.known_fields(tuple(record))
    fields = usable_fields(record, keys, "", is_of_table)
    fields = {name: value for name, value in fields.items() if value not in ("", [])}
    fields, nested = _with_nested_input(fields)
    answers, label = _find_answers(fields, keys)
    given = _parse_answers(answers, fields)
    prompt = _find_prompt(fields, wants_answer=bool(given))
    is_blank = not prompt and not keys.keys().isdisjoint((*names.QUESTIONS, *names.LISTS))
    if not (prompt or is_blank or len(given) == 2):
        fix = "Use 'prompt', with 'chosen' and 'rejected' or with 'completion' and 'label'."
        raise BadConversation(*missing_field(record, "prompt", fix)[:2])

    strings = [side for side in given if isinstance(side, str)]
    is_text = len(strings) == len(given) and (not prompt or isinstance(prompt.given, str))
    if is_text and not plain_strings:  # unless no one could tell who says what
        is_text = not (prompt or is_blank or any(map(_parse_dialogue, strings)))
    is_implicit = is_text and not prompt and len(given) == 2
    if is_blank and not (is_implicit or any(map(_is_whole, map(_as_messages, given)))):
        return Conversation([])
    if is_implicit and not plain_strings:
        _refuse_unknown_prompt(record, strings)
    context, sides = (
        _as_text(prompt, strings, fields) if is_text else _as_chat(prompt, given, fields)
    )
    if context.messages and not (is_implicit or context.text().strip()):
        return Conversation([])

    spent = {*answers, *nested, *(prompt.made_of if prompt else ()), *BESIDE_PROMPT}
    spent |= {*LABELS} if label is not None else set()
    spent -= set() if context.tools else {"functions"}
    made_of = tuple(key for name, key in keys.items() if name in spent)
    margin = None
    for key in record if len(sides) == 2 else ():
        if key in MARGINS:
            margin, made_of = _parse_margin(record[key]), (*made_of, key)
    messages = list(chain(context.messages, *sides))
    return Conversation(
        messages,
        context.tools,
        context.variables,
        is_plain=all(map(is_plain, messages)),
        sides=Sides(tuple(map(len, sides)), label, margin, is_text, made_of, is_implicit),
    ).cut()


def _refuse_unknown_prompt(record: dict[str, Any], sides: list[str]) -> None:
    for key, value in record.items():
        is_text = isinstance(value, str) and len(value.split(maxsplit=2)) > 2
        if is_text and not any(value.strip() in side for side in sides):
            raise BadConversation(
                f"the record has no 'prompt', and {key!r} may be meant as that",
                "Name it so, as with --apply. If each side holds the prompt, pass --plain-strings.",
            )


def _with_nested_input(fields: Fields) -> tuple[Fields, tuple[str, ...]]:
    """OpenAI has the messages and the tools within `input`."""
    inner = parse_nested(fields.get("input")) if "preferred_output" in fields else None
    if not isinstance(inner, dict) or "messages" not in inner:
        return fields, ()
    others = {name: value for name, value in fields.items() if name != "input"}
    return others | {name: inner[name] for name in ("messages", "tools") if name in inner}, (
        "input",
    )


def _find_answers(fields: Fields, keys: Any) -> tuple[list[str], bool | None]:
    """The names of the fields that hold the sides, and the label of a single one."""

    def first_of(candidates: tuple[str, ...], among: Any) -> str | None:
        return next((name for name in candidates if name in among), None)

    listed, answer = first_of(names.LISTS, fields), first_of(names.ANSWERS, fields)
    # In a table that mixes kinds, the cells of the others are empty.
    has_label = not fields.keys().isdisjoint(LABELS) and bool(answer or listed)
    among = fields if has_label else keys
    if first_of((*names.CHOSEN, *names.REJECTED), among):
        chosen, rejected = (
            first_of(side, fields) or first_of(side, keys)
            for side in (names.CHOSEN, names.REJECTED)
        )
        if rejected != "rejected":  # ms-swift has the better answer where a chat has its answer
            chosen = chosen or listed or answer
        if not (chosen and rejected):
            lacking = "rejected" if chosen else "chosen"
            cause = f"the record has {chosen or rejected!r}, but no {lacking!r}"
            raise BadConversation(cause, "Give a pair both sides.")
        return [chosen, rejected], None
    if "instruction" in fields and _are_two(fields.get("output")):
        return ["output", "output"], None

    # Beside a prompt alone, a `label` or an `answer` is often what a reward function needs.
    mark, reply = first_of(LABELS, fields), first_of(names.REPLIES, fields)
    label = marks.parse_flag(fields.get(mark or ""))
    is_flag = mark == "kto_tag" or str(fields.get(mark or "")).lower() in ("true", "false")
    if label is not None:
        whole = listed if listed and _ends_with_answer(fields[listed]) else None
        if side := reply or (answer if is_flag else None) or whole or first_of(names.REPLIES, keys):
            return [side], label
    if "completion" in fields or mark == "kto_tag" or (mark and reply):
        cause = f"{mark!r} is {repr(fields[mark])[:40]}" if mark else "a completion has no 'label'"
        fix = "Give it a label that is true for a good answer, and false for a bad one."
        raise BadConversation(
            cause, f"{fix} To train on it, pass --chat in place of --preferences."
        )
    return [], None


def _ends_with_answer(listed: object) -> bool:
    entries = parse_nested(listed)
    return (
        not (isinstance(entries, list) and entries)
        or _parse_entries(entries)[-1]["role"] == ASSISTANT
    )


def _are_two(value: object) -> bool:
    """LLaMA-Factory's older form has the better and the worse answer in one list."""
    return isinstance(value, list) and list(map(type, value)) == [str, str]


def _parse_answers(answers: list[str], fields: Fields) -> list[str | list[Message]]:
    given = [fields.get(name, "") for name in answers]
    if answers == ["output", "output"]:
        return list(given[0])
    # One answer that spells messages may be just what the model was asked to write.
    parsed = [_parse_if_spelled(side) for side in given]
    has_messages = not isinstance(parse_if_messages(fields.get("prompt", [])), str)
    if has_messages or (len(given) == 2 and not any(isinstance(p, str) and p for p in parsed)):
        given = parsed
    return [
        side if isinstance(side, str) else _parse_side(side, name)
        for name, side in zip(answers, given, strict=True)
    ]


def _parse_if_spelled(value: object) -> object:
    if isinstance(value, str) and value.startswith("{"):
        found = parse_nested(value)
        return found if isinstance(found, dict) and is_message(found) else value
    return parse_if_messages(value)


def _parse_side(value: object, name: str) -> list[Message]:
    parsed = parse_messages(as_entries(value, name, ASSISTANT))
    if parsed and (parsed[-1].untrained or not parsed[-1].is_trained):
        cause = f"{name!r} is marked as not to be trained, but a trainer takes all of a side"
        raise BadConversation(cause, "Remove the mark.")
    return [entry.message for entry in parsed]


def _find_prompt(fields: Fields, wants_answer: bool) -> Prompt | None:
    """Of several, the one that has roles. A list that it gives may still end with an answer."""
    if isinstance(listed := parse_if_messages(fields.get("prompt")), list | dict):
        return Prompt(_parse_entries(as_entries(listed, "prompt", "user")), ("prompt",))
    questions = [name for name in names.QUESTIONS if name in fields]
    for name in names.LISTS:
        if isinstance(listed := parse_nested(fields.get(name)), list) and listed:
            messages = _parse_entries(listed)
            if wants_answer or not questions or messages[-1]["role"] != ASSISTANT:
                return Prompt(messages, (name,))
    if not questions:
        return None
    # As for `--chat`, with a stand-in for the answer.
    used = ("prompt", "input") if "prompt" in fields else (*questions, *BESIDE_QUESTION)
    asked = {name: fields[name] for name in used if name in fields}
    answer = "completion" if "prompt" in fields else "output"
    try:
        *messages, _ = conversation_of(asked | {answer: "-"}, "messages", False).messages
    except BadConversation as problem:
        cause = problem.cause.removesuffix(f" and {answer!r}")
        raise BadConversation(cause, ONE_PROMPT_FIX) from None
    if not isinstance(asked.get("input", ""), str) and "prompt" in fields:  # such as tests
        del asked["input"]
    is_string = len(messages) == 1 and messages[0]["role"] == "user" and is_plain(messages[0])
    return Prompt(messages[0]["content"] if is_string else messages, tuple(asked))


def _parse_entries(entries: list[Any]) -> list[Message]:
    return [entry.message for entry in parse_messages(entries)]


def _parse_dialogue(text: str) -> list[Message] | None:
    if not (start := SPEAKER.match(text)) or start[1] != "Human":
        return None
    _, *parts = SPEAKER.split(text)
    if "Assistant" not in parts[::2]:
        return None
    return [
        {"role": "user" if speaker == "Human" else ASSISTANT, "content": said.strip()}
        for speaker, said in zip(parts[::2], parts[1::2], strict=True)
    ]


def _as_messages(side: str | list[Message]) -> list[Message]:
    if not isinstance(side, str):
        return side
    return _parse_dialogue(side) or _as_answer(side)


def _as_answer(text: str) -> list[Message]:
    return [{"role": ASSISTANT, "content": text}]


def _is_whole(side: list[Message]) -> bool:
    return any(message["role"] == "user" for message in side[:2]) and side[0]["role"] != ASSISTANT


def _as_text(
    prompt: Prompt | None, sides: list[str], fields: Fields
) -> tuple[Conversation, list[list[Message]]]:
    if other := next((name for name in BESIDE_PROMPT if parse_nested(fields.get(name))), None):
        cause = f"a plain string has no place for {other!r}"
        raise BadConversation(cause, "Give messages, for a tokenizer that has a chat template.")
    answers = list(map(_as_answer, sides))
    return Conversation([{"role": "user", "content": prompt.given if prompt else ""}]), answers


def _as_chat(
    prompt: Prompt | None, given: list[str | list[Message]], fields: Fields
) -> tuple[Conversation, list[list[Message]]]:
    sides = list(map(_as_messages, given))
    if prompt and len(sides) == 2 and not all(map(_is_whole, sides)):  # one has written a dialogue
        sides = [_as_answer(side) if isinstance(side, str) else side for side in given]
    if prompt is None or any(map(_is_whole, sides)):
        messages, sides = _take_prompt(sides, are_all_whole=prompt is None)
        _check_prompt_is_in(messages, prompt)
    elif not isinstance(prompt.given, str):
        messages = _without_answer(prompt, sides)
    elif dialogue := _parse_dialogue(prompt.given):  # it ends with the assistant's name
        messages = dialogue if dialogue[-1]["content"] else dialogue[:-1]
        sides = [_as_messages(side.strip() if isinstance(side, str) else side) for side in given]
    else:
        messages = [{"role": "user", "content": prompt.given}]
    if all(sides) and (roles := {side[0]["role"] for side in sides} - {ASSISTANT}):
        raise BadConversation(
            f"a side starts with a message of the role {min(roles)!r}, and not with an answer",
            "Give both sides the same prompt.",
        )
    if all(sides) and not messages:
        raise BadConversation("the record has answers, but no prompt", "Add a 'prompt'.")
    if prompt and "prompt" in fields and "prompt" not in prompt.made_of:
        _check_prompt_is_in(messages, Prompt(fields["prompt"], ("prompt",)))
    beside = {name: fields[name] for name in BESIDE_PROMPT if name in fields}
    if not (beside and messages):
        return Conversation(messages), sides
    return conversation_of(beside | {"messages": messages}, "messages", False), sides


def _take_prompt(
    sides: list[list[Message]], are_all_whole: bool
) -> tuple[list[Message], list[list[Message]]]:
    """From whole conversations. As in TRL, it is the messages that both start with."""
    are_whole = [bool(side) and (are_all_whole or _is_whole(side)) for side in sides]
    whole = [side for side, is_whole in zip(sides, are_whole, strict=True) if is_whole]
    if not whole:
        return [], sides
    first, last = whole[0], whole[-1]
    count = next((n for n, (a, b) in enumerate(zip(first, last, strict=False)) if a != b), None)
    if count is None:
        count = min(len(first), len(last))
        count -= first == last and first[-1]["role"] == ASSISTANT
    answers = [side[count * is_whole :] for side, is_whole in zip(sides, are_whole, strict=True)]
    return first[:count], answers


def _without_answer(prompt: Prompt, sides: list[list[Message]]) -> list[Message]:
    """Some datasets keep the whole chosen conversation beside the two answers."""
    messages = list(prompt.given) if isinstance(prompt.given, list) else []
    if not messages or messages[-1]["role"] != ASSISTANT:
        return messages
    if any(side and content_of(side[-1]) == content_of(messages[-1]) for side in sides):
        return messages[:-1]
    cause = f"{prompt.made_of[0]!r} ends with an answer, so it is no prompt"
    raise BadConversation(cause, "Remove that, or pass --chat in place of --preferences.")


def _check_prompt_is_in(messages: list[Message], prompt: Prompt | None) -> None:
    """One beside whole conversations only repeats them. Otherwise it would be lost."""
    if not (prompt and messages) or prompt.given in (messages, messages[0].get("content")):
        return
    given, name = prompt.given, prompt.made_of[0]
    said = _parse_dialogue(given) if isinstance(given, str) else None
    said = said or _parse_entries(as_entries(given, name, "user"))
    known = " ".join(" ".join(map(content_of, messages)).split())
    for message in said[:-1] if said[-1]["role"] == ASSISTANT else said:
        if " ".join(content_of(message).split()) not in known:
            cause = f"{name!r} differs from the prompt in the conversations"
            raise BadConversation(cause, ONE_PROMPT_FIX)


def asked_in(record: Conversation) -> str:
    """The prompt's words, by which it has its split. Never the first words of the answers."""
    assert record.sides
    prompt = record.split()[0]
    if record.sides.is_text and (dialogue := _parse_dialogue(prompt[0]["content"])):
        prompt = dialogue[:-1] if dialogue[-1]["role"] == ASSISTANT else dialogue
    return " ".join(record.text_of(prompt).split())


def _parse_margin(value: Any) -> float | None:
    try:
        margin = math.nan if value in (None, "") else float(value)
    except (TypeError, ValueError, OverflowError):
        margin = math.inf
    if math.isinf(margin):
        raise BadConversation(f"'margin' is {repr(value)[:40]}, and no number")
    return None if math.isnan(margin) else margin


def with_preference(
    record: dict[str, Any], preference: Conversation, cuts_prompt: bool
) -> dict[str, Any]:
    """A copy of the record with TRL's columns, in place of those that they were read from."""
    sides = preference.sides
    assert sides
    columns: dict[str, Any] = dict(zip(("prompt", *sides.names), preference.split(), strict=True))
    if sides.is_text:
        columns = {name: messages[0]["content"] for name, messages in columns.items()}
        if sides.is_implicit and not cuts_prompt:  # so that it is read back as it was
            start = columns.pop("prompt")
            columns = {name: start + side for name, side in columns.items()}
    optional = {
        "label": sides.label,
        "margin": sides.margin,
        "tools": preference.tools,
        names.VARIABLES: dict(preference.variables) or None,
    }
    columns |= {name: value for name, value in optional.items() if value is not None}
    for key, value in record.items():
        # TRL tells a record's form by any one of its columns, even one that it does not train on.
        is_misleading = key in TRL_COLUMNS and not (value and isinstance(value, list))
        if key not in (*sides.made_of, *columns) and not (
            is_misleading and value in (None, "", [])
        ):
            columns[f"other_{key}" if is_misleading else key] = value
    return columns
