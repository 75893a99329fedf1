"""The records of other tools: the conversation that each means, or why it is refused."""

import copy
import csv
import json
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, write
from support.chats import CHATML, TOOLS, assistant, build_chats, marked, system, tiny_smol, user

from textprep import TextprepError
from textprep.chat.conversations import conversation_of, with_conversation
from textprep.chat.messages import BadConversation, content_of
from textprep.chat.tables import parse_nested
from textprep.readers.documents import Rewritten
from textprep.readers.fields import FIELDS

HELLO = [user("Hi"), assistant("Hello")]
MORE = [user("More?"), assistant("Yes")]
ROME = {"name": "weather", "arguments": {"city": "Rome"}}
CALL = {"type": "function", "function": ROME}
SCHEMA = TOOLS[0]["function"]


def read(record, field="messages"):
    return conversation_of(
        {"messages": record} if isinstance(record, list) else record, field, False
    )


def part(text, **fields):
    return {"type": "text", "text": text, **fields}


def corrected(answer=None, **fields):
    return [user("Hi"), assistant(answer or "WRONG", **fields), *MORE]


def untrained_texts(conversation):
    messages, parts = conversation.messages, conversation.untrained_parts
    return [content_of(messages[number])[start:end] for number, start, end in parts]


HELLOS = [
    {"instruction": "Hi", "input": "", "output": "Hello", "text": "Hi Hello", "prompt": "# Hi"},
    {"INSTRUCTION": "Hi", "RESPONSE": "Hello"},
    {"query": "Hi", "response": "Hello", "history": []},
    {"question": "Hi", "answer": "Hello", "category": "small talk"},
    {"input": "Hi", "output": "Hello"},
    {"instruction": "Hi", "input": float("nan"), "context": False, "output": "Hello"},
    {"prompt": "", "completion": "", "query": "Hi", "response": "Hello"},
    {"prompt": "Hi", "completion": "Hello", "input": "Hi", "label": True},
    {"conversation": [{"human": "Hi", "assistant": "Hello"}]},
    {"conversations": [{"role": "human", "value": "Hi"}, {"from": "GPT", "value": "Hello"}]},
    {"messages": HELLO[:1], "response": "Hello"},
    {"messages": repr(HELLO)},
    {"prompt": repr(HELLO[:1]), "completion": repr(HELLO[1:])},
    [
        user([{"type": "text", "value": "Hi"}]),
        assistant([{"type": "text", "content": "Hello"}]),
    ],
    [user("Hi"), assistant(None, refusal="Hello")],
    [user("Hi"), assistant([{"type": "refusal", "refusal": "Hello"}])],
    {"messages": HELLO, "chosen": HELLO, "rejected": MORE, "prompt": "Hi"},
    *({"messages": HELLO, "tools": none} for none in ("[]", [], "", None)),
    *(
        {"messages": HELLO, "id": 7, "source": "web", **metadata}
        for metadata in (
            {"label": "greeting", "weight": 0.3, "score": 0, "loss": 1.7, "train": "yes"},
            {"label": 0, "images": [], "videos": "[]", "audio": {"bytes": None, "path": ""}},
            {"image": "python:3.11", "rejected": False, "response": "Other", "history": ""},
            dict.fromkeys((*FIELDS[1:], "chosen", "images", "kto_tag", "loss_mask")),
            {"kto_tag": "", "loss_mask": "", "enable_thinking": "", "system": float("nan")},
        )
    ),
]


@pytest.mark.parametrize("record", HELLOS)
def test_these_all_mean_one_conversation(record):
    assert read(record).identity == read(HELLO).identity


def test_an_input_follows_its_instruction():
    for name in ("input", "context"):
        record = {"instruction": "Add", name: "1, 2", "response": "3", "system_prompt": "Count"}
        assert read(record).messages == [system("Count"), user("Add\n1, 2"), assistant("3")]


@pytest.mark.parametrize(
    "history",
    [[["Hi", "Hello"]], "[('Hi', 'Hello')]", HELLO, [{"user": "Hi", "assistant": "Hello"}]],
)
def test_history_comes_first_and_is_trained(history):
    for record in (
        {"messages": [system("S"), *MORE]},
        {"messages": [system("S"), *HELLO, *MORE], "system": "S"},
        {"prompt": "More?", "completion": "Yes", "system": "S"},
    ):
        found = read(record | {"history": history})
        assert (found.messages, found.untrained) == ([system("S"), *HELLO, *MORE], ())


def test_the_fields_beside_a_nested_list_count():
    found = read({"body": {"messages": HELLO, "tools": TOOLS}}, "body.messages")
    assert (found.messages, found.tools) == (HELLO, TOOLS)


def test_verls_column_is_a_variable_of_the_template():
    assert read({"messages": HELLO, "enable_thinking": "False"}).variables == {
        "enable_thinking": False
    }


def test_a_pair_can_be_read_on_purpose():
    pair = {"chosen": HELLO, "rejected": MORE, "images": ["a.png"]}
    assert read(Rewritten(pair, "messages", MORE)).messages == MORE
    assert read(pair | {"images": []}, "chosen").messages == HELLO
    with pytest.raises(BadConversation, match="preference pair"):
        read({"prompt": "Hi", "chosen": HELLO[1:], "rejected": MORE[1:]}, "chosen")


def test_a_pairs_messages_are_not_taken_for_records(tmp_path, out):
    pair = {"conversations": HELLO[:1], "chosen": HELLO[1], "rejected": MORE[1]}
    with pytest.raises(TextprepError, match="preference pair") as refusal:
        build(
            write(tmp_path / "a.jsonl", json.dumps(pair).encode()),
            out,
            chat=True,
            tokenizer=tiny_smol(),
        )
    assert "--records-field" not in str(refusal.value)


def test_blocks_and_items_become_openais_messages():
    result = {"role": "tool", "tool_call_id": "c1", "content": "Sun"}
    reasoning = {"reasoning_content": "Hm", "thinking": "Hm"}
    asking = assistant("Wait", tool_calls=[{"id": "c1", **CALL}], **reasoning)
    expected = [system("S"), user("Rome?"), asking, result, *MORE]
    blocks = [
        {"type": "thinking", "thinking": "Hm", "signature": "x"},
        part("Wait"),
        {"type": "tool_use", "id": "c1", "name": "weather", "input": ROME["arguments"]},
    ]
    answered = [{"type": "tool_result", "tool_use_id": "c1", "content": "Sun"}, part("More?")]
    anthropic = {
        "system": [part("S", cache_control={"type": "ephemeral"})],
        "messages": [user("Rome?"), assistant(blocks), user(answered), MORE[1]],
    }
    assert read(anthropic).messages == expected

    items = [
        user([{"type": "input_text", "text": "Rome?"}]),
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        assistant([{"type": "output_text", "text": "Wait"}]),
        {"type": "function_call", "id": "fc", "call_id": "c1", **ROME},
        {"type": "function_call_output", "call_id": "c1", "output": "Sun"},
        MORE[0],
    ]
    found = read({"instructions": "S", "input": items, "output": MORE[1:]})
    assert (found.messages, found.untrained) == (expected, (2,))


def test_calls_in_a_row_are_one_answer():
    expected = [user("Rome?"), assistant("Wait", tool_calls=[CALL, CALL])]
    calling = {"role": "tool_call", "content": json.dumps(ROME)}
    assert read([user("Rome?"), assistant("Wait"), calling, calling]).messages == expected
    called = {"type": "tool_call", "value": json.dumps(ROME)}
    parts = [{"type": "text", "value": "Wait"}, called, called]
    assert read([user("Rome?"), assistant(parts)]).messages == expected


def test_openais_older_functions_become_tools():
    given = [
        user("Rome?"),
        assistant(None, function_call=ROME),
        {"role": "function", "content": "Sun"},
    ]
    assert read(given).messages[1:] == [
        {"role": "assistant", "tool_calls": [CALL]},
        {"role": "tool", "content": "Sun"},
    ]


@pytest.mark.parametrize(
    "tool",
    [
        SCHEMA,
        {"type": "function", **SCHEMA},
        {"name": "weather", "description": "Tells it.", "input_schema": SCHEMA["parameters"]},
        {"type": "function", "function": SCHEMA | {"parameters": json.dumps(SCHEMA["parameters"])}},
    ],
)
def test_a_tool_is_wrapped(tool):
    for tools in ([tool], json.dumps([tool]), [json.dumps(tool)], repr([tool])):
        assert json.dumps(read({"messages": HELLO, "tools": tools}).tools) == json.dumps(TOOLS)


def test_a_call_is_wrapped_and_its_arguments_decoded():
    def function_of(call):
        [found] = read([user("Hi"), assistant("", tool_calls=[call])]).messages[1]["tool_calls"]
        assert found["type"] == "function"
        return found["function"]

    assert function_of(ROME) == function_of({"name": "weather", "args": ROME["arguments"]}) == ROME
    assert function_of({"name": "now"}) == {"name": "now", "arguments": {}}
    text = json.dumps(ROME["arguments"])
    assert function_of(ROME | {"arguments": json.dumps(text)})["arguments"] == text


def test_a_tools_data_is_not_taken_for_parts():
    data = [{"type": "video", "title": "Rome"}, {"type": "text", "content": "a", "page": 2}]
    assert read([*HELLO, {"role": "tool", "content": data}]).messages[2]["content"] == data


MARKED = [
    *(corrected(**{name: 0}) for name in ("weight", "loss_mask", "loss_weight", "loss_scale")),
    *(corrected(**{name: False}) for name in ("train", "training", "loss")),
    corrected(masked=True),
    corrected(weight="0", train=True),
    corrected([part("WRONG", train=False), part("!", weight=0)]),
    corrected([part("WRONG", train=True)], train=False),
    corrected(train_detail=[{"begin_offset": 0, "end_offset": 4, "train": False}]),
    {"messages": corrected(), "loss_mask": [0, 0, 0, 1]},
    {"messages": corrected(), "loss_mask": "[0 1]", "system": "S"},
    {"conversation": [{"human": "Hi", "assistant": "WRONG", "loss": False}, ["More?", "Yes"]]},
    {"prompt": corrected()[:3], "completion": "Yes", "label": True},
]
REJECTED = [
    {"prompt": "Hi", "completion": "WRONG", "label": False},
    {"messages": corrected(), "Label": "FALSE"},
    {"messages": corrected(), "kto_tag": 0},
    {"query": "Hi", "response": "WRONG", "history": [["a", "WRONG"]], "loss_weight": 0},
]


def test_no_marked_answer_is_trained(tmp_path, out):
    summary = build_chats([*MARKED, *REJECTED], tmp_path, CHATML)
    assert summary.ledger.documents.dropped == {"nothing_trained": len(REJECTED)}
    trained = [re.findall("«(.*?)»", text, re.DOTALL) for text in marked(out)]
    assert trained == [["Yes<|im_end|>"]] * len(MARKED)


def test_marks_on_parts_of_an_answer():
    detail = [
        {"begin_offset": 2, "end_offset": 4, "train": True},
        {"begin_offset": 5, "end_offset": 6, "train": False},
        {"begin_offset": 7, "end_offset": 7, "train": True},
    ]
    assert untrained_texts(read(corrected("0123456789", train_detail=detail))) == ["01", "56", "89"]
    parts = [part("No", train=False), part(", no", weight=0), part(" yes")]
    found = read({"messages": corrected(parts), "system": "S"})
    assert (found.untrained_parts, found.messages[2]["content"]) == (((2, 0, 6),), "No, no yes")
    assert found.first(2).untrained_parts == () and found.first(3) != found.first(2)
    assert found.identity != found._replace(untrained_parts=()).identity

    calling = {"role": "tool_call", "content": json.dumps(ROME)}
    found = read([user("Hi"), assistant("WRONG", loss=False), calling])
    assert (found.untrained, untrained_texts(found)) == ((), ["WRONG"])
    assert read([user("Hi"), calling | {"loss": False}, calling]).untrained == (1,)


def test_marked_parts_follow_their_text_through_an_edit():
    parts = [part("Ask <a>. "), part("Ask <a> twice.", train=False), part(" Ask <a>.")]
    edited = read(corrected(parts)).with_each_text(lambda text: text.replace("<a>", "[somebody]"))
    assert untrained_texts(edited) == ["Ask [somebody] twice."]


def test_names_that_an_edit_makes_equal_both_stay():
    found = read({"messages": HELLO, "chat_template_kwargs": {"a": 1, "A": 2}})
    assert found.with_each_text(str.lower).variables == {"a": 1, "a 2": 2}


def test_the_identity_that_datasets_store():
    assert read([user("a"), assistant("b", weight=0, thinking="c")]).identity == (
        b'[[{"content":"a","role":"user"},{"content":"b","reasoning_content":"c",'
        b'"role":"assistant","thinking":"c","weight":0}],null,{},[1]]'
    )


def test_filters_see_all_that_was_said():
    answer = assistant("a", function_calls="f(x)", reasoning_content="b", thinking="c")
    assert sorted(read([user("q"), answer]).text().split()) == ["a", "b", "c", "f(x)", "q"]


CALLING = {"role": "tool_call", "content": json.dumps(ROME)}
HALF_MARKED = [part("Hi. ", train=False), part("Yes. "), part("Hi", weight=0)]
OTHER_FORMS = [
    {"Instruction": "Hi", "context": "Hi", "Output": "Hello", "thinking": "Hi", "SYSTEM": "Hi"},
    {"query": "Hi", "question": "Hi", "response": "Hello", "history": [["Hi", "Hello"]]},
    {"instructions": "Hi", "input": [*HELLO, user("Hi")], "output": HELLO[1:]},
    {"prompt": "Hi", "completion": [*HELLO[1:], user("Hi")], "generation": "Other"},
    {"messages": HELLO, "functions": [SCHEMA | {"description": "Hi"}], "enable_thinking": "no"},
    {"messages": HELLO, "Tools": json.dumps(TOOLS), "chat_template_kwargs": '{"name": "Hi"}'},
    {"messages": corrected(), "history": [["Hi", "Hello"]], "weight": [0, 1]},
    corrected(HALF_MARKED),
    [user("Hi"), assistant("Hello"), CALLING, {"role": "tool", "content": {"says": "Hi"}}],
    [user("Hi"), assistant(json.dumps(ROME), ipython=True)],
]


def reword(text):
    return re.sub(r"\bHi\b|Hello|WRONG", "Good day to you", text)


def write_back(record, field="messages"):
    """The edited conversation, the record that holds it, and what is read from that."""
    record = {"messages": record} if isinstance(record, list) else record
    before = copy.deepcopy(record)
    edited = read(record, field).with_each_text(reword)
    written = with_conversation(record, field, edited)
    assert repr(record) == repr(before)
    return edited, written, read(Rewritten(written, "id", 7), field)


@pytest.mark.parametrize("record", [*HELLOS, *MARKED, *REJECTED, *OTHER_FORMS])
def test_an_edited_conversation_is_written_back(record):
    edited, written, again = write_back(record)
    if "train_detail" in edited.messages[1]:  # its offsets have to follow the edit
        again.messages[1]["train_detail"] = edited.messages[1]["train_detail"]
    assert again == edited
    assert list(map(content_of, written["messages"])) == list(map(content_of, edited.messages))
    # Where these stand beside the conversation, it was not made from them.
    rest = {name: written[name] for name in written.keys() - {"text", "prompt", "chosen"}}
    assert reword(repr(rest)) == repr(rest)


def test_writing_back_keeps_the_other_fields():
    others = {"id": 7, "context": "web", "input": {"page": 2}, "answer": "4", "functions": "f"}
    _, written, _ = write_back({"prompt": "Hi", "completion": "Yes", "label": True} | others)
    assert written == {"messages": [user(reword("Hi")), assistant("Yes")], "label": True} | others

    body = {"messages": HELLO, "system": "Hi", "tools": json.dumps(TOOLS), "model": "m"}
    edited, written, again = write_back({"body": body, "messages": 3}, "body.messages")
    body = {"messages": edited.messages, "tools": TOOLS, "model": "m"}
    assert (written, again) == ({"body": body, "messages": 3}, edited)


def test_marks_that_are_written_back_cover_the_edited_text():
    detail = [{"begin_offset": 6, "end_offset": 8, "train": True}]
    _, _, again = write_back(corrected("WRONG yes Hi", train_detail=detail))
    assert untrained_texts(again) == ["Good day to you ", " Good day to you"]
    _, _, again = write_back([user("Hi"), assistant("WRONG", loss=False), CALLING])
    assert (again.untrained, untrained_texts(again)) == ((), ["Good day to you"])


IMAGE = {"type": "image", "source": {"type": "url", "url": "a.png"}}
REFUSED = [
    (
        "pair, with 'chosen' and 'rejected'",
        {"messages": corrected()[:3], "chosen": "a", "rejected": "b"},
    ),
    ("pair, with 'chosen'", {"instruction": "Hi", "output": None, "chosen": "a"}),
    ("pair, with 'rejected_response'", {"messages": HELLO, "rejected_response": "b"}),
    ("pair, with 'chosen_messages'", {"chosen_messages": HELLO, "rejected_messages": MORE}),
    ("has 'images'", {"messages": HELLO, "images": "['a.png']"}),
    ("has 'image'", {"input": "Hi", "output": "Hello", "image": "a.png"}),
    ("has 'audio'", {"messages": HELLO, "audio": {"array": [0.1]}}),
    ("turn 1, the message has 'images'", [user("Hi") | {"images": ["a.png"]}, HELLO[1]]),
    ("type 'image'", [user([{"type": "tool_result", "content": [IMAGE]}])]),
    ("type 'input_audio'", [user([{"type": "input_audio"}])]),
    ("a file in <img>", {"query": "<img>a.png</img>What?", "response": "Rome"}),
    ("plain text", {"text": "Once"}),
    ("a prompt but no answer", {"prompt": HELLO[:1], "reward_model": {"ground_truth": "1"}}),
    ("may mark a bad completion", {"prompt": "Hi", "completion": "a", "label": 0}),
    ("preference pair", {"input": {"messages": HELLO[:1]}, "preferred_output": HELLO[1:]}),
    ("template-free", {"segments": [{"label": True, "text": "a"}]}),
    ("tokenized already", {"input_ids": [1], "labels": [1]}),
    ("stepwise", {"prompt": "Hi", "completions": ["a"], "labels": [False]}),
    ("'response' or 'answer'", {"question": "Hi", "response": "a", "answer": "b"}),
    ("where 'choices' belongs", {"question": "Hi", "choices": ["a"], "answer": "a"}),
    ("where 'input' belongs", {"prompt": "Add", "input": "1, 2", "completion": "3"}),
    ("two system prompts", {"messages": [system("a"), *HELLO], "system": "b"}),
    ("'history' is no list", {"messages": HELLO, "history": "User: Hi"}),
    ("cut short", {"prompt": repr(HELLO)[:30] + "...", "completion": "a"}),
    ("type 'image'", {"prompt": json.dumps([user([IMAGE])]), "completion": "a"}),
    ("turn 2, 'weight' is 0.5", corrected(weight=0.5)),
    ("'loss_scale' is 2", {"messages": HELLO, "loss_scale": 2}),
    ("3 entries for 2 messages", {"messages": HELLO, "loss_mask": [0, 1, 1]}),
    ("train on a message of the role 'user'", {"messages": HELLO, "loss_mask": [1, 1]}),
    ("train on a message of the role 'user'", [user("Hi") | {"train": True}, HELLO[1]]),
    ("part of the reasoning", corrected(reasoning_content=[part("a", train=False)])),
    ("only a tool call", corrected(tool_calls=[CALL | {"weight": 0}])),
    ("'train_detail' is no list", corrected(train_detail=[{"begin_offset": 0}])),
    ("'params', but no 'arguments'", corrected(tool_calls=[{"name": "f", "params": {"a": 1}}])),
    ("no function with a 'name'", corrected(tool_calls=[{"arguments": {}}])),
]


@pytest.mark.parametrize(("cause", "record"), REFUSED)
def test_a_refusal_names_the_true_cause(cause, record):
    with pytest.raises(BadConversation) as raised:
        read(record)
    assert cause in str(raised.value)


def test_an_answer_that_looks_like_a_list_stays_text():
    for answer in ("['a', 'b']", repr(HELLO), "[1 2]"):
        assert read({"instruction": "[{'a': 1}]", "output": answer}).messages == [
            user("[{'a': 1}]"),
            assistant(answer),
        ]
    assert read({"prompt": HELLO[:1], "completion": "['a']"}).messages[1] == assistant("['a']")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e30, 1e30) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)


@given(st.lists(VALUES, max_size=3))
def test_what_python_prints_is_read_back(values):
    assert parse_nested(repr(values)) == values


def test_what_numpy_prints_is_read_back():
    given = np.array([user("It's"), assistant("a, b", tool_calls=np.array([CALL, CALL]))])
    assert parse_nested(str(given)) == [user("It's"), assistant("a, b", tool_calls=[CALL, CALL])]
    pairs = np.array([["a", "b"], ["c", "d"]])
    assert parse_nested(str(pairs)) == parse_nested(repr(pairs)) == pairs.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "[print(1)]",
        "[1, ..., 9]",
        "[{1, 2}]",
        "[1] [2]",
        "[" * 99 + "''" + "]" * 99,
        str([None] * 10**6),
    ],
    ids=["call", "shortened", "set", "two", "deep", "long"],
)
def test_other_python_stays_text(text):
    assert parse_nested(text) is text


def test_a_csv_file_as_people_save_it(tmp_path, out):
    file = tmp_path / "a.csv"
    with file.open("w", newline="") as stream:
        csv.writer(stream, delimiter=";").writerows(
            [
                ["Exported on Monday"],
                ["SYSTEM", "Instruction ", "Output", "History", "Label"],
                ["S", "More?", "Yes", "[['Hi', 'Hello']]", "TRUE"],
                ["", "More?", "WRONG", "", "FALSE"],
            ]
        )
    build(file, out, chat=True, tokenizer=tiny_smol())
    [text] = marked(out)
    assert re.findall(r"\n«?(\w+\??)<", text) == ["S", "Hi", "Hello", "More?", "Yes"]
    with pytest.raises(TextprepError, match="two columns are named 'prompt'"):
        build(
            write(file, b"Prompt,prompt,completion\na,b,c\n"), out, chat=True, tokenizer=tiny_smol()
        )
