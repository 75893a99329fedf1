"""What one tokenizer makes of a sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
from msgspec import Struct

from textprep.arrays import Array
from textprep.errors import TextprepError
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.encoder import Encoder
from textprep.tokenizers.spot_check import SpotCheck

BATCH_BYTES = 1 << 20


class Figures(Struct):
    """The ratios are None if the tokenizer gave no token."""

    tokenizer: str
    bytes_per_token: float | None
    tokens: int
    unknown_tokens: int
    unknown_share: float | None
    ids_used: int
    vocab_size: int
    refused_texts: int  # which it cannot encode. They are in none of its other figures


@dataclass
class Counts:
    by_id: Array
    text_bytes: int = 0
    refused_texts: int = 0
    first_refusal: str = ""

    def __add__(self, other: Self) -> "Counts":
        return Counts(
            self.by_id + other.by_id,
            self.text_bytes + other.text_bytes,
            self.refused_texts + other.refused_texts,
        )

    def figures(self, name: str, unknown_id: int | None) -> Figures:
        tokens = int(self.by_id.sum())
        unknown = 0 if unknown_id is None else int(self.by_id[unknown_id])
        return Figures(
            tokenizer=name,
            bytes_per_token=self.text_bytes / tokens if tokens else None,
            tokens=tokens,
            unknown_tokens=unknown,
            unknown_share=unknown / tokens if tokens else None,
            ids_used=int(np.count_nonzero(self.by_id)),
            vocab_size=len(self.by_id),
            refused_texts=self.refused_texts,
        )


def batches_of(texts: list[bytes]) -> Iterator[list[bytes]]:
    start = size = 0
    for end, text in enumerate(texts, 1):
        size += len(text)
        if size >= BATCH_BYTES or end == len(texts):
            yield texts[start:end]
            start, size = end, 0


class IdCounter:
    def __init__(self, encoder: Encoder) -> None:
        self.encoder, self.check = encoder, SpotCheck(encoder, seed="compare")
        self.counts = Counts(np.zeros(encoder.tokenizer.vocab_size, np.int64))

    def add(self, texts: list[bytes]) -> None:
        try:
            encoded = self.encoder.encode(texts)
        except CannotEncode as refusal:
            if len(texts) > 1:  # a refusal need not name all that are refused
                for text in texts:
                    self.add([text])
                return
            self.counts.refused_texts += 1
            self.counts.first_refusal = self.counts.first_refusal or refusal.cause
            return
        if self.check.mismatch(texts, encoded) is not None:
            raise TextprepError(
                f"{self.encoder.name} and {self.encoder.tokenizer.reference_name} give different "
                "ids. Run again with --engine reference."
            )
        np.add.at(self.counts.by_id, encoded.ids.values, 1)
        self.counts.text_bytes += sum(map(len, texts))
