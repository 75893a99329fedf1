"""What samples built from files and samples read from shards have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import NamedTuple, SupportsIndex

import numpy as np

from textprep.arrays import offsets_of
from textprep.config.evaluation import Kind
from textprep.evaluation.collation import Batch, as_tensors, collate, import_torch
from textprep.evaluation.layout import Row
from textprep.evaluation.samples import Sample, sample_of


class Document(NamedTuple):
    file: str
    record: int  # the line or row, from 1
    windows: int
    words: int


class SampleDataset(ABC):
    """Indexable and picklable, which is all that a `DataLoader` asks."""

    kind: Kind
    is_single_token: bool | None  # for multiple choice
    documents: list[Document]  # for language modelling

    def __init__(self, run_lengths: Sequence[int], torch: bool) -> None:
        """The samples come in runs, such as a document's or a shard's."""
        if torch:
            import_torch()  # fail here, not in a worker
        self._offsets, self._torch = offsets_of(run_lengths), torch

    @abstractmethod
    def _row(self, run: int, number: int) -> Row: ...

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, index: SupportsIndex) -> Sample:
        position = range(len(self))[index]
        run = int(np.searchsorted(self._offsets, position, side="right")) - 1
        row = self._row(run, position - int(self._offsets[run]))
        return sample_of(row, self.kind, self.is_single_token)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """One batch, of tensors if the dataset was made with `torch=True`."""
        batch = collate(samples, self.kind, self.is_single_token)
        return as_tensors(batch) if self._torch else batch
