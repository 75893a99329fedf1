"""What is trained of a rendered conversation. Two rules hold for each, or it is refused:

1. All the text of a trained answer is inside the mask.
2. The mask has nothing that the data marks as untrained, and no think block that is made up.
"""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from itertools import chain
from typing import NamedTuple

from textprep.chat.conversations import Conversation
from textprep.chat.delimiters import answers_in
from textprep.chat.habits import OTHER_TEMPLATE, Habits
from textprep.chat.messages import ASSISTANT, INSTRUCTING, BadConversation, content_of
from textprep.chat.places import (
    CALL,
    CONTEXT,
    REASONING,
    REPLY,
    TOOL,
    Text,
    find,
    locate,
    unmarked_in,
)
from textprep.chat.reasoning import CLOSER, OPENER, OPENING, Answer, reasoning_start
from textprep.chat.spans import SpanFinder, Turn, answers_by_turn, unproven, without
from textprep.chat.template import SHORT, Rendered, Span

REASONING_FIX = (
    "Give a --chat-template that writes it, or switch that on with --chat-template-kwargs. "
    "--no-reasoning trains the answers without it."
)
OUTSIDE_FIX = (
    "Switch thinking on with --chat-template-kwargs, or pass --no-reasoning to train without it."
)
TAGS_FIX = "Correct its {% generation %} tags, or remove them."
NAMES = {REASONING: "the reasoning", REPLY: "the answer's text", CALL: "a tool call"}


class Written(NamedTuple):
    conversation: Conversation  # as the template got it
    text: str
    spans: list[Span]  # a token is trained if it has a character of these
    barred: tuple[Span, ...] = ()  # unless it has one of these
    lost_reasoning: tuple[int, ...] = ()  # the answers that are context for that reason
    has_reasoning: bool = False


def trained_answers(conversation: Conversation, loss: str) -> list[int]:
    """By the marks of the data and the job."""
    answers, untrained = conversation.answers, set(conversation.untrained)
    return [n for n in (answers[-1:] if loss == "last" else answers) if n not in untrained]


class Masker:
    def __init__(self, habits: Habits, loss: str) -> None:
        self.template, self.loss = habits.template, loss
        self.finder, self.empty_block = SpanFinder(habits), habits.empty_block

    def of_plain(self, conversation: Conversation, rendered: Rendered) -> list[Span] | None:
        """A shortcut for `of_any` where the texts are bare and all there. None if they are not."""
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

        turns, spans = self.finder.turns(conversation, rendered, numbers), []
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

    def of_any(
        self,
        given: Conversation,
        form: Conversation,
        answers: Mapping[int, Answer],
        rendered: Rendered,
    ) -> Written:
        """`form` is what the template got: `given`, perhaps with its reasoning moved."""
        texts = locate(form, answers, rendered, self.template)
        wanted = set(trained_answers(form, self.loss))
        if self.loss == "last" and wanted:  # the template may have joined others to it
            turns = self.finder.turns(form, rendered, form.answers)
            wanted = set(answers_by_turn(form, turns)[-1]) - set(form.untrained)
        # Many templates mean to leave out the reasoning of earlier turns.
        lost = {
            text.number
            for text in texts
            if text.kind == REASONING and not _is_whole(text) and text.number in wanted
        } - {len(form.messages) - 1}
        trained = wanted - lost
        _check_written(form, texts, trained)

        spans = self._spans(form, rendered, trained)
        spans = without(spans, self._made_up_blocks(rendered, spans, texts, answers, trained))
        self._check_mask(form, rendered.text, spans, texts, trained)
        parts = list(_untrained_parts(given, answers, rendered.text, texts, trained))
        spans, barred = without(spans, (whole for whole, _ in parts)), tuple(b for _, b in parts)
        has_reasoning = any(text.kind == REASONING and _is_whole(text) for text in texts)
        return Written(form, rendered.text, spans, barred, tuple(sorted(lost)), has_reasoning)

    def _spans(self, form: Conversation, rendered: Rendered, trained: set[int]) -> list[Span]:
        numbers, everything = form.answers, [(0, len(rendered.text))]
        if self.loss == "all" and len(trained) == len(numbers):
            return everything
        turns = self.finder.turns(form, rendered, numbers)
        if len(trained) == len(numbers):
            return list(chain(*turns))
        spans = {True: Turn(), False: Turn()}  # by whether they are trained
        for group, turn in zip(answers_by_turn(form, turns), turns, strict=True):
            if len({number in trained for number in group}) > 1:
                why = "the chat template joins turns, of which some are not to be trained"
                raise unproven(why, group[0] + 1)
            spans[group[0] in trained] += turn
        return without(everything, spans[False]) if self.loss == "all" else spans[True]

    def _made_up_blocks(
        self,
        rendered: Rendered,
        spans: list[Span],
        texts: list[Text],
        answers: Mapping[int, Answer],
        trained: set[int],
    ) -> Iterator[Span]:
        """Such a block lies between the start of a turn and the first of the data's texts."""
        placed = sorted((text.place, text.number, text.kind) for text in texts if text.place)
        for start, end in answers_in(rendered) or spans:
            at = bisect_left(placed, ((start,),))
            (first, _), number, kind = placed[at] if at < len(placed) else ((end, end), -1, "")
            # Some templates write it as they end the turn before.
            after_text = min(placed[at - 1][0][1], start) if at else start
            found = self.empty_block.finditer(rendered.text, after_text, min(first, end))
            blocks = [block for block in found if block.end() >= start]
            if first < end and number in trained and answers[number].has_block:
                is_empty = not answers[number].reasoning.strip()
                if is_empty and blocks and CLOSER in blocks[-1][0]:
                    blocks.pop()  # that is the answer's own
                    is_empty = not blocks
                if not is_empty and (blocks or (kind == CALL and rendered.turns)):
                    what = "an empty think block" if blocks else "a tool call"
                    cause = f"the chat template writes {what} before the answer's reasoning"
                    raise BadConversation(cause, REASONING_FIX, number + 1)
            for block in blocks:
                if self.loss == "all":
                    yield block.span()
                elif _span_at(spans, block.start() + len(block[0].rstrip()) - 1):
                    before = rendered.text[after_text : block.start()].rstrip()  # the prompt
                    yield max(after_text + len(before), start), block.end()

    def _check_mask(
        self,
        form: Conversation,
        written: str,
        spans: list[Span],
        texts: list[Text],
        trained: set[int],
    ) -> None:
        with_calls = dict[int, set[Span]]()
        fix = TAGS_FIX if self.template.has_tags else OTHER_TEMPLATE
        for number, kind, _, place in filter(_is_whole, texts):
            assert place
            # A think block that is never closed may have its opener in the generation prompt.
            opening = OPENING.match(written, *place) if kind == REPLY else None
            span = _span_at(
                spans, opening.end() if opening and opening.end() < place[1] else place[0]
            )
            if number in trained and not (span and place[1] <= span[1]):
                cause = f"the chat template writes {NAMES[kind]} outside the part that is trained"
                raise BadConversation(cause, OUTSIDE_FIX if kind == REASONING else fix, number + 1)
            is_context = kind in NAMES or (kind == CONTEXT and self.loss != "all")
            if span and is_context and number not in trained:
                cause = "the chat template writes this message within the part that is trained"
                raise BadConversation(cause, fix, number + 1)
            if span and kind == CALL:
                with_calls.setdefault(number, set()).add(span)
        for number, holding in with_calls.items():
            _check_arguments(form, number, "".join(written[start:end] for start, end in holding))


def _span_at(spans: list[Span], at: int) -> Span | None:
    before = bisect_left(spans, (at + 1,)) - 1
    return spans[before] if before >= 0 and at < spans[before][1] else None


def _is_whole(text: Text) -> bool:
    return text.place is not None and text.place[1] > text.place[0]


def _check_written(form: Conversation, texts: list[Text], trained: set[int]) -> None:
    """A trained text must be there as it is. Context must not be left out."""
    # Reasoning comes last, since another form of the conversation may save it.
    for text in sorted(texts, key=lambda text: text.kind == REASONING):
        number, kind, _, place = text
        if _is_whole(text) or (place and number not in trained):
            continue
        if kind == TOOL:
            _check_listed_in_instructions(form, text.text)
            continue
        message, fix = form.messages[number], OTHER_TEMPLATE
        is_beside_calls = kind == REPLY and "tool_calls" in message
        if number not in trained and (kind == REASONING or is_beside_calls):
            continue
        has_rest = any(other.place for other in texts if other[:2] == (number, kind))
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
        for text in unmarked_in(call.get("function", call).get("arguments")):
            if not find(text.strip().lower(), written, 0, len(written)):
                cause = f"the chat template omits {text[:60]!r} of a tool call's arguments"
                raise BadConversation(cause, OTHER_TEMPLATE, number + 1)


def _untrained_parts(
    given: Conversation,
    answers: Mapping[int, Answer],
    written: str,
    texts: list[Text],
    trained: set[int],
) -> Iterator[tuple[Span, Span]]:
    """Where each was written: with the whitespace at its ends, and without."""
    places = {text[:2]: text.place for text in texts}
    for number, start, end in given.untrained_parts:
        if number not in trained:
            continue
        content, edges = content_of(given.messages[number]), []
        for offset, text, at in _stretches(content, answers[number], number, places, written):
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
            yield (whole_start, last + len(after) * written.startswith(after, last)), (first, last)


def _stretches(
    content: str,
    answer: Answer,
    number: int,
    places: Mapping[tuple[int, str], Span | None],
    written: str,
) -> Iterator[tuple[int, str, int]]:
    """Of a content, those that were written: each one's start there, its text and its place."""
    reasoning, reply = places.get((number, REASONING)), places.get((number, REPLY))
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
