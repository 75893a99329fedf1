"""`apply`: calls the user's functions, which give each record a new text or new fields."""

import os
import reprlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from textprep.config.inputs import USUAL_MESSAGES_FIELD
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.readers.documents import (
    ABSENT,
    Rewritten,
    drop_record,
    look_up,
    read_ahead,
    with_field,
    with_fields,
)
from textprep.readers.problems import BadRecord, too_large
from textprep.readers.unit_reader import Found, UnitReader
from textprep.steps.apply.dependencies import OpenedFiles, hash_path
from textprep.steps.apply.functions import (
    GivenFunction,
    LoadedFunction,
    format_traceback,
    is_termination,
    resolve_function,
    summarize_error,
)
from textprep.steps.base import PLACE_FIELDS, RecordStep, Review, Step, StepSettings, Surroundings
from textprep.steps.stored import pack_exactly

VERSION = 2  # raise it when the same function would get other records
# These say nothing about the record, so skipping it would lose a good one.
NEVER_SKIPPED: dict[type[BaseException], str] = {
    SystemExit: "To drop a record, return None.",
    ImportError: "A library must be installed on every node.",
    MemoryError: "Run again with fewer --workers.",
}


class Apply(RecordStep):
    usual_reason, ends_pass = "apply", True
    bytes_per_second = 20e6  # a guess, for a few lines of Python

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        version, self.batch_size = settings.apply_version, settings.apply_batch_size
        self.functions = [resolve_function(given, version) for given in settings.apply]
        # The names too, since the lists of drops have them.
        hashed = [{"function": function.name, "hash": function.hash} for function in self.functions]
        cache_keys = [function.cache_key for function in self.functions]
        self.identity = "apply", VERSION, hashed, cache_keys, self.batch_size
        if any(function.reads_places for function in self.functions):
            self.reads_fields = PLACE_FIELDS
        # Code in another folder may open other files by the same words.
        self.place = key_of(ascii([function.paths for function in self.functions]))
        self.opened: list[OpenedFiles] = []  # by the functions as `process` last loaded them
        given = {"apply": hashed, "apply_version": version, "apply_batch_size": self.batch_size}
        self.recorded = {name: value for name, value in given.items() if value is not None}

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        return [
            f"--apply {function.name!r} uses an object of the type {kind!r}, which cannot be "
            "compared, so every run calls it again. To reuse its results, set --apply-version, and "
            "give that a new value whenever the object changes."
            for function in self.functions
            if isinstance(function, GivenFunction) and function.is_never_reused
            for kind in sorted(function.fingerprint.unseen)
        ]

    def files_read(self) -> dict[str, str]:
        """All on which the latest results may depend. A path is quoted: it need not be Unicode."""
        for function in self.functions:
            if isinstance(function, GivenFunction):
                function.note_state()
        return {
            quote(os.fsencode(path)): key_of(self.place, hash)
            for opened in self.opened
            for path, hash in opened.lasting().items()
        }

    def are_unchanged(self, files_read: dict[str, str]) -> bool:
        return all(
            key_of(self.place, hash_path(os.fsdecode(unquote_to_bytes(path)))) == then
            for path, then in files_read.items()
        )

    def process(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        self.opened = []
        for function in self.functions:
            caller = _Caller(self, function.name, function.load(), function.reads_places, reader)
            self.opened.append(caller.loaded.opened)
            records = caller.call_on_batches(records) if self.batch_size else caller.call(records)
        settings = reader.settings
        for found in records:
            if not settings.preferences and look_up(found[2], settings.main_field) == "":
                drop_record(reader, found, "empty")
            else:
                yield found


class _Failure(NamedTuple):
    problem: BadRecord
    traceback: str = ""


@dataclass
class _Caller:
    """Calls one function on a unit's records."""

    step: Apply
    name: str
    loaded: LoadedFunction
    reads_places: bool
    reader: UnitReader

    def call(self, records: Iterator[Found]) -> Iterator[Found]:
        for found in records:
            if kept := self._take(found, self._try(self._argument(found), found)):
                yield kept

    def call_on_batches(self, records: Iterator[Found]) -> Iterator[Found]:
        for held in read_ahead(self.reader, records, self.step.batch_size):
            results = self._results([found for found, _, _ in held])
            for found, result in zip(self.reader.revisit(held), results, strict=True):
                if kept := self._take(found, result):
                    yield kept

    def _results(self, batch: list[Found]) -> list[object]:
        results = self._try(list(map(self._argument, batch)), batch[0])
        if isinstance(results, _Failure):
            if len(batch) == 1:
                return [results]
            half = len(batch) // 2  # to find the records that are at fault
            return self._results(batch[:half]) + self._results(batch[half:])
        if not isinstance(results, list | tuple) or len(results) != len(batch):
            shown = f"{len(results)} results" if isinstance(results, list) else _describe(results)
            raise DataError(
                f"{self._place(batch[0])}: --apply {self.name!r} returned {shown} for {len(batch)} "
                "records. With --apply-batch-size it must return a list with a result for each."
            )
        return list(results)

    def _argument(self, found: Found) -> dict[str, Any]:
        """A copy, so that all that the function hands on is what it returns."""
        record: dict[str, Any] = _copy_of(found[2])
        return record | self.reader.place_fields(*found[:2]) if self.reads_places else record

    def _place(self, found: Found) -> str:
        return self.reader.files[found[0]].place(found[1])

    def _try(self, argument: object, found: Found) -> object:
        stdout, sys.stdout = sys.stdout, sys.stderr  # what it prints must not spoil `--json`
        try:
            with self.loaded.importer, self.loaded.opened:
                return self.loaded.function(argument)
        except (Exception, SystemExit) as error:
            if is_termination(error):
                raise
            cause = f"--apply {self.name!r} raised {summarize_error(error)}"
            for kind, fix in NEVER_SKIPPED.items():
                if isinstance(error, kind):
                    message = f"{self._place(found)}: {cause}. {fix}\n{format_traceback(error)}"
                    raise DataError(message) from None
            problem = BadRecord(cause, "Correct the function or the record.")
            return _Failure(problem, format_traceback(error))
        finally:
            sys.stdout = stdout

    def _take(self, found: Found, result: object) -> Found | None:
        """The record as the result leaves it. None once it has been dropped or rejected."""
        file, number, record = found
        fields: dict[str, Any] = {}
        if isinstance(result, Mapping):
            result, fields = self._split(record, result)
        if result is None:
            drop_record(self.reader, found, self.step.reason, self.name)
            return None
        if failure := result if isinstance(result, _Failure) else self._check(result, fields):
            self.reader.reject(file, number, *failure)
            return None
        if result is not ABSENT:
            record = Rewritten(record, self.reader.settings.main_field, result)
        return file, number, with_fields(record, fields) if fields else record

    def _split(
        self, record: dict[str, Any], result: Mapping[str, Any]
    ) -> tuple[object, dict[str, Any]]:
        """A dict's text, or `ABSENT`, and its other fields. It may repeat the record's own."""
        settings = self.reader.settings
        fields = {name: value for name, value in result.items() if name not in PLACE_FIELDS}
        if settings.preferences:  # no one field has its text
            return ABSENT, fields
        keys = dict.fromkeys(
            [USUAL_MESSAGES_FIELD if settings.chat else "text", settings.main_field]
        )
        given = [(fields.pop(key), record.get(key, ABSENT)) for key in keys if key in fields]
        texts = [new for new, old in given if type(new) is not type(old) or new != old]
        if len(texts) > 1 and texts[0] != texts[1]:
            cause = f"--apply {self.name!r} returned both {' and '.join(map(repr, keys))}"
            return _Failure(BadRecord(cause, "Return the new text under one of them.")), {}
        if texts and "." in settings.main_field and settings.main_field not in record:
            # The object that holds the text may be among the fields, with the old one.
            holder = settings.main_field.partition(".")[0]
            if holder in fields:
                fields = with_field(fields, settings.main_field, texts[0])
        return texts[0] if texts else ABSENT, fields

    def _check(self, text: object, fields: dict[str, Any]) -> _Failure | None:
        settings = self.reader.settings
        if text is not ABSENT and settings.preferences:
            fix = "It must return a dict of fields, such as 'chosen', or None to drop the record."
            return _Failure(BadRecord(f"--apply {self.name!r} returned {_describe(text)}", fix))
        if text is not ABSENT and not isinstance(text, list if settings.chat else str):
            kept = "messages to keep, as a list" if settings.chat else "text to keep, as a str"
            fix = f"It must return the {kept}, a dict of fields, or None to drop the record."
            return _Failure(BadRecord(f"--apply {self.name!r} returned {_describe(text)}", fix))
        if isinstance(text, str) and not _fits(text, settings.max_record_size):
            cause = f"after --apply {self.name!r}, {too_large(settings.max_record_size).cause}"
            return _Failure(BadRecord(cause, "Raise --max-record-size."))
        for name, value in fields.items():
            try:
                if not isinstance(name, str):
                    raise TypeError("its name is not text")
                pack_exactly(value)
            except (TypeError, ValueError, OverflowError, RecursionError) as error:
                cause = f"--apply {self.name!r} returned the field {name!r}, but {error}"
                return _Failure(BadRecord(cause, "Return text, numbers, lists and dicts."))
        return None


def _fits(text: str, limit: int) -> bool:
    return 4 * len(text) <= limit or len(text.encode(errors="surrogatepass")) <= limit


def _describe(result: object) -> str:
    return reprlib.repr(result) if isinstance(result, int | float) else f"a {type(result).__name__}"


def _copy_of(value: Any) -> Any:
    """Faster than `copy.deepcopy`: only a record's lists and dicts can change."""
    if isinstance(value, dict):
        return dict(zip(value, map(_copy_of, value.values()), strict=True))
    return list(map(_copy_of, value)) if isinstance(value, list) else value
