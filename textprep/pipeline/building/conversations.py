"""The work of `build --chat` on one unit: conversations in, blocks of ids and masks out."""

import random
from collections import Counter
from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

import numpy as np

from textprep.arrays import arrow_column, narrowest_dtype, offsets_of
from textprep.config.jobs import BuildJob
from textprep.config.sections import Reading, Tokenizing
from textprep.engine import warm
from textprep.engine.cache.blocks import MASK
from textprep.engine.workspace import Workspace
from textprep.errors import TextprepError, UsageError
from textprep.hashing import key_of
from textprep.pipeline.tokenizer_choice import stored_settings
from textprep.pipeline.tokenizing import BlockWriter, Tokenize, spot_check, table_of
from textprep.pipeline.unit_task import process_unit
from textprep.pipeline.unit_work import EncodingNotes, Made
from textprep.readers.documents import Batch
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import UnitReader
from textprep.selection.corpus_blocks import TRAINED
from textprep.steps.plan import Curation
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.huggingface import HuggingFaceTokenizer
from textprep.tokenizers.spot_check import SpotCheck

if TYPE_CHECKING:
    from textprep.chat.checking import ChatCheck
    from textprep.chat.encoding import EncodedChats

VERSION = 3  # raise it when the same conversations would give other blocks or notes
RENDERING_RATE = 20e6


class Chat:
    """What the driver settles before any conversation is read."""

    def __init__(self, job: BuildJob, tokenizer: Tokenizer) -> None:
        # Imported here, so that a plain build does not load Jinja.
        from textprep.chat.endings import check_template
        from textprep.chat.rule import chat_rule, chat_tokenizer

        self.tokenizer = chat_tokenizer(job, tokenizer)
        self.rule = chat_rule(job, self.tokenizer)
        self.warnings = check_template(self.rule)
        if (stopping := self._stopping_tokenizer(job)) is not self.tokenizer:
            self.tokenizer, self.rule = stopping, chat_rule(job, stopping)

    def _stopping_tokenizer(self, job: BuildJob) -> HuggingFaceTokenizer:
        """With it a model can learn to stop. An append has to follow its dataset, though."""
        from textprep.chat.endings import NeverStops, stopping_settings

        stored = stored_settings(job)
        try:
            settings = stopping_settings(self.rule, self.tokenizer)
        except NeverStops as refusal:
            if stored is None:
                raise
            self.warnings.append(f"{refusal} That takes a new dataset.")
            return self.tokenizer
        if stored is not None and not settings.items() <= stored.items():
            self.warnings.append(
                "A model may not learn to stop from this dataset, whose tokenizer an append keeps. "
                "A build without --append corrects that."
            )
            return self.tokenizer
        if job.eos_token and job.has_only_chat and "eos_token" in settings:
            raise UsageError(
                f"The chat template ends a turn with {settings['eos_token']!r}, so generation "
                f"would not stop at --eos-token {job.eos_token!r}. Leave that out."
            )
        return self.tokenizer.with_settings(settings)


class TokenizeChat(Tokenize):
    tokenizer: HuggingFaceTokenizer

    def __init__(
        self,
        space: Workspace,
        reading: Reading,
        curation: Curation,
        chat: Chat,
        settings: Tokenizing,
    ) -> None:
        identity = "chat", VERSION, chat.rule
        super().__init__(space, reading, curation, chat.tokenizer, settings, *identity)
        self.rule = chat.rule

    def bytes_per_second(self, runs_here: bool) -> float:
        return 1 / (1 / RENDERING_RATE + 1 / super().bytes_per_second(runs_here))

    def _checked_encoder(self) -> "ChatCheck":
        # Imported here, so that an unchanged refresh loads neither Numba nor transformers.
        from textprep.chat.checking import ChatCheck
        from textprep.chat.encoding import ChatEncoder

        def make() -> ChatCheck:
            return ChatCheck(ChatEncoder(self.tokenizer, self.settings, self.rule))

        key = key_of(self.tokenizer.fingerprint, self.settings.model_dump(), self.rule)
        return warm.kept_for(process_unit, key, make, place="chat")

    def make(self, reader: UnitReader, batches: Iterator[Batch]) -> Made:
        from textprep.chat.checking import Sample

        check = self._checked_encoder()
        encoder, seed = check.encoder.usual.encoder, f"{reader.key} {reader.tally.records}"
        check_of, draw = cache(partial(SpotCheck, seed=seed)), random.Random(seed)
        sample = Sample(draw, most_characters=self.settings.max_uncut_size // 4)
        notes = EncodingNotes(encoder.name, "" if encoder.fast else encoder.why_not_fast)
        writer = BlockWriter(self.cache, narrowest_dtype(self.tokenizer.vocab_size - 1))
        for batch in batches:
            assert batch.conversations and batch.identities
            chats = check.encoder.encode(batch.conversations, batch.identities)
            for number, problem in sorted(chats.problems.items()):
                reader.reject(*batch.place(number), BadRecord(str(problem), problem.fix))
                reader.tally.text_bytes -= len(batch.texts[number])

            for engine, texts, encoded in chats.passes:
                spot_check(check_of(engine), texts, encoded, batch, reader)
            for number in sample.of(chats):
                if mistake := check.mistake(chats, number, draw):
                    file, record = batch.place(number)
                    place = reader.files[file].place(record)
                    raise TextprepError(f"{place}: {mistake}. Nothing was committed.")
                notes.checked_conversations += 1

            notes += self._notes_on(chats, notes)
            _add(writer, batch, chats)
            if writer.is_full:
                break
        notes.checked_bytes = check_of(encoder).checked_bytes
        return writer.write(notes)

    def _notes_on(self, chats: "EncodedChats", earlier: EncodingNotes) -> EncodingNotes:
        return EncodingNotes(
            earlier.engine,
            earlier.engine_note,
            reference_documents=len({n for run in chats.passes for n in run.encoded.by_reference}),
            unknown_tokens=self.tokenizer.count_unknown(chats.ids.values),
            truncated_documents=len(chats.cut_tokens),
            truncated_tokens=sum(chats.cut_tokens.values()),
            chat_counts=dict(sum(chats.counts.values(), Counter[str]())),
        )


def _add(writer: BlockWriter, batch: Batch, chats: "EncodedChats") -> None:
    trained = np.diff(offsets_of(chats.mask)[chats.ids.offsets])
    table = table_of(batch, chats.ids.lengths).append_column(TRAINED, arrow_column(trained))
    if chats.problems:
        table = table.take(np.setdiff1d(np.arange(len(table)), list(chats.problems)))
    writer.add(table, chats.ids.values, **{MASK: chats.mask})
