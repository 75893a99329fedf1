"""Settles a Hugging Face tokenizer's many files into a definition and a small config."""

from typing import Any, NamedTuple

import tokenizers

from textprep.errors import DataError, TextprepError
from textprep.tokenizers import auto_tokenizer, configs
from textprep.tokenizers.configs import CONFIG, roles_in
from textprep.tokenizers.places import Place, cannot_load
from textprep.tokenizers.recognition import refuse_foreign

DEFINITION = "tokenizer.json"
# A key of ours in the saved config, for start tokens that a class adds and the file does not.
START_IDS = "added_start_ids"
# Any other class may bring a post-processor where the file has none.
WITHOUT_START = (None, "PreTrainedTokenizer", "TokenizersBackend", "GPT2Tokenizer")


class Loaded(NamedTuple):
    backend: tokenizers.Tokenizer
    roles: dict[str, str]  # such as "eos", to the token's text
    settings: dict[str, Any]  # the rest of the config


def from_definition(place: Place, name: str = DEFINITION) -> Loaded:
    data = place.read(name) or b""
    refuse_foreign(f"{place.shown}/{name}", data)
    try:
        backend = tokenizers.Tokenizer.from_buffer(data)
        if name != DEFINITION:  # a config beside it describes some other tokenizer
            return Loaded(backend, {}, {})
        roles, starts = _settle_special_tokens(place, backend)
    except (TextprepError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # tokenizers raises bare Exceptions, and panics
        raise DataError(
            f"{place.shown}/{name} is not a valid tokenizer ({str(error)[:200]}). "
            "Fetch or save it again."
        ) from None
    settings = {} if starts == start_ids(backend) else {START_IDS: starts}
    return Loaded(backend, roles, settings | _chat_settings(place, backend))


def start_ids(backend: tokenizers.Tokenizer) -> list[int]:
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
        loaded = auto_tokenizer.load_with_configs(place, DEFINITION)
        _add_tokens_of(loaded, backend)
        _check_ids(backend, {id_: str(token) for id_, token in loaded.added_tokens_decoder.items()})
        config, starts = loaded.special_tokens_map, start_ids(loaded.backend_tokenizer)
    else:
        starts = config.get(START_IDS, start_ids(backend))
    return _roles(place, backend, config), starts


def _files_disagree(place: Place, backend: tokenizers.Tokenizer) -> bool:
    config, added = place.settings(CONFIG), backend.get_added_tokens_decoder()
    special = {token.content for token in added.values() if token.special}
    texts = {id_: token.content for id_, token in added.items()}
    adds_start = bool(start_ids(backend))
    return (
        auto_tokenizer.configs_disagree(place, special.__contains__)
        or not auto_tokenizer.listed_ids(place).items() <= texts.items()
        or config.get("add_bos_token") not in (None, adds_start)
        or (backend.post_processor is None and configs.class_named(place) not in WITHOUT_START)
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


def _roles(place: Place, backend: tokenizers.Tokenizer, config: dict[str, Any]) -> dict[str, str]:
    roles = roles_in(config)
    if not {"eos", "bos", "pad"} <= roles.keys():
        roles = roles_in(configs.special_tokens_map(place)) | roles
        model_config = place.settings(configs.MODEL_CONFIG)
        ids = {role: model_config.get(f"{role}_token_id") for role in ("eos", "bos", "pad")}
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


def _chat_settings(place: Place, backend: tokenizers.Tokenizer) -> dict[str, Any]:
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    return configs.chat_settings(place, added)


def converted(place: Place, model_type: str | None = None) -> Loaded:
    """Without a tokenizer.json, transformers builds one from the older files."""
    try:
        loaded = auto_tokenizer.load(place.location, place.revision, model_type)
        if not hasattr(loaded, "backend_tokenizer"):
            raise ValueError(f"its class, {type(loaded).__name__}, has no tokenizer.json form")
        backend = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()) + 1:
            raise ValueError("it has no vocabulary file")
    except Exception as error:
        raise cannot_load(place, error) from None
    return Loaded(backend, roles_in(loaded.special_tokens_map), _chat_settings(place, backend))
