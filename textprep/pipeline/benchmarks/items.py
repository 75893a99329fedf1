"""The records of benchmarks, as folded texts. A record is an item, and may have several texts."""

from array import array
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import xxhash

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.sections import Reading
from textprep.curation.folding import PADDING, fold
from textprep.curation.leaks.index import LEAST_LETTERS, MOST_TEXTS
from textprep.curation.leaks.shared import shared_letters
from textprep.dataset.manifest import Input
from textprep.errors import DataError, UsageError
from textprep.pipeline.benchmarks.naming import ASKED, READING, Benchmark
from textprep.sources.problems import BadFile, BadRecord
from textprep.sources.range_reader import RangeReader
from textprep.sources.record_texts import chosen_texts, is_within, texts_in
from textprep.sources.units import FileRange

BATCH_BYTES = 8 << 20
MOST_BYTES = 2_000_000_000  # of the text of all benchmarks
MOST_FIELDS_NAMED = 20


class Items:
    """Of all benchmarks that were added, in that order."""

    def __init__(self, fields: Sequence[str]) -> None:
        self.fields, self.unseen_fields = fields, list(fields)
        self.files, self.records = array("i"), array("q")  # of each item
        self.of_texts = array("i")  # the item of each text
        self.file_count = self.text_bytes = 0
        self._letters: list[Array] = []
        self._lengths: list[Array] = []
        self._is_shared: list[Array] = []

    def add(self, benchmark: Benchmark) -> list[Input]:
        inputs, folded, contents = [], _Folded(), array("Q")
        first_item, field_names = len(self.records), dict[str, None]()
        has_field = False
        for file in benchmark.files:
            reader = RangeReader(FileRange(file, 0, file.size), Reading.model_validate(READING))
            inputs.append(Input(benchmark.name_of(file), file.size, [reader.content_hash]))
            for number, record in _records(reader):
                if len(self.records) == first_item:
                    field_names = dict.fromkeys(path for path, _ in texts_in(record))
                texts = self._texts_of(record)
                has_field |= bool(texts)
                # No byte folds to more than two letters.
                texts = [text for text in texts if 2 * len(text) >= LEAST_LETTERS]
                self._add_item(number, texts)
                folded.add(texts)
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
        own = folded.finished()
        self._is_shared.append(shared_letters(own, distinct)[: own.offsets[-1]])
        self._letters.append(own.values[: own.offsets[-1]])
        self._lengths.append(own.lengths)
        return inputs

    def _texts_of(self, record: dict[str, Any]) -> list[bytes]:
        chosen = chosen_texts(record, self.fields)
        for field in list(self.unseen_fields):
            if any(is_within(path, field) for path, _ in chosen):
                self.unseen_fields.remove(field)
        return [text.encode(errors="replace") for _, text in chosen]

    def _add_item(self, record: int, texts: list[bytes]) -> None:
        self.of_texts.extend([len(self.records)] * len(texts))
        self.files.append(self.file_count)
        self.records.append(record)
        self.text_bytes += sum(map(len, texts))
        if len(self.of_texts) > MOST_TEXTS or self.text_bytes > MOST_BYTES:
            raise UsageError(
                f"the benchmarks have more than {MOST_TEXTS:,} texts or {MOST_BYTES // 10**9} GB. "
                "Name only their test splits, or one field with --decontaminate-field."
            )

    def take_texts(self) -> tuple[Ragged, Array]:
        """With a flag for each letter that is in shared wording. It leaves none, to free memory."""
        texts, is_shared = _joined(self._letters, self._lengths), np.concatenate(self._is_shared)
        self._letters, self._lengths, self._is_shared = [], [], []
        return texts, is_shared


def _records(reader: RangeReader) -> Iterator[tuple[int, dict[str, Any]]]:
    """None is skipped, since a leak of that item would then go unseen."""

    def refusal(number: int | None, cause: str) -> DataError:
        return DataError(f"{reader.place(number)}: {cause}. Correct it, or save it as JSON Lines.")

    try:
        for count, (number, record) in enumerate(reader.records(ASKED, is_whole=True)):
            if isinstance(record, BadRecord):
                raise refusal(number, reader.explained(number, record).cause)
            is_first_row = not count and reader.format in ("csv", "tsv")
            if is_first_row and any(len(name) >= LEAST_LETTERS for name in record):
                yield 1, {"header": list(record)}  # the table has none, so this is its first item
            yield number, record
    except BadFile as damage:
        raise refusal(damage.record, damage.cause) from None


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
