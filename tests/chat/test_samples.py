"""`--loss each`."""

import pytest
from support import build, pieces, snapshot, texts, write
from support.chats import (
    END_TOKENS,
    TOOLS,
    assistant,
    build_chats,
    call,
    conversations,
    result,
    saved_tokenizer,
    tiny_smol,
    trl_template,
    user,
    write_chats,
)

import textprep
from textprep.chat import samples


def trained_texts(folder, split="train"):
    """Of each row, which must hold one sample."""
    rows, tokenizer = (
        textprep.open_dataset(folder, split).with_boundaries(),
        saved_tokenizer(folder),
    )
    return [tokenizer.decode(row["input_ids"][row["loss_mask"]]) for row in rows]


def rounds(*answers):
    return [message for answer in answers for message in (user("so"), answer)]


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_every_answer_is_trained_once_with_its_reasoning(format, tmp_path, out):
    messages = rounds(*(assistant(f"A{n}", reasoning_content=f"R{n}") for n in range(3)))
    settings = {"loss": "each", "pack": "none", "format": format}
    summary = build_chats([messages], tmp_path, trl_template("qwen3"), **settings)
    tokenizer, documents = saved_tokenizer(out), summary.ledger.documents
    assert [row.tolist() for row in textprep.open_dataset(out)] == [
        tokenizer.apply_chat_template(messages[:count], return_dict=False) for count in (2, 4, 6)
    ]
    assert trained_texts(out) == [f"<think>\nR{n}\n</think>\n\nA{n}<|im_end|>" for n in range(3)]
    assert (documents.read, documents.repeated, documents.written) == (1, 2, 3)
    assert not summary.answers_that_lost_reasoning
    textprep.verify(out)


def test_an_answer_that_is_marked_as_context_gets_no_sample(tmp_path, out):
    records = [rounds(assistant("A"), assistant("B", weight=0), assistant("C")), [user("so")]]
    summary = build_chats(records, tmp_path, loss="each", pack="pad", seq_len=200)
    assert trained_texts(out) == ["A<|im_end|>", "C<|im_end|>"]
    assert summary.ledger.documents.dropped == {"nothing_trained": 1}


@pytest.mark.parametrize("template", ["qwen3", "gemma4", "gptoss"])
def test_a_call_is_trained_once_where_the_template_joins_it_to_the_answer(template, tmp_path, out):
    calling = assistant("", tool_calls=[call({"city": "Bern"})])
    record = {"messages": [user("so"), calling, result("Rain"), assistant("Wet")], "tools": TOOLS}
    tokens = [*END_TOKENS, "<turn|>"]
    build_chats(
        [record], tmp_path, trl_template(template), loss="each", pack="none", add_token=tokens
    )
    first, second = trained_texts(out)
    assert "Bern" in first and "Wet" in second and "Bern" not in second and "Rain" not in second


def test_samples_are_packed_apart_but_judged_and_split_together(tmp_path, out, monkeypatch):
    chats = conversations(40, words=3)
    settings = {"loss": "each", "seq_len": 500, "validation": 0.3, "dedup": True, "shuffle": True}
    build_chats([*chats, chats[0]], tmp_path, **settings)
    train, validation = ([p["record"] for p in pieces(out, s)] for s in ("train", "validation"))
    assert set(train).isdisjoint(validation) and validation
    assert sorted(train + validation) == [
        number for number, chat in enumerate(chats, 1) for _ in range(len(chat) // 2)
    ]
    monkeypatch.setattr(samples, "BYTES_AT_ONCE", 2000)
    build_chats([*chats, chats[0]], tmp_path / "in parts", **settings)
    assert snapshot(tmp_path / "in parts/out") == snapshot(out)


def test_the_longest_sample_decides_and_truncating_keeps_those_that_fit(tmp_path, out):
    records = [rounds(*map(assistant, ["A", "B", "word " * 200])), rounds(*map(assistant, "CDE"))]
    settings = {"loss": "each", "pack": "pad", "seq_len": 90}
    build_chats(records, tmp_path, overflow="drop", **settings)
    assert [text[0] for text in trained_texts(out)] == list("CDE")
    summary = build_chats(records, tmp_path, overflow="truncate", **settings)
    assert [text[0] for text in trained_texts(out)] == list("ABCDE")
    assert summary.ledger.documents.truncated == 1
    textprep.verify(out)


def test_a_mix_with_text_is_appended_to(tmp_path, out):
    sources = [
        {"name": "chat", "inputs": [tmp_path / "chat"], "chat": True, "epochs": 2},
        {"name": "text", "inputs": [write(tmp_path / "text.jsonl", texts(3))], "epochs": 1},
    ]
    settings = {"sources": sources, "loss": "each", "tokenizer": tiny_smol()}
    write_chats(tmp_path / "chat/0.jsonl", [old := rounds(*map(assistant, "AB"))])
    assert build((), out, **settings).ledger.documents.written == 2 * 2 + 3
    write_chats(tmp_path / "chat/1.jsonl", [old, rounds(*map(assistant, "CDE"))])
    added = build((), out, append=True, dedup=True, **settings).appended.documents
    assert (added.written, added.dropped) == (2 * 3, {"duplicate": 1})
    textprep.verify(out)


def test_a_conversation_with_too_many_samples_is_refused(tmp_path):
    endless = rounds(*[assistant("word " * 40)] * 1000)
    with pytest.raises(textprep.TextprepError, match=r"line 1: its samples would have .* MB"):
        build_chats([endless], tmp_path, loss="each")
