"""Usage: model_only.py CORPUS [FASTTEXT_FILE]. Prints the seconds that the model's calls take.

Without a file it is CLD2. There is one process a core, and reading the texts does not count.
"""

import os
import sys
import time
from contextlib import suppress
from multiprocessing import Pool
from pathlib import Path

import fasttext
import orjson
import pycld2

corpus, *file = sys.argv[1:]
model = fasttext.load_model(file[0]) if file else None


def score(path: Path) -> float:
    texts = [orjson.loads(line)["text"] for line in path.open("rb")]
    given = [text.replace("\n", " ") if model else text.encode() for text in texts]
    started = time.perf_counter()
    for text in given:
        with suppress(pycld2.error):  # at a control character
            model.predict(text, -1) if model else pycld2.detect(text, isPlainText=True)
    return time.perf_counter() - started


if __name__ == "__main__":
    with Pool(cores := len(os.sched_getaffinity(0))) as pool:
        print(sum(pool.map(score, sorted(Path(corpus).glob("*.jsonl")), chunksize=1)) / cores)
