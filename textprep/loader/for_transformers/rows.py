"""A `datasets.Dataset` of row numbers, whose transform reads those rows from the shards."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import datasets
import numpy as np

from textprep.arrays import Array
from textprep.errors import UsageError
from textprep.loader.sampler import View

IGNORED = -100  # the label that torch's loss skips
COLUMN = "input_ids"  # a name that no trainer removes as unused
LINE_TO_WRITE = "trainer.data_collator = textprep.collator_for(trainer)"


class Sealed(Sequence[Any]):
    """What a collator that expects a list of ids finds. Any use of it names the right collator."""

    def _refuse(self, *args: Any) -> NoReturn:
        raise UsageError(
            "The rows of for_transformers() need textprep's collator, since another could join a "
            f"row's documents or lose its mask. Once the trainer is made, write `{LINE_TO_WRITE}`. "
            "In a loop of your own, read with_boundaries() instead."
        )

    __len__ = __iter__ = __getitem__ = _refuse

    def __repr__(self) -> str:
        """A tokenizer's `pad` quotes this in an error of its own."""
        return f"<a row that needs `{LINE_TO_WRITE}`>"


@dataclass(frozen=True, eq=False, repr=False)
class Row(Sealed):
    """The arrays leave out the row's padding."""

    input_ids: Array
    position_ids: Array
    labels: Array
    padded_length: int
    vocab_size: int
    is_packed: bool  # whether its dataset's rows may hold several documents

    def __len__(self) -> int:  # type: ignore[override]
        """For the samplers that group rows by length."""
        return self.padded_length

    def __getitem__(self, index: Any) -> Sealed:  # type: ignore[override]
        """`torch.tensor` would hide an error from here, but not one from the item's `len`."""
        return Sealed()


@dataclass(frozen=True, eq=False)
class RowReader:
    rows: View[dict[str, Array]]
    vocab_size: int
    is_packed: bool

    def __call__(self, numbers: dict[str, list[int]]) -> dict[str, list[Row]]:
        return {COLUMN: [self._read(number) for number in numbers[COLUMN]]}

    def _read(self, number: int) -> Row:
        row = self.rows[number]
        is_token = row["document_ids"] >= 0
        ids, positions = row["input_ids"][is_token], row["position_ids"][is_token]
        # A document's first token would be predicted from the document before it.
        is_target = positions > 0
        if "loss_mask" in row:
            is_target &= row["loss_mask"][is_token]
        labels = np.where(is_target, ids, IGNORED)
        return Row(ids, positions, labels, len(is_token), self.vocab_size, self.is_packed)


def lazy_rows(rows: View[dict[str, Array]], vocab_size: int, is_packed: bool) -> datasets.Dataset:
    numbers = np.arange(len(rows), dtype=np.min_scalar_type(len(rows)))
    table = datasets.Dataset.from_dict({COLUMN: numbers})
    return table.with_transform(RowReader(rows, vocab_size, is_packed))
