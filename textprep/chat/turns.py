"""Finds the assistant's turns in a rendered conversation: what the model would have to generate.

A turn goes from the end of its generation prompt through its end-of-turn token. There are three
ways to find them, and the first that applies is taken:

1. The template's own `{% generation %}` tags.
2. What its loop wrote for each answer, without the `Delimiters` that trials have shown.
3. A render of the conversation before and after each turn, which takes quadratic time.
"""

import re
from bisect import bisect_right
from functools import cached_property, lru_cache, partial
from itertools import groupby
from os.path import commonprefix
from typing import NamedTuple, TypeAlias

import msgspec

from textprep.chat.messages import (
    ASSISTANT,
    INSTRUCTING,
    TOOL_ROLES,
    BadConversation,
    Conversation,
    Message,
    Span,
    content_of,
)
from textprep.chat.template import LOSS_FIX, TAG, Rendered
from textprep.chat.template_capabilities import (
    ANSWER,
    ANSWERING,
    ASKING,
    CLOSING_TAG,
    OPENING_TAG,
    OTHER,
    QUESTION,
    TRIAL_TOOLS,
    TemplateCapabilities,
    trial_call,
    trial_result,
)

Turn: TypeAlias = list[Span]  # one of the assistant's. Tools' results may cut it in two

NEXT_TAG = re.compile(rf"\s*(?:{TAG})")
SETTINGS_KEPT = 64
ATOM = re.compile(rf"{TAG}|\w+|[\s\S]")  # a generation prompt is never cut within one


class TurnFinder:
    def __init__(self, capabilities: TemplateCapabilities) -> None:
        self.template = capabilities.template
        self.delimiters_in = lru_cache(SETTINGS_KEPT)(partial(Delimiters, capabilities))
        self.usual = self.delimiters_in(PromptSetting())

    def find(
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

    def _delimiters_of(self, conversation: Conversation) -> "Delimiters":
        first, switches = conversation.messages[0], tuple[str, ...]()
        if self.template.sought and first["role"] in INSTRUCTING:
            instructions = content_of(first)
            switches = tuple(word for word in self.template.sought if word in instructions)
        elif not conversation.variables and not conversation.tools:
            return self.usual
        variables = msgspec.json.encode(conversation.variables) if conversation.variables else b""
        return self.delimiters_in(PromptSetting(variables, bool(conversation.tools), switches))

    def _by_prefixes(self, conversation: Conversation, number: int, text: str) -> Turn:
        prompted = self.template.render(conversation.first(number), with_prompt=True).text
        answered = self.template.render(conversation.first(number + 1)).text.rstrip()
        if not answered.startswith(prompted.rstrip()):
            raise unproven("the turn does not start with the generation prompt", number + 1)
        if not text.startswith(answered):
            raise unproven("the chat template rewrites the turn when others follow", number + 1)
        return [(len(prompted), len(answered))]


def unproven(why: str, turn: int | None = None) -> BadConversation:
    return BadConversation(f"it cannot be proven what to train on: {why}", LOSS_FIX, turn)


def answers_by_turn(conversation: Conversation, turns: list[Turn]) -> list[list[int]]:
    """The numbers of the messages that each turn is made of."""
    if len(numbers := conversation.answers) == len(turns):
        return [[number] for number in numbers]
    if len(groups := _runs_of_answers(conversation)) != len(turns):
        raise unproven("the chat template does not write one turn for each answer")
    return groups


def _by_tags(rendered: Rendered, delimiters: "Delimiters") -> list[Turn]:
    """Tags may also enclose what ends the turn, though the next message writes that."""
    written = rendered.answers or rendered.tagged
    starts, turns = [start for start, _ in written], [Turn() for _ in written]
    for span in rendered.tagged:
        turns[max(bisect_right(starts, span[0]) - 1, 0)].append(span)
    if delimiters.tags_omit_ending:  # a model must learn to stop all the same
        for turn, (_, end) in zip(turns, written, strict=True):
            if turn:
                first, last = turn[-1]
                turn[-1:] = _trim_turn(rendered.text, first, max(end, last), delimiters)
    return turns


def _by_loop(rendered: Rendered, delimiters: "Delimiters") -> list[Turn] | None:
    """None if a turn is not as the trials have led us to expect."""
    text, turns, role_before = rendered.text, [], None
    for role, start, end in rendered.turns:
        if role == ASSISTANT and end > start:
            prompt = delimiters.prompt_after(role_before or "user")
            if role_before is None:  # a default system prompt may come with the first message
                start = max(start, text.find(prompt.header, start, end))
            first = prompt.find_end(text, start, end)
            if first is None:
                return None
            turns.append(_trim_turn(text, first, end, delimiters))
        role_before = role
    return turns


def _trim_turn(text: str, start: int, end: int, delimiters: "Delimiters") -> Turn:
    if delimiters.ending:
        turn = text[start:end].rstrip().removesuffix(delimiters.trailer).rstrip()
        end = start + len(turn)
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


class PromptSetting(NamedTuple):
    """What a conversation has that may change a generation prompt."""

    variables: bytes = b""  # as JSON
    has_tools: bool = False
    switches: tuple[str, ...] = ()  # of the strings that the template seeks, the system prompt's


class GenerationPrompt(NamedTuple):
    """A generation prompt, as far as it lies within the assistant's turn."""

    whole: str
    header: str  # its start, which every turn has. The rest, such as `<think>`, only some have
    bare: str  # without any tags of a think block, which an answer may bring itself

    def find_end(self, text: str, start: int, end: int) -> int | None:
        for prompt in self:
            if text.startswith(prompt, start, end):
                return start + len(prompt)
        return None


class Delimiters:
    """What a template writes around the assistant's turns, learned by trying it.

    A trial depends on nothing but its setting, so every worker learns the same.
    """

    def __init__(self, capabilities: TemplateCapabilities, setting: PromptSetting) -> None:
        self.capabilities, self.setting = capabilities, setting
        self._prompts: dict[str, GenerationPrompt] = {}
        two_rounds = self._try_render(ASKING, ANSWERING, ASKING, ANSWERING)
        turns = [two_rounds.text[start:end] for start, end in two_rounds.answers]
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
        tagged_ending = two_rounds.tagged_text.rpartition(ANSWER)[2].strip()
        self.tags_omit_ending = not tagged_ending or self.ending not in tagged_ending

    def prompt_after(self, role: str) -> GenerationPrompt:
        if role not in self._prompts:
            try:
                self._prompts[role] = self._learn_prompt(self._ending_with(role))
            except BadConversation:
                self._prompts[role] = self._learn_prompt([ASKING])
        return self._prompts[role]

    def _ending_with(self, role: str) -> list[Message]:
        if role in TOOL_ROLES:
            return [ASKING, trial_call(), trial_result(role)]
        return [ASKING, ANSWERING] if role == ASSISTANT else [ASKING]

    def _learn_prompt(self, before: list[Message]) -> GenerationPrompt:
        prompted = self._render(before, with_prompt=True)
        answered = self._render([*before, ANSWERING])
        start, _ = answered.answers[-1]
        if prompted.text.startswith(answered.text[:start]):
            prompt = prompted.text[start:]
        else:  # the earlier turns change once there is an answer
            prompt = prompted.text[prompted.turns[-1][2] :]

        # The header is what a turn starts with even when others follow it.
        followed = self._render([*before, ANSWERING, ASKING, ANSWERING])
        headers = answered.text[start:], followed.text[followed.answers[-2][0] :]
        shared = len(commonprefix([prompt, *headers]))  # noqa: RUF071 (they are no paths)
        cuts = [atom.end() for atom in ATOM.finditer(prompt) if atom.end() <= shared]
        header = prompt[: max(cuts, default=0)]
        bare = re.split(f"{OPENING_TAG}|{CLOSING_TAG}", header)[0]
        return GenerationPrompt(prompt, header, bare)

    @cached_property
    def around_results(self) -> tuple[str, str] | None:
        """The tags around tools' results, if those lie within the assistant's turn."""
        called = self._try_render(ASKING, trial_call())
        answered = self._try_render(ASKING, trial_call(), trial_result())
        if not any(OTHER in answered.text[start:end] for start, end in answered.answers):
            return None
        opener, closer = _last_tag(called), _last_tag(answered)
        text = answered.text[answered.answers[-1][0] :]
        if not (
            opener and closer and 0 <= text.find(opener) < text.find(OTHER) < text.rfind(closer)
        ):
            raise BadConversation(
                "the chat template writes tools' results within the assistant's turn, and it "
                "cannot be proven where"
            )
        return opener, closer

    def _try_render(self, *messages: Message) -> Rendered:
        try:
            return self._render(list(messages))
        except BadConversation:
            return Rendered("", [], [])

    def _render(self, messages: list[Message], with_prompt: bool = False) -> Rendered:
        variables, has_tools, switches = self.setting
        if switches:
            messages = [{"role": "system", "content": " ".join(switches)}, *messages]
        tools = TRIAL_TOOLS if has_tools else None
        trial = Conversation(messages, tools, msgspec.json.decode(variables or b"{}"))
        return self.capabilities.template.render(self.capabilities.convert(trial), with_prompt)


def _last_tag(rendered: Rendered) -> str:
    """The one that ends the last answer, if any."""
    found = re.search(rf"({TAG})\s*\Z", rendered.text[: rendered.answers[-1][1]])
    return found[1] if found else ""
