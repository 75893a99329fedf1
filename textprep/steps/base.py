"""What a step is.

A step does its work in two places. While a unit is read, it edits texts, or takes measures of them,
which are kept in the cache. Later, its filters drop documents by those measures alone. So a new
threshold needs no text.

A step is made on the driver and travels to the workers, so it holds nothing large. What it gives
for a document depends on that document alone, and never on the rest of the batch.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import xxhash

from textprep.arrays import Array, Ragged
from textprep.cleaning import masks_among
from textprep.compiling import WarmUp
from textprep.config.base import Names, Section
from textprep.config.inputs import InputSettings
from textprep.config.jobs import Job
from textprep.config.steps import CorpusStepSettings, CurationSettings
from textprep.dataset.breakdown import CutOff
from textprep.engine.context import Context
from textprep.readers.documents import Batch, look_up
from textprep.readers.listing import Listing
from textprep.readers.unit_reader import Found, StepNotes, UnitReader
from textprep.readers.units import InputFile
from textprep.selection.blocks import CorpusBlock
from textprep.selection.filters import Filter
from textprep.selection.measures import AnyMeasure, Computed
from textprep.selection.old_documents import OldHashes
from textprep.steps import conversations

PLACE_FIELDS = ("_file", "_record")
NO_NOTES: StepNotes = {}


class StepSettings(CurationSettings, CorpusStepSettings):
    """Those of all steps that are also flags."""

    clean: Names = ()
    dedup: bool = False


class Texts:
    """A batch's texts. Steps that follow one another share what they derive from them."""

    def __init__(self, texts: list[bytes]) -> None:
        self.each = texts  # valid UTF-8; an edit may have left some empty
        self.derived: dict[str, Any] = {}

    @cached_property
    def joined(self) -> Ragged:
        return Ragged.of_bytes(self.each)


class StepResult(NamedTuple):
    texts: Texts  # the same object, unless the step edits
    measures: dict[str, Array | pa.Array]  # columns with a value for each text
    notes: StepNotes = NO_NOTES


class Surroundings(NamedTuple):
    """What a step may look at while it is made."""

    job: Job  # as the step's source sees it
    earlier: Sequence["Step"] = ()  # in that source's list. For a shared step, in its own
    all_so_far: Sequence["Step"] = ()  # of any source
    files: Sequence[InputFile] = ()  # of that source
    splits: Sequence[str] = ("train",)  # that the job reads
    adds_to_dataset: bool = False  # then the dataset's settings stand, whatever their faults
    list_files: Callable[[InputSettings], Listing] | None = None
    drops_at_once: bool = False  # whether the job has no cache, in which to judge documents later


class Review(NamedTuple):
    """What a step has come to, over all of a source."""

    source: str | None  # in a mix
    is_complete: bool  # or else only the first records were read
    notes: StepNotes
    sample: Callable[[], list[pa.Table]]  # for each split, some of its measures from all over it

    @property
    def records(self) -> str:
        """For a message."""
        which = "the records" if self.is_complete else "the first records"
        return f"{which} of the source {self.source!r}" if self.source else which


class TypedSql(NamedTuple):
    """An expression of a document's fields, as the user has typed it."""

    setting: str  # for messages
    gives: Literal["condition", "number", "group"]
    parts: tuple[str, ...]  # of a condition, all must hold


class Step:
    """Edits, measures or drops the documents of one batch."""

    # It checks the step's table of `[[steps]]`, which has its key and any of its `COMPANIONS`.
    settings_type: ClassVar[type[Section]] = StepSettings
    is_shared: ClassVar[bool] = False  # whether one object serves all sources that have the step

    # What it makes.
    identity: object  # plain data with all that decides its edits and measures
    recorded: dict[str, Any]  # its settings for the manifest, with hashes in place of paths
    usual_reason: str = ""  # under which the ledger counts its drops, unless it has a name
    edits = False
    measures = True
    usual_field: str = ""  # under which expressions find its `field`, with or without a name
    is_late = False  # whether that is known only after its pass, once earlier steps have judged
    # What it reads, besides the text.
    reads_fields: Sequence[str] = ()  # as far as it can tell
    # What its filters or its verdicts go by. Those fields are read from measures, after the pass.
    expressions: Mapping[str, TypedSql] = {}
    ranks_by: Sequence[str] = ()  # of those fields, the ones whose whole range it needs
    reads_domains = False  # then its batches have `domains`
    reads_instructions = False  # whether it sees a conversation's system prompt too
    # What it costs and needs.
    bytes_per_second: float = 200e6  # a rough rate on one core
    ends_pass = False  # whether the documents are stored after it
    in_kernels = False  # whether threads may share the work
    warm_up: WarmUp | None = None  # for kernels that take long to compile
    libraries: tuple[str, ...] = ()  # those whose release decides its result

    gpus = 0  # that each of its workers needs
    documents_scored = 0  # by a costly model, in this run

    # The plan sets these.
    key: str
    name: str | None = None  # the user's
    slot: str = ""  # tells it from the other steps of its source. Its measures go by this
    bound: Mapping[str, Computed]  # its `expressions`. A corpus step finds them as blocks' `values`

    @classmethod
    def make(cls, settings: Any, around: Surroundings) -> Sequence["Step"]:
        """From one table of `[[steps]]`, which may name several, as two cleaners."""
        return [cls(settings, around)]

    def __init__(self, settings: Any, around: Surroundings) -> None:
        """Raise `UsageError` for whatever can be found wrong before any work."""

    @property
    def reason(self) -> str:
        return self.name or self.usual_reason

    @property
    def reads_places(self) -> bool:
        """Whether its results depend on the files' names and the records' numbers."""
        return False

    @property
    def field(self) -> AnyMeasure | None:
        """What its name stands for, if it has a name."""
        return None

    @property
    def made_fields(self) -> dict[str, AnyMeasure]:
        """Those that it gives each document."""
        return {self.name: self.field} if self.name and self.field else {}

    def check(self, steps: Sequence["Step"]) -> None:
        """Before any work, against all steps of its source."""

    def prepare(self, ctx: Context) -> None:
        """On the driver, for what must go into the cache first."""

    def load(self) -> Any:
        """Something costly, such as a model. A worker calls this once, and `run` gets it."""
        return None

    def run(self, texts: Texts, loaded: Any) -> StepResult:
        raise NotImplementedError

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: Any) -> tuple[Batch, StepResult]:
        """For a step that needs more than `texts`, which are the batch's."""
        if not batch.conversations:
            result = self.run(texts, loaded)
            return batch._replace(texts=result.texts.each), result
        if not self.edits:
            said = texts if self.reads_instructions else Texts(conversations.dialogues(batch))
            return batch, self.run(said, loaded)._replace(texts=texts)
        edited = self.run(Texts(conversations.texts_to_edit(batch)), loaded).texts
        batch = conversations.with_edited_texts(batch, edited.each, masks_of([self]))
        return batch, StepResult(Texts(batch.texts), {})

    def filters(self) -> Sequence[Filter]:
        """In the order in which they judge. Give each the step's `reason` and `slot`."""
        return []

    def holds_private(self, measures: pa.Table) -> bool:
        """For a step whose measures are parts of the records."""
        return False

    def review(self, steps: Sequence["Step"], review: Review) -> list[str]:
        """Once its pass has ended. Returns warnings, or raises."""
        return []


class RecordStep(Step):
    """Takes records as they are read, before their texts make a batch, and drops them at once.

    So it gets only the documents that earlier steps have kept. A costly one ends its pass, so
    that no change to a later step runs it again.
    """

    measures = False
    fields_to_read: Sequence[str] | None = None  # for a format that can skip the rest; None for all

    @property
    def reads_places(self) -> bool:
        return any(field in PLACE_FIELDS for field in self.reads_fields)

    def process(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        """The records that stay. It tells the reader of the others."""
        raise NotImplementedError

    def files_read(self) -> dict[str, str]:
        """What its latest results depend on besides its identity, for `are_unchanged`."""
        return {}

    def are_unchanged(self, files_read: dict[str, str]) -> bool:
        return True

    def would_agree(self, lookups: Iterable[pa.Table]) -> bool:
        """Whether a result holds though those files have changed.

        `lookups` are the tables that it gave to `UnitReader.note_lookups` for that result.
        """
        return False


class CorpusStep(Step):
    """Needs all documents. It measures each as any step does, and then judges them together."""

    is_shared = True
    takes_appends = False  # whether it can judge new documents, and leave the old ones as they are
    finds_copies = False  # then an append needs the hashes of what it has kept
    reads_lengths = False  # then its blocks' `values` have each document's `length` at this step
    caches_itself = False  # whether `judge` is called in every run
    within: str | None = None  # a field, if it compares only the documents that agree in that

    @property
    def found_slot(self) -> str:
        """Under which the blocks' measures have what it has `FOUND`."""
        return f"{self.slot} found"

    def judge(
        self, ctx: Context, blocks: Sequence[CorpusBlock], old: OldHashes
    ) -> Sequence[CorpusBlock]:
        """The blocks, in their order, with their new drop lists and any `line_edits`.

        They are those of every source that has the step. Their only measures are its own, under
        the name `COMPARED`, and it may leave the finding `FOUND`, for its `field`. The result is
        cached by them, and by what it has `recorded`.
        """
        raise NotImplementedError

    def list_cut_offs(self, source: str | None) -> list[CutOff]:
        """Once it has judged. `source` is the one whose own step it is."""
        return []


def values_of(batch: Batch, field: str) -> list[Any]:
    """Of one of a step's `reads_fields`, for each document. `ABSENT` where a record lacks it."""
    if field in batch.fields:
        return batch.fields[field]
    if field == "_file":
        return [batch.file_names[file] for file in batch.table["file"].to_pylist()]
    assert batch.records is not None
    return [look_up(record, field) for record in batch.records]


def hash_documents(batch: Batch) -> dict[str, Array]:
    """The two halves of what tells a copy: the hash of a text, or of a conversation."""
    digests = map(xxhash.xxh3_128_digest, batch.identities or batch.texts)
    hashes = np.fromiter(digests, "S16", len(batch.texts)).view("<u8").reshape(-1, 2)
    return {"hash_high": hashes[:, 0], "hash_low": hashes[:, 1]}


def masks_of(steps: Sequence[Step]) -> tuple[str, ...]:
    """No output or message may show what these cleaners take out, in whichever field it stands."""
    return masks_among(step.recorded for step in steps)
