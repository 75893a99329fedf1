"""The one tokenizer interface. A tokenizer is its files: they are shipped, saved and hashed."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from functools import cache, cached_property
from importlib.metadata import version
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.errors import DataError, UsageError
from textprep.hashing import sha256
from textprep.tokenizers.configs import CONFIG, config_with_roles, read_roles

Engine: TypeAlias = Callable[[list[bytes]], Ragged]

# GPT-2's spelling of bytes as visible characters, which `tokenizer.json` files use.
_VISIBLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_HIDDEN = [byte for byte in range(256) if byte not in _VISIBLE]
_TO_CHARACTER = {byte: 256 + index for index, byte in enumerate(_HIDDEN)}
_TO_BYTE = {code: byte for byte, code in _TO_CHARACTER.items()}


class Tokenizer(ABC):
    kind: ClassVar[str]
    reference_name: ClassVar[str]  # the library that defines the right ids
    reference_rate: ClassVar[float] = 2e6  # bytes a second, roughly
    reference_needs_cuts: ClassVar[bool] = True  # false if it takes any document in little memory
    defining_files: ClassVar[tuple[str, ...]]  # the other files change no id

    safe_cut: re.Pattern[bytes] | None = None
    """Matches end where a text can be cut without changing an id."""
    normalizes = False

    # What loading found out. These are in no file, so workers do not see them.
    warnings: Sequence[str] = ()
    end_candidates: Sequence[int] = ()  # the ids at which the model's configs say that it stops

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = dict(files)

    @classmethod
    @abstractmethod
    def from_folder(cls, folder: str) -> "Tokenizer":
        """Load and check what a user saved."""

    @classmethod
    def is_in(cls, folder: str, names: Set[str]) -> bool:
        """`names` are the folder's files."""
        return names >= set(cls.defining_files)

    @property
    def reference_release(self) -> object:
        """A new release of the reference may know a newer Unicode, and so give other ids."""
        return _minor_release(self.reference_name)

    @cached_property
    def fingerprint(self) -> str:
        hashes = [sha256([self.files[name]]).encode() for name in self.defining_files]
        return sha256([self.kind.encode(), *hashes])

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.files,)

    @property
    @abstractmethod
    def vocab_size(self) -> int:
        """One more than the largest id."""

    @property
    @abstractmethod
    def special_tokens(self) -> dict[str, int]: ...

    @property
    @abstractmethod
    def roles(self) -> dict[str, int]:
        """The ids that the tokenizer's own config gives to "eos", "bos" and "pad"."""

    @property
    def start_ids(self) -> Sequence[int]:
        """The ids that the model's own tokenizer puts before a text by itself."""
        return ()

    @property
    def added_start(self) -> str | None:
        """That token, such as Llama's <s> or BERT's [CLS]. Raises if there are several."""
        tokens = list(map(self.name_of, self.start_ids))
        if len(tokens) > 1:
            raise UsageError(
                f"The tokenizer starts each text with {' '.join(tokens)}, and textprep adds at "
                "most one token. Pass --no-bos, or --bos and a --bos-token."
            )
        return tokens[0] if tokens else None

    @property
    def unknown_id(self) -> int | None:
        """The id of text that the vocabulary lacks. None where any text can be spelled."""
        return None

    def count_unknown(self, ids: Array) -> int:
        unknown = self.unknown_id
        return 0 if unknown is None else int(np.count_nonzero(ids == unknown))

    @abstractmethod
    def token_id(self, token: str) -> int | None: ...

    @abstractmethod
    def token_bytes(self, token_id: int) -> bytes | None:
        """None for an id outside the vocabulary."""

    @abstractmethod
    def reference(self, parse_special: bool) -> Engine:
        """The encoder that defines the ids. It adds no start or end token."""

    def fast_engine(self, parse_special: bool) -> Engine:
        """A new, unguarded fast encoder."""
        raise NoFastEngine("this kind of tokenizer has no other engine")

    def with_special_tokens(self, added: Iterable[str]) -> "Tokenizer":
        raise UsageError(f"--add-token cannot extend a {self.kind} tokenizer. Leave it out.")

    def with_unknown_token(self, token: str) -> "Tokenizer":
        """Only a word vocabulary can be given one. For the others, this checks the name."""
        if self.unknown_id is None:
            raise UsageError(
                "This tokenizer never gives an unknown token. Leave out --unknown-token."
            )
        if self.token_id(token) != self.unknown_id:
            raise UsageError(
                f"The tokenizer's unknown token is {self.name_of(self.unknown_id)!r}, and not "
                f"{token!r}. Give that to --unknown-token."
            )
        return self

    def with_merges(self, pairs: list[bytes]) -> "Tokenizer":
        """The same rules for cutting text, over a vocabulary of all bytes and these byte pairs."""
        return self

    def doubtful_strings(self, parse_special: bool) -> list[bytes]:
        """Documents that hold one of these go to the reference."""
        return []

    def name_of(self, token_id: int) -> str:
        """As a flag would give the token."""
        names = {id_: token for token, id_ in self.special_tokens.items()}
        return names.get(token_id) or self.decode([token_id]).strip()

    def bytes_of(self, ids: Iterable[int]) -> bytes:
        parts = []
        for token_id in ids:
            if (part := self.token_bytes(int(token_id))) is None:
                raise DataError(f"Id {token_id} is outside the vocabulary of {self.vocab_size}.")
            parts.append(part)
        return b"".join(parts)

    def decode(self, ids: Iterable[int]) -> str:
        return self.bytes_of(ids).decode(errors="replace")


class ConfiguredTokenizer(Tokenizer):
    """One with a tokenizer_config.json, whose roles and templates are in no fingerprint."""

    @property
    def settings(self) -> dict[str, Any]:
        config: dict[str, Any] = json.loads(self.files[CONFIG])
        return config

    @cached_property
    def role_tokens(self) -> dict[str, str]:
        """Such as "eos", to the token's text."""
        return read_roles(self.settings)

    @property
    def roles(self) -> dict[str, int]:
        ids = {role: self.token_id(token) for role, token in self.role_tokens.items()}
        return {role: id_ for role, id_ in ids.items() if id_ is not None}

    def with_settings(self, settings: Mapping[str, Any]) -> Self:
        """With other keys in its config, which change no id."""
        if settings.items() <= self.settings.items():
            return self
        merged = self.settings | dict(settings)
        # In the order that loading gives them, so that a saved copy is saved the same again.
        config = (
            json.dumps(config_with_roles(read_roles(merged)) | merged, indent=2).encode() + b"\n"
        )
        changed = type(self)(self.files | {CONFIG: config})
        changed.warnings, changed.end_candidates = self.warnings, self.end_candidates
        return changed


class BuiltinEngine(ABC):
    """A fast engine that is textprep's, and not gigatoken."""

    bytes_per_second: float  # roughly

    @abstractmethod
    def __call__(self, texts: list[bytes]) -> Ragged: ...


class NoFastEngine(Exception):
    """Says why only the reference can run a tokenizer."""


class CannotEncode(Exception):
    """Names a document by its index in the batch. The caller knows its file and line."""

    later: Sequence["CannotEncode"] = ()  # of the same batch, where the engine knows them

    def __init__(self, document: int, cause: str, fix: str) -> None:
        self.document, self.cause, self.fix = document, cause, fix


def encode_utf8(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise DataError(
            f"Character {error.start} of the text is the lone surrogate {text[error.start]!a}. "
            "Replace it: UTF-8 cannot hold one."
        ) from None


def spell(token: bytes) -> str:
    """`b" a"` is "Ġa"."""
    return token.decode("latin-1").translate(_TO_CHARACTER)


def unspell(token: str) -> bytes:
    try:
        return token.translate(_TO_BYTE).encode("latin-1")
    except UnicodeEncodeError:  # a token that was put in by hand
        return token.encode()


@cache
def _minor_release(library: str) -> tuple[str, ...]:
    return tuple(version(library).split(".")[:2])
