"""Adds a step to a dataset of the user's own, with the proof that every other task gives."""

import os
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, Protocol

import ray.data

from textprep.config.python_wording import naming_keywords
from textprep.engine.on_ray.proof import Parcel, parcel_of
from textprep.errors import UsageError

MOST_WARM_STEPS = 8  # in one worker


class TableStep(Protocol):
    """It is made on the driver. A worker keeps its copy, with whatever that has loaded."""

    @property
    def libraries(self) -> list[str]: ...

    def __call__(self, table: Any) -> Iterator[Any]:
        """From an Arrow table with rows to any number of tables."""


def with_step(dataset: ray.data.Dataset, step: TableStep) -> ray.data.Dataset:
    if not isinstance(dataset, ray.data.Dataset):
        raise UsageError(
            f"This step takes a Ray dataset, not {type(dataset).__name__}. "
            "Make one with textprep.ray.read."
        )
    parcel = parcel_of(step, step.libraries)

    def run(table: Any) -> Iterator[Any]:
        if len(table):
            with naming_keywords():
                opened = _opened(parcel.source, tuple(parcel.releases.items()), parcel.pickled)
                yield from opened(table)

    run.__name__ = f"textprep.{type(step).__name__}"  # shown in Ray's plans and dashboard
    return dataset.map_batches(run, batch_size=None, batch_format="pyarrow")


@lru_cache(MOST_WARM_STEPS)
def _opened(source: str, releases: tuple[tuple[str, str | None], ...], pickled: bytes) -> TableStep:
    os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # a task has one core
    step: TableStep = Parcel(source, dict(releases), pickled).open()
    return step
