"""Which stretches of a rendered conversation the model would have to generate.

That is each of the assistant's turns, from the end of its generation prompt through its
end-of-turn token. There are three ways to find them, and the first that applies is taken:

1. The template's own `{% generation %}` tags.
2. The turns that its loop wrote, without the delimiters that `delimiters` has learned.
3. A render of the conversation before and after each turn, which takes quadratic time.
"""

import re
from bisect import bisect_right
from functools import lru_cache, partial
from itertools import groupby
from typing import TypeAlias

import msgspec

from textprep.chat.conversations import Conversation
from textprep.chat.delimiters import TAG, Delimiters, Setting, answers_in
from textprep.chat.habits import Habits
from textprep.chat.messages import ASSISTANT, INSTRUCTING, BadConversation, content_of
from textprep.chat.template import LOSS_FIX, Rendered, Span

Answer: TypeAlias = list[Span]  # one turn's. Tools' results may cut it in two

NEXT_TAG = re.compile(rf"\s*(?:{TAG})")
SETTINGS_KEPT = 64


def unproven(why: str, turn: int | None = None) -> BadConversation:
    return BadConversation(f"it cannot be proven what to train on: {why}", LOSS_FIX, turn)


class SpanFinder:
    def __init__(self, habits: Habits, loss: str) -> None:
        self.template, self.loss = habits.template, loss
        self.delimiters_in = lru_cache(SETTINGS_KEPT)(partial(Delimiters, habits))

    def trained(self, conversation: Conversation, rendered: Rendered) -> list[Span]:
        if self.loss == "all":
            return [(0, len(rendered.text))]
        if self.template.has_tags and self.loss == "assistant" and not conversation.untrained:
            return rendered.tagged
        numbers = conversation.answers
        answers = self.answers(conversation, rendered, len(numbers))
        if self.loss == "last":
            answers, numbers = answers[-1:], numbers[-1:]
        if conversation.untrained:
            if len(answers) != len(numbers):
                raise unproven("the chat template joins turns, of which some are not to be trained")
            untrained = set(conversation.untrained)
            answers = [own for own, n in zip(answers, numbers, strict=True) if n not in untrained]
        return [span for answer in answers for span in answer]

    def answers(self, conversation: Conversation, rendered: Rendered, count: int) -> list[Answer]:
        """`count` is the number of the assistant's messages."""
        if self.template.has_tags:
            return _by_tags(rendered, count)
        delimiters = self.delimiters_in(self._setting_of(conversation))
        if delimiters.are_known and (answers := _by_loop(rendered, delimiters)) is not None:
            if len(answers) == count or len(answers) == _runs_of_answers(conversation):
                return answers
        return [self._by_prefixes(conversation, n, rendered.text) for n in conversation.answers]

    def _setting_of(self, conversation: Conversation) -> Setting:
        first, switches = conversation.messages[0], tuple[str, ...]()
        if self.template.sought and first["role"] in INSTRUCTING:
            instructions = content_of(first)
            switches = tuple(own for own in self.template.sought if own in instructions)
        variables = msgspec.json.encode(conversation.variables) if conversation.variables else b""
        return Setting(variables, bool(conversation.tools), switches)

    def _by_prefixes(self, conversation: Conversation, number: int, text: str) -> Answer:
        prompted = self.template.render(conversation.first(number), with_prompt=True).text
        answered = self.template.render(conversation.first(number + 1)).text.rstrip()
        if not answered.startswith(prompted.rstrip()):
            raise unproven("the turn does not start with the generation prompt", number + 1)
        if not text.startswith(answered):
            raise unproven("the chat template rewrites the turn when others follow", number + 1)
        return [(len(prompted), len(answered))]


def _by_tags(rendered: Rendered, count: int) -> list[Answer]:
    """Tags may also enclose what ends the turn, though the next message writes that."""
    if starts := [start for start, _ in answers_in(rendered)]:
        answers: list[Answer] = [[] for _ in starts]
        for span in rendered.tagged:
            answers[max(bisect_right(starts, span[0]) - 1, 0)].append(span)
        return answers
    if len(rendered.tagged) != count:
        raise unproven("the {% generation %} blocks are not one for each of the assistant's turns")
    return [[span] for span in rendered.tagged]


def _by_loop(rendered: Rendered, delimiters: Delimiters) -> list[Answer] | None:
    """None if a turn is not as the trials have led us to expect."""
    text, answers, role_before = rendered.text, [], "user"
    for role, start, end in rendered.turns:
        if role == ASSISTANT and end > start:
            first = delimiters.prompt_after(role_before).end_in(text, start, end)
            if first is None:
                return None
            answers.append(_answer(text, first, end, delimiters))
        role_before = role
    return answers


def _answer(text: str, start: int, end: int, delimiters: Delimiters) -> Answer:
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


def _runs_of_answers(conversation: Conversation) -> int:
    """Some templates join neighbouring messages of one role."""
    roles = (message["role"] for message in conversation.messages)
    return sum(role == ASSISTANT for role, _ in groupby(roles))
