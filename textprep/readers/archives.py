"""Tar archives. Their members are read as a folder's files would be, in the archive's order.

A stream goes in, and records come out, numbered through the whole archive. Nothing is unpacked to a
path that the archive names. An archive may hold others, as OpenWebText's do.

Neighbouring members whose names differ only after the first dot are the parts of one WebDataset
sample, which is one record.
"""

import io
import re
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import compress
from typing import Any, BinaryIO, NamedTuple, Self, TypeAlias

from textprep.readers import formats
from textprep.readers.detection import TAR, UNPACK, detect, open_for_format
from textprep.readers.file_names import (
    NamedSize,
    SplitHints,
    find_stray_texts,
    holds_records,
    infer_splits,
    is_description,
    is_source_tree,
    seems_held_out,
    split_hints_of,
    why_not_looked_into,
    why_not_read,
)
from textprep.readers.formats import Records, Scan, format_by_name
from textprep.readers.problems import (
    CONTROL_BYTE,
    MANY_DOCUMENTS,
    BadFile,
    BadRecord,
    InputWarning,
    is_explained_by_name,
)
from textprep.readers.streams import BUFFER_BYTES, COMPRESSION_SUFFIXES, chunks_to_stream

Record: TypeAlias = dict[str, Any] | BadRecord

MOST_NESTED = 3
SMALL_MEMBER_BYTES = 1 << 20  # a damaged one counts as one record; a larger one costs its archive
MOST_HELD = 20  # READMEs and the like, in a row
MOST_NAMES_KEPT = 10_000  # of each kind of member, to judge the archive by
KEY = "__key__"  # WebDataset's name for a member's name up to its first dot
NO_TEXT_FIX = (
    "Name the text's part with --text-field. A sample's members must be neighbours, as "
    "`tar` makes them when it sorts by name."
)
# In a stream, a tool's log may come after the files that it is about.
TOOL_STATE = re.compile(
    r"(^|/)((_delta_log|_spark_metadata|\.hoodie)/|metadata/[^/]+\.metadata\.json$"
    r"|dataset_dict\.json$|cache-[0-9a-f]{16}[^/]*\.arrow$"
    r"|_temporary/\d+/|trees/[0-9a-f]{40}\.json$)"
)

TEXT_PARTS = ("txt", "text")
LABEL_PARTS = ("cls", "cls2", "class", "label", "index", "id", "url")
START_BYTES = 2048  # of a part, to tell what it is

# `tarfile` holds a long name or an extended header in memory, whatever size it claims.
MOST_BYTES_BETWEEN_MEMBERS = 16 << 20
CUT_SHORT = "the tar archive is cut short"


class Member(NamedTuple):
    name: str
    size: int
    content: BinaryIO | None  # until the next member is taken; None if it is no ordinary file
    is_hard_link: bool = False
    is_sparse: bool = False

    def in_memory(self) -> Self:
        return self._replace(content=self.content and io.BytesIO(self.content.read()))

    def why_not_corpus(self) -> str | None:
        *folders, name = self.name.split("/")
        reasons = [why_not_looked_into(folder) for folder in folders if folder != ".."]
        # An archive's top is often inside one folder.
        reasons.append(why_not_read(name, describes_data=len(folders) <= 1))
        if self.content is None and not (self.is_hard_link or self.is_sparse):
            reasons.append("not a regular file")
        return next(filter(None, reasons), None)


def read_archive(scan: Scan) -> Records:
    reader = _ArchiveReader(scan)
    try:
        for record in reader.read(scan, prefix="", depth=1):
            scan.count += 1
            yield scan.count, record
    except BadFile as damage:
        near = f" (in or after {scan.member!r})" if scan.member else ""
        raise BadFile(damage.cause + near, damage.fix) from None
    reader.note_warnings()


class _ArchiveReader:
    """Reads one archive with those inside it, and keeps what is needed to judge it at its end."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.notes = scan, scan.notes
        self.hints = Counter[SplitHints]()
        self.first_with: dict[SplitHints, str] = {}
        self.texts: list[NamedSize] = []
        self.record_files: list[NamedSize] = []

    def read(self, scan: Scan, prefix: str, depth: int) -> Iterator[Record]:
        """`prefix` names the members that this archive lies in."""
        if depth > MOST_NESTED:
            raise BadFile("it holds archives within archives, over and over", UNPACK)
        members = read_members(scan.stream)
        if scan.members:
            members = compress(members, zlib.decompress(scan.members))
        wanted = self._skip_descriptions(filter(self._is_corpus, members))
        for group in _group_by_key(wanted, scan.settings.max_record_size):
            roles = _assign_roles(group, scan.fields[0], scan.settings.input_format)
            for part in roles.parts:
                self._note_part(part)
            if roles.main:
                yield from self._read_sample(roles.main, roles.parts, prefix, depth)
            for member in roles.files:
                yield from self._read_member(member, scan.fields, prefix, depth)
            for member in roles.orphans:
                self.scan.member = prefix + member.name
                yield BadRecord(f"the sample has no part or field {scan.fields[0]!r}", NO_TEXT_FIX)

    def _is_corpus(self, member: Member) -> bool:
        if TOOL_STATE.search(member.name):
            raise BadFile(
                f"it holds a table or another tool's folder, as {member.name!r} shows",
                "Unpack it, and name the folder.",
            )
        if reason := member.why_not_corpus():
            self.notes.passed_over.setdefault(reason, member.name)
        return not reason

    def _skip_descriptions(self, members: Iterator[Member]) -> Iterator[Member]:
        """A NOTICE describes files of records, and is a document among texts. So it must wait."""
        held: list[Member] = []
        for member in members:
            may_wait = member.size <= SMALL_MEMBER_BYTES and len(held) < MOST_HELD
            if member.content and may_wait and is_description(member.name):
                held.append(member.in_memory())
                continue
            if held:
                yield from self._unless_beside_records(held, holds_records(member.name))
            yield member
            held = []
        yield from self._unless_beside_records(held, False)

    def _unless_beside_records(self, held: list[Member], precedes_records: bool) -> list[Member]:
        if held and (precedes_records or self.record_files) and not self.texts:
            self.notes.passed_over.setdefault("describes the dataset", held[0].name)
            return []
        return held

    def _note_part(self, part: Member) -> None:
        if self._asked_of(part):
            return
        if not self.scan.is_whole:
            self.notes.passed_over.setdefault("a part of a sample", part.name)
        if self.scan.fields[0] == "text" and _may_be_a_document(part):
            self.notes.warn(InputWarning.UNREAD_PARTS, part.name)

    def _asked_of(self, part: Member) -> list[str]:
        if self.scan.is_whole and _part_of(part) == "json":
            return list(self.scan.fields)
        return [field for field in self.scan.fields[1:] if _part_of(part) in ("json", field)]

    def _read_sample(
        self, main: Member, parts: Sequence[Member], prefix: str, depth: int
    ) -> Iterator[Record]:
        """The records of `main`, with the fields that are asked of the other parts."""
        others: dict[str, Any] = {}
        if self.scan.is_whole:
            others[KEY] = _key_of(main)
            others |= dict(_as_field(part) for part in parts if not self._asked_of(part))
        for part in filter(self._asked_of, parts):
            for record in self._read_part(part, self._asked_of(part), prefix, depth):
                if isinstance(record, BadRecord):
                    yield record
                    return
                others |= record
        self._note_kind(main, None if parts else format_by_name(main.name))
        for record in self._read_part(main, self.scan.fields, prefix, depth):
            yield record if isinstance(record, BadRecord) else self._join(others, record)

    def _join(self, others: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
        joined = others | record
        if not self.scan.is_whole or not isinstance(inner := joined.get("json"), _JsonPart):
            return joined
        joined["json"] = dict(inner)
        # A whole record has each value once, so that no unedited copy of the text stays behind.
        asked = {field.partition(".")[0] for field in self.scan.fields}
        is_hidden = any(joined[name] != inner[name] for name in inner.keys() - {"json"})
        if "json" in asked or "json" in inner or is_hidden:
            doubled = {name for name in inner if joined[name] is inner[name]} - asked
            return {name: value for name, value in joined.items() if name not in doubled}
        del joined["json"]
        return joined

    def _read_part(
        self, part: Member, fields: Sequence[str], prefix: str, depth: int
    ) -> Iterator[Record]:
        """A field of the `json` part can be named with `json.` before it, or without."""
        is_json = _part_of(part) == "json"
        names = tuple(field.removeprefix("json.") if is_json else field for field in fields)
        for record in self._read_member(part, names, prefix, depth, is_part=True):
            if is_json and isinstance(record, dict):
                record = record | {"json": _JsonPart(record)}
            yield record

    def _read_member(
        self,
        member: Member,
        fields: tuple[str, ...],
        prefix: str,
        depth: int,
        is_part: bool = False,
    ) -> Iterator[Record]:
        self.scan.member = prefix + member.name
        if member.content is None:
            what = "a hard link, which a stream cannot follow" if member.is_hard_link else "sparse"
            yield BadRecord(f"the member is {what}", UNPACK)
            return
        count_before = self.scan.count
        try:
            kind, head, content = detect(member.name, member.content, self.scan.settings)
            with open_for_format(kind, content) as stream:
                scan = Scan(stream, kind.format, head, fields, self.scan.settings, kind.encoding)
                scan.is_whole = self.scan.is_whole
                if kind.format == TAR:
                    yield from self.read(scan, f"{prefix}{member.name}/", depth + 1)
                    return
                if not is_part:
                    self._note_kind(member, kind.format)
                yield from self._read_records(scan, member, prefix)
        except BadFile as damage:
            if member.size > SMALL_MEMBER_BYTES or self.scan.count > count_before:
                raise
            yield BadRecord(damage.cause, damage.fix)

    def _read_records(self, scan: Scan, member: Member, prefix: str) -> Iterator[Record]:
        for number, record in formats.import_format(scan.format).records(scan):
            self.scan.member = prefix + member.name + (f":{number}" if number > 1 else "")
            self.scan.schema, self.scan.member_format = scan.schema, scan.format
            if not isinstance(record, BadRecord) and KEY in scan.fields:
                record[KEY] = _key_of(member)
            yield record
        if scan.format == "text" and member.size:
            scan.notes.warn(InputWarning.HADOOP_TEXT)
        for warning, detail in scan.notes.warnings.items():
            if not is_explained_by_name(warning, member.name):
                self.notes.warn(warning, detail)
                self.notes.members.setdefault(warning, prefix + member.name)

    def _note_kind(self, member: Member, format: str | None) -> None:
        """`format` is None for a sample of several parts."""
        self.hints[hints := split_hints_of(member.name)] += 1
        self.first_with.setdefault(hints, member.name)
        alike = self.texts if format == "text" else self.record_files
        if format and member.size and len(alike) < MOST_NAMES_KEPT:
            alike.append(NamedSize(member.name, member.size))

    def note_warnings(self) -> None:
        if is_source_tree([*self.texts, *self.record_files]):
            for warning in MANY_DOCUMENTS:
                self.notes.warnings.pop(warning, None)
        if strays := find_stray_texts(self.texts, self.record_files):
            self.notes.warn(InputWarning.STRAY_MEMBERS, strays[0].name)
        splits = infer_splits(self.hints)
        has_train = "train" in splits.values()
        warning = InputWarning.SPLIT_MEMBERS if has_train else InputWarning.HELD_OUT_MEMBERS
        for hints, name in self.first_with.items():
            if splits[hints]:
                self.notes.splits.setdefault(splits[hints], name)
            if seems_held_out(hints, splits) and not self.scan.members:
                self.notes.warn(warning, name)


class _JsonPart(dict[str, Any]):
    """Told apart from a field of the user's own that is called "json"."""


# WebDataset's samples


def _group_by_key(members: Iterable[Member], most_bytes: int) -> Iterator[list[Member]]:
    """Neighbours with one key, held in memory. A file of many records stays a stream."""
    held: list[Member] = []
    size = 0
    for member in members:
        is_stream = format_by_name(member.name) not in (None, "text") and _part_of(member) != "json"
        is_stream |= member.size > most_bytes or member.content is None
        size += member.size + tarfile.BLOCKSIZE
        if held and (is_stream or size > most_bytes or _key_of(member) != _key_of(held[0])):
            yield held
            held, size = [], member.size + tarfile.BLOCKSIZE
        if is_stream:
            yield [member]
            size = 0
        else:
            held.append(member.in_memory())
    if held:
        yield held


class _Roles(NamedTuple):
    """What becomes of each member of a group."""

    main: Member | None = None  # it has the sample's text
    parts: Sequence[Member] = ()  # they can be asked for as fields
    files: Sequence[Member] = ()  # they are read in their own right
    orphans: Sequence[Member] = ()  # parts of a sample that has no text


def _assign_roles(group: list[Member], text_field: str, input_format: str | None) -> _Roles:
    by_part = {_part_of(member): member for member in group}
    if len(by_part) < len(group) or (input_format and text_field == "text"):
        return _Roles(files=group)
    wanted = [text_field, text_field.partition(".")[0]]
    wanted += TEXT_PARTS if text_field == "text" else []
    wanted += ["json"] if len(group) > 1 else []
    main = next((by_part[part] for part in wanted if part in by_part), None)

    if text_field != "text":  # the user has said which part is the text
        if main:
            return _Roles(main, parts=[member for member in group if member is not main])
        is_sample = len(group) > 1 or _is_label(group[0])
        return _Roles(orphans=group[:1]) if is_sample else _Roles(files=group)

    # `book.2.txt` beside `book.txt` is a document too.
    others = [member for member in group if member is not main]
    files = list(filter(_is_a_file_by_itself, others))
    rest = [member for member in others if member not in files]
    if main:
        return _Roles(main, parts=rest, files=files)
    labels = list(filter(_is_label, rest))
    if files:
        return _Roles(parts=labels, files=[member for member in group if member not in labels])
    return _Roles(orphans=labels[:1]) if labels else _Roles(files=group)


def _key_of(member: Member) -> str:
    folder, slash, name = member.name.rpartition("/")
    return folder + slash + name.partition(".")[0]


def _part_of(member: Member) -> str:
    """Such as "txt", also for `0001.txt.gz`."""
    part = member.name.rpartition("/")[2].partition(".")[2].lower()
    return part.rpartition(".")[0] if part.endswith(COMPRESSION_SUFFIXES) else part


def _as_field(part: Member) -> tuple[str, str | bytes]:
    """Such as `("cls", "7")`. A picture stays bytes."""
    name, data = part.name.rpartition("/")[2].partition(".")[2], _content_of(part)
    with suppress(UnicodeDecodeError):
        return name, data if CONTROL_BYTE.search(data) else data.decode()
    return name, data


def _is_a_file_by_itself(member: Member) -> bool:
    is_array = _part_of(member) == "json" and _start_of(member).lstrip().startswith(b"[")
    # Samples are numbered, or named by a hash. `setup.py` beside `setup.txt` is none.
    is_unnumbered = not any(map(str.isdigit, _key_of(member).rpartition("/")[2]))
    is_text = format_by_name(member.name) == "text"
    return is_array or is_text or (is_unnumbered and _may_be_a_document(member))


def _is_label(member: Member) -> bool:
    """As WebDataset stores a class or an address. LaTeX has longer files of the same suffix."""
    return _part_of(member) in LABEL_PARTS and _is_one_line(member)


def _may_be_a_document(part: Member) -> bool:
    """Unlike a label, a picture or the sample's JSON."""
    is_binary = bool(CONTROL_BYTE.search(_start_of(part)))
    return _part_of(part) != "json" and not is_binary and not _is_one_line(part)


def _is_one_line(member: Member) -> bool:
    return member.size <= START_BYTES and b"\n" not in _start_of(member).strip()


def _start_of(member: Member) -> bytes:
    return _content_of(member)[:START_BYTES]


def _content_of(member: Member) -> bytes:
    """Empty for one that is not held in memory."""
    return member.content.getvalue() if isinstance(member.content, io.BytesIO) else b""


# The members of a stream


def read_members(stream: BinaryIO) -> Iterator[Member]:
    """All but the folders. It reads to the stream's end, through archives that were joined."""
    archive = _TarStream(stream)
    while header := archive.next_header():
        name = header.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        name = name.removeprefix("./")
        chunks = archive.read_chunks(header)
        if header.isreg() and not header.issparse():
            yield Member(name, header.size, chunks_to_stream(chunks))
        elif not header.isdir():
            yield Member(name, 0, None, header.islnk(), header.issparse())
        archive.skip_rest(chunks)


class _TarStream:
    """Damage is remembered, so that a reader which takes it for one member's cannot hide it."""

    def __init__(self, stream: BinaryIO) -> None:
        self.source = _LimitedStream(stream)
        self.file: Any = None
        self.damage: BadFile | None = None

    def next_header(self) -> tarfile.TarInfo | None:
        self.source.allowance = MOST_BYTES_BETWEEN_MEMBERS
        try:
            self.file = self.file or self.source.open()
            header: tarfile.TarInfo | None = self.file.next()
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise BadFile(f"the tar archive is cut short or corrupt ({error})") from None
        self.file.members.clear()  # it would keep every header
        return header

    def read_chunks(self, header: tarfile.TarInfo) -> Iterator[bytes]:
        left = header.size if header.isreg() and not header.issparse() else 0
        self.source.allowance = left + MOST_BYTES_BETWEEN_MEMBERS
        try:
            while left:
                if not (chunk := self.file.fileobj.read(min(left, BUFFER_BYTES))):
                    raise BadFile(CUT_SHORT)
                left -= len(chunk)
                yield chunk
        except BadFile as damage:
            self.damage = damage
            raise

    def skip_rest(self, chunks: Iterator[bytes]) -> None:
        for _ in chunks:
            pass
        if self.damage:
            raise self.damage


class _LimitedStream:
    """Lets `tarfile` read no more than its allowance."""

    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.allowance = stream, 0

    def open(self: Any) -> tarfile.TarFile:
        return tarfile.open(
            fileobj=self, mode="r|", tarinfo=_Header, ignore_zeros=True, encoding="utf-8"
        )

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise BadFile("the tar archive has a header or a gap without end")
        return data


class _Header(tarfile.TarInfo):
    """`tarfile` takes a cut or a damaged header for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        was_at_end, archive.is_at_end = getattr(archive, "is_at_end", False), False
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            cause = type(error).__name__
            archive.is_at_end = cause == "EOFHeaderError"  # a block of zeros
            if archive.is_at_end or (was_at_end and cause == "EmptyHeaderError"):
                raise
            is_cut = cause in ("EmptyHeaderError", "TruncatedHeaderError")
            raise BadFile(
                CUT_SHORT if is_cut else f"the tar archive is corrupt ({error})"
            ) from None
        if header.size < 0:
            raise BadFile("the tar archive is corrupt (a member's size is negative)")
        return header
