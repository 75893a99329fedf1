"""A batch of conversations to ids and masks."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import cache, cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from textprep.arrays import Array, Ragged, offsets_of
from textprep.chat import EMPTY_ANSWER, LOST_REASONING, TYPED
from textprep.chat.messages import (
    IN_PLACE_OF_CONTENT,
    BadConversation,
    Conversation,
    Span,
    content_of,
)
from textprep.chat.rendering import ChatRenderer, MaskedText, trained_answers
from textprep.chat.rule import DEFAULT, WITH_TOOLS, ChatRule
from textprep.chat.typed_tokens import TypedTokens
from textprep.config.quantities import format_size
from textprep.config.sections import TokenizerSettings
from textprep.jit import inlined, kernel, load_word, signed
from textprep.tokenizers.base import CannotEncode, Tokenizer
from textprep.tokenizers.encoder import EncodedTexts, GuardedEngine
from textprep.tokenizers.huggingface import HuggingFaceTokenizer

SLACK = bytes(8)  # lets eight bytes be read at once, anywhere


class MaskedIds(NamedTuple):
    ids: Array
    mask: Array


NOTHING = MaskedIds(np.empty(0, np.uint32), np.empty(0, np.uint8))


class EnginePass(NamedTuple):
    """For the checks: what went through an engine, and what that gave."""

    encoder: GuardedEngine
    texts: list[bytes]
    encoded: EncodedTexts


class EncodedChats(NamedTuple):
    """A conversation that has a problem has no tokens."""

    ids: Ragged
    mask: Array
    problems: dict[int, BadConversation]
    masked: dict[int, MaskedText]  # those without typed tokens, which transformers would parse
    passes: list[EnginePass]
    counts: dict[int, Counter[str]]  # of those that have anything to count
    cut_tokens: dict[int, int]  # for each conversation that was truncated


class ConversationEncoder:
    """Renders each conversation, encodes all at once, and truncates those that are too long."""

    def __init__(
        self, tokenizer: HuggingFaceTokenizer, settings: TokenizerSettings, rule: ChatRule
    ):
        self.tokenizer, self.settings, self.rule = tokenizer, settings, rule
        self._renderers = {name: rule.renderer(name) for name in rule.templates}
        self.usual = MaskEncoder(tokenizer, settings, "parse")
        stay_text = tokenizer.special_tokens if settings.special_tokens == "text" else ()
        self.typed = TypedTokens(stay_text)

    def encode(self, conversations: list[Conversation], identities: list[bytes]) -> EncodedChats:
        """With `--loss each` they are samples, which are never truncated: see `samples.py`."""
        chats = self._encode_whole(conversations, identities)
        if (limit := self.rule.truncate_to) is None or self.rule.loss == "each":
            return chats
        starts = {}
        for number in np.flatnonzero(chats.ids.lengths > limit).tolist():
            whole = chats.ids.at(number)
            # One of which no trained answer fits stays whole, and is dropped later.
            if start := self._longest_start(conversations[number], whole[: limit + 1]):
                starts[number] = MaskedIds(start.ids.values, start.mask)
                chats.cut_tokens[number] = len(whole) - len(start.mask)
                chats.counts[number] = start.counts.get(0, Counter())
        ids, mask = _replace_ids(chats.ids, chats.mask, starts)
        return chats._replace(ids=ids, mask=mask)

    def renderer_for(self, conversation: Conversation) -> ChatRenderer:
        takes_tools = conversation.tools is not None and WITH_TOOLS in self._renderers
        return self._renderers[WITH_TOOLS if takes_tools else DEFAULT]

    def _encode_whole(
        self, conversations: list[Conversation], identities: list[bytes]
    ) -> EncodedChats:
        usual, typed = dict[int, MaskedText](), dict[int, MaskedText]()
        problems = dict[int, BadConversation]()
        counts = defaultdict[int, Counter[str]](Counter)
        for number, (given, identity) in enumerate(zip(conversations, identities, strict=True)):
            try:
                masked, token = self._render(given, identity)
            except BadConversation as problem:
                problems[number] = problem
                continue
            (typed if token else usual)[number] = masked
            if token:
                counts[number][TYPED + token] = 1
            if masked.lost_reasoning:
                counts[number][LOST_REASONING] = len(masked.lost_reasoning)
            if (b'"content":""' in identity or not self.rule.keeps_reasoning) and (
                _trains_empty_answer(masked.conversation, self.renderer_for(given).loss)
            ):
                counts[number][EMPTY_ANSWER] = 1

        ids, mask, first_pass = self.usual.encode(usual, len(conversations), problems)
        if not typed:
            return EncodedChats(ids, mask, problems, usual, [first_pass], counts, {})
        encoder, real_ids = self._with_stand_ins
        other_ids, other_mask, second_pass = encoder.encode(typed, len(conversations), problems)
        masks = Ragged(other_mask, other_ids.offsets)
        apart = {n: MaskedIds(real_ids[other_ids.at(n)], masks.at(n)) for n in typed}
        ids, mask = _replace_ids(ids, mask, apart)
        return EncodedChats(ids, mask, problems, usual, [first_pass, second_pass], counts, {})

    def _render(self, given: Conversation, identity: bytes) -> tuple[MaskedText, str | None]:
        """If it has a typed token, that is returned too, and the text has stand-ins."""
        renderer = self.renderer_for(given)
        conversation, identity = fit_to_template(renderer, given, identity)
        render = renderer.render_last_answer if self.rule.loss == "each" else renderer.render
        if self.typed.may_be_in(conversation, identity):
            broken = self.typed.break_tokens(conversation)
            masked, token = self.typed.mend_tokens(render(broken))
            if token:
                return masked._replace(conversation=conversation), token
        return render(conversation), None

    @cached_property
    def _with_stand_ins(self) -> tuple["MaskEncoder", Array]:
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


def fit_to_template(
    renderer: ChatRenderer, given: Conversation, identity: bytes
) -> tuple[Conversation, bytes]:
    """With its new identity, since JSON that was parsed may have had a token in escapes."""
    conversation = renderer.fit(given)
    try:
        return conversation, identity if conversation is given else conversation.identity
    except UnicodeEncodeError:
        raise BadConversation("a tool call's arguments have a lone surrogate") from None


def _trains_empty_answer(conversation: Conversation, loss: str) -> bool:
    """It teaches the model to end its turn at once."""
    answers = (conversation.messages[n] for n in trained_answers(conversation, loss))
    return any(
        not content_of(answer) and not any(map(answer.get, IN_PLACE_OF_CONTENT))
        for answer in answers
    )


def _replace_ids(ids: Ragged, mask: Array, others: dict[int, MaskedIds]) -> tuple[Ragged, Array]:
    if not others:
        return ids, mask
    each_ids, each_mask = ids.to_arrays(), Ragged(mask, ids.offsets).to_arrays()
    for number, other in others.items():
        each_ids[number], each_mask[number] = other
    return Ragged.of_arrays(each_ids), np.concatenate(each_mask)


class MaskEncoder:
    """Texts and their spans to ids and masks."""

    def __init__(
        self, tokenizer: HuggingFaceTokenizer, settings: TokenizerSettings, special: str
    ) -> None:
        self.tokenizer, self.parse_special = tokenizer, special == "parse"
        self.encoder = GuardedEngine(
            tokenizer, settings.model_copy(update={"special_tokens": special})
        )
        self.spellings, self.max_uncut_size = spellings_of(tokenizer), settings.max_uncut_size

    def encode(
        self, masked: dict[int, MaskedText], count: int, problems: dict[int, BadConversation]
    ) -> tuple[Ragged, Array, EnginePass]:
        """One that the tokenizer refuses moves from `masked` to `problems`."""
        texts = [masked[n].text.encode() if n in masked else b"" for n in range(count)]
        while True:
            try:
                encoded = self.encoder.encode(texts)
                break
            except CannotEncode as refusal:
                problems[refusal.document] = BadConversation(refusal.cause, refusal.fix)
                texts[refusal.document] = b""
                del masked[refusal.document]

        spans = [masked[n].spans if n in masked else [] for n in range(count)]
        mask, unspelled = compute_masks(encoded.ids, texts, spans, self.spellings)
        if any(text.barred for text in masked.values()):
            barred = [masked[n].barred if n in masked else () for n in range(count)]
            mask &= ~compute_masks(encoded.ids, texts, barred, self.spellings)[0]
        apart = {}
        for number in unspelled:
            try:
                apart[number] = self._by_offsets(masked[number])
            except BadConversation as problem:
                apart[number], problems[number] = NOTHING, problem
        ids, mask = _replace_ids(encoded.ids, mask, apart)
        return ids, mask, EnginePass(self.encoder, texts, encoded)

    def _by_offsets(self, masked: MaskedText) -> MaskedIds:
        if (size := len(masked.text.encode())) > self.max_uncut_size:
            raise BadConversation(
                f"the reference would have to take all {format_size(size)} of it at once",
                "Raise --max-uncut-size; the reference needs up to 330 times that in memory.",
            )
        ids, mask = self._offsets.encode(masked.text, masked.spans)
        if masked.barred:
            mask &= ~self._offsets.encode(masked.text, masked.barred)[1]
        return MaskedIds(ids, mask)

    @cached_property
    def _offsets(self) -> "OffsetEncoder":
        return OffsetEncoder(self.tokenizer, self.parse_special)


class OffsetEncoder:
    """A text's ids and mask from the reference's offsets: slow, but right for any tokenizer."""

    def __init__(self, tokenizer: HuggingFaceTokenizer, parse_special: bool) -> None:
        self._backend = backend = tokenizer.new_backend()
        backend.post_processor = None  # it may trim the offsets, and it adds no id for us
        backend.encode_special_tokens = not parse_special

    def encode(self, text: str, spans: Sequence[Span]) -> tuple[Array, Array]:
        """A token is trained if it has any character of a span, as in transformers."""
        encoding = self._backend.encode(text, add_special_tokens=False)
        ids = np.array(encoding.ids, np.uint32)
        starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
        is_trained = np.zeros(len(text), np.bool_)
        for start, end in spans:
            is_trained[start:end] = True
        trained_before = np.append(0, np.cumsum(is_trained))
        return ids, (trained_before[ends] > trained_before[starts]).astype(np.uint8)


class Spellings(NamedTuple):
    """For each id."""

    values: Array  # the bytes of all, end to end
    rows: Array  # where its bytes start and end, and how many characters start in them


def spellings_of(tokenizer: Tokenizer) -> Spellings:
    tokens = [tokenizer.token_bytes(number) or b"" for number in range(tokenizer.vocab_size)]
    values, offsets = Ragged.of_bytes([*tokens, SLACK])
    characters = np.diff(offsets_of(values & 0xC0 != 0x80)[offsets[:-1]])
    rows = np.stack([offsets[:-2], offsets[1:-1], characters], axis=1)
    return Spellings(values, rows.astype(np.uint32))


def compute_masks(
    ids: Ragged, texts: list[bytes], spans: Sequence[Sequence[Span]], spellings: Spellings
) -> tuple[Array, list[int]]:
    """From spans of characters to a mask of tokens, where the tokens spell their text exactly.

    The fast engine gives no offsets. So each token's bytes are compared with the text.
    Also returns the texts that their tokens do not spell, whose masks mean nothing.
    """
    edges = np.fromiter(chain.from_iterable(chain.from_iterable(spans)), np.int64)
    of_texts = Ragged(edges, 2 * offsets_of(list(map(len, spans))))
    mask, is_spelled = np.zeros(len(ids.values), np.uint8), np.zeros(len(texts), np.bool_)
    all_ids = Ragged(ids.values.astype(np.uint32), ids.offsets.copy())  # of one type for Numba
    _mask_all(all_ids, Ragged.of_bytes([*texts, SLACK]), of_texts, spellings, mask, is_spelled)
    return mask, np.flatnonzero(~is_spelled).tolist()


@inlined
def _starts_character(byte: int) -> bool:
    return byte & 0xC0 != 0x80


@inlined
def _are_equal(left: Array, in_left: int, right: Array, in_right: int, size: int) -> bool:
    while size > 8:
        if load_word(left, in_left) != load_word(right, in_right):
            return False
        in_left, in_right, size = in_left + 8, in_right + 8, size - 8
    return (load_word(left, in_left) ^ load_word(right, in_right)) << (64 - 8 * size) == 0


@inlined
def _mask_text(ids: Array, text: Array, edges: Array, spellings: Spellings, mask: Array) -> bool:
    """`edges` has the start and the end of each span, ascending."""
    position = characters = span = 0
    for number in range(len(ids)):
        start, end = signed(spellings.rows[ids[number], 0]), signed(spellings.rows[ids[number], 1])
        if start == end or position + end - start > len(text):
            return False
        # A token may start in the middle of a character, which has then been counted already.
        first = characters if _starts_character(text[position]) else characters - 1
        if not _are_equal(text, position, spellings.values, start, end - start):
            return False
        characters += signed(spellings.rows[ids[number], 2])
        position += end - start
        while span < len(edges) and edges[span + 1] <= max(first, edges[span]):
            span += 2
        mask[number] = span < len(edges) and edges[span] < characters
    return position == len(text)


@kernel
def _mask_all(
    ids: Ragged, texts: Ragged, edges: Ragged, spellings: Spellings, mask: Array, is_spelled: Array
) -> None:
    for n in range(len(is_spelled)):
        is_spelled[n] = _mask_text(
            ids.values[ids.offsets[n] : ids.offsets[n + 1]],
            texts.values[texts.offsets[n] : texts.offsets[n + 1]],
            edges.values[edges.offsets[n] : edges.offsets[n + 1]],
            spellings,
            mask[ids.offsets[n] : ids.offsets[n + 1]],
        )
