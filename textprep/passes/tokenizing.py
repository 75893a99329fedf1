"""The encoders of `build`: texts to ids, and conversations to ids with a loss mask."""

import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from textprep.arrays import Array, arrow_column, narrowest_dtype, offsets_of
from textprep.chat.messages import BadConversation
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
from textprep.selection.blocks import LONGEST, TRAINED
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
    from textprep.chat.encoding import EncodedChats
    from textprep.chat.rule import ChatRule
    from textprep.tokenizers.huggingface import HuggingFaceTokenizer

# Raise them when the same documents would give other blocks or notes.
VERSION, CHAT_VERSION = 4, 4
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
            spot_check(check, batch.texts, encoded, batch, reader)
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


def spot_check(
    check: SpotCheck,
    texts: list[bytes],
    encoded: EncodedTexts,
    batch: Batch,
    reader: UnitReader,
    owners: Sequence[int] = (),
) -> None:
    """`owners` has the document of each text, unless those are the batch's own."""
    if (wrong := check.find_mismatch(texts, encoded)) is not None:
        file, record = batch.place(owners[wrong] if owners else wrong)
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
        parts = (self._encode_batch(part)[0] for part in self._cut_up([batch]))
        return np.concatenate([chats.ids.lengths for chats in parts])

    def _cut_up(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        """Samples have far more text than their conversations."""
        from textprep.chat.samples import cut_batch

        for batch in batches:
            if self.rule.loss != "each":
                yield batch
                continue
            yield from map(batch.take, cut_batch(batch.conversations or []))

    def _encode_batch(
        self, batch: Batch, check: Callable[["EncodedChats", Sequence[int]], None] | None = None
    ) -> tuple["EncodedChats", Array]:
        """With each one's longest sample. `check` gets the samples, and whose they are."""
        from textprep.chat.samples import join_samples, make_samples

        assert batch.conversations and batch.identities
        encoder, count = self._load_checked_encoder().encoder, len(batch.texts)
        if self.rule.loss != "each":
            chats = encoder.encode(batch.conversations, batch.identities)
            if check:
                check(chats, range(count))
            return chats, chats.ids.lengths
        samples = make_samples(batch.conversations)
        identities = [sample.identity for sample in samples.conversations]
        chats = encoder.encode(samples.conversations, identities)
        if check:
            check(chats, samples.owners)
        return join_samples(samples, chats, count, self.rule.truncate_to)

    def encode(
        self, reader: UnitReader, batches: Iterator[Batch], notes: EncodingNotes
    ) -> Iterator[EncodedBatch]:
        from textprep.chat.checking import Sample

        checker = self._load_checked_encoder()
        engine = checker.encoder.usual.encoder
        check_of, draw = cache(partial(SpotCheck, seed=reader.key)), random.Random(reader.key)
        sample = Sample(draw, most_characters=self.settings.max_uncut_size // 4)
        notes.engine, notes.engine_note = engine.name, "" if engine.fast else engine.why_not_fast

        def check(batch: Batch, chats: "EncodedChats", owners: Sequence[int]) -> None:
            for used, texts, encoded in chats.passes:
                spot_check(check_of(used), texts, encoded, batch, reader, owners)
            for number in sample.of({n: len(masked.text) for n, masked in chats.masked.items()}):
                if mistake := checker.find_mistake(chats, number, draw):
                    raise mistake_at(reader, batch, owners[number], mistake)
                notes.checked_conversations += 1
            by_reference = {owners[n] for run in chats.passes for n in run.encoded.by_reference}
            notes.reference_documents += len(by_reference)

        for batch in self._cut_up(batches):
            chats, longest = self._encode_batch(batch, partial(check, batch))
            kept = reject_conversations(reader, batch, chats.problems)
            notes.unknown_tokens += self.tokenizer.count_unknown(chats.ids.values)
            notes.truncated_documents += len(chats.cut_tokens)
            notes.truncated_tokens += sum(chats.cut_tokens.values())
            for counts in chats.counts.values():
                notes.count(counts)

            # A rejected conversation has no ids.
            trained = np.diff(offsets_of(chats.mask & 1)[chats.ids.offsets])
            lengths, trained, longest = (
                np.delete(column, list(chats.problems))
                for column in (chats.ids.lengths, trained, longest)
            )
            columns = {IDS: chats.ids.values.astype(self.dtype, copy=False), MASK: chats.mask}
            more = {TRAINED: arrow_column(trained), LONGEST: arrow_column(longest)}
            yield EncodedBatch.of(kept, lengths, columns, **more)
        notes.checked_bytes = check_of(engine).checked_bytes


def reject_conversations(
    reader: UnitReader, batch: Batch, problems: Mapping[int, BadConversation]
) -> Batch:
    records = {number: BadRecord(str(bad), bad.fix) for number, bad in sorted(problems.items())}
    return reject_documents(reader, batch, records)


def mistake_at(reader: UnitReader, batch: Batch, number: int, mistake: str) -> TextprepError:
    file, record = batch.place(number)
    return TextprepError(f"{reader.files[file].place(record)}: {mistake}. Nothing was committed.")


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
