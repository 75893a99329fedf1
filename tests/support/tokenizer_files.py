"""Tokenizers' files, as people have them."""

import json
from pathlib import Path

import pytest

from support import write

# What the tests read besides a tokenizer.json and its configs.
HUB_FILES = {
    "google-t5/t5-small": ["spiece.model", "config.json"],
    "google-bert/bert-base-uncased": ["vocab.txt"],
    "openai-community/gpt2": ["vocab.json", "merges.txt"],
    "EleutherAI/pythia-70m": ["config.json"],
    "HuggingFaceTB/SmolLM2-135M-Instruct": ["config.json"],
}


def hub_file(repository, name):
    from huggingface_hub import try_to_load_from_cache

    path = try_to_load_from_cache(repository, name)
    if not isinstance(path, str):
        pytest.skip(f"run tests/fetch.py for {name} of {repository}")
    return Path(path).read_bytes()


def folder_of(folder, files):
    """What is not bytes is written as JSON."""
    for name, data in files.items():
        write(folder / name, data if isinstance(data, bytes) else json.dumps(data).encode())
    return folder


def token(content, **flags):
    """An entry of a config's `added_tokens_decoder`."""
    unset = dict.fromkeys(["lstrip", "rstrip", "single_word", "normalized"], False)
    return {"content": content, "special": True} | unset | flags
