"""Rows to the samples that a model takes, masks and all."""

import json
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from textprep.arrays import Array
from textprep.config.evaluation import Kind
from textprep.evaluation.layout import Row

Sample: TypeAlias = dict[str, Any]


def sample_of(row: Row, kind: Kind, is_single_token: bool | None) -> Sample:
    if kind == "language-model":
        return _window(row)
    length, starts = len(row["token"]), row.get("block_starts", ())
    sample: Sample = {name: np.array(row[name], np.int64) for name in ("token", "position_id")}
    sample["attention_mask"] = _visible(length, row["prefix_length"], starts).astype(np.int64)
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


def _window(row: Row) -> Sample:
    positions = np.arange(len(row["tokens"]), dtype=np.int64)
    return {
        "tokens": np.array(row["tokens"], np.int64),
        "targets": np.array(row["targets"], np.int64),
        "position_ids": positions,
        "attention_mask": ~_visible(len(positions), row["prefix_length"], ()),
        "loss_masks": (positions >= row["unscored"]).astype(np.int64),
    }


def _visible(length: int, prefix_length: int, block_starts: npt.ArrayLike) -> Array:
    visible = np.tri(length, dtype=bool)
    for start in np.asarray(block_starts, np.int64):
        visible[start:, prefix_length:start] = False
    visible[:, :prefix_length] = True
    return visible
