"""`[[steps]]`: any order gives what a plain loop gives, and a change redoes only what follows."""

import json
import re
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ROOT, build, documents, manifest, pieces, settle, snapshot, texts, write
from support.chats import assistant, user
from support.fasttext_models import blend, library_scores, quality_model
from support.records import curate, lines, stored

import textprep
from textprep import TextprepError
from textprep.passes import unit_task

BPE = ROOT / "tests/compat/v1/bpe"
BENCHMARK = "Nobody could say when the water would come again, and so they built a long wall there."
ONLY_WORDS = dict.fromkeys(
    [
        *("max_words", "min_word_length", "max_word_length", "max_hashes", "max_ellipses"),
        *("max_bullet_lines", "max_ellipsis_lines", "min_alphabetic_words", "min_stop_words"),
    ],
    False,
)
MINE = b"""
from pathlib import Path

def note(name, record):
    with open(Path(__file__).with_name("calls"), "a") as calls:
        calls.write(f"{name} {record['n']}\\n")

def lower(record):
    note("lower", record)
    return {"text": record["text"].lower(), "was_upper": record["text"].isupper()}

def odd(record):
    note("odd", record)
    return record["text"] if record["n"] % 5 else None
"""


def words(least, **more):
    limits = {"gopher": ONLY_WORDS | {"min_words": least}}
    return {"quality": "gopher", "thresholds": limits, **more}


def make_records():
    """Some are copies only in lower case, and some only with single spaces."""
    rng = np.random.default_rng(0)
    sentences = [" ".join(f"w{n}" for n in rng.integers(0, 999, 2 + k % 9)) for k in range(30)]
    forms = [str, str.upper, lambda text: text.replace(" ", "   "), lambda t: f"{t} {BENCHMARK}"]
    return [{"text": forms[n % 7 % 4](sentences[n * 11 % 30]), "n": n} for n in range(120)]


RECORDS = make_records()


@pytest.fixture(scope="module")
def pages(tmp_path_factory):
    folder = tmp_path_factory.mktemp("order")
    for number in range(3):
        write(folder / f"pages/{number}.jsonl", lines(RECORDS[40 * number : 40 * number + 40]))
    write(folder / "benchmark.jsonl", lines([{"question": BENCHMARK}]))
    write(folder / "mine.py", MINE)
    settle()
    return folder / "pages"


@pytest.fixture
def calls(pages, monkeypatch):
    """The records that each function of `mine.py` has got, since this was last called."""
    monkeypatch.chdir(pages.parent)
    path = pages.with_name("calls")

    def take():
        noted = path.read_text().splitlines() if path.exists() else []
        path.unlink(missing_ok=True)
        found = {}
        for name, number in map(str.split, noted):
            found.setdefault(name, []).append(int(number))
        return {name: sorted(numbers) for name, numbers in found.items()}

    take()
    return take


def tokenized(out):
    tokenizer = textprep.BPETokenizer.load(BPE)
    return [tokenizer.decode(ids) for ids in documents(out)]


def run(inputs, out, steps, **keywords):
    keywords = {"tokenizer": BPE, "eos": False, "pack": "none", "allow_shrink": True} | keywords
    return build(inputs, out, steps=steps, **keywords)


def first_copies(records):
    seen = set()
    return [r for r in records if not (r["text"] in seen or seen.add(r["text"]))]


def keeping(condition):
    return lambda records: list(filter(condition, records))


def editing(edit):
    return lambda records: [record | {"text": edit(record["text"])} for record in records]


# Each step, the ledger's reason for it, and what it does to a list of records.
PLAIN = [
    ({"where": "n % 4 <> 1"}, "where", keeping(lambda r: r["n"] % 4 != 1)),
    ({"where": "length(text) < 110"}, "where", keeping(lambda r: len(r["text"]) < 110)),
    ({"where": "_record > 2"}, "where", keeping(lambda r: r["n"] % 40 > 1)),
    ({"apply": "mine.py:lower"}, "apply", editing(str.lower)),
    ({"apply": "mine.py:odd"}, "apply", keeping(lambda r: r["n"] % 5)),
    ({"clean": "squeeze"}, "", editing(lambda text: re.sub(" +", " ", text))),
    (words(4), "gopher.min_words", keeping(lambda r: len(r["text"].split()) >= 4)),
    ({"dedup": True}, "duplicate", first_copies),
    (
        {"decontaminate": "benchmark.jsonl"},
        "contaminated",
        keeping(lambda r: BENCHMARK.lower() not in r["text"].lower()),
    ),
]


@settings(max_examples=40)
@given(chosen=st.lists(st.sampled_from(PLAIN), min_size=2, max_size=6), is_curate=st.booleans())
def test_any_order_gives_what_a_plain_loop_gives(chosen, is_curate, pages, calls, small_units):
    records, dropped, seen = RECORDS, Counter(), {}
    for step, reason, plain in chosen:
        if "apply" in step:
            seen.setdefault(step["apply"][8:], []).extend(record["n"] for record in records)
        kept = plain(records)
        dropped[reason] += len(records) - len(kept)
        records = kept

    # Each folder is refreshed again and again, so a stale result would show too.
    steps, out = [step for step, _, _ in chosen], pages.with_name(f"out-{is_curate}")
    if is_curate:
        summary = curate(pages, out, steps=steps, allow_shrink=True)
    else:
        summary = run(pages, out, steps)
    found = [record["text"] for record in stored(out)] if is_curate else tokenized(out)
    assert found == [record["text"] for record in records]
    assert summary.ledger.documents.dropped == +dropped
    for name, numbers in calls().items():
        assert not Counter(numbers) - Counter(seen[name])
    textprep.verify(out)


def test_the_flags_are_shorthand_for_a_list(pages, calls, tmp_path):
    flags = {"where": "n > 3", "apply": "mine.py:odd", "clean": ["squeeze", "pii"], **words(3)}
    flags |= {"decontaminate": "benchmark.jsonl", "dedup": True, "near_dedup": True}
    steps = [{"where": "n > 3"}, {"apply": "mine.py:odd"}, {"clean": "squeeze"}, words(3)]
    steps += [{"clean": "pii"}, {"decontaminate": "benchmark.jsonl"}]
    steps += [{"dedup": True}, {"near-dedup": True}]
    for job in (build, curate):
        job(pages, tmp_path / "flags", **flags)
        job(pages, tmp_path / "list", steps=steps)
        assert snapshot(tmp_path / "flags") == snapshot(tmp_path / "list")
        shutil.rmtree(tmp_path / "flags")
        shutil.rmtree(tmp_path / "list")


def test_a_changed_step_redoes_only_itself_and_what_follows(pages, calls, out, monkeypatch):
    def refresh(first=3, last=4, length=200, function="odd", **keywords):
        steps = [words(first), {"apply": "mine.py:lower"}, {"dedup": True}]
        steps += [{"apply": f"mine.py:{function}"}, words(last, name="second")]
        steps += [{"dedup": True}, {"clean": "squeeze"}]
        steps += [{"where": f"length(text) < {length} and second.words > 0 and not was_upper"}]
        summary = run(pages, out, steps, **keywords)
        return set(calls()), summary.units_tokenized, summary.units_measured

    assert refresh() == ({"lower", "odd"}, 1, 1)
    with monkeypatch.context() as patch:
        patch.setattr(unit_task.UnitWork, "open", None)  # no text is read
        assert refresh() == refresh(last=5) == refresh(length=90) == (set(), 0, 0)
        assert refresh(dry_run=True, length=90) == (set(), 0, 0)
    assert refresh(tokenizer="gpt2") == (set(), 1, 0)
    assert refresh(function="lower") == ({"lower"}, 1, 1)
    assert refresh() == (set(), 0, 0)
    assert refresh(first=5) == ({"lower", "odd"}, 1, 1)


def test_a_function_sees_only_what_was_kept(pages, calls, out):
    run(pages, out, [words(5), {"dedup": True}, {"apply": "mine.py:odd"}])
    kept = first_copies(record for record in RECORDS if len(record["text"].split()) >= 5)
    assert calls() == {"odd": [record["n"] for record in kept]}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return quality_model(tmp_path_factory.mktemp("model"))


def test_later_steps_read_a_steps_measures_by_its_name(model, tmp_path, out):
    records = [
        {"text": blend(n), "meta": {"kind": "paper" if n % 2 else "page"}} for n in range(60)
    ]
    scores = [found["__label__good"] for found in library_scores(model, map(blend, range(60)))]
    low, high = np.quantile(scores, [0.3, 0.7])
    steps = [
        {"classifier": model, "classifier_label": "good", "name": "good", "min_score": 0},
        words(1, name="rules"),
        {"where": f"good > {high} or (good > {low} and meta.kind = 'paper')", "name": "chosen"},
        {"apply": lambda record: {"twice": 2 * record["good"], "size": np.int64(1)}},
        {"language": "en", "language_threshold": 0, "name": "english"},
    ]
    summary = curate(write(tmp_path / "a.jsonl", lines(records)), out, steps=steps)
    expected = [
        (record, score)
        for record, score in zip(records, scores, strict=True)
        if score > high or (score > low and record["meta"]["kind"] == "paper")
    ]
    assert summary.ledger.documents.dropped == {"chosen": 60 - len(expected)}
    for found, (record, score) in zip(stored(out), expected, strict=True):
        names = ["text", "meta", "good", "rules", "twice", "size", "english", "detected_language"]
        assert list(found) == names
        assert (found["text"], found["rules"]["words"], found["size"]) == (record["text"], 20, 1)
        assert found["good"] == found["twice"] / 2 == pytest.approx(score)
        assert 0 <= found["english"] <= 1


def test_the_ledger_counts_by_name(pages, calls, out):
    steps = [words(4, name="short"), {"dedup": True, "name": "first"}, {"apply": "mine.py:lower"}]
    steps += [{"dedup": True, "name": "second"}, {"apply": "mine.py:odd", "name": "fifths"}]
    steps += [{"near_dedup": True, "name": "near"}]
    dropped = run(pages, out, steps).ledger.documents.dropped
    assert set(dropped) == {"short.min_words", "first", "second", "fifths", "near"}


@pytest.mark.parametrize("first", [[], [{"clean": "squeeze"}]])
def test_places_are_those_of_the_index(first, tmp_path, out, small_units):
    def with_place(record):
        return f"{record['_file']}:{record['_record']}"

    write(tmp_path / "in/a.jsonl", texts(300))
    shutil.copy(tmp_path / "in/a.jsonl", tmp_path / "in/b.jsonl")
    steps = [*first, {"where": "_file like 'b%' or _record % 50 = 0"}, {"apply": with_place}]
    assert run(tmp_path / "in", out, steps).units_tokenized > 4
    places = [f"{piece['file']}:{piece['record']}" for piece in pieces(out)]
    assert tokenized(out) == places and len(places) == 306
    (tmp_path / "in/b.jsonl").rename(tmp_path / "in/c.jsonl")
    run(tmp_path / "in", out, steps)
    assert len(tokenized(out)) == 12


def test_a_function_that_names_no_place_gets_none(pages, out):
    run(pages, out, [{"apply": json.dumps}])
    assert list(map(json.loads, tokenized(out))) == RECORDS


@pytest.mark.parametrize(
    ("result", "record"),
    [
        ({"text": "new", "k": [1, (2,)]}, {"body": "new", "text": "title", "k": [1, [2]]}),
        ({"body": "new", "text": "title"}, {"body": "new", "text": "title"}),
        ({"body": "old", "text": "new"}, {"body": "new", "text": "title"}),
        ({"k": np.float32(0.5)}, {"body": "old", "text": "title", "k": 0.5}),
    ],
)
def test_a_dict_gives_the_text_and_fields(result, record, tmp_path, out):
    file = write(tmp_path / "a.jsonl", lines([{"body": "old", "text": "title"}]))
    curate(file, out, text_field="body", apply=lambda _: result, format="jsonl")
    assert stored(out) == [record]


@pytest.mark.parametrize(
    ("result", "message"),
    [
        ({"text": 3}, "returned 3. It must return the text"),
        ({"k": {1, 2}}, "returned the field 'k', but it holds a value of the type set"),
        ({1: 2}, "returned the field 1, but its name is not text"),
    ],
)
def test_a_dict_that_cannot_be_kept_is_refused(result, message, pages, out):
    with pytest.raises(TextprepError, match=f"0.jsonl, line 1: .*{message}"):
        curate(pages, out, apply=lambda _: result)


def test_a_function_may_take_batches(pages, out):
    def shout(records):
        assert 0 < len(records) <= 16 and 7 not in [record["n"] for record in records]
        return [None if record["n"] % 2 else {"batch": len(records)} for record in records]

    summary = curate(pages, out, apply=shout, apply_batch_size=16, on_error="skip")
    assert summary.ledger.documents.dropped == {"apply": 59, "rejected": 1}
    assert [record["n"] for record in stored(out)] == list(range(0, 120, 2))
    assert max(record["batch"] for record in stored(out)) == 16
    with pytest.raises(TextprepError, match="line 8: apply 'shout' raised AssertionError"):
        curate(pages, out, apply=shout, apply_batch_size=16)
    with pytest.raises(TextprepError, match="returned 1 results for 16 records"):
        curate(pages, out, apply=lambda records: ["one"], apply_batch_size=16, on_error="skip")


def test_drop_field(tmp_path, out):
    records = [{"text": "a", "id": 1, "meta": {"ip": "x", "kind": "page"}}, {"text": "b", "id": 2}]
    file = write(tmp_path / "a.jsonl", lines(records))
    curate(file, out, drop_field=["id", "meta.ip"], id_field="id")
    kept = [{"text": "a", "meta": {"kind": "page"}}, {"text": "b", "meta": None}]
    assert stored(out) == kept
    for field, message in ("meta.IP", "which no record has"), ("text", "would leave the text out"):
        with pytest.raises(TextprepError, match=message):
            curate(file, out, drop_field=field)


def test_a_late_condition_judges_only_what_has_reached_it(tmp_path, out):
    records = [{"text": "a b c", "n": 5}] * 20 + [
        {"text": "x", "n": "?"},
        {"text": "a b", "n": "?"},
    ]
    file = write(tmp_path / "a.jsonl", lines(records))
    assert run(file, out, [words(3), {"where": "n > 3"}]).ledger.documents.written == 20
    steps = [words(2), {"where": "n > 3"}]
    with pytest.raises(TextprepError, match=r"a.jsonl, record 22: 'n' is text .* on_error='skip'"):
        run(file, out, steps)
    summary = run(file, out, steps, on_error="skip")
    assert summary.ledger.documents.dropped == {"gopher.min_words": 1, "rejected": 1}
    assert json.loads((out / manifest(out)["rejected"]["path"]).read_text())["record"] == 22
    textprep.verify(out)
    with pytest.raises(TextprepError, match=r"4\.5% of the input was rejected"):
        run(file, out, steps, on_error="skip", max_rejected=0.01)
    with pytest.raises(TextprepError, match=r"names the field 'm', which none of the records has"):
        run(file, out, [words(2), {"where": "m > 3"}])


def test_cells_keep_their_types_through_a_pass(tmp_path, out):
    file = write(tmp_path / "a.csv", b"text,n\none,9\ntwo,10\n")
    run(file, out, [{"apply": lambda record: record["text"].upper()}, {"where": "n > 9"}])
    assert tokenized(out) == ["TWO"]


def test_a_sources_steps_run_before_the_jobs(pages, calls, tmp_path, out):
    job = f"""
        tokenizer = "{BPE}"
        eos = false
        pack = "none"

        [[steps]]
        dedup = true

        [[steps]]
        apply = "mine.py:odd"

        [[sources]]
        name = "a"
        inputs = "pages/[01].jsonl"
        epochs = 1

        [[sources.steps]]
        dedup = true
        name = "within"

        [[sources.steps]]
        apply = "mine.py:lower"

        [[sources]]
        name = "b"
        inputs = "pages/2.jsonl"
        epochs = 1
        clean = "squeeze"
    """
    summary = build(write(tmp_path / "job.toml", job.encode()), out)
    within = first_copies(RECORDS[:80])
    both = PLAIN[3][2](within) + PLAIN[5][2](RECORDS[80:])
    assert tokenized(out) == [record["text"] for record in first_copies(both) if record["n"] % 5]
    assert summary.ledger.documents.dropped["within"] == 80 - len(within)
    assert [len(source["settings"]["steps"]) for source in manifest(out)["sources"]] == [2, 1]


@pytest.mark.parametrize(
    "steps",
    [
        [{"dedup": True}, {"clean": "squeeze"}],
        [{"near_dedup": True}, {"apply": "mine.py:lower"}, {"dedup": True}],
        [{"dedup": True}, {"apply": "mine.py:lower"}, {"dedup": True}, {"apply": "mine.py:odd"}],
    ],
)
def test_appends_keep_what_one_build_keeps(steps, pages, calls, tmp_path, out):
    whole = run(pages, tmp_path / "whole", steps)
    for number in range(3):
        shutil.rmtree(tmp_path / "in", ignore_errors=True)
        write(tmp_path / f"in/{number}.jsonl", (pages / f"{number}.jsonl").read_bytes())
        summary = run(tmp_path / "in", out, steps, append=True)
    assert tokenized(out) == tokenized(tmp_path / "whole")
    assert summary.ledger.documents == whole.ledger.documents
    textprep.verify(out)
    with pytest.raises(TextprepError, match="needs the settings that the dataset was built with"):
        run(tmp_path / "in", out, steps[:-1], append=True)


def test_a_function_gets_a_conversation_as_a_cleaner_has_left_it(tmp_path, out):
    def last_round(record):
        assert "bob@corp.org" not in json.dumps(record)
        return {"messages": record["messages"][-2:]}

    def sharegpt(messages):
        names = {"user": "human", "assistant": "gpt"}
        return {
            "conversations": [{"from": names[m["role"]], "value": m["content"]} for m in messages]
        }

    chat = {"chat": True, "tokenizer": "HuggingFaceTB/SmolLM2-135M-Instruct"}
    last = [user("Is it bob@corp.org?"), assistant("Yes.")]
    long = write(
        tmp_path / "long/a.jsonl", lines([sharegpt([user("Hi"), assistant("Hello"), *last])])
    )
    build(long, out, steps=[{"clean": "pii"}, {"apply": last_round}], **chat)
    short = write(tmp_path / "short/a.jsonl", lines([{"messages": last}]))
    build(short, tmp_path / "plain", clean="pii", **chat)
    assert manifest(out)["splits"] == manifest(tmp_path / "plain")["splits"]


def test_the_other_commands_take_steps(pages, calls, tmp_path, command):
    steps = [words(4, name="rules"), {"apply": "mine.py:lower"}, {"where": "rules.words < 9"}]
    steps += [{"dedup": True}]
    curate(pages, tmp_path / "kept", steps=steps)
    options = {"vocab_size": 280, "executor": "inline"}
    textprep.train_bpe(tmp_path / "kept", tmp_path / "plain", **options)
    textprep.train_bpe(pages, tmp_path / "bpe", steps=steps, **options)
    assert manifest(tmp_path / "bpe")["files"] == manifest(tmp_path / "plain")["files"]

    job = 'inputs = "pages"\nsteps = [{apply = "mine.py:lower"}, {where = "not was_upper"}]'
    file = write(tmp_path / "job.toml", job.encode())
    total = json.loads(command("compare-tokenizers", BPE, "--on", file, "--json"))["total"]
    assert total["sample_documents"] == sum(not record["text"].isupper() for record in RECORDS)


def test_a_lost_cache_is_made_again_through_every_pass(pages, calls, out):
    steps = [words(4), {"dedup": True}, {"apply": "mine.py:lower"}, {"where": "n > 9"}]
    run(pages, out, steps, shuffle=True)
    before = snapshot(out)
    for path in out.glob(".textprep/segments/*.ids"):
        path.unlink()
    run(pages, out, steps, shuffle=True, seed=1)
    run(pages, out, steps, shuffle=True)
    assert snapshot(out) == before


@pytest.mark.parametrize("is_outside", [False, True])
def test_no_address_stays_in_the_output_folders_cache(is_outside, calls, tmp_path, out):
    records = [
        {"text": "one two", "n": 1, "mail": "bob@corp.org"},
        {"text": "one", "n": 2, "mail": ""},
    ]
    file, cache = write(tmp_path / "a.jsonl", lines(records)), tmp_path / "cache"
    settle()

    def refresh(least):
        steps = [
            {"apply": "mine.py:lower"},
            {"where": "mail <> 'x'"},
            words(least),
            {"clean": "pii"},
        ]
        summary = run(file, out, steps, cache_dir=cache if is_outside else None)
        return summary.ledger.documents.written, bool(calls())

    def holding_address(folder):
        return [path for path in folder.rglob("*.ids") if b"bob@corp.org" in path.read_bytes()]

    assert [refresh(1), refresh(1), refresh(2)] == [(2, True), (2, False), (1, not is_outside)]
    assert not holding_address(out) and len(holding_address(cache)) == 2 * is_outside


@pytest.mark.parametrize("executor", ["local", pytest.param("ray", marks=pytest.mark.ray)])
def test_every_executor_gives_the_same_bytes(executor, pages, calls, tmp_path, request):
    steps = [words(4, name="rules"), {"dedup": True}, {"apply": "mine.py:lower"}]
    steps += [{"where": "rules.words < 9 and n > 3"}, {"dedup": True}, {"clean": "pii"}]
    address = {"address": request.getfixturevalue("ray_address")} if executor == "ray" else {}
    run(pages, tmp_path / "inline", steps)
    assert run(pages, tmp_path / "other", steps, executor=executor, **address).executor == executor
    assert snapshot(tmp_path / "inline") == snapshot(tmp_path / "other")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"steps": [{"dedup": True}, {"qualty": "c4"}]}, "In step 2: .*Did you mean 'quality'"),
        ({"steps": [{"quality": "gofer"}]}, "In step 1: quality cannot be 'gofer'"),
        ({"steps": [{"clean": "pii", "dedup": True}]}, "has both clean and dedup"),
        ({"steps": [{"dedup": True, "min_score": 1}]}, "min_score belongs to a step with classi"),
        ({"steps": [{"dedup": True, "seq_len": 8}]}, "seq_len is no setting of a step. Move it"),
        ({"steps": [{"shuffle": True}]}, "shuffle is no setting of a step"),
        ({"steps": [{"name": "a"}]}, "It names no step"),
        ({"steps": [{"dedup": False}]}, "the step does nothing"),
        ({"steps": ["dedup"]}, "write each step as a table"),
        ({"steps": [{"quality": "c4", "thresholds": "gopher.min_words=1"}]}, "has no effect"),
        ({"steps": [{"dedup": True, "name": "a.b"}]}, "name cannot be 'a.b'"),
        ({"steps": [{"dedup": True, "name": "text"}]}, "the field of the text"),
        ({"steps": [{"dedup": True, "name": "rejected"}]}, "a reason that the ledger has"),
        ({"steps": [words(1, name="a"), words(2, name="a")]}, "Two steps have the name 'a'"),
        ({"steps": [{"quality": "c4,gopher", "name": "a"}]}, "can have only one quality"),
        ({"steps": [{"where": "a.words > 1"}, words(1, name="a")]}, "a later step measures"),
        ({"steps": [{"clean": "pii"}], "dedup": False}, "is set beside steps"),
        ({"steps": [{"clean": "pii"}], "min_score": 0.2}, "Move it into a step with classifier"),
        ({"steps": [{"quality": "c4"}], "chat": True}, "would break up the messages"),
    ],
)
def test_a_mistake_is_an_error_before_any_work(keywords, message, pages, out):
    with pytest.raises(TextprepError, match=message):
        curate(pages, out, **keywords)
    assert not out.exists()


def test_too_many_rejections_are_refused_before_a_corpus_step(tmp_path, out, monkeypatch):
    monkeypatch.setattr("textprep.steps.dedup.Dedup.judge", lambda *_: pytest.fail("It searched"))
    file = write(tmp_path / "a.jsonl", b'{"text": "a"}\n{"text": \n{"text": "b"}\n')
    with pytest.raises(TextprepError, match=r"33\.3% of the input was rejected"):
        build(file, out, dedup=True, on_error="skip")
