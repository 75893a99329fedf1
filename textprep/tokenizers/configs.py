"""What the files beside a vocabulary say: its tokens' roles, and its chat templates.

Where they disagree, transformers is asked, since which file wins depends on the class and on the
release. Importing it takes seconds, so files that agree are read without it.
"""

import os
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from textprep.errors import DataError, StorageError, TextprepError
from textprep.tokenizers.places import TEMPLATE_FOLDER, Place, cannot_load

CONFIG, MODEL_CONFIG = "tokenizer_config.json", "config.json"
GENERATION_CONFIG, SPECIAL_TOKENS_MAP = "generation_config.json", "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
TEMPLATE, OLD_TEMPLATE = "chat_template.jinja", "chat_template.json"
ROLES = ("eos", "bos", "pad", "unk", "mask", "sep", "cls")
ADDED_TOKEN_FLAGS = ("lstrip", "rstrip", "single_word")
# Given a model's own class, AutoTokenizer would swap in that class's pre-tokenizer.
NEUTRAL_CLASS = {"tokenizer_class": "PreTrainedTokenizerFast"}


def token_text(token: Any) -> Any:
    """Configs give a token as its text, or as an object."""
    return token.get("content") if isinstance(token, dict) else token


def read_roles(config: dict[str, Any]) -> dict[str, str]:
    """Such as "eos", to the token's text."""
    return {role: token_text(token) for role in ROLES if (token := config.get(f"{role}_token"))}


def config_with_roles(roles: Mapping[str, str]) -> dict[str, Any]:
    """The start of the tokenizer_config.json that is saved."""
    return NEUTRAL_CLASS | {f"{role}_token": roles[role] for role in ROLES if role in roles}


def list_special_tokens(config: dict[str, Any]) -> list[str]:
    """Every token that it calls special: those with a role, such as image_token, and the rest."""
    tokens = [token for key, token in config.items() if key.endswith("_token")]
    for key in ("additional_special_tokens", "extra_special_tokens"):
        listed = config.get(key) or []
        tokens += listed.values() if isinstance(listed, dict) else listed
    return [text for text in map(token_text, tokens) if text and isinstance(text, str)]


def extra_config_names(place: Place) -> tuple[str, ...]:
    """The files that can add to tokenizer_config.json. A full one needs no more downloads."""
    config = place.settings(CONFIG)
    if "added_tokens_decoder" not in config:
        return SPECIAL_TOKENS_MAP, ADDED_TOKENS
    return () if read_roles(config).keys() >= {"eos", "bos", "pad"} else (SPECIAL_TOKENS_MAP,)


def read_special_tokens_map(place: Place) -> dict[str, Any]:
    return place.settings(SPECIAL_TOKENS_MAP) if extra_config_names(place) else {}


def read_class_name(place: Place) -> str | None:
    """The class of transformers that the files are meant for."""
    for name in (CONFIG, MODEL_CONFIG):
        if named := place.settings(name).get("tokenizer_class"):
            return str(named).removesuffix("Fast")
    return None


def read_end_candidates(place: Place) -> tuple[int, ...]:
    """The ids at which the model stops generating. A chat model has several."""
    values: list[Any] = []
    for name in (MODEL_CONFIG, GENERATION_CONFIG):
        with suppress(TextprepError):  # they only help, so a damaged one stops nothing
            config = place.settings(name) if place.has(name) else {}
            for part in (config, config.get("text_config")):
                value = part.get("eos_token_id") if isinstance(part, dict) else None
                values += value if isinstance(value, list) else [value]
    return tuple(dict.fromkeys(value for value in values if type(value) is int))


def read_chat_settings(place: Place, added_tokens: set[str]) -> dict[str, Any]:
    """The keys of a tokenizer_config.json that make `apply_chat_template` work."""
    config = place.settings(CONFIG)
    try:
        template = _read_template_files(place) or config.get("chat_template")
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
        if isinstance(text := token_text(token), str) and text in added_tokens
    }
    return variables | {"chat_template": template}


def _read_template_files(place: Place) -> str | list[dict[str, str]]:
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


def configs_disagree(place: Place, is_special: Callable[[str], bool]) -> bool:
    """With one another, or with the vocabulary, about which tokens are special."""
    config, token_map = place.settings(CONFIG), read_special_tokens_map(place)
    roles = read_roles(config)
    if any(roles.get(role, token) != token for role, token in read_roles(token_map).items()):
        return True
    listed = (config.get("added_tokens_decoder") or {}).values()
    named = [token["content"] for token in listed if token.get("special")]
    named += list_special_tokens(config) + list_special_tokens(token_map)
    return not all(map(is_special, named))


def read_added_ids(place: Place) -> dict[int, str]:
    """The added tokens to which a config gives an id."""
    if (listed := place.settings(CONFIG).get("added_tokens_decoder")) is not None:
        return {int(id_): token["content"] for id_, token in listed.items()}
    return {id_: text for text, id_ in place.settings(ADDED_TOKENS).items()}


def ask_auto_tokenizer(place: Place, vocabulary: str) -> Any:
    """From a copy of the files, so that it reads the same ones as we do, wherever they lie."""
    names = vocabulary, CONFIG, MODEL_CONFIG, *extra_config_names(place)
    files = {name: data for name in names if (data := place.read(name)) is not None}
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        try:
            if place.settings(CONFIG).get("auto_map"):  # its own class is code, which must not run
                return _import_transformers().PreTrainedTokenizerFast.from_pretrained(folder)
            return load_auto_tokenizer(folder)
        except Exception as error:
            cause = f"its files disagree on its special tokens, and transformers says: {error}"
            raise cannot_load(place, cause) from None


def load_auto_tokenizer(
    location: str, revision: str | None = None, model_type: str | None = None
) -> Any:
    from_pretrained = _import_transformers().AutoTokenizer.from_pretrained
    return from_pretrained(
        location, revision=revision, tokenizer_type=model_type, trust_remote_code=False
    )


def _import_transformers() -> Any:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    import transformers

    return transformers
