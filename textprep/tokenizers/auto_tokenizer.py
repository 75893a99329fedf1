"""Asks transformers' AutoTokenizer, where a tokenizer's files do not speak for themselves.

Which file wins depends on the class and on the release, and none of that is restated here.
Importing transformers takes seconds, so files that agree are read without it.
"""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from textprep.tokenizers import configs
from textprep.tokenizers.configs import ADDED_TOKENS, CONFIG, MODEL_CONFIG, roles_in
from textprep.tokenizers.places import Place, cannot_load


def load(location: str, revision: str | None = None, model_type: str | None = None) -> Any:
    from_pretrained = _transformers().AutoTokenizer.from_pretrained
    return from_pretrained(
        location, revision=revision, tokenizer_type=model_type, trust_remote_code=False
    )


def load_with_configs(place: Place, vocabulary: str) -> Any:
    """From a copy of the files, so that it reads the same ones as we do, wherever they lie."""
    names = vocabulary, CONFIG, MODEL_CONFIG, *configs.older_configs(place)
    files = {name: data for name in names if (data := place.read(name)) is not None}
    with tempfile.TemporaryDirectory() as folder:
        for name, data in files.items():
            Path(folder, name).write_bytes(data)
        try:
            if place.settings(CONFIG).get("auto_map"):  # its own class is code, which must not run
                return _transformers().PreTrainedTokenizerFast.from_pretrained(folder)
            return load(folder)
        except Exception as error:
            cause = f"its files disagree on its special tokens, and transformers says: {error}"
            raise cannot_load(place, cause) from None


def configs_disagree(place: Place, is_special: Callable[[str], bool]) -> bool:
    """With one another, or with the vocabulary, about which tokens are special."""
    config, token_map = place.settings(CONFIG), configs.special_tokens_map(place)
    roles = roles_in(config)
    if any(roles.get(role, token) != token for role, token in roles_in(token_map).items()):
        return True
    listed = (config.get("added_tokens_decoder") or {}).values()
    named = [token["content"] for token in listed if token.get("special")]
    named += configs.named_special(config) + configs.named_special(token_map)
    return not all(map(is_special, named))


def listed_ids(place: Place) -> dict[int, str]:
    """The added tokens to which a config gives an id."""
    if (listed := place.settings(CONFIG).get("added_tokens_decoder")) is not None:
        return {int(id_): token["content"] for id_, token in listed.items()}
    return {id_: text for text, id_ in place.settings(ADDED_TOKENS).items()}


def _transformers() -> Any:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    import transformers

    return transformers
