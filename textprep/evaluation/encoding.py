"""Any kind of tokenizer, as the two things that samples need of it."""

import inspect
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

from textprep.config.evaluation import SampleTokens
from textprep.errors import TextprepError, UsageError
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.loading import extended, load_tokenizer
from textprep.tokenizers.reference import bounded_reference

Encode: TypeAlias = Callable[[list[str]], Sequence[Any]]  # each text's ids
TokenId: TypeAlias = Callable[[str], int | None]


class Encoding(NamedTuple):
    encode: Encode
    token_id: TokenId


def encoding_of(tokenizer: Any, settings: SampleTokens) -> Encoding:
    parse = settings.special_tokens == "parse"
    if isinstance(tokenizer, str | os.PathLike):
        tokenizer = load_tokenizer(os.fspath(tokenizer), settings.tokenizer_pattern)
    if isinstance(tokenizer, Tokenizer):
        tokenizer = extended(tokenizer, settings)
        engine = bounded_reference(tokenizer, parse, settings.max_uncut_size)
        return Encoding(
            lambda texts: engine([text.encode() for text in texts]).to_arrays(), tokenizer.token_id
        )
    for name in ("add_token", "unknown_token"):
        if getattr(settings, name):
            raise UsageError(f"{name} needs a tokenizer's name or path. Add it to the object.")
    encode = _plain_encode(tokenizer, parse)
    return Encoding(partial(_encode_each, encode), partial(_look_up, tokenizer))


def _encode_each(encode: Callable[[str], Any], texts: list[str]) -> list[Any]:
    encoded = []
    for index, text in enumerate(texts):
        try:
            encoded.append(encode(text))
        except TextprepError as error:  # such as a word outside a closed vocabulary
            cause, _, fix = str(error).partition(". ")
            raise CannotEncode(index, cause.removesuffix("."), fix) from None
    return encoded


def _plain_encode(tokenizer: Any, parse: bool) -> Callable[[str], Any]:
    """Objects are known by their methods: transformers is slow to import, and may be absent."""
    if hasattr(tokenizer, "convert_tokens_to_ids"):
        return partial(tokenizer.encode, add_special_tokens=False, split_special_tokens=not parse)
    if hasattr(tokenizer, "encode"):
        known = inspect.signature(tokenizer.encode).parameters
        wanted = {"add_special_tokens": False, "allowed_special": "all" if parse else None}
        return partial(tokenizer.encode, **{k: v for k, v in wanted.items() if k in known})
    if callable(tokenizer):
        return partial(tokenizer)
    raise UsageError(
        f"The tokenizer cannot be a {type(tokenizer).__name__}. "
        "Give a name, a path, a tokenizer object or a function from text to ids."
    )


def _look_up(tokenizer: Any, token: str) -> int | None:
    # Not by encoding it, which answers with the unknown token's id.
    if hasattr(tokenizer, "get_vocab"):
        table = tokenizer.get_vocab()
    else:
        table = getattr(tokenizer, "vocabulary", None) or getattr(tokenizer, "special_tokens", {})
    found: int | None = table.get(token)
    return found
