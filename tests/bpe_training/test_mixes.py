"""`train-bpe` on a mix is held to `train-bpe` on the corpus that the mix describes."""

import numpy as np
import pytest
from support import cli, manifest, texts, write

import textprep
from textprep import BPETokenizer, TextprepError
from textprep.arrays import Ragged
from textprep.bpe_training.counting import Counts
from textprep.passes.piece_counts import multiply

ENGLISH = texts(150, 1)
REVERSED = [text[::-1] for text in texts(30, 2)]


@pytest.fixture(autouse=True)
def _two_corpora(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.jsonl", ENGLISH)
    write(tmp_path / "b.jsonl", REVERSED)


def mix(first, second):
    return [
        {"name": "a", "inputs": "a.jsonl", **first},
        {"name": "b", "inputs": "b.jsonl", **second},
    ]


def train(inputs=None, output="out", **settings):
    return textprep.train_bpe(inputs, output, executor="inline", vocab_size=400, **settings)


def merges(folder="out"):
    return list(BPETokenizer.load(folder).merges)


def merges_from(documents):
    return list(BPETokenizer().train(documents, vocab_size=400).merges)


def size_of(documents):
    return len("".join(documents).encode())


def test_whole_epochs_give_the_merges_of_the_repeated_corpus():
    train(sources=mix({"epochs": 1}, {"epochs": 1}))
    assert merges() == merges_from(ENGLISH + REVERSED)
    summary = train(sources=mix({"epochs": 2}, {"epochs": 9}))
    assert merges() == merges_from(ENGLISH * 2 + REVERSED * 9) != merges_from(ENGLISH + REVERSED)
    assert summary.units_counted == 0


@pytest.mark.parametrize("budget", [None, 100, "1T"])
def test_weights_are_shares_of_the_text_whatever_the_budget(budget, tmp_path):
    summary = train(sources=mix({"weight": 1}, {"weight": 3}), token_budget=budget)
    assert summary.source_shares == {"a": 0.25, "b": 0.75}
    recorded = manifest(tmp_path / "out")["settings"]["sources"]
    assert [source["text_bytes"] for source in recorded] == [size_of(ENGLISH), size_of(REVERSED)]
    # Rounding changes the order of rare merges, so the commonest are compared, as bytes.
    repeats = round(3 * size_of(ENGLISH) / size_of(REVERSED))
    learned = BPETokenizer.load("out")

    def agreement(documents):
        other = BPETokenizer().train(documents, vocab_size=400)
        first = [{bpe.decode([n]) for n in range(262, 310)} for bpe in (learned, other)]
        return len(first[0] & first[1]) / len(first[0])

    assert agreement(ENGLISH + REVERSED * repeats) > 0.9 > agreement(ENGLISH + REVERSED)


def test_epochs_come_first_and_the_weights_share_the_rest():
    sources = mix({"weight": 1}, {"epochs": 2})
    summary = train(sources=sources, token_budget=size_of(REVERSED) * 5)
    assert summary.source_shares == {"a": 0.9, "b": 0.1}
    with pytest.raises(TextprepError, match="all of token_budget"):
        train(sources=sources, token_budget=10)
    with pytest.raises(TextprepError, match="go together"):
        train(sources=sources)


def test_the_merges_do_not_depend_on_how_a_source_is_cut(tmp_path):
    sources = mix({"epochs": 0.37}, {"epochs": 1.5})
    corpus = texts(1500, 3)
    write(tmp_path / "a.jsonl", corpus)
    train(sources=sources)
    write(tmp_path / "cut/0.jsonl", corpus[:700])
    write(tmp_path / "cut/1.jsonl", corpus[700:])
    sources[0]["inputs"] = "cut"
    assert train(output="again", sources=sources).units_counted == 3
    assert merges("again") == merges()


def test_rare_pieces_keep_their_share():
    pieces = Ragged.of_bytes([b"%d" % number for number in range(20_000)])
    scaled = multiply(Counts(pieces, np.ones(20_000, np.int64), np.arange(20_000)), 0.3)
    assert set(scaled.counts) == {1}
    assert scaled.counts.sum() == pytest.approx(6000, rel=0.05)


def test_a_source_with_no_text_is_refused(tmp_path):
    write(tmp_path / "b.jsonl", [""])
    with pytest.raises(TextprepError, match="source 'b' has no text"):
        train(sources=mix({"weight": 1}, {"weight": 1}))


JOB = b"""
output = "dataset"
tokenizer = "out"
token_budget = "20k"
pack = "best-fit"
min_tokens = 2
shuffle = true
sources.a = {inputs = "a.jsonl", weight = 1}
sources.b = {inputs = "b.jsonl", weight = 1}
"""


def test_a_source_that_has_shrunk_is_no_changed_setting(tmp_path):
    sources = mix({"epochs": 1}, {"epochs": 1})
    train(sources=sources)
    for name in "ab":
        write(tmp_path / f"{name}.jsonl", ["Not found"])
    with pytest.raises(TextprepError, match="allow_shrink"):
        train(sources=sources)


def test_one_job_file_trains_the_tokenizer_and_builds_with_it(tmp_path):
    write(tmp_path / "mix.toml", JOB)
    with pytest.raises(TextprepError, match="Name another with output"):
        train("mix.toml", output=None)
    ran = cli("train-bpe", "mix.toml", "-o", "out", "--vocab-size", 400, "--executor", "inline")
    assert ran.returncode == 0, ran.stderr
    said = " ".join((ran.stdout + ran.stderr).split())
    assert (
        "from b 50.00% of the text" in said and "does not apply the job file's min_tokens" in said
    )
    assert textprep.build("mix.toml", executor="inline").ledger.documents.written
