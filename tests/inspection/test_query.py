"""`textprep query`: its table against the ledger and the shards, and what it cannot do."""

import json
import shutil
from collections import Counter

import pytest
from support import ROOT, build, cli, manifest, reference, settle, texts, write
from support.crawls import articles, crawl_of
from support.records import curate, lines
from support.scored import scored_corpus, times_written

import textprep
from textprep import TextprepError
from textprep.config.rules import RULES
from textprep.engine.gc import gc
from textprep.passes import encoder


def ask(folder, sql):
    return [tuple(row.values()) for row in textprep.query(folder, sql).to_pylist()]


def assert_agrees(folder):
    """With the ledger, and with the index of every split."""
    recorded = manifest(folder)
    documents = recorded["ledger"]["documents"]
    reasons = dict(ask(folder, "select reason, count(*) from documents group by all"))
    assert sum(reasons.values()) == documents["read"]
    assert {reason: n for reason, n in reasons.items() if reason} == documents["dropped"]
    for split in recorded["splits"]:
        sql = (
            f"select file, record, epochs from documents where split = '{split}' and reason is null"
        )
        assert {(f, r): n for f, r, n in ask(folder, sql)} == times_written(folder, split)
    assert ask(folder, "select sum(epochs) from documents") == [(documents["written"],)]


@pytest.fixture
def records(tmp_path, small_units):
    records = scored_corpus(tmp_path / "in")
    settle()
    return records


def test_a_row_for_each_document_with_its_fields(records, tmp_path, out):
    steps = [{"quality": "gopher-repetition", "name": "q"}, {"where": "edu > 0 or lang = 'sw'"}]
    build(tmp_path / "in", out, steps=steps, id_field="url", validation=0.2, min_tokens=12)
    assert_agrees(out)
    found = ask(
        out,
        "select file, record, id, source, domain, tokens, edu, lang, q.characters from documents",
    )
    expected = [
        (*place, r["url"], None, r["url"][12:25], r["tokens"], r["edu"], r["lang"], len(r["text"]))
        for place, r in records.items()
    ]
    assert found == expected


def test_every_pass_and_every_way_to_go(records, tmp_path, out, monkeypatch):
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 3000)
    monkeypatch.setattr("textprep.readers.documents.BATCH_BYTES", 1000)
    write(
        tmp_path / "in/more.jsonl",
        b'{oops\n{"text": "", "edu": 1, "lang": "en"}\n' + (tmp_path / "in/0.jsonl").read_bytes(),
    )

    def by_language(record):
        return (
            None
            if record["lang"] == "de"
            else {"text": 7 if record["lang"] == "sw" else record["text"]}
        )

    steps = [
        {"where": "edu > -0.5"},
        {"quality": "gopher-repetition"},
        {"near_dedup": True},
        {"apply": by_language},
        {"quality": "gopher-repetition", "name": "tokens"},
        {"top": 0.8, "by": "copies + tokens.characters"},
    ]
    sources = [{"name": "web", "inputs": tmp_path / "in", "epochs": "edu + 0.5"}]
    build(None, out, sources=sources, steps=steps, on_error="skip", max_rejected=1, validation=0.1)
    assert_agrees(out)
    sql = "select file, record, gopher_repetition.characters a, tokens_2.characters b, tokens"
    sql += ", copies, domain"
    for file, record, first, second, tokens, copies, domain in ask(
        out, f"{sql} from documents where reason in ('top', 'apply')"
    ):
        its = records[file.removeprefix("web/"), record]
        assert (first, copies, domain) == (
            len(its["text"]),
            1 + (file == "web/0.jsonl"),
            its["url"][12:25],
        )
        assert (second, tokens) == ((None, None) if its["lang"] == "de" else (first, its["tokens"]))


def test_a_crawl_with_pii_has_its_domains_and_no_text_in_the_cache(tmp_path, out):
    pages = [f"{text} Write to ann@example.org" for text in articles(9)]
    write(tmp_path / "in/a.warc", crawl_of(pages[:6], "www.a.example", requests=True))
    write(tmp_path / "in/b.warc", crawl_of(pages[6:], "b.example"))
    blocklist = write(tmp_path / "list.txt", b"b.example")
    build(tmp_path / "in", out, blocklist=blocklist, clean="pii")
    assert_agrees(out)
    assert ask(out, "select max(id) from documents where reason is null") == [
        ("https://www.a.example/5",)
    ]
    sql = "select domain, reason, count(*) from documents group by all order by all"
    assert ask(out, sql) == [
        ("a.example", None, 6),
        ("b.example", "blocked", 3),
        (None, "not_a_page", 8),
    ]


def test_every_rule_sets_measures_have_their_types(corpus, out):
    names = list(RULES)
    sources = [{"name": "a", "inputs": corpus, "steps": [{"quality": name} for name in names]}]
    curate(
        None,
        out,
        sources=[
            *sources,
            {"name": "b", "inputs": corpus, "language": "any", "language_threshold": 0},
        ],
    )
    rows = textprep.query(out, "from documents").to_pylist()
    assert "tokens" not in rows[0] and all(rows[0][name.replace("-", "_")] for name in names)
    assert (
        rows[0]["detected_language"] is rows[-1]["gopher"] is None and rows[-1]["detected_language"]
    )


def test_splits_appends_a_trial_and_what_packing_drops(tmp_path, out):
    write(tmp_path / "in/train.jsonl", [*texts(20), " mill" * 34])
    write(tmp_path / "in/test.jsonl", texts(5, 1))
    settings = {
        "pack": "pad",
        "seq_len": 16,
        "delimiter": reference()(" mill" * 17),
        "keep_delimiter": False,
        "eos": False,
    }
    build(tmp_path / "in", out, append=True, **settings)
    assert "only_delimiters" in manifest(out)["ledger"]["documents"]["dropped"]
    write(tmp_path / "in/train-2.jsonl", texts(7, 2))
    for _ in range(2):
        build(tmp_path / "in", out, append=True, **settings)
        assert_agrees(out)
    build(tmp_path / "in", trial := tmp_path / "trial", limit=3, holdout=0.3, split="train")
    assert_agrees(trial)


def test_a_run_has_the_phases_of_each_document(records, tmp_path, out):
    phases = [
        {"name": "a", "token_budget": "20k", "where": "lang = 'en'"},
        {"name": "b", "token_budget": "9k"},
    ]
    build(tmp_path / "in", out, phases=phases, validation=0.1, min_tokens=12)
    for name in "ab":
        assert_agrees(out / name)
        sql = f"select file, record from documents where split = 'train' and '{name}' in phases"
        assert Counter(ask(out, sql)) == times_written(out / name)
    written = (
        times_written(out / "a") + times_written(out / "b") + times_written(out / "a", "validation")
    )
    assert Counter(ask(out, "select file, record from documents where reason is null")) == written
    assert {*ask(out, "select reason from documents")} == {
        (None,),
        ("not_sampled",),
        ("too_short",),
    }


def test_any_select_finds_the_columns_that_it_needs(records, tmp_path, out):
    build(tmp_path / "in", out, quality="gopher-repetition")
    longest = max(record["tokens"] for record in records.values())
    for sql in (
        "select max(d.tokens) from (from documents) d",
        "select max(row.tokens) from (select row from documents row)",
        "select max(b.tokens) from documents a join documents b using (file, record)",
        "select max(columns('^tok')) from query_table('documents');",
        "select tokens from documents where tokens = (select max(tokens) from documents) limit 1",
        "select max::int from (summarize documents) where column_name = 'tokens'",
    ):
        assert ask(out, sql) == [(longest,)]


def test_the_command_prints_a_table_or_lines_and_texts_stay_text(tmp_path, out, command):
    file = write(
        tmp_path / "a.jsonl",
        lines([{"text": "a b", "id": "\x1b[2J\nx"}, {"text": "c", "id": None}]),
    )
    build(file, out, id_field="id")
    sql = (
        "select id, sum(tokens) * 1000 as n, 'nan'::double x from documents group by all order by n"
    )
    assert command("query", out, sql).splitlines() == [
        "id              n    x",
        "null        1,000  nan",
        "\\x1b[2J\\nx  2,000  nan",
    ]
    printed = list(map(json.loads, command("query", out, sql, "--json").splitlines()))
    assert printed == [
        {"id": None, "n": 1000, "x": None},
        {"id": "\x1b[2J\nx", "n": 2000, "x": None},
    ]


def test_it_writes_nothing_reads_no_text_and_reaches_no_file(records, tmp_path, out):
    build(tmp_path / "in", out, steps=[{"dedup": True}, {"where": "length(text) > 50"}])
    shutil.rmtree(tmp_path / "in")
    moved, secret = out.rename(tmp_path / "moved"), write(tmp_path / "a.csv", b"a\n1\n")
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    assert_agrees(moved)
    for sql, message in {
        f"from read_csv('{secret}')": "can reach no file",
        f"from '{secret}'": "reach no file|does not exist",
        f"from glob('{tmp_path}/*')": "can reach no file",
        f"from read_text('{moved}/manifest.json')": "can reach no file",
        f"copy documents to '{tmp_path}/b.csv'": "one `select`",
        f"attach '{tmp_path}/b.db'": "one `select`",
        "set enable_external_access = true; select 1": "one `select`",
        "": "one `select`",
        "select text from documents": "has the columns file, record",
    }.items():
        with pytest.raises(TextprepError, match=message):
            textprep.query(moved, sql)
    assert before == {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}


@pytest.mark.parametrize("is_outside", [False, True])
def test_after_a_full_gc_the_error_says_to_build_again(is_outside, records, tmp_path, out):
    cache = str(tmp_path / "cache") if is_outside else None
    settings = {"top": 0.5, "by": "edu", "near_dedup": True, "validation": 0.1, "cache_dir": cache}
    for _ in range(2):
        build(tmp_path / "in", out, **settings)
    gc(str(out), cache, keep_current=True)
    assert len(textprep.query(out, "from documents")) == len(records)
    gc(str(out), cache, keep_current=False)
    result = cli("query", out, "select count(*) from documents")
    assert result.returncode == 1 and "Build again with --recheck" in result.stderr
    build(tmp_path / "in", out, recheck=True, **settings)
    assert_agrees(out)


def test_what_has_no_table_says_why(corpus, out):
    with pytest.raises(TextprepError, match="an older textprep has built"):
        textprep.query(ROOT / "tests/compat/v1/npy", "from documents")
    build(corpus, out)
    with pytest.raises(TextprepError, match="notes domains only if it has a step"):
        textprep.query(out, "select domain from documents")


def test_gc_keeps_what_the_index_names_when_only_a_rejection_has_changed(tmp_path, out):
    for last in ({"text": 5}, {"tex": "a"}):
        write(tmp_path / "a.jsonl", lines([{"text": "a"}, last]))
        build(tmp_path / "a.jsonl", out, on_error="skip", max_rejected=1)
    gc(str(out), None, keep_current=True)
    assert_agrees(out)
