"""The ids with a role: those that start, end, pad and mask, and those of a paragraph break."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from textprep.config.sections import FramingSettings
from textprep.errors import UsageError
from textprep.tokenizers.base import CannotEncode, Tokenizer

ENDS_IN_BLANK_LINE = re.compile(rb"\n[ \t\r]*\n\Z")


class SpecialIds(NamedTuple):
    bos: int | None  # None where none is added
    eos: int | None
    pad: int | None


def find_special_ids(
    tokenizer: Tokenizer,
    settings: FramingSettings,
    needs_padding: bool,
    separator_first: bool = False,
) -> SpecialIds:
    """With `separator_first`, the start token only separates, and an end token can do that."""

    def find(role: str, named: str | None) -> int | None:
        if named is not None:
            return find_token_id(tokenizer, named, f"--{role}-token")
        only = list(tokenizer.special_tokens.values())
        return tokenizer.roles.get(role, only[0] if len(only) == 1 else None)

    bos, eos = find("bos", settings.bos_token), find("eos", settings.eos_token)
    has_start = adds_start(tokenizer, settings)
    if has_start and settings.bos_token is None and not separator_first:
        bos = tokenizer.start_ids[0] if len(tokenizer.start_ids) == 1 else bos
    if separator_first and not settings.eos and settings.bos_token is None:
        if bos is None or settings.eos_token is not None:
            bos = eos
    if eos is None and (settings.eos or (separator_first and has_start and bos is None)):
        _ask_among_candidates(tokenizer)
    for role, wanted, found in (("bos", has_start, bos), ("eos", settings.eos, eos)):
        if wanted and found is None:
            message = (
                f"The tokenizer does not say which token is its {role}. Name one with "
                f"--{role}-token, or pass --no-{role}. {_list_special(tokenizer)}"
            )
            raise UsageError(" ".join([message, *tokenizer.warnings]))  # they may say why
    pad = tokenizer.roles.get("pad", eos) if settings.pad_id is None else settings.pad_id
    if settings.pad_token is not None:
        pad = find_token_id(tokenizer, settings.pad_token, "--pad-token")
    if needs_padding and pad is None:
        raise UsageError("The tokenizer has no pad or end token to fill rows with. Give --pad-id.")
    return SpecialIds(
        bos if has_start else None, eos if settings.eos else None, pad if needs_padding else None
    )


def adds_start(tokenizer: Tokenizer, settings: FramingSettings) -> bool:
    return tokenizer.added_start is not None if settings.bos is None else settings.bos


def _ask_among_candidates(tokenizer: Tokenizer) -> None:
    spelled = {id_: tokenizer.token_bytes(id_) for id_ in tokenizer.end_candidates}
    listed = [f"{text.decode(errors='replace')!r} ({id_})" for id_, text in spelled.items() if text]
    if listed:
        raise UsageError(
            "The tokenizer does not say which token ends a document. Its model's eos_token_id "
            f"lists {', '.join(listed)}. Name one with --eos-token."
        )


def find_token_id(tokenizer: Tokenizer, token: str, flag: str) -> int:
    if (found := tokenizer.token_id(token)) is None:
        raise UsageError(
            f"{flag} {token!r} is not one token of the tokenizer. {_list_special(tokenizer)}"
        )
    return found


def _list_special(tokenizer: Tokenizer) -> str:
    return f"Its special tokens: {', '.join(list(tokenizer.special_tokens)[:10]) or 'none'}."


def find_paragraph_breaks(tokenizer: Tokenizer) -> tuple[tuple[int, ...] | None, tuple[int, ...]]:
    """Two newline ids where a break is spelled so; else the ids that end in a blank line."""
    try:
        ids = tokenizer.reference(False)([b"a\n\nb"]).values.tolist()
    except CannotEncode:
        ids = []
    newlines = tuple(id_ for id_ in ids if tokenizer.token_bytes(id_) == b"\n")
    if len(newlines) == 2:
        return newlines, ()
    tokens = enumerate(map(tokenizer.token_bytes, range(tokenizer.vocab_size)))
    return None, tuple(id_ for id_, token in tokens if ENDS_IN_BLANK_LINE.search(token or b""))


def masked_decode(
    rows: Iterable[Iterable[int]], tokenizer: Tokenizer, pad_id: int, mask_id: int
) -> list[str]:
    """Rows as text. Padding is left out, the mask reads "[MASK]", and other tokens stay visible."""

    def spell(token_id: int) -> bytes:
        return b"[MASK]" if token_id == mask_id else tokenizer.bytes_of([token_id])

    return [
        b"".join(spell(id_) for id_ in map(int, row) if id_ != pad_id).decode(errors="replace")
        for row in rows
    ]
