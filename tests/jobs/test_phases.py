"""`[[phases]]`: what each takes, what a change redoes, and the counts of a dry run."""

import json
from collections import Counter

import pytest
from support import SMOL, build, rows, settle, snapshot, texts, write
from support.records import curate, lines
from support.scored import scored_corpus, times_written, tokens_of

import textprep
from textprep import TextprepError
from textprep.dataset import commit
from textprep.engine.gc import gc
from textprep.jobs import dataset_folder
from textprep.readers.unit_reader import UnitReader

MAIN = {"name": "main", "token_budget": "40k", "weights": {"web": 3, "code": 1}}
ANNEAL = {"name": "anneal", "token_budget": "6k", "weights": {"web": 1}, "where": "edu > 0.4"}
LONG = {"name": "long", "token_budget": "8k", "weights": {"web": 1, "code": 1}, "min_tokens": 60}
LONG |= {"seq_len": 4096, "pack": "best-fit"}


@pytest.fixture
def records(tmp_path, small_units):
    found = {n: scored_corpus(tmp_path / n, 3, 400, 9 * len(n)) for n in ("web", "code")}
    settle()
    return found


@pytest.fixture
def run(records, tmp_path, out):
    def run(*phases, output=out, web={}, **settings):  # noqa: B006
        sources = [{"name": name, "inputs": tmp_path / name} for name in records]
        sources[0] |= web
        settings = {"shuffle": True, "validation": 0.05, "dedup": True} | settings
        return build(
            None, output, sources=sources, phases=phases or [MAIN, ANNEAL, LONG], **settings
        )

    return run


def all_of(out):
    """Each phase's published files, and the list of phases."""
    found = {f.name: snapshot(f) for f in out.iterdir() if (f / "manifest.json").exists()}
    return found | {"phases.json": (out / "phases.json").read_bytes()}


def test_each_phase_is_a_dataset_and_nothing_is_repeated(run, records, out, command):
    summary = run()
    assert not summary.warnings and summary.units_tokenized > 0
    textprep.verify(out)
    assert command("verify", out).count("is whole") == 3
    for source, of_run in zip(records, summary.whole_run, strict=True):
        taken = {name: times_written(out / name, source=source) for name in summary.phases}
        in_all = sum(taken.values(), Counter())
        assert max(in_all.values()) == 1
        held_out = [times_written(out / name, "validation", source) for name in summary.phases]
        assert held_out[0] == held_out[1] == held_out[2] and held_out[0].keys().isdisjoint(in_all)
        for phase in (MAIN, ANNEAL, LONG):
            share = phase["weights"].get(source, 0) / sum(phase["weights"].values())
            wanted = share * 1000 * int(phase["token_budget"][:-1])
            has = tokens_of(records[source], taken[phase["name"]], 1)
            assert has == pytest.approx(wanted, rel=0.01)
        assert all(records[source][place]["edu"] > 0.4 for place in taken["anneal"])
        assert all(records[source][place]["tokens"] >= 60 for place in taken["long"])
        available = tokens_of(records[source], list(records[source].keys() - held_out[0]), 1)
        written = tokens_of(records[source], in_all, 1)
        assert (of_run.tokens_available, of_run.tokens_written) == (available, written)
        assert of_run.epochs == round(written / available, 4)
    assert [rows(out / name).shape[1] for name in summary.phases] == [1024, 1024, 4096]
    assert len(textprep.open_dataset(out / "long", source="code").documents) > 0
    assert "not_in_phase" in command("inspect", out / "anneal", "--dropped")
    command("report", out / "long", "-o", out.parent / "report.html")
    with pytest.raises(TextprepError, match="holds phases"):
        textprep.open_dataset(out)


def test_a_source_is_used_up_before_anything_is_repeated(run, records, out):
    total = tokens_of(records["web"], list(records["web"]), 1)
    best = {place for place, record in records["web"].items() if record["edu"] > 0.4}
    first = MAIN | {"token_budget": total, "weights": {"web": 7, "code": 3}}
    second = ANNEAL | {"token_budget": tokens_of(records["web"], list(best), 1)}
    third = {"name": "last", "token_budget": total // 2, "weights": {"web": 1}}
    summary = run(first, second, third, validation=0)
    times = Counter()
    for name, admitted in {"main": records["web"], "anneal": best, "last": records["web"]}.items():
        times += times_written(out / name, source="web")
        rounds = [times[place] for place in admitted]
        assert max(rounds) - min(rounds) == 1
    assert min(times[place] for place in records["web"]) == 1
    assert ["'anneal'" in w and "repeats" in w for w in summary.warnings] == [True, False]


def test_a_later_phase_leaves_the_earlier_ones_alone(run, tmp_path, out, monkeypatch):
    steps = {"steps": [{"quality": "gopher-repetition", "name": "q"}, {"dedup": True}]}
    common = {"sources": [{"name": n, "inputs": tmp_path / n} for n in ("web", "code")], **steps}
    build(None, out, phases=[MAIN], shuffle=True, **common)
    main = snapshot(out / "main")
    later = [ANNEAL | {"where": {"web": "q.characters > 150"}}, LONG]
    build(None, tmp_path / "fresh", phases=[MAIN, *later], shuffle=True, executor="local", **common)
    with monkeypatch.context() as patch:
        patch.delattr(UnitReader, "consume")
        summary = build(None, out, phases=[MAIN, *later], shuffle=True, **common)
        assert [phase.shards_written for phase in summary.phases.values()] == [0, 1, 1]
        assert all_of(out) == all_of(tmp_path / "fresh") and snapshot(out / "main") == main
        assert build(None, out, phases=[MAIN, *later], shuffle=True, **common).shards_written == 0

    summary = build(None, out, phases=[MAIN, ANNEAL], shuffle=True, **common)  # by a record's field
    assert snapshot(out / "main") == main
    assert ["long is of no phase of this job" in warning for warning in summary.warnings] == [True]


def test_an_earlier_phase_changes_what_a_later_one_goes_on_from(run, out):
    run()
    summary = run(MAIN | {"token_budget": "50k"}, ANNEAL, LONG)
    assert [change.name for change in summary.phases["main"].changes.settings] == ["token_budget"]
    assert not times_written(out / "main") & times_written(out / "anneal") and not summary.warnings
    assert [change.name for change in summary.phases["anneal"].changes.settings] == [
        "earlier_phases"
    ]


def test_a_plain_corpus_needs_no_weights(records, tmp_path, out):
    phases = [
        {"name": "a", "token_budget": "30k"},
        {"name": "b", "token_budget": "9k", "max_tokens": 80},
    ]
    summary = build(tmp_path / "web", out, phases=phases, seed=3)
    first, second = times_written(out / "a"), times_written(out / "b")
    assert not first & second and tokens_of(records["web"], second, 1) == pytest.approx(
        9000, rel=0.01
    )
    assert max(records["web"][place]["tokens"] for place in second) <= 80
    assert summary.whole_run[0].tokens_written == tokens_of(records["web"], first + second, 1)


def test_a_balance_holds_its_max_epochs_over_the_whole_run(run, records, out):
    phases = [MAIN | {"name": name} for name in "abc"]
    summary = run(*phases, web={"balance": "lang", "max_epochs": 3}, validation=0)
    assert any("in the phase 'a', since it has used up sw" in text for text in summary.warnings)
    times = sum((times_written(out / name, source="web") for name in "abc"), Counter())
    assert {times[p] for p, record in records["web"].items() if record["lang"] == "sw"} == {3}
    assert max(times.values()) == 3


def test_a_fraction_of_max_epochs_holds_too(run):
    web = {"balance": "lang", "max_epochs": 0.7}
    with pytest.raises(TextprepError, match=r"In the phase 'b': .* more in 0.7 epochs"):
        run(MAIN, MAIN | {"name": "b", "token_budget": "48k"}, web=web)


def test_a_trial_scales_all_phases_alike(run, out):
    summary = run(MAIN, ANNEAL | {"where": None}, limit=100)
    first, second = (phase.splits["train"].tokens for phase in summary.phases.values())
    assert first / second == pytest.approx(40 / 6 * 4 / 3, rel=0.1)
    assert not times_written(out / "main") & times_written(out / "anneal")


def test_two_sources_may_divide_a_file_but_not_share_its_records(records, tmp_path, out):
    def run(first, second):
        sources = [{"name": "a", "where": first}, {"name": "b", "where": second}]
        phases = [{"name": n, "token_budget": "9k", "weights": {n: 1}} for n in "ab"]
        sources = [source | {"inputs": tmp_path / "web"} for source in sources]
        return build(None, out, sources=sources, phases=phases, shuffle=True)

    with pytest.raises(TextprepError, match=r"'a' and 'b' both keep .*0.jsonl, record"):
        run("edu > -9", "edu > 0.5")
    assert not run("edu <= 0.5", "edu > 0.5").warnings


def test_text_may_be_concatenated_before_a_phase_of_conversations(records, tmp_path, out):
    turns = [
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": t}] for t in texts(99)
    ]
    chats = write(tmp_path / "a.jsonl", lines({"messages": messages} for messages in turns))
    sources = [
        {"name": "web", "inputs": tmp_path / "web"},
        {"name": "sft", "inputs": chats, "chat": True},
    ]
    phases = [{"name": name, "token_budget": "9k", "weights": {name: 1}} for name in ("web", "sft")]
    for pack in ("best-fit", "concat"):
        phases[0] |= {"pack": pack, "seq_len": 64}
        summary = build(None, out, sources=sources, phases=phases, tokenizer=SMOL, seq_len=2048)
        assert summary.phases["web"].splits["train"].tokens == pytest.approx(9000, rel=0.01)
        textprep.verify(out)


def test_an_expression_of_epochs_says_what_one_round_is(run, records, out):
    run(MAIN, ANNEAL, web={"epochs": "case when edu > 0.9 then 2 when edu > 0 then 1 else 0 end"})
    times = times_written(out / "main", source="web") + times_written(out / "anneal", source="web")
    assert all(n == 1 + (records["web"][place]["edu"] > 0.9) for place, n in times.items())
    assert min(records["web"][place]["edu"] for place in times) > 0


def test_each_phase_drops_the_conversations_that_its_own_rows_cannot_hold(tmp_path, out):
    turns = [
        [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": t}] for t in texts(400)
    ]
    file = write(tmp_path / "a.jsonl", lines({"messages": messages} for messages in turns))
    phases = [
        {"name": "a", "token_budget": "9k", "seq_len": 128},
        {"name": "b", "token_budget": "30k"},
    ]
    settings = {"chat": True, "tokenizer": SMOL, "phases": phases, "seq_len": 2048}
    with pytest.raises(TextprepError, match=r"In the phase 'a': .* do not fit in a row of 128"):
        build(file, out, **settings)
    first, second = build(file, out, overflow="drop", **settings).phases.values()
    assert (
        "too_long" in first.ledger.documents.dropped.keys() - second.ledger.documents.dropped.keys()
    )
    assert not times_written(out / "a") & times_written(out / "b")
    textprep.verify(out)


def test_a_crash_between_two_commits_shows_and_a_rerun_mends_it(run, tmp_path, out, monkeypatch):
    run()
    changed, commits = [MAIN | {"token_budget": "50k"}, ANNEAL, LONG], []

    def commit_once(*arguments):
        commits.append(commit.commit(*arguments) if not commits else 1 / 0)
        return commits[0]

    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(dataset_folder, "commit", commit_once)
        run(*changed)
    with pytest.raises(TextprepError, match="the phases may overlap"):
        textprep.verify(out)
    run(*changed)
    run(*changed, output=tmp_path / "fresh")
    assert all_of(out) == all_of(tmp_path / "fresh")


def test_a_phase_that_cannot_be_met_leaves_every_phase_as_it_was(run, out):
    run()
    before = all_of(out)
    with pytest.raises(TextprepError, match=r"In the phase 'anneal': .* none may be taken"):
        run(MAIN | {"token_budget": "50k"}, ANNEAL | {"where": "edu > 2"})
    assert all_of(out) == before


@pytest.mark.parametrize("keep_current", [False, True])
def test_gc_frees_every_phase_and_their_cache(keep_current, run, tmp_path, out):
    run(MAIN | {"token_budget": "50k"}, ANNEAL, LONG)
    run()
    assert len(gc(str(out), None, keep_current).versions) == 3
    assert any(out.glob(".textprep/segments/*")) == keep_current and not any(
        out.glob("*/retired/*")
    )
    textprep.verify(out)
    assert (run(seed=1).units_tokenized == 0) == keep_current
    run(seed=1, output=tmp_path / "fresh")
    assert all_of(out) == all_of(tmp_path / "fresh")


def test_a_job_file_serves_the_command_and_curate(records, tmp_path, out, command):
    job = f"""
        shuffle = true
        [sources.web]
        inputs = ["{tmp_path}/web"]
        [sources.code]
        inputs = ["{tmp_path}/code"]
        [[phases]]
        name = "main"
        token-budget = "40k"
        weights = {{ web = 3, code = 1 }}
    """
    file = write(tmp_path / "job.toml", job.encode())
    assert "Whole run" in (printed := command("build", file, "-o", out)) and "Phase main" in printed
    listed = json.loads(command("build", file, "-o", out, "--json"))
    assert (
        listed["phases"]["main"]["version"]
        == json.loads((out / "phases.json").read_text())["phases"][0]["version"]
    )
    with pytest.raises(TextprepError, match="cannot apply the job file's phases"):
        textprep.train_bpe(file, tmp_path / "bpe")
    assert "does not apply the job file's phases" in curate(file, tmp_path / "kept").warnings[0]


@pytest.mark.parametrize(
    ("phases", "settings", "message"),
    [
        ([MAIN, MAIN | {"name": "Main"}], {}, "Two phases have one name"),
        ([MAIN | {"name": "../x"}], {}, "name cannot be '../x'"),
        ([MAIN | {"weights": {"wbe": 1}}], {}, "'main': weights names 'wbe', which is no source"),
        ([MAIN | {"weights": {}}], {}, "It needs weights"),
        ([ANNEAL], {}, "No phase has the source 'code'"),
        ([{"name": "a"}], {}, "In the phase 'a': token_budget is required"),
        ([MAIN | {"dedup": True}], {}, "'dedup' is a setting of the whole job"),
        ([MAIN | {"min_tokens": 9, "max_tokens": 8}], {}, "below its min_tokens"),
        ([MAIN | {"where": "eduu > 1"}], {}, "the phase 'main' names the field 'eduu'"),
        ([MAIN, ANNEAL | {"where": {"code": "edu > 0"}}], {}, "'code', which has no weight here"),
        ([MAIN | {"token_budget": "1T"}], {}, "bytes, too few for 750,000,000,000 tokens"),
        ([MAIN], {"token_budget": 5}, "token_budget has no effect beside phases"),
        ([MAIN], {"append": True}, "cannot keep phases"),
        ([MAIN], {"web": {"weight": 1}}, "the phases say how much"),
    ],
)
def test_a_bad_setting_fails_before_the_work(phases, settings, message, run, out):
    with pytest.raises(TextprepError, match=message):
        run(*phases, **settings)
    assert not list(out.glob(".textprep/segments/*"))


def test_phases_and_a_plain_dataset_do_not_share_a_folder(run, tmp_path, out):
    run()
    with pytest.raises(TextprepError, match="was built with phases"):
        build(tmp_path / "web", out)
    with pytest.raises(TextprepError, match="one phase of a run"):
        build(tmp_path / "web", out / "main", append=True)
    build(tmp_path / "web", plain := tmp_path / "plain")
    with pytest.raises(TextprepError, match=r"was built without phases.*cache_dir"):
        build(tmp_path / "web", plain, phases=[{"name": "a", "token_budget": "9k"}])


# A dry run


def every_file(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


def test_a_dry_run_on_a_warm_cache_has_the_counts_of_the_real_one(run, records, out, monkeypatch):
    assert not run(dry_run=True).phases and not out.exists()
    run()
    before, changed = every_file(out), {"top": "70%", "by": "_record % 7", "min_tokens": 20}
    with monkeypatch.context() as patch:
        patch.delattr(UnitReader, "consume")
        dry = run(dry_run=True, **changed)
    assert every_file(out) == before
    real = run(**changed)
    assert (dry.whole_run, dry.cut_offs, dry.warnings) == (
        real.whole_run,
        real.cut_offs,
        real.warnings,
    )
    for name, phase in real.phases.items():
        phase.ledger.padding = phase.ledger.hard_cuts = phase.ledger.delimiter_cuts = 0
        assert dry.phases[name].ledger == phase.ledger
        assert dry.phases[name].splits["train"].tokens == phase.splits["train"].tokens
    available = [source.tokens_available for source in dry.phases["main"].sources]
    assert available == [source.tokens_available for source in real.whole_run]


def test_a_dry_run_counts_nothing_where_it_would_have_to_read(records, tmp_path, out, command):
    build(tmp_path / "web", out)
    assert build(tmp_path / "web", out, dry_run=True, quality="gopher-repetition").ledger is None
    assert "1,200 read = " in command("build", tmp_path / "web", "-o", out, "--dedup", "--dry-run")
    curate(tmp_path / "web", kept := tmp_path / "kept", top=0.9, by="edu")
    dry = curate(tmp_path / "web", kept, top=0.6, by="edu", dry_run=True)
    assert dry.ledger == curate(tmp_path / "web", kept, top=0.6, by="edu").ledger
    gc(str(out), None, keep_current=False)
    assert build(tmp_path / "web", out, dry_run=True, dedup=True).ledger is None
