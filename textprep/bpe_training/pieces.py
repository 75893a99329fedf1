"""Cuts documents into the pieces that merges never cross."""

import re
from collections.abc import Sequence

import numpy as np
import regex

from textprep.arrays import Ragged
from textprep.bpe_training import scanning
from textprep.bpe_training.counting import PADDING
from textprep.hashing import checksum
from textprep.tokenizers.bpe_model import plain_pieces

SCANNERS = {
    "gpt2": scanning.scan_gpt2,
    "cl100k": scanning.scan_cl100k,
    "o200k": scanning.scan_o200k,
}


def unicode_version(pattern: str) -> str:
    """Changes whenever the same pattern could cut the same text elsewhere."""
    if pattern in SCANNERS:
        return checksum([scanning.character_classes(pattern).tobytes()])
    return str(regex.__version__)


def pieces_of(texts: list[bytes], pattern: str, cut_out: Sequence[str] = ()) -> Ragged:
    if cut_out:
        longest_first = sorted((token.encode() for token in cut_out), key=len, reverse=True)
        special = re.compile(b"|".join(map(re.escape, longest_first)))
        texts = [stretch for text in texts for stretch in special.split(text)]
    if pattern not in SCANNERS:
        return Ragged.of_bytes(
            [p.encode() for t in texts for p in plain_pieces(t.decode(), pattern)]
        )
    text, documents = Ragged.of_bytes([*texts, PADDING])
    ends = np.empty(len(text) + 1, np.int64)
    ends[0] = 0
    count = SCANNERS[pattern](text, documents[:-1], scanning.character_classes(pattern), ends)
    return Ragged(text, ends[: count + 1])
