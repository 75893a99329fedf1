"""What particular trainers need besides their format. docs/training.md says the same to users.

That is a warning where a format's trainers would misread a dataset or fail on it, nanoGPT's
`meta.pkl`, and the removal of Megatron's stale cache.
"""

import math
import os
import pickle
import pickletools
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import pairwise

from textprep import storage
from textprep.arrays import narrowest_dtype
from textprep.dataset.folder import MEGATRON_CACHE_FILE
from textprep.dataset.manifest import Manifest
from textprep.hashing import sha256
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import load_tokenizer

LLAMA3_VOCAB_SIZE = 128256
TRANSFORMERS_LOADS = ("huggingface", "sentencepiece")  # kinds of tokenizer
LLMC_MOST_BYTES = 1 << 31  # its C loader casts a file offset to int

META = "meta.pkl"
META_SIGNATURE = "Written by textprep export."
GPT2_VOCAB_SIZE = 50257
# Of its tokens' bytes, in the order of their ids.
GPT2_TOKENS_SHA256 = "f2da4ff514c07861464f0fa0120eca6a6137f0008fa0c43209b6b796c32fab99"
VOCAB_MULTIPLE = 64  # nanoGPT rounds GPT-2's size up to this too, for faster matrix products


def trainer_warnings(
    manifest: Manifest,
    tokenizer: Tokenizer,
    keep_versions: int,
    pins: Mapping[str, Manifest] = {},
) -> list[str]:
    """A format serves several trainers, and `--strict` fails on any warning.

    So a limit is here only if all of them have it, or if meeting it costs the others nothing.
    """
    kept = manifest, keep_versions, pins
    match manifest.layout.format:
        case "llmc":
            older = _older_shard_warnings("llm.c and modded-nanogpt read", *kept)
            return [*_llmc_warnings(manifest), *older]
        case "nanotron":
            older = _older_shard_warnings("nanotron reads", *kept)
            return [*_nanotron_warnings(manifest, tokenizer), *older]
        case "bin":
            return list(_bin_warnings(manifest))
    return []


def _older_shard_warnings(
    who_reads: str, manifest: Manifest, keep_versions: int, pins: Mapping[str, Manifest]
) -> Iterator[str]:
    if keep_versions > 1:
        yield (
            f"{who_reads} every shard in a folder, so after a refresh also the older ones that "
            f"--keep-versions {keep_versions} keeps there. Use --keep-versions 1, and a new "
            "--output while a trainer is reading."
        )
    current = {shard.path for shard in manifest.shards}
    for name, pinned in pins.items():
        if any(shard.path not in current for shard in pinned.shards):
            yield (
                f"{who_reads} every shard in a folder, so also the older ones that the pin "
                f"{name!r} keeps there. Unpin it, or use a new --output."
            )


def _bin_warnings(manifest: Manifest) -> Iterator[str]:
    if _is_widened_by_padding(manifest):
        yield (
            f"--pad-id {manifest.layout.pad_id} makes the ids uint32. The files do not say so, and "
            "nanoGPT and OLMo-core read this vocabulary as uint16. Choose one below 65,536."
        )


def _llmc_warnings(manifest: Manifest) -> Iterator[str]:
    if manifest.layout.dtype == "uint16":
        largest = max(manifest.shards, key=lambda shard: shard.bytes)
        if largest.bytes > LLMC_MOST_BYTES:
            yield (
                f"{largest.path} has {largest.bytes:,} bytes, and llm.c's C loader fails past "
                "2 GiB. Use a --shard-size of 1GB or less."
            )
    elif manifest.tokenizer.vocab_size != LLAMA3_VOCAB_SIZE:
        fix = "--tokenizer of at most 65,536 ids"
        if _is_widened_by_padding(manifest):
            fix = "--pad-id below 65,536"
        yield (
            "The ids are uint32. llm.c and modded-nanogpt read only uint16, apart from llm.c's "
            f"train_llama3.py, which needs Llama 3's tokenizer. Choose a {fix}."
        )


def _nanotron_warnings(manifest: Manifest, tokenizer: Tokenizer) -> Iterator[str]:
    if tokenizer.kind not in TRANSFORMERS_LOADS:
        yield (
            "nanotron loads a dataset's tokenizer with transformers, which cannot load this "
            f"{tokenizer.kind} one. Give --tokenizer a Hugging Face version of it, with a "
            "tokenizer.json."
        )
        return
    # It loads the name in the metadata. Only the saved tokenizer knows of --eos-token.
    name = manifest.layout.tokenizer_name
    if name and not name.startswith("tokenizer-"):
        tokenizer = load_tokenizer(name)
    end_id = tokenizer.roles.get("eos")
    if end_id is not None and manifest.layout.eos_id != end_id:
        yield (
            f"nanotron finds the ends of documents by the tokenizer's own end token, id {end_id}, "
            "and these documents do not end in it. Leave out --no-eos and --eos-token, or change "
            "eos_token in the tokenizer's config."
        )


def _is_widened_by_padding(manifest: Manifest) -> bool:
    return manifest.layout.dtype != narrowest_dtype(manifest.tokenizer.vocab_size - 1)


def encode_meta(tokenizer: Tokenizer, separator: int | None) -> bytes | None:
    """nanoGPT's `meta.pkl`, without which it takes any ids for GPT-2's.

    Its train.py reads `vocab_size`. Its sample.py encodes a prompt character by character with
    `stoi`, and decodes id by id with `itos`. GPT-2 is better off without that, and gets None.
    """
    tokens = [tokenizer.token_bytes(id_) or b"" for id_ in range(tokenizer.vocab_size)]
    if len(tokens) == GPT2_VOCAB_SIZE and sha256(tokens) == GPT2_TOKENS_SHA256:
        return None
    texts = [token.decode(errors="replace") for token in tokens]
    # Of two ids for one character the later wins: the earlier is a fallback byte.
    characters = {
        text: id_
        for id_, text in enumerate(texts)
        if len(text) == 1 and text.encode() == tokens[id_]
    }
    if separator is not None:
        characters.setdefault("\n", separator)  # sample.py's default prompt
    meta = {
        "about": META_SIGNATURE,
        "vocab_size": math.ceil(len(tokens) / VOCAB_MULTIPLE) * VOCAB_MULTIPLE,
        "stoi": characters,
        "itos": defaultdict(str, enumerate(texts)),  # a model can also draw the ids that round up
    }
    return pickle.dumps(meta, protocol=4)


def encode_stopping_meta() -> bytes:
    """train.py prints this size and fails on it, where it would take each half of an id for one."""
    size = "none: train.bin holds uint32 ids, which nanoGPT cannot read"
    return pickle.dumps({"about": META_SIGNATURE, "vocab_size": size}, protocol=4)


def meta_fits(path: str, vocab_size: int) -> bool:
    """Whether another's file gives this size, or rounds it up. It is parsed, and never loaded."""
    with suppress(ValueError):  # no pickle
        operations = pickletools.genops(storage.read(path))
        values = (value for operation, value, _ in operations if operation.stack_after)
        for key, size in pairwise(value for value in values if value is not None):
            if key == "vocab_size" and isinstance(size, int):
                return 0 <= size - vocab_size < 2 * VOCAB_MULTIPLE
    return False


def is_managed_meta(path: str) -> bool:
    """By its first bytes. Loading a pickle would run whatever it holds."""
    return os.path.isfile(path) and META_SIGNATURE.encode() in storage.read(path, 0, 64)


def remove_index_cache(stem: str) -> None:
    """Megatron-LM caches sample offsets by a pair's path, so they outlive the data at that path.

    `stem` is that path without a suffix. Any other file under it stays.
    """
    cache = f"{stem}/cache"
    if not os.path.isdir(cache):
        return
    for reader in storage.children(cache):
        if reader.kind == "folder" and reader.name.endswith("_indices"):
            for file in storage.children(reader.path):
                if MEGATRON_CACHE_FILE.fullmatch(f"cache/{reader.name}/{file.name}"):
                    storage.delete(file.path)
            storage.prune(reader.path)
    storage.prune(cache)
    storage.prune(stem)
