"""The floor: parse with orjson, encode with gigatoken, `numpy.save`. One process a core.

Usage: floor.py CORPUS OUT TOKENIZER_JSON
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path

import gigatoken
import numpy as np
import orjson

corpus, out, definition = map(Path, sys.argv[1:])
tokenizer = gigatoken.Tokenizer.from_json(definition.read_bytes())


def convert(path: Path) -> None:
    with path.open("rb", buffering=1 << 20) as lines:
        texts = [orjson.loads(line)["text"] for line in lines]
    ids = np.asarray(tokenizer.encode_batch(texts, parallel=False).layout.content.data)
    np.save(out / path.stem, ids.astype(np.uint16))


if __name__ == "__main__":
    out.mkdir(parents=True)
    with Pool(len(os.sched_getaffinity(0))) as pool:
        pool.map(convert, sorted(corpus.glob("*.jsonl")), chunksize=1)
