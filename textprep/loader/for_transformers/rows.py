"""A `datasets.Dataset` that reads its rows from the shards, since `SFTTrainer` takes no other kind.

It has no Arrow table. It answers what the trainers ask of a dataset, and refuses the rest.
"""

import copy
import inspect
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NoReturn, Self

import datasets
import numpy as np
import transformers

from textprep.arrays import Array
from textprep.errors import UsageError
from textprep.loader.for_transformers.checks import check_trainer
from textprep.loader.for_transformers.examples import COLUMNS, Example, NoMask, example_of
from textprep.loader.sampler import View

LONGER_THAN_ANY_ROW = 1 << 62


class NoTable(UsageError, AttributeError):
    """It is also an AttributeError, so that `hasattr` answers no."""


def _refuse(what: str) -> NoReturn:
    raise NoTable(
        f"The rows of for_transformers() are read from the shards as they were built, so they have "
        f"no {what}. They have len, indexing, select and shuffle. To change them, build again. "
        "In SFTConfig, leave packing off, or set dataset_kwargs={'skip_prepare_dataset': True}."
    )


class TrainerRows(datasets.Dataset):  # type: ignore[misc]
    # The trainers ask where a dataset came from. These answers mean local files, not the Hub.
    builder_name = "text"
    cache_files = ()

    def __init__(self, rows: View[dict[str, Array]], vocab_size: int, is_packed: bool) -> None:
        """`is_packed` says whether a row may hold several documents."""
        self._rows, self._vocab_size, self._is_packed = rows, vocab_size, is_packed
        self._numbers: range | Array = range(len(rows))
        self._columns = list(COLUMNS)

    def __getattr__(self, name: str) -> NoReturn:
        """Each inherited method that needs the table ends here."""
        _refuse(f"{name!r}, nor any Arrow table")

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The inherited one looks for the table."""
        self.__dict__.update(state)

    def __del__(self) -> None:
        """So does this one."""

    def __repr__(self) -> str:
        return f"<{len(self):,} rows of {', '.join(self._columns)}>"

    @property
    def column_names(self) -> list[str]:
        return list(self._columns)

    @property
    def format(self) -> dict[str, Any]:
        return {"type": "numpy", "columns": self.column_names}

    @property
    def num_rows(self) -> int:
        return len(self._numbers)

    def __len__(self) -> int:
        return self.num_rows

    def __iter__(self) -> Iterator[Example]:
        return (self[number] for number in range(len(self)))

    def __getitem__(self, number: int) -> Example:
        if isinstance(number, str | slice | list):
            _refuse("columns or slices to read at once")
        return self._examples([number])[0]

    def __getitems__(self, numbers: Sequence[int]) -> list[Example]:
        """What a `DataLoader` gives to its collator."""
        examples = self._examples(numbers)
        if self._is_packed:
            for example in examples:
                example["attention_mask"] = NoMask.made()
        return examples

    def _examples(self, numbers: Sequence[int]) -> list[Example]:
        """All of one length, since `Trainer`'s collators pad no labels."""
        rows = [self._rows[self._numbers[number]] for number in numbers]
        length = max(len(row["input_ids"]) for row in rows)
        examples = [example_of(row, length, self._vocab_size) for row in rows]
        for example in examples:
            for column in example.keys() - self._columns:
                del example[column]
        return examples

    def select(self, indices: Iterable[int]) -> Self:
        chosen = copy.copy(self)
        chosen._numbers = np.fromiter((self._numbers[index] for index in indices), np.int64)
        return chosen

    def shuffle(self, seed: int | None = None) -> Self:
        return self.select(np.random.default_rng(seed).permutation(len(self)))

    def remove_columns(self, column_names: str | list[str]) -> Self:
        """A trainer calls this before it reads, which is the one chance to check that trainer."""
        removed = [column_names] if isinstance(column_names, str) else column_names
        rest = copy.copy(self)
        rest._columns = [column for column in self._columns if column not in removed]
        # Nothing tells a dataset who reads it, so the trainer is taken from the call stack.
        caller = inspect.stack(0)[1].frame.f_locals.get("self")
        if isinstance(caller, transformers.Trainer) and len(rest):
            (example,) = rest.__getitems__([0])
            check_trainer(caller, example, self._is_packed, caller.train_dataset is self)
        return rest

    def map(self, function: Any = None, *args: Any, **options: Any) -> Self:
        """`SFTTrainer` cuts rows at `max_length`, which would lose whole documents. They stay."""
        if not str(options.get("desc")).startswith("Truncating"):
            _refuse("map")
        length = self._rows._files.layout.seq_len or LONGER_THAN_ANY_ROW
        whole = dict.fromkeys(COLUMNS, range(length))
        kept = len(function(whole, **options.get("fn_kwargs", {}))["input_ids"])
        if kept < length:
            logging.getLogger("textprep").warning(
                f"The trainer's max_length={kept} is not applied: rows are trained whole, as they "
                "were built. Set max_length=None to hide this warning."
            )
        return self

    def filter(self, *args: Any, **options: Any) -> Self:
        """`SFTTrainer` then drops the rows that its cut left without a target. None was cut."""
        if not str(options.get("desc")).startswith("Dropping fully masked"):
            _refuse("filter")
        return self
