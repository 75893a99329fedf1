"""`--apply` as a step of a curation."""

import os
import reprlib
import sys
from collections.abc import Iterator, Sequence
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from textprep.config.curating import Function
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.readers.documents import Rewritten, drop_record
from textprep.readers.problems import BadRecord, too_large
from textprep.readers.unit_reader import Found, UnitReader
from textprep.steps.apply.failures import is_termination, summary_of, traceback_of
from textprep.steps.apply.functions import Given, Loaded, function_for
from textprep.steps.apply.opened_files import OpenedFiles, hash_of

VERSION = 1  # raise it when the same function would get other records
# These say nothing about the record, so skipping it would lose a good one.
NEVER_SKIPPED: dict[type[BaseException], str] = {
    SystemExit: "To drop a record, return None.",
    ImportError: "A library must be installed on every node.",
    MemoryError: "Run again with fewer --workers.",
}


class Apply:
    bytes_per_second = 20e6  # a guess, for a few lines of Python

    def __init__(self, functions: Sequence[str | Function], version: str | None) -> None:
        self.functions = [function_for(own, version) for own in functions]
        # The names too, since the lists of drops have them.
        hashed = [{"function": own.name, "hash": own.hash} for own in self.functions]
        self.identity = (
            "apply",
            VERSION,
            hashed,
            [function.cache_key for function in self.functions],
        )
        # Code in another folder may open other files by the same words.
        self.place = key_of(ascii([function.paths for function in self.functions]))
        self.opened: list[OpenedFiles] = []  # by the functions as `rewritten` last loaded them
        self.recorded: dict[str, object] = {"apply": hashed}
        self.recorded |= {} if version is None else {"apply_version": version}
        self.warnings = [
            f"--apply {own.name!r} uses an object of the type {kind!r}, which cannot be compared, "
            "so every run calls it again. To reuse its results, set --apply-version, and give that "
            "a new value whenever the object changes."
            for own in self.functions
            if isinstance(own, Given) and own.is_never_reused
            for kind in sorted(own.fingerprint.unseen)
        ]

    def files_read(self) -> dict[str, str]:
        """All on which the latest results may depend. A path is quoted: it need not be Unicode."""
        for function in self.functions:
            if isinstance(function, Given):
                function.note_state()
        return {
            quote(os.fsencode(path)): key_of(self.place, hash)
            for opened in self.opened
            for path, hash in opened.lasting().items()
        }

    def are_unchanged(self, files_read: dict[str, str]) -> bool:
        return all(
            key_of(self.place, hash_of(os.fsdecode(unquote_to_bytes(path)))) == then
            for path, then in files_read.items()
        )

    def rewritten(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        """The records with their new texts. The others are dropped, or rejected."""
        functions = [(own.name, own.load()) for own in self.functions]
        self.opened = [loaded.opened for _, loaded in functions]
        text_field = reader.settings.main_field
        for found in records:
            file, number, record = found
            text = None
            for name, loaded in functions:
                # Each gets a copy, so that all that it hands on is what it returns.
                given = _copy_of(record)
                if text is not None:
                    _set_text(given, text_field, text)
                if (text := _text_from(name, loaded, given, reader, found)) is None:
                    break
            if text is not None:
                yield file, number, Rewritten(record, text_field, text)


def _text_from(
    name: str, loaded: Loaded, given: dict[str, Any], reader: UnitReader, found: Found
) -> str | list[Any] | None:
    """With --chat, the messages. None once the record has been dropped or rejected."""
    file, number, _ = found
    try:
        result = _call(loaded, given)
    except (Exception, SystemExit) as error:
        if is_termination(error):
            raise
        cause, details = f"--apply {name!r} raised {summary_of(error)}", traceback_of(error)
        for kind, fix in NEVER_SKIPPED.items():
            if isinstance(error, kind):
                place = reader.files[file].place(number)
                raise DataError(f"{place}: {cause}. {fix}\n{details}") from None
        problem = BadRecord(cause, "Correct the function or the record.")
    else:
        if result is None:
            drop_record(reader, found, "apply", name)
            return None
        if reader.settings.chat:
            if isinstance(result, list):
                return result
        elif isinstance(result, str) and _fits(result, reader.settings.max_record_size):
            return result
        problem, details = _wrong_result(name, result, reader), ""
    reader.reject(file, number, problem, details)
    return None


def _call(loaded: Loaded, record: dict[str, Any]) -> object:
    stdout, sys.stdout = sys.stdout, sys.stderr  # what it prints must not spoil `--json`
    try:
        with loaded.importer, loaded.opened:
            return loaded.function(record)
    finally:
        sys.stdout = stdout


def _fits(text: str, limit: int) -> bool:
    return 4 * len(text) <= limit or len(text.encode(errors="surrogatepass")) <= limit


def _wrong_result(name: str, result: object, reader: UnitReader) -> BadRecord:
    if isinstance(result, str) and not reader.settings.chat:
        cause, _ = too_large(reader.settings.max_record_size)
        return BadRecord(f"after --apply {name!r}, {cause}", "Raise --max-record-size.")
    shown = (
        reprlib.repr(result) if isinstance(result, int | float) else f"a {type(result).__name__}"
    )
    kept = "messages to keep, as a list" if reader.settings.chat else "text to keep, as a str"
    return BadRecord(
        f"--apply {name!r} returned {shown}",
        f"It must return the {kept}, or None to drop the record.",
    )


def _copy_of(value: Any) -> Any:
    """Faster than `copy.deepcopy`: only a record's lists and dicts can change."""
    if isinstance(value, dict):
        return dict(zip(value, map(_copy_of, value.values()), strict=True))
    return list(map(_copy_of, value)) if isinstance(value, list) else value


def _set_text(record: dict[str, Any], text_field: str, text: object) -> None:
    *steps, last = [text_field] if text_field in record else text_field.split(".")
    for step in steps:
        if not isinstance(record.get(step), dict):
            record[step] = {}
        record = record[step]
    record[last] = text
