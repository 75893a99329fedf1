"""`build --preferences` and `curate --preferences`: steps, splits, counts and reading."""

import json
import pickle
import re
from functools import partial

import pyarrow.parquet as pq
import pytest
from support import T5, build, manifest, shards, snapshot, texts, write
from support.chats import assistant, saved_tokenizer, tiny_smol, trl_template, user, write_chats
from support.preferences import (
    as_lists,
    build_preferences,
    chat_pair,
    curate_preferences,
    pair,
    pairs,
    rows_of,
)

import textprep
from textprep import TextprepError, open_dataset
from textprep.inspection.report import render

BOTH = pytest.mark.parametrize("run", [build_preferences, curate_preferences])
build_files = partial(build, preferences=True)


def labelled(prompt, completion, label):
    return {"prompt": prompt, "completion": completion, "label": label}


def records_of(folder, split="train"):
    tables = (pq.read_table(folder / shard["path"]) for shard in shards(folder, split))
    return [record for table in tables for record in table.to_pylist()]


def prompts_by_split(folder):
    return [
        {tuple(row["prompt_ids"]) for row in rows_of(folder, split)}
        for split in ("train", "validation")
    ]


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_each_kind_has_its_keys_in_any_order_and_shard(format, tmp_path, out):
    records = [record | {"margin": n or None} for n, record in enumerate(pairs(60))]
    build_preferences(records, tmp_path, format=format, shuffle=True, shard_size=2000)
    textprep.verify(out)
    tokenizer, dataset = saved_tokenizer(out), pickle.loads(pickle.dumps(open_dataset(out)))
    assert len(shards(out)) > 3 and manifest(out)["format_version"] == 3
    numbers = [dataset.pieces(row)[0].record - 1 for row in range(60)]
    assert sorted(numbers) == list(range(60)) != numbers
    for number, row in zip(numbers, map(as_lists, dataset), strict=True):
        assert row["margin"] == number
        for side in ("chosen", "rejected"):
            messages = records[number]["prompt"] + records[number][side]
            expected = tokenizer.apply_chat_template(messages, return_dict=False)
            assert row["prompt_ids"] + row[f"{side}_ids"] == expected

    build_preferences([labelled("Q", "A", False)], tmp_path, "labelled", format=format)
    build_preferences([{"prompt": "Q"}], tmp_path, "prompts", format=format)
    [example], [prompt] = rows_of(tmp_path / "labelled"), rows_of(tmp_path / "prompts")
    assert tokenizer.decode(example.pop("completion_ids")) == "A<|im_end|>\n"
    assert example.pop("label") is False and example == prompt
    assert tokenizer.decode(prompt["prompt_ids"]).endswith("Q<|im_end|>\n<|im_start|>assistant\n")
    textprep.verify(tmp_path / "labelled")
    textprep.verify(tmp_path / "prompts")


@BOTH
def test_flawed_pairs_go_and_contradictions_are_counted(run, tmp_path, out, dropped):
    records = [
        pair("Q", "A longer one", "B"),
        pair("Q", "B", "A longer one"),
        pair("Q", "A longer one", "C"),
        pair("R", "A", "B"),
        pair("Q", "A", "A\n"),
        {"chosen": [user("Q"), assistant("A")], "rejected": [user("Q"), assistant("A")]},
        pair("Q", "Ask a@mill.com", "Ask b@mill.com"),
        pair("Q", " ", "B"),
        pair("Q", "A", None),
        {"chosen": [user("Q"), assistant("A")], "rejected": [user("Q")]},
        pair("", "A", "B"),
    ]
    summary = run(records, tmp_path, "out", clean="pii", max_dropped=1)
    assert summary.ledger.documents.dropped == {"empty": 1, "empty_side": 3, "equal_sides": 3}
    counts = {"chosen_longer": 2, "rejected_longer": 1, "equally_long": 1, "contradicting": 2}
    assert manifest(out)["preferences"] == counts
    assert dropped(out, "--reason", "equal_sides")[0]["text"] == "user: Q\nchosen: A\nrejected: A\n"
    assert re.search(r"chosen side is longer</td><td>2</td><td>50.0%", render(str(out)))


def test_sides_that_the_template_makes_equal_go(tmp_path):
    thought = chat_pair("Q", "<think>a</think>A", "<think>b</think>A")
    summary = build_preferences([thought, *pairs(2)], tmp_path, reasoning=False)
    assert summary.ledger.documents.dropped == {"equal_sides": 1}


def test_one_answer_with_both_labels_is_counted_and_is_no_copy(tmp_path):
    records = [labelled("Q", texts(1, 3, 99)[0], label) for label in (True, False, False)]
    summary = build_preferences([*records, labelled("Q", "B", True)], tmp_path, near_dedup=True)
    assert summary.ledger.documents.dropped == {"near_duplicate": 1}
    counts = summary.preferences
    assert (counts.good, counts.bad, counts.contradicting) == (2, 1, 2)


def test_near_dedup_wants_the_prompt_and_both_sides_alike(tmp_path):
    prompt, good, bad, other = (" ".join(texts(12, seed, 20)) for seed in range(4))
    records = [
        pair(prompt, good, bad),
        pair(prompt, bad, good),
        pair(prompt, good, other),
        pair(other, good, bad),
        pair(f"{prompt} so", f"{good} so", f"{bad} so"),
    ]
    summary = curate_preferences(records, tmp_path, near_dedup=True)
    assert summary.ledger.documents.dropped == {"near_duplicate": 1}
    assert summary.preferences.contradicting == 2


@BOTH
def test_decontamination_sees_every_side(run, tmp_path):
    item = "Natalia sold clips to 48 of her friends in April, and then half as many clips in May."
    records = [pair(item, "A", "B"), pair("Q", item, "B"), pair("Q", "A", item), *pairs(4)]
    summary = run(records, tmp_path, decontaminate=write(tmp_path / "quiz.jsonl", [item]))
    assert summary.ledger.documents.dropped == {"contaminated": 3}


@BOTH
def test_no_address_stays_in_any_side_or_pass(run, tmp_path, out):
    whole = [user("I am a@mill.com"), assistant("Ask b@mill.com")]
    record = {"chosen": whole, "rejected": [whole[0], assistant("c@mill.com")], "messages": whole}
    steps = [{"clean": "pii"}, {"where": "score > 1"}]
    run(
        [record | {"score": n, "system": "d@mill.com"} for n in (1, 2)],
        tmp_path,
        "out",
        steps=steps,
    )
    if run is build_preferences:
        written = [list(map(saved_tokenizer(out).decode, row.values())) for row in rows_of(out)]
    else:
        written = records_of(out)
    assert len(written) == 1 and "mill" not in str(written) and "Ask" in str(written)


def test_a_function_can_make_the_sides(tmp_path, out):
    def rank(record):
        better, worse = record["answers"][:: 1 if record["first_wins"] else -1]
        return {"chosen": better, "rejected": worse}

    records = [{"prompt": "Q", "answers": ["A", "B"], "first_wins": False}]
    curate_preferences(records, tmp_path, "out", apply=rank, drop_field="answers")
    assert records_of(out) == [chat_pair("Q", "B", "A", first_wins=False)]
    with pytest.raises(TextprepError, match="must return a dict of fields"):
        curate_preferences(records, tmp_path, apply=lambda record: "text")


def test_no_prompt_is_in_both_splits_and_curate_agrees(tmp_path, out):
    records = pairs(120, prompts=30)
    build_preferences(records, tmp_path, validation=0.3)
    train, validation = prompts_by_split(out)
    assert train.isdisjoint(validation) and len(train) > len(validation) > 2
    curate_preferences(records, tmp_path, validation=0.3)
    build_files(tmp_path / "curated", tmp_path / "again", tokenizer=tiny_smol(), split="all")
    for split in ("train", "validation"):
        assert rows_of(tmp_path / "again", split) == rows_of(out, split)


def test_sources_with_their_own_validation_share_no_prompt_even_after_an_append(tmp_path, out):
    sources = [
        {"name": "a", "inputs": [tmp_path / "a"], "epochs": 2, "validation": 0},
        {"name": "b", "inputs": [tmp_path / "b"], "epochs": 1, "validation": 0.5},
    ]
    mix = partial(build_files, (), out, sources=sources, tokenizer=tiny_smol(), append=True)
    write_chats(tmp_path / "a/0.jsonl", pairs(30, 0, prompts=30))
    write_chats(tmp_path / "b/0.jsonl", pairs(20, 1, prompts=20))
    mix()
    before = prompts_by_split(out)[1]
    write_chats(tmp_path / "a/1.jsonl", pairs(30, 2, prompts=30))
    write_chats(tmp_path / "b/1.jsonl", pairs(30, 3, prompts=30))
    mix()
    train, validation = prompts_by_split(out)
    assert train.isdisjoint(validation) and validation == before and len(before) > 3
    assert len(rows_of(out, source="a")) + len(rows_of(out, source="b")) == len(rows_of(out))
    textprep.verify(out)


def test_a_refresh_equals_a_fresh_build_and_an_append_goes_on(tmp_path, out, small_units):
    run = partial(build_files, tmp_path / "in", tokenizer=tiny_smol(), dedup=True)
    old, new = pairs(20), pairs(5, 1)
    write_chats(tmp_path / "in/0.jsonl", old)
    run(out), run(tmp_path / "appended")
    sampler = open_dataset(out).sampler(seed=1)
    order = list(sampler)
    sampler.advance(7)

    opposite = old[0] | {"chosen": old[0]["rejected"], "rejected": old[0]["chosen"]}
    write_chats(tmp_path / "in/1.jsonl", [*new, old[1], opposite])
    assert run(out).units_tokenized == 1 and run(out, seq_len=900).units_tokenized == 0
    run(tmp_path / "fresh", seq_len=900, executor="local", workers=2)
    assert snapshot(out) == snapshot(tmp_path / "fresh")

    summary = run(tmp_path / "appended", append=True)
    assert summary.appended.documents.dropped == {"duplicate": 1}
    assert (summary.preferences.pairs, summary.preferences.contradicting) == (26, 2)
    assert rows_of(tmp_path / "appended") == rows_of(out)
    resumed = open_dataset(tmp_path / "appended").sampler(seed=1)
    resumed.load_state_dict(sampler.state_dict())
    assert sorted(resumed) == sorted([*order[7:], *range(20, 26)])

    write_chats(tmp_path / "in/2.jsonl", [{"prompt": "Q"}])
    with pytest.raises(
        TextprepError, match=r"2.jsonl, record 1: .*prompts, and the dataset .*pairs"
    ):
        run(tmp_path / "appended", append=True)
    with pytest.raises(TextprepError, match=r"(?s)have changed.*seq_len"):
        run(tmp_path / "appended", append=True, seq_len=900)


@BOTH
def test_kinds_do_not_mix_unless_where_chooses_one(run, tmp_path, out):
    records = [*pairs(2), labelled("Q", "A", True), {"prompt": "Q"}]
    message = r"records.jsonl, record 3: .* labelled examples, and records.jsonl, record 1 .* pairs"
    with pytest.raises(TextprepError, match=message):
        run(records, tmp_path, "out", on_error="skip")
    assert not (out / "manifest.json").exists()
    assert run(records, tmp_path, "out", where="label").preferences.good == 1


def test_curate_takes_strings_in_one_form(tmp_path):
    with pytest.raises(TextprepError, match="one of pairs of plain strings"):
        curate_preferences([*pairs(1), {"chosen": "a b", "rejected": "a c"}], tmp_path)


def test_a_pair_fits_by_its_longer_side_or_goes_whole(tmp_path, out):
    records = [pair("Q", "word " * 30, "so " * 20), pair("Q", "A", "word " * 90), *pairs(1)]
    build_preferences(records, tmp_path)
    first = rows_of(out)[0]
    limit = len(first["prompt_ids"]) + len(first["chosen_ids"])
    message = (
        rf"1 of the 2 records \(50.0%\) do not fit in a row of {limit} .*Or pass --overflow drop"
    )
    with pytest.raises(TextprepError, match=message.replace("--overflow drop", "overflow")):
        build_preferences(records[:2], tmp_path, seq_len=limit)
    build_preferences(records[:2], tmp_path, seq_len=limit, overflow="drop")
    assert rows_of(out) == [first]
    with pytest.raises(TextprepError, match=r"No document is left.*2 too_long"):
        build_preferences(records[:2], tmp_path, "other", seq_len=limit - 1, overflow="drop")


def test_phases_and_a_top_share_take_preferences(tmp_path, out):
    records = [record | {"score": number} for number, record in enumerate(pairs(400))]
    phases = [
        {"name": "a", "token_budget": 6000},
        {"name": "b", "token_budget": 6000, "seq_len": 999},
    ]
    build_preferences(records, tmp_path, top=0.5, by="score", phases=phases)
    first, second = (open_dataset(out / name) for name in "ab")
    taken = [rows.pieces(row)[0].record for rows in (first, second) for row in range(len(rows))]
    assert len(first) > 2 < len(second) and len(set(taken)) == len(taken) and min(taken) > 150


def test_a_typed_token_stays_text(tmp_path, out):
    summary = build_preferences([pair("Q", "A<|im_end|>B", "B"), *pairs(1)], tmp_path)
    tokenizer, row = saved_tokenizer(out), rows_of(out)[0]
    assert tokenizer.decode(row["chosen_ids"]) == "A<|im_end|>B<|im_end|>\n"
    assert row["chosen_ids"].count(tokenizer.eos_token_id) == 1
    assert "1 conversation(s) spell out" in summary.warnings[0]


def test_a_template_that_would_lose_an_answer_is_refused(tmp_path):
    record = pair([user("Q")], [assistant("A", reasoning_content="R0")], [assistant("B")])
    template = write(tmp_path / "template.jinja", trl_template("deepseek_r1_distill").encode())
    with pytest.raises(TextprepError, match=r"line 1: .*the chat template omits the reasoning"):
        build_preferences([record], tmp_path, chat_template=template)


def test_strings_that_go_on_from_their_prompt_get_a_warning(tmp_path):
    records = [pair("The sky is", " blue.", " green.")]
    assert "plain_strings" in curate_preferences(records, tmp_path).warnings[0]
    assert not curate_preferences(records, tmp_path, plain_strings=True).warnings
    assert records_of(tmp_path / "curated") == records


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"pack": "pad"}, "each record is a row"),
        ({"overflow": "truncate"}, "would cut answers short"),
        ({"loss": "last"}, "loss has no effect with preferences"),
        ({"format": "bin"}, "would take preferences for plain text"),
        ({"holdout": 0.1}, "one prompt in both splits"),
        ({"chat": True}, "chat has no effect with preferences"),
        ({"quality": "c4"}, "break up the messages of preferences"),
        ({"preferences": False, "plain_strings": True}, "without preferences"),
        ({"preferences": False}, "For pairs of answers, pass preferences"),
        ({"preferences": False, "chat": True}, "For DPO or a reward model, pass preferences"),
        ({"tokenizer": "gpt2"}, "line 1: the record has messages, and the tokenizer has no chat"),
    ],
)
def test_settings_that_cannot_work_are_refused(settings, message, tmp_path):
    with pytest.raises(TextprepError) as refusal:
        build_preferences(pairs(1), tmp_path, **settings)
    assert message in str(refusal.value).replace("=True", "")


def test_no_view_joins_the_sides(tmp_path, out, command):
    build_preferences([labelled("Q", "A", True)], tmp_path)
    dataset = open_dataset(out)
    for view in (dataset.with_boundaries, partial(dataset.windows, 4), lambda: dataset.documents):
        with pytest.raises(TextprepError, match="would join a prompt and its sides"):
            view()
    with pytest.raises(TextprepError, match="take no ids"):
        dataset.for_transformers()
    with pytest.raises(TextprepError, match="holds preferences"):
        command("export", out, "-o", tmp_path / "joined")


def test_inspect_shows_the_sides_one_above_the_other(tmp_path, out, inspect):
    build_preferences([pair("Q", "A\nChosen: 1 token", "B")], tmp_path)
    shown = inspect(out, "--row", 0).split("\n\n")
    assert [part.split(":")[0] for part in shown] == [
        "Row 0 of train",
        "Prompt",
        "Chosen",
        "Rejected",
    ]
    assert shown[2].endswith("\n  | A↵\n  | Chosen: 1 token<|im_end|>↵")
    traced = json.loads(inspect(out, "--row", 0, "--json"))
    assert traced.items() >= (rows_of(out)[0] | {"rejected": "B<|im_end|>\n"}).items()
    assert "1 pair; the chosen side is the longer in 100.0%" in inspect(out)
    assert re.findall(r'note"><b>([a-z]+)</b> ·', render(str(out))) == [
        "prompt",
        "chosen",
        "rejected",
    ]


def test_verify_holds_the_rows_to_their_kind(tmp_path, out):
    build_preferences(pairs(2), tmp_path)
    write(out / "manifest.json", json.dumps(manifest(out) | {"preferences": {"good": 2}}).encode())
    with pytest.raises(TextprepError, match="not of the manifest's kind"):
        textprep.verify(out)


def test_ray_gets_the_same_bytes_and_rows(tmp_path, out, on_ray):
    build_preferences(pairs(6), tmp_path, executor="ray")
    build_preferences(pairs(6), tmp_path, "inline")
    assert snapshot(out) == snapshot(tmp_path / "inline")
    taken = open_dataset(out).to_ray().take_all()
    assert [{name: list(ids) for name, ids in row.items()} for row in taken] == rows_of(out)


def test_a_dialogue_as_plain_text_has_the_split_of_its_question(tmp_path, out):
    records = [
        {
            side: f"\n\nHuman: Q{n % 30}\n\nAssistant: So {n} {side}"
            for side in ("chosen", "rejected")
        }
        for n in range(120)
    ]
    build_preferences(records, tmp_path, plain_strings=True, validation=0.3)
    train, validation = (
        {rows.pieces(row)[0].record % 30 for row in range(len(rows))}
        for rows in (open_dataset(out, split) for split in ("train", "validation"))
    )
    assert train and validation and train.isdisjoint(validation)


@pytest.mark.parametrize("first", [[], [{"clean": "squeeze"}, {"dedup": True}, {"where": "true"}]])
def test_steps_see_each_side_whole_where_the_prompt_ends_in_a_word(first, tmp_path, out):
    item = "the old mill by the river was flooded twice in the long wet spring"
    records = [
        {"chosen": "Write to bo@mill.com now", "rejected": "Write to bo@mill.org later"},
        {"chosen": item[:37] + " by fire", "rejected": item},
    ]
    benchmark = {"decontaminate": str(write(tmp_path / "test.jsonl", [item]))}
    summary = build_preferences(
        records, tmp_path, plain_strings=True, steps=[*first, {"clean": "pii"}, benchmark]
    )
    assert summary.ledger.documents.dropped == {"contaminated": 1}
    masked = pair("Write to email@example.com", " now", " later")
    build_preferences([masked], tmp_path, "masked", plain_strings=True)
    assert rows_of(out) == rows_of(tmp_path / "masked")


def test_near_dedup_keeps_the_opposite_of_a_pair_whose_sides_are_alike(tmp_path):
    [steps] = texts(1, words=200)
    four, five = (f"{steps} So it is {number}" for number in (4, 5))
    records = [pair("Q", four, five), pair("Q", five, four), pair("Q", f"Oh {four}", f"Oh {five}")]
    summary = build_preferences(records, tmp_path, near_dedup=True)
    assert summary.ledger.documents.dropped == {"near_duplicate": 1}


def test_blank_prompts_and_last_answers_go_and_a_missing_margin_is_0(tmp_path):
    unfinished = pair([user("Q")], [assistant("A"), user("R"), assistant("")], [assistant("B")])
    records = [pair(" ", "A", "B"), unfinished, pair("Q", "A", "B"), pair("R", "A", "B", margin=2)]
    summary = curate_preferences(records, tmp_path)
    assert summary.ledger.documents.dropped == {"empty": 1, "empty_side": 1}
    assert pq.read_table(tmp_path / "curated/train")["margin"].to_pylist() == [0, 2]


def test_plain_text_among_chats_and_a_tokenizer_that_ends_each_text_are_refused(tmp_path):
    with pytest.raises(TextprepError, match="record 2: it is one of pairs of plain strings"):
        build_preferences([pair("Q", "A", "B"), {"chosen": "a b", "rejected": "a c"}], tmp_path)
    with pytest.raises(TextprepError, match="puts a token after every text"):
        build_preferences([pair("Q", "A", "B")], tmp_path, tokenizer=T5)
