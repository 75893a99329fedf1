"""A text's ids and mask from the reference's own offsets: slow, but right for any tokenizer."""

from collections.abc import Sequence

import numpy as np
import tokenizers

from textprep.arrays import Array
from textprep.chat.template import Span
from textprep.chat.typed_tokens import stand_in
from textprep.tokenization.configs import ADDED_TOKEN_FLAGS
from textprep.tokenization.huggingface import HuggingFaceTokenizer


class OffsetEncoder:
    def __init__(self, tokenizer: HuggingFaceTokenizer, stood_in_for: Sequence[str]) -> None:
        """These special tokens are ordinary text here, and their stand-ins get their ids."""
        self._backend = backend = tokenizer.new_backend()
        backend.post_processor = None  # it may trim the offsets, and it adds no id for us
        backend.encode_special_tokens = bool(stood_in_for)
        added = {own.content: own for own in backend.get_added_tokens_decoder().values()}
        stand_ins = []
        for number, token in enumerate(stood_in_for):
            flags = {
                name: getattr(added[token], name) for name in (*ADDED_TOKEN_FLAGS, "normalized")
            }
            stand_ins.append(tokenizers.AddedToken(stand_in(number), special=False, **flags))
        backend.add_tokens(stand_ins)
        self._real_ids = {
            backend.token_to_id(own.content): tokenizer.token_id(token)
            for own, token in zip(stand_ins, stood_in_for, strict=True)
        }

    def encode(self, text: str, spans: Sequence[Span]) -> tuple[Array, Array]:
        """A token is trained if it has any character of a span, as in transformers."""
        encoding = self._backend.encode(text, add_special_tokens=False)
        ids = np.array([self._real_ids.get(own, own) for own in encoding.ids], np.uint32)
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        is_trained = np.zeros(len(text), np.bool_)
        for start, end in spans:
            is_trained[start:end] = True
        trained_before = np.append(0, np.cumsum(is_trained))
        return ids, (trained_before[ends] > trained_before[starts]).astype(np.uint8)
