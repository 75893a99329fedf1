"""Usage: encode_only.py CORPUS TOKENIZER_JSON. The encoder alone, with its guards and sample."""

import sys
from pathlib import Path

import orjson

from textprep.config.sections import TokenizerSettings
from textprep.engine.resources import tune_heap
from textprep.tokenizers.encoder import GuardedEngine, SpotCheck
from textprep.tokenizers.loading import load_tokenizer

if __name__ == "__main__":
    corpus, definition = sys.argv[1:]
    tune_heap()
    encoder = GuardedEngine(load_tokenizer(definition), TokenizerSettings())
    check = SpotCheck(encoder, seed="")
    for file in sorted(Path(corpus).glob("*.jsonl")):
        with file.open("rb", buffering=1 << 20) as lines:
            while batch := lines.readlines(8 << 20):  # as in a build
                texts = [orjson.loads(line)["text"].encode() for line in batch]
                if check.find_mismatch(texts, encoder.encode(texts)) is not None:
                    sys.exit(f"{file}: the ids differ")
