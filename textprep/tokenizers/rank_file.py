"""tiktoken encodings: a rank file, and beside it the pattern and special tokens that it lacks.

Mistral's tekken.json holds all three, with the ranks numbered after a block of special ids.
"""

import base64
import json
import re
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Annotated

import msgspec
import numpy as np
import tiktoken

from textprep import storage
from textprep.arrays import Array, Ragged
from textprep.errors import DataError, UsageError
from textprep.hashing import sha256
from textprep.tokenizers import gigatoken_engine
from textprep.tokenizers.base import CannotEncode, Engine, NoFastEngine, Tokenizer
from textprep.tokenizers.cutting import (
    BEFORE_SPACE_OR_LINE,
    CL100K_PATTERN,
    CUTTABLE_PATTERNS,
    GIGATOKEN_SCHEMES,
    LLAMA3_PATTERN,
    O200K_PATTERN,
    R50K_PATTERN,
    TIKTOKEN_PATTERNS,
)

RANKS, CONFIG = "tokenizer.tiktoken", "tiktoken_config.json"
END = "<|endoftext|>"
R50K_SHA256 = "306cd27f03c1a714eca7108e03d66b7dc042abe8c258b44c199a7ed9838dd930"
P50K_SHA256 = "94b5ca7dff4d00767bc256fdd1b27e5b17361d7b8a5f968547f9f23eb70d2069"
O200K_SHA256 = "446a9538cb6c348e3516120d7c08b09f57c36495e2acfffe59a5bf8b0cfb1a2d"
CL100K_SHA256 = "223921b76ee99bde995b7ff738513eef100fb51d18c93597a113bcffe865b2a7"
CL100K_SPECIAL = {
    END: 100257,
    "<|fim_prefix|>": 100258,
    "<|fim_middle|>": 100259,
    "<|fim_suffix|>": 100260,
    "<|endofprompt|>": 100276,
}
LLAMA3_SHA256 = "82e9d31979e92ab929cd544440f129d9ecd797b69e327f80f17e1c50d5551b55"
# Of its 256 special ids, the first five here have one name in every release of the model.
LLAMA3_SPECIAL = {
    "<|begin_of_text|>": 128000,
    "<|end_of_text|>": 128001,
    "<|start_header_id|>": 128006,
    "<|end_header_id|>": 128007,
    "<|eot_id|>": 128009,
    "<|reserved_id_128255|>": 128255,  # our name for the last, so that the vocabulary has its size
}
LLAMA3_ROLES = {"eos": "<|end_of_text|>", "bos": "<|begin_of_text|>"}
# OpenAI's files, known by content.
PUBLISHED = {
    R50K_SHA256: (R50K_PATTERN, {END: 50256}),
    P50K_SHA256: (R50K_PATTERN, {END: 50256}),
    CL100K_SHA256: (CL100K_PATTERN, CL100K_SPECIAL),
    O200K_SHA256: (O200K_PATTERN, {END: 199999, "<|endofprompt|>": 200018}),
}
NAMES = ("r50k_base", "p50k_base", "p50k_edit", "cl100k_base", "o200k_base", "o200k_harmony")

TEKKEN_ROLES = {"eos": "</s>", "bos": "<s>", "pad": "<pad>"}
# Tekken files up to version 7 need not list their special tokens, which are then these.
OLD_TEKKEN_VERSIONS = ("v1", "v2", "v3", "v7")
OLD_TEKKEN_TOKENS = (
    *("<unk>", "<s>", "</s>", "[INST]", "[/INST]", "[AVAILABLE_TOOLS]", "[/AVAILABLE_TOOLS]"),
    *("[TOOL_RESULTS]", "[/TOOL_RESULTS]", "[TOOL_CALLS]", "[IMG]", "<pad>", "[IMG_BREAK]"),
    *("[IMG_END]", "[PREFIX]", "[MIDDLE]", "[SUFFIX]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"),
    "[TOOL_CONTENT]",
)

_Count = Annotated[int, msgspec.Meta(ge=0, lt=1 << 22)]


class TiktokenTokenizer(Tokenizer):
    kind = "tiktoken"
    reference_name = "tiktoken"
    reference_rate = 6e6
    defining_files = (RANKS, CONFIG)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        config = json.loads(files[CONFIG])
        self.pattern: str = config["pattern"]
        self._special: dict[str, int] = config["special_tokens"]
        self._role_tokens: dict[str, str] = dict(config.get("roles", {}))
        if self.pattern in CUTTABLE_PATTERNS and not re.search(r"\s", "".join(self._special)):
            self.safe_cut = BEFORE_SPACE_OR_LINE

    @classmethod
    def of(
        cls, ranks: bytes, pattern: str, special: Mapping[str, int], roles: Mapping[str, str] = {}
    ) -> "TiktokenTokenizer":
        """`roles` maps such as "eos" to a special token. Without it, that is <|endoftext|>."""
        config = {"pattern": pattern, "special_tokens": dict(special)}
        config |= {"roles": dict(roles)} if roles else {}
        return cls({RANKS: ranks, CONFIG: json.dumps(config, indent=2).encode() + b"\n"})

    @classmethod
    def of_checked(
        cls, ranks: bytes, pattern: str, special: dict[str, int], roles: Mapping[str, str]
    ) -> "TiktokenTokenizer":
        """Like `of`, but raises `ValueError` for a pattern or tokens that cannot be used."""
        tiktoken.Encoding(
            "check", pat_str=pattern, mergeable_ranks={b"a": 0}, special_tokens=special
        )
        if not set(roles.values()) <= special.keys():
            raise ValueError("a role has no special token")
        return cls.of(ranks, pattern, special, roles)

    @classmethod
    def from_name(cls, name: str) -> "TiktokenTokenizer":
        try:
            encoding = tiktoken.get_encoding(name)
        except Exception as error:
            raise UsageError(
                f"Cannot download the tiktoken encoding {name} ({type(error).__name__}). "
                f"Give the path of {name}.tiktoken, or set TIKTOKEN_CACHE_DIR to a filled cache."
            ) from None
        ranks = format_ranks(encoding._mergeable_ranks)
        return cls.of(ranks, encoding._pat_str, encoding._special_tokens)

    @classmethod
    def from_folder(cls, folder: str) -> Tokenizer:
        return cls.from_file(f"{folder}/{RANKS}")

    @classmethod
    def from_file(cls, path: str, pattern: str | None = None) -> "TiktokenTokenizer":
        folder, _, name = path.rpartition("/")
        config = storage.read_if_present(f"{folder}/{CONFIG}") if name == RANKS else None
        return cls.from_ranks(storage.read(path), storage.shown(path), pattern, config)

    @classmethod
    def from_ranks(
        cls, data: bytes, shown: str, pattern: str | None = None, config: bytes | None = None
    ) -> "TiktokenTokenizer":
        if sha256([data]) not in PUBLISHED:
            data = format_ranks(parse_ranks(data, shown))
        digest, roles = sha256([data]), dict[str, str]()
        try:
            if config:
                saved = cls({RANKS: data, CONFIG: config})
                expression, special, roles = saved.pattern, saved.special_tokens, saved._role_tokens
            elif digest == LLAMA3_SHA256 and not pattern:
                expression, special, roles = LLAMA3_PATTERN, LLAMA3_SPECIAL, LLAMA3_ROLES
            else:
                expression, special = PUBLISHED.get(digest, ("", {}))
            if pattern:
                expression = TIKTOKEN_PATTERNS.get(pattern, pattern)
            if not expression:
                raise UsageError(
                    f"{shown} is a tiktoken rank file, which does not say how text is cut, and it "
                    "is not all of OpenAI's or Llama 3's. Give --tokenizer the model's "
                    "tokenizer.json. Or name this file, and set --tokenizer-pattern to gpt2, "
                    "cl100k, o200k or an expression."
                )
            return cls.of_checked(data, expression, special, roles)
        except UsageError:
            raise
        except (ValueError, KeyError, TypeError, OverflowError) as error:
            raise DataError(f"{shown}: bad pattern or {CONFIG} ({error}). Correct it.") from None

    def with_special_tokens(self, added: Iterable[str]) -> Tokenizer:
        new = [text for text in dict.fromkeys(added) if text and self.token_id(text) is None]
        special = self._special | {text: id_ for id_, text in enumerate(new, self.vocab_size)}
        return self.of(self.files[RANKS], self.pattern, special, self._role_tokens)

    def _read_ranks(self) -> dict[bytes, int]:
        fields = self.files[RANKS].split()
        return dict(zip(map(base64.b64decode, fields[::2]), map(int, fields[1::2]), strict=True))

    @cached_property
    def _encoding(self) -> tiktoken.Encoding:
        ranks = self._read_ranks()
        return tiktoken.Encoding(
            "textprep", pat_str=self.pattern, mergeable_ranks=ranks, special_tokens=self._special
        )

    @property
    def vocab_size(self) -> int:
        last_rank = int(self.files[RANKS][-20:].split()[-1])
        return max([last_rank, *self._special.values()]) + 1

    @property
    def special_tokens(self) -> dict[str, int]:
        return dict(self._special)

    @property
    def roles(self) -> dict[str, int]:
        tokens = self._role_tokens or {"eos": END}
        return {role: self._special[text] for role, text in tokens.items() if text in self._special}

    @property
    def start_ids(self) -> list[int]:
        """Only Llama 3's file and Mistral's name a start token, and both models add it."""
        return [self.roles["bos"]] if "bos" in self.roles else []

    def token_id(self, token: str) -> int | None:
        try:
            return self._encoding.encode_single_token(token)
        except KeyError:
            return None

    def token_bytes(self, token_id: int) -> bytes | None:
        try:
            return self._encoding.decode_single_token_bytes(token_id)
        except (KeyError, OverflowError):
            return None

    def reference(self, parse_special: bool) -> Engine:
        allowed = set(self._special) if parse_special else set()

        def encode(index: int, text: bytes) -> Array:
            try:
                return self._encoding.encode_to_numpy(
                    text.decode(), allowed_special=allowed, disallowed_special=()
                )
            except (KeyboardInterrupt, SystemExit, MemoryError):
                raise
            except BaseException as error:  # its regex engine gives up, or panics, on long runs
                if self.pattern not in CUTTABLE_PATTERNS:
                    cause = f"tiktoken cannot encode it ({error})"
                    raise CannotEncode(index, cause, "Simplify the pattern.") from None
                return self._encode_around_long_runs(text.decode(), allowed)

        return lambda texts: Ragged.of_arrays([encode(*item) for item in enumerate(texts)])

    def _encode_around_long_runs(self, text: str, allowed: set[str]) -> Array:
        """Cut pieces with `regex`, which keeps no stack for a run, and merge each with tiktoken."""
        import regex

        pattern = regex.compile(self.pattern.replace("$", r"\Z"))
        stretches = re.split(f"({'|'.join(map(re.escape, allowed))})", text) if allowed else [text]
        ids: list[int] = []
        for index, stretch in enumerate(stretches):
            if index % 2:
                ids.append(self._special[stretch])
                continue
            for piece in pattern.finditer(stretch):
                ids += self._encoding._encode_single_piece(piece[0])
        return np.array(ids, np.uint32)

    def fast_engine(self, parse_special: bool) -> Engine:
        special = self._special if parse_special else {}
        if self.pattern == LLAMA3_PATTERN:
            return gigatoken_engine.from_uneven_ranks(self._read_ranks(), self.pattern, special)
        if self.pattern not in GIGATOKEN_SCHEMES:
            raise NoFastEngine("gigatoken does not know its pattern")
        scheme, data = GIGATOKEN_SCHEMES[self.pattern], self.files[RANKS]
        if data.count(b"\n") == int(data[-20:].split()[-1]) + 1:
            return gigatoken_engine.from_ranks(data, scheme, special)
        # It takes no gaps among the ranks, such as Mistral's special tokens leave.
        tokens, ranks = (fields := data.split())[::2], fields[1::2]
        ids = np.array([*map(int, ranks), *special.values()], np.uint32)
        dense = b"".join(b"%s %d\n" % (token, rank) for rank, token in enumerate(tokens))
        numbered = {text: number for number, text in enumerate(special, len(tokens))}
        engine = gigatoken_engine.from_ranks(dense, scheme, numbered)
        return lambda texts: (found := engine(texts))._replace(values=ids.take(found.values))

    def with_merges(self, pairs: list[bytes]) -> Tokenizer:
        tokens = [bytes([byte]) for byte in range(256)] + pairs
        return self.of(format_ranks({t: rank for rank, t in enumerate(tokens)}), self.pattern, {})


def format_ranks(ranks: Mapping[bytes, int]) -> bytes:
    ordered = sorted(ranks.items(), key=lambda item: item[1])
    return b"".join(b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ordered)


def parse_ranks(data: bytes, shown: str) -> dict[bytes, int]:
    ranks: dict[bytes, int] = {}
    for number, line in enumerate(data.splitlines(), 1):
        if line.strip():
            try:
                token, rank = line.split()
                ranks[base64.b64decode(token, validate=True)] = int(rank)
                if not 0 <= int(rank) < 1 << 31:
                    raise ValueError
            except ValueError:
                raise DataError(
                    f"{shown}, line {number}: not a base64 token and a rank. Fetch the file again."
                ) from None
    if len(set(ranks.values())) < len(ranks) or any(bytes([b]) not in ranks for b in range(256)):
        raise DataError(f"{shown} repeats a rank or lacks a single byte. Fetch the file again.")
    return ranks


class _TekkenConfig(msgspec.Struct):
    pattern: str
    default_vocab_size: _Count  # special ids included; the file has more ranks than the model uses
    default_num_special_tokens: Annotated[int, msgspec.Meta(ge=0, lt=1 << 16)]
    version: str = ""


class _Token(msgspec.Struct):
    rank: _Count
    token_bytes: bytes


class _SpecialToken(msgspec.Struct):
    rank: _Count
    token_str: str


class _Tekken(msgspec.Struct):
    config: _TekkenConfig
    vocab: list[_Token]
    special_tokens: list[_SpecialToken] | None = None


def is_tekken_name(name: str) -> bool:
    return "tekken" in name and name.endswith(".json")


def parse_tekken(data: bytes, shown: str) -> TiktokenTokenizer:
    try:
        tekken = msgspec.json.decode(data, type=_Tekken)
        special = _tekken_special_tokens(tekken)
        first, size = tekken.config.default_num_special_tokens, tekken.config.default_vocab_size
        ids = {t.token_bytes: first + t.rank for t in tekken.vocab if first + t.rank < size}
        if len(ids) != size - first:
            raise ValueError(f"it has {first + len(ids):,} of its {size:,} ids")
        ranks = format_ranks(ids)
        parse_ranks(ranks, shown)
        roles = {role: token for role, token in TEKKEN_ROLES.items() if token in special}
        return TiktokenTokenizer.of_checked(ranks, tekken.config.pattern, special, roles)
    except DataError:
        raise
    except (ValueError, RecursionError) as error:
        raise DataError(f"{shown} is not a valid tekken file ({error}). Fetch it again.") from None


def _tekken_special_tokens(tekken: _Tekken) -> dict[str, int]:
    if tekken.special_tokens is not None:
        named = {token.rank: token.token_str for token in tekken.special_tokens}
    elif tekken.config.version in OLD_TEKKEN_VERSIONS:
        named = dict(enumerate(OLD_TEKKEN_TOKENS))
    else:
        raise ValueError("it lists no special_tokens")
    count = tekken.config.default_num_special_tokens
    special = {named.get(id_, f"<SPECIAL_{id_}>"): id_ for id_ in range(count)}
    if len(special) < count or max(named, default=-1) >= count or "" in special:
        raise ValueError(f"its special tokens do not fit their {count:,} ids")
    return special
