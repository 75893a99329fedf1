"""Which stretches of a rendered conversation the model would have to generate.

That is each of the assistant's turns, from the end of its generation prompt through its
end-of-turn token. There are three ways to find them, and the first that applies is taken:

1. The template's own `{% generation %}` tags.
2. The turns that its loop wrote, without the delimiters that `delimiters` has learned.
3. A render of the conversation before and after each turn, which takes quadratic time.
"""

import re
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable
from functools import lru_cache, partial
from itertools import groupby
from typing import TypeAlias

import msgspec

from textprep.chat.conversations import Conversation
from textprep.chat.delimiters import Delimiters, Setting, answers_in
from textprep.chat.habits import Habits
from textprep.chat.messages import ASSISTANT, INSTRUCTING, BadConversation, content_of
from textprep.chat.template import LOSS_FIX, TAG, Rendered, Span

Turn: TypeAlias = list[Span]  # one of the assistant's. Tools' results may cut it in two

NEXT_TAG = re.compile(rf"\s*(?:{TAG})")
SETTINGS_KEPT = 64


def unproven(why: str, turn: int | None = None) -> BadConversation:
    return BadConversation(f"it cannot be proven what to train on: {why}", LOSS_FIX, turn)


class SpanFinder:
    def __init__(self, habits: Habits) -> None:
        self.template = habits.template
        self.delimiters_in = lru_cache(SETTINGS_KEPT)(partial(Delimiters, habits))
        self.usual = self.delimiters_in(Setting())

    def turns(
        self, conversation: Conversation, rendered: Rendered, numbers: list[int]
    ) -> list[Turn]:
        """`numbers` are those of the assistant's messages."""
        if self.template.has_tags:
            return _by_tags(rendered, self.usual)
        delimiters = self._delimiters_of(conversation)
        if delimiters.are_known and (turns := _by_loop(rendered, delimiters)) is not None:
            if len(turns) == len(numbers) or len(turns) == len(_runs_of_answers(conversation)):
                return turns
        return [self._by_prefixes(conversation, n, rendered.text) for n in numbers]

    def _delimiters_of(self, conversation: Conversation) -> Delimiters:
        first, switches = conversation.messages[0], tuple[str, ...]()
        if self.template.sought and first["role"] in INSTRUCTING:
            instructions = content_of(first)
            switches = tuple(own for own in self.template.sought if own in instructions)
        elif not conversation.variables and not conversation.tools:
            return self.usual
        variables = msgspec.json.encode(conversation.variables) if conversation.variables else b""
        return self.delimiters_in(Setting(variables, bool(conversation.tools), switches))

    def _by_prefixes(self, conversation: Conversation, number: int, text: str) -> Turn:
        prompted = self.template.render(conversation.first(number), with_prompt=True).text
        answered = self.template.render(conversation.first(number + 1)).text.rstrip()
        if not answered.startswith(prompted.rstrip()):
            raise unproven("the turn does not start with the generation prompt", number + 1)
        if not text.startswith(answered):
            raise unproven("the chat template rewrites the turn when others follow", number + 1)
        return [(len(prompted), len(answered))]


def answers_by_turn(conversation: Conversation, turns: list[Turn]) -> list[list[int]]:
    """The numbers of the messages that each turn is made of."""
    numbers = conversation.answers
    groups = (
        [[n] for n in numbers] if len(numbers) == len(turns) else _runs_of_answers(conversation)
    )
    if len(groups) != len(turns):
        raise unproven("the chat template does not write one turn for each answer")
    return groups


def without(spans: list[Span], cuts: Iterable[Span]) -> list[Span]:
    """Both ascend."""
    kept, left = [], deque(cuts)
    for start, end in spans:
        while left and left[0][0] < end:
            if start < left[0][0]:
                kept.append((start, left[0][0]))
            start = max(start, left[0][1])
            if start > end:
                break
            left.popleft()
        if start < end:
            kept.append((start, end))
    return kept


def _by_tags(rendered: Rendered, delimiters: Delimiters) -> list[Turn]:
    """Tags may also enclose what ends the turn, though the next message writes that."""
    written = answers_in(rendered) or rendered.tagged
    starts, turns = [start for start, _ in written], [Turn() for _ in written]
    for span in rendered.tagged:
        turns[max(bisect_right(starts, span[0]) - 1, 0)].append(span)
    if delimiters.tags_omit_ending:  # a model must learn to stop all the same
        for turn, (_, end) in zip(turns, written, strict=True):
            if turn:
                turn[-1:] = _answer(rendered.text, turn[-1][0], max(end, turn[-1][1]), delimiters)
    return turns


def _by_loop(rendered: Rendered, delimiters: Delimiters) -> list[Turn] | None:
    """None if a turn is not as the trials have led us to expect."""
    text, turns, role_before = rendered.text, [], None
    for role, start, end in rendered.turns:
        if role == ASSISTANT and end > start:
            prompt = delimiters.prompt_after(role_before or "user")
            if role_before is None:  # a default system prompt may come with the first message
                start = max(start, text.find(prompt.header, start, end))
            first = prompt.end_in(text, start, end)
            if first is None:
                return None
            turns.append(_answer(text, first, end, delimiters))
        role_before = role
    return turns


def _answer(text: str, start: int, end: int, delimiters: Delimiters) -> Turn:
    if delimiters.ending:
        own = text[start:end].rstrip().removesuffix(delimiters.trailer).rstrip()
        end = start + len(own)
    elif following := NEXT_TAG.match(text, end):
        end = following.end()
    if tags := delimiters.around_results:
        # The tag that opens them is the model's: it stops there, and waits for them.
        opening, closing = text.find(tags[0], start, end), text.rfind(tags[1], start, end)
        if 0 <= opening < closing:
            return [(start, opening + len(tags[0])), (closing + len(tags[1]), end)]
    return [(start, end)]


def _runs_of_answers(conversation: Conversation) -> list[list[int]]:
    """Some templates join neighbouring messages of one role."""
    roles = [message["role"] for message in conversation.messages]
    runs = groupby(range(len(roles)), roles.__getitem__)
    return [list(numbers) for role, numbers in runs if role == ASSISTANT]
