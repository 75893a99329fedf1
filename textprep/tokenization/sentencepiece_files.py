"""Finds a SentencePiece model among a tokenizer's files, and settles them into it and a config."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, replace

from textprep.errors import DataError, TextprepError, UsageError
from textprep.tokenization import configs
from textprep.tokenization.configs import CONFIG, MODEL_CONFIG, roles_in, text_of
from textprep.tokenization.places import Place
from textprep.tokenization.recognition import is_sentencepiece

MODEL = "tokenizer.model"
ADDED_TOKENS = "added_tokens.json"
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

TokenId = Annotated[int, msgspec.Meta(ge=0, lt=1 << 31)]


class AddedToken(msgspec.Struct, frozen=True):
    content: Annotated[str, msgspec.Meta(min_length=1)]
    special: bool = False
    lstrip: bool = False
    rstrip: bool = False
    single_word: bool = False


def processor_of(model: bytes) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    processor.load_from_serialized_proto(model)
    return processor


def models_in(place: Place) -> list[str]:
    named = sorted(filter(MODEL_NAME.fullmatch, place.names))
    return [name for name in named if is_sentencepiece(place.head(name))]


def plain_model_in(place: Place) -> str | None:
    """The name of the model whose own ids are the tokenizer's, if there is one."""
    models = models_in(place)
    if not models or other_use(place):
        return None
    if MODEL in models:
        return MODEL
    if len(models) > 1:
        raise UsageError(
            f"{place.shown} holds several SentencePiece models ({', '.join(models)}). "
            "Give --tokenizer the file of one."
        )
    return models[0]


def other_use(place: Place) -> str | None:
    """What suggests that the ids are not simply those of the SentencePiece model."""
    config, named = place.settings(CONFIG), configs.class_named(place)
    model_type = place.settings(MODEL_CONFIG).get("model_type")
    if named and named not in PLAIN_CLASSES:
        return f"its config names the class {named}"
    if config.get("auto_map"):
        return f"its {CONFIG} names code of its own"
    if not named and model_type and not PLAIN_MODEL_TYPES.fullmatch(str(model_type)):
        return f"its {MODEL_CONFIG} is that of a {model_type} model"
    if not named and (numberings := place.names & OTHER_NUMBERINGS):
        return f"it has a {min(numberings)}"
    if config.get("do_lower_case"):
        return f"its {CONFIG} sets do_lower_case"
    if config.get("add_prefix_space") is False and _adds_leading_space(place):
        return f"its {CONFIG} turns add_prefix_space off"
    return None


def _adds_leading_space(place: Place) -> bool:
    return any(_read(place, name)[1].normalize("a") != "a" for name in models_in(place))


def doubts_about(place: Place, name: str) -> list[str]:
    """Warnings for one who takes the ids of this file alone."""
    use = None
    with suppress(TextprepError):  # the other files were not asked for
        use = other_use(place)
    if not use and name == FAIRSEQ_MODEL:
        use = "XLM-R, mBART and NLLB have a file of this name"
    if not use:
        return []
    return [
        f"The ids are those of {place.shown}/{name} alone, and its language model may use others: "
        f"{use}. For that model's ids, give --tokenizer its Hub name or its whole folder."
    ]


def alone(place: Place, name: str) -> dict[str, bytes]:
    model, processor = _read(place, name)
    return files_of(model, _as_config(_own_roles(processor)), {})


def settled(place: Place) -> dict[str, bytes]:
    """For a place that has a plain model."""
    name = plain_model_in(place) or MODEL
    model, processor = _read(place, name)
    if name == FAIRSEQ_MODEL and not configs.class_named(place):
        place.warnings += doubts_about(place, name)
    try:
        config = place.settings(configs.SPECIAL_TOKENS_MAP) | place.settings(CONFIG)
        added = _added_tokens(place, config, processor)
        roles = _own_roles(processor) | roles_in(config)
        roles = {r: text for r, text in roles.items() if id_of(text, processor, added) is not None}
    except TextprepError:
        raise
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The tokens that {place.shown} lists beside {name} are not valid ({error}). "
            f"Mend its config, or give --tokenizer {name} itself."
        ) from None
    saved = _as_config(roles) | ({"legacy": False} if config.get("legacy") is False else {})
    saved |= configs.chat_settings(place, {token.content for token in added.values()})
    return files_of(model, saved, added)


def files_of(
    model: bytes, config: dict[str, Any], added: Mapping[int, AddedToken]
) -> dict[str, bytes]:
    listed = {id_: asdict(added[id_]) | {"normalized": False} for id_ in sorted(added)}
    text = json.dumps(config | {"added_tokens_decoder": listed}, indent=2)
    return {MODEL: model, CONFIG: text.encode() + b"\n"}


def listed_tokens(config: dict[str, Any]) -> dict[int, AddedToken]:
    listed = config.get("added_tokens_decoder") or {}
    return msgspec.convert(listed, dict[TokenId, AddedToken], str_keys=True)


def id_of(text: str, processor: Any, added: Mapping[int, AddedToken]) -> int | None:
    for id_, token in added.items():
        if token.content == text:
            return id_
    found: int = processor.piece_to_id(text)  # the unknown id, for what is no piece
    return found if processor.id_to_piece(found) == text else None


def _read(place: Place, name: str) -> tuple[bytes, Any]:
    model = place.read(name) or b""
    try:
        processor = processor_of(model)
        processor.id_to_piece(list(range(len(processor))))  # raises for a piece that is not UTF-8
        return model, processor
    except (RuntimeError, ValueError):
        raise DataError(
            f"{place.shown}/{name} is a SentencePiece model that is cut short or damaged. "
            "Fetch it again."
        ) from None


def _own_roles(processor: Any) -> dict[str, str]:
    ids = {role: getattr(processor, f"{role}_id")() for role in ("eos", "bos", "pad", "unk")}
    return {role: processor.id_to_piece(id_) for role, id_ in ids.items() if id_ >= 0}


def _as_config(roles: dict[str, str]) -> dict[str, Any]:
    named = {f"{role}_token": roles[role] for role in configs.ROLES if role in roles}
    return configs.NEUTRAL_CLASS | named


def _added_tokens(place: Place, config: dict[str, Any], processor: Any) -> dict[int, AddedToken]:
    """Those of the configs' tokens that the model alone would treat otherwise."""
    added = listed_tokens(config)
    if not added:  # as older releases of transformers saved them
        ids = msgspec.convert(place.settings(ADDED_TOKENS), dict[str, TokenId])
        added = _sentinels(place, config, processor)
        added |= {id_: AddedToken(text) for text, id_ in ids.items() if text}
    for text in _named_special(config):
        if (id_ := id_of(text, processor, added)) is not None:
            added[id_] = replace(added.get(id_, AddedToken(text)), special=True)
    return {id_: token for id_, token in added.items() if not _is_models_own(id_, token, processor)}


def _sentinels(place: Place, config: dict[str, Any], processor: Any) -> dict[int, AddedToken]:
    """T5's are in no file. They follow the pieces, and count down."""
    named = configs.class_named(place)
    is_t5 = named in T5_CLASSES if named else place.settings(MODEL_CONFIG).get("model_type") == "t5"
    count = msgspec.convert(config.get("extra_ids", 100) if is_t5 else 0, TokenId)
    if count > len(processor):
        raise ValueError(f"extra_ids is {count:,}")
    last = len(processor) + count - 1
    return {last - n: AddedToken(f"<extra_id_{n}>", special=True) for n in range(count)}


def _named_special(config: dict[str, Any]) -> list[str]:
    tokens: list[Any] = list(roles_in(config).values())
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = config.get(key) or []
        tokens += listed.values() if isinstance(listed, dict) else listed
    return msgspec.convert(list(map(text_of, tokens)), list[str])


def _is_models_own(id_: int, token: AddedToken, processor: Any) -> bool:
    if id_ >= len(processor) or processor.id_to_piece(id_) != token.content:
        return False
    is_special_already = processor.is_control(id_) or processor.is_unknown(id_)
    plain = AddedToken(token.content, special=True)
    return not token.special or (is_special_already and token == plain)
