"""A corpus whose records have scores, and what a build has made of it."""

import json
import random
from collections import Counter

import pyarrow.parquet as pq

from support import reference, shards, texts, write


def scored_corpus(folder, files=3, count=200, seed=0):
    """Returns the records by their places. A third of the scores are tied."""
    rng, records = random.Random(seed), {}
    for file in range(files):
        rows = [
            {
                "text": text,
                "edu": rng.choice([rng.random(), rng.uniform(-1, 1), 0.5]),
                "lang": rng.choices(["en", "de", "sw"], [80, 17, 3])[0],
                "url": f"https://www.site{rng.randrange(4)}.example/{file}/{number}",
            }
            for number, text in enumerate(texts(count, seed + file, words=30))
        ]
        write(folder / f"{file}.jsonl", "".join(json.dumps(row) + "\n" for row in rows).encode())
        for number, row in enumerate(rows, 1):
            records[f"{file}.jsonl", number] = row | {"tokens": len(reference()(row["text"]))}
    return records


def times_written(folder, split="train", source=""):
    """By the index, how often each place is in the split. `source` is left out of the names."""
    times, prefix = Counter(), source and f"{source}/"
    for shard in shards(folder, split):
        for row in pq.read_table(folder / shard["index"]["path"]).to_pylist():
            if row.get("first", True) and row["file"].startswith(prefix):
                times[row["file"].removeprefix(prefix), row["record"]] += 1
    return times


def tokens_of(records, places, added=0):
    """`places` may be a `Counter`."""
    return sum((records[place]["tokens"] + added) * n for place, n in Counter(places).items())
