"""Usage: with_tokenizers_1.py CORPUS TOKENIZER_JSON. It only parses and encodes."""

import sys
from pathlib import Path

import orjson
from tokenizers import Tokenizer

if __name__ == "__main__":
    corpus, definition = sys.argv[1:]
    tokenizer = Tokenizer.from_file(definition).compile()
    for file in sorted(Path(corpus).glob("*.jsonl")):
        with file.open("rb", buffering=1 << 20) as lines:
            while batch := lines.readlines(8 << 20):
                texts = [orjson.loads(line)["text"] for line in batch]
                tokenizer.encode_batch(texts, add_special_tokens=False)
