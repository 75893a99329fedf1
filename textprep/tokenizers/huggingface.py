"""A `tokenizer.json`, run as it is written.

`load_definition` settles the many files of a published tokenizer into that one and a small config.
"""

import json
import re
from collections.abc import Collection, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import orjson
import tokenizers

from textprep.arrays import Ragged
from textprep.errors import DataError, TextprepError
from textprep.tokenizers import configs, gigatoken_engine
from textprep.tokenizers.base import (
    CannotEncode,
    ConfiguredTokenizer,
    Engine,
    NoFastEngine,
    Tokenizer,
    spell,
    unspell,
)
from textprep.tokenizers.configs import ADDED_TOKEN_FLAGS, CONFIG, config_with_roles, read_roles
from textprep.tokenizers.cutting import (
    find_kernel_rules,
    find_safe_cut,
    flatten_steps,
    is_byte_level,
)
from textprep.tokenizers.places import Folder, Place, cannot_load
from textprep.tokenizers.recognition import refuse_foreign

if TYPE_CHECKING:
    from textprep.tokenizers.pieces.models import KernelModel

DEFINITION = "tokenizer.json"
# A key of ours in the saved config, for start tokens that a class adds and the file does not.
START_IDS = "added_start_ids"
# Any other class may bring a post-processor where the file has none.
WITHOUT_START = (None, "PreTrainedTokenizer", "TokenizersBackend", "GPT2Tokenizer")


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
        config = config_with_roles(roles) | dict(other_settings)
        config_file = json.dumps(config, indent=2).encode() + b"\n"
        tokenizer = cls({DEFINITION: backend.to_str().encode(), CONFIG: config_file})
        tokenizer.__dict__["_backend"] = backend
        return tokenizer

    @classmethod
    def from_folder(cls, folder: str) -> "HuggingFaceTokenizer":
        return load_definition(Folder(folder))

    def with_special_tokens(self, added: Iterable[str]) -> "HuggingFaceTokenizer":
        backend = self.new_backend()
        backend.add_special_tokens(list(added))
        return self.of(backend, self.role_tokens, self.settings)

    def new_backend(self) -> tokenizers.Tokenizer:
        return tokenizers.Tokenizer.from_buffer(self.files[DEFINITION])

    @cached_property
    def _backend(self) -> tokenizers.Tokenizer:
        return self.new_backend()

    @cached_property
    def _definition(self) -> dict[str, Any]:
        """Without its bulky vocabulary and merges."""
        definition: dict[str, Any] = orjson.loads(self.files[DEFINITION])
        vocab = definition["model"].pop("vocab")
        definition["model"].pop("merges", None)
        ids = vocab.values() if isinstance(vocab, dict) else range(len(vocab))
        added_ids = [token["id"] for token in definition["added_tokens"]]
        definition["size"] = max([*ids, *added_ids], default=0) + 1
        return definition

    @cached_property
    def _added(self) -> dict[int, dict[str, Any]]:
        return {token["id"]: token for token in self._definition["added_tokens"]}

    @cached_property
    def _is_byte_level(self) -> bool:
        return is_byte_level(self._definition)

    @property
    def vocab_size(self) -> int:
        return int(self._definition["size"])

    @property
    def added_ids(self) -> Collection[int]:
        """Those of the special tokens, and of others that were added, such as `<think>`."""
        return self._added.keys()

    @property
    def special_tokens(self) -> dict[str, int]:
        return {token["content"]: id_ for id_, token in self._added.items() if token["special"]}

    @property
    def start_ids(self) -> list[int]:
        return list(self.settings.get(START_IDS, _find_start_ids(self._backend)))

    @cached_property
    def unknown_id(self) -> int | None:
        # The model's own, since a config may name one that it never gives, as GPT-2's does.
        model = self._definition["model"]
        token = model.get("unk_token")
        unknown: int | None = self.token_id(token) if token else model.get("unk_id")
        return None if unknown is None or self._spells_every_byte() else unknown

    def _spells_every_byte(self) -> bool:
        model = self._definition["model"]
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
        if prefix := self._definition["model"].get("continuing_subword_prefix"):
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
        if self._definition["model"]["type"] == "BPE":
            try:
                return self._gigatoken(parse_special)
            except NoFastEngine as refusal:
                why_not = str(refusal)
        rules = find_kernel_rules(self._definition)
        if not (rules or self.safe_cut):
            raise NoFastEngine(why_not)
        if self._fails_on_unknown_text():  # the guards' trials would then stop any build
            raise NoFastEngine("its vocabulary has no unknown token")

        from textprep.tokenizers.pieces.engine import PieceEngine  # it loads Numba

        added = [t["content"] for t in self._added.values() if parse_special or not t["special"]]
        model = self._model_for_kernels if rules else None
        return PieceEngine(rules, model, added, self.reference(parse_special), self.vocab_size)

    def _fails_on_unknown_text(self) -> bool:
        model = self._definition["model"]
        if model["type"] == "Unigram":
            return model["unk_id"] is None
        unknown = model["unk_token"]  # BPE may name none, and then skips what it does not know
        return unknown is not None and self._backend.model.token_to_id(unknown) is None

    @cached_property
    def _model_for_kernels(self) -> "KernelModel | None":
        from textprep.tokenizers.pieces.models import KernelModel

        # Asked of the reference, whose JSON parser may be off in the last bit of a score.
        return KernelModel.of(orjson.loads(self._backend.to_str())["model"], self.vocab_size)

    def _gigatoken(self, parse_special: bool) -> Engine:
        definition = orjson.loads(self.files[DEFINITION])
        if not parse_special:
            definition["added_tokens"] = [t for t in self._added.values() if not t["special"]]
        if self._is_byte_level:
            return gigatoken_engine.from_byte_level(definition, self.vocab_size)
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
        kept = {name: self._definition[name] for name in ("version", "normalizer", "pre_tokenizer")}
        return type(self)({DEFINITION: orjson.dumps(kept | {"model": model, "added_tokens": []})})

    @cached_property
    def normalizes(self) -> bool:  # type: ignore[override]
        return any(flatten_steps(self._definition["normalizer"]))

    @cached_property
    def safe_cut(self) -> re.Pattern[bytes] | None:  # type: ignore[override]
        normalize = self._backend.normalizer.normalize_str if self.normalizes else str
        return find_safe_cut(self._definition, normalize)


def _raise_first_refusal(backend: tokenizers.Tokenizer, strings: list[str]) -> None:
    for number, text in enumerate(strings):
        try:
            backend.encode(text, add_special_tokens=False)
        except MemoryError:
            raise
        except Exception as error:
            cause = f"the tokenizer cannot encode it ({str(error)[:200]})"
            raise CannotEncode(number, cause, "Give the tokenizer an unknown token.") from None


def _can_overlap(first: str, second: str) -> bool:
    return (
        first in second
        or second in first
        or any(
            first.endswith(second[:size]) or second.endswith(first[:size])
            for size in range(1, min(len(first), len(second)))
        )
    )


def load_definition(place: Place, name: str = DEFINITION) -> HuggingFaceTokenizer:
    data = place.read(name) or b""
    refuse_foreign(f"{place.shown}/{name}", data)
    try:
        backend = tokenizers.Tokenizer.from_buffer(data)
        if name != DEFINITION:  # a config beside it describes some other tokenizer
            return HuggingFaceTokenizer.of(backend, {})
        roles, starts = _settle_special_tokens(place, backend)
    except (TextprepError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # tokenizers raises bare Exceptions, and panics
        raise DataError(
            f"{place.shown}/{name} is not a valid tokenizer ({str(error)[:200]}). "
            "Fetch or save it again."
        ) from None
    settings = {} if starts == _find_start_ids(backend) else {START_IDS: starts}
    return HuggingFaceTokenizer.of(backend, roles, settings | _read_chat_settings(place, backend))


def load_converted(place: Place, model_type: str | None = None) -> HuggingFaceTokenizer:
    """Without a tokenizer.json, transformers builds one from the older files."""
    try:
        loaded = configs.load_auto_tokenizer(place.location, place.revision, model_type)
        if not hasattr(loaded, "backend_tokenizer"):
            raise ValueError(f"its class, {type(loaded).__name__}, has no tokenizer.json form")
        backend = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()) + 1:
            raise ValueError("it has no vocabulary file")
    except Exception as error:
        raise cannot_load(place, error) from None
    roles = read_roles(loaded.special_tokens_map)
    return HuggingFaceTokenizer.of(backend, roles, _read_chat_settings(place, backend))


def _find_start_ids(backend: tokenizers.Tokenizer) -> list[int]:
    """What its post-processor puts before a text."""
    probe = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    probe.post_processor = backend.post_processor
    encoding = probe.encode("a")
    return list(encoding.ids[: encoding.special_tokens_mask.index(0)])


def _settle_special_tokens(
    place: Place, backend: tokenizers.Tokenizer
) -> tuple[dict[str, str], list[int]]:
    """Gives the backend the tokens that it lacks. Returns the roles and the start ids."""
    config = place.settings(CONFIG)
    if _files_disagree(place, backend):
        loaded = configs.ask_auto_tokenizer(place, DEFINITION)
        _add_tokens_of(loaded, backend)
        _check_ids(backend, {id_: str(token) for id_, token in loaded.added_tokens_decoder.items()})
        config, starts = loaded.special_tokens_map, _find_start_ids(loaded.backend_tokenizer)
    else:
        starts = config.get(START_IDS, _find_start_ids(backend))
    return _find_roles(place, backend, config), starts


def _files_disagree(place: Place, backend: tokenizers.Tokenizer) -> bool:
    config, added = place.settings(CONFIG), backend.get_added_tokens_decoder()
    special = {token.content for token in added.values() if token.special}
    texts = {id_: token.content for id_, token in added.items()}
    adds_start = bool(_find_start_ids(backend))
    return (
        configs.configs_disagree(place, special.__contains__)
        or not configs.read_added_ids(place).items() <= texts.items()
        or config.get("add_bos_token") not in (None, adds_start)
        or (backend.post_processor is None and configs.read_class_name(place) not in WITHOUT_START)
    )


def _add_tokens_of(loaded: Any, backend: tokenizers.Tokenizer) -> None:
    """How a token of the file treats the spaces around it remains the file's to say."""
    present, special_ids = backend.get_added_tokens_decoder(), set(loaded.all_special_ids)
    for id_, theirs in sorted(loaded.added_tokens_decoder.items()):
        token = present.get(id_, theirs)
        is_special = token.special or theirs.special or id_ in special_ids
        if id_ not in present or is_special != token.special:
            token.special = is_special
            backend.add_tokens([token])


def _check_ids(backend: tokenizers.Tokenizer, texts: dict[int, str]) -> None:
    for id_, text in texts.items():
        if backend.token_to_id(text) != id_:
            raise ValueError(f"its config gives {text!r} the id {id_}, and it cannot have that id")


def _find_roles(
    place: Place, backend: tokenizers.Tokenizer, config: dict[str, Any]
) -> dict[str, str]:
    roles = read_roles(config)
    if not {"eos", "bos", "pad"} <= roles.keys():
        roles = read_roles(configs.read_special_tokens_map(place)) | roles
        model_config = place.settings(configs.MODEL_CONFIG)
        ids = {role: model_config.get(f"{role}_token_id") for role in ("eos", "bos", "pad")}
        if "eos" not in roles and not isinstance(ids["eos"], int):
            candidates = configs.read_end_candidates(place)
            ids["eos"] = candidates[0] if len(candidates) == 1 else None
        roles = _roles_by_id(backend, ids) | roles
    return {role: text for role, text in roles.items() if backend.token_to_id(text) is not None}


def _roles_by_id(backend: tokenizers.Tokenizer, ids: dict[str, Any]) -> dict[str, str]:
    """Older repositories name these tokens only in the model's configs."""
    added = backend.get_added_tokens_decoder()
    return {
        role: added[id_].content
        for role, id_ in ids.items()
        if isinstance(id_, int) and id_ in added
    }


def _read_chat_settings(place: Place, backend: tokenizers.Tokenizer) -> dict[str, Any]:
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    return configs.read_chat_settings(place, added)
