"""Find a Hugging Face tokenizer in a folder or on the Hub, and settle it into two files."""

import json
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import tokenizers

from textprep import storage
from textprep.errors import DataError, UsageError

DEFINITION, CONFIG = "tokenizer.json", "tokenizer_config.json"
ROLES = ("eos", "bos", "pad", "unk", "mask", "sep", "cls")
ADDED_TOKEN_FLAGS = ("lstrip", "rstrip", "single_word")

Fetch = Callable[[str], bytes | None]


class Loaded(NamedTuple):
    backend: tokenizers.Tokenizer
    roles: dict[str, str]  # such as "eos", to the token's text


def from_folder(folder: str, definition: str = DEFINITION) -> Loaded:
    def fetch(name: str) -> bytes | None:
        return storage.read_if_present(f"{folder}/{definition if name == DEFINITION else name}")

    # A config beside a file of another name describes some other tokenizer.
    if definition != DEFINITION:
        return _settle(storage.shown(f"{folder}/{definition}"), {DEFINITION: fetch(DEFINITION)}.get)
    if storage.status(f"{folder}/{DEFINITION}"):
        return _settle(storage.shown(f"{folder}/{DEFINITION}"), fetch)
    return _convert(folder, None)


def from_hub(name: str) -> Loaded:
    """`name` may end in @REVISION. A copy in the Hub's cache is used without asking again."""
    repository, _, revision = name.partition("@")

    def fetch(file: str) -> bytes | None:
        if (cached := _cached(repository, revision or "main", file)) is not None:
            return cached or None
        from huggingface_hub import errors, hf_hub_download

        try:
            path = hf_hub_download(repository, file, revision=revision or None)
        except errors.RemoteEntryNotFoundError:
            return None
        except Exception as error:
            if file != DEFINITION and isinstance(error, errors.LocalEntryNotFoundError):
                return None  # offline, with a cache that never needed this file
            raise _unknown(name, error) from None
        return storage.read(path)

    if fetch(DEFINITION) is None:
        return _convert(repository, revision or None)
    return _settle(name, fetch)


def _cached(repository: str, revision: str, file: str) -> bytes | None:
    """Empty for a file known not to exist. The library's own look-up takes 0.3 s to import."""
    from huggingface_hub.constants import HF_HUB_CACHE

    root = f"{HF_HUB_CACHE}/models--{repository.replace('/', '--')}"
    commit = (storage.read_if_present(f"{root}/refs/{revision}") or b"").decode() or revision
    if storage.status(f"{root}/.no_exist/{commit}/{file}"):
        return b""
    return storage.read_if_present(f"{root}/snapshots/{commit}/{file}")


def _unknown(name: str, error: Exception) -> UsageError:
    reason = str(error).strip().partition("\n")[0].partition(". ")[0][:160]
    return UsageError(
        f"Cannot load the tokenizer {storage.shown(name)!r} ({reason}). Give --tokenizer a "
        "Hub name (log in for a gated one), a tokenizer.json or its folder, or a tiktoken name or "
        "rank file."
    )


def _settle(place: str, fetch: Fetch) -> Loaded:
    try:
        backend = tokenizers.Tokenizer.from_buffer(fetch(DEFINITION) or b"")
        config = json.loads(fetch(CONFIG) or "{}")
        _add_configured_tokens(backend, config)
        roles = _roles(config)
        if not {"eos", "bos", "pad"} <= roles.keys():
            roles = _roles(json.loads(fetch("special_tokens_map.json") or "{}")) | roles
            roles = _roles_by_id(backend, json.loads(fetch("config.json") or "{}")) | roles
    except (UsageError, KeyboardInterrupt, SystemExit, MemoryError):
        raise
    except BaseException as error:  # tokenizers raises bare Exceptions, and panics
        raise DataError(
            f"{place} is not a valid tokenizer ({str(error)[:200]}). Fetch or save it again."
        ) from None
    known = {role: text for role, text in roles.items() if backend.token_to_id(text) is not None}
    return Loaded(backend, known)


def _roles(config: dict[str, Any]) -> dict[str, str]:
    tokens = {role: config.get(f"{role}_token") for role in ROLES}
    return {
        role: token["content"] if isinstance(token, dict) else token
        for role, token in tokens.items()
        if token
    }


def _roles_by_id(backend: tokenizers.Tokenizer, model_config: dict[str, Any]) -> dict[str, str]:
    """Older repositories name these tokens only in the model's config."""
    added = backend.get_added_tokens_decoder()
    ids = {role: model_config.get(f"{role}_token_id") for role in ("eos", "bos", "pad")}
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


def _convert(name: str, revision: str | None) -> Loaded:
    """Without a tokenizer.json, transformers builds one from the older files."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    from transformers import AutoTokenizer

    try:
        loaded: Any = AutoTokenizer.from_pretrained(
            name, revision=revision, trust_remote_code=False
        )
        backend = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        if backend.get_vocab_size() <= len(backend.get_added_tokens_decoder()) + 1:
            raise ValueError("it has no vocabulary file")
    except Exception as error:
        raise _unknown(name, error) from None
    return Loaded(backend, _roles(loaded.special_tokens_map))
