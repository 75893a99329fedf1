"""Preference records to blocks: the columns that `curate` notes too, and the encoder of `build`."""

import random
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING, Any

import msgspec
import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from textprep.arrays import Array, Ragged, arrow_column
from textprep.chat import LEADING_SPACE
from textprep.chat.messages import Conversation, Message, content_of
from textprep.chat.preferences import asked_in
from textprep.config.sections import TokenizerSettings
from textprep.dataset.shards import SEQUENCES
from textprep.engine import warm
from textprep.errors import DataError
from textprep.hashing import key_of
from textprep.passes.encoder import EncodedBatch, EncodingNotes
from textprep.passes.run import CorpusRun
from textprep.passes.tokenizing import (
    RENDERING_RATE,
    TextEncoder,
    mistake_at,
    reject_conversations,
    spot_check,
)
from textprep.passes.unit_task import process_unit
from textprep.readers.documents import Batch
from textprep.readers.fields import PREFERENCE_KINDS
from textprep.readers.unit_reader import UnitReader
from textprep.redaction import escaped
from textprep.selection.blocks import LONGEST, SPLIT_HASH
from textprep.selection.filters import Filter
from textprep.selection.preferences import COMPARISON, FLAW, FLAW_FILTERS, FLAWS, LONGER, VERDICT
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.encoder import SpotCheck

if TYPE_CHECKING:
    from textprep.chat.rule import ChatRule
    from textprep.chat.sides import EncodedSides, SideEncoder
    from textprep.tokenizers.huggingface import HuggingFaceTokenizer

VERSION = 2  # raise it when the same records would give other blocks or notes
TEXT_FORM = " of plain strings"  # after a kind's name, in `EncodingNotes.firsts`
EMPTY_SIDE, EQUAL_SIDES = FLAWS.index("empty_side"), FLAWS.index("equal_sides")
NO_IDS = np.empty(0, np.uint32)
SORTED_JSON = msgspec.json.Encoder(order="sorted")
COLUMNS = {
    SPLIT_HASH: pa.uint64(),
    COMPARISON: pa.uint64(),
    VERDICT: pa.bool_(),
    FLAW: pa.uint8(),
    LONGER: pa.int8(),
    "label": pa.bool_(),
    "margin": pa.float64(),
}


def describe_records(batch: Batch, notes: EncodingNotes) -> list[dict[str, Any]]:
    """For each, its values of `COLUMNS`."""
    for number, record in enumerate(batch.conversations or ()):
        sides = record.sides
        kind = PREFERENCE_KINDS[len(sides.counts)] + TEXT_FORM * sides.is_text
        if kind not in notes.firsts:
            notes.firsts[kind] = batch.place(number)
        if sides.counts and not sides.is_text and content_of(record.messages[-1])[:1] == " ":
            notes.count({LEADING_SPACE: 1})
    return list(map(_describe, batch.conversations or ()))


def as_columns(described: list[dict[str, Any]]) -> dict[str, pa.Array]:
    return {name: pa.array([row[name] for row in described], COLUMNS[name]) for name in COLUMNS}


def _describe(record: Conversation) -> dict[str, Any]:
    assert record.sides
    prompt, *sides = record.split()
    texts = [record.text_of(side).strip() for side in sides]
    answers = [SORTED_JSON.encode(list(map(_stripped, side))) for side in sides]
    context = SORTED_JSON.encode([prompt, record.tools, record.variables])
    comparison = xxh3_64_intdigest(b"".join([context, *sorted(answers)]))
    # Spacing makes no other prompt. Plain strings that share no start have none in common.
    asked = asked_in(record).encode()
    is_pair = len(sides) == 2
    return {
        SPLIT_HASH: xxh3_64_intdigest(asked) if asked else comparison,
        COMPARISON: comparison,
        VERDICT: answers[0] < answers[1] if is_pair else bool(record.sides.label),
        FLAW: EMPTY_SIDE
        if not all(record.text_of(side[-1:]).strip() for side in sides)
        else EQUAL_SIDES * (is_pair and answers[0] == answers[1]),
        LONGER: _compare_lengths([len(text.encode()) for text in texts]),
        "label": record.sides.label,
        "margin": record.sides.margin,
    }


def _stripped(message: Message) -> Message:
    return message | {"content": content_of(message).strip()}


def _compare_lengths(sides: list[int]) -> int | None:
    return (sides[0] > sides[1]) - (sides[0] < sides[1]) if len(sides) == 2 else None


class PreferenceEncoder(TextEncoder):
    tokenizer: "HuggingFaceTokenizer"

    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: TokenizerSettings,
        length_limits: Sequence[Filter],
        rule: "ChatRule",
    ) -> None:
        super().__init__(tokenizer, settings, [*FLAW_FILTERS, *length_limits])
        self.rule, self.identity = rule, (self.identity, "preferences", VERSION, rule)

    def bytes_per_second(self, runs_here: bool) -> float:
        """A prompt is written three times."""
        return 0.5 / (1 / RENDERING_RATE + 1 / super().bytes_per_second(runs_here))

    def _load_encoder(self) -> "SideEncoder":
        from textprep.chat.sides import SideEncoder  # an unchanged refresh does without Numba

        key = key_of("sides", self.tokenizer.fingerprint, self.settings.model_dump(), self.rule)
        make = partial(SideEncoder, self.tokenizer, self.settings, self.rule)
        return warm.kept_for(process_unit, key, make, place="chat")

    def _encode_batch(
        self, batch: Batch, described: list[dict[str, Any]]
    ) -> tuple["EncodedSides", list[dict[str, Array]]]:
        """Also gives each record's sequences by name, and corrects `described` by their ids."""
        from textprep.chat.sides import cut_off_prompt

        assert batch.conversations and batch.identities
        records = enumerate(zip(batch.conversations, batch.identities, strict=True))
        encoded = self._load_encoder().encode({n: r for n, r in records if not described[n][FLAW]})
        sequences: list[dict[str, Array]] = [{} for _ in described]
        for number, ids in encoded.ids.items():
            parts, row = cut_off_prompt(ids), described[number]
            names = "prompt", *batch.conversations[number].sides.names
            sequences[number], lengths = (
                dict(zip(names, parts, strict=True)),
                [*map(len, parts[1:])],
            )
            row[LONGER], row[LONGEST] = (
                _compare_lengths(lengths),
                len(parts[0]) + max([0, *lengths]),
            )
            if not all([row[LONGEST], *lengths]):
                row[FLAW] = EMPTY_SIDE
            elif row[LONGER] == 0 and np.array_equal(parts[1], parts[2]):  # as without reasoning
                row[FLAW] = EQUAL_SIDES
        return encoded, sequences

    def measure_lengths(self, batch: Batch) -> Array:
        _, sequences = self._encode_batch(batch, describe_records(batch, EncodingNotes()))
        return np.array([sum(map(len, named.values())) for named in sequences], np.int64)

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        from textprep.chat.checking import Sample

        encoder = self._load_encoder()
        engine, check_of = encoder.engine, cache(partial(SpotCheck, seed=reader.key))
        sample = Sample(random.Random(reader.key), self.settings.max_uncut_size // 4)
        notes.engine, notes.engine_note = engine.name, "" if engine.fast else engine.why_not_fast
        for batch in batches:
            described = describe_records(batch, notes)
            encoded, sequences = self._encode_batch(batch, described)
            for (used, texts, ids), owners in encoded.passes:
                spot_check(check_of(used), texts, ids, batch, reader, owners)
                notes.reference_documents += len({owners[n] for n in ids.by_reference})
            sizes = {n: max(len(w.text) for w in parts) for n, parts in encoded.written.items()}
            for number in sample.of(sizes):
                if mistake := encoder.find_mistake(encoded, number):
                    raise mistake_at(reader, batch, number, mistake)
                notes.checked_conversations += 1

            batch = reject_conversations(reader, batch, encoded.problems)
            kept = [number for number in range(len(described)) if number not in encoded.problems]
            by_name = {
                name: Ragged.of_arrays([sequences[number].get(name, NO_IDS) for number in kept])
                for name in SEQUENCES
            }
            notes.count(encoded.counts)
            notes.unknown_tokens += sum(
                self.tokenizer.count_unknown(s.values) for s in by_name.values()
            )
            longest = np.array([described[number].get(LONGEST, 0) for number in kept], np.int64)
            columns = as_columns([described[n] for n in kept]) | {LONGEST: arrow_column(longest)}
            yield EncodedBatch.of_sequences(batch, by_name, self.dtype, **columns)
        notes.checked_bytes = check_of(engine).checked_bytes

    def filters(self, some_are_empty: bool) -> Sequence[Filter]:
        return self.length_limits


def check_one_kind(run: CorpusRun, old_kind: str | None, by_form: bool) -> None:
    """A trainer takes one kind. With `by_form`, plain strings and messages are two."""
    places = {old_kind: "the dataset"} if old_kind else {}
    for done in (done for file_set in run.file_sets for done in file_set.units):
        for kind, (file, record) in done.encoded.notes.firsts.items():
            place = f"{escaped(done.unit.file_names[file])}, record {done.lines_before + record}"
            places.setdefault(kind if by_form else kind.removesuffix(TEXT_FORM), place)
    if len(places) > 1:
        (first, there), (second, here), *_ = places.items()
        raise DataError(
            f"{here}: it is one of {second}, and {there} is one of {first}. No trainer takes both. "
            "Make a dataset of each, as with --where, or give the record the fields that it lacks."
        )


def warn_of_strings(counts: Mapping[str, int], records: int) -> list[str]:
    if 2 * (count := counts.get(LEADING_SPACE, 0)) <= records:
        return []
    return [
        f"In {count:,} of the {records:,} records an answer starts with a space, as text does "
        "that goes on from its prompt. They were read as chats. For a base model, pass "
        "--plain-strings."
    ]
