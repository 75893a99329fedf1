"""The encoder of source files: each to its ids, with its path and its infills if the job asks.

A file stays one document of its block, so that steps judge it alone. Its table has what
`packing/joining.py` needs to put it in a repository.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.arrays import Array, Ragged, arrow_column, offsets_of
from textprep.config.base import SURROGATE
from textprep.config.sections import TokenizerSettings
from textprep.engine import warm
from textprep.engine.cache import IDS
from textprep.packing.infilling import FimRule, cut_into_chunks, place_to_cut
from textprep.packing.joining import CUTS, GROUP, HEADER, LEAD
from textprep.passes.encoder import EncodedBatch, EncodingNotes, hash_split_keys, reject_documents
from textprep.passes.tokenizing import TextEncoder, spot_check
from textprep.passes.unit_task import process_unit
from textprep.readers.documents import ABSENT, Batch, missing_field
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.selection.blocks import LONGEST, SPLIT_HASH
from textprep.selection.filters import Filter
from textprep.steps.base import values_of
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.encoder import EncodedTexts, SpotCheck

VERSION = 1  # raise it when the same documents would give other blocks
NO_IDS = np.empty(0, np.uint32)
SLACK = 6  # the tokens that two cuts seldom add more than. If they do, the chunk is halved
LEAST_ROOM = 12  # for text, beside a header and the markers
# Some tokenizers put a space before a text. So a later part follows this, which joins nothing.
ANCHOR = "☺".encode()

Check = Callable[[list[bytes], EncodedTexts, Sequence[int]], None]


class CodeRule(Struct, frozen=True):
    """All that decides a file's ids, besides the tokenizer."""

    split_field: str | None
    group_markers: tuple[int, ...] = ()  # see `GROUP_MARKERS`. Empty without --group-by
    is_qwen: bool = False  # whether a line ends the name, and an infill leaves the path out
    fim: FimRule | None = None
    room: int | None = None  # in a row, for an infill that must fit one


class BadFiles(Exception):
    def __init__(self, problems: dict[int, BadRecord]) -> None:
        self.problems = problems


class Chunk(NamedTuple):
    """A stretch of a file that becomes one infill."""

    file: int  # its number in the batch
    start: int
    text: bytes


class CodeEncoder(TextEncoder):
    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: TokenizerSettings,
        length_limits: Sequence[Filter],
        rule: CodeRule,
    ) -> None:
        super().__init__(tokenizer, settings, length_limits)
        self.rule, self.identity = rule, (self.identity, "code", VERSION, rule)
        self.reads_fields = [rule.split_field, "path"] if rule.split_field else []

    def measure_lengths(self, batch: Batch) -> Array:
        lengths, numbers = np.zeros(len(batch.texts), np.int64), np.arange(len(batch.texts))
        while True:
            try:
                lengths[numbers] = _Files(self, batch, lambda *_: None).encode()[0].lengths
                return lengths
            except BadFiles as bad:  # `encode` rejects them, if they get that far
                batch, numbers = batch.without({*bad.problems}), np.delete(numbers, [*bad.problems])

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        engine = self.load_engine()
        checker = SpotCheck(engine, seed=reader.key)
        notes.engine, notes.engine_note = engine.name, "" if engine.fast else engine.why_not_fast

        def check(
            batch: Batch, texts: list[bytes], ids: EncodedTexts, files: Sequence[int]
        ) -> None:
            spot_check(checker, texts, ids, batch, reader, files)
            by_reference.update(files[number] for number in ids.by_reference)

        for batch in batches:
            by_reference = set[int]()
            while True:
                try:
                    ids, columns = _Files(self, batch, partial(check, batch)).encode()
                    break
                except BadFiles as bad:
                    batch = reject_documents(reader, batch, bad.problems)
            notes.reference_documents += len(by_reference)
            notes.empty_documents += int(np.count_nonzero(ids.lengths == 0))
            notes.unknown_tokens += self.tokenizer.count_unknown(ids.values)
            if field := self.rule.split_field:
                columns[SPLIT_HASH] = hash_split_keys(batch, field)
            values = ids.values.astype(self.dtype, copy=False)
            yield EncodedBatch.of(batch, ids.lengths, {IDS: values}, **columns)
        notes.checked_bytes = checker.checked_bytes


class _Files:
    """One batch on its way to ids. Raises `BadFiles`."""

    def __init__(self, encoder: CodeEncoder, batch: Batch, check: Check) -> None:
        self.tokenizer, self.engine, self.rule = (
            encoder.tokenizer,
            encoder.load_engine(),
            encoder.rule,
        )
        self.batch, self.check, count = batch, check, len(batch.texts)
        self.groups, self.paths = list[str](), [b""] * count  # a path has its newline
        self.headers, self.leads, self.separator = [NO_IDS] * count, [NO_IDS] * count, NO_IDS
        if self.rule.group_markers and count:
            self._name_files()

    def _name_files(self) -> None:
        batch, field = self.batch, str(self.rule.split_field)
        values, paths = (values_of(batch, name) for name in (field, "path"))
        if nameless := [n for n, value in enumerate(values) if value in (ABSENT, None, "")]:
            fix = "Name another field with --group-by. For a folder of checkouts, pass --code."
            assert batch.records
            problems = {n: missing_field(batch.records[n], field, fix) for n in nameless}
            unset = BadRecord(f"field {field!r} is empty, so the file is of no group")
            raise BadFiles({n: problems[n] if values[n] is ABSENT else unset for n in nameless})
        self.groups = [SURROGATE.sub("\ufffd", str(value)) for value in values]
        self.paths = [
            SURROGATE.sub("\ufffd", f"{path}\n").encode() if isinstance(path, str) and path else b""
            for path in paths
        ]
        opener, self.separator = np.array(self.rule.group_markers, np.uint32).reshape(-1, 1)
        files = range(len(values))
        names = [name.encode() + b"\n" * self.rule.is_qwen for name in self.groups]
        self.headers = [np.append(opener, ids) for ids in self._encode(names, files)]
        self.leads = [np.append(self.separator, ids) for ids in self._encode(self.paths, files)]

    def _encode(self, texts: list[bytes], files: Sequence[int]) -> list[Array]:
        """`files` says whose each text is."""
        if not texts:
            return []
        try:
            encoded = self.engine.encode(texts)
        except CannotEncode as first:
            refusals = first, *first.later
            raise BadFiles(
                {files[r.document]: BadRecord(r.cause, r.fix) for r in refusals}
            ) from None
        self.check(texts, encoded, files)
        return encoded.ids.to_arrays()

    def encode(self) -> tuple[Ragged, dict[str, Any]]:
        """Each file's ids, and the further columns of its table."""
        texts, fim = self.batch.texts, self.rule.fim
        chosen = [number for number, text in enumerate(texts) if fim and fim.is_chosen(text)]
        others = sorted({*range(len(texts))} - {*chosen})
        parts, cuts = [list[Array]() for _ in texts], dict[int, list[int]]()
        wholes = self._encode([self.paths[number] + texts[number] for number in others], others)
        for number, whole in zip(others, wholes, strict=True):
            parts[number] = [self.separator, whole]
        for chunk, infill in sorted(self._infill(self._cut_to_rows(chosen)).items()):
            parts[chunk.file] += infill
            cuts.setdefault(chunk.file, []).append(sum(map(len, infill)))
        lengths = [sum(map(len, of_file)) for of_file in parts]
        ids = Ragged(np.concatenate([NO_IDS, *chain(*parts)]), offsets_of(lengths))

        columns: dict[str, Any] = {}
        if fim:
            columns[CUTS] = pa.array(map(cuts.get, range(len(texts))), pa.list_(pa.int64()))
        if self.rule.group_markers:
            longest = np.array(lengths, np.int64) + [len(header) for header in self.headers]
            columns[LONGEST] = arrow_column(longest.astype(np.int64))
            columns[GROUP] = pa.array(self.groups, pa.large_string())
            for name, each in (HEADER, self.headers), (LEAD, self.leads):
                columns[name] = pa.array(
                    [some.astype("<u4").tobytes() for some in each], pa.binary()
                )
        return ids, columns

    def _room_for(self, file: int) -> float:
        """For an infill with its markers and its path."""
        return (self.rule.room or float("inf")) - len(self.headers[file])

    def _cut_to_rows(self, files: list[int]) -> list[Chunk]:
        """First, or a middle would lose its prefix."""
        texts, markers = self.batch.texts, len(self.rule.fim.markers) if self.rule.fim else 0
        rooms = {n: self._room_for(n) - len(self.leads[n]) - markers - SLACK for n in files}
        if cramped := [n for n in files if rooms[n] < LEAST_ROOM]:
            problem = BadRecord(
                "a row has no room for its text beside the markers", "Raise --seq-len."
            )
            raise BadFiles(dict.fromkeys(cramped, problem))
        long = [n for n in files if len(texts[n]) > rooms[n]]  # no token has less than a byte
        chunks = [Chunk(n, 0, texts[n]) for n in files if len(texts[n]) <= rooms[n]]
        for file, ids in zip(long, self._encode([texts[n] for n in long], long), strict=True):
            start = 0
            for text in cut_into_chunks(texts[file], self._token_sizes()[ids], int(rooms[file])):
                chunks.append(Chunk(file, start, text))
                start += len(text)
        return chunks

    def _token_sizes(self) -> Array:
        def measure() -> Array:
            ids = range(self.tokenizer.vocab_size)
            return np.array([len(self.tokenizer.token_bytes(id_) or b"") for id_ in ids], np.int32)

        return warm.kept_for(process_unit, self.tokenizer.fingerprint, measure, place="token sizes")

    def _infill(self, chunks: list[Chunk]) -> dict[Chunk, list[Array]]:
        fim, done, halves = self.rule.fim, {}, []
        if not (chunks and fim):
            return {}
        cuts = [fim.cut(chunk.text) for chunk in chunks]
        encoded = self._encode_parts(chunks, [parts for parts, _ in cuts])
        for chunk, (_, is_spm), (prefix, middle, suffix) in zip(chunks, cuts, encoded, strict=True):
            lead = self.leads[chunk.file] if self.rule.is_qwen else self.separator
            infill = [lead, *fim.arrange(prefix, middle, suffix, is_spm)]
            if sum(map(len, infill)) <= self._room_for(chunk.file):
                done[chunk] = infill
            elif (at := place_to_cut(chunk.text, 0, len(chunk.text) // 2)) < len(chunk.text):
                halves.append(chunk._replace(text=chunk.text[:at]))
                halves.append(Chunk(chunk.file, chunk.start + at, chunk.text[at:]))
            else:
                cause = "one of its characters has more tokens than a row has room for"
                raise BadFiles({chunk.file: BadRecord(cause, "Raise --seq-len.")})
        return done | self._infill(halves)

    def _encode_parts(self, chunks: list[Chunk], cuts: list[list[bytes]]) -> list[list[Array]]:
        """In their order they spell the text, with no space that the tokenizer has added."""
        [anchor] = self._encode([ANCHOR], [chunks[0].file]) if self._adds_space() else [NO_IDS]
        texts, skipped = [], []
        for chunk, (prefix, middle, suffix) in zip(chunks, cuts, strict=True):
            is_inside = chunk.start > 0
            prefix = prefix if self.rule.is_qwen else self.paths[chunk.file] + prefix
            for part in prefix, middle, suffix:
                skipped.append(len(anchor) * is_inside)
                texts.append(ANCHOR + part if skipped[-1] else part)
                is_inside |= bool(part)
        encoded = self._encode(texts, [chunk.file for chunk in chunks for _ in range(3)])
        for number in np.flatnonzero(skipped).tolist():
            if not np.array_equal(encoded[number][: len(anchor)], anchor):
                cause = "the tokenizer cannot encode a part of it without a space before that"
                raise BadFiles(
                    {chunks[number // 3].file: BadRecord(cause, "Use another --tokenizer.")}
                )
            encoded[number] = encoded[number][len(anchor) :]
        return [encoded[start : start + 3] for start in range(0, len(encoded), 3)]

    def _adds_space(self) -> bool:
        """One that cannot spell the anchor loses other text as well."""
        try:
            ids = self.engine.encode([ANCHOR]).ids.values.tolist()
        except CannotEncode:
            return False
        return b"".join(self.tokenizer.token_bytes(id_) or b"" for id_ in ids) == b" " + ANCHOR
