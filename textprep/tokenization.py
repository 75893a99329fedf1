"""Lets users load the tokenizers that they pickled when `tokenizers/` had this name.

A pickle names its classes by module, and imports this one first. Nothing else does.
"""

import sys
from functools import partial
from importlib import import_module
from types import ModuleType

NEW_NAMES = {
    "bpe_model": "bpe_model",
    "sentinel.pretrained": "sentinel_tokenizer",
    "sentinel.vocabulary": "sentinel_vocabulary",
    "word.tokenizer": "word_tokenizer",
    "word.vocabulary": "word_vocabulary",
    "word.windows": "word_tokenizer",
}


def _find_class(module: str, name: str) -> object:
    """On demand, since the sentinel tokenizer imports transformers."""
    if name.startswith("_"):  # tools ask every module for such as __file__
        raise AttributeError(name)
    return getattr(import_module(f"textprep.tokenizers.{module}"), name)


for old in ("sentinel", "word", *NEW_NAMES):
    alias = sys.modules[f"{__name__}.{old}"] = ModuleType(f"{__name__}.{old}")
    if old in NEW_NAMES:
        vars(alias)["__getattr__"] = partial(_find_class, NEW_NAMES[old])
