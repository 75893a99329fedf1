"""Rows to the samples that a model takes, masks and all, and samples to batches."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, NamedTuple, SupportsIndex, TypeAlias

import numpy as np
import numpy.typing as npt

from textprep.arrays import Array, offsets_of
from textprep.config.evaluation import Kind
from textprep.errors import missing_extra
from textprep.evaluation.layout import Row

Sample: TypeAlias = dict[str, Any]

Batch: TypeAlias = dict[str, Any]
PAD_MULTIPLE = 32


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
            _import_torch()  # fail here, not in a worker
        self._offsets, self._torch = offsets_of(run_lengths), torch

    @abstractmethod
    def _row(self, run: int, number: int) -> Row: ...

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __getitem__(self, index: SupportsIndex) -> Sample:
        position = range(len(self))[index]
        run = int(np.searchsorted(self._offsets, position, side="right")) - 1
        row = self._row(run, position - int(self._offsets[run]))
        return make_sample(row, self.kind, self.is_single_token)

    def __iter__(self) -> Iterator[Sample]:
        return (self[index] for index in range(len(self)))

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """One batch, of tensors if the dataset was made with `torch=True`."""
        batch = _collate(samples, self.kind, self.is_single_token)
        return _to_tensors(batch) if self._torch else batch


def make_sample(row: Row, kind: Kind, is_single_token: bool | None) -> Sample:
    if kind == "language-model":
        return _window_sample(row)
    length, starts = len(row["token"]), row.get("block_starts", ())
    sample: Sample = {name: np.array(row[name], np.int64) for name in ("token", "position_id")}
    sample["attention_mask"] = _visibility_mask(length, row["prefix_length"], starts).astype(
        np.int64
    )
    if kind == "generation":
        return sample | {
            "target_position_id": np.array(row["target_position_id"], np.int64),
            "context_length": length,
            "targets": row["targets"],
        }
    choices = row["choices"]
    blocks = [block.tolist() for block in np.split(np.arange(length), starts)[1:]]
    return sample | {
        "choices": [choice[0] for choice in choices] if is_single_token else choices,
        "choice_target_ids": blocks[0] if is_single_token else blocks,
        "label": json.loads(row["label"]),
    }


def _window_sample(row: Row) -> Sample:
    positions = np.arange(len(row["tokens"]), dtype=np.int64)
    return {
        "tokens": np.array(row["tokens"], np.int64),
        "targets": np.array(row["targets"], np.int64),
        "position_ids": positions,
        "attention_mask": ~_visibility_mask(len(positions), row["prefix_length"], ()),
        "loss_masks": (positions >= row["unscored"]).astype(np.int64),
    }


def _visibility_mask(length: int, prefix_length: int, block_starts: npt.ArrayLike) -> Array:
    visible = np.tri(length, dtype=bool)
    for start in np.asarray(block_starts, np.int64):
        visible[start:, prefix_length:start] = False
    visible[:, :prefix_length] = True
    return visible


def _collate(samples: Sequence[Sample], kind: Kind, is_single_token: bool | None) -> Batch:
    def every(name: str) -> list[Any]:
        return [sample[name] for sample in samples]

    if kind == "language-model":
        is_even = len(set(map(len, every("tokens")))) == 1
        return {name: np.stack(every(name)) if is_even else every(name) for name in samples[0]}
    if kind == "generation":
        return _pad(samples) | {
            "context_length": np.array(every("context_length"), np.int64),
            "target_position_ids": np.stack(every("target_position_id")),
        }
    lists = {name: every(name) for name in ("choices", "choice_target_ids")}
    return _pad(samples) | lists | {"is_single_token": is_single_token}


def _pad(samples: Sequence[Sample]) -> Batch:
    width = -(-max(len(sample["token"]) for sample in samples) // PAD_MULTIPLE) * PAD_MULTIPLE
    tokens = np.zeros((len(samples), width), np.int64)
    positions, blocked = np.zeros_like(tokens), np.ones((*tokens.shape, width), bool)
    for index, sample in enumerate(samples):
        length = len(sample["token"])
        tokens[index, :length], positions[index, :length] = sample["token"], sample["position_id"]
        blocked[index, :length, :length] = sample["attention_mask"] == 0
    return {"tokens": tokens, "position_ids": positions, "attention_mask": blocked}


def _import_torch() -> ModuleType:
    try:
        import torch
    except ImportError:
        raise missing_extra("torch", "Collating to tensors") from None
    module: ModuleType = torch
    return module


def _to_tensors(batch: Batch) -> Batch:
    from_numpy = _import_torch().from_numpy

    def convert(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(convert, value))
        return from_numpy(value) if isinstance(value, np.ndarray) else value

    return {name: convert(value) for name, value in batch.items()}
