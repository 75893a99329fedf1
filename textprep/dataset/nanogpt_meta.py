"""nanoGPT's `meta.pkl`, without which it takes any ids for GPT-2's.

Its train.py reads `vocab_size`. Its sample.py encodes a prompt character by character with `stoi`,
and decodes id by id with `itos`.
"""

import math
import pickle
import pickletools
from collections import defaultdict
from contextlib import suppress
from itertools import pairwise

from textprep import storage
from textprep.hashing import sha256
from textprep.tokenizers.base import Tokenizer

META = "meta.pkl"
SIGNATURE = "Written by textprep export."
GPT2_VOCAB_SIZE = 50257
# Of its tokens' bytes, in the order of their ids.
GPT2_TOKENS_SHA256 = "f2da4ff514c07861464f0fa0120eca6a6137f0008fa0c43209b6b796c32fab99"
VOCAB_MULTIPLE = 64  # nanoGPT rounds GPT-2's size up to this too, for faster matrix products


def meta_for(tokenizer: Tokenizer, separator: int | None) -> bytes | None:
    """None for GPT-2, whose prompts sample.py encodes better without the file."""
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
        "about": SIGNATURE,
        "vocab_size": math.ceil(len(tokens) / VOCAB_MULTIPLE) * VOCAB_MULTIPLE,
        "stoi": characters,
        "itos": defaultdict(str, enumerate(texts)),  # a model can also draw the ids that round up
    }
    return pickle.dumps(meta, protocol=4)


def stopping_meta() -> bytes:
    """train.py prints this size and fails on it, where it would take each half of an id for one."""
    size = "none: train.bin holds uint32 ids, which nanoGPT cannot read"
    return pickle.dumps({"about": SIGNATURE, "vocab_size": size}, protocol=4)


def fits(path: str, vocab_size: int) -> bool:
    """Whether another's file gives this size, or rounds it up. It is parsed, and never loaded."""
    with suppress(ValueError):  # no pickle
        operations = pickletools.genops(storage.read(path))
        values = (value for operation, value, _ in operations if operation.stack_after)
        for key, size in pairwise(value for value in values if value is not None):
            if key == "vocab_size" and isinstance(size, int):
                return 0 <= size - vocab_size < 2 * VOCAB_MULTIPLE
    return False


def is_own_meta(path: str) -> bool:
    """By its first bytes. Loading a pickle would run whatever it holds."""
    entry = storage.status(path)
    return bool(entry and entry.kind == "file" and SIGNATURE.encode() in storage.read(path, 0, 64))
