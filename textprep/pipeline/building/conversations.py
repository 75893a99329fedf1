"""The work of `build --chat` on one unit: conversations in, blocks of ids and masks out."""

import random
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from textprep.arrays import arrow_column, narrowest_dtype, offsets_of
from textprep.cache.blocks import MASK
from textprep.config.jobs import BuildJob
from textprep.config.sections import Reading, Tokenizing
from textprep.curation.plan import Curation
from textprep.errors import TextprepError
from textprep.execution import warm
from textprep.execution.workspace import Workspace
from textprep.hashing import key_of
from textprep.pipeline.tokenizing import BlockWriter, Tokenize, spot_check, table_of
from textprep.pipeline.unit_task import process_unit
from textprep.pipeline.unit_work import EncodingNotes, Made
from textprep.selection.corpus_blocks import TRAINED
from textprep.sources.documents import Batch
from textprep.sources.problems import BadRecord
from textprep.sources.unit_reader import UnitReader
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.huggingface import HuggingFaceTokenizer
from textprep.tokenization.spot_check import SpotCheck

if TYPE_CHECKING:
    from textprep.chat.checking import ChatCheck
    from textprep.chat.encoding import EncodedChats

VERSION = 2  # raise it when the same conversations would give other blocks or notes
RENDERING_RATE = 20e6


class Chat:
    """What the driver settles before any conversation is read."""

    def __init__(self, job: BuildJob, tokenizer: Tokenizer) -> None:
        # Imported here, so that a plain build does not load Jinja.
        from textprep.chat.advice import template_warnings
        from textprep.chat.rule import chat_rule, chat_tokenizer

        self.tokenizer = chat_tokenizer(job, tokenizer)
        self.rule = chat_rule(job, self.tokenizer)
        self.warnings = template_warnings(self.rule, self.tokenizer)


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
        encoder, seed = check.encoder.encoder, f"{reader.key} {reader.tally.records}"
        of_engine, draw = SpotCheck(encoder, seed), random.Random(seed)
        sample = Sample(draw, most_characters=self.settings.max_uncut_size // 4)
        notes = EncodingNotes(encoder.name, "" if encoder.fast else encoder.why_not_fast)
        writer = BlockWriter(self.cache, narrowest_dtype(self.tokenizer.vocab_size - 1))
        for batch in batches:
            assert batch.conversations and batch.identities
            chats = check.encoder.encode(batch.conversations, batch.identities)
            for number, problem in sorted(chats.problems.items()):
                reader.reject(*batch.place(number), BadRecord(str(problem), problem.fix))
                reader.tally.text_bytes -= len(batch.texts[number])

            spot_check(of_engine, chats.texts, chats.encoded, batch, reader)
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
        notes.checked_bytes = of_engine.checked_bytes
        return writer.write(notes)

    def _notes_on(self, chats: "EncodedChats", earlier: EncodingNotes) -> EncodingNotes:
        return EncodingNotes(
            earlier.engine,
            earlier.engine_note,
            reference_documents=len(chats.encoded.by_reference),
            unknown_tokens=self.tokenizer.count_unknown(chats.ids.values),
            truncated_documents=len(chats.cut_tokens),
            truncated_tokens=sum(chats.cut_tokens.values()),
            chat_counts=dict(chats.counts),
        )


def _add(writer: BlockWriter, batch: Batch, chats: "EncodedChats") -> None:
    trained = np.diff(offsets_of(chats.mask)[chats.ids.offsets])
    table = table_of(batch, chats.ids.lengths).append_column(TRAINED, arrow_column(trained))
    if chats.problems:
        table = table.take(np.setdiff1d(np.arange(len(table)), list(chats.problems)))
    writer.add(table, chats.ids.values, **{MASK: chats.mask})
