"""Descriptors of tokenized documents on their way to shards."""

from msgspec import Struct
from msgspec.structs import replace

from textprep.cache.blocks import Block
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.runs import cut_runs

TABLE_BYTES_PER_DOCUMENT = 16  # so that a task of tiny documents is bounded too


class Origin(Struct, array_like=True):
    """What a segment does not know about itself."""

    files: list[str]  # by part
    bases: list[int]  # by part: the lines or rows of its file before it
    first_row: int  # records of its source before its unit
    source: int
    divisible: bool  # whether validation documents are drawn from it


class Member(Struct, array_like=True):
    """A block of a segment, to be selected from; or, with no origin, of selected documents."""

    name: str
    block: Block
    origin: Origin | None = None
    number: int = 0  # in the whole corpus
    epoch: int = 0
    table_only: bool = False  # for tasks that read no ids
    duplicates: Block | None = None  # its documents that an earlier one equals
    ranks: Block | None = None  # each record's place in the hold-out's order

    @property
    def weight(self) -> int:
        ids_bytes = 0 if self.table_only else self.block.ids_bytes
        return ids_bytes + TABLE_BYTES_PER_DOCUMENT * self.block.documents

    @property
    def identity(self) -> object:
        """Without `first_row` and `number`, which any earlier file moves and no shard holds."""
        origin = self.origin and replace(self.origin, first_row=0)
        blocks = [block and block.content for block in (self.block, self.duplicates, self.ranks)]
        return self.name, blocks, origin, self.epoch


class Group(Struct, array_like=True):
    """What one task packs."""

    split: str
    name: str
    members: list[Member]
    is_keyed: bool = False  # its documents go in the order of their keys

    @property
    def size(self) -> int:
        return sum(member.block.ids_bytes for member in self.members)


def members_of(stage: ReadingStage, source: int, divisible: bool) -> list[Member]:
    members: list[Member] = []
    rows = 0
    for unit, segment, bases in stage.origins():
        origin = Origin([part.file.name for part in unit.parts], bases, rows, source, divisible)
        members += (Member(f"{unit.name}#{n}", b, origin) for n, b in enumerate(segment.blocks))
        rows += segment.tally.records
    return members


def in_runs(members: list[Member], limit: int) -> list[list[Member]]:
    runs = cut_runs([member.name for member in members], [m.weight for m in members], limit)
    return [members[run.start : run.stop] for run in runs]
