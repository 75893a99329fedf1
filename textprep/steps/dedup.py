"""`dedup` and `near_dedup`: drop each document that is a copy of an earlier one.

The searches are in `selection/copies.py` and `near_dedup/`. That package loads Numba, which an
unchanged refresh does without, so it is imported late.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from textprep.arrays import Array, Ragged
from textprep.dataset.hashes import SIGNATURE
from textprep.engine.context import Context
from textprep.errors import UsageError
from textprep.readers.documents import ABSENT, Batch
from textprep.readers.unit_reader import StepNotes
from textprep.selection.blocks import BlockDocuments, CorpusBlock
from textprep.selection.copies import Duplicate
from textprep.selection.draws import scrambled
from textprep.selection.filters import Filter, filter_blocks
from textprep.selection.measures import AnyMeasure, Copies
from textprep.selection.old_documents import OldHashes, Search, search_after
from textprep.steps.base import (
    CorpusStep,
    Review,
    Step,
    StepResult,
    StepSettings,
    Surroundings,
    Texts,
    hash_documents,
    values_of,
)
from textprep.steps.conversations import parts_to_compare

# Raise it when the same text would get another signature. Datasets keep theirs in `hashes/`, and
# `--append` compares them with new ones, so that needs a migration too.
SIGNATURE_VERSION = 2
NEAR_COPIES = "near-copies"  # a block's finding
TITLE = "Dropping copies"
# Signing drops punctuation, but 2x + 6 is not 2x - 6. Hyphens and Markdown's stars may go.
OPERATOR = re.compile(rb"[-+*/=<>^](?:(?<=[+=<>^])|(?= ?\d)|(?<=\d.)|(?<=\w .)(?= ))")
SHORT_ANSWER_BYTES, END_BYTES = 100, 150


class GroupedStep(CorpusStep):
    """With `dedup_within`, it mixes each document's group into all that it compares."""

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        self.within = within = settings.dedup_within
        if within in ("_record", around.job.main_field):
            raise UsageError(f"--dedup-within cannot be {within!r}. Name a field, or _file.")
        self.reads_fields = [within] if within else []
        self.recorded = {"dedup_within": within} if within else {}

    @property
    def reads_places(self) -> bool:
        return self.within == "_file"

    def hash_groups(self, batch: Batch) -> tuple[Array | None, StepNotes]:
        """Two numbers for each document. Those that lack the field, or have null, are one group."""
        if not self.within:
            return None, {}
        values = values_of(batch, self.within)
        # As text, since 2024 in a folder's name or a CSV file is the 2024 of a JSON file.
        names = [b"" if v is None or v is ABSENT else b"=%a" % str(v) for v in values]
        groups = np.fromiter(map(xxh3_128_digest, names), "S16", len(names)).view("<u8")
        has_field = any(value is not ABSENT for value in values)
        return groups.reshape(-1, 2), {f"has {self.within}": [str(has_field)]}

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        if review.notes.get(f"has {self.within}") == ["False"]:
            records = f"the source {review.source!r}" if review.source else "the input"
            raise UsageError(
                f"--dedup-within names the field {self.within!r}, which no record of {records} "
                "has. Correct it, or leave it out."
            )
        return []


def _hash_in_groups(batch: Batch, groups: Array | None) -> dict[str, Array]:
    hashes = hash_documents(batch)
    if groups is None:
        return hashes
    return {half: hashes[half] ^ groups[:, number] for number, half in enumerate(hashes)}


class Dedup(GroupedStep):
    usual_reason = "duplicate"
    takes_appends = finds_copies = in_kernels = True
    bytes_per_second = 5e9

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        self.identity, self.recorded = ("hashes", self.within), {"dedup": True} | self.recorded

    def check(self, steps: Sequence[Step]) -> None:
        # Every block has the hashes of its texts, as the last edit has left them.
        is_edited_later = any(step.edits for step in steps[steps.index(self) :])
        self.measures = self.finds_copies and (is_edited_later or bool(self.within))

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        groups, notes = self.hash_groups(batch)
        return batch, StepResult(texts, _hash_in_groups(batch, groups), notes)

    def filters(self) -> Sequence[Filter]:
        return [Duplicate(reason=self.reason, step=self.slot)]

    def judge(
        self, ctx: Context, blocks: Sequence[CorpusBlock], old: OldHashes
    ) -> Sequence[CorpusBlock]:
        if not self.finds_copies:  # the next step does
            return blocks
        return filter_blocks(ctx, TITLE, search_after(ctx, old, blocks, Search()), self.filters())


class NearDedup(GroupedStep):
    """No threshold is part of its identity, so a new one signs nothing."""

    usual_reason, usual_field = "near_duplicate", "copies"
    takes_appends = finds_copies = in_kernels = is_late = True
    bytes_per_second = 150e6

    def __init__(self, settings: StepSettings, around: Surroundings) -> None:
        super().__init__(settings, around)
        self.threshold, self.warm_up = settings.near_threshold, _warm_up
        self.identity = SIGNATURE, SIGNATURE_VERSION, unicodedata.unidata_version, self.within
        self.recorded = {"near_dedup": True, "near_threshold": self.threshold} | self.recorded
        self.has_chat = getattr(around.job, "has_chat", False)
        # An exact copy is a near one too, so this search serves a `dedup` just before it.
        self.exact: Dedup | None = None
        for step in around.earlier[-1:]:
            if isinstance(step, Dedup) and step.within == self.within:
                self.exact, step.finds_copies = step, False

    @property
    def field(self) -> AnyMeasure:
        return Copies(self.found_slot)

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        from textprep.steps.near_dedup.signatures import PLACES, as_column, signatures_of

        signed = _sign_conversations(batch) if batch.conversations else signatures_of(texts.joined)
        groups, notes = self.hash_groups(batch)
        if groups is not None:  # each has its own mask, so two groups agree only by chance
            masks = scrambled(groups[:, :1] + np.arange(PLACES // 8, dtype=np.uint64))
            signed = signed ^ masks.astype("<u8").view(np.uint8)
        measures = _hash_in_groups(batch, groups) | {SIGNATURE: as_column(signed)}
        return batch, StepResult(texts, measures, notes)

    def filters(self) -> Sequence[Filter]:
        near = NearCopy(reason=self.reason, step=self.slot, threshold=self.threshold)
        if not (exact := self.exact):
            return [near]
        return [EqualCopy(reason=exact.reason, step=exact.slot, threshold=self.threshold), near]

    def judge(
        self, ctx: Context, blocks: Sequence[CorpusBlock], old: OldHashes
    ) -> Sequence[CorpusBlock]:
        from textprep.steps.near_dedup.search import NearSearch
        from textprep.steps.near_dedup.signatures import Banding

        if old.files and self.has_chat:
            # The stored signatures may be of whole conversations, which no copy's would match.
            reason = self.exact.reason if self.exact else self.name or Dedup.usual_reason
            blocks = search_after(ctx, old, blocks, Search())
            blocks = filter_blocks(ctx, TITLE, blocks, [Duplicate(reason=reason, step=self.slot)])
        search = NearSearch(Banding.at(self.threshold), NEAR_COPIES)
        return filter_blocks(ctx, TITLE, search_after(ctx, old, blocks, search), self.filters())


class NearCopy(Filter, frozen=True, kw_only=True):
    threshold: float

    def drops(self, documents: BlockDocuments) -> Array:
        is_copy = np.zeros(len(documents.table), np.bool_)
        if copies := documents.finding(NEAR_COPIES):
            is_copy[copies["document"].to_numpy()] = self.among(copies["is_equal"].to_numpy())
        return is_copy

    def among(self, is_equal: Array) -> Array | bool:
        return True

    def details(self, documents: BlockDocuments, numbers: Array) -> dict[str, Any]:
        copies = documents.finding(NEAR_COPIES)
        assert copies is not None
        rows = copies.take(copies["document"].to_numpy().searchsorted(numbers))
        columns = {"value": "similarity", "duplicate_file": "file", "duplicate_record": "record"}
        return {column: rows[name] for column, name in columns.items()}


class EqualCopy(NearCopy, frozen=True, kw_only=True):
    """For `dedup` just before `near_dedup`. `Duplicate` could name an original that goes too."""

    def among(self, is_equal: Array) -> Array:
        return is_equal


def _warm_up() -> None:
    from textprep.steps.near_dedup.signatures import Banding, as_column, as_rows, signatures_of
    from textprep.steps.near_dedup.survivors import first_with_key, least_joined

    signed = as_column(signatures_of(Ragged.of_bytes([b"The mill stood."])))
    firsts = first_with_key(Banding.at(0.8).keys(as_rows(pa.chunked_array([signed])))[0])
    least_joined(len(firsts), firsts, firsts)


def _sign_conversations(batch: Batch) -> Array:
    """After XOR, two signatures agree in a place only if those of both sides do."""
    from textprep.steps.near_dedup.signatures import signatures_of

    def sign(texts: list[bytes]) -> Array:
        spelled = [OPERATOR.sub(lambda found: b" op%d " % found[0][0], text) for text in texts]
        return signatures_of(Ragged.of_bytes(spelled))

    conversations = batch.conversations or []
    questions, answers, rejected = map(
        list, zip(*map(parts_to_compare, conversations), strict=True)
    )
    # One side is reversed, lest equal sides cancel.
    signatures: Array = sign(questions) ^ sign(answers)[:, ::-1]
    if conversations[0].sides:  # a pair is no copy of its opposite, nor a good answer of a bad one
        signatures ^= np.roll(sign(rejected), 2, axis=1)
        signatures[[chat.sides.label is False for chat in conversations]] ^= 1
        signatures[list(map(_prefers_the_lesser, answers, rejected))] ^= 2
    # Many questions about one long passage get a "Yes". They stand at its start or its end.
    are_short = np.flatnonzero([len(text) < SHORT_ANSWER_BYTES for text in answers])
    if passages := [n for n in are_short.tolist() if len(questions[n]) > 2 * END_BYTES]:
        ends = [_ends_of(questions[number]) for number in passages]
        signatures[passages] ^= np.roll(sign(ends), 1, axis=1)
    return signatures


def _prefers_the_lesser(chosen: bytes, rejected: bytes) -> bool:
    """Of two sides that are near-copies of each other, by the words in which they differ."""
    first, second = Counter(chosen.split()), Counter(rejected.split())
    if (first - second).total() + (second - first).total() > first.total() // 2:
        return False
    return (sorted(first - second), chosen) < (sorted(second - first), rejected)


def _ends_of(text: bytes) -> bytes:
    return (text[:END_BYTES] + b" " + text[-END_BYTES:]).decode(errors="ignore").encode()
