"""Rows of a masked language model, as text."""

from collections.abc import Iterable

from textprep.tokenizers.base import Tokenizer


def masked_decode(
    rows: Iterable[Iterable[int]], tokenizer: Tokenizer, pad_id: int, mask_id: int
) -> list[str]:
    """Padding is left out, the mask reads "[MASK]", and other special tokens stay visible."""

    def spelled(token_id: int) -> bytes:
        return b"[MASK]" if token_id == mask_id else tokenizer.bytes_of([token_id])

    return [
        b"".join(spelled(id_) for id_ in map(int, row) if id_ != pad_id).decode(errors="replace")
        for row in rows
    ]
