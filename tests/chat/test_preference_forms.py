"""Every form of a preference record gives the same prompt and sides."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, write
from support.chats import TOOLS, assistant, system, tiny_smol, user
from support.preferences import build_preferences, chat_pair, pair, rows_of

from textprep.chat.messages import BadConversation
from textprep.chat.preferences import preference_of, with_preference


def read(record, plain_strings=False):
    return preference_of(record, False, plain_strings)


def human(text):
    return {"from": "human", "value": text}


def gpt(text):
    return {"from": "gpt", "value": text}


HH = "\n\nHuman: Q\n\nAssistant:"
ASKED, GOOD, BAD = [user("Q")], [assistant("A")], [assistant("B")]
PAIRS = {
    "messages": pair(ASKED, GOOD, BAD),
    "strings": pair("Q", "A", "B"),
    "capitals": {"Prompt": "Q", "Chosen": "A", "Rejected": "B"},
    "a string and messages": pair("Q", GOOD, BAD),
    "implicit": {"chosen": ASKED + GOOD, "rejected": ASKED + BAD},
    "UltraFeedback": pair("Q", ASKED + GOOD, ASKED + BAD, messages=ASKED + GOOD),
    "a null prompt": pair(None, ASKED + GOOD, ASKED + BAD),
    "messages beside answers": {"messages": ASKED + GOOD, "chosen": "A", "rejected": "B"},
    "ShareGPT": {"conversations": [human("Q")], "chosen": gpt("A"), "rejected": gpt("B")},
    "whole ShareGPT": {"chosen": [human("Q"), gpt("A")], "rejected": [human("Q"), gpt("B")]},
    "LLaMA-Factory": {"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"},
    "its older form": {"instruction": "Q", "output": ["A", "B"]},
    "Orca": {"system": "", "question": "Q", "chosen": "A", "rejected": "B"},
    "Stack Exchange": {"question": "Q", "response_j": "A", "response_k": "B"},
    "ms-swift": {"messages": ASKED + GOOD, "rejected_response": "B"},
    "its strings": {"query": "Q", "response": "A", "rejected_response": "B"},
    "OpenAI": {"input": {"messages": ASKED}, "preferred_output": GOOD, "non_preferred_output": BAD},
    "HH": {"chosen": f"{HH} A", "rejected": f"{HH} B"},
    "HH, trimmed": {"chosen": f"{HH.strip()} A", "rejected": f"{HH.strip()} B"},
    "HH with a prompt": pair(HH, " A", " B"),
    "JSON text": pair(*map(json.dumps, (ASKED, GOOD, BAD))),
    "Python's text": {"chosen": repr(ASKED + GOOD), "rejected": repr(ASKED + BAD)},
}
EARLIER = [system("S"), user("Q0"), assistant("A0"), user("Q\nI")]
LONGER_PAIRS = [
    pair(EARLIER, GOOD, BAD),
    {"chosen": EARLIER + GOOD, "rejected": EARLIER + BAD, "prompt": "Q0"},
    {"system": "S", "history": [["Q0", "A0"]], "instruction": "Q", "input": "I"}
    | {"chosen": "A", "rejected": "B"},
    {"system": "S", "conversations": [human("Q0"), gpt("A0"), human("Q\nI")]}
    | {"chosen": gpt("A"), "rejected": gpt("B")},
    {"system": "S"}
    | {
        side: f"\n\nHuman: Q0\n\nAssistant: A0\n\nHuman: Q\nI\n\nAssistant: {answer}"
        for side, answer in {"chosen": "A", "rejected": "B"}.items()
    },
]
LABELLED = [
    {"prompt": "Q", "completion": "A", "label": False},
    {"prompt": ASKED, "completion": GOOD, "label": 0},
    {"prompt": "Q", "completion": "A", "label": "FALSE", "chosen": "", "rejected": None},
    {"messages": ASKED + GOOD, "label": False},
    {"conversations": [human("Q"), gpt("A")], "kto_tag": False},
    {"instruction": "Q", "output": "A", "kto_tag": "false"},
]
PROMPTS = [
    {"prompt": "Q", "label": "42"},
    {"prompt": ASKED, "solution": "A"},
    {"question": "Q", "answer": "A", "explanation": "E"},
    {"problem": "Q", "messages": ASKED + GOOD},
    {"conversations": [human("Q")]},
    {"prompt": HH},
    {"prompt": "Q", "input": ["1 2", "2 2"], "output": ["3", "4"]},
    {"prompt": "Q", "answer": "1", "label": "1"},
    {"messages": ASKED, "label": True},
]


@pytest.mark.parametrize(
    ("records", "parts", "label"),
    [
        (PAIRS.values(), [ASKED, GOOD, BAD], None),
        (LONGER_PAIRS, [EARLIER, GOOD, BAD], None),
        (LABELLED, [ASKED, GOOD], False),
        (PROMPTS, [ASKED], None),
    ],
)
def test_the_forms_agree_and_are_written_back_alike(records, parts, label):
    for record in records:
        found = read(record)
        assert (found.split(), found.sides.label) == (parts, label), record
        written = with_preference(record | {"score": 1}, found, False)
        assert list(written.values())[: len(parts)] == parts and written["score"] == 1
        assert read(written).identity == found.identity


def test_what_the_columns_were_made_of_goes_and_the_rest_stays():
    record = LONGER_PAIRS[2] | {"tools": json.dumps(TOOLS), "margin": "0.5", "source": "x"}
    written = with_preference(record, read(record), False)
    assert written == pair(EARLIER, GOOD, BAD, margin=0.5, tools=TOOLS, source="x")
    assert with_preference(PROMPTS[2], read(PROMPTS[2]), False) == {
        "prompt": ASKED,
        "answer": "A",
        "explanation": "E",
    }


def test_no_other_column_has_a_name_that_would_mislead_trl():
    record = pair("Q", "A", "B", completion="C", messages=None, Margin=2)
    written = with_preference(record, read(record), False)
    assert written == pair(ASKED, GOOD, BAD, margin=2, other_completion="C")


def test_an_answer_may_be_a_dialogue():
    written = "Human: hi\n\nAssistant: hello"
    found = read({"instruction": "Q", "chosen": written, "rejected": "B"})
    assert found.split() == [ASKED, [assistant(written)], BAD]


def test_strings_without_a_prompt_or_speakers_are_text():
    record = {"chosen": "The sky is blue.", "rejected": "The sky is green."}
    assert read(record).sides.is_text
    assert with_preference(record, read(record), False) == record
    assert with_preference(record, read(record), True) == pair("The sky is", " blue.", " green.")


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"text": "x"}, "no field 'prompt'; the fields are 'text'"),
        ({"prompt": "Q", "chosen": "A"}, "has 'chosen', but no 'rejected'"),
        ({"prompt": "Q", "rejected": "A"}, "has 'rejected', but no 'chosen'"),
        (pair("Q", 1, 0), "'chosen' is neither text nor a list"),
        ({"prompt": "Q", "completion": "A"}, "a completion has no 'label'"),
        ({"prompt": "Q", "completion": "A", "label": 0.7}, "'label' is 0.7"),
        ({"messages": ASKED + GOOD}, "'messages' ends with an answer"),
        ({"messages": ASKED + BAD, "chosen": "A", "rejected": "C"}, "ends with an answer"),
        ({"chosen": ASKED + GOOD, "rejected": [user("R"), *BAD]}, "starts with .* 'user'"),
        ({"chosen": GOOD, "rejected": BAD}, "no prompt"),
        (pair("R", ASKED + GOOD, ASKED + BAD), "'prompt' differs"),
        (pair([system("S")], ASKED + GOOD, ASKED + BAD), "'prompt' differs"),
        ({"instruction": "R", "chosen": ASKED + GOOD, "rejected": ASKED + BAD}, "'instruction' d"),
        ({"messages": EARLIER, "chosen": ASKED + GOOD, "rejected": ASKED + BAD}, "'messages' d"),
        ({"post": "What is 1+1?", "chosen": "It is 2", "rejected": "It is 3"}, "'post' may be"),
        ({"instruction": "Q", "output": "A", "label": "desirable"}, "'label' is 'desirable'"),
        (pair("Q", "A", "B", images=["a.png"]), "has 'images'"),
        (pair("Q", "A", "B", margin="wide"), "'margin' is 'wide'"),
        (pair("Q", "A", "B", input="more"), "where 'input' belongs, beside 'prompt'$"),
        (pair(ASKED, [assistant("A", weight=0)], BAD), "'chosen' is marked"),
        ({"question": "Q", "choices": ["a", "b"]}, "not known where 'choices' belongs"),
        ({"chosen": "a b", "rejected": "a c", "system": "S"}, "no place for 'system'"),
    ],
)
def test_a_record_that_is_ambiguous_or_would_lose_something_is_refused(record, message):
    with pytest.raises(BadConversation, match=message):
        read(record)


def test_dedup_finds_one_pair_in_every_form(tmp_path):
    others = [chat_pair("Q", "A", "C"), chat_pair("Q", "B", "A"), chat_pair("R", "A", "B")]
    summary = build_preferences([*PAIRS.values(), *others], tmp_path, dedup=True)
    assert summary.ledger.documents.dropped == {"duplicate": len(PAIRS) - 1}


@pytest.mark.parametrize("name", ["strings", "implicit", "ShareGPT", "UltraFeedback", "HH"])
def test_tables_give_what_json_gives(name, tmp_path):
    record = PAIRS[name]
    build_preferences([record], tmp_path)
    pq.write_table(pa.Table.from_pylist([record]), tmp_path / "a.parquet")
    with (tmp_path / "a.csv").open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";").writerows([record, record.values()])
    write(tmp_path / "a.json", json.dumps([record], indent=2).encode())
    for file in ("a.parquet", "a.csv", "a.json"):
        build(tmp_path / file, tmp_path / f"{file}.out", preferences=True, tokenizer=tiny_smol())
        assert rows_of(tmp_path / f"{file}.out") == rows_of(tmp_path / "out")
