"""What the filters and the limit on length do to conversations."""

import json
import re
import shutil

import pytest
from support import ROOT, build, texts, write
from support.chats import CHATML, assistant, build_chats, call, marked, result, user, write_chats
from support.records import curate

from textprep import TextprepError

[PASSAGE, STORY, OTHER_STORY] = (" ".join(texts(12, seed)) for seed in range(3))
QUESTIONS = [
    "Did the miller sell the mill before the flood came?",
    "Was there a bakery on the other bank of the river?",
    "Is the wheel still to be seen in the town's museum?",
    "Have any of the grandchildren stayed in the valley?",
]
ADDRESS = "kim@mail.example.org"


def kept_by_near_dedup(pairs, folder):
    file = write_chats(
        folder / "a.jsonl", [[user(asked), assistant(said)] for asked, said in pairs]
    )
    return curate(file, folder / "out", chat=True, near_dedup=True).ledger.documents.written


@pytest.mark.parametrize(
    "pairs",
    [
        [("Solve for x: 2x + 6 = 0", "x = -3"), ("Solve for x: 2x - 6 = 0", "x = 3")],
        [
            (f"Is it true that a {sign} b in this case?", "That depends on a and b.")
            for sign in "<>"
        ],
        [
            (f"{PASSAGE} {question}", f"Answer {n}: {question}")
            for n, question in enumerate(QUESTIONS)
        ],
        [(f"{PASSAGE} {question}", "Yes") for question in QUESTIONS],
        [(f"{question} {PASSAGE}", "Yes") for question in QUESTIONS],
        [(PASSAGE, "It is 3."), (PASSAGE, "It is 4.")],
        [(question, STORY) for question in QUESTIONS],
        [("Tell a story.", STORY), ("Tell a story.", OTHER_STORY), (STORY, "Tell a story.")],
        [(STORY, STORY), (OTHER_STORY, OTHER_STORY)],
    ],
    ids=range(9),
)
def test_conversations_stay_unless_both_sides_are_alike(pairs, tmp_path):
    assert kept_by_near_dedup(pairs, tmp_path) == len(pairs)


def test_conversations_that_are_alike_on_both_sides_go(tmp_path):
    pairs = [(PASSAGE, STORY), (f"Please: {PASSAGE}", f"**{STORY.upper()}** Enjoy!")]
    pairs += [(PASSAGE, "Yes"), (PASSAGE.replace(" mill ", " hill ", 1), "Yes")]
    assert kept_by_near_dedup(pairs, tmp_path) == 2


def test_an_append_finds_copies_whatever_signatures_are_stored(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/compat/v2-near-chats", tmp_path / "stored"))
    shutil.copytree(ROOT / "tests/compat/v1/bpe", tmp_path / "v1/bpe")
    new = json.dumps({"prompt": "A lake?", "completion": "Baikal"})
    old = (tmp_path / "stored/chats/a.jsonl").read_bytes()
    write(tmp_path / "stored/chats/b.jsonl", old + new.encode())
    added = build("job.toml", "data", append=True).appended.documents
    assert (added.written, added.dropped) == (1, {"duplicate": 2})


@pytest.mark.parametrize("as_given", [dict, json.dumps])
def test_pii_reaches_tools_calls_and_results(as_given, tmp_path, out):
    template = "{{ tools | tojson }}" + CHATML.replace(
        "{{ m.content }}",
        "{{ m.content }}{% for c in m.tool_calls %}{{ c.function | tojson }}{% endfor %}",
    )
    sent = as_given({"to": [ADDRESS], "body": f"Hello,\n{ADDRESS}", "times": 2})
    answer = as_given({ADDRESS: "sent", "jo@mail.example.org": "failed", "ip": "93.184.216.34"})
    messages = [
        user(ADDRESS),
        assistant("", tool_calls=[call(sent)]),
        result(answer),
        assistant("."),
    ]
    tools = [{"type": "function", "function": {"name": "weather", "description": ADDRESS}}]
    build_chats([{"messages": messages, "tools": tools}], tmp_path, template, clean="pii")
    [text] = marked(out)
    assert "mail.example.org" not in text and "93.184" not in text
    assert '"body": "Hello,\\nemail@example.com", "times": 2' in text
    assert "sent" in text and "failed" in text


@pytest.mark.parametrize("short", [2, 0])
def test_many_long_conversations_are_refused_with_a_length_that_fits(short, tmp_path, out):
    chats = [[user("a"), assistant("b " * words)] for words in [1] * short + [*range(100, 300, 10)]]
    with pytest.raises(TextprepError, match=r"20 of the 2. .*overflow='drop'") as refusal:
        build_chats(chats, tmp_path, CHATML, seq_len=64)
    assert not (out / "manifest.json").exists() and not list(out.glob("train/*"))
    length = int(re.search(r"seq_len=(\d+) keeps 99%", str(refusal.value))[1])
    summary = build_chats(chats, tmp_path, CHATML, seq_len=length)
    assert summary.ledger.documents.dropped == {} and length < 400


def test_long_conversations_go_if_that_is_asked_for_or_they_are_few(tmp_path):
    short, long = [user("a"), assistant("b")], [user("a"), assistant("b " * 100)]
    for chats, asked in [([short, long], {"overflow": "drop"}), ([*[short] * 9, long], {})]:
        [warning] = build_chats(chats, tmp_path, CHATML, seq_len=64, **asked).warnings
        assert f"1 of the {len(chats)} conversations" in warning
