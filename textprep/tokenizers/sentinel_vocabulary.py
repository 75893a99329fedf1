"""AST-T5's ids, as a build runs them: four special symbols, cl100k_base's ranks, then sentinels.

The symbols come from fairseq's `dict.txt`, which has a symbol and a count on each line.
"""

import json
import re
from collections.abc import Iterable, Mapping, Set
from functools import cache, cached_property
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np

from textprep import storage
from textprep.arrays import Ragged, offsets_of
from textprep.errors import DataError, UsageError
from textprep.hashing import sha256
from textprep.tokenizers import rank_file
from textprep.tokenizers.base import Engine, Tokenizer
from textprep.tokenizers.configs import CONFIG, token_text
from textprep.tokenizers.cutting import CL100K_PATTERN
from textprep.tokenizers.rank_file import TiktokenTokenizer

SPECIAL_SYMBOLS = {"bos": "<s>", "pad": "<pad>", "eos": "</s>", "unk": "<unk>"}  # ids 0 to 3
FULL_LINES = 100261  # cl100k_base's ranks and its five special tokens
OVERWRITE = " #fairseq:overwrite"

COUNT = "n_sentinel_tokens"
ALIASES = {"sep": "eos", "cls": "bos"}

DICTIONARY, RANKS = "dict.txt", "cl100k_base.tiktoken"
END_ID, UNKNOWN_ID, FIRST_RANK_ID = 2, 3, 4
RANK_COUNT = FULL_LINES - len(rank_file.CL100K_SPECIAL)
# By id, the tokens that are neither a rank nor a sentinel and still decode to something.
SPELLINGS = {
    END_ID: SPECIAL_SYMBOLS["eos"],
    **dict(enumerate(rank_file.CL100K_SPECIAL, FIRST_RANK_ID + RANK_COUNT)),
}


class SentinelSettings(NamedTuple):
    """The part of its `tokenizer_config.json` that decides ids."""

    sentinels: int
    role_symbols: dict[str, str]

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "SentinelSettings":
        """From the arguments of `SentinelTokenizer`, which are also the keys of its config."""
        count = options.get(COUNT, 0)
        if type(count) is not int or count < 0:
            raise UsageError(f"{COUNT} is {count!r}. Give a whole number, 0 or more.")
        roles = {
            role: _role_symbol(options, role, usual) for role, usual in SPECIAL_SYMBOLS.items()
        }
        for alias, role in ALIASES.items():
            if _role_symbol(options, alias, roles[role]) != roles[role]:
                raise UsageError(f"{alias}_token must equal {role}_token. Make it {roles[role]!r}.")
        return cls(count, roles)

    @classmethod
    def parse(cls, data: bytes, shown: str) -> "SentinelSettings":
        try:
            options = json.loads(data)
            if not isinstance(options, dict):
                raise ValueError("it is no JSON object")
            return cls.of(options)
        except UsageError as error:
            raise DataError(f"{shown}: {error}") from None
        except ValueError as error:
            raise DataError(f"{shown} is damaged ({error}). Save the tokenizer again.") from None

    def as_options(self) -> dict[str, Any]:
        aliases = {alias: self.role_symbols[role] for alias, role in ALIASES.items()}
        tokens = {f"{role}_token": symbol for role, symbol in (self.role_symbols | aliases).items()}
        return {COUNT: self.sentinels, **tokens}

    def as_config(self) -> bytes:
        """The same bytes whichever release of transformers saved it, for a steady fingerprint."""
        config = {"tokenizer_class": "SentinelTokenizer", **self.as_options()}
        return json.dumps(config, indent=2, sort_keys=True).encode() + b"\n"


def _role_symbol(options: Mapping[str, Any], role: str, default: str) -> str:
    token = token_text(options.get(f"{role}_token"))
    return default if token is None else str(token)


class SentinelVocabulary(Tokenizer):
    kind = "sentinel"
    reference_name = "tiktoken"
    defining_files = (DICTIONARY, RANKS, CONFIG)

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        self.settings = SentinelSettings.parse(files[CONFIG], CONFIG)
        self._ranks = TiktokenTokenizer.of(files[RANKS], CL100K_PATTERN, {})
        if not re.search(r"\s", "".join(self.settings.role_symbols.values())):
            self.safe_cut = self._ranks.safe_cut

    @classmethod
    def from_files(
        cls, dictionary: str, ranks: str | None, settings: SentinelSettings
    ) -> "SentinelVocabulary":
        data = storage.read(dictionary)
        symbols = parse_dictionary(data, storage.shown(dictionary))
        return cls._checked({DICTIONARY: data, RANKS: _read_ranks(ranks)}, symbols, settings)

    @classmethod
    def is_in(cls, folder: str, names: Set[str]) -> bool:
        """Other tokenizers from fairseq have a `dict.txt` too, but no ranks or sentinel count."""
        return names >= {DICTIONARY, CONFIG} and (
            RANKS in names or COUNT.encode() in storage.read(f"{folder}/{CONFIG}")
        )

    @classmethod
    def from_folder(cls, folder: str) -> Tokenizer:
        config, shown = storage.read(f"{folder}/{CONFIG}"), storage.shown(f"{folder}/{CONFIG}")
        settings = SentinelSettings.parse(config, shown)
        ranks = f"{folder}/{RANKS}" if storage.status(f"{folder}/{RANKS}") else None
        loaded = cls.from_files(f"{folder}/{DICTIONARY}", ranks, settings)
        added = json.loads(config).get("added_tokens_decoder") or {}
        if any(not str(id_).isdecimal() or int(id_) >= loaded.vocab_size for id_ in added):
            raise DataError(
                f"{shown} has tokens from add_tokens, which build cannot encode. "
                "Save the tokenizer without them, and use spare sentinels in their place."
            )
        return loaded

    def with_settings(self, settings: SentinelSettings) -> "SentinelVocabulary":
        return self._checked(self.files, self._listed, settings)

    @classmethod
    def _checked(
        cls, files: Mapping[str, bytes], listed: list[str], settings: SentinelSettings
    ) -> "SentinelVocabulary":
        made = cls({**files, CONFIG: settings.as_config()})
        made._listed = listed
        for role, symbol in settings.role_symbols.items():
            if symbol not in made.ids:
                raise UsageError(
                    f"{role}_token {symbol!r} is not a symbol of the dictionary. "
                    f"Choose one that is, or add it to the end of {DICTIONARY}."
                )
        return made

    @cached_property
    def _listed(self) -> list[str]:
        return parse_dictionary(self.files[DICTIONARY], DICTIONARY)

    @cached_property
    def symbols(self) -> list[str]:
        """By id."""
        return self._listed + [f"<sen{k:03d}>" for k in range(self.settings.sentinels)]

    @cached_property
    def ids(self) -> dict[str, int]:
        """By symbol. A repeated symbol has its last id."""
        return {symbol: id_ for id_, symbol in enumerate(self.symbols)}

    @property
    def sentinel_ids(self) -> range:
        return range(len(self._listed), self.vocab_size)

    @property
    def vocab_size(self) -> int:
        return len(self.symbols)

    @property
    def special_tokens(self) -> dict[str, int]:
        symbols = chain(self.settings.role_symbols.values(), self.symbols[len(self._listed) :])
        return {symbol: self.ids[symbol] for symbol in symbols}

    @property
    def roles(self) -> dict[str, int]:
        return {role: self.ids[self.settings.role_symbols[role]] for role in ("eos", "bos", "pad")}

    @property
    def unknown_id(self) -> int:
        return UNKNOWN_ID

    def token_id(self, token: str) -> int | None:
        return self.ids.get(token)

    def token_bytes(self, token_id: int) -> bytes | None:
        if not 0 <= token_id < self.vocab_size:
            return None
        if token_id >= len(self._listed):
            return self.symbols[token_id].encode()
        if 0 <= token_id - FIRST_RANK_ID < RANK_COUNT:
            return self._ranks.token_bytes(token_id - FIRST_RANK_ID)
        return SPELLINGS.get(token_id, "").encode()

    def decode(self, ids: Iterable[int]) -> str:
        return b"".join(self.token_bytes(int(id_)) or b"" for id_ in ids).decode(errors="ignore")

    @cached_property
    def cut_out(self) -> re.Pattern[bytes]:
        """Its `split` gives stretches of ordinary text, with one symbol between each two."""
        longest_first = sorted(self.settings.role_symbols.values(), key=len, reverse=True)
        symbols = b"|".join(re.escape(symbol.encode()) for symbol in longest_first)
        return re.compile(b"(<sen(?:%s)++>|%s)" % (_decimal_digit(), symbols))

    def reference(self, parse_special: bool) -> Engine:
        return self._engine(self._ranks.reference(False), parse_special)

    def fast_engine(self, parse_special: bool) -> Engine:
        return self._engine(self._ranks.fast_engine(False), parse_special)

    def with_merges(self, pairs: list[bytes]) -> Tokenizer:
        return self._ranks.with_merges(pairs)

    def _engine(self, ranks_of: Engine, parse_special: bool) -> Engine:
        first_sentinel = len(self._listed)

        def encode_ordinary(texts: list[bytes]) -> Ragged:
            ranks = ranks_of(texts)
            ids = ranks.values + FIRST_RANK_ID
            if first_sentinel < FIRST_RANK_ID + RANK_COUNT:
                ids[ids >= first_sentinel] = UNKNOWN_ID
            return Ragged(ids, ranks.offsets)

        def encode_with_symbols(texts: list[bytes]) -> Ragged:
            parts = list(map(self.cut_out.split, texts))
            stretches = encode_ordinary(list(chain.from_iterable(part[::2] for part in parts)))
            symbols = map(bytes.decode, chain.from_iterable(part[1::2] for part in parts))
            symbol_ids = list(map(self.ids.get, symbols, repeat(UNKNOWN_ID)))
            if not symbol_ids:
                return stretches
            symbols_before = offsets_of([len(part) // 2 for part in parts])
            first_stretches = symbols_before + np.arange(len(texts) + 1)
            # A symbol comes before every stretch but a document's first.
            places = np.delete(stretches.offsets, first_stretches)
            return Ragged(
                np.insert(stretches.values, places, np.array(symbol_ids, stretches.values.dtype)),
                stretches.offsets[first_stretches] + symbols_before,
            )

        return encode_with_symbols if parse_special else encode_ordinary


def _read_ranks(path: str | None) -> bytes:
    if path is None:
        return TiktokenTokenizer.from_name("cl100k_base").files[rank_file.RANKS]
    data, shown = storage.read(path), storage.shown(path)
    if sha256([data]) != rank_file.CL100K_SHA256:
        data = rank_file.format_ranks(rank_file.parse_ranks(data, shown))
        if sha256([data]) != rank_file.CL100K_SHA256:
            raise DataError(f"{shown} does not hold cl100k_base's ranks. Fetch {RANKS} again.")
    return data


@cache
def _decimal_digit() -> bytes:
    """`\\d` for UTF-8, which spares decoding every document. Higher planes have no digits."""
    digits = filter(str.isdecimal, map(chr, range(0x80, 0x20000)))
    return rb"[0-9]|(?=[\x80-\xff])(?:%s)" % "|".join(digits).encode()


def default_dictionary() -> bytes:
    return b"".join(b"t%d 1\n" % rank for rank in range(FULL_LINES))


def parse_dictionary(data: bytes, shown: str) -> list[str]:
    """The symbols by id, starting with the four that no file lists."""
    symbols = list(SPECIAL_SYMBOLS.values())
    seen = set(symbols)
    for number, line in enumerate(data.splitlines(), 1):
        try:
            symbol, may_repeat = _parse_line(line)
            if symbol in seen and not may_repeat:
                raise ValueError(_describe_repeat(symbol, symbols.index(symbol)))
        except ValueError as problem:
            raise DataError(f"{shown}, line {number}: {problem}") from None
        symbols.append(symbol)
        seen.add(symbol)
    return symbols


def _parse_line(data: bytes) -> tuple[str, bool]:
    try:
        line = data.decode().rstrip()
    except UnicodeDecodeError:
        raise ValueError("it is not UTF-8. Save the file as UTF-8.") from None
    if not line:
        raise ValueError("it is blank. Remove it.")
    symbol, _, count = line.removesuffix(OVERWRITE).rpartition(" ")
    if not symbol:
        raise ValueError(f"{line[:60]!r} is not a symbol, a space and a count. Write it as 'x 1'.")
    try:
        int(count)
    except ValueError:
        raise ValueError(f"the count {count[:60]!r} is no integer. Write 1 there.") from None
    return symbol, line.endswith(OVERWRITE)


def _describe_repeat(symbol: str, first_id: int) -> str:
    first_line = first_id - len(SPECIAL_SYMBOLS) + 1
    where = f"is already on line {first_line}" if first_line > 0 else "is built in"
    return f"{symbol[:60]!r} {where}. Rename it, or end this line with '{OVERWRITE}'."
