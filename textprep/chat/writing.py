"""One conversation to its text and its trained spans."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from textprep.chat.conversations import Conversation
from textprep.chat.habits import Habits
from textprep.chat.messages import BadConversation
from textprep.chat.reasoning import (
    Answer,
    answer_of,
    in_content,
    in_field,
    in_form,
    without_reasoning,
)
from textprep.chat.rule import DEFAULT, WITH_TOOLS, ChatRule
from textprep.chat.template import Rendered, TemplateFailure
from textprep.chat.training import Masker, Written


class Writer:
    """For one template."""

    def __init__(self, rule: ChatRule, name: str) -> None:
        self.template, self.keeps_reasoning = rule.template(name), rule.keeps_reasoning
        self.habits = Habits(self.template)
        self.masker = Masker(self.habits, rule.loss)

    def fit(self, given: Conversation) -> Conversation:
        """Gives what `write` takes."""
        return self.habits.fitted(given if self.keeps_reasoning else without_reasoning(given))

    def write(self, conversation: Conversation) -> Written:
        rendered = self._render(conversation)
        if conversation.is_plain and (spans := self.masker.of_plain(conversation, rendered)):
            return Written(conversation, rendered.text, spans)
        answers = {n: answer_of(conversation.messages[n]) for n in conversation.answers}
        try:
            return self._write_form(conversation, conversation, answers, rendered)
        except BadConversation:
            for form in self._other_forms(conversation, answers):
                with suppress(BadConversation):
                    return self._write_form(conversation, form, answers, self._render(form))
            raise

    def _other_forms(
        self, conversation: Conversation, answers: Mapping[int, Answer]
    ) -> Iterator[Conversation]:
        """A template that loses reasoning in one place may write it from the other."""
        # To a model that spells its reasoning otherwise, we do not teach `<think>`.
        for move in (in_field,) if self.habits.other_block else (in_field, in_content):
            form = in_form(move, conversation, answers)
            if form.messages != conversation.messages:
                yield self.habits.reformed(form)

    def _write_form(
        self,
        given: Conversation,
        form: Conversation,
        answers: Mapping[int, Answer],
        rendered: Rendered,
    ) -> Written:
        written = self.masker.of_any(given, form, answers, rendered)
        if written.lost_reasoning and not written.has_reasoning:
            # This raises if the template would not write it in the last turn either.
            count = written.lost_reasoning[-1] + 1
            start = form.first(count)
            self.masker.of_any(given.first(count), start, answers, self._render(start))
        return written

    def _render(self, conversation: Conversation) -> Rendered:
        try:
            return self.template.render(conversation)
        except TemplateFailure as failure:
            failure.turn = self.template.failing_turn(conversation, failure)
            raise


class Writers:
    def __init__(self, rule: ChatRule) -> None:
        self.default = Writer(rule, DEFAULT)
        self.with_tools = Writer(rule, WITH_TOOLS) if WITH_TOOLS in rule.templates else self.default

    def of(self, conversation: Conversation) -> Writer:
        return self.default if conversation.tools is None else self.with_tools
