"""`tokenize` and `split`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.keywords import EncodingKeywords, SplitKeywords
from textprep.config.loading import load_settings
from textprep.config.sections import Framing, Packing, Tokenizing
from textprep.errors import DataError, TextprepError
from textprep.hashing import checksum
from textprep.packing.gather import copy_runs
from textprep.pipeline.building.shard_rule import cuts_for
from textprep.pipeline.ray_input.rows import plain_table
from textprep.pipeline.ray_steps.columns import (
    as_lists,
    check_keywords,
    runs_of,
    warn,
    with_column,
    with_texts,
)
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.encoder import Encoder
from textprep.tokenizers.loading import tokenizer_of
from textprep.tokenizers.special_ids import special_ids
from textprep.tokenizers.spot_check import SpotCheck

INPUT_IDS = "input_ids"
CHUNKS_BYTES = 32 << 20  # of one table that `split` yields
MANY_CHUNKS = 8


def _without(given: Mapping[str, object], *names: str) -> dict[str, object]:
    return {name: value for name, value in given.items() if name not in names}


class Tokenize:
    def __init__(self, settings: Tokenizing, text_field: str) -> None:
        self.settings, self.text_field = settings, text_field
        self.tokenizer = tokenizer_of(settings)
        self.libraries: list[str] = []  # a parcel finds the tokenizer's own
        warn(self.tokenizer.warnings)

    @classmethod
    def of(cls, given: Mapping[str, object], text_field: str) -> Self:
        check_keywords(_without(given, "tokenizer"), EncodingKeywords)
        return cls(load_settings(Tokenizing, given), text_field)

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self.tokenizer, self.settings)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        for rows, texts in with_texts(table, self.text_field):
            try:
                encoded = self.encoder.encode(texts)
            except CannotEncode as refusal:
                place = _place_of(rows, texts, refusal.document)
                raise DataError(f"{place}: {refusal.cause}. {refusal.fix}") from None
            check = SpotCheck(self.encoder, seed=checksum(texts[:1]))
            if (wrong := check.mismatch(texts, encoded)) is not None:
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


class SplitSettings(Tokenizing, Framing, Packing):
    pass


class Split:
    def __init__(self, settings: SplitSettings, text_field: str) -> None:
        self.tokenize = Tokenize(settings.section(Tokenizing), text_field)
        self.libraries, tokenizer = self.tokenize.libraries, self.tokenize.tokenizer
        self.seq_len, self.vocab_size = settings.seq_len, tokenizer.vocab_size
        self.ids = special_ids(tokenizer, settings.section(Framing), needs_padding=False)
        self.delimiter, self.cut_after = cuts_for(settings.delimiter, tokenizer)
        self.keep_delimiter = settings.keep_delimiter

    @classmethod
    def of(cls, given: Mapping[str, object], text_field: str) -> Self:
        check_keywords(_without(given, "tokenizer", "seq_len"), SplitKeywords)
        return cls(load_settings(SplitSettings, {"pack": "pad", "eos": False, **given}), text_field)

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        from textprep.packing.splitting import split_documents  # which loads Numba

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
