"""The settings of one of a training run's `[[phases]]`."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from textprep.config.base import Section, setting
from textprep.config.quantities import Count, Whole
from textprep.config.steps import Sql

Weight = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class PhaseSettings(Section):
    title = "Job"
    name: str = setting(
        ...,
        "What the phase and its folder are called. It may have letters, digits, - and _.",
        pattern=r"^[A-Za-z0-9_][A-Za-z0-9_-]{0,99}$",
    )
    token_budget: Count = setting(..., "The tokens of its train split, such as 10B.")
    weights: dict[str, Weight] = setting(
        {},
        "Each source's share of those, by its name. A source that is left out gives none. A job "
        "with only one source needs no weights.",
    )
    seq_len: Whole | None = setting(None, "Its own length of a row.", gt=0, le=1 << 24)
    pack: Literal["concat", "best-fit", "pad", "none"] | None = setting(
        None, "Its own way to fill rows."
    )
    where: Sql | dict[str, Sql] | None = setting(
        None,
        "Take only the documents whose fields pass this SQL condition. A table has a condition "
        "for some of the sources, by their names.",
    )
    min_tokens: Whole = setting(0, "Take only the documents that have at least so many tokens.")
    max_tokens: Whole | None = setting(
        None, "Take only the documents that have at most so many tokens.", gt=0
    )

    def weight_of(self, source: str | None) -> float:
        return self.weights.get(source or "", 0) if self.weights else 1

    def condition_for(self, source: str | None) -> str | None:
        if not self.weight_of(source):
            return None
        return self.where.get(source or "") if isinstance(self.where, dict) else self.where

    def check_sources(self, names: list[str]) -> None:
        """`names` are the job's, of which a plain corpus has none."""
        conditions = self.where if isinstance(self.where, dict) else {}
        for key, table in {"weights": [*self.weights], "where": [*conditions]}.items():
            if unknown := [name for name in table if name not in names]:
                known = f"The sources are {', '.join(names)}." if names else "The job has none."
                raise ValueError(f"{key} names {unknown[0]!r}, which is no source. {known}")
        if len(names) > 1 and not self.weights:
            raise ValueError(f"It needs weights, such as {{ {names[0]} = 3, {names[1]} = 1 }}.")
        if unused := [name for name in conditions if not self.weight_of(name)]:
            raise ValueError(f"where names {unused[0]!r}, which has no weight here. Give it one.")

    @model_validator(mode="after")
    def _it_can_take_a_document(self) -> Self:
        if self.weights and not any(self.weights.values()):
            raise ValueError("Its weights are all 0. Raise one.")
        if self.max_tokens is not None and self.max_tokens < self.min_tokens:
            raise ValueError("Its max_tokens is below its min_tokens. Swap them.")
        if self.pack == "none" and self.seq_len:
            raise ValueError('seq_len has no effect with pack = "none". Leave it out.')
        return self
