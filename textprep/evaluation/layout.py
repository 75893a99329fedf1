"""Items to rows. A row is a sample with a few numbers in place of its attention mask."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from textprep.arrays import Array, offsets_of
from textprep.config.base import flag
from textprep.config.evaluation import Kind, SampleLayoutSettings, SampleSettings
from textprep.dataset.ledger import Ledger
from textprep.errors import UsageError

Row: TypeAlias = dict[str, Any]

TokenId: TypeAlias = Callable[[str], int | None]

ID_LIMIT = 1 << 31


class SampleRule(Struct, frozen=True):
    """The settings with their special tokens looked up: all that decides a sample."""

    kind: Kind
    max_seq_length: int
    max_gen_length: int
    generation_length: int
    use_task_mask: bool
    use_multitask_encoding: bool
    unidirectional: bool
    blank: int
    sop: int
    forbidden: int | None  # may not be in a kept context
    is_single_token: bool | None = None  # for multiple choice, once every file has been read


def make_sample_rule(settings: SampleSettings, token_id: TokenId) -> SampleRule:
    """A special token that the settings never use need not exist."""
    forbids_mask = settings.kind == "multiple-choice" and settings.use_multitask_encoding
    blank = "gmask_token" if settings.use_task_mask else "mask_token"
    used = dict.fromkeys([blank, "sop_token", *["mask_token"] * forbids_mask])
    ids = {name: _find_id(name, getattr(settings, name), token_id) for name in used}
    if len(set(ids.values())) < len(ids):
        raise UsageError(f"{' and '.join(map(flag, ids))} must be different tokens.")
    return SampleRule(
        **settings.section(SampleLayoutSettings).model_dump(),
        blank=ids[blank],
        sop=ids["sop_token"],
        forbidden=ids["mask_token"] if forbids_mask else None,
    )


def _find_id(name: str, typed: str, token_id: TokenId) -> int:
    found = int(typed) if typed.isdecimal() and len(typed) < 20 else token_id(typed)
    if found is None or found >= ID_LIMIT:
        raise UsageError(
            f"{flag(name)} {typed!r} is neither a token of the tokenizer nor an id. "
            "Name another, give its id, or add it with --add-token."
        )
    return found


class Item(NamedTuple):
    """One record, as ids."""

    context: Array  # or a whole document
    answers: list[Array]  # targets or choices
    label: str | None = None  # as JSON
    words: int | None = None

    @property
    def is_single_token(self) -> bool:
        return all(len(answer) == 1 for answer in self.answers)


class BadField(Exception):
    def __init__(self, field: str, cause: str, fix: str = "Correct the record.") -> None:
        self.field, self.cause, self.fix = field, cause, fix


def count_samples(item: Item, rule: SampleRule) -> int:
    if rule.kind != "language-model":
        return 1
    beyond_first = max(len(item.context) - (rule.max_seq_length - 1), 0)
    return 1 + -(-beyond_first // rule.generation_length) if len(item.context) else 0


def make_row(item: Item, number: int, rule: SampleRule, ledger: Ledger) -> Row:
    """The item's sample of that number. `ledger` learns what was added, repeated and cut."""
    if rule.kind == "language-model":
        return _window_row(item.context, number, rule, ledger)
    return (_generation_row if rule.kind == "generation" else _multiple_choice_row)(
        item, rule, ledger
    )


def check_item(item: Item, rule: SampleRule) -> bool:
    """Raises `BadField` if it makes no sample. False if that hangs on `is_single_token`."""
    if rule.kind == "language-model":
        return True
    rules, problems = [rule], []
    if rule.kind == "multiple-choice" and rule.is_single_token is None and item.is_single_token:
        rules = [replace(rule, is_single_token=single) for single in (True, False)]
    for possible in rules:
        try:
            make_row(item, 0, possible, Ledger())
        except BadField as problem:
            problems.append(problem)
    if len(problems) == len(rules):
        raise problems[0]
    return not problems


def _join(parts: Iterable[Any]) -> Array:
    return np.concatenate([np.asarray(part, np.int64) for part in parts])


def _truncate(context: Array, room: int, blank: int, ledger: Ledger) -> tuple[Array, int | None]:
    """What is kept, and the index of its blank."""
    start, blanks = max(len(context) - room, 0), np.flatnonzero(context == blank)
    if len(blanks):
        if not room:
            raise BadField("inputs", "has a blank, and no room for it", "Raise --max-seq-length.")
        start = min(start, int(blanks[0]))
    ledger.drop("truncated", tokens=max(len(context) - room, 0))
    return context[start : start + room], int(blanks[0]) - start if len(blanks) else None


def _generation_row(item: Item, rule: SampleRule, ledger: Ledger) -> Row:
    room = rule.max_seq_length - rule.max_gen_length - 2
    context, blank_at = _truncate(item.context, room, rule.blank, ledger)
    if blank_at is not None and rule.use_task_mask:
        raise BadField("inputs", "has a blank, which --use-task-mask adds itself", "Remove it.")
    added = [rule.blank, rule.sop] if blank_at is None else [rule.sop]
    ledger.tokens.added += len(added)
    token = _join([added, context] if rule.unidirectional else [context, added])
    positions = np.arange(len(token) + rule.max_gen_length)
    if not rule.use_task_mask:
        positions[len(token) - 1 :] = len(context) if blank_at is None else blank_at
    return {
        "token": token,
        "position_id": positions[: len(token)],
        "target_position_id": positions[len(token) :],
        "targets": [target.tolist() for target in item.answers],
        "prefix_length": 0 if rule.unidirectional else len(token) - 1,
    }


def _room_beside_choices(item: Item, blocks: list[Array], rule: SampleRule) -> int:
    length, filled = rule.max_seq_length, sum(map(len, blocks))
    if not blocks or not all(map(len, item.answers)):
        raise BadField("choices", "has an empty choice" if blocks else "has no choices")
    reserved = 1 if item.is_single_token else filled
    # In a mixed dataset, one-token choices fill more than is reserved for them.
    free = length - filled - (rule.blank not in item.context)
    if reserved >= length or free < 0:
        cause = f"needs {filled:,} of a sample's {length:,} tokens, which leaves none for the blank"
        raise BadField("choices", cause, "Raise --max-seq-length.")
    return min(max(length - reserved - 2, 0), free)


def _multiple_choice_row(item: Item, rule: SampleRule, ledger: Ledger) -> Row:
    shown = item.answers[:1] if rule.is_single_token else item.answers
    blocks = [_join([[rule.sop], choice[:-1]]) for choice in shown]
    room = _room_beside_choices(item, blocks, rule)
    prefix, blank_at = _truncate(item.context, room, rule.blank, ledger)
    if rule.forbidden is not None and rule.forbidden in prefix:
        raise BadField("inputs", "has a mask, which --use-multitask-encoding forbids", "Remove it.")
    if blank_at is None:
        prefix, blank_at = _join([prefix, [rule.blank]]), len(prefix)
        ledger.tokens.added += 1
    ledger.tokens.added += len(blocks)
    ledger.tokens.repeated += sum(len(choice) - 1 for choice in shown)
    first = len(prefix) if rule.use_task_mask else blank_at
    step = int(rule.use_task_mask or rule.use_multitask_encoding)
    positions = [first + step * np.arange(len(block)) for block in blocks]
    return {
        "token": _join([prefix, *blocks]),
        "position_id": _join([np.arange(len(prefix)), *positions]),
        "choices": [choice.tolist() for choice in item.answers],
        "label": item.label,
        "block_starts": len(prefix) + offsets_of(list(map(len, blocks)))[:-1],
        "prefix_length": len(prefix),
    }


def _window_row(document: Array, number: int, rule: SampleRule, ledger: Ledger) -> Row:
    width, stride = rule.max_seq_length - 1, rule.generation_length
    window = document[number * stride : number * stride + width]
    covered = width - stride if number else 0
    prompt, body = np.split(window, [0 if rule.unidirectional else covered])
    ledger.tokens.added += 1
    ledger.tokens.repeated += covered
    return {
        "tokens": _join([prompt, [rule.blank, rule.sop], body[:-1]]),
        "targets": _join([prompt, [rule.blank], body]),
        "unscored": covered + 1,
        "prefix_length": len(prompt) + 1,
    }
