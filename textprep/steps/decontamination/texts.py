"""Collects the texts of benchmarks for the index, folded. An item may have several."""

import json
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.inputs import ReadingSettings
from textprep.dataset.manifest import Input
from textprep.errors import DataError, UsageError
from textprep.readers.detection import TAR, open_for_format
from textprep.readers.fields import is_within, iter_texts
from textprep.readers.formats.json_records import is_line_based
from textprep.readers.range_reader import RangeReader
from textprep.readers.streams import decompress, read_chunks
from textprep.readers.units import FileRange, InputFile
from textprep.steps.decontamination.benchmarks import READING, Benchmark
from textprep.steps.decontamination.index import (
    LEAST_LETTERS,
    LEAST_VERBATIM,
    MOST_TEXTS,
    find_shared_letters,
    find_verbatim_texts,
)
from textprep.steps.decontamination.items import Item, question_texts, read_items, select_fields
from textprep.steps.folding import GROWTH, PADDING, fold
from textprep.storage.failures import report_errors

BATCH_BYTES = 8 << 20
MOST_BYTES = 2_000_000_000  # of the text of all benchmarks
MOST_FIELDS_NAMED = 20
# After so many items, the size of all files is estimated from a sample of as many.
SAMPLED_ITEMS, LEAST_SAMPLED_OF_A_FILE = 20_000, 20


class BenchmarkTexts:
    """Of all benchmarks that were added, in that order."""

    def __init__(self, fields: Sequence[str], benchmarks: list[Benchmark]) -> None:
        self.fields, self.unseen_fields = fields, list(fields)
        self.all_files = [file for benchmark in benchmarks for file in benchmark.files]
        self.files, self.records = array("i"), array("q")  # of each item
        self.of_texts = array("i")  # the item of each text
        self.file_count = self.text_bytes = 0
        self._letters: list[Array] = []
        self._lengths: list[Array] = []
        self._is_shared: list[Array] = []
        self._may_be_verbatim: list[Array] = []

    def add(self, benchmark: Benchmark) -> list[Input]:
        inputs, folded, contents, is_question = [], _FoldedTexts(), array("Q"), array("b")
        first_item, field_names = len(self.records), dict[str, None]()
        has_field = False
        for file in benchmark.files:
            reader = _open_reader(file)
            inputs.append(Input(benchmark.name_of(file), file.size, [reader.content_hash]))
            for number, item in read_items(reader, self.fields):
                if len(self.records) == first_item:
                    field_names = dict.fromkeys(path for path, _ in iter_texts(item))
                if self.fields:
                    item = select_fields(item, self.fields)
                    has_field |= self._note_fields(item)
                texts = _texts_of(item)
                self._add_item(number, list(texts))
                folded.add(list(texts))
                is_question.extend(texts.values())
                contents.extend([xxhash.xxh3_64_intdigest(b"".join(texts))] * len(texts))
            reader.check_unchanged()
            self.file_count += 1
        if len(self.records) == first_item:
            raise DataError("it has no records. Check the path.")
        if self.fields and not has_field:
            named = ", ".join(map(repr, list(field_names)[:MOST_FIELDS_NAMED])) or "none"
            raise UsageError(
                f"no record has a text in {' or '.join(map(repr, self.fields))}. Its fields with "
                f"text are {named}. Add one with --decontaminate-field."
            )
        # An item that is there many times is still one, and its wording is its own.
        distinct = np.unique(np.asarray(contents), return_inverse=True)[1]
        letters = folded.finish()
        self._is_shared.append(find_shared_letters(letters, distinct)[: letters.offsets[-1]])
        self._may_be_verbatim.append(
            find_verbatim_texts(letters, distinct, np.asarray(is_question) > 0)
        )
        self._letters.append(letters.values[: letters.offsets[-1]])
        self._lengths.append(letters.lengths)
        return inputs

    def _note_fields(self, item: Item) -> bool:
        """Whether it has any text."""
        paths = [path for path, _ in iter_texts(item)]
        self.unseen_fields = [
            field
            for field in self.unseen_fields
            if not any(is_within(path, field) for path in paths)
        ]
        return bool(paths)

    def _add_item(self, record: int, texts: list[bytes]) -> None:
        self.of_texts.extend([len(self.records)] * len(texts))
        self.files.append(self.file_count)
        self.records.append(record)
        self.text_bytes += sum(map(len, texts))
        _check_size(max(len(self.of_texts), len(self.records)), self.text_bytes)
        if len(self.records) == SAMPLED_ITEMS:
            self._estimate_size()

    def _estimate_size(self) -> None:
        """Reading up to the limit would take minutes and gigabytes."""
        texts = size = 0.0
        most = max(SAMPLED_ITEMS // len(self.all_files), LEAST_SAMPLED_OF_A_FILE)
        for reader in map(_open_reader, self.all_files):
            sample = list(islice(read_items(reader, self.fields), most))
            found = [_texts_of(select_fields(item, self.fields)) for _, item in sample]
            sample_texts = max(sum(map(len, found)), len(found))
            sample_size = sum(len(text) for of_item in found for text in of_item)
            for multiple in _multiples_of_sample(reader, sample) if len(sample) == most else [1]:
                texts, size = texts + multiple * sample_texts, size + multiple * sample_size
                _check_size(texts, size)

    def take_texts(self) -> tuple[Ragged, Array, Array]:
        """What `build_index` takes. It leaves none, to free memory."""
        texts, is_shared = _join(self._letters, self._lengths), np.concatenate(self._is_shared)
        self._letters, self._lengths, self._is_shared = [], [], []
        return texts, is_shared, np.concatenate(self._may_be_verbatim)


def _open_reader(file: InputFile) -> RangeReader:
    return RangeReader(FileRange(file, 0, file.size), ReadingSettings.model_validate(READING))


def _texts_of(item: Item) -> dict[bytes, bool]:
    """Those that may be long enough, each with whether it is a question."""
    texts = {text: False for _, text in iter_texts(item)} | dict.fromkeys(
        question_texts(item), True
    )
    return {
        encoded: is_question
        for text, is_question in texts.items()
        if GROWTH * len(encoded := text.encode(errors="replace"))
        >= (LEAST_VERBATIM if is_question else LEAST_LETTERS)
    }


class _FoldedTexts:
    """Folds texts a batch at a time."""

    def __init__(self) -> None:
        self.letters: list[Array] = []
        self.lengths: list[Array] = []
        self.batch: list[bytes] = []
        self.batch_bytes = 0

    def add(self, texts: list[bytes]) -> None:
        self.batch += texts
        self.batch_bytes += sum(map(len, texts))
        if self.batch_bytes >= BATCH_BYTES:
            self._flush()

    def _flush(self) -> None:
        folded = fold(Ragged.of_bytes(self.batch), with_spaces=False)
        self.letters.append(folded.values[: folded.offsets[-1]])
        self.lengths.append(folded.lengths)
        self.batch, self.batch_bytes = [], 0

    def finish(self) -> Ragged:
        self._flush()
        letters, self.letters = self.letters, []
        return _join(letters, self.lengths)


def _join(letters: list[Array], lengths: list[Array]) -> Ragged:
    values = np.concatenate([*letters, np.zeros(PADDING, np.uint8)])
    return Ragged(values, offsets_of(np.concatenate(lengths)))


def _check_size(texts: float, size: float) -> None:
    if texts > MOST_TEXTS or size > MOST_BYTES:
        raise UsageError(
            f"the benchmarks have more than {MOST_TEXTS:,} texts or {MOST_BYTES // 10**9} GB. "
            "Name only their test splits, or one field with --decontaminate-field."
        )


def _multiples_of_sample(reader: RangeReader, sample: list[tuple[int, Item]]) -> Iterator[float]:
    """For each part of the file, how many times as large it is as the file's first items.

    It parses no item.
    """
    kind, last_number = reader.kind, sample[-1][0]
    with report_errors("read", reader.path), reader.open() as file:
        if kind.format == TAR:
            yield 1
            return
        content = decompress(file, kind.compressions)
        is_plain_table = kind.format in ("parquet", "arrow") and not kind.compressions
        with open_for_format(kind, content) if not is_plain_table else file as stream:
            if kind.format == "parquet":
                yield pq.ParquetFile(stream).metadata.num_rows / last_number
            elif kind.format == "arrow":
                stream.seek(8 if reader.head.startswith(b"ARROW1") else 0)
                with suppress(pa.ArrowException):  # reading its items will report the damage
                    yield from (len(batch) / last_number for batch in pa.ipc.open_stream(stream))
            elif kind.format == "json" and not is_line_based(reader.head):
                braces = json.dumps(sample).count("{")
                yield from (chunk.count(b"{") / braces for chunk in read_chunks(stream))
            else:
                yield from (chunk.count(b"\n") / last_number for chunk in read_chunks(stream))
