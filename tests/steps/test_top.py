"""`top`: exactly which documents stay, what a change costs, and what is refused."""

import math
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import SMOL, build, manifest, settle, snapshot, texts, write
from support.fasttext_models import blend, quality_model
from support.records import curate, lines
from support.scored import scored_corpus, times_written, tokens_of

import textprep
from textprep import TextprepError
from textprep.readers.unit_reader import UnitReader


@pytest.fixture
def records(tmp_path, small_units):
    records = scored_corpus(tmp_path / "in")
    settle()
    return records


def assert_is_top(records, kept, share, value, size=lambda record: record["tokens"]):
    """They are the best, they reach the share, and without one of the worst they would not."""
    dropped = records.keys() - kept
    worst = min(value(records[place]) for place in kept)
    assert all(value(records[place]) <= worst for place in dropped)
    wanted = Fraction(str(share)) * sum(map(size, records.values()))
    has = sum(size(records[place]) for place in kept)
    largest = max(size(records[place]) for place in kept if value(records[place]) == worst)
    assert has - largest < wanted <= has
    return worst, has


@pytest.mark.parametrize("share", [0.001, 0.1, 0.5, 1])  # a half ends among the ties
def test_the_share_of_the_tokens_is_exact(share, records, tmp_path, out):
    summary = build(tmp_path / "in", out, top=share, by="edu")
    worst, has = assert_is_top(records, times_written(out).keys(), share, lambda r: r["edu"])
    [cut] = summary.cut_offs
    assert (cut.value, cut.kept, cut.reached) == (worst, has, tokens_of(records, list(records)))
    assert manifest(out)["breakdown"]["cut_offs"][0]["value"] == worst
    textprep.verify(out)


VALUES = st.sampled_from([0.0, -0.0, 1.0, math.nextafter(1, 2), -1e300, 5e-324]) | st.floats(-9, 9)


@settings(max_examples=15)
@given(st.lists(st.tuples(VALUES, st.integers(1, 9)), min_size=1, max_size=40), st.integers(1, 100))
def test_any_values_are_ranked_as_a_sort_would(tmp_path_factory, rows, percent):
    folder = tmp_path_factory.mktemp("top")
    records = {("a.jsonl", n): {"text": "x" * size, "v": v} for n, (v, size) in enumerate(rows, 1)}
    write(folder / "a.jsonl", lines(records.values()))
    curate(folder / "a.jsonl", folder / "out", top=f"{percent}%", by="v")
    kept = times_written(folder / "out").keys()
    assert_is_top(records, kept, percent / 100, lambda r: r["v"], lambda r: len(r["text"]))


def test_within_a_field_by_an_expression(records, tmp_path, out, command):
    step = {"top": "30%", "by": "-abs(edu) + (url like '%site1%')::int", "within": "lang"}
    summary = build(tmp_path / "in", out, steps=[step | {"name": "best"}])
    assert [cut.within for cut in summary.cut_offs] == ["en", "de", "sw"]
    for cut in summary.cut_offs:
        group = {place: record for place, record in records.items() if record["lang"] == cut.within}
        kept = times_written(out).keys() & group
        found = assert_is_top(group, kept, 0.3, lambda r: -abs(r["edu"]) + ("site1" in r["url"]))
        assert found == (cut.value, cut.kept)
    assert summary.ledger.documents.dropped == {"best": len(records) - len(times_written(out))}
    assert "ranks below the share" in command("inspect", out, "--dropped")
    assert "sw: -abs(edu)" in command("inspect", out)
    command("report", out, "-o", tmp_path / "report.html")


def test_it_counts_the_tokens_that_reach_it_whatever_follows(records, tmp_path, out):
    reaching = {place: record for place, record in records.items() if record["lang"] != "de"}
    first = [{"dedup": True}, {"where": "lang != 'de'"}, {"top": 0.2, "by": "edu"}]
    for later in ({"apply": lambda record: record["text"][:20]}, {"clean": "squeeze"}):
        build(tmp_path / "in", out, steps=[*first, later])
        assert_is_top(reaching, times_written(out).keys(), 0.2, lambda record: record["edu"])


def test_the_jobs_step_ranks_all_sources_together_and_a_sources_only_its_own(tmp_path, out):
    by_source = {name: scored_corpus(tmp_path / name, 1, seed=n) for n, name in enumerate("ab")}
    sources = [{"name": name, "inputs": tmp_path / name, "epochs": 1} for name in "ab"]
    step = {"top": 0.25, "by": "edu"}
    build(None, out, sources=sources, steps=[step])
    both = {(f"{n}/{f}", r): row for n in "ab" for (f, r), row in by_source[n].items()}
    assert_is_top(both, times_written(out).keys(), 0.25, lambda record: record["edu"])

    summary = build(None, out, sources=[sources[0] | {"steps": [step]}, sources[1]])
    assert_is_top(by_source["a"], times_written(out, source="a").keys(), 0.25, lambda r: r["edu"])
    assert times_written(out, source="b").keys() == by_source["b"].keys()
    assert [cut.source for cut in summary.cut_offs] == ["a"]


def test_a_new_share_reads_no_text_and_equals_a_fresh_build(records, tmp_path, out, monkeypatch):
    measure = {"quality": "gopher-repetition", "name": "q"}
    build(tmp_path / "in", out, steps=[measure, {"top": 0.5, "by": "edu"}])
    steps = [measure, {"top": 0.4, "by": "edu * q.characters", "within": "_file"}]
    build(tmp_path / "in", tmp_path / "fresh", steps=steps, executor="local", workers=2)
    monkeypatch.delattr(UnitReader, "consume")
    assert len(build(tmp_path / "in", out, steps=steps).cut_offs) == 3
    assert snapshot(out) == snapshot(tmp_path / "fresh")
    again = build(tmp_path / "in", out, steps=steps)
    assert len(again.cut_offs) == 3 and "Ranking" not in again.stage_seconds


def test_alone_it_goes_by_the_classifier_and_sees_all_of_its_scores(tmp_path, out):
    corpus, model = (
        write(tmp_path / "a.jsonl", list(map(blend, range(50)))),
        quality_model(tmp_path),
    )
    scoring = {"classifier": model, "classifier_label": "good"}
    summary = build(corpus, out, top="90%", **scoring)
    assert summary.ledger.documents.dropped.keys() == {"top"}
    assert "min_score" not in manifest(out)["settings"]
    sql = "select min(classifier) filter (reason is null) a"
    sql += ", max(classifier) filter (reason = 'top') b"
    [row] = textprep.query(out, f"{sql} from documents").to_pylist()
    assert row["b"] <= row["a"] == summary.cut_offs[0].value < 0.5
    limited = build(corpus, out, top="90%", min_score=0.5, **scoring)
    assert limited.ledger.documents.dropped.keys() == {"top", "classifier"}


def test_conversations_count_with_their_template(tmp_path, out):
    chats = [
        {
            "messages": [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": text}],
            "n": n,
        }
        for n, text in enumerate(texts(30))
    ]
    file = write(tmp_path / "a.jsonl", lines(chats))
    common = {"chat": True, "tokenizer": SMOL, "pack": "none"}
    [direct] = build(file, out, steps=[{"top": 0.5, "by": "n"}], **common).cut_offs
    steps = [{"top": 0.5, "by": "n"}, {"apply": lambda record: record}]
    summary = build(file, out, steps=steps, **common)
    assert summary.cut_offs == [direct] and summary.ledger.tokens.written == direct.kept


def test_a_csv_files_cells_are_numbers(tmp_path, out):
    file = write(tmp_path / "a.csv", b"text,score\na,9\nb,10\nc,0.5\nd,-20\n")
    curate(file, out, top="25%", by="score")
    assert list(times_written(out)) == [("a.csv", 3)]
    assert textprep.query(out, "select max(score) m from documents").to_pylist() == [{"m": 10}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"top": 0.1}, "no classifiers come before it"),
        ({"top": 0.1, "by": "eduu"}, "names the field 'eduu'.*Did you mean 'edu'"),
        ({"top": 0.1, "by": "edu", "within": "language"}, "names the field 'language'"),
        ({"top": 0.1, "by": "edu > 1"}, "gives a boolean, and not a number"),
        ({"top": 0.1, "by": "random() * edu"}, "random.. depends on"),
        ({"top": 0.1, "by": "1"}, "names no field"),
        ({"top": 10, "by": "edu"}, "top cannot be 10"),
        ({"top": 0, "by": "edu"}, "top cannot be 0"),
        ({"steps": [{"top": 0.1}], "by": "edu"}, "Move it into a step with top"),
        ({"by": "edu"}, "by has no effect without top"),
        ({"top": 0.1, "by": "edu", "append": True}, "The step top needs all documents"),
        (
            {"steps": [{"quality": "gopher", "name": "q"}, {"top": 0.1, "by": "q.word"}]},
            "Did you mean 'q.words'",
        ),
        (
            {"steps": [{"top": 0.1, "by": "q"}, {"quality": "gopher", "name": "q"}]},
            "comes earlier",
        ),
    ],
)
def test_a_bad_setting_fails_before_the_work(settings, message, records, tmp_path, out):
    with pytest.raises(TextprepError, match=message):
        build(tmp_path / "in", out, **settings)
    assert not list(out.glob(".textprep/segments/*"))


@pytest.mark.parametrize(("value", "message"), [(None, "gives no number"), ("high", "is text")])
def test_a_document_without_a_number_is_an_error_unless_it_has_gone(value, message, tmp_path, out):
    file = write(tmp_path / "a.jsonl", lines([{"text": "a", "v": 1}, {"text": "a", "v": value}]))
    with pytest.raises(TextprepError, match=f"a.jsonl, record 2: .*{message}"):
        build(file, out, top=0.5, by="v")
    assert build(file, out, top=0.5, by="v", dedup=True).ledger.documents.written == 1


def test_a_rare_field_needs_coalesce_and_a_misspelled_one_is_still_refused(tmp_path, out):
    rows = [{"text": f"t{n}"} for n in range(300)] + [{"text": "best", "boost": 2}]
    file = write(tmp_path / "a.jsonl", lines(rows))
    build(file, out, top=0.001, by="coalesce(boost, 0)")
    assert list(times_written(out)) == [("a.jsonl", 301)]
    with pytest.raises(TextprepError, match="'bost', which none of the records has"):
        build(file, out, top=0.001, by="coalesce(bost, 0)")


def test_too_many_groups_are_refused(records, tmp_path, out, monkeypatch):
    monkeypatch.setattr("textprep.selection.strata.MOST_STRATA", 2)
    with pytest.raises(TextprepError, match="within has over 2 different values"):
        build(tmp_path / "in", out, top=0.5, by="edu", within="lang")


def test_held_out_documents_have_no_say_in_trains_cut_off(tmp_path, out):
    for split, least in {"train": 0, "test": 100}.items():
        rows = [{"text": f"{split[1]}{n:02d}", "v": least + n} for n in range(20)]
        write(tmp_path / f"in/{split}.jsonl", lines(rows))
    cuts = curate(tmp_path / "in", out, top=0.25, by="v").cut_offs
    assert [(cut.split, cut.value) for cut in cuts] == [("train", 15), ("test", 115)]


def test_a_whole_number_is_one_group_however_it_is_written(tmp_path, out):
    rows = [{"text": f"t{n:02d}", "v": n, "year": 2020 if n < 10 else 2020.0} for n in range(20)]
    [cut] = curate(
        write(tmp_path / "a.jsonl", lines(rows)), out, top=0.5, by="v", within="year"
    ).cut_offs
    assert (cut.within, cut.value) == ("2020", 10)


def test_pii_keeps_an_address_out_of_the_cut_offs(tmp_path, out):
    file = write(tmp_path / "a.jsonl", lines([{"text": "a", "v": 1, "who": "ann@example.org"}]))
    with pytest.raises(TextprepError, match=r"gives an address.*Write hash\(who\)"):
        build(file, out, clean="pii", top=1, by="v", within="who")
    build(file, out, clean="pii", top=1, by="v", within="hash(who)")
    assert not [
        path for path in out.rglob("*.*") if path.is_file() and b"ann@" in path.read_bytes()
    ]
