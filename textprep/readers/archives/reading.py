"""From an archive's members to its records."""

import io
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, TypeAlias

from textprep.readers import formats
from textprep.readers.archives.members import Member, members_of
from textprep.readers.archives.samples import (
    as_field,
    key_of,
    may_be_a_document,
    neighbours,
    part_of,
    roles_in,
)
from textprep.readers.detection import TAR, detect
from textprep.readers.formats import Records, Scan, format_by_name
from textprep.readers.notes import MANY_DOCUMENTS, Doubt, is_explained_by_name
from textprep.readers.passing_over import holds_records
from textprep.readers.problems import BadFile, BadRecord
from textprep.readers.scanning import stream_for
from textprep.readers.split_names import Signs, implied_splits, seems_held_out, signs_of
from textprep.readers.text_files import Sized, is_description, is_source_tree, strays_among
from textprep.readers.unreadable import UNPACK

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


class _JsonPart(dict[str, Any]):
    """Told apart from a field of the user's own that is called "json"."""


def archive_records(scan: Scan) -> Records:
    reader = _Reader(scan)
    try:
        for record in reader.archive(scan, prefix="", depth=1):
            scan.count += 1
            yield scan.count, record
    except BadFile as damage:
        near = f" (in or after {scan.member!r})" if scan.member else ""
        raise BadFile(damage.cause + near, damage.fix) from None
    reader.note_doubts()


class _Reader:
    def __init__(self, scan: Scan) -> None:
        self.scan, self.notes = scan, scan.notes
        self.signs = Counter[Signs]()
        self.first_with: dict[Signs, str] = {}
        self.texts: list[Sized] = []
        self.record_files: list[Sized] = []

    def archive(self, scan: Scan, prefix: str, depth: int) -> Iterator[Record]:
        """`prefix` names the members that this archive lies in."""
        if depth > MOST_NESTED:
            raise BadFile("it holds archives within archives, over and over", UNPACK)
        members = members_of(scan.stream)
        if scan.members:
            members = compress(members, zlib.decompress(scan.members))
        wanted = self._without_descriptions(filter(self._is_corpus, members))
        for run in neighbours(wanted, scan.settings.max_record_size):
            roles = roles_in(run, scan.fields[0], scan.settings.input_format)
            for part in roles.parts:
                self._note_part(part)
            if roles.main:
                yield from self._sample(roles.main, roles.parts, prefix, depth)
            for member in roles.files:
                yield from self._member(member, scan.fields, prefix, depth)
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

    def _without_descriptions(self, members: Iterator[Member]) -> Iterator[Member]:
        """A NOTICE describes files of records, and is a document among texts. So it must wait."""
        held: list[Member] = []
        for member in members:
            may_wait = member.size <= SMALL_MEMBER_BYTES and len(held) < MOST_HELD
            if member.content and may_wait and is_description(member.name):
                held.append(member._replace(content=io.BytesIO(member.content.read())))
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
        if self.scan.fields[0] == "text" and may_be_a_document(part):
            self.notes.doubt(Doubt.UNREAD_PARTS, part.name)

    def _asked_of(self, part: Member) -> list[str]:
        if self.scan.is_whole and part_of(part) == "json":
            return list(self.scan.fields)
        return [field for field in self.scan.fields[1:] if part_of(part) in ("json", field)]

    def _sample(
        self, main: Member, parts: Sequence[Member], prefix: str, depth: int
    ) -> Iterator[Record]:
        """The records of `main`, with the fields that are asked of the other parts."""
        others: dict[str, Any] = {}
        if self.scan.is_whole:
            others[KEY] = key_of(main)
            others |= dict(as_field(part) for part in parts if not self._asked_of(part))
        for part in filter(self._asked_of, parts):
            for record in self._part(part, self._asked_of(part), prefix, depth):
                if isinstance(record, BadRecord):
                    yield record
                    return
                others |= record
        self._note_kind(main, None if parts else format_by_name(main.name))
        for record in self._part(main, self.scan.fields, prefix, depth):
            yield record if isinstance(record, BadRecord) else self._joined(others, record)

    def _joined(self, others: dict[str, Any], record: dict[str, Any]) -> dict[str, Any]:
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

    def _part(
        self, part: Member, fields: Sequence[str], prefix: str, depth: int
    ) -> Iterator[Record]:
        """A field of the `json` part can be named with `json.` before it, or without."""
        is_json = part_of(part) == "json"
        own = tuple(field.removeprefix("json.") if is_json else field for field in fields)
        for record in self._member(part, own, prefix, depth, is_part=True):
            yield (
                record | {"json": _JsonPart(record)}
                if is_json and isinstance(record, dict)
                else record
            )

    def _member(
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
            kind, head, unpacked = detect(member.name, member.content, self.scan.settings)
            with stream_for(kind, unpacked) as stream:
                scan = Scan(stream, kind.format, head, fields, self.scan.settings, kind.encoding)
                scan.is_whole = self.scan.is_whole
                if kind.format == TAR:
                    yield from self.archive(scan, f"{prefix}{member.name}/", depth + 1)
                    return
                if not is_part:
                    self._note_kind(member, kind.format)
                yield from self._records(scan, member, prefix)
        except BadFile as damage:
            if member.size > SMALL_MEMBER_BYTES or self.scan.count > count_before:
                raise
            yield BadRecord(damage.cause, damage.fix)

    def _records(self, scan: Scan, member: Member, prefix: str) -> Iterator[Record]:
        for number, record in formats.records(scan):
            self.scan.member = prefix + member.name + (f":{number}" if number > 1 else "")
            self.scan.schema = scan.schema
            if not isinstance(record, BadRecord) and KEY in scan.fields:
                record[KEY] = key_of(member)
            yield record
        if scan.format == "text" and member.size:
            scan.notes.doubt(Doubt.HADOOP_TEXT)
        for doubt, detail in scan.notes.doubts.items():
            if not is_explained_by_name(doubt, member.name):
                self.notes.doubt(doubt, detail)
                self.notes.members.setdefault(doubt, prefix + member.name)

    def _note_kind(self, member: Member, format: str | None) -> None:
        """`format` is None for a sample of several parts."""
        self.signs[signs := signs_of(member.name)] += 1
        self.first_with.setdefault(signs, member.name)
        alike = self.texts if format == "text" else self.record_files
        if format and member.size and len(alike) < MOST_NAMES_KEPT:
            alike.append(Sized(member.name, member.size))

    def note_doubts(self) -> None:
        if is_source_tree([*self.texts, *self.record_files]):
            for doubt in MANY_DOCUMENTS:
                self.notes.doubts.pop(doubt, None)
        if strays := strays_among(self.texts, self.record_files):
            self.notes.doubt(Doubt.STRAY_MEMBERS, strays[0].name)
        splits = implied_splits(self.signs)
        doubt = Doubt.SPLIT_MEMBERS if "train" in splits.values() else Doubt.HELD_OUT_MEMBERS
        for signs, name in self.first_with.items():
            if splits[signs]:
                self.notes.splits.setdefault(splits[signs], name)
            if seems_held_out(signs, splits) and not self.scan.members:
                self.notes.doubt(doubt, name)
