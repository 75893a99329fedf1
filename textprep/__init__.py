"""Turn text into language-model training data.

The names here, and those of `textprep.evaluation` and `textprep.ray`, are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textprep.api import (
        build,
        compare_tokenizers,
        curate,
        eval_samples,
        gc,
        pin,
        query,
        train_bpe,
        train_words,
        unpin,
        verify,
        versions,
    )
    from textprep.bpe_training.tokenizer import BPETokenizer
    from textprep.errors import TextprepError
    from textprep.loader.dataset import open_dataset
    from textprep.loader.for_transformers import collator_for
    from textprep.presets import load_preset, masked_decode
    from textprep.tokenizers.sentinel_tokenizer import SentinelTokenizer
    from textprep.tokenizers.word_tokenizer import WordTokenizer

__all__ = [
    "BPETokenizer",
    "SentinelTokenizer",
    "TextprepError",
    "WordTokenizer",
    "build",
    "collator_for",
    "compare_tokenizers",
    "curate",
    "eval_samples",
    "gc",
    "load_preset",
    "masked_decode",
    "open_dataset",
    "pin",
    "query",
    "train_bpe",
    "train_words",
    "unpin",
    "verify",
    "versions",
]

# Imported on first use, so that a worker or a trainer loads only what it needs. The others
# are in `api`.
_HOMES = {
    "BPETokenizer": "bpe_training.tokenizer",
    "SentinelTokenizer": "tokenizers.sentinel_tokenizer",
    "TextprepError": "errors",
    "WordTokenizer": "tokenizers.word_tokenizer",
    "collator_for": "loader.for_transformers",
    "load_preset": "presets",
    "masked_decode": "presets",
    "open_dataset": "loader.dataset",
}


def __getattr__(name: str) -> Any:
    if name == "ray":
        return import_module("textprep.ray")
    if name not in __all__:
        raise AttributeError(f"module 'textprep' has no attribute {name!r}")
    return getattr(import_module(f"textprep.{_HOMES.get(name, 'api')}"), name)


def __dir__() -> list[str]:
    return __all__
