import re
from collections import Counter
from functools import wraps
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BERT, EOS, build, documents, manifest, pieces, reference, snapshot, texts, write

import textprep
from textprep import TextprepError
from textprep.engine import exchange
from textprep.selection import copies, grouping

pytestmark = pytest.mark.usefixtures("small_units")


@pytest.fixture
def many_levels(monkeypatch):
    monkeypatch.setattr(grouping, "LEAST_BUCKET_BYTES", 1)
    monkeypatch.setattr(exchange, "FAN_OUT", 3)
    monkeypatch.setattr(exchange, "TASK_BYTES", 9000)
    monkeypatch.setattr(exchange, "COLLATED_LISTS", 2)
    monkeypatch.setattr(exchange, "FEW_LISTS", 4)
    monkeypatch.setattr(copies, "BUCKET_DOCUMENTS", 30)


@pytest.fixture
def numbered(tmp_path):
    for file in range(10):
        write(tmp_path / f"numbered/{file}.jsonl", [f"n {file * 200 + n}" for n in range(200)])
    return tmp_path / "numbered"


def numbers(out, split="train"):
    return [int(p["file"][0]) * 200 + p["record"] - 1 for p in pieces(out, split) if p["first"]]


@pytest.mark.parametrize("levels", ["one", "many"])
def test_dedup_keeps_the_first_of_each_cleaned_text(levels, tmp_path, out, request):
    if levels == "many":
        request.getfixturevalue("many_levels")
    rng, corpus = np.random.default_rng(0), []
    for file in range(6):
        lines = [f"text{' ' * rng.integers(1, 3)}{rng.integers(150)}" for _ in range(70)]
        write(tmp_path / f"in/{file}.jsonl", lines)
        corpus += [(f"{file}.jsonl", line, " ".join(t.split())) for line, t in enumerate(lines, 1)]
    firsts = {text: (file, line) for file, line, text in reversed(corpus)}
    ledger = build(tmp_path / "in", out, dedup=True, clean="squeeze").ledger
    assert [(piece["file"], piece["record"]) for piece in pieces(out)] == sorted(firsts.values())
    assert ledger.documents.dropped == {"duplicate": len(corpus) - len(firsts)}
    textprep.verify(out)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 2)), max_size=40))
def test_repeats_are_those_of_the_plain_search(hashes):
    high, low = np.array(hashes, np.uint64).reshape(-1, 2).T
    assert copies.first_equal(high, low).tolist() == [hashes.index(pair) for pair in hashes]


def test_a_blocks_own_copies_stay_out_of_the_exchange(tmp_path, out, monkeypatch):
    exchanged, honest = [], copies.find_copies_in_bucket

    @wraps(honest)
    def counted(cache, bucket):
        exchanged.extend(bundle.size.documents for bundle in bucket)
        return honest(cache, bucket)

    monkeypatch.setattr(copies, "find_copies_in_bucket", counted)
    summary = build(write(tmp_path / "a.jsonl", ["same"] * 10_000), out, dedup=True)
    assert sum(exchanged) == summary.units_tokenized + summary.units_reused > 1
    assert [piece["record"] for piece in pieces(out)] == [1]


def test_a_text_without_tokens_is_dropped_and_counted(tmp_path, out):
    file = write(tmp_path / "a.jsonl", ["one", " ", " ", "two"])
    ledger = build(file, out, tokenizer=BERT, eos_token="[SEP]", dedup=True).ledger
    assert ledger.documents.dropped == {"no_tokens": 2}  # lengths are judged before copies


def test_validation_depends_on_the_text_and_its_own_seed_alone(numbered, out):
    def sides(**settings):
        build(numbered, out, validation=0.1, **settings)
        return [set(map(tuple, documents(out, split))) for split in ("train", "validation")]

    train, validation = sides()
    assert 150 < len(validation) < 250 and len(train | validation) == 2000
    write(numbered / "0a.jsonl", [f"n {n}" for n in range(1500, 2500)])
    grown = sides(shuffle=True, seed=5)
    assert train <= grown[0] and validation <= grown[1] and not grown[0] & grown[1]
    assert len(sides(validation_seed=1)[1] & validation) < 50
    textprep.verify(out)


def test_the_shuffle_mixes_and_is_the_same_through_any_number_of_levels(numbered, out, request):
    build(numbered, out, shuffle=True, seed=1)
    order = np.array(numbers(out))
    assert sorted(order) == list(range(2000))
    assert documents(out) == [[*reference()(f"n {n}"), EOS] for n in order]
    assert abs(np.corrcoef(order, np.arange(2000))[0, 1]) < 0.07  # three standard deviations
    assert abs(np.corrcoef(order[1:], order[:-1])[0, 1]) < 0.07
    cells = np.histogram2d(order, np.arange(2000), bins=10)[0]
    assert ((cells - 20) ** 2 / 20).sum() < 126  # chi-squared, 81 degrees of freedom, p = 0.001
    assert build(numbered, out, shuffle=True, seed=2).units_tokenized == 0
    assert (np.array(numbers(out)) == order).sum() < 10
    request.getfixturevalue("many_levels")
    build(numbered, out, shuffle=True, seed=1, shard_size=1000)
    assert numbers(out) == order.tolist()


def test_reads_do_not_number_units_times_shards(numbered, out, many_levels, monkeypatch):
    from textprep import storage

    reads, honest = [], storage.view
    monkeypatch.setattr(
        storage, "view", lambda path, *span: reads.append(path) or honest(path, *span)
    )
    monkeypatch.setattr("textprep.passes.sources.UNIT_BYTES", 500)
    summary = build(numbered, out, shuffle=True, shard_size=1000)
    assert min(summary.units_tokenized, summary.shards_written) > 40
    assert len(reads) < summary.units_tokenized * summary.shards_written / 5


def test_copies_of_one_text_do_not_stay_together(tmp_path, out):
    build(write(tmp_path / "a.jsonl", ["same", "other"] * 500), out, shuffle=True)
    assert 400 < sum(a != b for a, b in pairwise(documents(out))) < 600


def test_best_fit_rows_keep_no_order_by_length(tmp_path, out):
    build(
        write(tmp_path / "a.jsonl", texts(1500, words=20)),
        out,
        pack="best-fit",
        seq_len=128,
        shuffle=True,
    )
    longest = [piece["length"] for piece in pieces(out) if piece["start"] % 128 == 0]
    assert abs(np.corrcoef(longest, np.arange(len(longest)))[0, 1]) < 3 / len(longest) ** 0.5
    textprep.verify(out)


def mix(tmp_path, **amounts):
    write(tmp_path / "web.jsonl", texts(1500, seed=1, words=15))
    write(tmp_path / "books.txt", "\n".join(f"a  line {n} of  a book" for n in range(800)).encode())
    return [
        {"name": "web", "inputs": tmp_path / "web.jsonl"} | amounts["web"],
        {"name": "books", "inputs": tmp_path / "books.txt", "text_mode": "line", "clean": "squeeze"}
        | amounts["books"],
    ]


def tokens_by_source(out, split="train"):
    totals = Counter()
    for piece in pieces(out, split):
        totals[piece["file"].partition("/")[0]] += piece["length"]
    return totals


def test_weights_share_a_budget_and_repetition_is_stated(tmp_path, out):
    sources = mix(tmp_path, web={"weight": 3}, books={"weight": 1})
    summary = build(None, out, sources=sources, token_budget="60k", shuffle=True, validation=0.05)
    totals = tokens_by_source(out)
    assert abs(totals.total() - 60_000) < 300 and abs(totals["web"] / totals.total() - 0.75) < 0.005
    assert [s["tokens_written"] for s in manifest(out)["sources"]] == [
        totals["web"],
        totals["books"],
    ]
    assert "'books' is read 2." in summary.warnings[0] and summary.ledger.documents.repeated > 800
    held = Counter(map(tuple, documents(out, "validation")))
    assert set(held.values()) == {1} and not held.keys() & set(map(tuple, documents(out)))
    textprep.verify(out)


def test_all_sources_are_tokenized_in_one_stage(tmp_path, out, capsys):
    build(None, out, sources=mix(tmp_path, web={"epochs": 1}, books={"epochs": 1}), progress=True)
    total = sum(file.stat().st_size for file in (tmp_path / "web.jsonl", tmp_path / "books.txt"))
    starts = re.findall(r"Tokenizing: ([\d.]+) kB", capsys.readouterr().err)
    assert starts == [f"{total / 1000:.1f}"]


def test_a_source_inherits_how_its_lines_are_cut(tmp_path, out):
    file = write(tmp_path / "a.txt", b"one|two\nthree\n")
    source = {"name": "a", "inputs": file, "epochs": 1}
    build(None, out, sources=[source | {"keep_newlines": True}], text_mode="line", eos=False)
    assert documents(out) == list(map(reference(), ["one|two\n", "three\n"]))
    summary = build(None, out, sources=[source | {"text_mode": "line"}], separator="|", eos=False)
    assert documents(out) == list(map(reference(), ["one", "two\nthree"]))
    assert "'a' has a separator, so its text_mode has no effect" in summary.warnings[0]


def test_an_error_in_listing_a_source_names_it(corpus, out):
    sources = [{"name": "gone", "inputs": corpus / "gone", "epochs": 1}]
    with pytest.raises(TextprepError, match=r"^In the source 'gone': No input matches"):
        build(None, out, sources=sources)


def test_epochs_from_a_job_file(tmp_path, out):
    mix(tmp_path, web={}, books={})
    job = f"""
        [sources.web]
        inputs = "{tmp_path}/web.jsonl"
        epochs = 0.3
        [sources.books]
        inputs = "{tmp_path}/books.txt"
        text-mode = "line"
        epochs = 2.5
    """
    build(write(tmp_path / "job.toml", job.encode()), out)
    times = Counter((piece["file"], piece["record"]) for piece in pieces(out))
    assert {n for (file, _), n in times.items() if file == "books/books.txt"} == {2, 3}
    web = sum(len(reference()(text)) + 1 for text in texts(1500, seed=1, words=15))
    assert abs(tokens_by_source(out)["web"] / web - 0.3) < 0.002
    textprep.verify(out)


@pytest.mark.parametrize(
    ("amounts", "budget", "message"),
    [
        (({"weight": 1}, {"weight": 1}), "1B", "too few"),
        (({"weight": 1}, {"weight": 1}), 9, "Whole documents cannot come closer"),
        (({"epochs": 2}, {"weight": 1}), 1000, "all of token_budget"),
        (({"epochs": 1}, {"epochs": 1}), 1000, "go together"),
        (({"weight": 1, "epochs": 1}, {"weight": 1}), 1000, "either a weight or epochs"),
        (({"wieght": 1}, {"weight": 1}), 1000, "Did you mean 'weight'"),
    ],
)
def test_an_impossible_mix_is_an_error(amounts, budget, message, tmp_path, out):
    with pytest.raises(TextprepError, match=message):
        build(
            None, out, sources=mix(tmp_path, web=amounts[0], books=amounts[1]), token_budget=budget
        )


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_refresh_tokenizes_only_what_changed_and_repairs_its_cache(
    shuffle, corpus, out, many_levels
):
    settings = {"dedup": True, "validation": 0.2, "shuffle": shuffle, "shard_size": "5kB"}
    write(corpus / "5.jsonl", texts(20, seed=0) + texts(20, seed=5))
    build(corpus, out, **settings)
    assert build(corpus, out, **settings).shards_written == 0
    write(corpus / "0.jsonl", texts(40, seed=6))
    summary = build(corpus, out, **settings)
    assert summary.units_tokenized == 1 and (shuffle or summary.shards_reused > 2)
    for path in out.glob(".textprep/segments/*.ids"):
        write(path, b"")
    for folder in (out, out.with_name("fresh")):
        build(corpus, folder, **settings, seq_len=99)
    assert snapshot(out) == snapshot(out.with_name("fresh"))


def test_all_of_it_in_a_pool_gives_the_inline_bytes(tmp_path, out, many_levels):
    sources = mix(tmp_path, web={"weight": 3}, books={"weight": 1})
    settings = {"sources": sources, "token_budget": "60k", "dedup": True, "shuffle": True}
    settings |= {"validation": 0.05, "pack": "best-fit", "seq_len": 64, "shard_size": "20kB"}
    build(None, tmp_path / "inline", **settings)
    assert build(None, out, **settings, executor="local", workers=2).executor == "local"
    assert snapshot(out) == snapshot(tmp_path / "inline")
