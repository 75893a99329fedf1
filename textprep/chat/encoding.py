"""A batch of conversations to ids and masks."""

from bisect import bisect_left
from collections import Counter, defaultdict
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged
from textprep.chat.conversations import Conversation
from textprep.chat.counts import EMPTY_ANSWER, LOST_REASONING, TYPED
from textprep.chat.masks import masks_of, spellings_of
from textprep.chat.messages import IN_PLACE_OF_CONTENT, BadConversation, content_of
from textprep.chat.offsets import OffsetEncoder
from textprep.chat.rule import ChatRule
from textprep.chat.training import Written, trained_answers
from textprep.chat.typed_tokens import TypedTokens
from textprep.chat.writing import Writers
from textprep.config.quantities import format_size
from textprep.config.sections import Tokenizing
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.encoder import Encoded, Encoder
from textprep.tokenizers.huggingface import HuggingFaceTokenizer


class Masked(NamedTuple):
    ids: Array
    mask: Array


NOTHING = Masked(np.empty(0, np.uint32), np.empty(0, np.uint8))


class Pass(NamedTuple):
    """For the checks: what went through an engine, and what that gave."""

    encoder: Encoder
    texts: list[bytes]
    encoded: Encoded


class EncodedChats(NamedTuple):
    """A conversation that has a problem has no tokens."""

    ids: Ragged
    mask: Array
    problems: dict[int, BadConversation]
    written: dict[int, Written]  # those without typed tokens, which transformers would parse
    passes: list[Pass]
    counts: dict[int, Counter[str]]  # of those that have anything to count
    cut_tokens: dict[int, int]  # for each conversation that was truncated


class MaskEncoder:
    """Texts and their spans to ids and masks."""

    def __init__(self, tokenizer: HuggingFaceTokenizer, settings: Tokenizing, special: str) -> None:
        self.tokenizer, self.parse_special = tokenizer, special == "parse"
        self.encoder = Encoder(tokenizer, settings.model_copy(update={"special_tokens": special}))
        self.spellings, self.max_uncut_size = spellings_of(tokenizer), settings.max_uncut_size

    def encode(
        self, written: dict[int, Written], count: int, problems: dict[int, BadConversation]
    ) -> tuple[Ragged, Array, Pass]:
        """One that the tokenizer refuses moves from `written` to `problems`."""
        texts = [written[n].text.encode() if n in written else b"" for n in range(count)]
        while True:
            try:
                encoded = self.encoder.encode(texts)
                break
            except CannotEncode as refusal:
                problems[refusal.document] = BadConversation(refusal.cause, refusal.fix)
                texts[refusal.document] = b""
                del written[refusal.document]

        spans = [written[n].spans if n in written else [] for n in range(count)]
        mask, unspelled = masks_of(encoded.ids, texts, spans, self.spellings)
        if any(conversation.barred for conversation in written.values()):
            barred = [written[n].barred if n in written else () for n in range(count)]
            mask &= ~masks_of(encoded.ids, texts, barred, self.spellings)[0]
        apart = {}
        for number in unspelled:
            try:
                apart[number] = self._by_offsets(written[number])
            except BadConversation as problem:
                apart[number], problems[number] = NOTHING, problem
        return *_with_replaced(encoded.ids, mask, apart), Pass(self.encoder, texts, encoded)

    def _by_offsets(self, written: Written) -> Masked:
        if (size := len(written.text.encode())) > self.max_uncut_size:
            raise BadConversation(
                f"the reference would have to take all {format_size(size)} of it at once",
                "Raise --max-uncut-size; the reference needs up to 330 times that in memory.",
            )
        ids, mask = self._offsets.encode(written.text, written.spans)
        if written.barred:
            mask &= ~self._offsets.encode(written.text, written.barred)[1]
        return Masked(ids, mask)

    @cached_property
    def _offsets(self) -> OffsetEncoder:
        return OffsetEncoder(self.tokenizer, self.parse_special)


class ChatEncoder:
    def __init__(self, tokenizer: HuggingFaceTokenizer, settings: Tokenizing, rule: ChatRule):
        self.tokenizer, self.settings, self.rule = tokenizer, settings, rule
        self.writers = Writers(rule)
        self.usual = MaskEncoder(tokenizer, settings, "parse")
        stay_text = tokenizer.special_tokens if settings.special_tokens == "text" else ()
        self.typed = TypedTokens(stay_text)

    def encode(self, conversations: list[Conversation], identities: list[bytes]) -> EncodedChats:
        chats = self._encode_whole(conversations, identities)
        if (limit := self.rule.truncate_to) is None:
            return chats
        starts = {}
        for number in np.flatnonzero(chats.ids.lengths > limit).tolist():
            whole = chats.ids.at(number)
            # One of which no trained answer fits stays whole, and is dropped later.
            if start := self._longest_start(conversations[number], whole[: limit + 1]):
                starts[number] = Masked(start.ids.values, start.mask)
                chats.cut_tokens[number] = len(whole) - len(start.mask)
                chats.counts[number] = start.counts.get(0, Counter())
        ids, mask = _with_replaced(chats.ids, chats.mask, starts)
        return chats._replace(ids=ids, mask=mask)

    def _encode_whole(
        self, conversations: list[Conversation], identities: list[bytes]
    ) -> EncodedChats:
        usual, typed = dict[int, Written](), dict[int, Written]()
        problems = dict[int, BadConversation]()
        counts = defaultdict[int, Counter[str]](Counter)
        for number, (given, identity) in enumerate(zip(conversations, identities, strict=True)):
            try:
                written, token = self._write(given, identity)
            except BadConversation as problem:
                problems[number] = problem
                continue
            (typed if token else usual)[number] = written
            if token:
                counts[number][TYPED + token] = 1
            if written.lost_reasoning:
                counts[number][LOST_REASONING] = len(written.lost_reasoning)
            if (b'"content":""' in identity or not self.rule.keeps_reasoning) and (
                _trains_empty_answer(written.conversation, self.rule.loss)
            ):
                counts[number][EMPTY_ANSWER] = 1

        ids, mask, first_pass = self.usual.encode(usual, len(conversations), problems)
        if not typed:
            return EncodedChats(ids, mask, problems, usual, [first_pass], counts, {})
        encoder, real_ids = self._with_stand_ins
        other_ids, other_mask, second_pass = encoder.encode(typed, len(conversations), problems)
        masks = Ragged(other_mask, other_ids.offsets)
        apart = {n: Masked(real_ids[other_ids.at(n)], masks.at(n)) for n in typed}
        ids, mask = _with_replaced(ids, mask, apart)
        return EncodedChats(ids, mask, problems, usual, [first_pass, second_pass], counts, {})

    def _write(self, given: Conversation, identity: bytes) -> tuple[Written, str | None]:
        """If it has a typed token, that is returned too, and the text has stand-ins."""
        writer = self.writers.of(given)
        conversation = writer.fit(given)
        if conversation is not given:  # JSON that was parsed may have had a token in escapes
            try:
                identity = conversation.identity
            except UnicodeEncodeError:
                raise BadConversation("a tool call's arguments have a lone surrogate") from None
        if self.typed.may_be_in(conversation, identity):
            written, token = self.typed.mended(writer.write(self.typed.broken(conversation)))
            if token:
                return written._replace(conversation=conversation), token
        return writer.write(conversation), None

    @cached_property
    def _with_stand_ins(self) -> tuple[MaskEncoder, Array]:
        tokenizer, real_ids = self.typed.with_stand_ins(self.tokenizer)
        return MaskEncoder(tokenizer, self.settings, "text"), real_ids

    def _longest_start(self, conversation: Conversation, overflowing: Array) -> EncodedChats | None:
        """A start is rendered anew, since a template may write the last turn in its own way.

        That can make it longer than a later one, as where only the last turn keeps its reasoning.
        So the search is for the first start that overflows just as the whole does, and then back.
        """

        @cache
        def start_through(answer: int) -> EncodedChats | None:
            start = conversation.first(answer + 1)
            encoded = self._encode_whole([start], [start.identity])
            return None if encoded.problems else encoded  # the template may not let it end there

        def overflows_alike(answer: int) -> bool:
            start = start_through(answer)
            return start is not None and np.array_equal(
                start.ids.values[: len(overflowing)], overflowing
            )

        # It ends with an answer that the whole would train, so that no other becomes the last.
        trained = trained_answers(conversation, self.rule.loss)
        answers = [n for n in trained if n + 1 < len(conversation.messages)]
        for answer in reversed(answers[: bisect_left(answers, True, key=overflows_alike)]):
            if (start := start_through(answer)) and len(start.mask) < len(overflowing):
                return start
        return None


def _trains_empty_answer(conversation: Conversation, loss: str) -> bool:
    """It teaches the model to end its turn at once."""
    answers = (conversation.messages[n] for n in trained_answers(conversation, loss))
    return any(
        not content_of(answer) and not any(map(answer.get, IN_PLACE_OF_CONTENT))
        for answer in answers
    )


def _with_replaced(ids: Ragged, mask: Array, others: dict[int, Masked]) -> tuple[Ragged, Array]:
    if not others:
        return ids, mask
    each_ids, each_mask = ids.to_arrays(), Ragged(mask, ids.offsets).to_arrays()
    for number, other in others.items():
        each_ids[number], each_mask[number] = other
    return Ragged.of_arrays(each_ids), np.concatenate(each_mask)
