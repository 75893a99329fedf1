"""One range of one file: its content's hash and its records."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, BinaryIO
from urllib.parse import unquote

from textprep import storage
from textprep.config.inputs import ReadingSettings
from textprep.errors import DataError, InputInFlux
from textprep.hashing import checksum, key_of
from textprep.readers import formats
from textprep.readers.archives import read_archive
from textprep.readers.delta import skip_deleted_rows
from textprep.readers.detection import TAR, detect, open_for_format
from textprep.readers.formats import Records, Runs, Scan
from textprep.readers.formats.json_records import advise_on_wrapper, is_line_based
from textprep.readers.problems import BadFile, BadRecord, Notes
from textprep.readers.source_files import with_usual_names
from textprep.readers.streams import decompress, find_line_start, open_range
from textprep.readers.units import FileRange
from textprep.storage.failures import report_errors

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class RangeReader:
    """Making one opens the file, to detect its kind and to find where the range's records lie.

    Damage that shows then is kept, and raised when the records are asked for.
    """

    def __init__(self, file_range: FileRange, settings: ReadingSettings) -> None:
        file = file_range.file
        self.range, self.path = file_range, file.path
        declared = dict(file.settings)
        # A file of a checkout has its fields among those.
        fields = {str(n): str(declared.pop(n)) for n in ("repo", "path") if n in declared}
        self.settings = settings.model_copy(update=declared) if declared else settings
        self.partition: Mapping[str, str | None] = fields or (
            {} if file.table else _parse_partition(file.name)
        )
        self.open = storage.opener(self.path, file.size)
        self.start, self.end = 0, file.size
        self.row_groups: range | None = None
        self.rows_before = self._rows = 0
        self.scan: Scan | None = None  # the latest pass over the records
        self._streamed: BinaryIO | None = None  # the file, while a pass reads it from front to back
        self.damage: BadFile | None = None
        with report_errors("read", self.path):
            try:
                with self.open() as stream:
                    self.kind, self.head, _ = detect(file.name, stream, self.settings)
                # What decides its records, beside its bytes.
                self._read_as: object = (self.kind, self._narrow())
            except BadFile as damage:
                self.damage, self._read_as = damage, damage.cause
                self.start, self.end = file_range.start, file_range.end

    @cached_property
    def bytes_hash(self) -> str:
        return self._hash_bytes()

    def _hash_bytes(self) -> str:
        with report_errors("read", self.path), self.open() as file:
            return checksum(storage.chunks(file, self.start, self.end))

    @property
    def content_hash(self) -> str:
        """For the manifest. A table can delete rows and leave their file as it is."""
        table = self.range.file.table
        if table and table.deleted:
            return key_of(self.bytes_hash, table.deleted)
        return self.bytes_hash

    @property
    def key(self) -> str:
        """The name matters only through what was detected from it."""
        file = self.range.file
        declared = (
            (file.table, self.rows_before) if file.table else None,
            file.settings,
            file.members,
            self.partition,
        )
        return key_of(self.bytes_hash, self._read_as, declared, self.range.start == 0)

    @property
    def count(self) -> int:
        """The lines or rows that were passed."""
        return self.scan.count if self.scan else 0

    @property
    def share_read(self) -> float:
        """Of a file that cannot be cut into ranges, while its records are being read."""
        file = self._streamed
        if file is None or file.closed or self.kind.is_cuttable or self.kind.needs_seeking:
            return 0
        return min(file.tell() / max(self.end, 1), 1)

    @property
    def member(self) -> str | None:
        """In an archive, where the latest record lies."""
        return self.scan.member if self.scan else None

    @property
    def record_format(self) -> str | None:
        """Of the latest record, which in a tar archive is its member's."""
        return (self.scan and self.scan.member_format) or self.format

    @property
    def schema(self) -> Any:
        """The Arrow types of the latest whole records, or None if their format has none."""
        return self.scan.schema if self.scan else None

    @property
    def notes(self) -> Notes:
        return self.scan.notes if self.scan else Notes()

    @property
    def format(self) -> str | None:
        return None if self.damage else self.kind.format

    def _narrow(self) -> str:
        """Move the range onto record boundaries. Returns what else its reading depends on."""
        file_range, size = self.range, self.range.file.size
        if file_range.is_whole:
            return ""
        if not self.kind.is_cuttable:  # the name promised more: the first range reads it all
            self.end = size if file_range.start == 0 else 0
            return ""
        with self.open() as file:
            if self.kind.format == "parquet":
                from textprep.readers.formats.parquet import locate_row_groups

                found = locate_row_groups(file, file_range.start, file_range.end, size)
                self.row_groups, self.start, self.end = found.row_groups, found.start, found.end
                self.rows_before, self._rows = found.rows_before, found.rows
                return found.structure
            self.start = find_line_start(file, file_range.start, size)
            self.end = find_line_start(file, file_range.end, size)
        return ""

    def count_lines(self) -> int:
        """What `count` will be, without reading a record. For a range that another follows."""
        if self.damage or not self.kind.is_cuttable:
            return 0  # then the later ranges have no records
        if self.row_groups is not None:
            return self._rows
        with report_errors("read", self.path), self.open() as file:
            return sum(part.count(b"\n") for part in storage.chunks(file, self.start, self.end))

    def records(self, fields: tuple[str, ...], is_whole: bool = False) -> Records:
        """Each with its line or row in this range. See `Scan` for the arguments."""
        if self.damage:
            raise self.damage
        if self.start == self.end and self.range.start and not self.row_groups:
            return
        is_whole |= self.settings.code
        with self._open_scan(fields, is_whole) as scan:
            read = (
                read_archive if self.format == TAR else formats.import_format(scan.format).records
            )
            records = self._apply_table_and_partition(read(scan), fields, is_whole)
            yield from _as_source_files(records, fields[0]) if self.settings.code else records

    def runs(self, fields: tuple[str, ...]) -> Runs:
        """Like `records`, with ordinary ones joined into runs where the format can do that."""
        if self._has_runs(fields):
            with self._open_scan(fields) as scan:
                yield from formats.import_format(scan.format).runs(scan)
        else:
            yield from self.records(fields)

    def _has_runs(self, fields: tuple[str, ...]) -> bool:
        if self.damage or self.start == self.end or self.format == TAR or self.settings.code:
            return False
        table = self.range.file.table
        if (table and table.deleted) or not self.partition.keys().isdisjoint(fields):
            return False  # see `_apply_table_and_partition`
        is_id_the_text = len(set(fields)) < len(fields)
        return not is_id_the_text and hasattr(formats.import_format(self.kind.format), "runs")

    @contextmanager
    def _open_scan(self, fields: tuple[str, ...], is_whole: bool = False) -> Iterator[Scan]:
        with report_errors("read", self.path), self._open_stream() as stream:
            self.scan = Scan(
                stream,
                self.kind.format,
                self.head,
                fields,
                self.settings,
                self.kind.encoding,
                self.row_groups,
                is_whole,
                table=self.range.file.table,
                members=self.range.file.members,
            )
            try:
                yield self.scan
            except MemoryError:  # never skipped: on a larger machine the file might be read
                raise DataError(
                    f"{storage.shown(self.path)} asks for more memory than there is. "
                    "It is corrupt, or its batches are too large: write it again."
                ) from None

    def _apply_table_and_partition(
        self, records: Records, fields: tuple[str, ...], is_whole: bool
    ) -> Records:
        """With what a table's log, or the folders' names, say of them."""
        if table := self.range.file.table:
            return skip_deleted_rows(records, table, self.rows_before)
        partition = {
            name: value for name, value in self.partition.items() if is_whole or name in fields
        }
        return _add_partition(records, partition) if partition else records

    @contextmanager
    def _open_stream(self) -> Iterator[BinaryIO]:
        with self.open() as file:
            if self.kind.needs_seeking and not self.kind.compressions:
                yield file
                return
            self._streamed = file
            content = decompress(open_range(file, self.start, self.end), self.kind.compressions)
            with open_for_format(self.kind, content, is_at_start=self.start == 0) as stream:
                yield stream

    def explain(self, record: int | None, problem: BadRecord) -> BadRecord:
        """With what only the whole file can tell of it."""
        if self.member and record == self.count:
            return problem._replace(cause=f"in {self.member!r}, {problem.cause}")
        if self.format == "json" and record == 1 and not self.start:
            return advise_on_wrapper(problem, self.head, self.settings)
        return problem

    def place(self, record: int | None) -> str:
        """Such as "data/a.jsonl, line 7"."""
        if record is None:
            return storage.shown(self.path)
        if self.kind.needs_seeking:
            return f"{storage.shown(self.path)}, row {self.rows_before + record}"
        with self.open() as file:
            record += sum(chunk.count(b"\n") for chunk in storage.chunks(file, 0, self.start))
        counted = "line" if self._counts_lines() else "record"
        return f"{storage.shown(self.path)}, {counted} {record}"

    def _counts_lines(self) -> bool:
        if self.kind.format == "json":
            return is_line_based(self.head) and not self.settings.records_field
        if self.kind.format == "text":
            return not self.settings.separator
        return not self.kind.is_binary

    def check_unchanged(self, by_status_alone: bool = False) -> None:
        if storage.never_changes(self.path):
            return
        file, now = self.range.file, storage.status(self.path)
        changed = now is None or (now.size, now.stamp) != (file.size, file.stamp)
        if not (changed or by_status_alone or file.settled) and storage.is_local(self.path):
            changed = self.bytes_hash != self._hash_bytes()
        if changed:
            raise InputInFlux(
                f"{storage.shown(self.path)} changed while it was being read. "
                "Wait until it is complete and run the command again."
            )


def _parse_partition(file_name: str) -> dict[str, str | None]:
    """The fields that lie in folders' names, as in `language=en/part-0.parquet`, as text.

    The name is relative to the inputs' root, so the folders above that do not count.
    """
    fields = {}
    for folder in file_name.split("/")[:-1]:
        name, equals, value = folder.partition("=")
        if name and equals:
            fields[unquote(name)] = None if value == HIVE_NULL else unquote(value)
    return fields


def _as_source_files(records: Records, text_field: str) -> Records:
    for number, record in records:
        yield number, with_usual_names(record, text_field) if isinstance(record, dict) else record


def _add_partition(records: Records, partition: Mapping[str, str | None]) -> Records:
    """A record's own value comes first."""
    for number, record in records:
        if not isinstance(record, BadRecord):
            for name, value in partition.items():
                if record.get(name) is None:
                    record[name] = value
        yield number, record
