"""The part of a sentinel tokenizer's `tokenizer_config.json` that decides ids."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from textprep.errors import DataError, UsageError
from textprep.tokenizers.sentinel.dictionary import SPECIAL_SYMBOLS

COUNT = "n_sentinel_tokens"
ALIASES = {"sep": "eos", "cls": "bos"}


class SentinelSettings(NamedTuple):
    sentinels: int
    role_symbols: dict[str, str]

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "SentinelSettings":
        """From the arguments of `SentinelTokenizer`, which are also the keys of its config."""
        count = options.get(COUNT, 0)
        if type(count) is not int or count < 0:
            raise UsageError(f"{COUNT} is {count!r}. Give a whole number, 0 or more.")
        roles = {role: _symbol(options, role, usual) for role, usual in SPECIAL_SYMBOLS.items()}
        for alias, role in ALIASES.items():
            if _symbol(options, alias, roles[role]) != roles[role]:
                raise UsageError(f"{alias}_token must equal {role}_token. Make it {roles[role]!r}.")
        return cls(count, roles)

    @classmethod
    def parse(cls, data: bytes, place: str) -> "SentinelSettings":
        try:
            options = json.loads(data)
            if not isinstance(options, dict):
                raise ValueError("it is no JSON object")
            return cls.of(options)
        except UsageError as error:
            raise DataError(f"{place}: {error}") from None
        except ValueError as error:
            raise DataError(f"{place} is damaged ({error}). Save the tokenizer again.") from None

    def as_options(self) -> dict[str, Any]:
        aliases = {alias: self.role_symbols[role] for alias, role in ALIASES.items()}
        tokens = {f"{role}_token": symbol for role, symbol in (self.role_symbols | aliases).items()}
        return {COUNT: self.sentinels, **tokens}

    def as_config(self) -> bytes:
        """The same bytes whichever release of transformers saved it, for a steady fingerprint."""
        config = {"tokenizer_class": "SentinelTokenizer", **self.as_options()}
        return json.dumps(config, indent=2, sort_keys=True).encode() + b"\n"


def _symbol(options: Mapping[str, Any], role: str, default: str) -> str:
    token = options.get(f"{role}_token")
    if isinstance(token, dict):  # a saved AddedToken
        token = token.get("content")
    return default if token is None else str(token)
