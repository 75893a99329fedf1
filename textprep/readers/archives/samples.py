"""WebDataset's samples: neighbouring members whose names differ only after the first dot."""

import io
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from textprep.readers.archives.members import Member
from textprep.readers.compression import SUFFIXES
from textprep.readers.formats import format_by_name
from textprep.readers.problems import CONTROL_BYTE

TEXT_PARTS = ("txt", "text")
LABEL_PARTS = ("cls", "cls2", "class", "label", "index", "id", "url")
HEADER_BYTES = 512
START_BYTES = 2048


def key_of(member: Member) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def part_of(member: Member) -> str:
    """Such as "txt", also for `0001.txt.gz`."""
    part = member.name.rpartition("/")[2].partition(".")[2].lower()
    return part.rpartition(".")[0] if part.endswith(SUFFIXES) else part


def as_field(part: Member) -> tuple[str, str | bytes]:
    """Such as `("cls", "7")`. A picture stays bytes."""
    name, data = part.name.rpartition("/")[2].partition(".")[2], _content_of(part)
    with suppress(UnicodeDecodeError):
        return name, data if CONTROL_BYTE.search(data) else data.decode()
    return name, data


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


class Roles(NamedTuple):
    """What becomes of each member of a run."""

    main: Member | None = None  # it has the sample's text
    parts: Sequence[Member] = ()  # they can be asked for as fields
    files: Sequence[Member] = ()  # they are read in their own right
    orphans: Sequence[Member] = ()  # parts of a sample that has no text


def roles_in(run: list[Member], text_field: str, input_format: str | None) -> Roles:
    by_part = {part_of(member): member for member in run}
    if len(by_part) < len(run) or (input_format and text_field == "text"):
        return Roles(files=run)
    wanted = [text_field, text_field.partition(".")[0]]
    wanted += TEXT_PARTS if text_field == "text" else []
    wanted += ["json"] if len(run) > 1 else []
    main = next((by_part[part] for part in wanted if part in by_part), None)

    if text_field != "text":  # the user has said which part is the text
        if main:
            return Roles(main, parts=[member for member in run if member is not main])
        is_sample = len(run) > 1 or _is_label(run[0])
        return Roles(orphans=run[:1]) if is_sample else Roles(files=run)

    # `book.2.txt` beside `book.txt` is a document too.
    others = [member for member in run if member is not main]
    files = list(filter(_is_a_file_by_itself, others))
    rest = [member for member in others if member not in files]
    if main:
        return Roles(main, parts=rest, files=files)
    labels = list(filter(_is_label, rest))
    if files:
        return Roles(parts=labels, files=[member for member in run if member not in labels])
    return Roles(orphans=labels[:1]) if labels else Roles(files=run)


def _is_a_file_by_itself(member: Member) -> bool:
    is_array = part_of(member) == "json" and _start_of(member).lstrip().startswith(b"[")
    # Samples are numbered, or named by a hash. `setup.py` beside `setup.txt` is none.
    is_unnumbered = not any(map(str.isdigit, key_of(member).rpartition("/")[2]))
    is_text = format_by_name(member.name) == "text"
    return is_array or is_text or (is_unnumbered and may_be_a_document(member))


def _is_label(member: Member) -> bool:
    """As WebDataset stores a class or an address. LaTeX has longer files of the same suffix."""
    return part_of(member) in LABEL_PARTS and _is_one_line(member)


def may_be_a_document(part: Member) -> bool:
    """Unlike a label, a picture or the sample's JSON."""
    is_binary = bool(CONTROL_BYTE.search(_start_of(part)))
    return part_of(part) != "json" and not is_binary and not _is_one_line(part)


def _is_one_line(member: Member) -> bool:
    return member.size <= START_BYTES and b"\n" not in _start_of(member).strip()


def _start_of(member: Member) -> bytes:
    return _content_of(member)[:START_BYTES]


def _content_of(member: Member) -> bytes:
    """Empty for one that is not held in memory."""
    return member.content.getvalue() if isinstance(member.content, io.BytesIO) else b""
