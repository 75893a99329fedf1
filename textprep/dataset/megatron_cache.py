"""The sample offsets that Megatron-LM caches beside a pair of files.

Their key has the pair's path and not its content, so they outlive the data that they describe.
"""

import os
import re

from textprep import storage

# As it lies in the folder that has the pair's name: cache/GPTDataset_indices/MD5-GPTDataset-...
CACHED_FILE = re.compile(
    r"cache/(?P<reader>\w+)_indices/[0-9a-f]{32}-(?P=reader)-"
    r"(\w+-)?(description\.txt|\w+_index\.npy)"
)


def remove_index_cache(stem: str) -> None:
    """`stem` is the pair's path without a suffix. Any other file under it stays."""
    cache = f"{stem}/cache"
    if not os.path.isdir(cache):
        return
    for reader in storage.children(cache):
        if reader.kind == "folder" and reader.name.endswith("_indices"):
            for file in storage.children(reader.path):
                if CACHED_FILE.fullmatch(f"cache/{reader.name}/{file.name}"):
                    storage.delete(file.path)
            storage.prune(reader.path)
    storage.prune(cache)
    storage.prune(stem)
