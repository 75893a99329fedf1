"""From an archive's members to its records."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from textprep.sources import formats
from textprep.sources.archives.members import Member, members_of
from textprep.sources.archives.samples import key_of, neighbours, part_of, text_member
from textprep.sources.detection import TAR, detect
from textprep.sources.formats import Records, Scan
from textprep.sources.notes import Doubt
from textprep.sources.passing_over import why_not_looked_into, why_not_read
from textprep.sources.problems import BadFile, BadRecord
from textprep.sources.scanning import stream_for
from textprep.sources.split_names import is_plainly_held_out
from textprep.sources.unreadable import UNPACK

Record: TypeAlias = dict[str, Any] | BadRecord

MOST_NESTED = 3
SMALL_MEMBER_BYTES = 1 << 20  # a damaged one counts as one record; a larger one costs its archive
KEY = "__key__"  # WebDataset's name for a member's name up to its first dot
# In a stream, a tool's log may come after the files that it is about.
TOOL_STATE = re.compile(
    r"(^|/)((_delta_log|_spark_metadata|\.hoodie)/|metadata/[^/]+\.metadata\.json$"
    r"|dataset_dict\.json$|cache-[0-9a-f]{16}[^/]*\.arrow$)"
)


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
        # The first member of each kind, for `note_doubts`.
        self.first: dict[str, str] = {}

    def archive(self, scan: Scan, prefix: str, depth: int) -> Iterator[Record]:
        """`prefix` names the members that this archive lies in."""
        if depth > MOST_NESTED:
            raise BadFile("it holds archives within archives, over and over", UNPACK)
        wanted = filter(self._is_corpus, members_of(scan.stream))
        for run in neighbours(wanted, scan.settings.max_record_size):
            if main := text_member(run, scan.fields[0]):
                yield from self._sample(run, main, prefix, depth)
                continue
            for member in run:
                yield from self._member(member, scan.fields, prefix, depth)

    def _is_corpus(self, member: Member) -> bool:
        if TOOL_STATE.search(member.name):
            raise BadFile(
                f"it holds a table or a saved dataset, as {member.name!r} shows",
                "Unpack it, and name the folder.",
            )
        *folders, name = member.name.split("/")
        reasons = [why_not_looked_into(folder) for folder in folders if folder != ".."]
        # An archive's top is often inside one folder.
        reasons.append(why_not_read(name, describes_data=len(folders) <= 1))
        if member.content is None and not (member.is_hard_link or member.is_sparse):
            reasons.append("not a regular file")
        if reason := next(filter(None, reasons), None):
            self.notes.passed_over.setdefault(reason, member.name)
        return not reason

    def _sample(self, run: list[Member], main: Member, prefix: str, depth: int) -> Iterator[Record]:
        """The records of `main`, with the fields that are asked of the other members."""
        other_fields = self.scan.fields[1:]
        others: dict[str, Any] = {}
        for member in run:
            part = part_of(member)
            asked = [field for field in other_fields if part in ("json", field)]
            if member is main:
                continue
            if not asked:
                self.notes.passed_over.setdefault("a part of a sample", member.name)
                continue
            for record in self._member(member, _within(part, asked), prefix, depth, is_part=True):
                if isinstance(record, BadRecord):
                    yield record
                    return
                others |= _as_part(part, record)
        part = part_of(main)
        fields = _within(part, self.scan.fields)
        for record in self._member(main, fields, prefix, depth, is_part=len(run) > 1):
            yield record if isinstance(record, BadRecord) else others | _as_part(part, record)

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
                scan.notes = self.notes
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
            if not isinstance(record, BadRecord) and KEY in scan.fields:
                record[KEY] = key_of(member)
            yield record

    def _note_kind(self, member: Member, format: str) -> None:
        self.first.setdefault("text" if format == "text" else "records", member.name)
        self.first.setdefault(
            "held out" if is_plainly_held_out(member.name) else "rest", member.name
        )

    def note_doubts(self) -> None:
        if self.first.keys() >= {"text", "records"}:
            self.notes.doubt(Doubt.STRAY_MEMBERS, self.first["text"])
        if self.first.keys() >= {"held out", "rest"}:
            self.notes.doubt(Doubt.HELD_OUT_MEMBERS, self.first["held out"])


def _within(part: str, fields: Sequence[str]) -> tuple[str, ...]:
    """The fields as that part's own file has them."""
    return tuple(field.removeprefix("json.") if part == "json" else field for field in fields)


def _as_part(part: str, record: dict[str, Any]) -> dict[str, Any]:
    """A field of the `json` part can be named with `json.` before it, or without."""
    return record | {"json": record} if part == "json" else record
