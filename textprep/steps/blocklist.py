"""`blocklist`: drops the records whose URL, host or domain is on a list.

The driver turns the lists into one sorted array of 64-bit hashes, which workers map from the cache.
The list is no part of the step's identity. A unit's result notes the hashes that it has looked up
instead, so an edit to the list redoes only the units in which a verdict changes.
"""

import re
from array import array
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from textprep import storage
from textprep.arrays import Array, bytes_of
from textprep.engine.cache import (
    KEPT,
    BlockData,
    Cache,
    StoredColumn,
    lacking_files,
    read_column,
    write_blocks,
)
from textprep.engine.context import Context
from textprep.errors import DataError, UsageError
from textprep.hashing import checksum, key_of
from textprep.readers import streams
from textprep.readers.documents import ABSENT, drop_record, look_up, missing_field, read_ahead
from textprep.readers.file_names import is_description
from textprep.readers.problems import BadFile, BadRecord
from textprep.readers.unit_reader import Found, UnitReader
from textprep.readers.urls import split_url
from textprep.steps.base import RecordStep, StepSettings, Surroundings
from textprep.storage.failures import report_errors

VERSION = 1  # raise it when the same list and URL would give another verdict
UT1_FILE = re.compile(r"(domains|urls)(\.gz)?")
MOST_LINE_BYTES = 1 << 16
MOST_LABELS = 127  # of a host's name
MOST_HELD_LOOKUPS = 1 << 20
COMMENT = re.compile(r"(^[!;]|^|\s)#.*|^[!;].*")
# As a hosts file or an ad blocker's list has it, or with a wildcard for the subdomains.
DECORATED = re.compile(r"(?:0\.0\.0\.0|127\.0\.0\.1|::1?)\s+(.*)|\|\|(.*)\^|\*\.(.*)")
HOST = re.compile(r"[\w.-]+|\[[0-9a-f:.]+\]", re.ASCII)
PLAIN_LINE = re.compile(rb"[a-z0-9][a-z0-9_.-]*[a-z0-9]")  # it is its own key


class Blocklist(RecordStep):
    usual_reason, bytes_per_second = "blocked", 1e9
    stored: tuple[Cache, StoredColumn] | None = None  # not in a dry run, or without a cache

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        self.files = [file for typed in settings.blocklist for file in _list_files(typed)]
        self.url_field = settings.url_field
        self.fields_to_read = self.reads_fields = [self.url_field]
        self.identity = "blocklist", VERSION, self.url_field
        self.recorded = {"blocklist": "", "url_field": self.url_field}

    def prepare(self, ctx: Context) -> None:
        """Reads the lists, if they have changed."""
        if not any(file.size for file in self.files):  # as a failed download leaves it
            empty = storage.shown(self.files[0].path)
            ctx.warnings.append(f"--blocklist {empty} is empty, so it blocks nothing.")
        is_trusted = all(file.stamp and file.settled for file in self.files)
        key = key_of("blocklist", VERSION, ascii([file[:4] for file in self.files]))
        column = ctx.recall(key, StoredColumn) if is_trusted else None
        if not column or lacking_files(ctx.cache, column):
            ctx.progress.start("Reading blocklists", 0)
            if ctx.job.dry_run:
                self.recorded["blocklist"] = f"xxh128:{checksum([bytes_of(self.hashes)])}"
                return
            data = BlockData(pa.table({}), {"hashes": [read_lists(self.files)]})
            column = write_blocks(ctx.cache, KEPT, [data])[0].columns["hashes"]
            # What cannot be trusted is noted too, for `gc --keep-current`.
            ctx.remember(key if is_trusted else column.checksum, column)
        self.stored, self.recorded["blocklist"] = (ctx.cache, column), f"xxh128:{column.checksum}"

    @property
    def hashes(self) -> Array:
        return _map_hashes(*self.stored) if self.stored else _read_once(tuple(self.files))

    def are_listed(self, keys: Array) -> Array:
        hashes = self.hashes
        is_listed: Array = hashes[hashes.searchsorted(keys) % len(hashes)] == keys
        return is_listed

    def files_read(self) -> dict[str, str]:
        return {"blocklist": self.recorded["blocklist"]}

    def are_unchanged(self, files_read: dict[str, str]) -> bool:
        return files_read == self.files_read()

    def would_agree(self, lookups: Iterable[pa.Table]) -> bool:
        return all(
            np.array_equal(self.are_listed(table["key"].to_numpy()), table["is_listed"].to_numpy())
            for table in lookups
        )

    def process(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        looked_up = array("Q")

        def note_lookups() -> None:
            keys = np.unique(np.array(looked_up, np.uint64))
            reader.note_lookups(self, pa.table({"key": keys, "is_listed": self.are_listed(keys)}))
            del looked_up[:]

        for held in read_ahead(reader, records):
            entries = [self._entries_for(record) for (_, _, record), _, _ in held]
            keys = [_hash(e) for some in entries if not isinstance(some, BadRecord) for e in some]
            are_listed = iter(self.are_listed(np.array(keys, np.uint64)).tolist())
            for found, of_record in zip(reader.revisit(held), entries, strict=True):
                if isinstance(of_record, BadRecord):
                    reader.reject(found[0], found[1], of_record)
                elif listed := [entry for entry in of_record if next(are_listed)]:
                    drop_record(reader, found, self.reason, _shown(listed[0]))
                else:
                    yield found
            looked_up.extend(keys)
            if len(looked_up) >= MOST_HELD_LOOKUPS:
                note_lookups()
        note_lookups()

    def _entries_for(self, record: dict[str, Any]) -> list[str] | BadRecord:
        """Those that would block it, the widest first."""
        url = look_up(record, self.url_field)
        fix = "Name the field that holds the URL with --url-field."
        if url is ABSENT:
            return missing_field(record, self.url_field, fix)
        if isinstance(url, bytes):
            url = url.decode(errors="replace")
        if not isinstance(url, str | None):
            return BadRecord(f"field {self.url_field!r} is no text, so it is no URL", fix)
        host, rest = split_url(url or "")
        labels = host.rsplit(".", MOST_LABELS)
        domains = [".".join(labels[start:]) for start in reversed(range(len(labels)))]
        return [*domains, _url_entry(host, rest)] if rest else domains


def _url_entry(host: str, rest: str) -> str:
    """UT1's lists leave the `www.` out."""
    return f"{host.removeprefix('www.')}/{rest.removeprefix('/')}"


def _shown(entry: str) -> str:
    """The list of drops has it. A path could hold someone's address."""
    host, slash, _ = entry.partition("/")
    return f"a URL of {host}" if slash else host


def _hash(entry: str) -> int:
    return xxh3_64_intdigest(entry.encode(errors="replace"))


@lru_cache(8)
def _map_hashes(cache: Cache, column: StoredColumn) -> Array:
    return read_column(cache, column)


@lru_cache(2)
def _read_once(files: tuple[storage.Entry, ...]) -> Array:
    return read_lists(files)


# The lists


def _list_files(typed: str) -> list[storage.Entry]:
    path = storage.absolute(typed)
    entry = storage.status(path)
    if entry is None or entry.kind not in ("file", "folder"):
        raise UsageError(f"--blocklist: there is no file {storage.shown(path)}. Check the path.")
    if entry.kind == "file":
        return [entry]
    found = storage.files_under(path, skip=lambda entry: entry.name.startswith("."))
    files = [
        file
        for name, file in sorted(found.items())
        if UT1_FILE.fullmatch(file.name) or (name.endswith(".txt") and not is_description(name))
    ]
    if not files:
        raise UsageError(
            f"--blocklist: {storage.shown(path)} has no file named domains, urls or *.txt. "
            "Name the lists themselves."
        )
    return files


def read_lists(files: Iterable[storage.Entry]) -> Array:
    """The sorted hashes of their entries. There is always one, so that a search needs no bounds."""
    hashes = array("Q", [_hash("#")])  # no URL has this entry
    for file in files:
        try:
            with report_errors("read", file.path):
                hashes.extend(_read_list(file))
        except BadFile as damage:
            place = storage.shown(file.path) + (f", line {damage.record}" if damage.record else "")
            raise DataError(f"--blocklist: {place}: {damage.cause}. {damage.fix}") from None
    ordered = np.sort(np.frombuffer(hashes, np.uint64))
    return ordered[np.r_[True, ordered[1:] != ordered[:-1]]]


def _read_list(file: storage.Entry) -> Iterator[int]:
    # Those are others' files, with some lines that could match no URL.
    is_lenient = UT1_FILE.fullmatch(file.name)
    for number, line in enumerate(_read_lines(file), 1):
        if line and PLAIN_LINE.fullmatch(plain := line.strip().lower()):  # four times as fast
            yield xxh3_64_intdigest(plain)
        elif (entries := line and _parse_line(line)) is not None:
            yield from map(_hash, entries or ())
        elif not is_lenient:
            shown = (line or b"...")[:60].decode(errors="replace").strip()
            fix = "Write one of them on each line, in UTF-8, and # before a comment."
            raise BadFile(f"{shown!r} is no domain, host or URL", fix, number)


def _read_lines(file: storage.Entry) -> Iterator[bytes | None]:
    with storage.opener(file.path, file.size)() as stored:
        head, content = streams.peek(stored, 1024)
        if compression := streams.detect_compression(head):
            head, content = streams.peek(streams.decompress(content, [compression]), 1024)
        chunks = streams.to_utf8(
            streams.read_chunks(content), streams.detect_encoding(head, "utf-8")
        )
        text = streams.chunks_to_stream(streams.normalize_newlines(chunks))
        yield from streams.read_lines(text, MOST_LINE_BYTES)


def _parse_line(line: bytes) -> list[str] | None:
    """Its entries. None if it is neither those nor a comment."""
    text = COMMENT.sub("", line.decode(errors="replace").lstrip("\ufeff").strip()).strip()
    if decorated := DECORATED.fullmatch(text):
        typed = decorated[decorated.lastindex or 0].split()
    else:
        typed = [text] if text else []
    entries = []
    for host, rest in map(split_url, typed):
        if not HOST.fullmatch(host) or rest[:1] not in "/?" or rest.endswith("*"):
            return None
        entries.append(_url_entry(host, rest) if rest else host)
    return entries
