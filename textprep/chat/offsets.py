"""A text's ids and mask from the reference's own offsets: slow, but right for any tokenizer."""

from collections.abc import Sequence

import numpy as np

from textprep.arrays import Array
from textprep.chat.template import Span
from textprep.tokenizers.huggingface import HuggingFaceTokenizer


class OffsetEncoder:
    def __init__(self, tokenizer: HuggingFaceTokenizer, parse_special: bool) -> None:
        self._backend = backend = tokenizer.new_backend()
        backend.post_processor = None  # it may trim the offsets, and it adds no id for us
        backend.encode_special_tokens = not parse_special

    def encode(self, text: str, spans: Sequence[Span]) -> tuple[Array, Array]:
        """A token is trained if it has any character of a span, as in transformers."""
        encoding = self._backend.encode(text, add_special_tokens=False)
        ids = np.array(encoding.ids, np.uint32)
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        is_trained = np.zeros(len(text), np.bool_)
        for start, end in spans:
            is_trained[start:end] = True
        trained_before = np.append(0, np.cumsum(is_trained))
        return ids, (trained_before[ends] > trained_before[starts]).astype(np.uint8)
