"""For the tests of `curate`."""

import json

import pyarrow.parquet as pq
import zstandard

import textprep
from support import manifest, shards


def curate(inputs, output, **settings):
    return textprep.curate(inputs, output, **{"executor": "inline", **settings})


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def stored(folder, split="train"):
    """The records, in reading order."""
    found = []
    for shard in shards(folder, split):
        if manifest(folder)["format"] == "parquet":
            found += pq.read_table(folder / shard["path"]).to_pylist(maps_as_pydicts="strict")
        else:
            with zstandard.open(folder / shard["path"]) as file:
                found += map(json.loads, file.read().splitlines())
    return found
