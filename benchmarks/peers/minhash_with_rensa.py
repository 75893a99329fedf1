"""Usage: minhash_with_rensa.py CORPUS

Shingles of five words, rensa's signatures and its index, on one core and all in memory. It prints
the CPU seconds.
"""

import re
import sys
import time
from pathlib import Path

import orjson
from rensa import RMinHash, RMinHashLSH

HASHES, BANDS = 128, 16
WORD = re.compile(r"\w+")

if __name__ == "__main__":
    started = time.process_time()
    index, kept = RMinHashLSH(0.8, HASHES, BANDS), []
    for file in sorted(Path(sys.argv[1]).glob("*.jsonl")):
        for line in file.open("rb"):
            words = WORD.findall(orjson.loads(line)["text"].lower())
            signature = RMinHash(HASHES, 1)
            signature.update(list(map(" ".join, zip(*(words[n:] for n in range(5)), strict=False))))
            if not any(kept[other].jaccard(signature) >= 0.8 for other in index.query(signature)):
                index.insert(len(kept), signature)
                kept.append(signature)
    print(time.process_time() - started)
