"""Blocks to groups. One task packs one group, so a changed file rewrites only its group."""

from msgspec import Struct

from textprep.pipeline.blocks import Block
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.runs import cut_runs

TABLE_BYTES_PER_DOCUMENT = 16  # so that a group of tiny documents is bounded too


class Member(Struct, array_like=True):
    """A block, with what turns its parts and records into files and lines."""

    name: str
    block: Block
    files: list[str]
    bases: list[int]

    @property
    def identity(self) -> object:
        return self.name, self.block.content, self.files, self.bases


class Group(Struct, array_like=True):
    split: str
    members: list[Member]

    @property
    def size(self) -> int:
        return sum(member.block.ids_bytes for member in self.members)


def members_of(stage: ReadingStage) -> list[Member]:
    return [
        Member(f"{unit.name}#{number}", block, [part.file.name for part in unit.parts], bases)
        for unit, segment, bases in stage.origins()
        for number, block in enumerate(segment.blocks)
    ]


def arrange(members: list[Member], split: str, shard_size: int) -> list[Group]:
    weights = [m.block.ids_bytes + TABLE_BYTES_PER_DOCUMENT * m.block.documents for m in members]
    runs = cut_runs([member.name for member in members], weights, 2 * shard_size)
    return [Group(split, members[run.start : run.stop]) for run in runs]
