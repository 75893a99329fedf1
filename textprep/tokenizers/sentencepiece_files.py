"""Finds a SentencePiece model among a tokenizer's files, and settles them into it and a config."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec.structs import asdict, replace

from textprep.errors import DataError, TextprepError, UsageError
from textprep.tokenizers import auto_tokenizer, configs
from textprep.tokenizers.configs import ADDED_TOKENS, CONFIG, MODEL_CONFIG, roles_in
from textprep.tokenizers.places import Place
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
    return any(_read(place, name)[1].normalize("a") != "a" for name in models_in(place))


def how_to_use_alone(place: Place, name: str) -> str:
    if _has_code(place):
        return f"give --tokenizer the file {name} itself"
    return f"copy {name} to an empty folder as {MODEL}, and name that"


def _has_code(place: Place) -> bool:
    """Then the folder cannot be loaded, and naming the file is the only choice."""
    return bool(place.settings(CONFIG).get("auto_map"))


def alone(place: Place, name: str) -> dict[str, bytes]:
    use = None
    with suppress(TextprepError):  # the other files were not asked for, so they may be damaged
        use = None if _has_code(place) else other_use(place)
    if use:
        raise UsageError(
            f"The language model of {place.shown} may not use the ids of {name} as they are: "
            f"{use}. Give --tokenizer its Hub name or its whole folder. For this file's own ids, "
            f"{how_to_use_alone(place, name)}."
        )
    model, processor = _read(place, name)
    return files_of(model, _as_config(_own_roles(processor), _is_like_llamas(processor)), {})


def settled(place: Place) -> dict[str, bytes]:
    """For a place that has a plain model."""
    name = plain_model_in(place) or MODEL
    model, processor = _read(place, name)
    try:
        config = configs.special_tokens_map(place) | place.settings(CONFIG)
        added, roles = _added_tokens(place, config, processor), roles_in(config)
        if auto_tokenizer.configs_disagree(place, lambda t: id_of(t, processor, added) is not None):
            added, roles = _ask_transformers(place, name, processor, added)
        roles = _own_roles(processor) | roles
        roles = {r: text for r, text in roles.items() if id_of(text, processor, added) is not None}
    except TextprepError:
        raise
    except (ValueError, TypeError) as error:
        raise DataError(
            f"The tokens that {place.shown} lists beside {name} are not valid ({error}). "
            f"Mend its config, or give --tokenizer {name} itself."
        ) from None
    saved = _as_config(roles, _adds_start(place, processor))
    saved |= {"legacy": False} if config.get("legacy") is False else {}
    saved |= configs.chat_settings(place, {token.content for token in added.values()})
    return files_of(model, saved, added)


def _ask_transformers(
    place: Place, name: str, processor: Any, added: dict[int, AddedToken]
) -> tuple[dict[int, AddedToken], dict[str, str]]:
    """The added tokens with those that transformers calls special, and the roles."""
    loaded = auto_tokenizer.load_with_configs(place, name)
    for text, id_ in zip(loaded.all_special_tokens, loaded.all_special_ids, strict=True):
        token = replace(added.get(id_, AddedToken(text)), special=True)
        if not _is_models_own(id_, token, processor):
            added = added | {id_: token}
    return added, roles_in(loaded.special_tokens_map)


def _adds_start(place: Place, processor: Any) -> bool:
    if not (config := place.settings(CONFIG)):
        return _is_like_llamas(processor)
    return bool(config.get("add_bos_token", configs.class_named(place) == "CodeLlamaTokenizer"))


def _is_like_llamas(processor: Any) -> bool:
    """Llama, Mistral and Gemma add a start token, which their model files do not say."""
    return falls_back_to_bytes(processor) and len(processor) >= LLAMAS_PIECES


def falls_back_to_bytes(processor: Any) -> bool:
    return bool(processor.is_byte(processor.piece_to_id("<0x00>")))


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


def _as_config(roles: dict[str, str], adds_start: bool) -> dict[str, Any]:
    start = {"add_bos_token": True} if adds_start and "bos" in roles else {}
    return configs.config_naming(roles) | start


def _added_tokens(place: Place, config: dict[str, Any], processor: Any) -> dict[int, AddedToken]:
    """Those of the configs' tokens that the model alone would treat otherwise."""
    added = listed_tokens(config)
    if not added:  # as older releases of transformers saved them
        ids = msgspec.convert(place.settings(ADDED_TOKENS), dict[str, TokenId])
        added = _sentinels(place, config, processor)
        added |= {id_: AddedToken(text) for text, id_ in ids.items() if text}
    for text in configs.named_special(config):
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


def _is_models_own(id_: int, token: AddedToken, processor: Any) -> bool:
    if id_ >= len(processor) or processor.id_to_piece(id_) != token.content:
        return False
    is_special_already = processor.is_control(id_) or processor.is_unknown(id_)
    plain = AddedToken(token.content, special=True)
    return not token.special or (is_special_already and token == plain)
