"""WebDataset's samples: neighbouring members whose names differ only after the first dot."""

import io
from collections.abc import Iterable, Iterator

from textprep.sources.archives.members import Member
from textprep.sources.compression import SUFFIXES
from textprep.sources.formats import format_by_name

TEXT_PARTS = ("txt", "text")
HEADER_BYTES = 512


def key_of(member: Member) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def part_of(member: Member) -> str:
    """Such as "txt", also for `0001.txt.gz`."""
    part = member.name.rpartition("/")[2].partition(".")[2].lower()
    return part.rpartition(".")[0] if part.endswith(SUFFIXES) else part


def neighbours(members: Iterable[Member], most_bytes: int) -> Iterator[list[Member]]:
    """The runs of members with one key, held in memory. A file of many records stays a stream."""
    held: list[Member] = []
    size = 0
    for member in members:
        is_stream = format_by_name(member.name) not in (None, "text") and part_of(member) != "json"
        is_stream |= member.size > most_bytes or member.content is None
        size += member.size + HEADER_BYTES
        if held and (is_stream or size > most_bytes or key_of(member) != key_of(held[0])):
            yield held
            held, size = [], member.size + HEADER_BYTES
        if member.content and not is_stream:
            held.append(member._replace(content=io.BytesIO(member.content.read())))
        else:
            yield [member]
            size = 0
    if held:
        yield held


def text_member(run: list[Member], text_field: str) -> Member | None:
    """The member that has the sample's text. None if these are files in their own right."""
    by_part = {part_of(member): member for member in run}
    if len(by_part) < len(run):
        return None
    parts = [text_field, text_field.partition(".")[0]]
    if text_field == "text":
        parts += TEXT_PARTS
    if len(run) > 1:
        parts.append("json")
    return next((by_part[part] for part in parts if part in by_part), None)
