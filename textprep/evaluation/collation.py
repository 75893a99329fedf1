"""Samples to batches."""

from collections.abc import Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from textprep.config.evaluation import Kind
from textprep.errors import missing_extra
from textprep.evaluation.samples import Sample

Batch: TypeAlias = dict[str, Any]
PAD_MULTIPLE = 32


def collate(samples: Sequence[Sample], kind: Kind, is_single_token: bool | None) -> Batch:
    def every(name: str) -> list[Any]:
        return [sample[name] for sample in samples]

    if kind == "language-model":
        is_even = len(set(map(len, every("tokens")))) == 1
        return {name: np.stack(every(name)) if is_even else every(name) for name in samples[0]}
    if kind == "generation":
        return _padded(samples) | {
            "context_length": np.array(every("context_length"), np.int64),
            "target_position_ids": np.stack(every("target_position_id")),
        }
    lists = {name: every(name) for name in ("choices", "choice_target_ids")}
    return _padded(samples) | lists | {"is_single_token": is_single_token}


def _padded(samples: Sequence[Sample]) -> Batch:
    width = -(-max(len(sample["token"]) for sample in samples) // PAD_MULTIPLE) * PAD_MULTIPLE
    tokens = np.zeros((len(samples), width), np.int64)
    positions, blocked = np.zeros_like(tokens), np.ones((*tokens.shape, width), bool)
    for index, sample in enumerate(samples):
        length = len(sample["token"])
        tokens[index, :length], positions[index, :length] = sample["token"], sample["position_id"]
        blocked[index, :length, :length] = sample["attention_mask"] == 0
    return {"tokens": tokens, "position_ids": positions, "attention_mask": blocked}


def import_torch() -> ModuleType:
    try:
        import torch
    except ImportError:
        raise missing_extra("torch", "Collating to tensors") from None
    module: ModuleType = torch
    return module


def as_tensors(batch: Batch) -> Batch:
    from_numpy = import_torch().from_numpy

    def converted(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(converted, value))
        return from_numpy(value) if isinstance(value, np.ndarray) else value

    return {name: converted(value) for name, value in batch.items()}
