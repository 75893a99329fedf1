"""A byte-level BPE model as textprep trains it: special tokens, a pattern, and merges of ids.

It is saved as two files of its own, beside those for Hugging Face and tiktoken.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any

import msgspec
import numpy as np
import orjson
import regex

from textprep import storage
from textprep.config.sections import BpeTraining, TokenizerSettings
from textprep.errors import DataError, UsageError, suggest
from textprep.tokenizers.base import spell
from textprep.tokenizers.cutting import GPT2_PATTERN, LLAMA3_PATTERN, O200K_PATTERN
from textprep.tokenizers.encoder import TRIAL_TEXTS, GuardedEngine
from textprep.tokenizers.huggingface import HuggingFaceTokenizer
from textprep.tokenizers.rank_file import TiktokenTokenizer, format_ranks

EXPRESSIONS = {"gpt2": GPT2_PATTERN, "cl100k": LLAMA3_PATTERN, "o200k": O200K_PATTERN}
ROLE_NAMES = {
    "eos": ("<|endoftext|>", "</s>", "<eos>", "<|eos|>"),
    "bos": ("<s>", "<bos>", "<|bos|>", "<|startoftext|>"),
    "pad": ("<|padding|>", "<pad>", "<|pad|>", "[PAD]"),
    "unk": ("<|unk|>", "<unk>", "[UNK]"),
}

MERGE_LINE = re.compile(rb"\s*(\d{1,10})\s+(\d{1,10})\s*")
FIX = "Restore the file, or train again."


@dataclass(frozen=True)
class BpeModel:
    special_tokens: tuple[str, ...]
    pattern: str
    target: int  # the vocabulary size that was asked for
    merges: tuple[tuple[int, int], ...] = ()

    @classmethod
    def for_training(cls, settings: BpeTraining) -> "BpeModel":
        model = cls(settings.special_token, settings.pattern, settings.vocab_size)
        if model.pattern not in EXPRESSIONS:
            model._check_pattern()
        return model

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def with_learned(self, merges: Iterable[tuple[int, int]]) -> "BpeModel":
        """The trainer's ids leave no room for the special tokens."""
        shift = len(self.special_tokens)
        return replace(self, merges=tuple((left + shift, right + shift) for left, right in merges))

    def allowed(self, names: str | Iterable[str] | None) -> tuple[str, ...]:
        names = {names} if isinstance(names, str) else set(names or ())
        for name in names - {"all", *self.special_tokens}:
            hint = suggest(name, ["all", *self.special_tokens])
            raise UsageError(f"{name!r} is not a special token. {hint}")
        return tuple(token for token in self.special_tokens if names & {token, "all"})

    @cached_property
    def roles(self) -> dict[str, str]:
        """By their usual names. Failing that, the first special token ends documents."""
        named = {
            role: token
            for role, names in ROLE_NAMES.items()
            for token in reversed(self.special_tokens)
            if token in names
        }
        return {"eos": self.special_tokens[0]} | named

    @cached_property
    def tokens(self) -> list[bytes]:
        tokens = [token.encode() for token in self.special_tokens]
        tokens += [bytes([byte]) for byte in range(256)]
        for left, right in self.merges:
            tokens.append(tokens[left] + tokens[right])
        return tokens

    @cached_property
    def spellings(self) -> list[str]:
        return [*self.special_tokens, *map(spell, self.tokens[len(self.special_tokens) :])]

    @cached_property
    def clash(self) -> str | None:
        """A spelling that two ids share. Other libraries' files cannot hold such a model."""
        last = {spelling: id_ for id_, spelling in enumerate(self.spellings)}
        return next((s for id_, s in enumerate(self.spellings) if last[s] != id_), None)

    def as_huggingface(self) -> HuggingFaceTokenizer:
        import tokenizers

        names = self.spellings
        model = {
            "type": "BPE",
            "vocab": {name: id_ for id_, name in enumerate(names)},
            "merges": [(names[left], names[right]) for left, right in self.merges],
        }
        backend = tokenizers.Tokenizer.from_buffer(orjson.dumps({"version": "1.0", "model": model}))
        backend.pre_tokenizer = self._pre_tokenizer()
        backend.decoder = tokenizers.decoders.ByteLevel()
        backend.add_special_tokens(list(self.special_tokens))
        return HuggingFaceTokenizer.of(backend, self.roles)

    def _pre_tokenizer(self) -> Any:
        from tokenizers import Regex, pre_tokenizers

        if self.pattern == "gpt2":
            return pre_tokenizers.ByteLevel(add_prefix_space=False)
        cut = pre_tokenizers.Split(Regex(EXPRESSIONS.get(self.pattern, self.pattern)), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        return pre_tokenizers.Sequence([cut, as_bytes])

    def _check_pattern(self) -> None:
        fix = "Use gpt2, cl100k, o200k, or an expression that `regex` and `tokenizers` read alike."
        if self.pattern.replace("_", "").replace("-", "").isalnum():
            raise UsageError(f"--pattern {self.pattern!r} is no pattern's name. {fix}")
        try:
            compiled, theirs = regex.compile(self.pattern), self._pre_tokenizer()
        except Exception as error:  # tokenizers raises bare Exceptions
            raise UsageError(f"--pattern {self.pattern!r} is not valid ({error}). {fix}") from None
        for text in TRIAL_TEXTS:
            if not all(match[0] for match in compiled.finditer(text)):
                raise UsageError(f"--pattern {self.pattern!r} matches the empty text. {fix}")
            ours = [spell(piece.encode()) for piece in split_with_regex(text, self.pattern)]
            if ours != [piece for piece, _ in theirs.pre_tokenize_str(text)]:
                raise UsageError(f"--pattern would cut {text!r} otherwise in tokenizer.json. {fix}")

    @cached_property
    def _encoder(self) -> GuardedEngine:
        return GuardedEngine(self.as_huggingface(), TokenizerSettings(max_uncut_size=1 << 40))

    def encode(self, texts: Sequence[bytes]) -> list[list[int]]:
        if self.clash is None:
            return [ids.tolist() for ids in self._encoder.encode(list(texts)).ids.to_arrays()]
        split = (split_with_regex(text.decode(), self.pattern) for text in texts)
        return [[id_ for piece in text for id_ in self._merge(piece.encode())] for text in split]

    @cached_property
    def _made_by(self) -> dict[tuple[int, int], int]:
        numbered = list(enumerate(self.merges, len(self.special_tokens) + 256))
        return {pair: id_ for id_, pair in reversed(numbered)}

    def _merge(self, piece: bytes) -> list[int]:
        """The slow, plain way, which needs no spellings."""
        ids = [len(self.special_tokens) + byte for byte in piece]
        while known := [pair for pair in pairwise(ids) if pair in self._made_by]:
            pair, merged = min(known, key=self._made_by.__getitem__), list[int]()
            for id_ in ids:
                if merged and (merged[-1], id_) == pair:
                    merged[-1] = self._made_by[pair]
                else:
                    merged.append(id_)
            ids = merged
        return ids


def split_with_regex(text: str, pattern: str) -> Iterator[str]:
    """Text that the pattern passes over is a piece too, so none is lost."""
    done = 0
    for match in regex.finditer(EXPRESSIONS.get(pattern, pattern), text):
        yield from filter(None, (text[done : match.start()], match[0]))
        done = match.end()
    if done < len(text):
        yield text[done:]


class _Vocabulary(msgspec.Struct):
    vocab_size: Annotated[int, msgspec.Meta(ge=-(1 << 31), lt=1 << 31)]
    num_special: int
    num_base: int
    special_tokens: dict[str, int]
    vocab: dict[int, list[Annotated[int, msgspec.Meta(ge=0, le=255)]]]
    pattern: str = "gpt2"


def format_bpe_files(model: BpeModel, name: str = "tokenizer") -> dict[str, bytes]:
    if "/" in name or not name:
        raise UsageError(f"The name {name!r} is not a plain file name. Choose another.")
    special = {token: id_ for id_, token in enumerate(model.special_tokens)}
    if model.clash in special:
        raise UsageError(
            f"The special token {model.clash!r} is also an ordinary token, which tokenizer.json "
            "cannot hold. Choose another, or train with --allowed-special all."
        )
    vocabulary = {
        "vocab_size": model.target,
        "num_special": len(special),
        "num_base": 256,
        "special_tokens": special,
        "vocab": {
            str(id_): np.frombuffer(token, np.uint8) for id_, token in enumerate(model.tokens)
        },
        **({} if model.pattern == "gpt2" else {"pattern": model.pattern}),
    }
    merges = [
        f"# {len(model.merges)} merges: left id, right id",
        *(f"{a} {b}" for a, b in model.merges),
    ]
    files = {
        f"{name}_vocab.json": orjson.dumps(
            vocabulary, option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY
        ),
        f"{name}_merges.txt": "\n".join([*merges, ""]).encode(),
    }
    if model.clash is not None:
        return files
    ranks = {token: id_ for id_, token in enumerate(model.tokens) if id_ >= len(special)}
    # tiktoken drops the text that a pattern passes over.
    pattern = model.pattern
    expression = EXPRESSIONS.get(pattern) or rf"(?:{pattern})|(?:(?!(?:{pattern}))[\s\S])+"
    for_tiktoken = TiktokenTokenizer.of(format_ranks(ranks), expression, special)
    return files | for_tiktoken.files | model.as_huggingface().files


def load_bpe_files(folder: str, name: str) -> BpeModel:
    paths = f"{folder}/{name}_vocab.json", f"{folder}/{name}_merges.txt"
    vocabulary, merges = map(storage.read, paths)
    return parse_bpe_files(vocabulary, merges, *map(storage.shown, paths))


def parse_bpe_files(
    vocabulary: bytes, merge_lines: bytes, vocab_place: str, merges_place: str
) -> BpeModel:
    try:
        saved = msgspec.json.decode(vocabulary.removeprefix(b"\xef\xbb\xbf"), type=_Vocabulary)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{vocab_place} is not a BPE vocabulary ({error}). {FIX}") from None
    special = tuple(sorted(saved.special_tokens, key=saved.special_tokens.__getitem__))
    tokens = list(BpeModel(special, saved.pattern, 0).tokens)
    if (
        sorted(saved.special_tokens.values()) != list(range(len(special)))
        or (saved.num_special, saved.num_base) != (len(special), 256)
        or any(saved.vocab.get(id_) != list(token) for id_, token in enumerate(tokens))
    ):
        raise DataError(f"{vocab_place}: its special tokens or bytes are out of place. {FIX}")
    merges = []
    for number, line in enumerate(merge_lines.removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        if not line.strip() or line.lstrip().startswith(b"#"):
            continue
        match = MERGE_LINE.fullmatch(line)
        left, right = map(int, match.groups()) if match else (-1, -1)
        if not len(special) <= min(left, right) <= max(left, right) < len(tokens):
            raise DataError(f"{merges_place}, line {number}: not two earlier ids. {FIX}")
        tokens.append(tokens[left] + tokens[right])
        if saved.vocab.get(len(tokens) - 1) != list(tokens[-1]):
            raise DataError(f"{merges_place}, line {number}: {vocab_place} disagrees. {FIX}")
        merges.append((left, right))
    if len(tokens) != len(saved.vocab):
        raise DataError(f"{merges_place} is cut short: {vocab_place} has more ids. {FIX}")
    return BpeModel(special, saved.pattern, saved.vocab_size, tuple(merges))
