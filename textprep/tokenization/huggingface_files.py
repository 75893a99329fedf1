"""Settles a Hugging Face tokenizer's many files into a definition and a small config."""

import os
from typing import Any, NamedTuple

import tokenizers

from textprep.errors import DataError, TextprepError
from textprep.tokenization import auto_tokenizer, configs
from textprep.tokenization.configs import ADDED_TOKEN_FLAGS, CONFIG, roles_in
from textprep.tokenization.places import Place, cannot_load
from textprep.tokenization.recognition import refuse_foreign

DEFINITION = "tokenizer.json"


class Loaded(NamedTuple):
    backend: tokenizers.Tokenizer
    roles: dict[str, str]  # such as "eos", to the token's text
    chat: dict[str, Any]  # see `configs.chat_settings`


def from_definition(place: Place, name: str = DEFINITION) -> Loaded:
    data = place.read(name) or b""
    refuse_foreign(f"{place.shown}/{name}", data)
    try:
        backend = tokenizers.Tokenizer.from_buffer(data)
        if name != DEFINITION:  # a config beside it describes some other tokenizer
            return Loaded(backend, {}, {})
        _add_configured_tokens(backend, place.settings(CONFIG))
        roles = _roles(place, backend)
    except (TextprepError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # tokenizers raises bare Exceptions, and panics
        raise DataError(
            f"{place.shown}/{name} is not a valid tokenizer ({str(error)[:200]}). "
            "Fetch or save it again."
        ) from None
    place.warnings += auto_tokenizer.warnings_about(place, backend)
    return Loaded(backend, roles, _chat_settings(place, backend))


def _roles(place: Place, backend: tokenizers.Tokenizer) -> dict[str, str]:
    roles = roles_in(place.settings(CONFIG))
    if not {"eos", "bos", "pad"} <= roles.keys():
        roles = roles_in(place.settings(configs.SPECIAL_TOKENS_MAP)) | roles
        config = place.settings(configs.MODEL_CONFIG)
        ids = {role: config.get(f"{role}_token_id") for role in ("eos", "bos", "pad")}
        if "eos" not in roles and not isinstance(ids["eos"], int):
            candidates = configs.end_candidates(place)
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


def _add_configured_tokens(backend: tokenizers.Tokenizer, config: dict[str, Any]) -> None:
    """transformers adds the tokens that only the config lists, so models know them."""
    present = backend.get_added_tokens_decoder()
    listed = {int(id_): token for id_, token in config.get("added_tokens_decoder", {}).items()}
    for id_, token in sorted(listed.items()):
        if id_ not in present:
            flags = {name: token[name] for name in (*ADDED_TOKEN_FLAGS, "normalized", "special")}
            backend.add_tokens([tokenizers.AddedToken(token["content"], **flags)])
            if backend.token_to_id(token["content"]) != id_:
                raise ValueError(
                    f"its config gives {token['content']!r} the id {id_}, which is taken"
                )


def _chat_settings(place: Place, backend: tokenizers.Tokenizer) -> dict[str, Any]:
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    return configs.chat_settings(place, added)


def converted(place: Place, model_type: str | None = None) -> Loaded:
    """Without a tokenizer.json, transformers builds one from the older files."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer

    try:
        loaded: Any = AutoTokenizer.from_pretrained(
            place.location,
            revision=place.revision,
            tokenizer_type=model_type,
            trust_remote_code=False,
        )
        if not hasattr(loaded, "backend_tokenizer"):
            raise ValueError(f"its class, {type(loaded).__name__}, has no tokenizer.json form")
        backend = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()) + 1:
            raise ValueError("it has no vocabulary file")
    except Exception as error:
        raise cannot_load(place, error) from None
    return Loaded(backend, roles_in(loaded.special_tokens_map), _chat_settings(place, backend))
