"""One conversation to its text and its trained spans."""

from typing import NamedTuple

from textprep.chat.conversations import Conversation
from textprep.chat.habits import Habits
from textprep.chat.rule import DEFAULT, WITH_TOOLS, ChatRule
from textprep.chat.spans import SpanFinder
from textprep.chat.template import Span, TemplateFailure


class Written(NamedTuple):
    conversation: Conversation  # as the template got it
    text: str
    spans: list[Span]


class Writer:
    """For one template."""

    def __init__(self, rule: ChatRule, name: str) -> None:
        self.template = rule.template(name)
        self.habits = Habits(self.template)
        self.finder = SpanFinder(self.habits, rule.loss)

    def write(self, given: Conversation) -> Written:
        conversation = self.habits.fitted(given)
        try:
            rendered = self.template.render(conversation)
        except TemplateFailure as failure:
            failure.turn = self.template.failing_turn(conversation, failure)
            raise
        return Written(conversation, rendered.text, self.finder.trained(conversation, rendered))


class Writers:
    def __init__(self, rule: ChatRule) -> None:
        self.default = Writer(rule, DEFAULT)
        self.with_tools = Writer(rule, WITH_TOOLS) if WITH_TOOLS in rule.templates else self.default

    def of(self, conversation: Conversation) -> Writer:
        return self.default if conversation.tools is None else self.with_tools
