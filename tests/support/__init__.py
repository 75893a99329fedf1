"""What tests share. The readers here use only NumPy, Arrow and JSON, as a user's would."""

import json
import os
import random
import subprocess
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers

import textprep
from textprep.storage.local import FINE_TICK_NS
from textprep.tokenizers.loading import load_tokenizer

ROOT = Path(__file__).parents[2]
DATA = os.environ.get("TEXTPREP_TEST_DATA")
EOS = 50256
NEOX = "EleutherAI/pythia-70m"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BERT = "google-bert/bert-base-uncased"
T5 = "google-t5/t5-small"
ROBERTA = "FacebookAI/roberta-base"
SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
HUB_TOKENIZERS = ["gpt2", "openai-community/gpt2", NEOX, SMOL, BERT, T5, ROBERTA]
WORDS = [
    *("the", "of", "and", "a", "to", "in", "is", "it's", "was", "mill", "river", "flood", "1892"),
    *("3.14", "naïve", "café", "привет", "日本語", "🙂", "(nested)", "x=y+1;", "don't", "Über"),
    *("_id", '"quoted"', "back\\slash", ",", ".", "!", "@-@"),
]


def vectors(name):
    folder = Path(os.environ.get("TEXTPREP_VECTORS") or ROOT / "tests/vectors")
    return json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))


def vector_entries(name, *sections):
    """Every entry of these sections, and the corrected ones of these kinds."""
    data = vectors(name)
    entries = [entry for section in sections for entry in data.get(section, [])]
    return entries + [entry for entry in data["corrected"] if entry.get("kind") in sections]


def data_file(name):
    if not DATA:
        pytest.skip(f"set TEXTPREP_TEST_DATA to a folder that holds {name}")
    return Path(DATA) / name


@cache
def tokenizer_named(name):
    if name == "cl100k_base" and DATA:
        name = str(data_file("cl100k_base.tiktoken"))
    try:
        return load_tokenizer(name)
    except textprep.TextprepError as error:
        pytest.skip(str(error))


@cache
def reference(name="gpt2", parse_special=False):
    """The publisher's own file in the publisher's own library."""
    from huggingface_hub import hf_hub_download

    tokenizer_named(name)
    backend = tokenizers.Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
    backend.encode_special_tokens = not parse_special
    return lambda text: backend.encode(text, add_special_tokens=False).ids


def texts(count, seed=0, words=60):
    rng = random.Random(seed)

    def text(number):
        chosen = rng.choices(WORDS, k=1 + int(rng.expovariate(1 / words)))
        body = "".join(word + rng.choice([" "] * 18 + ["\n", "\n\n"]) for word in chosen)
        return f"Document {seed}.{number}: {body}end"

    return [text(number) for number in range(count)]


def jsonl(documents):
    return "".join(json.dumps({"text": text}) + "\n" for text in documents).encode()


def write(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(jsonl(data) if isinstance(data, list) else data)
    return path


def build(inputs, output, **settings):
    return textprep.build(inputs, output, **{"executor": "inline", **settings})


def cli(*arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-m", "textprep", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=240, **options)


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def shards(folder, split="train"):
    return manifest(folder)["splits"][split]["shards"]


def rows(folder, split="train"):
    return np.concatenate([np.load(folder / shard["path"]) for shard in shards(folder, split)])


def pieces(folder, split="train"):
    """Every index row, with its ids."""
    for shard in shards(folder, split):
        ids = np.load(folder / shard["path"]).ravel()
        for piece in pq.read_table(folder / shard["index"]["path"]).to_pylist():
            yield piece | {"ids": ids[piece["start"] : piece["start"] + piece["length"]].tolist()}


def documents(folder, split="train"):
    """In reading order, for `concat` and `none`."""
    found = []
    for piece in pieces(folder, split):
        if piece["first"]:
            found.append([])
        found[-1] += piece["ids"]
    return found


def snapshot(folder):
    """Every published file's bytes, but for those of retired versions."""
    without = ".textprep", "retired"
    paths = (path for path in folder.rglob("*") if path.is_file())
    names = (path.relative_to(folder) for path in paths)
    return {
        str(name): (folder / name).read_bytes() for name in names if name.parts[0] not in without
    }


def settle():
    """A file's status is trusted only once the clock has moved on."""
    time.sleep(2 * FINE_TICK_NS / 1e9)


def small_tokenizer(folder, size=300):
    textprep.BPETokenizer().train(texts(5), size).save(folder)
    return folder
