"""Turn text into language-model training data. The names here are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from textprep.api import build, train_bpe, verify
    from textprep.bpe_training.tokenizer import BPETokenizer
    from textprep.errors import TextprepError

__all__ = ["BPETokenizer", "TextprepError", "build", "train_bpe", "verify"]

# Imported on first use, so that a worker or a trainer loads only what it needs.
_HOMES = {
    "BPETokenizer": "bpe_training.tokenizer",
    "TextprepError": "errors",
    "SentinelTokenizer": "tokenization.sentinel_pretrained",
    "WordTokenizer": "tokenization.word_tokenizer",
    "train_words": "api",
    "load_preset": "presets",
    "masked_decode": "presets",
    "open_dataset": "shards.reader",
    "build": "api",
    "train_bpe": "api",
    "verify": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'textprep' has no attribute {name!r}")
    return getattr(import_module(f"textprep.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
