"""Every template that trl ships, against transformers and against its twin with tags."""

import re
from types import SimpleNamespace

import pytest
from support.chats import (
    DAY,
    TOKENS,
    TOOLS,
    assistant,
    call,
    result,
    system,
    trl_renderer,
    trl_templates,
    user,
)
from transformers.utils import chat_template_utils

from textprep.chat.conversations import conversation_of
from textprep.chat.messages import BadConversation

TEMPLATES = trl_templates()
EMPTY_BLOCK = r"<think>\s*</think>|<\|channel>thought\n<channel\|>|(?<=>)\n?</think>"
THOUGHT = {"reasoning_content": "think0"}
CALLING = assistant("", tool_calls=[call({"city": "answer0"})])
RECORDS = {
    "one round": {"messages": [user("ask0"), assistant("answer0")]},
    "one thought": {"messages": [user("ask0"), assistant("answer0", **THOUGHT)]},
    "two rounds": {
        "messages": [user("ask0"), assistant("<b>answer0"), user("ask1"), assistant("answer1")]
    },
    "unanswered": {"messages": [system("ask2"), user("ask0"), assistant("answer0"), user("ask1")]},
    "no thinking": {
        "messages": [user("ask0"), assistant("answer0")],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    "tools": {
        "messages": [user("ask0"), CALLING, result("ask1"), assistant("answer1")],
        "tools": TOOLS,
    },
}

REFUSALS = {
    "one thought": "in turn 2, the chat template (omits|writes) the reasoning",
    "unanswered": "in turn 1, .*(System role not|must alternate)",
    "tools": "in turn 2, the chat template omits tool calls|omits the tool 'weather'",
}

# Where we differ from a twin: what it alone trains, what we alone train, and why.
DIFFERENCES = {
    # The turn has ended at <|end|>. The twin also trains the end token of the whole text.
    r"phi3|phi3_5|phi4_mini(_reasoning)?": ({"</s>"}, set()),
    # After a tool's result the generation prompt is empty, so the model writes the header.
    r"diffusion_gemma": (set(), {"<|turn>model"}),
    # The twin takes a turn's reasoning for a part of the prompt, though no prompt can hold it.
    r"qwen3_5_nothink": (set(), {"<think>think0</think>"}),
    # These have tags of their own, around more than the twin's. We follow them.
    r"laguna(_v2)?": (set(), {"<assistant>", "<assistant><think>think0</think>"}),
    r"laguna_v3": (set(), {"<assistant>"}),
    r"laguna_v4": (set(), {"<assistant><think>", "<assistant>"}),
    r"muse_spark": (set(), {"<|start|>assistant"}),
}


@pytest.fixture(autouse=True)
def _on_that_day(monkeypatch):
    monkeypatch.setattr(chat_template_utils, "datetime", SimpleNamespace(now=lambda: DAY))


def by_transformers(template, conversation, count=None, **options):
    """The text, and the spans of its tags."""
    texts, spans = chat_template_utils.render_jinja_template(
        [conversation.messages[:count]],
        conversation.tools,
        chat_template=template,
        **options,
        **TOKENS,
        **conversation.variables,
    )
    return texts[0], spans and spans[0]


def characters(text, spans):
    """Without white space and empty think blocks, which some twins train and no model writes."""
    text = re.sub(EMPTY_BLOCK, lambda block: " " * len(block[0]), text)
    return {at for start, end in spans for at in range(start, end) if not text[at].isspace()}


def stretches(text, places):
    kept = "".join(
        char if at in places else "" if char.isspace() else "\0" for at, char in enumerate(text)
    )
    return set(kept.split("\0")) - {""}


def has_tags(template):
    return re.search(r"\{%-?\s*generation", template)


def written_by(name):
    renderer = trl_renderer(name, "assistant")
    for case, record in RECORDS.items():
        try:
            yield case, renderer.render(renderer.fit(conversation_of(record, "messages", False)))
        except BadConversation as refusal:
            assert re.search(REFUSALS[case], str(refusal))


def test_trl_has_its_templates():
    if not TEMPLATES:
        pytest.skip("trl is not installed")
    assert sum(not name.endswith("_training") for name in TEMPLATES) > 100


@pytest.mark.parametrize("name", [name for name in TEMPLATES if not name.endswith("_training")])
def test_a_stock_template(name):
    template, twin = TEMPLATES[name], TEMPLATES.get(f"{name}_training")
    only_theirs, only_ours, compared = set(), set(), 0
    for case, (conversation, text, spans, *_) in written_by(name):
        tagged = {"return_assistant_tokens_mask": bool(has_tags(template))}
        expected, of_tags = by_transformers(template, conversation, **tagged)
        assert text == expected
        trained = "".join(text[start:end] for start, end in spans)
        assert "ask" not in trained
        assert re.findall(r"answer\d", trained) == re.findall(r"answer\d", text) != []

        if has_tags(template):
            assert characters(text, spans) == characters(text, of_tags)
        elif case != "unanswered":
            prompted, _ = by_transformers(template, conversation, -1, add_generation_prompt=True)
            start = spans[-1][0]
            is_after_prompt = start >= len(prompted) and not characters(
                text, [(len(prompted), start)]
            )
            assert is_after_prompt or not text.startswith(prompted)

        if twin:
            twins_text, twins_spans = by_transformers(
                twin, conversation, return_assistant_tokens_mask=True
            )
            # A twin may write more: GLM's ends the last turn, and OLMo's ends it differently.
            shared = text.removesuffix("</s>") if name.startswith("olmo3_instruct") else text
            if twins_text.startswith(shared):
                ours, theirs = characters(text, spans), characters(twins_text, twins_spans)
                only_theirs |= stretches(shared, theirs - ours)
                only_ours |= stretches(shared, ours - theirs)
                compared += 1

    known = [
        difference for pattern, difference in DIFFERENCES.items() if re.fullmatch(pattern, name)
    ]
    assert [(only_theirs, only_ours)] == (known or [(set(), set())])
    assert compared or not twin


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


ROUND = [user("ask0"), assistant("answer0")]
TWO_CALLS = {"role": "assistant", "tool_calls": [call({"city": f"answer{n}"}, n) for n in (1, 2)]}
OLMOS_CALL = {"role": "assistant", "function_calls": "answer0()"}
ODD_SHAPES = {
    "later system": [*ROUND, system("ask1"), user("ask2"), assistant("answer1")],
    "two systems": [system("ask1"), system("ask2"), *ROUND],
    "two calls": [user("ask0"), TWO_CALLS, result("ask1", 1), result("ask2", 2)],
    "result of no call": [*ROUND, result("ask1"), assistant("answer1")],
    "function_calls": [user("ask0"), OLMOS_CALL],
    "parts": [system(parts("ask1", "ask2")), user("ask0"), assistant(parts("answer0", "answer1"))],
}


@pytest.mark.parametrize(
    ("name", "omitted"),
    [
        ("qwen3", {"function_calls": 2}),
        ("qwen3_vl", {"later system": 3, "two systems": 2, "function_calls": 2}),
        ("gptoss", {"later system": 3, "two systems": 2, "two calls": 2}),
        ("deepseek_r1_distill", {"two systems": 1, "two calls": 2, "function_calls": 2}),
        ("gemma3", {"two calls": 2, "function_calls": 2}),
        ("gemma4", {"result of no call": 3, "function_calls": 2}),
        ("olmo3_instruct", {}),
    ],
)
def test_a_conversation_is_written_whole_or_refused(name, omitted):
    renderer, refused = trl_renderer(name, "all"), {}
    for case, messages in ODD_SHAPES.items():
        try:
            text = renderer.render(
                renderer.fit(conversation_of({"messages": messages}, "messages", False))
            ).text
        except BadConversation as refusal:
            if "omits" in refusal.cause:
                refused[case] = refusal.turn
        else:
            assert all(word in text for word in re.findall(r"(?:ask|answer)\d", str(messages)))
    assert refused == omitted
