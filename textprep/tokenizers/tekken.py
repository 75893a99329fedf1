"""Mistral's tekken.json: a pattern and tiktoken ranks, numbered after a block of special ids."""

from typing import Annotated

import msgspec

from textprep.errors import DataError
from textprep.tokenizers.rank_file import TiktokenTokenizer, format_ranks, parse_ranks

ROLES = {"eos": "</s>", "bos": "<s>", "pad": "<pad>"}
# Files up to version 7 need not list their special tokens, which are then these.
VERSIONS_WITH_USUAL_TOKENS = ("v1", "v2", "v3", "v7")
USUAL_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)

Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 22)]


class _Config(msgspec.Struct):
    pattern: str
    default_vocab_size: Count  # special ids included; the file has more ranks than the model uses
    default_num_special_tokens: Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)]
    version: str = ""


class _Token(msgspec.Struct):
    rank: Count
    token_bytes: bytes


class _SpecialToken(msgspec.Struct):
    rank: Count
    token_str: str


class _Tekken(msgspec.Struct):
    config: _Config
    vocab: list[_Token]
    special_tokens: list[_SpecialToken] | None = None


def is_named_so(name: str) -> bool:
    return "tekken" in name and name.endswith(".json")


def parse(data: bytes, shown: str) -> TiktokenTokenizer:
    try:
        tekken = msgspec.json.decode(data, type=_Tekken)
        special = _special_tokens(tekken)
        first, size = tekken.config.default_num_special_tokens, tekken.config.default_vocab_size
        ids = {t.token_bytes: first + t.rank for t in tekken.vocab if first + t.rank < size}
        if len(ids) != size - first:
            raise ValueError(f"it has {first + len(ids):,} of its {size:,} ids")
        ranks = format_ranks(ids)
        parse_ranks(ranks, shown)
        roles = {role: token for role, token in ROLES.items() if token in special}
        return TiktokenTokenizer.checked(ranks, tekken.config.pattern, special, roles)
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"{shown} is not a valid tekken file ({error}). Fetch it again.") from None


def _special_tokens(tekken: _Tekken) -> dict[str, int]:
    if tekken.special_tokens is not None:
        named = {token.rank: token.token_str for token in tekken.special_tokens}
    elif tekken.config.version in VERSIONS_WITH_USUAL_TOKENS:
        named = dict(enumerate(USUAL_TOKENS))
    else:
        raise ValueError("it lists no special_tokens")
    count = tekken.config.default_num_special_tokens
    special = {named.get(id_, f"<SPECIAL_{id_}>"): id_ for id_ in range(count)}
    if len(special) < count or max(named, default=-1) >= count or "" in special:
        raise ValueError(f"its special tokens do not fit their {count:,} ids")
    return special
