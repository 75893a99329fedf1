"""Whole builds from conversations, against transformers."""

import json

import numpy as np
import pyarrow.parquet as pq
import pytest
import tokenizers
from support import (
    SMOL,
    build,
    manifest,
    rows,
    settle,
    shards,
    snapshot,
    texts,
    tokenizer_named,
    write,
)
from support.chats import (
    CHATML,
    END_TOKENS,
    TOOLS,
    assistant,
    build_chats,
    call,
    conversations,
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
from textprep.chat import template as template_module

HELLO = [user("Hi"), assistant("Hello")]
TWO_ROUNDS = [user("a"), assistant("b"), user("c"), assistant("d")]
ODD = [
    [user("½ of 12\x04?"), assistant("\n\n 6 🙂 日本語 \n")],
    [user(" "), assistant("")],
    [user("cafe\u0301"), assistant("e\u0301\u0323 ﬁ")],
]


def turn(role, text):
    return f"<|im_start|>{role}\n{text}<|im_end|>\n"


def answer(text):
    return f"<|im_start|>assistant\n«{text}<|im_end|>»\n"


def with_metaspace(folder):
    """Its tokens do not spell the text: it adds a space, and an end token takes the next one."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(unk_token="<unk>"))
    backend.normalizer = tokenizers.normalizers.NFKC()
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    special = ["<unk>", "<s>", tokenizers.AddedToken("</s>", rstrip=True, special=True)]
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=200, special_tokens=special, show_progress=False
    )
    backend.train_from_iterator([*texts(20), "[INST] [/INST] assistant"], trainer)
    write(folder / "tokenizer.json", backend.to_str().encode())
    write(folder / "tokenizer_config.json", b'{"bos_token": "<s>", "eos_token": "</s>"}')
    return folder


@pytest.mark.parametrize(
    ("name", "tokenizer"),
    [
        ("llama3", "gpt2"),
        ("deepseekv3", SMOL),
        ("mistral", with_metaspace),
        ("qwen2_5_training", SMOL),
    ],
)
def test_ids_and_masks_are_those_of_transformers(name, tokenizer, tmp_path, out):
    chats = conversations(25) + ODD
    tokenizer = tokenizer(tmp_path / "own") if callable(tokenizer) else tokenizer
    summary = build_chats(
        chats,
        tmp_path,
        trl_template(name),
        tokenizer=tokenizer,
        add_token=END_TOKENS,
        seq_len=4096,
    )
    textprep.verify(out)
    reference, twin = (
        saved_tokenizer(out),
        trl_template(name.removesuffix("_training") + "_training"),
    )
    reference.backend_tokenizer.post_processor = None  # GPT-2's trims spaces from the offsets
    found = list(stored(out).values())
    assert len(found) == len(chats) and summary.checked_conversations == 3
    for (ids, mask), chat in zip(found, chats, strict=True):
        tagged = reference.apply_chat_template(
            chat, chat_template=twin, return_assistant_tokens_mask=True
        )
        assert ids == reference.apply_chat_template(chat)["input_ids"]
        assert mask == list(map(bool, tagged["assistant_masks"]))
    assert summary.ledger.tokens.trained == sum(sum(mask) for _, mask in found)
    assert summary.ledger.tokens.added == 0


def test_a_tokenizers_own_template_needs_no_setting(tmp_path, out):
    summary = build_chats([HELLO], tmp_path, tokenizer=SMOL)
    [(ids, _)] = stored(out).values()
    assert ids == saved_tokenizer(out).apply_chat_template(HELLO)["input_ids"]
    assert marked(out)[0].endswith(turn("user", "Hi") + answer("Hello"))
    assert [warning for warning in summary.warnings if "AutoTokenizer" not in warning] == []
    made = manifest(out)
    assert (made["format_version"], made["layout"]["has_mask"]) == (2, True)
    assert [made["settings"][name] for name in ("pack", "overflow", "loss")] == [
        "best-fit",
        "drop",
        "assistant",
    ]


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        ("assistant", turn("user", "a") + answer("b") + turn("user", "c") + answer("d")),
        ("last", turn("user", "a") + turn("assistant", "b") + turn("user", "c") + answer("d")),
        ("all", f"«{''.join(turn(m['role'], m['content']) for m in TWO_ROUNDS)}»"),
    ],
)
@pytest.mark.parametrize(
    "template",
    [
        CHATML,
        CHATML.replace(
            "{{ m.content }}<|im_end|>",
            "{% if m.role == 'assistant' %}"
            "{% generation %}{{ m.content }}<|im_end|>{% endgeneration %}"
            "{% else %}{{ m.content }}<|im_end|>{% endif %}{{ '' }}",
        ),
        "{% macro all() %}" + CHATML + "{% endmacro %}{{ all() }}",
    ],
    ids=["loop", "tags", "macro"],
)
def test_the_loss_covers_what_it_names(loss, expected, template, tmp_path, out):
    build_chats([TWO_ROUNDS], tmp_path, template, loss=loss)
    assert marked(out) == [expected]


def test_spans_that_cannot_be_proven_fail(tmp_path):
    backwards = (
        "{% for n in range(messages | length) | reverse %}{{ messages[n].content }}\n{% endfor %}"
    )
    with pytest.raises(
        TextprepError, match=r"line 1: in turn 2, it cannot be proven.*generation %}"
    ):
        build_chats([HELLO], tmp_path, backwards)
    assert build_chats([HELLO], tmp_path, backwards, loss="all").ledger.tokens.trained == 4


def test_a_prompt_that_the_system_message_switches_is_followed(tmp_path, out):
    switch = "{% if '/fast' in messages[0].content %}<fast>{% endif %}"
    in_turn = "{% if m.role == 'assistant' %}" + switch + "{% endif %}{{ m.content }}"
    template = CHATML.replace("assistant\n", f"assistant\n{switch}")
    template = template.replace("{{ m.content }}", in_turn)
    build_chats([[system(prompt), *HELLO] for prompt in ("Be /fast", "No")], tmp_path, template)
    fast, slow = marked(out)
    assert fast.endswith("assistant\n<fast>«Hello<|im_end|>»\n") and slow.endswith(answer("Hello"))
    with pytest.raises(TextprepError, match="prompt depends on what the messages say"):
        build_chats([[user("Be /fast"), assistant("Yes")]], tmp_path, template)


def test_the_sample_catches_other_ids(tmp_path, out, monkeypatch, fresh_encoder):
    render = template_module.Template.render

    def with_a_space(*arguments, **options):
        rendered = render(*arguments, **options)
        return rendered._replace(text=rendered.text + " ")

    monkeypatch.setattr(template_module.Template, "render", with_a_space)
    with pytest.raises(
        TextprepError, match=r"chats\.jsonl, line 1: apply_chat_template gives other"
    ):
        build_chats([HELLO], tmp_path)
    assert not (out / "manifest.json").exists()


def test_the_date_is_a_setting(tmp_path, out):
    template = "{{ strftime_now('%d %b %Y') }}" + CHATML
    build_chats([HELLO], tmp_path, template)
    assert marked(out)[0].startswith("01 Jan 2026<")
    summary = build_chats([HELLO], tmp_path, template, chat_date="2024-02-29")
    assert marked(out)[0].startswith("29 Feb 2024<")
    assert [change.name for change in summary.changes.settings] == ["chat_date"]


@pytest.mark.parametrize("tokenizer", [SMOL, with_metaspace])
def test_a_typed_special_token_stays_text(tokenizer, tmp_path, out):
    name, end = ("smollm2", "<|im_end|>") if tokenizer == SMOL else ("mistral", "</s>")
    settings = {"tokenizer": tokenizer(tmp_path / "own") if callable(tokenizer) else tokenizer}
    halves = [{"type": "text", "text": half} for half in (end[:2], end[2:])]
    chats = [[user(f"a {end} b"), assistant(f"{end}c")], [user(halves), assistant("d")], HELLO]
    summary = build_chats(chats, tmp_path, trl_template(name), **settings)
    assert any(
        "2 conversation(s) spell out a special token" in warning for warning in summary.warnings
    )
    reference = saved_tokenizer(out)
    (ids, mask), (in_parts, _), (plain, _) = stored(out).values()
    end_id = reference.convert_tokens_to_ids(end)
    assert ids.count(end_id) == in_parts.count(end_id) == plain.count(end_id)
    assert np.array(ids)[mask][-1] == end_id
    if tokenizer == SMOL:
        assert marked(out)[0].endswith(turn("user", f"a {end} b") + answer(f"{end}c"))
        as_text = reference(f"user\na {end} b", split_special_tokens=True)["input_ids"]
        assert str(as_text)[1:-1] in str(ids)

    build_chats(chats[:1], tmp_path, trl_template(name), special_tokens="parse", **settings)
    [(parsed, _)] = stored(out).values()
    assert parsed == reference.apply_chat_template(chats[0])["input_ids"] != ids


def test_a_long_conversation_is_dropped(tmp_path, out, dropped):
    long, mute = [user("a"), assistant("b " * 100)], [user("alone")]
    summary = build_chats([HELLO, long, mute], tmp_path, CHATML, seq_len=64, overflow="drop")
    assert summary.ledger.documents.dropped == {"nothing_trained": 1, "too_long": 1}
    assert [(drop["record"], drop["text"][:7]) for drop in dropped(out)] == [
        (2, "user: a"),
        (3, "user: a"),
    ]


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think"])
def test_truncation_keeps_the_most_whole_turns_that_fit(name, tmp_path, out):
    chats = [
        [m for chat in conversations(3, seed, 5) for m in chat if m["role"] != "system"]
        for seed in range(30)
    ]
    for number, chat in enumerate(chats):  # only a last turn shows its reasoning
        chat[number % 2 * 2 + 1]["reasoning_content"] = "so " * 8 * number
    chats.append([user("long " * 300), assistant("no")])
    summary = build_chats(chats, tmp_path, trl_template(name), seq_len=200, overflow="truncate")
    textprep.verify(out)
    reference, expected, whole = saved_tokenizer(out), [], []
    for chat in chats:
        starts = [
            reference.apply_chat_template(chat[:n])["input_ids"] for n in range(2, len(chat) + 1, 2)
        ]
        if fitting := [ids for ids in starts if len(ids) <= 200]:
            expected.append(fitting[-1])
            whole.append(starts[-1])
    assert [ids for ids, _ in stored(out).values()] == expected
    ledger = summary.ledger
    assert ledger.documents.truncated == sum(map(list.__ne__, expected, whole)) > 10
    assert ledger.tokens.dropped["truncated"] == sum(map(len, whole)) - sum(map(len, expected))
    assert ledger.documents.dropped["too_long"] == len(chats) - len(expected)


@pytest.mark.parametrize("pack", ["best-fit", "pad", "none"])
def test_every_format_holds_the_same_mask(pack, tmp_path, out):
    chats, settings = conversations(30), {"pack": pack, "shard_size": 4000}
    build_chats(chats, tmp_path, **settings)
    masks = [np.fromfile(out / shard["companions"][0]["path"], np.bool_) for shard in shards(out)]
    assert len(masks) > 1 and sum(map(len, masks)) == rows(out).size
    build_chats(chats, tmp_path, format="bin", **settings)
    textprep.verify(out)
    assert [
        path.read_bytes() for path in (out / s["companions"][0]["path"] for s in shards(out))
    ] == list(map(bytes, masks))
    build_chats(chats, tmp_path, format="parquet", **settings)
    textprep.verify(out)
    column = pq.read_table([out / shard["path"] for shard in shards(out)])["loss_mask"].to_pylist()
    assert np.concatenate(column).tolist() == np.concatenate(masks).tolist()
    assert not list(out.glob("train/*.mask"))


def test_a_mix_frames_and_cuts_only_its_plain_documents(tmp_path, out, small_units):
    write_chats(tmp_path / "chat.jsonl", chats := conversations(120))
    write(tmp_path / "plain.jsonl", [*texts(60), "word\n\n" * 400])
    sources = [
        {"name": "chat", "inputs": tmp_path / "chat.jsonl", "epochs": 2, "chat": True},
        {"name": "plain", "inputs": tmp_path / "plain.jsonl", "epochs": 1},
    ]
    settings = {"tokenizer": tiny_smol(), "seq_len": 512, "bos": True, "shard_size": 20_000}
    summary = build(None, out, sources=sources, shuffle=True, **settings)
    textprep.verify(out)
    reference, found = saved_tokenizer(out), stored(out)
    of_chat = {
        record: document for (file, record), document in found.items() if file.startswith("chat")
    }
    assert len(of_chat) > 100
    for record, (ids, mask) in of_chat.items():
        assert ids == reference.apply_chat_template(chats[record - 1])["input_ids"] and not mask[0]
    ids, mask = found["plain/plain.jsonl", 1]
    assert (ids[0], ids[-1], all(mask)) == (reference.bos_token_id, reference.eos_token_id, True)
    chat, plain = summary.sources
    assert summary.ledger.tokens.added == 2 * 61 and summary.ledger.delimiter_cuts > 0
    assert chat.tokens_trained == 2 * sum(sum(mask) for _, mask in of_chat.values())
    assert (
        plain.tokens_trained == plain.tokens_written and chat.tokens_written == chat.tokens_wanted
    )


def test_selection_sees_what_is_said_and_not_the_template(tmp_path, out, dropped):
    rules = system(texts(1, seed=8, words=1)[0] + " ".join(f"rule{n}" for n in range(900)))
    item = "Natalia sold clips to forty eight of her friends in April and half as many in May"
    essay = " ".join(f"word{n}" for n in range(200))
    chats = [
        [rules, user("What is the capital of France?"), assistant("Paris, on the Seine.")],
        [rules, user("How far is the moon from here?"), assistant("Quite far, on most days.")],
        [user("Write"), assistant(essay)],
        {"conversations": [{"from": "human", "value": "Write"}, {"from": "gpt", "value": essay}]},
        [user("Write"), assistant(f"{essay} more")],
        [system(item), *HELLO],
    ]
    benchmark = write(tmp_path / "test.jsonl", [item])
    build_chats(chats, tmp_path, seq_len=8192, dedup=True, near_dedup=True, decontaminate=benchmark)
    reasons = {drop["record"]: drop["reason"] for drop in dropped(out)}
    assert reasons == {4: "duplicate", 5: "near_duplicate", 6: "contaminated"}


def test_dedup_tells_roles_and_tools_apart_and_validation_ignores_the_template(tmp_path, out):
    alike = [HELLO, [system("Hi"), assistant("Hello")], {"messages": HELLO, "tools": TOOLS}, HELLO]
    summary = build_chats(alike, tmp_path, trl_template("qwen2_5"), dedup=True)
    assert summary.ledger.documents.dropped == {"duplicate": 1}
    build_chats(chats := conversations(40), tmp_path, validation=0.3)
    set_aside = list(stored(out, "validation"))
    build_chats(chats, tmp_path, CHATML, validation=0.3)
    assert list(stored(out, "validation")) == set_aside != []


def test_cleaners_and_functions_edit_the_messages(tmp_path, out):
    def from_columns(record):
        return [user(record["q"]), assistant(record["a"])] if record["q"] else None

    records = [{"q": "Mail bob@gmail.com", "a": "No", "n": 1}, {"q": "", "n": 1}, {"n": 0}]
    summary = build_chats(records, tmp_path, CHATML, apply=from_columns, clean="pii", where="n > 0")
    assert summary.ledger.documents.dropped == {"apply": 1, "where": 1}
    [text] = marked(out)
    assert (
        "bob@" not in text
        and text.startswith("<|im_start|>user\nMail ")
        and text.endswith(answer("No"))
    )


def test_a_refresh_redoes_what_changed_and_equals_a_fresh_build(tmp_path, out, small_units):
    for number in range(3):
        write_chats(tmp_path / "in" / f"{number}.jsonl", conversations(10, number))
    settle()

    def run(output=out, **settings):
        return build(
            tmp_path / "in", output, chat=True, tokenizer=tiny_smol(), dedup=True, **settings
        )

    assert run().units_tokenized == 3
    assert run(seq_len=512, shuffle=True).units_tokenized == 0
    assert run(loss="last").units_tokenized == 3
    write_chats(tmp_path / "in/1.jsonl", conversations(10, 7))
    assert run().units_tokenized == 1
    run(tmp_path / "fresh")
    assert snapshot(out) == snapshot(tmp_path / "fresh")

    before = manifest(out)["ledger"]["tokens"]["trained"]
    write_chats(tmp_path / "in/3.jsonl", [*conversations(10, 2), HELLO])
    template = write(tmp_path / "other.jinja", CHATML.encode())
    with pytest.raises(TextprepError, match="chat_template from"):
        run(append=True, chat_template=template)
    summary = run(append=True)
    assert summary.appended.documents.dropped == {"duplicate": 10}
    assert summary.ledger.tokens.trained == before + 2
    textprep.verify(out)


def test_ray_gives_the_same_bytes(tmp_path, out, on_ray, small_units):
    chats = [*conversations(80), [user("<|im_end|>"), assistant("typed")]]
    build_chats(chats, tmp_path, shuffle=True)
    job = {"executor": "ray", "chat": True, "tokenizer": tiny_smol()}
    build(tmp_path / "chats.jsonl", tmp_path / "ray", shuffle=True, **job)
    assert snapshot(out) == snapshot(tmp_path / "ray")


def test_inspect_and_the_report_show_the_mask(tmp_path, out, command):
    build_chats([HELLO], tmp_path, CHATML)
    assert "  | <|im_start|>assistant↵\n  + Hello<|im_end|>\n  | ↵\n" in command(
        "inspect", out, "--row", 0
    )
    traced = json.loads(command("inspect", out, "--row", 0, "--json"))
    assert np.array(traced["ids"])[traced["loss_mask"]].tolist() == [
        tokenizer_named(str(tiny_smol())).token_id("Hello"),
        2,
    ]
    assert "2 tokens, " in command("inspect", out).partition("Trained")[2]
    command("report", out, "-o", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "<b>2</b>trained tokens" in page
    assert page.count(" data-untrained title") == manifest(out)["ledger"]["tokens"]["written"] - 2
    with pytest.raises(
        TextprepError, match="has a loss mask, for which a joined file has no place"
    ):
        command("export", out, "-o", tmp_path / "joined")


def test_tools_take_the_tokenizers_template_for_tools(tmp_path, out):
    files = tokenizer_named(str(tiny_smol())).files
    config = json.loads(files["tokenizer_config.json"])
    config["chat_template"] = [
        {"name": "default", "template": CHATML},
        {"name": "tool_use", "template": trl_template("qwen2_5")},
    ]
    write(tmp_path / "own/tokenizer.json", files["tokenizer.json"])
    write(tmp_path / "own/tokenizer_config.json", json.dumps(config).encode())
    calling = [
        user("?"),
        assistant("", tool_calls=[call({"city": "Köln"})]),
        result("Sun"),
        assistant("!"),
    ]
    build_chats(
        [HELLO, {"messages": calling, "tools": TOOLS}], tmp_path, tokenizer=tmp_path / "own"
    )
    reference = saved_tokenizer(out)
    assert [ids for ids, _ in stored(out).values()] == [
        reference.apply_chat_template(HELLO)["input_ids"],
        reference.apply_chat_template(calling, tools=TOOLS)["input_ids"],
    ]


def test_the_other_commands_read_conversations_too(tmp_path, out):
    file = write_chats(tmp_path / "a.jsonl", [HELLO, TWO_ROUNDS, HELLO])
    textprep.curate(file, tmp_path / "kept", chat=True, dedup=True, executor="inline")
    assert (
        build(tmp_path / "kept", out, chat=True, tokenizer=tiny_smol()).ledger.documents.written
        == 2
    )
    textprep.train_bpe(file, tmp_path / "bpe", chat=True, vocab_size=267, executor="inline")
    assert len(textprep.BPETokenizer.load(tmp_path / "bpe").encode("Hello")) == 1


@pytest.mark.parametrize(
    ("words", "method"),
    [(9, "apply_chat_template"), (9999, "apply_chat_template"), (9999, "encode")],
)
def test_what_transformers_would_not_give_stops_the_build(words, method, tmp_path, monkeypatch):
    file = write_chats(tmp_path / "a.jsonl", [{"messages": [user("a b " * words), assistant("c")]}])
    settings = {"chat": True, "seq_len": 1 << 16, "tokenizer": tiny_smol()}
    assert build(file, tmp_path / "right", **settings).checked_conversations == 1
    monkeypatch.setattr(f"transformers.PreTrainedTokenizerFast.{method}", lambda *_, **__: [0])
    with pytest.raises(TextprepError, match="apply_chat_template gives other ids"):
        build(file, tmp_path / "wrong", **settings)
