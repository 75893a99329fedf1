"""The work of `textprep.ray`: a job's readers and steps as callables on tables, with no cache."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.base import Section
from textprep.config.inputs import InputSettings, ParsingSettings, ReadingSettings
from textprep.config.jobs import Job
from textprep.config.keywords import (
    CorpusKeywords,
    EncodingKeywords,
    FilterKeywords,
    Names,
    SplitKeywords,
)
from textprep.config.loading import load_settings
from textprep.config.python_wording import with_keywords
from textprep.config.sections import FramingSettings, PackingSettings, TokenizerSettings
from textprep.config.steps import CurationSettings
from textprep.errors import DataError, TextprepError, UsageError, suggest
from textprep.hashing import Buffer, checksum
from textprep.jobs.build_settings import cuts_for
from textprep.packing.placement import copy_runs
from textprep.passes.input_warnings import UnitNotes, check_input
from textprep.passes.ray_input import plain_table
from textprep.passes.sources import check_input_format, plan_units
from textprep.readers.corpus import find_corpus, leave_out_held_out
from textprep.readers.documents import BATCH_BYTES, BYTES_PER_DOCUMENT, Batch
from textprep.readers.range_reader import RangeReader
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import Unit
from textprep.redaction import escaped
from textprep.steps.base import Step, Surroundings
from textprep.steps.plan import Pass, expand_shorthand, make_steps, settle_steps
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.encoder import GuardedEngine, SpotCheck
from textprep.tokenizers.loading import load_job_tokenizer
from textprep.tokenizers.special_ids import find_special_ids

MOST_SHOWN_REJECTIONS = 3  # of one unit


class ReadingPlan(NamedTuple):
    settings: InputSettings
    by_file: list[bytes]  # encoded lists of units: a large file's, or one of several small files
    units: int


def plan_reading(inputs: Any, given: Mapping[str, object]) -> ReadingPlan:
    def keep(rows: Buffer) -> str:
        raise UsageError("Name files, or a dataset on the Hub.")

    check_keywords(given, CorpusKeywords)
    if "max_rejected" in given:
        raise UsageError("--max-rejected needs the ledger of textprep.build. Leave it out.")
    settings = load_settings(InputSettings, {**given, "inputs": () if inputs is None else inputs})
    check_input_format(settings)
    listing = find_corpus(settings, (), keep)
    if not settings.split and len(listing.splits) > 1:
        listing.warnings.append("Only the train split is read. Choose another with --split.")
        leave_out_held_out(listing, settings.split)
    if len(listing.splits) > 1:
        splits = ", ".join(listing.splits)
        raise UsageError(f"A Ray dataset cannot keep {splits} apart. Read one --split at a time.")
    warn(listing.warnings)
    by_file: list[list[Unit]] = []
    for unit in (units := plan_units(listing.files, settings)):
        if not unit.ranges[0].start:
            by_file.append([])
        by_file[-1].append(unit)
    return ReadingPlan(settings, list(map(msgspec.msgpack.encode, by_file)), len(units))


class Locate:
    """From a file's number to its units, each with the lines or rows that come before it."""

    def __init__(self, plan: ReadingPlan) -> None:
        self.plan, self.libraries = plan, list[str]()

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        settings = self.plan.settings.section(ReadingSettings)
        for number in table["id"].to_pylist():
            units = msgspec.msgpack.decode(self.plan.by_file[number], type=list[Unit])
            counts = [RangeReader(unit.ranges[0], settings).count_lines() for unit in units[:-1]]
            encoded = list(map(msgspec.msgpack.encode, units))
            yield pa.table({"unit": encoded, "lines_before": offsets_of(counts)})


class Read:
    def __init__(self, settings: InputSettings) -> None:
        self.settings, self.plan = settings, make_pass(settings)
        self.libraries = self.plan.libraries

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        for row in table.to_pylist():
            unit = msgspec.msgpack.decode(row["unit"], type=Unit)
            reader = UnitReader(unit, self.settings.section(ReadingSettings))
            if self.settings.on_error == "skip":
                # Damage at a file's end condemns all of it, and no row can be called back.
                reader.attempt(lambda again: sum(1 for _ in self.plan.read(again)))
                reader.start_over()
            for batch in self.plan.read(reader):
                cleaned, _ = self.plan.run(batch, (), lambda step: step.load())
                yield self._as_table(cleaned, unit, row["lines_before"])
            self._review(reader, unit)

    def _as_table(self, batch: Batch, unit: Unit, lines_before: int) -> pa.Table:
        columns = {
            "text": as_strings(batch.texts),
            "file": pa.array(unit.file_names, pa.string()).take(batch.table["file"]),
            "record": batch.table["record"].to_numpy() + np.int64(lines_before),
        }
        return pa.table(columns | ({"id": batch.table["id"]} if self.settings.id_field else {}))

    def _review(self, reader: UnitReader, unit: Unit) -> None:
        for file in reader.files:
            file.check_unchanged(by_status_alone=True)
        reader.tally_files()
        warnings, _ = check_input([UnitNotes(0, "", unit, reader.tally)], [self.settings])
        warn(warnings)
        warn(
            f"{reader.files[bad.file].place(bad.record)} was skipped: {bad.reason}."
            for bad in reader.rejections[:MOST_SHOWN_REJECTIONS]
        )
        if (more := len(reader.rejections) - MOST_SHOWN_REJECTIONS) > 0:
            warn([f"{more:,} more records were skipped in or near {unit.file_names[0]}."])


INPUT_IDS = "input_ids"
CHUNKS_BYTES = 32 << 20  # of one table that `split` yields
MANY_CHUNKS = 8
TEXT_TYPES = (
    *(pa.string(), pa.large_string(), pa.string_view()),
    *(pa.binary(), pa.large_binary(), pa.binary_view()),
    pa.null(),
)


def make_pass(settings: Section) -> Pass:
    """Of the steps that these settings are shorthand for."""
    steps, around = list[Step](), Surroundings(Job.model_construct(), drops_at_once=True)
    for table in expand_shorthand(settings):
        steps += make_steps(table, None, around._replace(earlier=steps))
    settle_steps(steps)
    return Pass(
        settings.section(ParsingSettings)
        if isinstance(settings, ParsingSettings)
        else ParsingSettings(),
        steps,
    )


class Curate:
    def __init__(self, plan: Pass, text_field: str) -> None:
        self.plan, self.text_field, self.libraries = plan, text_field, plan.libraries
        self._loaded: dict[str, Any] = {}

    @classmethod
    def cleaning(cls, cleaners: Names, text_field: str) -> Self:
        return cls(make_pass(load_settings(ParsingSettings, {"clean": cleaners})), text_field)

    @classmethod
    def filtering(cls, filters: Mapping[str, object], text_field: str) -> Self:
        check_keywords(filters, FilterKeywords)
        settings = load_settings(CurationSettings, filters)
        if complaints := list(settings.unused_curation().values()):
            raise UsageError(complaints[0])
        if not (plan := make_pass(settings)).steps:
            raise UsageError("No filter is named. Give --quality, --language or --classifier.")
        return cls(plan, text_field)

    def _load(self, step: Step) -> Any:
        if step.slot not in self._loaded:
            self._loaded[step.slot] = step.load()
        return self._loaded[step.slot]

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        for rows, texts in with_texts(table, self.text_field):
            batch, reasons = self.plan.run_and_judge(Batch(texts, rows), self._load)
            if batch.is_edited:
                edited = pc.if_else(rows[self.text_field].is_null(), None, as_strings(batch.texts))
                rows = with_column(rows, self.text_field, edited)
            yield rows.filter([not reason for reason in reasons]) if any(reasons) else rows


def _without(given: Mapping[str, object], *names: str) -> dict[str, object]:
    return {name: value for name, value in given.items() if name not in names}


class Tokenize:
    def __init__(self, settings: TokenizerSettings, text_field: str) -> None:
        self.settings, self.text_field = settings, text_field
        self.tokenizer = load_job_tokenizer(settings)
        self.libraries: list[str] = []  # a payload finds the tokenizer's own
        warn(self.tokenizer.warnings)

    @classmethod
    def of(cls, given: Mapping[str, object], text_field: str) -> Self:
        check_keywords(_without(given, "tokenizer"), EncodingKeywords)
        return cls(load_settings(TokenizerSettings, given), text_field)

    @cached_property
    def encoder(self) -> GuardedEngine:
        return GuardedEngine(self.tokenizer, self.settings)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        for rows, texts in with_texts(table, self.text_field):
            try:
                encoded = self.encoder.encode(texts)
            except CannotEncode as refusal:
                place = _place_of(rows, texts, refusal.document)
                raise DataError(f"{place}: {refusal.cause}. {refusal.fix}") from None
            check = SpotCheck(self.encoder, seed=checksum(texts[:1]))
            if (wrong := check.find_mismatch(texts, encoded)) is not None:
                raise TextprepError(
                    f"{_place_of(rows, texts, wrong)}: {self.encoder.name} and "
                    f"{self.tokenizer.reference_name} give different ids. "
                    "Run again with --engine reference."
                )
            yield with_column(rows, INPUT_IDS, as_lists(encoded.ids))


def _place_of(rows: pa.Table, texts: list[bytes], index: int) -> str:
    if {"file", "record"} <= set(rows.column_names):
        return f"{rows['file'][index].as_py()}, record {rows['record'][index].as_py()}"
    return f"The text that starts with {texts[index][:60].decode(errors='ignore')!r}"


class SplitSettings(TokenizerSettings, FramingSettings, PackingSettings):
    pass


class Split:
    def __init__(self, settings: SplitSettings, text_field: str) -> None:
        self.tokenize = Tokenize(settings.section(TokenizerSettings), text_field)
        self.libraries, tokenizer = self.tokenize.libraries, self.tokenize.tokenizer
        self.seq_len, self.vocab_size = settings.seq_len, tokenizer.vocab_size
        self.ids = find_special_ids(
            tokenizer, settings.section(FramingSettings), needs_padding=False
        )
        self.delimiter, self.cut_after = cuts_for(settings.delimiter, tokenizer)
        self.keep_delimiter = settings.keep_delimiter

    @classmethod
    def of(cls, given: Mapping[str, object], text_field: str) -> Self:
        check_keywords(_without(given, "tokenizer", "seq_len"), SplitKeywords)
        return cls(load_settings(SplitSettings, {"pack": "pad", "eos": False, **given}), text_field)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        from textprep.packing.kernels import split_documents

        for rows in [table] if INPUT_IDS in table.column_names else self.tokenize(table):
            numbers, documents = self._framed(self._ids_of(rows))
            chunks = split_documents(
                documents, self.seq_len, self.delimiter, self.cut_after, self.keep_delimiter
            )
            # Each chunk repeats its document's other columns, so few may fit in one table.
            others = with_column(rows, INPUT_IDS, pa.nulls(len(rows)))
            row_bytes = _bytes_by_row(others, np.bincount(numbers[chunks.document]))
            weights = row_bytes[numbers[chunks.document]] + 4 * chunks.length
            for start, stop in runs_of(weights, CHUNKS_BYTES):
                starts, lengths = chunks.start[start:stop], chunks.length[start:stop]
                ids = Ragged(np.empty(lengths.sum(), np.uint32), offsets_of(lengths))
                copy_runs(documents.values, starts, lengths, ids.values, ids.offsets[:-1])
                repeated = others.take(numbers[chunks.document[start:stop]])
                yield with_column(repeated, INPUT_IDS, as_lists(ids))

    def _ids_of(self, rows: pa.Table) -> Ragged:
        column = plain_table(rows.select([INPUT_IDS]))[INPUT_IDS]
        fix = "Make it with textprep.ray.tokenize, and the same tokenizer."
        try:
            lists = column.cast(pa.large_list(pa.uint32())).fill_null([]).combine_chunks()
            values = lists.flatten().to_numpy()
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            raise DataError(f"The column {INPUT_IDS!r} does not hold lists of ids. {fix}") from None
        if values.max(initial=0) >= self.vocab_size:
            raise DataError(f"The id {values.max()} is outside the tokenizer's vocabulary. {fix}")
        return Ragged(values, offsets_of(lists.value_lengths().to_numpy()))

    def _framed(self, documents: Ragged) -> tuple[Array, Ragged]:
        """The numbers of the documents that have tokens, and those between any start and end."""
        numbers = np.flatnonzero(documents.lengths)
        starts, lengths = documents.offsets[numbers], documents.lengths[numbers]
        has_bos, has_eos = self.ids.bos is not None, self.ids.eos is not None
        offsets = offsets_of(lengths + has_bos + has_eos)
        values = np.empty(offsets[-1], np.uint32)
        copy_runs(documents.values, starts, lengths, values, offsets[:-1] + has_bos)
        if has_bos:
            values[offsets[:-1]] = self.ids.bos
        if has_eos:
            values[offsets[1:] - 1] = self.ids.eos
        return numbers, Ragged(values, offsets)


def _bytes_by_row(table: pa.Table, chunks_by_row: Array) -> Array:
    """The mean, but for the rows that are repeated often, which are measured."""
    sizes = np.full(len(table), table.nbytes // len(table) + 1)
    for row in np.flatnonzero(chunks_by_row > MANY_CHUNKS).tolist():
        sizes[row] = table.slice(row, 1).nbytes
    return sizes


def check_keywords(given: Mapping[str, object], keywords: type) -> None:
    """A step takes only some of the settings that its sections have."""
    known = list(keywords.__annotations__)
    for name in given:
        if name not in known:
            raise UsageError(f"This step has no setting {name!r}. {suggest(name, known)}")


def warn(warnings: Iterable[str]) -> None:
    """Ray shows a worker's log on the driver."""
    for warning in warnings:
        logging.getLogger("textprep").warning(escaped(with_keywords(warning)))


def runs_of(weights: Array, most: int) -> Iterator[tuple[int, int]]:
    """Neighbours that weigh about this much together, each as a start and a stop."""
    starts = np.flatnonzero(np.diff(offsets_of(weights)[:-1] // most, prepend=-1))
    return pairwise([*starts.tolist(), len(weights)])


def with_texts(table: pa.Table, field: str) -> Iterator[tuple[pa.Table, list[bytes]]]:
    """The table in batches, each with its texts. A null is an empty text."""
    column = _text_column(table, field).cast(pa.large_binary()).fill_null(b"")
    weights = pc.binary_length(column).to_numpy() + BYTES_PER_DOCUMENT
    for start, stop in runs_of(weights, BATCH_BYTES):
        yield table[start:stop], column[start:stop].to_pylist()


def _text_column(table: pa.Table, field: str) -> pa.ChunkedArray:
    if field not in table.column_names:
        listed = ", ".join(map(repr, table.column_names))
        raise DataError(f"The dataset has no column {field!r}, but {listed}. Set text_field.")
    column = table[field]
    if isinstance(column.type, pa.JsonType):
        column = _decoded(column, field)
    kind = column.type.value_type if pa.types.is_dictionary(column.type) else column.type
    if kind not in TEXT_TYPES:
        raise DataError(f"The column {field!r} holds {kind}, not text. Set text_field.")
    try:
        column = column.cast(pa.large_string())
        column.validate(full=True)
    except pa.ArrowInvalid:
        raise DataError(f"The column {field!r} is not all UTF-8. Decode it first.") from None
    return column


def _decoded(column: pa.ChunkedArray, field: str) -> pa.ChunkedArray:
    try:
        texts = [value and json.loads(value) for value in column.to_pylist()]
        return pa.chunked_array([texts], pa.large_string())
    except (ValueError, TypeError, RecursionError):
        raise DataError(f"The column {field!r} holds JSON, not all text. Set text_field.") from None


def as_strings(texts: list[bytes]) -> pa.Array:
    return pa.array(texts, pa.large_binary()).view(pa.large_string())


def as_lists(ids: Ragged) -> pa.Array:
    return pa.LargeListArray.from_arrays(ids.offsets, ids.values.astype(np.int32))


def with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    if name in table.column_names:
        return table.set_column(table.column_names.index(name), name, values)
    return table.append_column(name, values)
