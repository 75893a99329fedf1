"""What a record says is not to be trained. A loss mask can only train a token or leave it out."""

from collections.abc import Mapping
from itertools import chain, pairwise
from typing import Any

from textprep.chat.messages import BadConversation, Message, Span, content_of
from textprep.chat.tables import parse_nested

# On a message of another role than the assistant's, the tools that use these would train it.
FOR_ANY_ROLE = ("train", "training", "loss_mask", "loss_weight", "masked")
MARKS = frozenset((*FOR_ANY_ROLE, "weight", "loss", "loss_scale", "step_loss_mask"))
DETAILS = ("train_detail", "training_detail")
WORDS = {"true": 1, "yes": 1, "1": 1, "1.0": 1, "false": 0, "no": 0, "0": 0, "0.0": 0}


def parse_flag(value: object) -> bool | None:
    """Of a flag, which a CSV file has as text. None for any other value."""
    number = WORDS.get(value.strip().lower()) if isinstance(value, str) else value
    return bool(number) if number in (0, 1) else None


def _allows_training(name: str, value: object) -> bool:
    if (truth := parse_flag(value)) is None:
        raise BadConversation(
            f"{name!r} is {repr(value)[:40]}, but a loss mask can only train a token or not",
            "Make it 0 or 1.",
        )
    return truth != (name == "masked")


def is_trained(marked: Mapping[str, Any]) -> bool:
    """Of an answer or a part of it. One mark against it is enough."""
    verdict = True
    for name in sorted(MARKS.intersection(marked)):
        verdict &= marked[name] is None or _allows_training(name, marked[name])
    return verdict


def check_context(marked: Mapping[str, Any], role: str) -> None:
    """Of a message that is not the assistant's, or a part of it."""
    for name in FOR_ANY_ROLE:
        if marked.get(name) is not None and _allows_training(name, marked[name]):
            raise BadConversation(
                f"{name!r} asks to train on a message of the role {role!r}, and marks can only "
                "choose among the assistant's",
                "Remove that mark. To train on every message, then pass --loss all.",
            )


def parse_detail(message: Mapping[str, Any]) -> list[dict[str, Any]] | None:
    """axolotl's marks by characters."""
    name = next((name for name in DETAILS if message.get(name)), None)
    if name is None:
        return None
    detail = parse_nested(message[name])
    if not isinstance(detail, list) or not all(map(_is_span, detail)):
        raise BadConversation(f"{name!r} is no list of 'begin_offset', 'end_offset' and 'train'")
    return detail


def _is_span(entry: object) -> bool:
    match entry:
        case {"begin_offset": int(begin), "end_offset": int(end), "train": int()}:
            return 0 <= begin <= end
    return False


def untrained_by_detail(detail: list[dict[str, Any]], length: int) -> list[Span]:
    """An `end_offset` is that of the last character. What no entry covers is not trained."""
    spans, covered = [], 0
    for entry in sorted(detail, key=lambda entry: entry["begin_offset"]):
        start, end = min(entry["begin_offset"], length), min(entry["end_offset"] + 1, length)
        spans.append((covered, start))
        if not is_trained(entry):
            spans.append((start, end))
        covered = max(covered, end)
    return [*spans, (covered, length)]


def merge_spans(spans: list[Span]) -> list[Span]:
    """In order, with none that is empty or touches another."""
    found: list[Span] = []
    for start, end in sorted(spans):
        if found and start <= found[-1][1]:
            found[-1] = found[-1][0], max(end, found[-1][1])
        elif start < end:
            found.append((start, end))
    return found


def with_marks(answer: Message, untrained: list[Span]) -> Message:
    """The answer, marked so that all but these spans of its content are trained."""
    if not is_trained(answer):  # the mark was on the text alone, before a call joined it
        answer = {name: value for name, value in answer.items() if name not in MARKS}
    text, detail = content_of(answer), parse_detail(answer)
    if untrained == (merge_spans(untrained_by_detail(detail, len(text))) if detail else []):
        return answer
    edges = [0, *chain.from_iterable(untrained), len(text)]
    pieces = [
        (start, end, number % 2 == 0)
        for number, (start, end) in enumerate(pairwise(edges))
        if start < end
    ]
    if detail:
        detail = [
            {"begin_offset": at, "end_offset": end - 1, "train": on} for at, end, on in pieces
        ]
        return answer | {name: detail for name in DETAILS if name in answer}
    parts = [{"type": "text", "text": text[at:end], "train": on} for at, end, on in pieces]
    return answer | {"content": parts}


def rejects_record(fields: Mapping[str, Any]) -> bool:
    """Whether none of its answers is to be trained.

    Most of these names also serve for a category, a split or a score, which says nothing here.
    """
    if any(str(fields.get(name)).strip().lower() == "false" for name in ("label", "loss")):
        return True
    if "completion" in fields and parse_flag(fields.get("label")) is False:  # the form of KTO data
        raise BadConversation(
            f"'label' is {fields['label']!r}, which may mark a bad completion or be a category",
            "If it marks a bad one, make it false. If not, rename the field.",
        )
    flags = ("train", "weight", "loss_mask", "loss_weight", "loss_scale")
    if any(parse_flag(fields.get(name)) is False for name in flags):
        return True
    return fields.get("kto_tag", "") != "" and not _allows_training("kto_tag", fields["kto_tag"])


def marks_by_message(fields: Mapping[str, Any], roles: list[str]) -> list[dict[str, Any]]:
    """A record's list has an entry for each message, or for each answer."""
    marks: list[dict[str, Any]] = [{} for _ in roles]
    answers = [mark for mark, role in zip(marks, roles, strict=True) if role == "assistant"]
    for name in sorted(MARKS.intersection(fields)):
        if not isinstance(values := parse_nested(fields[name]), list):
            is_mark = name.startswith("loss_")
            values = [values if is_mark else None] * len(answers)
        if len(values) not in (len(marks), len(answers)):
            raise BadConversation(
                f"{name!r} has {len(values)} entries for {len(roles)} messages",
                "Give it one for each message, or one for each answer.",
            )
        for mark, value in zip(
            marks if len(values) == len(marks) else answers, values, strict=True
        ):
            mark[name] = value
    return marks
