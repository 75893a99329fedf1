"""The two rules of the mask, for any conversation and every template that trl ships.

The oracle is transformers' renderer and plain searches. Each text has a word of its own for that.
A twin of the conversation, whose texts are short and alike, must then fare just as it does.
"""

import re
from functools import cache
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.chats import (
    DAY,
    TOKENS,
    TOOLS,
    call,
    result,
    trl_renderer,
    trl_template,
    trl_templates,
)
from transformers.utils import chat_template_utils

from textprep.chat.messages import BadConversation, Conversation, is_plain

WORD = re.compile(r"Zq\d+z")
EMPTY_BLOCK = re.compile(
    r"(<think>|<\|channel>thought|\[THINK\]|analysis<\|message\|>)\s*"
    r"(?P<closer></think>|<channel\|>|\[/THINK\]|<\|end\|>)"
    r"|(?<=assistant[>|｜])[>\n]*(?P<lone></think>)",
    re.IGNORECASE,
)
FORMS = st.sampled_from(
    ["{}", "{}", "{}", " {}\n", "{} \"é\\'\n\t語.", "<b>{}</b>", "{} of </think> and <think> tags"]
)
ANSWERS = st.fixed_dictionaries(
    {
        "form": FORMS,
        "reasoning": st.sampled_from([None, None, "field", "inline", "unopened", "empty", ""]),
        "mark": st.sampled_from([None, None, None, "whole", "part"]),
        "is_listed": st.booleans(),
        "calls": st.sampled_from([0, 0, 0, 1, 1, 2]),
        "has_text": st.booleans(),
        "then": st.sampled_from(["user"] * 6 + ["assistant", "system"]),
    }
)
PLANS = st.fixed_dictionaries(
    {
        "start": st.sampled_from(
            [["user"]] * 3 + [["system", "user"]] * 2 + [["system"] * 2 + ["user"], []]
        ),
        "answers": st.lists(ANSWERS, min_size=1, max_size=3),
        "is_cut_short": st.sampled_from([True, True, False]),
        "has_tools": st.sampled_from([False, False, True]),
        "variables": st.sampled_from(
            [{}, {}, {"enable_thinking": False}, {"enable_thinking": True}]
        ),
        "loss": st.sampled_from(["assistant", "assistant", "last", "all"]),
    }
)


class Case:
    """A conversation from a plan, and what each of its texts is."""

    def __init__(self, plan, word):
        self.word, self.texts = word, []  # each text with its message's number and its kind
        self.messages, self.untrained, self.parts, self.own_blocks = [], [], [], 0
        for role in plan["start"]:
            self.say(role)
        for answer in plan["answers"]:
            self.answer(**answer)
            last = len(self.messages)
            for number in range(answer["calls"]):
                self.messages.append(result(self.text("context"), number))
            if not answer["calls"] and answer["then"] != "assistant":
                for role in dict.fromkeys([answer["then"], "user"]):
                    self.say(role)
        if plan["is_cut_short"]:
            del self.messages[last:]
            self.texts = [text for text in self.texts if text[0] < last]
        self.conversation = Conversation(
            self.messages,
            TOOLS if plan["has_tools"] else None,
            plan["variables"],
            tuple(self.untrained),
            all(map(is_plain, self.messages)),
            tuple(self.parts),
        )

    def text(self, kind, form="{}"):
        text = form.format(self.word(len(self.texts)))
        self.texts.append((len(self.messages), kind, text.strip()))
        return text

    def say(self, role):
        # Cohere's template writes a system message only once if it is repeated.
        form = "{}" + "." * len(self.messages) * (role == "system")
        self.messages.append({"role": role, "content": self.text("context", form)})

    def answer(self, form, reasoning, mark, is_listed, calls, has_text, then):
        message, content, number = {"role": "assistant"}, "", len(self.messages)
        if reasoning in ("field", ""):
            text = reasoning and self.text("reasoning", form)
            message |= {"reasoning_content": text, "thinking": text}
        elif reasoning == "empty":
            content, self.own_blocks = "<think>\n\n</think>\n\n", self.own_blocks + 1
        elif reasoning:
            opener = "<think>\n" * (reasoning == "inline")
            content = f"{opener}{self.text('reasoning')}\n</think>\n\n"
        if has_text or not calls:
            if mark == "part":
                text = self.text("untrained")
                self.parts.append((number, len(content), len(content) + len(text) + 1))
                content += f"{text} "
            content += self.text("reply", form)
        halves = [
            {"type": "text", "text": text} for text in re.split(r"(?<= )", content, maxsplit=1)
        ]
        message["content"] = halves if is_listed and content else content
        if calls:
            arguments = [{"city": self.text("call", form), "days": 73} for _ in range(calls)]
            message["tool_calls"] = list(map(call, arguments, range(calls)))
        self.untrained += [number] * (mark == "whole")
        self.messages.append(message)


renderer_of = cache(trl_renderer)


def written_or_refusal(name, loss, conversation):
    renderer = renderer_of(name, loss)
    try:
        return renderer.render(renderer.fit(conversation)), None
    except BadConversation as refusal:
        return None, str(refusal)


def mask_of(written):
    mask = [False] * len(written.text)
    for spans, value in ((written.spans, True), (written.barred, False)):
        for start, end in spans:
            mask[start:end] = [value] * (end - start)
    return mask


def by_transformers(name, conversation):
    texts, _ = chat_template_utils.render_jinja_template(
        [conversation.messages],
        conversation.tools,
        chat_template=trl_template(name),
        **TOKENS,
        **conversation.variables,
    )
    return texts[0]


def place_of(text, row):
    """Where it is, with any backslashes that quoting adds."""
    letters = {"\n": "n", "\t": "t", "é": "u00e9", "語": "u8a9e"}
    spelled = (rf"(?:{c}|\\+{letters[c]})" if c in letters else re.escape(c) for c in text)
    return re.search(r"\\*".join(spelled), row)


def check_rules(case, loss, written):
    row, mask, messages = written.text, mask_of(written), case.messages
    answers = [n for n, message in enumerate(messages) if message["role"] == "assistant"]
    lost = {n for n, kind, text in case.texts if kind == "reasoning" and not place_of(text, row)}
    wanted = set(answers[-1:] if loss == "last" else answers) - set(case.untrained)
    assert len(messages) - 1 not in lost & wanted
    assert set(written.lost_reasoning) & wanted == lost & wanted
    for number, kind, text in case.texts:
        place, word = place_of(text, row), re.search(WORD.search(text)[0], row)
        if kind == "context":
            assert place and any(mask[slice(*place.span())]) == (loss == "all"), text
        elif number in wanted - lost and kind != "untrained":
            assert place and all(mask[slice(*place.span())]), text
        elif word:
            is_joined = loss == "last" and answers[-1] - number == answers[::-1].index(number) > 0
            may_be_trained = is_joined and number not in case.untrained and kind != "untrained"
            assert may_be_trained or not any(mask[slice(*word.span())]), text
        else:
            assert kind == "reasoning" or (kind != "call" and "tool_calls" in messages[number]), (
                text
            )
        if kind == "reasoning" and number in wanted - lost:
            assert not re.search(r"(</think>|<channel\|>)\s*(<think>\s*)?\Z", row[: place.start()])
    if case.conversation.tools:
        assert "Tells it." in row
    first_word = min(found.start() for found in WORD.finditer(row))  # a system prompt may show one
    closers = [block.end() - 1 for block in EMPTY_BLOCK.finditer(row, first_word)]
    assert sum(mask[at] for at in closers) <= case.own_blocks


@pytest.fixture(autouse=True)
def _on_that_day(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: DAY))


@pytest.mark.parametrize("name", trl_templates())
@settings(max_examples=12)
@given(plan=PLANS, word=st.sampled_from(["a", "think", "1"]))
def test_both_rules_hold_or_it_is_refused(name, plan, word):
    case, loss = Case(plan, "Zq{}z".format), plan["loss"]
    written, refusal = written_or_refusal(name, loss, case.conversation)
    if written:
        assert written.text == by_transformers(name, written.conversation)
        check_rules(case, loss, written)

    twin, twins_refusal = written_or_refusal(name, loss, Case(plan, lambda _: word).conversation)
    assert twins_refusal == refusal
    if written:
        mask = mask_of(written)
        for found in reversed(list(WORD.finditer(written.text))):
            mask[slice(*found.span())] = [mask[found.start()]] * len(word)
        assert (twin.text, mask_of(twin)) == (WORD.sub(word, written.text), mask)
