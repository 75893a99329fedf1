"""The encoders of `build`: texts to ids, and conversations to ids with a loss mask."""

import random
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from textprep.arrays import Array, arrow_column, narrowest_dtype, offsets_of
from textprep.config.sections import TokenizerSettings
from textprep.engine import warm
from textprep.engine.cache import IDS, MASK
from textprep.errors import DataError, TextprepError
from textprep.hashing import key_of
from textprep.passes.encoder import EncodedBatch, Encoder, EncodingNotes, reject_documents
from textprep.passes.run import CorpusRun
from textprep.passes.unit_task import process_unit
from textprep.readers.documents import Batch
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.selection.blocks import TRAINED
from textprep.selection.filters import Filter, NothingTrained, NoTokens
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.encoder import (
    FAST_ENGINES,
    GIGATOKEN_RATE,
    EncodedTexts,
    GuardedEngine,
    SpotCheck,
)

if TYPE_CHECKING:
    from textprep.chat.checking import ChatCheck
    from textprep.chat.rule import ChatRule
    from textprep.tokenizers.huggingface import HuggingFaceTokenizer

# Raise them when the same documents would give other blocks or notes.
VERSION, CHAT_VERSION = 4, 3
RENDERING_RATE = 20e6
# Of unknown tokens, T5 gives 0.1% on web pages and a few percent on code, as its model will
# always see them. Above a tenth, the tokenizer was made for other text.
NOTABLE_SHARE, MOST_SHARE = 0.001, 0.1


class TextEncoder(Encoder):
    counts_tokens = True

    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: TokenizerSettings,
        length_limits: Sequence[Filter] = (),
    ) -> None:
        self.tokenizer, self.settings, self.length_limits = tokenizer, settings, length_limits
        self.dtype = narrowest_dtype(tokenizer.vocab_size - 1)
        release = tokenizer.reference_release
        self.identity = "text", VERSION, tokenizer.fingerprint, release, settings.special_tokens
        self.limits = [settings.max_uncut_size]

    def load_engine(self) -> GuardedEngine:
        """A worker keeps it between tasks: a warm one is twice as fast."""
        tokenizer, settings = self.tokenizer, self.settings
        key = tokenizer.fingerprint, settings.special_tokens, settings.engine, *self.limits
        return warm.kept_for(process_unit, key, lambda: GuardedEngine(tokenizer, settings))

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        engine = self.load_engine()
        check = SpotCheck(engine, seed=reader.key)
        notes.engine, notes.engine_note = engine.name, "" if engine.fast else engine.why_not_fast
        for batch in batches:
            batch, encoded = _encode_texts(engine, batch, reader)
            _spot_check(check, batch.texts, encoded, batch, reader)
            ids = encoded.ids
            notes.reference_documents += len(encoded.by_reference)
            notes.empty_documents += int(np.count_nonzero(ids.lengths == 0))
            notes.unknown_tokens += self.tokenizer.count_unknown(ids.values)
            yield EncodedBatch.of(
                batch, ids.lengths, {IDS: ids.values.astype(self.dtype, copy=False)}
            )
        notes.checked_bytes = check.checked_bytes

    def measure_lengths(self, batch: Batch) -> Array:
        texts = list(batch.texts)
        while True:
            try:
                return self.load_engine().encode(texts).ids.lengths
            except CannotEncode as first:  # `encode` rejects them, if they get that far
                for refused in (first, *first.later):
                    texts[refused.document] = b""

    def accepts(self, notes: EncodingNotes) -> bool:
        # Whoever asks for the reference has stopped trusting what the fast engine made.
        return not (self.settings.engine == "reference" and notes.engine in FAST_ENGINES)

    def bytes_per_second(self, runs_here: bool) -> float:
        # Only an engine knows its rate. Making one is free if this process will use it.
        if runs_here:
            return self.load_engine().bytes_per_second
        return GIGATOKEN_RATE if self.settings.engine == "auto" else self.tokenizer.reference_rate

    def filters(self, some_are_empty: bool) -> Sequence[Filter]:
        return [*([NoTokens()] if some_are_empty else []), *self.length_limits]


def _encode_texts(
    engine: GuardedEngine, batch: Batch, reader: UnitReader
) -> tuple[Batch, EncodedTexts]:
    """Also returns the batch, without the documents that the tokenizer refuses."""
    while True:
        try:
            return batch, engine.encode(batch.texts)
        except CannotEncode as first:
            refusals = [first, *first.later]
            problems = {found.document: BadRecord(found.cause, found.fix) for found in refusals}
            batch = reject_documents(reader, batch, problems)


def _spot_check(
    check: SpotCheck, texts: list[bytes], encoded: EncodedTexts, batch: Batch, reader: UnitReader
) -> None:
    if (wrong := check.find_mismatch(texts, encoded)) is not None:
        file, record = batch.place(wrong)
        raise TextprepError(
            f"{reader.files[file].place(record)}: {check.encoder.name} and "
            f"{check.encoder.tokenizer.reference_name} give different ids, so nothing was "
            "committed. Run again with --engine reference."
        )


class ChatEncoder(TextEncoder):
    tokenizer: "HuggingFaceTokenizer"

    def __init__(
        self,
        tokenizer: Tokenizer,
        settings: TokenizerSettings,
        length_limits: Sequence[Filter],
        rule: "ChatRule",
    ) -> None:
        super().__init__(tokenizer, settings, [NothingTrained(), *length_limits])
        self.rule, self.identity = rule, (self.identity, "chat", CHAT_VERSION, rule)

    def bytes_per_second(self, runs_here: bool) -> float:
        return 1 / (1 / RENDERING_RATE + 1 / super().bytes_per_second(runs_here))

    def _load_checked_encoder(self) -> "ChatCheck":
        # Imported here, so that an unchanged refresh loads neither Numba nor transformers.
        from textprep.chat.checking import ChatCheck
        from textprep.chat.encoding import ConversationEncoder

        def make() -> ChatCheck:
            return ChatCheck(ConversationEncoder(self.tokenizer, self.settings, self.rule))

        key = key_of(self.tokenizer.fingerprint, self.settings.model_dump(), self.rule)
        return warm.kept_for(process_unit, key, make, place="chat")

    def measure_lengths(self, batch: Batch) -> Array:
        assert batch.conversations and batch.identities
        encoder = self._load_checked_encoder().encoder
        return encoder.encode(batch.conversations, batch.identities).ids.lengths

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        from textprep.chat.checking import Sample

        check = self._load_checked_encoder()
        engine = check.encoder.usual.encoder
        check_of, draw = cache(partial(SpotCheck, seed=reader.key)), random.Random(reader.key)
        sample = Sample(draw, most_characters=self.settings.max_uncut_size // 4)
        notes.engine, notes.engine_note = engine.name, "" if engine.fast else engine.why_not_fast
        for batch in batches:
            assert batch.conversations and batch.identities
            chats = check.encoder.encode(batch.conversations, batch.identities)
            problems = {
                n: BadRecord(str(bad), bad.fix) for n, bad in sorted(chats.problems.items())
            }
            kept = reject_documents(reader, batch, problems)

            for used, texts, encoded in chats.passes:
                _spot_check(check_of(used), texts, encoded, batch, reader)
            for number in sample.of(chats):
                if mistake := check.find_mistake(chats, number, draw):
                    file, record = batch.place(number)
                    place = reader.files[file].place(record)
                    raise TextprepError(f"{place}: {mistake}. Nothing was committed.")
                notes.checked_conversations += 1

            by_reference = {n for run in chats.passes for n in run.encoded.by_reference}
            notes.reference_documents += len(by_reference)
            notes.unknown_tokens += self.tokenizer.count_unknown(chats.ids.values)
            notes.truncated_documents += len(chats.cut_tokens)
            notes.truncated_tokens += sum(chats.cut_tokens.values())
            for counts in chats.counts.values():
                notes.count(counts)

            # A rejected conversation has no ids.
            lengths = np.delete(chats.ids.lengths, list(problems))
            trained = np.delete(np.diff(offsets_of(chats.mask)[chats.ids.offsets]), list(problems))
            columns = {IDS: chats.ids.values.astype(self.dtype, copy=False), MASK: chats.mask}
            yield EncodedBatch.of(kept, lengths, columns, **{TRAINED: arrow_column(trained)})
        notes.checked_bytes = check_of(engine).checked_bytes


def count_unknown_tokens(run: CorpusRun, tokenizer: Tokenizer) -> int:
    """Refuses many. Each split or source is judged alone, lest much prose hide a little code."""
    # A word tokenizer has an unknown token only if the user asked for one.
    is_accepted = run.corpus.job.unknown_token is not None or tokenizer.kind == "word"
    notable, total = [], 0
    for file_set in run.file_sets:
        total += (count := file_set.unknown_tokens)
        if is_accepted or count <= NOTABLE_SHARE * file_set.tokens:
            continue
        notable.append(f"{count / file_set.tokens:.2%} of the ids of {file_set.name}")
        if count > MOST_SHARE * file_set.tokens:
            token = tokenizer.name_of(tokenizer.unknown_id or 0)
            raise DataError(
                f"{notable[-1]} are the unknown token, so much of its text would be lost. Choose "
                "a --tokenizer that covers this text, such as a byte-level one, or accept the "
                f"loss with --unknown-token {token!r}."
            )
    if notable:
        run.ctx.warnings.append(
            f"{' and '.join(notable)} are the unknown token, which the model gets for text that "
            "its vocabulary lacks. A byte-level --tokenizer can spell any text."
        )
    return total
