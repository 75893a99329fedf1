"""The settings with their special tokens looked up: all that decides a sample."""

from msgspec import Struct

from textprep.config.base import flag
from textprep.config.evaluation import Kind, SampleSettings, Sampling
from textprep.errors import UsageError
from textprep.evaluation.encoding import TokenId

ID_LIMIT = 1 << 31


class SampleRule(Struct, frozen=True):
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


def sample_rule(settings: SampleSettings, token_id: TokenId) -> SampleRule:
    """A special token that the settings never use need not exist."""
    forbids_mask = settings.kind == "multiple-choice" and settings.use_multitask_encoding
    blank = "gmask_token" if settings.use_task_mask else "mask_token"
    used = dict.fromkeys([blank, "sop_token", *["mask_token"] * forbids_mask])
    ids = {name: _id_of(name, getattr(settings, name), token_id) for name in used}
    if len(set(ids.values())) < len(ids):
        raise UsageError(f"{' and '.join(map(flag, ids))} must be different tokens.")
    return SampleRule(
        **settings.section(Sampling).model_dump(),
        blank=ids[blank],
        sop=ids["sop_token"],
        forbidden=ids["mask_token"] if forbids_mask else None,
    )


def _id_of(name: str, typed: str, token_id: TokenId) -> int:
    found = int(typed) if typed.isdecimal() and len(typed) < 20 else token_id(typed)
    if found is None or found >= ID_LIMIT:
        raise UsageError(
            f"{flag(name)} {typed!r} is neither a token of the tokenizer nor an id. "
            "Name another, give its id, or add it with --add-token."
        )
    return found
