"""A SentencePiece model, with the ids of `sentencepiece` and the tokens that a config adds.

Some language models have such a file and do not use its ids, so loading first rules that out.
"""

import json
import re
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from functools import cached_property
from importlib.metadata import version
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, replace

from textprep.arrays import Ragged
from textprep.errors import DataError, TextprepError, UsageError
from textprep.hashing import key_of, sha256
from textprep.tokenizers import configs, gigatoken_engine
from textprep.tokenizers.base import ConfiguredTokenizer, Engine, Tokenizer
from textprep.tokenizers.configs import ADDED_TOKENS, CONFIG, MODEL_CONFIG, read_roles
from textprep.tokenizers.places import Folder, Place
from textprep.tokenizers.recognition import is_sentencepiece

MODEL = "tokenizer.model"
FAIRSEQ_MODEL = "sentencepiece.bpe.model"
OTHER_NUMBERINGS = {"dict.txt", "vocab.json", "tekken.json"}
MODEL_NAME = re.compile(r"[^/]*\.(?:model(?:\.v\w+)?|spm)")  # Mistral's end in such as .v3

# These use a model's ids as they are. Others number them anew, as XLM-R does, or lower the case.
T5_CLASSES = {"T5Tokenizer", "MT5Tokenizer"}
PLAIN_CLASSES = {
    *("LlamaTokenizer", "CodeLlamaTokenizer", "GemmaTokenizer", *T5_CLASSES),
    *("PreTrainedTokenizer", "TokenizersBackend", "SentencePieceBackend"),
}
PLAIN_MODEL_TYPES = re.compile(r"llama|mistral|mixtral|phi3|gemma.*|(?:long|u?m)?t5")

LLAMAS_PIECES = 32_000

TokenId = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]


class AddedToken(msgspec.Struct, frozen=True):
    content: Annotated[str, msgspec.Meta(min_length=1)]
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


class SentencePieceTokenizer(ConfiguredTokenizer):
    kind = "sentencepiece"
    reference_name = "sentencepiece"
    reference_rate = 10e6
    defining_files = (MODEL,)  # and a part of the config: see `fingerprint`

    def __init__(self, files: Mapping[str, bytes]) -> None:
        super().__init__(files)
        self._config: dict[str, Any] = self.settings
        self._added = _listed_tokens(self._config)
        # Whether text after a token gets the model's leading space, as a document does.
        self._restarts = self._config.get("legacy") is not False

    @classmethod
    def is_in(cls, folder: str, names: Set[str]) -> bool:
        return find_plain_model(Folder(folder)) is not None

    @classmethod
    def from_folder(cls, folder: str) -> Tokenizer:
        return load_with_configs(Folder(folder))

    @property
    def reference_release(self) -> object:
        return version(self.reference_name)  # its last number is the one that moves

    @cached_property
    def fingerprint(self) -> str:
        """Roles and chat templates change no id, so they are left out."""
        added = key_of(sorted(self._added.items()), self._restarts)
        return sha256([self.kind.encode(), sha256([self.files[MODEL]]).encode(), added.encode()])

    @cached_property
    def _processor(self) -> Any:
        return _load_processor(self.files[MODEL])

    @cached_property
    def _tokens(self) -> dict[int, AddedToken]:
        """Those that the library never makes of text, and those that the config adds."""
        model = self._processor
        ids = (id_ for id_ in range(len(model)) if model.is_control(id_) or model.is_unknown(id_))
        return {id_: AddedToken(model.id_to_piece(id_), special=True) for id_ in ids} | self._added

    @cached_property
    def vocab_size(self) -> int:
        return max(len(self._processor), max(self._added, default=0) + 1)

    @property
    def special_tokens(self) -> dict[str, int]:
        return {token.content: id_ for id_, token in self._tokens.items() if token.special}

    @property
    def start_ids(self) -> list[int]:
        adds_start = self._config.get("add_bos_token") and "bos" in self.roles
        return [self.roles["bos"]] if adds_start else []

    @cached_property
    def unknown_id(self) -> int | None:
        model = self._processor
        return None if _falls_back_to_bytes(model) else int(model.unk_id())

    def token_id(self, token: str) -> int | None:
        return _find_id(token, self._processor, self._added)

    def token_bytes(self, token_id: int) -> bytes | None:
        if token_id in self._added:
            return self._added[token_id].content.encode()
        if not 0 <= token_id < len(self._processor):
            return None
        piece: str = self._processor.id_to_piece(token_id)
        if self._processor.is_byte(token_id):
            return bytes.fromhex(piece[3:5])  # of "<0x0A>"
        return piece.replace("▁", " ").encode()

    def with_special_tokens(self, added: Iterable[str]) -> Tokenizer:
        tokens, next_id = dict(self._added), self.vocab_size
        for text in dict.fromkeys(filter(None, added)):
            if (id_ := self.token_id(text)) is None:
                id_, next_id = next_id, next_id + 1
            tokens[id_] = replace(tokens.get(id_, AddedToken(text)), special=True)
        return _make_tokenizer(self.files[MODEL], self._config, tokens)

    def fast_engine(self, parse_special: bool) -> Engine:
        model = _parse_model(self._text_processor.serialized_model_proto())
        return gigatoken_engine.from_sentencepiece(model, self._text_processor.normalize)

    def doubtful_strings(self, parse_special: bool) -> list[bytes]:
        """Only the reference cuts tokens out. Hundreds may differ in no more than a number."""
        starts = {re.sub(r"(?s)(?<=\D{4})\d.*", "", text) for text in self._cut_out(parse_special)}
        return [text.encode() for text in (gigatoken_engine.NO_TEXT, *sorted(starts))]

    def _cut_out(self, parse_special: bool) -> dict[str, tuple[int, AddedToken]]:
        tokens = self._tokens.items()
        return {t.content: (id_, t) for id_, t in tokens if parse_special or not t.special}

    def reference(self, parse_special: bool) -> Engine:
        cut_out, encode_text = self._cut_out(parse_special), self._text_processor.encode
        if not cut_out:
            return lambda texts: Ragged.of_lists([encode_text(text) for text in texts])
        pattern = _compile_splitter(token for _, token in cut_out.values())

        def encode(text: bytes) -> list[int]:
            parts = pattern.split(text.decode())
            stretches, found = parts[::2], [cut_out[content] for content in parts[1::2]]
            for index, (_, token) in enumerate(found):
                if token.lstrip:
                    stretches[index] = stretches[index].rstrip()
                if token.rstrip:
                    stretches[index + 1] = stretches[index + 1].lstrip()
            ids: list[int] = encode_text(stretches[0])
            for (id_, _), stretch in zip(found, stretches[1:], strict=True):
                ids += [id_, *self._encode_after_token(stretch)]
            return ids

        return lambda texts: Ragged.of_lists([encode(text) for text in texts])

    def _encode_after_token(self, text: str) -> Any:
        # A model that drops leading spaces keeps this one only as its own leading space.
        if self._restarts or (text[:1].isspace() and self._drops_spaces):
            return self._text_processor.encode(text)
        return self._continuing_processor.encode(text)

    @cached_property
    def _drops_spaces(self) -> bool:
        return not self._processor.normalize(" ")

    @cached_property
    def _text_processor(self) -> Any:
        if any(token.special and id_ < len(self._processor) for id_, token in self._added.items()):
            return self._edited_processor(leading_space=True)
        return self._processor

    @cached_property
    def _continuing_processor(self) -> Any:
        return self._edited_processor(leading_space=False)

    def _edited_processor(self, *, leading_space: bool) -> Any:
        """The library finds a user-defined piece in any text. A special one must stay text."""
        model = _parse_model(self.files[MODEL])
        for id_ in self.special_tokens.values():
            piece = model.pieces[id_] if id_ < len(model.pieces) else None
            # A single character has no other spelling.
            if piece and piece.type == piece.USER_DEFINED and len(piece.piece) > 1:
                piece.type = piece.CONTROL
        model.normalizer_spec.add_dummy_prefix &= leading_space
        return _load_processor(model.SerializeToString())


def _compile_splitter(tokens: Iterable[AddedToken]) -> re.Pattern[str]:
    """Its `split` gives stretches of text, with one token between each two."""
    choices = []
    for token in sorted(tokens, key=lambda token: -len(token.content)):
        literal = re.escape(token.content)
        choices.append(rf"(?<!\w){literal}(?!\w)" if token.single_word else literal)
    return re.compile(f"({'|'.join(choices)})")


def load_model_file(place: Place, name: str) -> SentencePieceTokenizer:
    """The file's own ids. Nothing beside it is applied."""
    use = None
    with suppress(TextprepError):  # the other files were not asked for, so they may be damaged
        use = None if _has_code(place) else why_other_ids(place)
    if use:
        raise UsageError(
            f"The language model of {place.shown} may not use the ids of {name} as they are: "
            f"{use}. Give --tokenizer its Hub name or its whole folder. For this file's own ids, "
            f"{how_to_use_alone(place, name)}."
        )
    model, processor = _read_model(place, name)
    return _make_tokenizer(
        model, _make_config(_model_roles(processor), _is_like_llamas(processor)), {}
    )


def load_with_configs(place: Place) -> SentencePieceTokenizer:
    """For a place that has a plain model."""
    name = find_plain_model(place) or MODEL
    model, processor = _read_model(place, name)
    try:
        config = configs.read_special_tokens_map(place) | place.settings(CONFIG)
        added, roles = _read_added_tokens(place, config, processor), read_roles(config)
        if configs.configs_disagree(place, lambda t: _find_id(t, processor, added) is not None):
            added, roles = _ask_transformers(place, name, processor, added)
        roles = _model_roles(processor) | roles
        roles = {
            r: text for r, text in roles.items() if _find_id(text, processor, added) is not None
        }
    except TextprepError:
        raise
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The tokens that {place.shown} lists beside {name} are not valid ({error}). "
            f"Mend its config, or give --tokenizer {name} itself."
        ) from None
    saved = _make_config(roles, _adds_start(place, processor))
    saved |= {"legacy": False} if config.get("legacy") is False else {}
    saved |= configs.read_chat_settings(place, {token.content for token in added.values()})
    return _make_tokenizer(model, saved, added)


def find_models(place: Place) -> list[str]:
    named = sorted(filter(MODEL_NAME.fullmatch, place.names))
    return [name for name in named if is_sentencepiece(place.head(name))]


def find_plain_model(place: Place) -> str | None:
    """The name of the model whose own ids are the tokenizer's, if there is one."""
    models = find_models(place)
    if not models or why_other_ids(place):
        return None
    if MODEL in models:
        return MODEL
    if len(models) > 1:
        raise UsageError(
            f"{place.shown} holds several SentencePiece models ({', '.join(models)}). "
            "Give --tokenizer the file of one."
        )
    return models[0]


def why_other_ids(place: Place) -> str | None:
    """What suggests that the ids are not simply those of the SentencePiece model."""
    config, named = place.settings(CONFIG), configs.read_class_name(place)
    model_type = place.settings(MODEL_CONFIG).get("model_type")
    if named and named not in PLAIN_CLASSES:
        return f"its config names the class {named}"
    if _has_code(place):
        return f"its {CONFIG} names code of its own"
    if not named and model_type and not PLAIN_MODEL_TYPES.fullmatch(str(model_type)):
        return f"its {MODEL_CONFIG} is that of a {model_type} model"
    if not named and FAIRSEQ_MODEL in place.names:
        return f"it has a {FAIRSEQ_MODEL}, whose pieces XLM-R, mBART and NLLB number anew"
    if not named and (numberings := place.names & OTHER_NUMBERINGS):
        return f"it has a {min(numberings)}"
    if config.get("do_lower_case"):
        return f"its {CONFIG} sets do_lower_case"
    if config.get("add_prefix_space") is False and _adds_leading_space(place):
        return f"its {CONFIG} turns add_prefix_space off"
    return None


def _adds_leading_space(place: Place) -> bool:
    return any(_read_model(place, name)[1].normalize("a") != "a" for name in find_models(place))


def how_to_use_alone(place: Place, name: str) -> str:
    if _has_code(place):
        return f"give --tokenizer the file {name} itself"
    return f"copy {name} to an empty folder as {MODEL}, and name that"


def _has_code(place: Place) -> bool:
    """Then the folder cannot be loaded, and naming the file is the only choice."""
    return bool(place.settings(CONFIG).get("auto_map"))


def _read_model(place: Place, name: str) -> tuple[bytes, Any]:
    model = place.read(name) or b""
    try:
        processor = _load_processor(model)
        processor.id_to_piece(list(range(len(processor))))  # raises for a piece that is not UTF-8
        return model, processor
    except (RuntimeError, ValueError):
        raise DataError(
            f"{place.shown}/{name} is a SentencePiece model that is cut short or damaged. "
            "Fetch it again."
        ) from None


def _parse_model(model: bytes) -> Any:
    from sentencepiece import sentencepiece_model_pb2

    messages: Any = sentencepiece_model_pb2  # its classes are made as it is imported
    return messages.ModelProto.FromString(model)


def _load_processor(model: bytes) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    return processor


def _ask_transformers(
    place: Place, name: str, processor: Any, added: dict[int, AddedToken]
) -> tuple[dict[int, AddedToken], dict[str, str]]:
    """The added tokens with those that transformers calls special, and the roles."""
    loaded = configs.ask_auto_tokenizer(place, name)
    for text, id_ in zip(loaded.all_special_tokens, loaded.all_special_ids, strict=True):
        token = replace(added.get(id_, AddedToken(text)), special=True)
        if not _is_builtin_piece(id_, token, processor):
            added = added | {id_: token}
    return added, read_roles(loaded.special_tokens_map)


def _adds_start(place: Place, processor: Any) -> bool:
    if not (config := place.settings(CONFIG)):
        return _is_like_llamas(processor)
    return bool(config.get("add_bos_token", configs.read_class_name(place) == "CodeLlamaTokenizer"))


def _is_like_llamas(processor: Any) -> bool:
    """Llama, Mistral and Gemma add a start token, which their model files do not say."""
    return _falls_back_to_bytes(processor) and len(processor) >= LLAMAS_PIECES


def _falls_back_to_bytes(processor: Any) -> bool:
    return bool(processor.is_byte(processor.piece_to_id("<0x00>")))


def _make_tokenizer(
    model: bytes, config: dict[str, Any], added: Mapping[int, AddedToken]
) -> SentencePieceTokenizer:
    listed = {id_: asdict(added[id_]) | {"normalized": False} for id_ in sorted(added)}
    text = json.dumps(config | {"added_tokens_decoder": listed}, indent=2)
    return SentencePieceTokenizer({MODEL: model, CONFIG: text.encode() + b"\n"})


def _listed_tokens(config: dict[str, Any]) -> dict[int, AddedToken]:
    listed = config.get("added_tokens_decoder") or {}
    return msgspec.convert(listed, dict[TokenId, AddedToken], str_keys=True)


def _find_id(text: str, processor: Any, added: Mapping[int, AddedToken]) -> int | None:
    for id_, token in added.items():
        if token.content == text:
            return id_
    found: int = processor.piece_to_id(text)  # the unknown id, for what is no piece
    return found if processor.id_to_piece(found) == text else None


def _model_roles(processor: Any) -> dict[str, str]:
    ids = {role: getattr(processor, f"{role}_id")() for role in ("eos", "bos", "pad", "unk")}
    return {role: processor.id_to_piece(id_) for role, id_ in ids.items() if id_ >= 0}


def _make_config(roles: dict[str, str], adds_start: bool) -> dict[str, Any]:
    start = {"add_bos_token": True} if adds_start and "bos" in roles else {}
    return configs.config_with_roles(roles) | start


def _read_added_tokens(
    place: Place, config: dict[str, Any], processor: Any
) -> dict[int, AddedToken]:
    """Those of the configs' tokens that the model alone would treat otherwise."""
    added = _listed_tokens(config)
    if not added:  # as older releases of transformers saved them
        ids = msgspec.convert(place.settings(ADDED_TOKENS), dict[str, TokenId])
        added = _t5_sentinels(place, config, processor)
        added |= {id_: AddedToken(text) for text, id_ in ids.items() if text}
    for text in configs.list_special_tokens(config):
        if (id_ := _find_id(text, processor, added)) is not None:
            added[id_] = replace(added.get(id_, AddedToken(text)), special=True)
    return {
        id_: token for id_, token in added.items() if not _is_builtin_piece(id_, token, processor)
    }


def _t5_sentinels(place: Place, config: dict[str, Any], processor: Any) -> dict[int, AddedToken]:
    """T5's are in no file. They follow the pieces, and count down."""
    named = configs.read_class_name(place)
    is_t5 = named in T5_CLASSES if named else place.settings(MODEL_CONFIG).get("model_type") == "t5"
    count = msgspec.convert(config.get("extra_ids", 100) if is_t5 else 0, TokenId)
    if count > len(processor):
        raise ValueError(f"extra_ids is {count:,}")
    last = len(processor) + count - 1
    return {last - n: AddedToken(f"<extra_id_{n}>", special=True) for n in range(count)}


def _is_builtin_piece(id_: int, token: AddedToken, processor: Any) -> bool:
    if id_ >= len(processor) or processor.id_to_piece(id_) != token.content:
        return False
    is_special_already = processor.is_control(id_) or processor.is_unknown(id_)
    plain = AddedToken(token.content, special=True)
    return not token.special or (is_special_already and token == plain)
