"""The settings that drop documents for what they share with other texts."""

import os
import sys
from typing import Annotated, Any, Self

from pydantic import PlainValidator, model_validator

from textprep.config.base import Names, Section, setting
from textprep.config.quantities import Share


def is_dataset_object(value: object) -> bool:
    """Such as a `datasets.Dataset`. That library is slow to import."""
    return type(value).__module__.startswith("datasets.")


def is_ray_dataset(value: object) -> bool:
    data = sys.modules.get("ray.data")  # whoever has such a dataset has imported this
    return data is not None and isinstance(value, data.Dataset)


def _benchmarks(value: Any) -> tuple[Any, ...]:
    given = value if isinstance(value, list | tuple) else [value]
    benchmarks = tuple(os.fspath(name) if isinstance(name, os.PathLike) else name for name in given)
    if not all((isinstance(name, str) and name) or is_dataset_object(name) for name in benchmarks):
        raise ValueError("name each benchmark by its path, its URL or its name on the Hub")
    return benchmarks


class Overlaps(Section):
    title = "Selection"
    near_dedup: bool = setting(
        False, "Drop each document whose text is nearly the same as an earlier one's."
    )
    near_threshold: Share = setting(
        0.8, "How alike two texts must be for --near-dedup, from 0.5 to 1.", ge=0.5
    )
    decontaminate: Annotated[tuple[Any, ...], PlainValidator(_benchmarks)] = setting(
        (),
        "Drop the training documents that hold an item of this benchmark. Name it by its files or "
        "its Hub name.",
    )
    decontaminate_field: Names = setting(
        (),
        "Look only for this field of the benchmark's items. By default, every long field is "
        "looked for.",
    )
    max_too_short: Share = setting(
        0.1,
        "Refuse a benchmark if more than this share of its items are too short to look for, since "
        "the documents that hold those stay.",
    )

    @model_validator(mode="after")
    def _the_details_are_used(self) -> Self:
        if not self.near_dedup:
            self.refuse("near_threshold", "without --near-dedup", "Add that, or leave it out.")
        if not self.decontaminate:
            fix = "Add that, or leave it out."
            self.refuse("decontaminate_field", "without --decontaminate", fix)
        return self
