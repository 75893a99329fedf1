"""A byte-level BPE model: special tokens, a pattern, and merges that name ids."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import orjson
import regex

from textprep.config.sections import BpeTraining, Tokenizing
from textprep.errors import UsageError, suggest
from textprep.tokenizers import patterns
from textprep.tokenizers.byte_level import spell
from textprep.tokenizers.encoder import TRIAL_TEXTS, Encoder
from textprep.tokenizers.huggingface import HuggingFaceTokenizer

EXPRESSIONS = {"gpt2": patterns.GPT2, "cl100k": patterns.LLAMA3, "o200k": patterns.O200K}
ROLE_NAMES = {
    "eos": ("<|endoftext|>", "</s>", "<eos>", "<|eos|>"),
    "bos": ("<s>", "<bos>", "<|bos|>", "<|startoftext|>"),
    "pad": ("<|padding|>", "<pad>", "<|pad|>", "[PAD]"),
    "unk": ("<|unk|>", "<unk>", "[UNK]"),
}


def plain_pieces(text: str, pattern: str) -> Iterator[str]:
    """Text that the pattern passes over is a piece too, so none is lost."""
    done = 0
    for match in regex.finditer(EXPRESSIONS.get(pattern, pattern), text):
        yield from filter(None, (text[done : match.start()], match[0]))
        done = match.end()
    if done < len(text):
        yield text[done:]


@dataclass(frozen=True)
class BpeModel:
    special_tokens: tuple[str, ...]
    pattern: str
    target: int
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
        tokens = [token.encode() for token in self.special_tokens] + [
            bytes([b]) for b in range(256)
        ]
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
            ours = [spell(piece.encode()) for piece in plain_pieces(text, self.pattern)]
            if ours != [piece for piece, _ in theirs.pre_tokenize_str(text)]:
                raise UsageError(f"--pattern would cut {text!r} otherwise in tokenizer.json. {fix}")

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.as_huggingface(), Tokenizing(max_uncut_size=1 << 40))

    def encode(self, texts: Sequence[bytes]) -> list[list[int]]:
        if self.clash is None:
            return [ids.tolist() for ids in self._encoder.encode(list(texts)).ids.to_arrays()]
        pieces = (plain_pieces(text.decode(), self.pattern) for text in texts)
        return [[id_ for piece in own for id_ in self._merged(piece.encode())] for own in pieces]

    @cached_property
    def _made_by(self) -> dict[tuple[int, int], int]:
        numbered = list(enumerate(self.merges, len(self.special_tokens) + 256))
        return {pair: id_ for id_, pair in reversed(numbered)}

    def _merged(self, piece: bytes) -> list[int]:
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
