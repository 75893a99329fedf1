"""Turn text into language-model training data.

The names here, and those of `textprep.evaluation` and `textprep.ray`, are the whole public API.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textprep.api import build, curate, eval_samples, query, train_bpe, train_words, verify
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
    "curate",
    "eval_samples",
    "load_preset",
    "masked_decode",
    "open_dataset",
    "query",
    "train_bpe",
    "train_words",
    "verify",
]

# Imported on first use, so that a worker or a trainer loads only what it needs.
_HOMES = {
    "BPETokenizer": "bpe_training.tokenizer",
    "SentinelTokenizer": "tokenizers.sentinel_tokenizer",
    "TextprepError": "errors",
    "WordTokenizer": "tokenizers.word_tokenizer",
    "build": "api",
    "collator_for": "loader.for_transformers",
    "curate": "api",
    "eval_samples": "api",
    "load_preset": "presets",
    "masked_decode": "presets",
    "open_dataset": "loader.dataset",
    "query": "api",
    "train_bpe": "api",
    "train_words": "api",
    "verify": "api",
}


def __getattr__(name: str) -> Any:
    if name == "ray":
        return import_module("textprep.ray")
    if name not in _HOMES:
        raise AttributeError(f"module 'textprep' has no attribute {name!r}")
    return getattr(import_module(f"textprep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
