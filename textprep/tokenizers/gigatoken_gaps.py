"""Rewrites a byte-level BPE definition that gigatoken would refuse, as it does SmolLM2's.

- It has no `Digits` step. But an added token also cuts the text around it, so each digit is one.
- It needs a token for every byte. A missing one gets an id past the vocabulary, and `Encoder`
  sends each text with such an id to the reference.
"""

import sys
import unicodedata
from functools import cache
from itertools import count
from typing import Any

import numpy as np
import orjson

from textprep.arrays import Array, Ragged, offsets_of
from textprep.tokenizers import gigatoken_engine
from textprep.tokenizers.base import Engine
from textprep.tokenizers.byte_level import spell
from textprep.tokenizers.configs import ADDED_TOKEN_FLAGS

EACH_DIGIT = {"type": "Digits", "individual_digits": True}
EXACT_MATCH = dict.fromkeys((*ADDED_TOKEN_FLAGS, "normalized", "special"), False)


def engine_for(definition: dict[str, Any], vocab_size: int, reference: Engine) -> Engine:
    """It changes `definition`."""
    vocab, new_ids = definition["model"]["vocab"], count(vocab_size)
    for token in (spell(bytes([byte])) for byte in range(256)):
        if token not in vocab:
            vocab[token] = next(new_ids)
    if not _cuts_digits_first(definition):
        return gigatoken_engine.from_json(orjson.dumps(definition))

    definition["pre_tokenizer"] = definition["pre_tokenizer"]["pretokenizers"][1]
    ascii_digits = [digit for digit in _digits() if digit.isascii()]
    others = [digit for digit in _digits() if not digit.isascii()]
    # The others, such as "½", may be several tokens. Each gets an id that stands for those.
    stand_ins = [next(new_ids) for _ in others]
    for digit, id_ in zip(
        ascii_digits + others, [*map(vocab.get, ascii_digits), *stand_ins], strict=True
    ):
        definition["added_tokens"].append({"id": id_, "content": digit, **EXACT_MATCH})
    engine = gigatoken_engine.from_json(orjson.dumps(definition))
    ids_of_others = reference([digit.encode() for digit in others])
    return lambda texts: _expanded(engine(texts), stand_ins[0], ids_of_others)


def _cuts_digits_first(definition: dict[str, Any]) -> bool:
    match definition["pre_tokenizer"].get("pretokenizers"):
        case [first, {"type": "ByteLevel", "add_prefix_space": False}] if first == EACH_DIGIT:
            # Such a token is looked for only after the digits have been taken out.
            late = "".join(
                own["content"] for own in definition["added_tokens"] if own["normalized"]
            )
            return not definition["normalizer"] and not any(map(str.isnumeric, late))
    return False


@cache
def _digits() -> list[str]:
    """Those of a newer Unicode are missing, and `CodePointGuard` finds them."""
    numeric = filter(str.isnumeric, map(chr, range(sys.maxunicode // 8)))  # two planes have all
    return [own for own in numeric if unicodedata.category(own).startswith("N")]


def _expanded(ids: Ragged, first_stand_in: int, meanings: Ragged) -> Ragged:
    places: Array = np.flatnonzero(ids.values >= first_stand_in)
    if not len(places):
        return ids
    meant = [meanings.at(number) for number in (ids.values[places] - first_stand_in).tolist()]
    sizes = np.array(list(map(len, meant)))
    added_before = offsets_of(sizes - 1)[places.searchsorted(ids.offsets)]
    where = np.repeat(places - np.arange(len(places)), sizes)
    values = np.insert(np.delete(ids.values, places), where, np.concatenate(meant))
    return Ragged(values, ids.offsets + added_before)
