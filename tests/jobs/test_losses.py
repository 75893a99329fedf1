"""A refresh that loses much of a dataset fails unless that is meant, and says why."""

import gzip
import re
from functools import partial

import pytest
from support import build, small_tokenizer, snapshot, texts, write

import textprep
from textprep import TextprepError


def cut_to_three_lines(corpus):
    for number in range(5):
        write(corpus / f"{number}.jsonl", texts(3, seed=number))


def fill_with(text):
    def change(corpus):
        for number in range(1, 5):
            write(corpus / f"{number}.jsonl", [text.format(f"{number}.{n}") for n in range(40)])

    return change


def remove_four(corpus):
    for number in range(4):
        (corpus / f"{number}.jsonl").unlink()


# What happens to the corpus, the settings, the cause that is named, and one that must not be.
LOSSES = {
    "cut": (
        cut_to_three_lines,
        {},
        r"15 records were read, down from 200: 5 .* have changed",
        "limit",
    ),
    "missing": (remove_four, {"seq_len": 64}, "4 input file.s. are missing", "have changed"),
    "limit": (None, {"limit": 10}, "because of limit=10", "missing"),
    "empty": (fill_with(""), {}, "160 documents were dropped as empty, and 0 before", "were read"),
    "copies": (
        fill_with("Access denied. " * 40),
        {"dedup": True},
        "159 .* as duplicate",
        "were read",
    ),
    "stubs": (fill_with("{}"), {}, r"tokens on average, down from .* have changed", "dropped"),
    "filter": (None, {"min_tokens": 500}, r"as too_short.* min_tokens from 0 to 500", "input file"),
    "where": (
        None,
        {"where": "length(text) < 99"},
        r"dropped as where.* where from unset",
        "input file",
    ),
}
MEANT = ("filter", "where")


@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_is_refused_with_its_true_cause_unless_a_setting_explains_it(name, corpus, out):
    change, settings, cause, false_cause = LOSSES[name]
    build(corpus, out, **settings if name == "copies" else {})
    before = snapshot(out)
    if change:
        change(corpus)
    for guard in [{"max_shrink": "50%"}, *([] if name in MEANT else [{}])]:
        with pytest.raises(TextprepError, match=f"would lose .*{cause}") as refusal:
            build(corpus, out, **guard, **settings)
        assert refusal.value.kind == "shrink" and snapshot(out) == before
    [warning] = build(corpus, out, **settings, allow_shrink=name not in MEANT).warnings
    assert re.search(f"has lost .*{cause}", warning) and false_cause not in warning
    assert build(corpus, out, **settings).warnings == []


def test_a_trial_does_not_replace_a_dataset_whatever_else_changes(corpus, out):
    build(corpus / "0.jsonl", out)
    with pytest.raises(TextprepError, match=r"because of limit=3.*allow_shrink"):
        build(corpus / "0.jsonl", out, limit=3, seq_len=64)


def test_renamed_files_are_not_missing(corpus, out):
    build(corpus, out)
    for path in list(corpus.iterdir()):
        write(path.with_suffix(".jsonl.gz"), gzip.compress(path.read_bytes()))
        path.unlink()
    assert build(corpus, out, seq_len=64).warnings == []


def test_a_mix_cannot_hide_a_loss(corpus, out):
    sources = [
        {"name": "a", "inputs": corpus / "[0-3].jsonl", "weight": 4},
        {"name": "b", "inputs": corpus / "4.jsonl", "weight": 1},
    ]
    job = {"sources": sources, "token_budget": "25k"}
    build(None, out, **job)
    write(corpus / "4.jsonl", [f"Error 503. Try again, {number}." for number in range(40)])
    with pytest.raises(TextprepError, match=r"lose 9\d.\d% of .* source 'b'.*'b/4.jsonl'"):
        build(None, out, **job)
    build(None, out, sources=[{"name": "b", "inputs": corpus / "4.jsonl", "epochs": 1}])


def test_allow_shrink_overrides_a_job_files_limit(corpus, out, tmp_path):
    job = write(tmp_path / "job.toml", f'inputs = ["{corpus}"]\nmax_shrink = "10%"'.encode())
    build(job, out)
    remove_four(corpus)
    assert "has lost" in build(job, out, allow_shrink=True).warnings[0]


@pytest.mark.parametrize(
    "run",
    [
        textprep.curate,
        partial(textprep.train_bpe, vocab_size=270),
        textprep.train_words,
        partial(textprep.eval_samples, "language-model", mask_token=3, sop_token=5),
    ],
)
def test_every_job_has_the_guard(run, corpus, out):
    run(corpus, out)
    before = snapshot(out)
    with pytest.raises(TextprepError, match="because of limit=10"):
        run(corpus, out, limit=10)
    cut_to_three_lines(corpus)
    with pytest.raises(TextprepError, match=r"would lose .*15 records were read") as refusal:
        run(corpus, out)
    assert refusal.value.kind == "shrink" and snapshot(out) == before
    run(corpus, out, allow_shrink=True)


def test_another_tokenizer_or_a_smaller_mix_is_a_cause(corpus, out, tmp_path):
    build(
        write(tmp_path / "a.jsonl", ["international " * 99]),
        out,
        tokenizer=small_tokenizer(tmp_path / "t"),
    )
    [warning] = build(tmp_path / "a.jsonl", out).warnings
    assert "tokens on average" in warning and "Changed settings: tokenizer from" in warning
    for epochs in (3, 1):
        sources = [{"name": "a", "inputs": corpus, "epochs": epochs}]
        warnings = build(None, tmp_path / "mix", sources=sources).warnings
    assert "The mix repeats 0 tokens" in warnings[0] and "a.epochs from 3.0 to 1.0" in warnings[0]


def test_max_shrink_alone_decides_where_it_is_given(corpus, out):
    build(corpus, out, max_shrink=0)
    (corpus / "4.jsonl").unlink()
    with pytest.raises(TextprepError, match=r"above the limit of 10.0%.*max_shrink=1\."):
        build(corpus, out, max_shrink=0.1, allow_shrink=True)
    assert build(corpus, out, max_shrink=0.3).warnings == []
    for number in range(3):
        (corpus / f"{number}.jsonl").unlink()
    assert "has lost" in build(corpus, out, max_shrink=1).warnings[0]


def test_curate_counts_records(corpus, out):
    textprep.curate(corpus, out)
    cut_to_three_lines(corpus)
    with pytest.raises(TextprepError, match=r"92.5% of its records, from 200 to 15"):
        textprep.curate(corpus, out, max_shrink=0.5)


def test_max_dropped_fails_a_first_build_too_but_not_for_a_sample(corpus, out):
    write(corpus / "copies.jsonl", ["same"] * 101)
    with pytest.raises(TextprepError, match=r"33.2% of the 301 .*100 as duplicate") as refusal:
        build(corpus, out, dedup=True, max_dropped=0.3)
    assert refusal.value.kind == "dropped" and snapshot(out) == {}
    build(corpus, out, dedup=True, max_dropped=0.34)
    sources = [{"name": "a", "inputs": corpus, "epochs": 0.3}]
    assert build(None, out, sources=sources, max_dropped=0).ledger.documents.dropped["not_sampled"]


def test_a_summary_and_a_dry_run_name_a_changed_setting_or_tokenizer(
    corpus, out, tmp_path, command
):
    assert build(corpus, out).changes.settings == []
    flags = ["--clean", "squeeze", "--tokenizer", small_tokenizer(tmp_path / "bpe"), "--workers", 1]
    for dry_run in (["--dry-run"], []):
        said = command("build", corpus, "-o", out, *flags, *dry_run)
        assert 'clean from [] to ["squeeze"]' in said and 'tokenizer from "gpt2 (' in said
        assert "workers" not in said
    assert "Changed" not in command("build", corpus, "-o", out, *flags)
