"""The items of benchmarks, as folded texts. An item may have several."""

from array import array
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import xxhash

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.sections import Reading
from textprep.dataset.manifest import Input
from textprep.errors import DataError, UsageError
from textprep.pipeline.benchmarks.naming import READING, Benchmark
from textprep.pipeline.benchmarks.sizing import multiples_of_sample
from textprep.readers.range_reader import RangeReader
from textprep.readers.record_texts import is_within, texts_in
from textprep.readers.units import FileRange, InputFile
from textprep.steps.decontamination.index import LEAST_LETTERS, MOST_TEXTS
from textprep.steps.decontamination.questions import questions_in
from textprep.steps.decontamination.records import Item, items_in
from textprep.steps.decontamination.shared import shared_letters
from textprep.steps.decontamination.verbatim import LEAST_VERBATIM, verbatim_texts
from textprep.steps.folding import GROWTH, PADDING, fold

BATCH_BYTES = 8 << 20
MOST_BYTES = 2_000_000_000  # of the text of all benchmarks
MOST_FIELDS_NAMED = 20
# After so many items, the size of all files is foreseen from a sample of as many.
SAMPLED_ITEMS, LEAST_SAMPLED_OF_A_FILE = 20_000, 20


class Items:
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
        inputs, folded, contents, is_question = [], _Folded(), array("Q"), array("b")
        first_item, field_names = len(self.records), dict[str, None]()
        has_field = False
        for file in benchmark.files:
            reader = _reader_of(file)
            inputs.append(Input(benchmark.name_of(file), file.size, [reader.content_hash]))
            for number, item in items_in(reader, self.fields):
                if len(self.records) == first_item:
                    field_names = dict.fromkeys(path for path, _ in texts_in(item))
                if self.fields:
                    item = _within(self.fields, item)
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
        letters = folded.finished()
        self._is_shared.append(shared_letters(letters, distinct)[: letters.offsets[-1]])
        self._may_be_verbatim.append(verbatim_texts(letters, distinct, np.asarray(is_question) > 0))
        self._letters.append(letters.values[: letters.offsets[-1]])
        self._lengths.append(letters.lengths)
        return inputs

    def _note_fields(self, item: Item) -> bool:
        """Whether it has any text."""
        paths = [path for path, _ in texts_in(item)]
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
            self._foresee_size()

    def _foresee_size(self) -> None:
        """Reading up to the limit would take minutes and gigabytes."""
        texts = size = 0.0
        most = max(SAMPLED_ITEMS // len(self.all_files), LEAST_SAMPLED_OF_A_FILE)
        for reader in map(_reader_of, self.all_files):
            sample = list(islice(items_in(reader, self.fields), most))
            found = [_texts_of(_within(self.fields, item)) for _, item in sample]
            sample_texts = max(sum(map(len, found)), len(found))
            sample_size = sum(len(text) for of_item in found for text in of_item)
            for multiple in multiples_of_sample(reader, sample) if len(sample) == most else [1]:
                texts, size = texts + multiple * sample_texts, size + multiple * sample_size
                _check_size(texts, size)

    def take_texts(self) -> tuple[Ragged, Array, Array]:
        """What `index_of` takes. It leaves none, to free memory."""
        texts, is_shared = _joined(self._letters, self._lengths), np.concatenate(self._is_shared)
        self._letters, self._lengths, self._is_shared = [], [], []
        return texts, is_shared, np.concatenate(self._may_be_verbatim)


def _reader_of(file: InputFile) -> RangeReader:
    return RangeReader(FileRange(file, 0, file.size), Reading.model_validate(READING))


def _check_size(texts: float, size: float) -> None:
    if texts > MOST_TEXTS or size > MOST_BYTES:
        raise UsageError(
            f"the benchmarks have more than {MOST_TEXTS:,} texts or {MOST_BYTES // 10**9} GB. "
            "Name only their test splits, or one field with --decontaminate-field."
        )


def _within(fields: Sequence[str], value: Any, path: str = "") -> Any:
    """Only these fields of it. With no field, all."""
    if not fields or any(is_within(path, field) for field in fields):
        return value
    if isinstance(value, dict):
        prefix = f"{path}." if path else ""
        return {name: _within(fields, inner, f"{prefix}{name}") for name, inner in value.items()}
    return [_within(fields, inner, path) for inner in value] if isinstance(value, list) else None


def _texts_of(item: Item) -> dict[bytes, bool]:
    """Those that may be long enough, each with whether it is a question."""
    texts = {text: False for _, text in texts_in(item)} | dict.fromkeys(questions_in(item), True)
    return {
        encoded: is_question
        for text, is_question in texts.items()
        if GROWTH * len(encoded := text.encode(errors="replace"))
        >= (LEAST_VERBATIM if is_question else LEAST_LETTERS)
    }


class _Folded:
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

    def finished(self) -> Ragged:
        self._flush()
        letters, self.letters = self.letters, []
        return _joined(letters, self.lengths)


def _joined(letters: list[Array], lengths: list[Array]) -> Ragged:
    values = np.concatenate([*letters, np.zeros(PADDING, np.uint8)])
    return Ragged(values, offsets_of(np.concatenate(lengths)))
