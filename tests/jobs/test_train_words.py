import json

import pytest
from support import build, documents, rows, snapshot, texts, write

import textprep
from textprep import WordTokenizer
from textprep.errors import DataError, UsageError
from textprep.passes import piece_counts

DOCUMENTS = [text for seed in range(5) for text in texts(40, seed=seed)]  # those of `corpus`
UNPACKED = {"pack": "none", "eos": False}


def train(inputs, output, **settings):
    return textprep.train_words(inputs, output, **{"executor": "inline", **settings})


def vocabulary(folder):
    return list(WordTokenizer.load(folder).vocabulary)


@pytest.fixture
def words(corpus, tmp_path):
    train(corpus, tmp_path / "words")
    return tmp_path / "words"


@pytest.mark.parametrize("most_pieces", [1, 1 << 20])
def test_the_vocabulary_is_every_token(most_pieces, corpus, out, small_units, monkeypatch):
    monkeypatch.setattr(piece_counts, "MOST_PIECES", most_pieces)
    summary = train(corpus, out)
    tokens = [token for text in DOCUMENTS for token in WordTokenizer.tokenize(text)]
    assert vocabulary(out) == sorted(set(tokens))
    assert summary.vocab_size == len(set(tokens))
    assert summary.bytes_per_token == round(len("".join(tokens).encode()) / len(tokens), 3)


@pytest.mark.parametrize("text", ["(a  b\n\n\0)", "ÿ  \uffff🙂 a", "(a"])
def test_squeezed_it_is_the_file_that_the_class_saves(text, tmp_path, out):
    train(write(tmp_path / "one.jsonl", [text, ""]), out, clean=["squeeze"])
    WordTokenizer(text).save(tmp_path / "saved")
    assert snapshot(out)["words.json"] == snapshot(tmp_path / "saved")["words.json"]


def test_only_changed_units_are_counted_again(corpus, out, small_units):
    assert train(corpus, out, dry_run=True).units_counted == 5 and not out.exists()
    train(corpus, out)
    write(corpus / "4.jsonl", ["zebra"])
    summary = train(corpus, out)
    assert (summary.units_counted, summary.units_reused) == (1, 4)
    assert "zebra" in vocabulary(out)


def test_a_damaged_cache_is_repaired(corpus, words):
    before = snapshot(words)
    blocks = [path for path in words.glob(".textprep/segments/*") if path.suffix != ".json"]
    assert blocks
    for path in blocks:
        path.write_bytes(bytes(path.stat().st_size))
    train(corpus, words)
    assert snapshot(words) == before


def test_a_corpus_without_text(tmp_path, out):
    with pytest.raises(DataError, match="no words"):
        train(write(tmp_path / "empty.jsonl", [""]), out)


def test_the_command(corpus, words, out, command):
    said = command("train-words", corpus, "-o", out, "--executor", "inline", "--json")
    assert json.loads(said)["vocab_size"] == len(vocabulary(words))
    assert snapshot(out) == snapshot(words)


def test_build_gives_the_ids_of_the_class(corpus, words, out):
    build(corpus, out, tokenizer=str(words), **UNPACKED)
    assert documents(out) == list(map(WordTokenizer.load(words).encode, DOCUMENTS))
    textprep.verify(out)


@pytest.mark.parametrize("pack", ["concat", "best-fit"])
def test_errors_lead_to_packed_rows(pack, corpus, words, out):
    settings, size = {"tokenizer": str(words), "pack": pack, "seq_len": 64}, len(vocabulary(words))
    with pytest.raises(UsageError, match="eos=False"):
        build(corpus, out, **settings)
    with pytest.raises(UsageError, match="pad_id"):
        build(corpus, out, eos=False, **settings)
    build(corpus, out, eos=False, pad_id=size, **settings)
    expected = [id_ for text in DOCUMENTS for id_ in WordTokenizer.load(words).encode(text)]
    assert sorted(rows(out)[rows(out) != size]) == sorted(expected)
    textprep.verify(out)


def test_an_unknown_word_names_itself_and_its_document(words, tmp_path, out):
    other = write(tmp_path / "other.jsonl", ["the mill", "the zebra", "a river", "yak", "flood"])
    with pytest.raises(DataError, match=r"other\.jsonl\D*2: the token 'zebra'.*train-words"):
        build(other, out, tokenizer=str(words), **UNPACKED)
    build(other, out, tokenizer=str(words), on_error="skip", max_rejected=0.5, **UNPACKED)
    kept = list(map(WordTokenizer.load(words).decode, documents(out)))
    assert kept == ["the mill", "a river", "flood"]


def test_a_long_document_is_not_cut(tmp_path, out):
    text = "the mill, " * 100_000 + "é" * 100_000
    source, words = write(tmp_path / "long.jsonl", [text]), tmp_path / "words"
    train(source, words)
    build(source, out, tokenizer=str(words), max_uncut_size=1024, **UNPACKED)
    assert documents(out) == [WordTokenizer.load(words).encode(text)]


@pytest.mark.ray
@pytest.mark.any_ray
def test_ray_gives_the_same_bytes(corpus, tmp_path, small_units, on_ray):
    for executor in ("inline", "ray"):
        words, dataset = tmp_path / f"{executor}-words", tmp_path / executor
        assert train(corpus, words, executor=executor).executor == executor
        build(
            corpus, dataset, tokenizer=str(tmp_path / "inline-words"), executor=executor, **UNPACKED
        )
    assert snapshot(tmp_path / "ray-words") == snapshot(tmp_path / "inline-words")
    assert snapshot(tmp_path / "ray") == snapshot(tmp_path / "inline")
