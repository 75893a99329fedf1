"""One conversation to its text and its trained spans. Two rules hold, or it is refused:

1. All the text of a trained answer is inside the mask.
2. The mask has nothing that the data marks as untrained, and no think block that is made up.
"""

import re
from bisect import bisect_left
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import NamedTuple

from textprep.chat.locating import (
    CALL,
    CONTEXT,
    REASONING,
    REPLY,
    TOOL,
    find_text,
    locate_texts,
    names_and_numbers,
)
from textprep.chat.messages import (
    ASSISTANT,
    CLOSER,
    INSTRUCTING,
    OPENER,
    OPENING,
    Answers,
    BadConversation,
    Conversation,
    Span,
    content_of,
    reasoning_start,
    shared_start,
    split_answer,
)
from textprep.chat.template import SHORT, Rendered, Template, TemplateFailure
from textprep.chat.template_capabilities import (
    OTHER_TEMPLATE,
    TemplateCapabilities,
    move_reasoning_to_content,
    move_reasoning_to_field,
    remove_reasoning,
)
from textprep.chat.turns import Turn, TurnFinder, answers_by_turn, unproven

REASONING_FIX = (
    "Give a --chat-template that writes it, or switch that on with --chat-template-kwargs. "
    "--no-reasoning trains the answers without it."
)
OUTSIDE_FIX = (
    "Switch thinking on with --chat-template-kwargs, or pass --no-reasoning to train without it."
)
TAGS_FIX = "Correct its {% generation %} tags, or remove them."
NAMES = {REASONING: "the reasoning", REPLY: "the answer's text", CALL: "a tool call"}


class MaskedText(NamedTuple):
    conversation: Conversation  # as the template got it
    text: str
    spans: list[Span]  # a token is trained if it has a character of these
    barred: tuple[Span, ...] = ()  # unless it has one of these
    lost_reasoning: tuple[int, ...] = ()  # the answers that are context for that reason
    has_reasoning: bool = False


class ChatRenderer:
    """Renders conversations with one template."""

    def __init__(self, template: Template, loss: str, keeps_reasoning: bool) -> None:
        self.template, self.loss, self.keeps_reasoning = template, loss, keeps_reasoning
        self.capabilities = TemplateCapabilities(template)
        self.turns, self.empty_block = TurnFinder(self.capabilities), self.capabilities.empty_block

    def fit(self, given: Conversation) -> Conversation:
        """Gives what `render` takes."""
        return self.capabilities.fit(given if self.keeps_reasoning else remove_reasoning(given))

    def render(self, conversation: Conversation) -> MaskedText:
        rendered = self._run_template(conversation)
        if conversation.is_plain and (spans := self._plain_spans(conversation, rendered)):
            return MaskedText(conversation, rendered.text, spans)
        answers = {n: split_answer(conversation.messages[n]) for n in conversation.answers}
        try:
            return self._mask(conversation, conversation, answers, rendered)
        except BadConversation:
            for form in self._other_forms(conversation, answers):
                with suppress(BadConversation):
                    return self._mask(conversation, form, answers, self._run_template(form))
            raise

    def render_unmasked(self, conversation: Conversation, context: int) -> tuple[Conversation, str]:
        """The form that the template got, and its text. The first `context` messages are a prompt.

        Only the first rule holds, since a trainer of preferences takes all that follows the prompt.
        """
        rendered = self._run_template(conversation)
        if conversation.is_plain and not conversation.tools:
            said = [message["content"].strip() for message in conversation.messages]
            if all(text in rendered.text and not self.template.may_write(text) for text in said):
                return conversation, rendered.text
        answers = {n: split_answer(conversation.messages[n]) for n in conversation.answers}
        given = conversation._replace(untrained=tuple(n for n in answers if n < context))
        try:
            _MaskBuilder(self, given, answers, rendered).check_written()
            return given, rendered.text
        except BadConversation:
            for form in self._other_forms(given, answers):
                with suppress(BadConversation):
                    rendered = self._run_template(form)
                    _MaskBuilder(self, form, answers, rendered).check_written()
                    return form, rendered.text
            raise

    def render_last_answer(self, conversation: Conversation) -> MaskedText:
        """For `--loss each`. A template may join it to earlier ones, which have their samples."""
        masked = self.render(conversation)
        before = [message["role"] for message in conversation.messages[:-1]]
        if (
            next((role for role in reversed(before) if role in ("user", ASSISTANT)), "")
            != ASSISTANT
        ):
            return masked
        prompt = self.template.render(masked.conversation.first(len(before)), with_prompt=True)
        shared = len(shared_start(prompt.text, masked.text))
        return masked._replace(spans=_subtract(masked.spans, [(0, shared)]))

    def _plain_spans(self, conversation: Conversation, rendered: Rendered) -> list[Span] | None:
        """A shortcut where the texts are bare and all there. None if they are not."""
        if conversation.untrained or conversation.untrained_parts or conversation.tools:
            return None
        text, may_write = rendered.text, self.template.may_write
        numbers, places, end = [], [], 0
        for number, message in enumerate(conversation.messages):
            said = message["content"].strip()
            gap, start = end, text.find(said, end)
            if start < 0 or (len(said) < SHORT and may_write(said)):
                return None
            end = start + len(said)
            if message["role"] == ASSISTANT:
                if CLOSER in said:
                    return None
                numbers.append(number)
            places.append((gap, start, end))
        if self.loss == "all":
            has_block = any(self.empty_block.search(text, *places[n][:2]) for n in numbers)
            return None if has_block else [(0, len(text))]

        turns, spans = self.turns.find(conversation, rendered, numbers), []
        if len(turns) != len(numbers):
            return None
        places.append((end, len(text), len(text)))
        for number, turn in zip(numbers, turns, strict=True):
            if len(turn) != 1:
                return None
            [(first, last)], (gap, start, end) = turn, places[number]
            if not gap <= first <= start <= end <= last <= places[number + 1][1]:
                return None
            if first < start and (block := self.empty_block.search(text, first, start)):
                if text[first : block.start()].strip():
                    return None
                first = block.end()
            spans.append((first, last))
        return spans[-1:] if self.loss == "last" else spans

    def _other_forms(self, conversation: Conversation, answers: Answers) -> Iterator[Conversation]:
        """A template that loses reasoning in one place may write it from the other."""
        # To a model that spells its reasoning otherwise, we do not teach `<think>`.
        moves = [move_reasoning_to_field, move_reasoning_to_content]
        for move in moves[:1] if self.capabilities.other_block else moves:
            messages = [
                move(message, answers[number]) if number in answers else message
                for number, message in enumerate(conversation.messages)
            ]
            if messages != conversation.messages:
                yield self.capabilities.convert(conversation._replace(messages=messages))

    def _mask(
        self, given: Conversation, form: Conversation, answers: Answers, rendered: Rendered
    ) -> MaskedText:
        """`form` is what the template got: `given`, perhaps with its reasoning moved.

        The untrained parts do not move with it, so they are read from `given`.
        """
        masked = _MaskBuilder(self, form, answers, rendered).build(given)
        if masked.lost_reasoning and not masked.has_reasoning:
            # This raises if the template would not write it in the last turn either.
            count = masked.lost_reasoning[-1] + 1
            start = form.first(count)
            _MaskBuilder(self, start, answers, self._run_template(start)).build(given.first(count))
        return masked

    def _run_template(self, conversation: Conversation) -> Rendered:
        try:
            return self.template.render(conversation)
        except TemplateFailure as failure:
            failure.turn = self.template.failing_turn(conversation, failure)
            raise


def trained_answers(conversation: Conversation, loss: str) -> list[int]:
    """By the marks of the data and the job."""
    answers, untrained = conversation.answers, set(conversation.untrained)
    return [n for n in (answers[-1:] if loss == "last" else answers) if n not in untrained]


class _MaskBuilder:
    """The mask of one rendered conversation of any kind, held to the two rules."""

    def __init__(
        self, renderer: ChatRenderer, form: Conversation, answers: Answers, rendered: Rendered
    ) -> None:
        self.renderer, self.loss = renderer, renderer.loss
        self.form, self.answers, self.rendered = form, answers, rendered
        self.texts = locate_texts(form, answers, rendered, renderer.template)
        wanted = set(trained_answers(form, self.loss))
        if self.loss == "last" and wanted:  # the template may have joined others to it
            wanted = set(answers_by_turn(form, self._turns)[-1]) - set(form.untrained)
        # Many templates mean to leave out the reasoning of earlier turns.
        self.lost = {
            text.number
            for text in self.texts
            if text.kind == REASONING and not text.is_whole and text.number in wanted
        } - {len(form.messages) - 1}
        self.trained = wanted - self.lost

    def build(self, given: Conversation) -> MaskedText:
        self.check_written()
        spans = self._trained_spans()
        spans = _subtract(spans, self._made_up_blocks(spans))
        self._check_mask(spans)
        parts = list(self._untrained_parts(given))
        return MaskedText(
            self.form,
            self.rendered.text,
            spans=_subtract(spans, (whole for whole, _ in parts)),
            barred=tuple(bare for _, bare in parts),
            lost_reasoning=tuple(sorted(self.lost)),
            has_reasoning=any(text.kind == REASONING and text.is_whole for text in self.texts),
        )

    @cached_property
    def _turns(self) -> list[Turn]:
        return self.renderer.turns.find(self.form, self.rendered, self.form.answers)

    @cached_property
    def _places(self) -> dict[tuple[int, str], Span | None]:
        return {text[:2]: text.place for text in self.texts}

    def check_written(self) -> None:
        """A trained text must be there as it is. Context must not be left out."""
        # Reasoning comes last, since another form of the conversation may save it.
        for text in sorted(self.texts, key=lambda text: text.kind == REASONING):
            number, kind, _, place = text
            if text.is_whole or (place and number not in self.trained):
                continue
            if kind == TOOL:
                _check_listed_in_instructions(self.form, text.text)
                continue
            message, fix = self.form.messages[number], OTHER_TEMPLATE
            is_beside_calls = kind == REPLY and "tool_calls" in message
            if number not in self.trained and (kind == REASONING or is_beside_calls):
                continue
            has_rest = any(other.place for other in self.texts if other[:2] == (number, kind))
            if kind == REASONING:
                what, fix = "the reasoning", REASONING_FIX
            elif kind == CALL:
                what = "a part of the tool calls" if has_rest else "tool calls"
            elif is_beside_calls:
                what = "the text beside the tool calls"
                fix = "Give a --chat-template that writes it, or remove that text with --apply."
            elif kind == REPLY and (place or CLOSER in text.text):
                what = "a part of this answer"
            else:
                what = f"{'a part of ' * has_rest}this message of the role {message['role']!r}"
            raise BadConversation(f"the chat template omits {what}", fix, number + 1)

    def _trained_spans(self) -> list[Span]:
        everything = [(0, len(self.rendered.text))]
        if len(self.trained) == len(self.form.answers):
            return everything if self.loss == "all" else list(chain(*self._turns))
        spans = {True: Turn(), False: Turn()}  # by whether they are trained
        for group, turn in zip(answers_by_turn(self.form, self._turns), self._turns, strict=True):
            if len({number in self.trained for number in group}) > 1:
                why = "the chat template joins turns, of which some are not to be trained"
                raise unproven(why, group[0] + 1)
            spans[group[0] in self.trained] += turn
        return _subtract(everything, spans[False]) if self.loss == "all" else spans[True]

    def _made_up_blocks(self, spans: list[Span]) -> Iterator[Span]:
        """Such a block lies between the start of a turn and the first of the data's texts."""
        written, empty_block = self.rendered.text, self.renderer.empty_block
        placed = sorted((text.place, text.number, text.kind) for text in self.texts if text.place)
        for start, end in self.rendered.answers or spans:
            at = bisect_left(placed, ((start,),))
            (first, _), number, kind = placed[at] if at < len(placed) else ((end, end), -1, "")
            # Some templates write it as they end the turn before.
            after_text = min(placed[at - 1][0][1], start) if at else start
            found = empty_block.finditer(written, after_text, min(first, end))
            blocks = [block for block in found if block.end() >= start]
            if first < end and number in self.trained and self.answers[number].has_block:
                is_empty = not self.answers[number].reasoning.strip()
                if is_empty and blocks and CLOSER in blocks[-1][0]:
                    blocks.pop()  # that is the answer's own
                    is_empty = not blocks
                if not is_empty and (blocks or (kind == CALL and self.rendered.turns)):
                    what = "an empty think block" if blocks else "a tool call"
                    cause = f"the chat template writes {what} before the answer's reasoning"
                    raise BadConversation(cause, REASONING_FIX, number + 1)
            for block in blocks:
                if self.loss == "all":
                    yield block.span()
                elif _span_at(spans, block.start() + len(block[0].rstrip()) - 1):
                    before = written[after_text : block.start()].rstrip()  # the prompt
                    yield max(after_text + len(before), start), block.end()

    def _check_mask(self, spans: list[Span]) -> None:
        written, with_calls = self.rendered.text, dict[int, set[Span]]()
        fix = TAGS_FIX if self.renderer.template.has_tags else OTHER_TEMPLATE
        for number, kind, _, place in (text for text in self.texts if text.is_whole):
            assert place
            # A think block that is never closed may have its opener in the generation prompt.
            opening = OPENING.match(written, *place) if kind == REPLY else None
            start = opening.end() if opening and opening.end() < place[1] else place[0]
            span = _span_at(spans, start)
            if number in self.trained and not (span and place[1] <= span[1]):
                cause = f"the chat template writes {NAMES[kind]} outside the part that is trained"
                raise BadConversation(cause, OUTSIDE_FIX if kind == REASONING else fix, number + 1)
            is_context = kind in NAMES or (kind == CONTEXT and self.loss != "all")
            if span and is_context and number not in self.trained:
                cause = "the chat template writes this message within the part that is trained"
                raise BadConversation(cause, fix, number + 1)
            if span and kind == CALL:
                with_calls.setdefault(number, set()).add(span)
        for number, holding in with_calls.items():
            calling = "".join(written[start:end] for start, end in holding)
            _check_arguments(self.form, number, calling)

    def _untrained_parts(self, given: Conversation) -> Iterator[tuple[Span, Span]]:
        """Where each was written: with the whitespace at its ends, and without."""
        written = self.rendered.text
        for number, start, end in given.untrained_parts:
            if number not in self.trained:
                continue
            content, edges = content_of(given.messages[number]), []
            for offset, text, at in self._written_pieces(content, number):
                skipped = max(start - offset, 0)
                if (piece := text[skipped : max(end - offset, 0)]).strip():
                    if not written.startswith(text, at):
                        cause = "the chat template escapes this answer, which has an untrained part"
                        raise BadConversation(cause, "Mark all of the answer, or none.", number + 1)
                    at += skipped
                    edges += [at + len(piece) - len(piece.lstrip()), at + len(piece.rstrip())]
            if edges:
                first, last, part = min(edges), max(edges), content[start:end]
                before, after = part[: -len(part.lstrip())], part[len(part.rstrip()) :]
                whole_start = first - len(before) * written.endswith(before, 0, first)
                whole_end = last + len(after) * written.startswith(after, last)
                yield (whole_start, whole_end), (first, last)

    def _written_pieces(self, content: str, number: int) -> Iterator[tuple[int, str, int]]:
        """Of a content, those that were written: each one's start there, its text and its place."""
        answer, written = self.answers[number], self.rendered.text
        reasoning, reply = self._places.get((number, REASONING)), self._places.get((number, REPLY))
        if len(answer.reply) < len(content) and (inner := reasoning or reply):
            opened, closed = reasoning_start(content), len(content) - len(answer.reply)
            # The template may have put its own whitespace between the tags and the texts.
            before = written[: inner[0]].rstrip()
            if reasoning:
                text = answer.reasoning.strip()
                yield content.find(text, opened), text, reasoning[0]
                closer_at = len(written) - len(written[reasoning[1] :].lstrip())
            else:
                closer_at = len(before) - len(CLOSER)
                before = before.removesuffix(CLOSER).rstrip()
            if before.endswith(OPENER) and OPENER in content[:opened]:
                yield content.find(OPENER, 0, opened), OPENER, len(before) - len(OPENER)
            if written.startswith(CLOSER, closer_at):
                yield closed - len(CLOSER), CLOSER, closer_at
        if reply:
            yield len(content) - len(answer.reply.lstrip()), answer.reply.strip(), reply[0]


def _subtract(spans: list[Span], cuts: Iterable[Span]) -> list[Span]:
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


def _span_at(spans: list[Span], at: int) -> Span | None:
    before = bisect_left(spans, (at + 1,)) - 1
    return spans[before] if before >= 0 and at < spans[before][1] else None


def _check_listed_in_instructions(form: Conversation, tool: str) -> None:
    """Some datasets have their tools in the system prompt as well."""
    name = re.compile(rf"[\"'`]{re.escape(tool)}[\"'`]")
    instructions = (message for message in form.messages if message["role"] in INSTRUCTING)
    if not any(name.search(content_of(message)) for message in instructions):
        raise BadConversation(
            f"the chat template omits the tool {tool[:60]!r}",
            "Give a --chat-template that writes tools, or remove the records' 'tools'.",
        )


def _check_arguments(form: Conversation, number: int, written: str) -> None:
    written = written.lower()  # for `true` and `True`
    for call in form.messages[number].get("tool_calls", ()):
        for text in names_and_numbers(call.get("function", call).get("arguments")):
            if not find_text(text.strip().lower(), written, 0, len(written)):
                cause = f"the chat template omits {text[:60]!r} of a tool call's arguments"
                raise BadConversation(cause, OTHER_TEMPLATE, number + 1)
