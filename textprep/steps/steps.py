"""What every step on texts is made of."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import pyarrow as pa

from textprep.arrays import Array, Ragged
from textprep.cleaning import CLEANERS, clean
from textprep.readers.documents import Batch
from textprep.steps.conversations import dialogues


class Texts:
    """A batch's texts. Steps that follow one another share what they derive from them."""

    def __init__(self, texts: list[bytes]) -> None:
        self.each = texts  # valid UTF-8; an edit may have left some empty
        self.derived: dict[str, Any] = {}

    @cached_property
    def joined(self) -> Ragged:
        return Ragged.of_bytes(self.each)


class Result(NamedTuple):
    texts: Texts  # the same object, unless the step edits
    measures: dict[str, Array | pa.Array]  # columns with a value for each text


class Step(ABC):
    """It is made on the driver and travels to the workers, so it holds nothing large.

    What it gives for a text depends on that text alone, and never on the rest of the batch.
    """

    name: str  # under which its measures are kept
    identity: object  # plain data with all that decides its result, such as a model's hash
    edits: bool = False
    measures: bool = True
    reads_instructions: bool = False  # whether it sees a conversation's system prompt too
    bytes_per_second: float  # a rough rate on one core
    libraries: tuple[str, ...] = ()  # those whose release decides its result
    in_kernels: ClassVar[bool] = False  # whether threads may share the work

    def load(self) -> Any:
        """Something costly, such as a model. A worker calls this once, and `run` gets it."""
        return None

    @abstractmethod
    def run(self, texts: Texts, loaded: Any) -> Result: ...

    def measure_conversations(self, batch: Batch, loaded: Any) -> dict[str, Array | pa.Array]:
        texts = batch.texts if self.reads_instructions else dialogues(batch)
        return self.run(Texts(texts), loaded).measures


class Clean(Step):
    edits, measures, in_kernels = True, False, True
    bytes_per_second = 300e6

    def __init__(self, cleaner: str) -> None:
        self.name, self.identity = cleaner, (cleaner, CLEANERS[cleaner])

    def run(self, texts: Texts, loaded: None) -> Result:
        return Result(Texts(clean(texts.each, [self.name])), {})
