"""What the files beside a vocabulary say: its tokens' roles, and its chat templates."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from textprep.errors import DataError, StorageError, TextprepError
from textprep.tokenizers.places import TEMPLATE_FOLDER, Place

CONFIG, MODEL_CONFIG = "tokenizer_config.json", "config.json"
GENERATION_CONFIG, SPECIAL_TOKENS_MAP = "generation_config.json", "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
TEMPLATE, OLD_TEMPLATE = "chat_template.jinja", "chat_template.json"
ROLES = ("eos", "bos", "pad", "unk", "mask", "sep", "cls")
ADDED_TOKEN_FLAGS = ("lstrip", "rstrip", "single_word")
# Given a model's own class, AutoTokenizer would swap in that class's pre-tokenizer.
NEUTRAL_CLASS = {"tokenizer_class": "PreTrainedTokenizerFast"}


def text_of(token: Any) -> Any:
    """Configs give a token as its text, or as an object."""
    return token.get("content") if isinstance(token, dict) else token


def roles_in(config: dict[str, Any]) -> dict[str, str]:
    """Such as "eos", to the token's text."""
    return {role: text_of(token) for role in ROLES if (token := config.get(f"{role}_token"))}


def config_naming(roles: Mapping[str, str]) -> dict[str, Any]:
    """The start of the tokenizer_config.json that is saved."""
    return NEUTRAL_CLASS | {f"{role}_token": roles[role] for role in ROLES if role in roles}


def named_special(config: dict[str, Any]) -> list[str]:
    """Every token that it calls special: those with a role, such as image_token, and the rest."""
    tokens = [token for key, token in config.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = config.get(key) or []
        tokens += listed.values() if isinstance(listed, dict) else listed
    return [text for text in map(text_of, tokens) if text and isinstance(text, str)]


def older_configs(place: Place) -> tuple[str, ...]:
    """The files that can add to tokenizer_config.json. A full one needs no more downloads."""
    config = place.settings(CONFIG)
    if "added_tokens_decoder" not in config:
        return SPECIAL_TOKENS_MAP, ADDED_TOKENS
    return () if roles_in(config).keys() >= {"eos", "bos", "pad"} else (SPECIAL_TOKENS_MAP,)


def special_tokens_map(place: Place) -> dict[str, Any]:
    return place.settings(SPECIAL_TOKENS_MAP) if older_configs(place) else {}


def class_named(place: Place) -> str | None:
    """The class of transformers that the files are meant for."""
    for name in (CONFIG, MODEL_CONFIG):
        if named := place.settings(name).get("tokenizer_class"):
            return str(named).removesuffix("Fast")
    return None


def end_candidates(place: Place) -> tuple[int, ...]:
    """The ids at which the model stops generating. A chat model has several."""
    values: list[Any] = []
    for name in (MODEL_CONFIG, GENERATION_CONFIG):
        with suppress(TextprepError):  # they only help, so a damaged one stops nothing
            config = place.settings(name) if place.has(name) else {}
            for part in (config, config.get("text_config")):
                value = part.get("eos_token_id") if isinstance(part, dict) else None
                values += value if isinstance(value, list) else [value]
    return tuple(dict.fromkeys(value for value in values if type(value) is int))


def chat_settings(place: Place, added_tokens: set[str]) -> dict[str, Any]:
    """The keys of a tokenizer_config.json that make `apply_chat_template` work."""
    config = place.settings(CONFIG)
    try:
        template = _template_in_files(place) or config.get("chat_template")
        if not template and place.has(OLD_TEMPLATE):
            template = place.settings(OLD_TEMPLATE).get("chat_template")
    except TextprepError as error:  # no id depends on it
        place.warnings.append(f"The saved tokenizer has no chat template: {error}")
        return {}
    if not template:
        return {}
    # Templates use a model's own roles, such as image_token, as variables.
    extra = config.get("extra_special_tokens")
    named = config | (extra if isinstance(extra, dict) else {})
    variables = {
        key: text
        for key, token in sorted(named.items())
        if key.endswith("_token") and key.removesuffix("_token") not in ROLES
        if isinstance(text := text_of(token), str) and text in added_tokens
    }
    return variables | {"chat_template": template}


def _template_in_files(place: Place) -> str | list[dict[str, str]]:
    """In the form that a config holds. As in transformers, these replace the config's own."""
    files = {"default": TEMPLATE} if place.has(TEMPLATE) else {}
    with suppress(StorageError):  # some stores allow reading and no listing
        for path in sorted(place.names):
            if path.startswith(f"{TEMPLATE_FOLDER}/") and path.endswith(".jinja"):
                files[path.partition("/")[2].removesuffix(".jinja")] = path
    templates = {name: text for name, path in files.items() if (text := _read_text(place, path))}
    if list(templates) == ["default"]:
        return templates["default"]
    return [{"name": name, "template": text} for name, text in templates.items()]


def _read_text(place: Place, name: str) -> str:
    try:
        return (place.read(name) or b"").decode()
    except UnicodeDecodeError:
        raise DataError(f"{place.shown}/{name} is not UTF-8. Fetch or save it again.") from None
