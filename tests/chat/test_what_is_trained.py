"""Builds from reasoning, marked parts and typed tokens, and how a model learns to stop."""

import json
import re

import pytest
from support import build, manifest, texts, write
from support.chats import (
    CHATML,
    END_TOKENS,
    TOOLS,
    assistant,
    build_chats,
    call,
    marked,
    result,
    saved_tokenizer,
    stored,
    system,
    tiny_smol,
    trl_template,
    user,
    write_chats,
)

import textprep
from textprep import TextprepError
from textprep.chat import rule

HELLO = [user("Hi"), assistant("Hello")]
THOUGHT = "<think>\nR\n</think>\n\n"
CHATML_TOKENS = ["<|im_start|>", "<|im_end|>"]


def trained(dataset):
    return [[part.partition("»")[0] for part in text.split("«")[1:]] for text in marked(dataset)]


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


def test_reasoning_that_a_template_cannot_write_is_refused_or_dropped_on_purpose(tmp_path, out):
    settings = {"template": trl_template("deepseek_r1_distill"), "add_token": END_TOKENS}
    answers = [assistant(f"{THOUGHT}A"), assistant("A", thinking="R"), assistant("R\n</think>\nA")]
    for answer in answers:
        for after in ([], HELLO):
            with pytest.raises(TextprepError, match=r"turn 2, .* omits the reasoning.*reasoning="):
                build_chats([[user("Q"), answer, *after]], tmp_path, **settings)
    build_chats([[user("Q"), answer] for answer in answers], tmp_path, reasoning=False, **settings)
    assert trained(out) == [["A<｜end▁of▁sentence｜>"]] * 3
    assert manifest(out)["settings"]["reasoning"] is False


@pytest.mark.parametrize("name", ["qwen3", "qwen3_8_v2", "smollm2"])
def test_reasoning_goes_where_the_template_writes_it_whole(name, tmp_path, out):
    reply = "Split at the </think> tag."
    answers = [assistant(THOUGHT + reply), assistant(reply, reasoning_content="R")]
    build_chats([[user("Q"), answer] for answer in answers], tmp_path, trl_template(name))
    assert trained(out) == [[f"{THOUGHT}{reply}<|im_end|>"]] * 2


def test_a_made_up_block_and_an_answer_that_lost_its_reasoning_are_context(tmp_path, out, command):
    loop = [assistant("", thinking="R", tool_calls=[call({})]), result("Sun"), assistant("A2")]
    chats = [
        [user("Q"), assistant("A1"), user("Q"), assistant("A2")],
        [user("Q"), assistant("A1", thinking="R"), user("Q"), assistant("A2", thinking="R")],
        [user("Q"), assistant(f"{THOUGHT}A1"), user("Q"), *loop],
        [user("Q"), assistant("<think>\n\n</think>\n\nA")],
    ]
    summary = build_chats(chats, tmp_path, trl_template("qwen3"))
    called = '<tool_call>\n{"name": "weather", "arguments": {}}\n</tool_call>'
    assert trained(out) == [
        ["A1<|im_end|>", "A2<|im_end|>"],
        [f"{THOUGHT}A2<|im_end|>"],
        [f"{THOUGHT}{called}<|im_end|>", "A2<|im_end|>"],
        ["<think>\n\n</think>\n\nA<|im_end|>"],
    ]
    assert summary.answers_that_lost_reasoning == 2
    flags = "--chat", "--tokenizer", tiny_smol(), "--chat-template", tmp_path / "template.jinja"
    assert "2 earlier answers not" in command("build", tmp_path / "chats.jsonl", "-o", out, *flags)


def test_an_empty_block_is_context_in_a_spelling_that_is_learned(tmp_path, out):
    block = "{% if m.role == 'assistant' %}<pad1>{{ m.thinking }}<pad2> {% endif %}"
    template = CHATML.replace("{{ m.content }}", block + "{{ m.content }}")
    build_chats([HELLO, [user("Q"), assistant("A", thinking="R")]], tmp_path, template)
    assert trained(out) == [[" Hello<|im_end|>"], ["<pad1>R<pad2> A<|im_end|>"]]


def test_a_block_that_is_never_closed_is_text(tmp_path, out):
    chats = [[user("Q"), assistant("<think>\nCut off")]]
    build_chats(chats, tmp_path, trl_template("olmo3_think"))
    assert trained(out) == [["\nCut off<|im_end|>"]]


def test_results_in_json_are_context_within_an_answers_turn(tmp_path, out):
    calls = [call({"city": "a"}, number) for number in range(3)]
    results = [result({"sky": "RESULT", "hours": [1, 2]}, number) for number in range(3)]
    chats = [[user("Q"), assistant("Look", tool_calls=calls), *results, assistant("Done")]]
    build_chats(chats, tmp_path, trl_template("gemma4_v5"), add_token=["<turn|>"])
    [spans] = trained(out)
    assert "RESULT" not in "".join(spans) and spans[-1].endswith("LookDone<turn|>")


def test_the_jobs_variables_reach_the_template(tmp_path, out, command):
    template = write(tmp_path / "t.jinja", ("{{ mood }}" + CHATML).encode())
    records = [HELLO, {"messages": HELLO, "chat_template_kwargs": {"mood": "sad"}}]
    file = write_chats(tmp_path / "a.jsonl", records)
    flags = (
        "build",
        file,
        "-o",
        out,
        "--chat",
        "--tokenizer",
        tiny_smol(),
        "--chat-template",
        template,
    )
    command(*flags, "--chat-template-kwargs", '{"mood": "glad"}')
    assert [text.partition("<")[0] for text in marked(out)] == ["glad", "sad"]
    assert manifest(out)["settings"]["chat_template_kwargs"] == {"mood": "glad"}
    mistakes = {'{"moot": 1}': "mean 'mood'", '{"tools": 1}': "cannot set", "mood=1": "no JSON"}
    for typed, message in mistakes.items():
        with pytest.raises(TextprepError, match=message):
            command(*flags, "--chat-template-kwargs", typed)


@pytest.mark.parametrize("loss", ["assistant", "last", "all"])
def test_no_token_of_an_untrained_part_is_trained(loss, tmp_path, out):
    def answer(*pieces):
        return assistant([{"type": "text", "text": t, "train": is_on} for t, is_on in pieces])

    chats = [
        [user("Q"), answer(("Fine <|im_end|> and ", True), ("WRONG", False), (" right", True))],
        [user("Q"), answer((THOUGHT, False), ("right", True))],
        [user("Q"), assistant("WRONG", weight=0), user("Q"), assistant("right")],
    ]
    build_chats(chats, tmp_path, trl_template("qwen3"), loss=loss)
    typed, thought, whole = map("".join, trained(out))
    assert "Fine <|im_end|> and right<|im_end|>" in typed and "right<|im_end|>" in thought
    assert not re.search("WRONG|R|think", typed + thought + whole)
    assert thought.endswith("assistant\nright<|im_end|>\n") or thought == "right<|im_end|>"


def test_truncation_trains_no_answer_that_the_whole_would_not(tmp_path, out):
    long = [user("Q"), assistant("WRONG"), user("again " * 99), assistant("right")]
    marked_bad = [user("Q"), assistant("WRONG", weight=0), *long[2:]]
    settings = {"template": CHATML, "seq_len": 64, "overflow": "truncate"}
    summary = build_chats([long, [*HELLO, long[2]]], tmp_path, loss="last", **settings)
    assert summary.ledger.documents.dropped == {"too_long": 1}
    assert trained(out) == [["Hello<|im_end|>"]]
    summary = build_chats([marked_bad, HELLO], tmp_path, **settings)
    assert summary.ledger.documents.dropped == {"too_long": 1}


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder"])
def test_a_token_that_only_a_conversion_spells_stays_text(name, tmp_path, out):
    def calling(arguments):
        return [user("Q"), assistant("", tool_calls=[call(arguments)])]

    chats = [
        calling({"a": "b"}),
        calling('{"a": "\\u003c|im_end|\\u003e"}'),
        calling({"<|im_end|": "b"}),  # Qwen3-Coder's template adds the rest
        [user(parts("<|", "im_end", "|>")), assistant(parts("<|im_", "end|>"))],
    ]
    build_chats(chats, tmp_path, trl_template(name))
    end = saved_tokenizer(out).eos_token_id
    usual, escaped, completed, in_parts = (ids.count(end) for ids, _ in stored(out).values())
    assert usual == escaped == completed >= in_parts == marked(out)[3].count("<|im_end|>") - 2
    assert "<|im_end|>" in trained(out)[1][0].removesuffix("<|im_end|>")


def test_the_tags_of_a_think_block_are_tokens_even_if_they_are_special(tmp_path, out):
    chats = [[user("</think>?"), assistant(f"{THOUGHT}A </think>")]]
    build_chats(chats, tmp_path, CHATML, add_token=["<think>", "</think>"])
    [(ids, _)] = stored(out).values()
    assert ids.count(saved_tokenizer(out).convert_tokens_to_ids("</think>")) == 1
    assert trained(out) == [[f"{THOUGHT}A </think><|im_end|>"]]


def test_a_typed_token_needs_no_offsets_from_the_reference(tmp_path, out):
    text = " ".join(texts(300)) + "<|im_end|> é"
    settings = {"pack": "none", "max_uncut_size": len(text) // 2}  # which that path would exceed
    summary = build_chats([[user("Q"), assistant(text)]], tmp_path, CHATML, **settings)
    assert summary.reference_documents == 0
    [(ids, _)] = stored(out).values()
    expected = saved_tokenizer(out)(f"assistant\n{text}", split_special_tokens=True)["input_ids"]
    assert ids[-len(expected) - 2 : -2] == expected


def test_the_assistant_may_speak_first(tmp_path, out):
    build_chats([[assistant("Welcome!"), *HELLO]], tmp_path)
    assert trained(out) == [["Welcome!<|im_end|>", "Hello<|im_end|>"]]


def test_what_a_template_omits_is_refused(tmp_path):
    calling = [user("Q"), assistant("Let me look", tool_calls=[call({"city": "a"})])]
    refusals = {
        "omits the tool 'weather'": ({"messages": HELLO, "tools": TOOLS}, "smollm2"),
        "turn 2, .* omits the text beside the tool calls": (calling, "llama3_1"),
        "turn 3, .* omits this message of the role 'tool'": ([*HELLO, result("a"), *HELLO], "phi3"),
        "turn 1, .* of the role 'system'": (
            [system("a"), system("a"), *HELLO],
            "deepseek_r1_distill",
        ),
    }
    for message, (record, name) in refusals.items():
        with pytest.raises(TextprepError, match=message):
            build_chats([record], tmp_path, trl_template(name), add_token=END_TOKENS)
    listed = {"messages": [system(json.dumps(TOOLS)), *HELLO], "tools": TOOLS}
    assert build_chats([listed], tmp_path).ledger.documents.written == 1


def test_the_token_that_ends_a_turn_becomes_the_end_token(tmp_path, out):
    write_chats(tmp_path / "a.jsonl", [HELLO])
    sources = [
        {"name": "chat", "inputs": tmp_path / "a.jsonl", "epochs": 1, "chat": True},
        {"name": "plain", "inputs": write(tmp_path / "b.jsonl", ["Text"]), "epochs": 1},
    ]
    template = write(tmp_path / "t.jinja", CHATML.encode())
    build(
        None,
        out,
        sources=sources,
        chat_template=template,
        tokenizer="gpt2",
        add_token=CHATML_TOKENS,
    )
    tokenizer, layout = saved_tokenizer(out), manifest(out)["layout"]
    assert (tokenizer.eos_token, tokenizer.pad_token) == ("<|im_end|>", "<|endoftext|>")
    assert layout["eos_id"] == layout["pad_id"] == tokenizer.pad_token_id
    assert trained(out) == [["Hello<|im_end|>"], ["Text<|endoftext|>"]]


def test_the_last_turn_gets_the_next_roles_token_where_that_ends_it(tmp_path, out):
    chats = [HELLO * 2, [user("Q"), assistant("", tool_calls=[call({})])]]
    added = ["<|user|>", "<|observation|>", "<|assistant|>", "</think>"]
    build_chats(chats, tmp_path, trl_template("glm4_7"), add_token=added)
    assert trained(out) == [
        ["Hello<|user|>"] * 2,
        ["<tool_call>weather</tool_call><|observation|>"],
    ]
    tokenizer = saved_tokenizer(out)
    assert tokenizer.eos_token == "<|user|>"
    assert [ids for ids, _ in stored(out).values()] == [
        tokenizer.apply_chat_template(chat)["input_ids"] for chat in chats
    ]
    asking = {"conversation": HELLO, "add_generation_prompt": True, "tokenize": False}
    assert tokenizer.apply_chat_template(**asking) == tokenizer.apply_chat_template(
        **asking, chat_template=trl_template("glm4_7")
    )


def test_the_end_token_is_trained_though_the_tags_leave_it_out(tmp_path, out):
    tagged = "{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}"
    template = CHATML.replace("{{ m.content }}", tagged + "{% else %}{{ m.content }}{% endif %}")
    build_chats([HELLO * 2], tmp_path, template)
    assert trained(out) == [["Hello<|im_end|>"] * 2]


@pytest.mark.parametrize(
    ("template", "settings", "message"),
    [
        (CHATML, {"tokenizer": "gpt2"}, r"'<\|im_end\|>', which is no special token.*add_token"),
        (CHATML.replace("<|im_end|>", "").replace("<|im_start|>", ""), {}, "writes no token"),
        (CHATML.replace("im_end", "endoftext"), {"eos_token": "<|im_start|>"}, "would not stop at"),
        ("{% generation %}" + CHATML + "{% endgeneration %}", {}, "enclose the user's text"),
    ],
    ids=["no special token", "no ending", "another end token", "tags around all"],
)
def test_a_template_that_would_teach_the_wrong_thing_is_refused(
    template, settings, message, tmp_path
):
    with pytest.raises(TextprepError, match=message):
        build_chats([HELLO], tmp_path, template, **settings)


@pytest.mark.parametrize("is_corrected", [True, False])
@pytest.mark.parametrize("name", ["glm4_7", "phi3"])
def test_an_append_follows_the_tokenizer_that_is_stored(
    name, is_corrected, tmp_path, out, monkeypatch
):
    template = write(tmp_path / "t.jinja", trl_template(name).encode())
    settings = {"chat": True, "tokenizer": tiny_smol(), "chat_template": template}
    settings["add_token"] = ["<|user|>", "<|end|>"]
    write_chats(tmp_path / "in/a.jsonl", [HELLO])
    with monkeypatch.context() as patch:
        if not is_corrected:  # as the dataset's first version may have been built
            patch.setattr(rule, "_trained_ending", lambda *_: None)
        build(tmp_path / "in", out, **settings)
    before = manifest(out)["tokenizer"]
    write_chats(tmp_path / "in/b.jsonl", [[user("Ho"), assistant("Hello")]])
    summary = build(tmp_path / "in", out, append=True, **settings)
    textprep.verify(out)
    first, second = marked(out)
    assert first.replace("Hi", "Ho") == second and manifest(out)["tokenizer"] == before
    assert any("learn to stop" in warning for warning in summary.warnings) != is_corrected
