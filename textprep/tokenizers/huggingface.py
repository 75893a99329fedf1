"""A `tokenizer.json`, run as it is written."""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson
import tokenizers

from textprep.arrays import Ragged
from textprep.tokenizers import gigatoken_engine, gigatoken_gaps, huggingface_files, patterns
from textprep.tokenizers.base import (
    CannotEncode,
    ConfiguredTokenizer,
    Engine,
    NoFastEngine,
    Tokenizer,
)
from textprep.tokenizers.byte_level import spell, unspell
from textprep.tokenizers.configs import ADDED_TOKEN_FLAGS, CONFIG, config_naming, roles_in
from textprep.tokenizers.huggingface_files import DEFINITION, START_IDS
from textprep.tokenizers.pieces.rules import rules_of
from textprep.tokenizers.places import Folder
from textprep.tokenizers.steps import LOCAL_NORMALIZERS, WORD_SPLITTERS, steps_of

if TYPE_CHECKING:
    from textprep.tokenizers.pieces.new_pieces import Model


class HuggingFaceTokenizer(ConfiguredTokenizer):
    kind = "huggingface"
    reference_name = "tokenizers"
    defining_files = (DEFINITION,)

    @classmethod
    def of(
        cls,
        backend: tokenizers.Tokenizer,
        roles: Mapping[str, str],
        other_settings: Mapping[str, Any] = {},
    ) -> "HuggingFaceTokenizer":
        """`roles` maps such as "eos" to the token's text. `other_settings` go into the config."""
        backend.no_truncation()
        backend.no_padding()
        if getattr(backend.model, "dropout", None):
            backend.model.dropout = None
        config = config_naming(roles) | dict(other_settings)
        tokenizer = cls(
            {
                DEFINITION: backend.to_str().encode(),
                CONFIG: json.dumps(config, indent=2).encode() + b"\n",
            }
        )
        tokenizer.__dict__["_backend"] = backend
        return tokenizer

    @classmethod
    def from_folder(cls, folder: str) -> "HuggingFaceTokenizer":
        return cls.of(*huggingface_files.from_definition(Folder(folder)))

    def with_special_tokens(self, added: Iterable[str]) -> "HuggingFaceTokenizer":
        backend = self.new_backend()
        backend.add_special_tokens(list(added))
        return self.of(backend, self._role_tokens, self.settings)

    def new_backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_buffer(self.files[DEFINITION])

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        return self.new_backend()

    @cached_property
    def _rules(self) -> dict[str, Any]:
        """The definition without its bulky vocabulary and merges."""
        rules: dict[str, Any] = orjson.loads(self.files[DEFINITION])
        vocab = rules["model"].pop("vocab")
        rules["model"].pop("merges", None)
        ids = vocab.values() if isinstance(vocab, dict) else range(len(vocab))
        rules["size"] = (
            max([*ids, *(token["id"] for token in rules["added_tokens"])], default=0) + 1
        )
        return rules

    @cached_property
    def _added(self) -> dict[int, dict[str, Any]]:
        return {token["id"]: token for token in self._rules["added_tokens"]}

    @cached_property
    def _role_tokens(self) -> dict[str, str]:
        return roles_in(self.settings)

    @cached_property
    def _is_byte_level(self) -> bool:
        return any(step["type"] == "ByteLevel" for step in steps_of(self._rules["pre_tokenizer"]))

    @property
    def vocab_size(self) -> int:
        return int(self._rules["size"])

    @property
    def added_ids(self) -> Collection[int]:
        """Those of the special tokens, and of others that were added, such as `<think>`."""
        return self._added.keys()

    @property
    def special_tokens(self) -> dict[str, int]:
        return {token["content"]: id_ for id_, token in self._added.items() if token["special"]}

    @property
    def roles(self) -> dict[str, int]:
        ids = {role: self.token_id(token) for role, token in self._role_tokens.items()}
        return {role: id_ for role, id_ in ids.items() if id_ is not None}

    @property
    def start_ids(self) -> list[int]:
        return list(self.settings.get(START_IDS, huggingface_files.start_ids(self._backend)))

    @cached_property
    def unknown_id(self) -> int | None:
        # The model's own, since a config may name one that it never gives, as GPT-2's does.
        model = self._rules["model"]
        token = model.get("unk_token")
        unknown: int | None = self.token_id(token) if token else model.get("unk_id")
        return None if unknown is None or self._spells_every_byte() else unknown

    def _spells_every_byte(self) -> bool:
        model = self._rules["model"]
        if model.get("byte_fallback"):
            tokens = [f"<0x{byte:02X}>" for byte in range(256)]
        elif self._is_byte_level and model["type"] in ("BPE", "Unigram"):
            tokens = [spell(bytes([byte])) for byte in range(256)]
        else:
            return False
        return None not in map(self.token_id, tokens)

    def token_id(self, token: str) -> int | None:
        found: int | None = self._backend.token_to_id(token)
        return found

    def token_bytes(self, token_id: int) -> bytes | None:
        if token_id in self._added:
            return str(self._added[token_id]["content"]).encode()
        token = self._backend.id_to_token(token_id) if 0 <= token_id < self.vocab_size else None
        if token is None:
            return None
        if self._is_byte_level:
            return unspell(token)
        if prefix := self._rules["model"].get("continuing_subword_prefix"):
            token = token.removeprefix(prefix) if token.startswith(prefix) else " " + token
        if byte := re.fullmatch("<0x([0-9A-F]{2})>", token):
            return bytes.fromhex(byte[1])
        return str(token).replace("▁", " ").encode()

    def reference(self, parse_special: bool) -> Engine:
        backend = self._backend

        def encode(texts: list[bytes]) -> Ragged:
            backend.encode_special_tokens = not parse_special
            strings = [text.decode() for text in texts]
            try:
                encodings = backend.encode_batch_fast(strings, add_special_tokens=False)
            except Exception:  # it has no class of its own, and does not say which text it was
                _raise_first_refusal(backend, strings)
                raise
            return Ragged.of_lists([encoding.ids for encoding in encodings])

        return encode

    def fast_engine(self, parse_special: bool) -> Engine:
        why_not = "no place is known where a text can be cut for it"
        if self._rules["model"]["type"] == "BPE":
            try:
                return self._gigatoken(parse_special)
            except NoFastEngine as refusal:
                why_not = str(refusal)
        rules = rules_of(self._rules)
        if not (rules or self.safe_cut):
            raise NoFastEngine(why_not)
        if self._fails_on_unknown_text():  # the guards' trials would then stop any build
            raise NoFastEngine("its vocabulary has no unknown token")

        from textprep.tokenizers.pieces.engine import PieceEngine  # it loads Numba

        added = [t["content"] for t in self._added.values() if parse_special or not t["special"]]
        model = self._model_for_kernels if rules else None
        return PieceEngine(rules, model, added, self.reference(parse_special), self.vocab_size)

    def _fails_on_unknown_text(self) -> bool:
        model = self._rules["model"]
        if model["type"] == "Unigram":
            return model["unk_id"] is None
        unknown = model["unk_token"]  # BPE may name none, and then skips what it does not know
        return unknown is not None and self._backend.model.token_to_id(unknown) is None

    @cached_property
    def _model_for_kernels(self) -> "Model | None":
        from textprep.tokenizers.pieces.new_pieces import Model

        # Asked of the reference, whose JSON parser may be off in the last bit of a score.
        return Model.of(orjson.loads(self._backend.to_str())["model"], self.vocab_size)

    def _gigatoken(self, parse_special: bool) -> Engine:
        definition = orjson.loads(self.files[DEFINITION])
        if not parse_special:
            definition["added_tokens"] = [t for t in self._added.values() if not t["special"]]
        if self._is_byte_level:
            return gigatoken_gaps.engine_for(definition, self.vocab_size, self.reference(False))
        return gigatoken_engine.from_json(orjson.dumps(definition))

    def doubtful_strings(self, parse_special: bool) -> list[bytes]:
        tokens = list(self._added.values())
        ordinary = [token["content"] for token in tokens if not token["special"]]
        doubtful = []
        for token in tokens:
            if token["special"] and not parse_special:
                # The reference finds it and steps over it, which hides a token that overlaps it.
                if any(_can_overlap(token["content"], other) for other in ordinary):
                    doubtful.append(token["content"].encode())
            elif any(token[flag] for flag in ADDED_TOKEN_FLAGS):
                doubtful.append(token["content"].encode())
        return doubtful

    def with_merges(self, pairs: list[bytes]) -> Tokenizer:
        if not self._is_byte_level:
            return self
        tokens = [bytes([byte]) for byte in range(256)] + pairs
        model = {
            "type": "BPE",
            "vocab": {spell(token): id_ for id_, token in enumerate(tokens)},
            "merges": [[spell(pair[:1]), spell(pair[1:])] for pair in pairs],
        }
        rules = {name: self._rules[name] for name in ("version", "normalizer", "pre_tokenizer")}
        return type(self)({DEFINITION: orjson.dumps(rules | {"model": model, "added_tokens": []})})

    @cached_property
    def normalizes(self) -> bool:  # type: ignore[override]
        return any(steps_of(self._rules["normalizer"]))

    @cached_property
    def safe_cut(self) -> re.Pattern[bytes] | None:  # type: ignore[override]
        tokens = self._added.values()
        if any(map(self._reaches_over_a_cut, tokens)):
            return None
        normalizers = {step["type"] for step in steps_of(self._rules["normalizer"])}
        steps = list(steps_of(self._rules["pre_tokenizer"]))
        if not normalizers <= LOCAL_NORMALIZERS or not _cuts_before_spaces(steps):
            return None
        lines_too = (
            self._is_byte_level
            and normalizers <= {"NFC"}
            and not any(step.get("add_prefix_space") for step in steps)
            and not any(t["lstrip"] or "\n" in t["content"] for t in tokens)
        )
        return patterns.BEFORE_SPACE_OR_LINE if lines_too else patterns.BEFORE_SPACE

    def _reaches_over_a_cut(self, token: dict[str, Any]) -> bool:
        """Whether a cut between a visible character and a space can change where it is found."""
        if token["rstrip"] or re.search(r"\S ", token["content"]):
            return True
        # It may be sought in its normalized form, in which "▁" or a tab may have become a space.
        is_normalized = token["normalized"] and self.normalizes
        normalized = self._backend.normalizer.normalize_str if is_normalized else str
        sought = normalized(token["content"])
        if token["single_word"]:  # then the character before it counts too
            sought = "a" + sought
        # BERT's normalizer puts spaces around an ideograph. No text is cut at those.
        after_spaces = re.findall(r"(?s)[!-~] (?=(.?))", sought)
        return any(normalized(following) != f" {following} " for following in after_spaces)


def _raise_first_refusal(backend: tokenizers.Tokenizer, strings: list[str]) -> None:
    for number, text in enumerate(strings):
        try:
            backend.encode(text, add_special_tokens=False)
        except MemoryError:
            raise
        except Exception as error:
            cause = f"the tokenizer cannot encode it ({str(error)[:200]})"
            raise CannotEncode(number, cause, "Give the tokenizer an unknown token.") from None


def _cuts_before_spaces(steps: list[dict[str, Any]]) -> bool:
    """Whether a space after a visible character starts a piece, wherever the text begins."""
    if any(step.get("prepend_scheme") == "first" for step in steps[1:]):
        return False
    for step in steps:
        match step:
            case {"type": "ByteLevel", "use_regex": True} | {"type": "Metaspace", "split": True}:
                return True
            case {"type": "Split", "behavior": "Isolated", "invert": False}:
                return step["pattern"].get("Regex") in patterns.CUTTABLE
            case {"type": "Digits" | "Punctuation"} if step.get("behavior") in (None, "Isolated"):
                continue
            case _:
                return step["type"] in WORD_SPLITTERS
    return False


def _can_overlap(first: str, second: str) -> bool:
    return (
        first in second
        or second in first
        or any(
            first.endswith(second[:size]) or second.endswith(first[:size])
            for size in range(1, min(len(first), len(second)))
        )
    )
