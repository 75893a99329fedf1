"""One row, in the form that the trainers' collators turn into a right batch.

| Trainer                          | Its collator would             | So an example has |
|----------------------------------|--------------------------------|-------------------|
| `Trainer`                        | stack the columns as they are  | nothing more      |
| `Trainer` with `processing_class`| add an attention mask of ones  | a `NoMask`        |
| `SFTTrainer`                     | drop `position_ids`            | `seq_lengths`     |
"""

from typing import Any, Self

import numpy as np
import torch

from textprep.arrays import Array

IGNORED = -100  # the label that torch's loss skips
COLUMNS = ("input_ids", "position_ids", "labels")
LENGTHS = "seq_lengths"


class Example(dict[str, Any]):
    """It also answers to `seq_lengths`, from which TRL's collator makes the positions again.

    That is not among its keys, since other collators stack every key and its length varies.
    """

    lengths: list[int]

    def __contains__(self, key: object) -> bool:
        return key == LENGTHS or super().__contains__(key)

    def __missing__(self, key: str) -> list[int]:
        if key != LENGTHS:
            raise KeyError(key)
        return self.lengths


class NoMask(torch.Tensor):  # type: ignore[misc]
    """Holds the place of `attention_mask`, and becomes None on its way to the model's device.

    A tokenizer's `pad` adds a mask of ones unless it finds one, and it cannot batch None. This one
    has a shape that no mask has, so a model would fail if it ever arrived as a plain tensor.
    """

    # So `pad` only stacks these, which keeps their class, and a model calls `to` on one.
    ndim = 2

    @classmethod
    def made(cls) -> Any:
        return torch.empty(0, 0).as_subclass(cls)

    def pin_memory(self, *args: Any) -> Self:
        return self

    def to(self, *args: Any, **kwargs: Any) -> None:
        return None


def example_of(row: dict[str, Array], length: int, vocab_size: int) -> Example:
    """From a row of `with_boundaries()`, padded to `length`."""
    token_count = int((row["document_ids"] >= 0).sum())  # padding is at a row's end
    pad_id = row["input_ids"][-1] if token_count < len(row["input_ids"]) else 0
    # The pad id may lie past the vocabulary, where a model has no embedding.
    ids = np.full(length, pad_id if pad_id < vocab_size else 0, np.int64)
    ids[:token_count] = row["input_ids"][:token_count]
    # The padding is one more sequence. With all its positions at 0, each token would be one.
    positions = np.concatenate([row["position_ids"][:token_count], np.arange(length - token_count)])

    # A document's first token would be predicted from the document before it.
    is_target = positions > 0
    is_target[token_count:] = False
    if "loss_mask" in row:
        is_target[:token_count] &= row["loss_mask"][:token_count]

    labels = np.where(is_target, ids, IGNORED)
    example = Example(input_ids=ids, position_ids=positions, labels=labels)
    example.lengths = np.diff(np.flatnonzero(positions == 0), append=length).tolist()
    return example
