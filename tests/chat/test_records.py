"""The forms in which conversations come, and what is said of bad ones and of bad settings."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, write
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

from textprep import TextprepError

HELLO = [user("Hi"), assistant("Hello")]
ROME = {"city": "Rome"}


def calling(arguments=ROME, **fields):
    asking = {"role": "assistant", "tool_calls": [call(arguments)], **fields}
    return [user("Weather?"), asking, result("Sun"), assistant("Sunny", reasoning_content="Hm")]


def speaker(name, value):
    return {"from": name, "value": value}


def test_every_form_gives_the_same(tmp_path, out):
    messages = [system("Be brief"), *HELLO]
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    records = [
        messages,
        parts,
        [message | {"tool_calls": [], "name": None} for message in messages],
        {"messages": json.dumps(messages)},
        {"messages": list(map(json.dumps, messages)), "prompt": "other", "tools": ""},
        {"messages": HELLO, "system": "Be brief"},
        {
            "conversations": [
                speaker("system", "Be brief"),
                speaker("human", "Hi"),
                speaker("gpt", "Hello"),
            ]
        },
        {"prompt": "Hi", "completion": "Hello", "system": "Be brief", "messages": None},
        {"prompt": "Hi", "completion": "Hello", "system": "Be brief", "messages": ""},
        {"messages": messages, "functions": ["not", "tools"]},
        {"prompt": messages[:2], "completion": messages[2:]},
        {"prompt": json.dumps(messages[:2]), "completion": json.dumps(messages[2:])},
        {"prompt": json.dumps(messages[:2]), "completion": "Hello"},
        {"messages": HELLO, "system": parts[0]["content"]},
    ]
    build_chats([*records, [], {"messages": None}], tmp_path, trl_template("qwen3"))
    found = list(stored(out).values())
    assert found == [found[0]] * len(records)
    assert found[0][0] == saved_tokenizer(out).apply_chat_template(messages)["input_ids"]


def test_tables_give_what_json_gives(tmp_path, out):
    other_tools = [
        {"type": "function", "function": {"name": "now", "parameters": {"type": "object"}}}
    ]
    records = [
        {"data": {"turns": calling()}, "tools": TOOLS},
        {"data": {"turns": calling({"day": 3})}, "tools": other_tools},
        {"data": {"turns": HELLO}, "tools": None},
    ]
    settings = {"chat": True, "tokenizer": tiny_smol(), "messages_field": "data.turns"}
    settings["chat_template"] = write(tmp_path / "t.jinja", trl_template("qwen3").encode())
    build(write_chats(tmp_path / "a.jsonl", records), out, **settings)
    expected, reference = list(stored(out).values()), saved_tokenizer(out)
    for (ids, _), record in zip(expected, records, strict=True):
        assert (
            ids
            == reference.apply_chat_template(record["data"]["turns"], record["tools"])["input_ids"]
        )

    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", newline="") as file:
        cells = [
            (json.dumps(record["data"]["turns"]), json.dumps(record["tools"])) for record in records
        ]
        csv.writer(file).writerows([("data.turns", "tools"), *cells])
    datasets = pytest.importorskip("datasets")
    for given in (tmp_path / "a.parquet", tmp_path / "a.csv", datasets.Dataset.from_list(records)):
        build(given, out, **settings)
        assert list(stored(out).values()) == expected


def test_json_that_is_no_list_of_messages_is_what_was_said(tmp_path, out):
    pairs = [('[{"role": "admin"}]', "[]"), ("Write a chat", json.dumps(HELLO))]
    build_chats(
        [{"prompt": prompt, "completion": answer} for prompt, answer in pairs], tmp_path, CHATML
    )
    for (prompt, completion), text in zip(pairs, marked(out), strict=True):
        assert f"\n{prompt}<" in text and f"«{completion}<" in text


def test_a_binary_column_holds_text(tmp_path, out):
    file, settings = tmp_path / "a.parquet", {"chat": True, "tokenizer": tiny_smol()}
    pq.write_table(pa.table({"messages": [[user(b"Hi"), assistant("Olá".encode())]]}), file)
    build(file, out, **settings)
    assert "«Olá<" in marked(out)[0]
    pq.write_table(pa.table({"messages": [[user(b"Hi"), assistant(b"\xff")]]}), file)
    with pytest.raises(TextprepError, match="in turn 2, the content is neither text"):
        build(file, out, **settings)


def test_an_empty_field_does_not_hide_its_namesake(tmp_path, out):
    function = {"name": "weather", "arguments": ROME}
    answers = [
        assistant("a", reasoning_content="Hm", tool_calls=[call(ROME)]),
        assistant("a", reasoning_content="", thinking="Hm", tool_calls=[], function_call=function),
        assistant("a", thinking="", reasoning="Hm", function_call=json.dumps(function)),
    ]
    build_chats([[user("Hi"), answer] for answer in answers], tmp_path, trl_template("qwen3"))
    first, *others = marked(out)
    assert others == [first, first] and "Hm" in first and "Rome" in first


@pytest.mark.parametrize("name", ["qwen2_5", "deepseekv3", "llama3_1", "gptoss"])
def test_a_tool_call_is_written_alike_in_any_form(name, tmp_path, out):
    forms = [calling(), calling(json.dumps(ROME)), calling(content=None)]
    build_chats(forms, tmp_path, trl_template(name), add_token=END_TOKENS)
    first, *others = marked(out)
    assert others == [first, first] and '{"city": "Rome"}' in first.partition("«")[2]


def test_sharegpts_tool_calls(tmp_path, out):
    function = json.dumps({"name": "weather", "arguments": ROME})
    turns = [
        speaker("human", "Weather?"),
        speaker("function_call", function),
        speaker("observation", "Sun"),
    ]
    records = [
        {"conversations": turns, "tools": json.dumps(TOOLS)},
        {"messages": calling()[:3], "tools": TOOLS},
        {"messages": calling()[:3], "functions": [tool["function"] for tool in TOOLS]},
    ]
    build_chats(records, tmp_path, trl_template("qwen3"))
    first, second, third = marked(out)
    assert first == second == third


def test_answers_in_a_prompt_or_of_no_weight_are_only_context(tmp_path, out):
    records = [
        {"prompt": [*HELLO, user("More")], "completion": [assistant("Yes")]},
        [user("Hi"), assistant("Hello", weight=0), user("More"), assistant("Yes", weight=1)],
        {"prompt": [assistant("Hello")], "completion": [user("More"), assistant("Yes")]},
    ]
    build_chats(records, tmp_path, CHATML)
    assert [(text.count("«"), "«Yes<" in text) for text in marked(out)] == [(1, True)] * 3


def test_a_lone_surrogate_is_replaced(tmp_path, out):
    summary = build_chats([[user("a"), assistant("b\ud800")]], tmp_path)
    assert summary.ledger.replaced_surrogates == 1 and "«b\ufffd<" in marked(out)[0]


BAD_RECORDS = {
    "in turn 2, there is no role 'asistant'. Did you mean 'assistant'": [
        user("a"),
        {"role": "asistant", "content": "b"},
    ],
    "in turn 1, there is no role \"\\['user'\\]\"": [{"role": ["user"], "content": "a"}],
    "in turn 2, there is no role 'alien'": {
        "conversations": [speaker("human", "a"), speaker("alien", "b")]
    },
    "in turn 1, the message has no 'role' or 'from'; its fields are 'who'": [{"who": "user"}],
    "in turn 2, the message has no content": [user("a"), assistant(None)],
    "in turn 2, the message has no content; its fields are 'role', 'text'": [
        user("a"),
        {"role": "assistant", "text": "b"},
    ],
    "in turn 1, the content has a part of the type 'image'": [user([{"type": "image"}])],
    "in turn 1, the content is neither text": [user(3)],
    "in turn 1, the message is no object": ["Hi"],
    "field 'messages' is no list": {"messages": "Hi"},
    "no field 'messages'; the fields are 'turns'. Name the list": {"turns": HELLO},
    "'tools' is no list of objects": {"messages": HELLO, "tools": "{"},
    "'chat_template_kwargs' cannot set 'tools'": {
        "messages": HELLO,
        "chat_template_kwargs": {"tools": 1},
    },
    "in turn 2, the chat template omits tool calls": calling(),
    "in turn 3, the chat template fails: Conversation roles must alternate": [
        *HELLO,
        *HELLO[::-1],
        *HELLO,
    ],
}


def test_a_bad_record_is_named_with_its_turn(tmp_path, out):
    settings = {"template": trl_template("gemma"), "add_token": END_TOKENS}
    for message, record in BAD_RECORDS.items():
        with pytest.raises(TextprepError, match=rf"chats\.jsonl, line 2: {message}"):
            build_chats([HELLO, record], tmp_path, **settings)
    records = [*BAD_RECORDS.values(), HELLO]
    summary = build_chats(records, tmp_path, on_error="skip", max_rejected=1, **settings)
    assert summary.ledger.documents.dropped == {"rejected": len(BAD_RECORDS)}
    assert list(stored(out)) == [("chats.jsonl", len(records))]


def test_an_empty_answer_warns(tmp_path):
    records = [{"prompt": "Hi", "completion": ""}, [user(""), assistant("a")], calling(content="")]
    warnings = " ".join(build_chats(records, tmp_path, trl_template("qwen3")).warnings)
    assert "1 conversation(s) have an empty answer" in warnings


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        *(
            ({"format": name}, "has no place for the loss mask")
            for name in ("megatron", "nanotron", "llmc")
        ),
        ({"pack": "concat"}, "would cut conversations"),
        ({"overflow": "chop"}, "would cut conversations"),
        ({"bos": True}, "--bos has no effect with --chat"),
        ({"text_field": "body"}, "Use --messages-field"),
        ({"quality": "c4"}, "would break up the messages"),
        ({"tokenizer": "gpt2"}, "has no chat template. Give one with --chat-template"),
        ({"chat_template": "absent.jinja"}, "There is no file .*absent.jinja"),
        ({"chat_date": "today"}, "chat_date.* cannot be 'today'"),
        ({"template": "a\n{% for m in messages %}"}, r"template\.jinja, line 2: not valid Jinja"),
        ({"template": "{{ 1 | random }}"}, "not valid Jinja"),
        ({"template": " "}, "does not write what the user and the assistant say"),
        (
            {"template": CHATML + "{% generation %}x{% endgeneration %}"},
            "leave out the assistant's text",
        ),
        ({"chat": False}, "For conversations, pass --chat"),
        ({"chat": False, "loss": "all"}, "--loss has no effect without --chat"),
        ({"chat": False, "pack": "pad", "overflow": "truncate"}, "is for --chat"),
    ],
)
def test_a_mistake_in_the_settings_is_named(settings, message, tmp_path, command):
    template = settings.get("template")
    flags = (
        ["--chat-template", write(tmp_path / "template.jinja", template.encode())]
        if template
        else []
    )
    for name, value in ({"chat": True, "tokenizer": tiny_smol()} | settings).items():
        if value and name != "template":
            flags += [f"--{name.replace('_', '-')}", *([] if value is True else [value])]
    with pytest.raises(TextprepError, match=message.replace("chat_date", "chat.date")):
        command("build", write_chats(tmp_path / "a.jsonl", [HELLO]), "-o", tmp_path / "out", *flags)


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__.__mro__",
        "messages.append(1)",
        "messages[0].update(role='x')",
        "dict.update(messages[0], role='x')",
        "namespace(__html__=1)",
        "'{0.__class__.__name__}'.format(1)",
        "strftime_now.__globals__.keys()",
    ],
)
def test_a_template_stays_in_its_sandbox(expression, tmp_path):
    with pytest.raises(TextprepError, match="line 1: in turn 1, the chat template fails"):
        build_chats([HELLO], tmp_path, "{{ " + expression + " }}" + CHATML)


def test_a_template_file_as_people_save_it(tmp_path, out):
    build_chats([HELLO], tmp_path, CHATML)
    expected = marked(out)
    build_chats([HELLO], tmp_path, "\ufeff" + CHATML.replace("\n", "\r\n") + "\r\n")
    assert marked(out) == expected
    config = write(tmp_path / "config.json", json.dumps({"chat_template": CHATML}).encode())
    build_chats([HELLO], tmp_path, chat_template=config)
    assert marked(out) == expected
    with pytest.raises(TextprepError, match="is not UTF-8"):
        build_chats([HELLO], tmp_path, chat_template=write(tmp_path / "t", CHATML.encode("utf-16")))
