"""What a template writes around the assistant's turns, learned by trying it.

A trial depends on nothing but its `Setting`, so every worker learns the same.
"""

import re
from functools import cached_property
from os.path import commonprefix
from typing import NamedTuple

import msgspec

from textprep.chat import trials
from textprep.chat.conversations import Conversation
from textprep.chat.habits import CLOSING_TAG, OPENING_TAG, Habits
from textprep.chat.messages import ASSISTANT, INSTRUCTING, TOOL_ROLES, BadConversation, Message
from textprep.chat.template import TAG, Rendered, Span
from textprep.chat.trials import ANSWER, ANSWERING, ASKING, OTHER, QUESTION

ATOM = re.compile(rf"{TAG}|\w+|[\s\S]")  # a generation prompt is never cut within one


class Setting(NamedTuple):
    """What a conversation has that may change a generation prompt."""

    variables: bytes = b""  # as JSON
    has_tools: bool = False
    switches: tuple[str, ...] = ()  # of the strings that the template seeks, the system prompt's


class Prompt(NamedTuple):
    """A generation prompt, as far as it lies within the assistant's turn."""

    whole: str
    header: str  # its start, which every turn has. The rest, such as `<think>`, only some have
    bare: str  # without any tags of a think block, which an answer may bring itself

    def end_in(self, text: str, start: int, end: int) -> int | None:
        for own in self:
            if text.startswith(own, start, end):
                return start + len(own)
        return None


class Delimiters:
    def __init__(self, habits: Habits, setting: Setting) -> None:
        self.habits, self.setting = habits, setting
        self._prompts: dict[str, Prompt] = {}
        two_rounds = self._tried(ASKING, ANSWERING, ASKING, ANSWERING)
        turns = [two_rounds.text[start:end] for start, end in answers_in(two_rounds)]
        self.are_known = len(turns) == 2 and all(
            ANSWER in turn and QUESTION not in turn for turn in turns
        )
        earlier, last = (
            (turn.partition(ANSWER)[2] for turn in turns) if self.are_known else ("", "")
        )
        self.ending = last.strip()  # empty where the next turn's first token ends this one
        # Some templates start the next turn as they end this one.
        goes_on = self.ending and earlier.startswith(last.rstrip())
        self.trailer = earlier[len(last.rstrip()) :].strip() if goes_on else ""
        tagged = "".join(two_rounds.text[start:end] for start, end in two_rounds.tagged)
        tagged_ending = tagged.rpartition(ANSWER)[2].strip()
        self.tags_omit_ending = not tagged_ending or self.ending not in tagged_ending

    def prompt_after(self, role: str) -> Prompt:
        if role not in self._prompts:
            try:
                self._prompts[role] = self._learned_prompt(self._ending_with(role))
            except BadConversation:
                self._prompts[role] = self._learned_prompt([ASKING])
        return self._prompts[role]

    def _ending_with(self, role: str) -> list[Message]:
        if role in TOOL_ROLES:
            return [ASKING, trials.calls(), trials.result(role)]
        return [ASKING, ANSWERING] if role == ASSISTANT else [ASKING]

    def _learned_prompt(self, before: list[Message]) -> Prompt:
        prompted = self._rendered(before, with_prompt=True)
        answered = self._rendered([*before, ANSWERING])
        start, _ = answers_in(answered)[-1]
        if prompted.text.startswith(answered.text[:start]):
            prompt = prompted.text[start:]
        else:  # the earlier turns change once there is an answer
            prompt = prompted.text[prompted.turns[-1][2] :]

        # The header is what a turn starts with even when others follow it.
        followed = self._rendered([*before, ANSWERING, ASKING, ANSWERING])
        headers = [own.text[answers_in(own)[n][0] :] for own, n in ((answered, -1), (followed, -2))]
        shared = len(commonprefix([prompt, *headers]))  # noqa: RUF071 (they are no paths)
        cuts = [atom.end() for atom in ATOM.finditer(prompt) if atom.end() <= shared]
        header = prompt[: max(cuts, default=0)]
        return Prompt(prompt, header, bare=re.split(f"{OPENING_TAG}|{CLOSING_TAG}", header)[0])

    @cached_property
    def around_results(self) -> tuple[str, str] | None:
        """The tags around tools' results, if those lie within the assistant's turn."""
        called = self._tried(ASKING, trials.calls())
        answered = self._tried(ASKING, trials.calls(), trials.result())
        if not any(OTHER in answered.text[start:end] for start, end in answers_in(answered)):
            return None
        opener, closer = (
            _last_tag(own.text[: answers_in(own)[-1][1]]) for own in (called, answered)
        )
        text = answered.text[answers_in(answered)[-1][0] :]
        if not (
            opener and closer and 0 <= text.find(opener) < text.find(OTHER) < text.rfind(closer)
        ):
            raise BadConversation(
                "the chat template writes tools' results within the assistant's turn, and it "
                "cannot be proven where"
            )
        return opener, closer

    def _tried(self, *messages: Message) -> Rendered:
        try:
            return self._rendered(list(messages))
        except BadConversation:
            return Rendered("", [], [])

    def _rendered(self, messages: list[Message], with_prompt: bool = False) -> Rendered:
        variables, has_tools, switches = self.setting
        if switches:
            messages = [trials.says(INSTRUCTING[0], " ".join(switches)), *messages]
        conversation = Conversation(
            messages, trials.TOOLS if has_tools else None, msgspec.json.decode(variables or b"{}")
        )
        return self.habits.template.render(self.habits.reformed(conversation), with_prompt)


def answers_in(rendered: Rendered) -> list[Span]:
    """The assistant's turns, with their headers."""
    return [
        (start, end) for role, start, end in rendered.turns if role == ASSISTANT and end > start
    ]


def _last_tag(text: str) -> str:
    found = re.search(rf"({TAG})\s*\Z", text)
    return found[1] if found else ""
