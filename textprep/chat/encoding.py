"""A batch of conversations to ids and masks."""

from bisect import bisect_left
from collections import Counter
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.chat.conversations import Conversation
from textprep.chat.masks import masks_of, spellings_of
from textprep.chat.messages import BadConversation
from textprep.chat.offsets import OffsetEncoder
from textprep.chat.omissions import EMPTY_ANSWER, TYPED, has_empty_answer, omissions
from textprep.chat.rule import ChatRule
from textprep.chat.typed_tokens import TypedTokens
from textprep.chat.writing import Writers, Written
from textprep.config.quantities import format_size
from textprep.config.sections import Tokenizing
from textprep.tokenization.base import CannotEncode
from textprep.tokenization.encoder import Encoded, Encoder
from textprep.tokenization.huggingface import HuggingFaceTokenizer


class Masked(NamedTuple):
    ids: Array
    mask: Array


NOTHING = Masked(np.empty(0, np.uint32), np.empty(0, np.uint8))


class EncodedChats(NamedTuple):
    """A conversation that has a problem has no tokens."""

    ids: Ragged
    mask: Array
    problems: dict[int, BadConversation]
    cut_tokens: dict[int, int]  # for each conversation that was truncated
    counts: Counter[str]
    # For the checks: what went through the usual encoder, and what that gave.
    written: dict[int, Written]
    texts: list[bytes]
    encoded: Encoded


class ChatEncoder:
    def __init__(self, tokenizer: HuggingFaceTokenizer, settings: Tokenizing, rule: ChatRule):
        self.tokenizer, self.rule, self.max_uncut_size = tokenizer, rule, settings.max_uncut_size
        self.writers = Writers(rule)
        self.encoder = Encoder(tokenizer, settings.model_copy(update={"special_tokens": "parse"}))
        self.spellings = spellings_of(tokenizer)
        stay_text = tokenizer.special_tokens if settings.special_tokens == "text" else ()
        self.typed = TypedTokens(stay_text)

    def encode(self, conversations: list[Conversation], identities: list[bytes]) -> EncodedChats:
        written: dict[int, Written] = {}
        apart: dict[int, Masked] = {}  # those that are encoded one by one
        problems, counts = dict[int, BadConversation](), Counter[str]()
        for number, (conversation, identity) in enumerate(
            zip(conversations, identities, strict=True)
        ):
            try:
                if token := self.typed.first_in(conversation, identity):
                    apart[number] = self._with_typed_tokens(conversation)
                    counts[TYPED + token] += 1
                else:
                    written[number] = self.writers.of(conversation).write(conversation)
            except BadConversation as problem:
                problems[number] = problem
            if conversation.tools or not conversation.is_plain:
                counts.update(omissions(conversation, self.writers.of(conversation).habits))
            if b'"content":""' in identity and has_empty_answer(conversation):  # the first is quick
                counts[EMPTY_ANSWER] += 1

        texts, encoded = self._encode_texts(written, len(conversations), problems)
        spans = [written[n].spans if n in written else [] for n in range(len(texts))]
        mask, unspelled = masks_of(encoded.ids, texts, spans, self.spellings)
        for number in unspelled:
            try:
                apart[number] = self._by_offsets(self._offsets, *written[number][1:])
            except BadConversation as problem:
                apart[number], problems[number] = NOTHING, problem

        ids, mask = _with_replaced(encoded.ids, mask, apart)
        shortened = self._truncated(conversations, ids)
        cut_tokens = {n: len(ids.at(n)) - len(own.ids) for n, own in shortened.items()}
        ids, mask = _with_replaced(ids, mask, shortened)
        return EncodedChats(ids, mask, problems, cut_tokens, counts, written, texts, encoded)

    def encode_one(self, conversation: Conversation) -> Masked:
        if self.typed.first_in(conversation, conversation.identity):
            return self._with_typed_tokens(conversation)
        _, text, spans = self.writers.of(conversation).write(conversation)
        texts = [text.encode()]
        ids = self.encoder.encode(texts).ids
        mask, unspelled = masks_of(ids, texts, [spans], self.spellings)
        return (
            self._by_offsets(self._offsets, text, spans) if unspelled else Masked(ids.values, mask)
        )

    def _encode_texts(
        self, written: dict[int, Written], count: int, problems: dict[int, BadConversation]
    ) -> tuple[list[bytes], Encoded]:
        """One that the tokenizer refuses moves from `written` to `problems`."""
        texts = [written[n].text.encode() if n in written else b"" for n in range(count)]
        while True:
            try:
                return texts, self.encoder.encode(texts)
            except CannotEncode as refusal:
                problems[refusal.document] = BadConversation(refusal.cause, refusal.fix)
                texts[refusal.document] = b""
                del written[refusal.document]

    def _with_typed_tokens(self, conversation: Conversation) -> Masked:
        hidden = self.typed.hidden(conversation)
        _, text, spans = self.writers.of(hidden).write(hidden._replace(is_plain=False))
        return self._by_offsets(self._offsets_with_stand_ins, *self.typed.swapped(text, spans))

    def _by_offsets(
        self, encoder: OffsetEncoder, text: str, spans: list[tuple[int, int]]
    ) -> Masked:
        if (size := len(text.encode())) > self.max_uncut_size:
            raise BadConversation(
                f"the reference would have to take all {format_size(size)} of it at once",
                "Raise --max-uncut-size; the reference needs up to 330 times that in memory.",
            )
        return Masked(*encoder.encode(text, spans))

    @cached_property
    def _offsets(self) -> OffsetEncoder:
        return OffsetEncoder(self.tokenizer, ())

    @cached_property
    def _offsets_with_stand_ins(self) -> OffsetEncoder:
        return OffsetEncoder(self.tokenizer, self.typed.tokens)

    def _truncated(self, conversations: list[Conversation], ids: Ragged) -> dict[int, Masked]:
        """One of which not even the first answer fits stays whole, and is dropped later."""
        if (limit := self.rule.truncate_to) is None:
            return {}
        too_long = np.flatnonzero(ids.lengths > limit).tolist()
        starts = {
            n: self._longest_start(conversations[n], ids.at(n)[: limit + 1]) for n in too_long
        }
        return {number: start for number, start in starts.items() if start}

    def _longest_start(self, conversation: Conversation, overflowing: Array) -> Masked | None:
        """A start is rendered anew, since a template may write the last turn in its own way.

        That can make it longer than a later one, as where only the last turn keeps its reasoning.
        So the search is for the first start that overflows just as the whole does, and then back.
        """
        tried: dict[int, Masked | None] = {}

        def start_through(answer: int) -> Masked | None:
            if answer not in tried:
                tried[answer] = None
                with suppress(BadConversation):  # the template may not let it end there
                    tried[answer] = self.encode_one(conversation.first(answer + 1))
            return tried[answer]

        def overflows_alike(answer: int) -> bool:
            start = start_through(answer)
            return start is not None and np.array_equal(start.ids[: len(overflowing)], overflowing)

        answers = [n for n in conversation.answers if n + 1 < len(conversation.messages)]
        for answer in reversed(answers[: bisect_left(answers, True, key=overflows_alike)]):
            if (start := start_through(answer)) and len(start.ids) < len(overflowing):
                return start
        return None


def _with_replaced(ids: Ragged, mask: Array, others: dict[int, Masked]) -> tuple[Ragged, Array]:
    if not others:
        return ids, mask
    each_ids, each_mask = ids.to_arrays(), Ragged(mask, ids.offsets).to_arrays()
    for number, other in others.items():
        each_ids[number], each_mask[number] = other
    return Ragged.of_arrays(each_ids), np.concatenate(each_mask)
