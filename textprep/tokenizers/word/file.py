"""The JSON file that holds a word vocabulary."""

from itertools import pairwise
from typing import Annotated

import msgspec

from textprep.errors import DataError

NAME = "words.json"
FORMAT_VERSION = 1


class _Versioned(msgspec.Struct):
    format_version: Annotated[int, msgspec.Meta(ge=1)]


class SavedWords(_Versioned, omit_defaults=True):
    model_max_length: Annotated[int, msgspec.Meta(ge=1)] | None
    tokens: Annotated[list[str], msgspec.Meta(min_length=1)]  # in id order
    unknown_token: str | None = None  # it has the next id, unless it is among the tokens


def files_of(
    tokens: list[str], model_max_length: int | None = None, unknown_token: str | None = None
) -> dict[str, bytes]:
    saved = SavedWords(FORMAT_VERSION, model_max_length, tokens, unknown_token)
    return {NAME: msgspec.json.format(msgspec.json.encode(saved), indent=1) + b"\n"}


def parse(data: bytes, place: str = NAME) -> SavedWords:
    def damaged(cause: object) -> DataError:
        return DataError(f"{place} is damaged: {cause}. Save or train the tokenizer again.")

    try:
        newer = msgspec.json.decode(data, type=_Versioned).format_version > FORMAT_VERSION
        saved = None if newer else msgspec.json.decode(data, type=SavedWords)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise damaged(error) from None
    if saved is None:
        raise DataError(f"{place} is from a newer textprep. Upgrade.")
    for id_, (before, token) in enumerate(pairwise(saved.tokens), 1):
        if token <= before:
            raise damaged(f"token {id_}, {token[:40]!r}, is repeated or out of order")
    return saved
