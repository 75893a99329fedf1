import json
import os
import pickle
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import regex
import tiktoken
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, documents, snapshot, texts, vectors, write
from tiktoken.load import load_tiktoken_bpe

import textprep
from textprep import BPETokenizer, TextprepError
from textprep.arrays import Ragged
from textprep.bpe_training import counting
from textprep.bpe_training.coordinator import LocalMergers, MergeRule, learn_merges
from textprep.bpe_training.counting import PieceCounter
from textprep.bpe_training.pieces import count_cuts_at_marks, split_pieces
from textprep.passes import piece_counts
from textprep.tokenizers import bpe_model
from textprep.tokenizers.bpe_model import EXPRESSIONS, BpeModel

VECTORS = vectors("bpe")
CORPUS = [text for seed in range(5) for text in texts(40, seed)]
HINDI = "भारत एक विशाल देश है, जिसमें अनेक भाषाएँ बोली जाती हैं।"
TAMIL = "தமிழ் மொழி மிகவும் பழமையான மொழிகளில் ஒன்றாகும்."
THAI = "ภาษาไทยเป็นภาษาที่มีวรรณยุกต์ และใช้พูดกันทั่วประเทศ"


def train(inputs, output, **options):
    return textprep.train_bpe(
        inputs, output, **{"executor": "inline", "vocab_size": 500, **options}
    )


def merges_of(tokenizer):
    return [list(pair) for pair in tokenizer.merges]


def pieces(text, pattern):
    return [piece.decode() for piece in split_pieces([text.encode()], pattern).to_bytes()]


def plain_merges(weighted, rule):
    words, sizes, merges = [(list(word), n) for word, n in weighted], [1] * 256, []
    while len(merges) < rule.merges:
        counts = Counter()  # in order of first occurrence, and max takes the first of equals
        for ids, weight in words:
            for a, b in pairwise(ids):
                if sizes[a] + sizes[b] <= (rule.max_token_bytes or 10**9):
                    counts[a, b] += weight
        if max(counts.values(), default=0) < rule.min_frequency:
            break
        merges.append(best := max(counts, key=counts.get))
        for ids, _ in words:
            for at in range(len(ids)):
                if tuple(ids[at : at + 2]) == best:
                    ids[at : at + 2] = [len(sizes)]
        sizes.append(sizes[best[0]] + sizes[best[1]])
    return merges, sum(len(ids) * weight for ids, weight in words)


def check_encodings(tokenizer, entries):
    for entry in entries:
        assert tokenizer.encode(entry["text"], entry.get("allowed_special")) == entry["ids"]
        assert tokenizer.decode(entry["ids"]) == entry["text"]


@pytest.mark.vectors
def test_piece_vectors():
    for entry in VECTORS["pieces"]:
        assert pieces(entry["text"], "gpt2") == entry["pieces"]


@pytest.mark.vectors
@pytest.mark.parametrize("model", VECTORS["models"])
def test_model_vectors(model, tmp_path, out):
    tokenizer = BPETokenizer().train(model["corpus"], model["vocab_size"])
    assert (len(tokenizer), merges_of(tokenizer)) == (model["size"], model["merges"])
    check_encodings(tokenizer, model["encode"])
    for entry in model["decode"]:
        assert tokenizer.decode(entry["ids"]) == entry["text"]
    if model["corpus"] and model["vocab_size"] > 0:
        file = write(tmp_path / "a.jsonl", [model["corpus"]])
        train(file, out, vocab_size=model["vocab_size"], merge_shards=3)
        assert merges_of(BPETokenizer.load(out)) == model["merges"]


@pytest.mark.vectors
def test_saved_vectors(tmp_path, out):
    saved = VECTORS["saved"]
    for name, text in saved["files"].items():
        write(tmp_path / name, text.encode())
    check_encodings(BPETokenizer.load(tmp_path, saved["name"]), saved["encode"])
    BPETokenizer().train(saved["corpus"], saved["vocab_size"]).save(out, saved["name"])
    for name, text in saved["files"].items():
        comment = name.endswith(".txt")
        assert (out / name).read_text().split("\n")[comment:] == text.split("\n")[comment:]


@pytest.mark.vectors
def test_duplicate_bytes_vector(out):
    entry, special = VECTORS["duplicate_bytes"], tuple(BPETokenizer().special_tokens)
    model = BpeModel(special, "gpt2", 300, tuple(map(tuple, entry["merges"])))
    for name, data in bpe_model.format_bpe_files(model).items():
        write(out / name, data)
    tokenizer = BPETokenizer.load(out)
    check_encodings(tokenizer, [entry])
    assert [tokenizer.decode(e["ids"]) for e in entry["decode"]] == [
        e["text"] for e in entry["decode"]
    ]


@pytest.mark.vectors
@pytest.mark.parametrize("entry", VECTORS["corrected"], ids=lambda entry: entry["why"])
def test_corrected_vectors(entry):
    tokenizer, allowed = BPETokenizer(), entry.get("allowed_special")
    if entry["kind"] == "retrain":
        tokenizer.train(entry["first_corpus"], entry["first_vocab_size"])
    if entry["kind"] != "encode":
        tokenizer.train(entry["corpus"], entry["vocab_size"], allowed_special=allowed)
        assert merges_of(tokenizer) == entry["merges"]
    elif entry["ids"] == "error":
        with pytest.raises(TextprepError):
            tokenizer.train(entry["corpus"], entry["vocab_size"]).encode(entry["text"], allowed)
    else:
        check_encodings(tokenizer.train(entry["corpus"], entry["vocab_size"]), [entry])


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", "o200k"])
def test_kernels_cut_every_code_point_as_regex_does(pattern):
    """Of those that are unassigned or private, and so all of one class, every hundredth."""
    every = "".join(map(chr, [*range(0xD800), *range(0xE000, 0x110000)]))
    characters = regex.sub(r"[\p{Cn}\p{Co}]+", lambda run: run[0][::100] + run[0][-1], every)
    text = "".join(f"a{c}1{c}'{c}x" for c in characters)
    expected = [len(piece.encode()) for piece in regex.findall(EXPRESSIONS[pattern], text)]
    assert np.array_equal(split_pieces([text.encode()], pattern).lengths, expected)


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", "o200k"])
@given(
    st.lists(st.text("   \n\n\r\t\x1c\u00a0\u3000'''sSſtrRevlLdm12٣!/é日\u093eǅ🙂", max_size=20))
)
@settings(max_examples=300)
def test_kernels_cut_documents_as_regex_does(pattern, documents):
    expected = [p.encode() for text in documents for p in regex.findall(EXPRESSIONS[pattern], text)]
    assert split_pieces([text.encode() for text in documents], pattern).to_bytes() == expected


def with_the_same_hash(piece, first_word):
    """Another piece of 16 bytes, whose second word undoes what its first does to the hash."""

    def state_after(word):
        state = np.array([16 ^ word], np.int64) * counting.MIXER
        return state ^ state >> 32

    first, second = np.frombuffer(piece, np.int64)
    return np.append(first_word, second ^ state_after(first) ^ state_after(first_word)).tobytes()


COLLIDING = [with_the_same_hash(b"sixteen bytes ok", word) for word in range(5)]


def counted(words):
    counter = PieceCounter(expected=1)
    counter.add(Ragged.of_bytes(words))
    return counter


@given(
    st.lists(
        st.text("ab\0", min_size=1, max_size=26).map(str.encode)
        | st.integers(1, 26).map(bytes)
        | st.sampled_from(COLLIDING),
        max_size=80,
    )
)
def test_counting_equals_a_counter_even_if_hashes_collide(words):
    counter = counted(words)
    counter.add(Ragged.of_bytes(words[::2]))
    found = counter.result()
    assert list(zip(found.pieces.to_bytes(), found.counts, strict=True)) == list(
        Counter(words + words[::2]).items()
    )


def test_the_colliding_pieces_do_collide():
    hashes = counted(COLLIDING).result().hashes
    assert len(hashes) == 5 and len(set(hashes)) == 1


def test_hashes_are_those_by_which_stored_counts_were_partitioned():
    words = [b"a", b"seven b", b"eight by", b"a piece of more than two words"]
    assert counted(words).result().hashes.tolist() == [
        72057594037928033,
        532023364503889267,
        -2436099861665385999,
        -3157960412343485804,
    ]


@given(
    st.lists(
        st.tuples(
            st.text("aabbcd", min_size=1, max_size=14).map(str.encode),
            st.sampled_from([1, 1, 1, 2, 3, 2**31 + 5, 2**40]),
        ),
        max_size=12,
    ),
    st.builds(
        MergeRule, st.integers(0, 40), st.sampled_from([1, 1, 3]), st.sampled_from([None, None, 4])
    ),
    st.integers(1, 4),
)
@settings(max_examples=300)
def test_merges_equal_the_plain_trainers_for_any_number_of_shards(weighted, rule, shard_count):
    counter = PieceCounter()
    counter.add(
        Ragged.of_bytes([w for w, _ in weighted]), np.array([n for _, n in weighted], np.int64)
    )
    shards = LocalMergers(
        [lambda part=part: [part] for part in counter.result().partitions(shard_count)]
    )
    learned = learn_merges(shards, rule, sum(len(word) * n for word, n in weighted), lambda _: None)
    assert (learned.merges, learned.tokens) == plain_merges(weighted, rule)


def test_ids_and_weights_that_do_not_fit_32_bits_together():
    words = Counter(piece.encode() for text in CORPUS[:20] for piece in pieces(text, "gpt2"))
    weighted = [(word, count * 5000 + n) for n, (word, count) in enumerate(words.items())][:60]
    counter, rule = PieceCounter(), MergeRule(1 << 20)
    counter.add(Ragged.of_bytes([w for w, _ in weighted]), np.array([n for _, n in weighted]))
    shards = LocalMergers([lambda: [counter.result()]])
    learned = learn_merges(shards, rule, sum(len(word) * n for word, n in weighted), lambda _: None)
    assert shards.mergers[0]._state.cells.dtype == np.int64
    assert (learned.merges, learned.tokens) == plain_merges(weighted, rule)


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", "o200k", r"\p{L}+|\d"])
def test_the_job_equals_the_plain_trainer(pattern, corpus, out, small_units, monkeypatch):
    monkeypatch.setattr(piece_counts, "MOST_PIECES", 10)
    monkeypatch.setattr("textprep.readers.documents.BATCH_BYTES", 5000)
    summary = train(corpus, out, pattern=pattern, vocab_size=400, merge_shards=2)
    cut = EXPRESSIONS.get(pattern, r"\p{L}+|\d|[^\p{L}\d]+")
    words = Counter(piece.encode() for text in CORPUS for piece in regex.findall(cut, text))
    merges, tokens = plain_merges(words.items(), MergeRule(400 - 262))
    assert BPETokenizer.load(out).merges == [(a + 6, b + 6) for a, b in merges]
    assert summary.bytes_per_token == round(len("".join(CORPUS).encode()) / tokens, 3)


@pytest.mark.parametrize("shard_count", [1, 3])
def test_the_hf_tie_break_gives_bpe_trainers_merges(shard_count, corpus, out):
    theirs = tokenizers.Tokenizer(tokenizers.models.BPE())
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=494, initial_alphabet=alphabet)
    theirs.train_from_iterator(CORPUS, trainer)
    train(corpus, out, tie_break="hf", merge_shards=shard_count)
    ours = json.loads((out / "tokenizer.json").read_text())
    assert ours["model"]["merges"] == json.loads(theirs.to_str())["model"]["merges"]


@pytest.mark.parametrize("pattern", ["gpt2", "cl100k", "o200k", r"\p{L}+|\d"])
def test_other_libraries_give_our_ids(pattern, corpus, out, tmp_path, monkeypatch):
    from transformers import AutoTokenizer

    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    write(corpus / "spaces.jsonl", [HINDI, "a\n  ", "b\n  \n  c\n  "] * 50)
    train(corpus, out, pattern=pattern, special_token=["<pad>", "</s>"])
    ours, auto = BPETokenizer.load(out), AutoTokenizer.from_pretrained(out)
    config = json.loads((out / "tiktoken_config.json").read_text())
    encoding = tiktoken.Encoding(
        "ours",
        pat_str=config["pattern"],
        mergeable_ranks=load_tiktoken_bpe(str(out / "tokenizer.tiktoken")),
        special_tokens=config["special_tokens"],
    )
    samples = [*texts(20, seed=9), HINDI, TAMIL, "HTTPServer'S a/\n/", "x</s> <pad>y", "end\n  "]
    for text in samples:
        ids = ours.encode(text, "all")
        assert ids == auto(text).input_ids == encoding.encode(text, allowed_special="all")
    assert (
        (auto.eos_token_id, auto.pad_token_id) == (ours.eos_token_id, ours.pad_token_id) == (1, 0)
    )
    summary = build(write(tmp_path / "a.jsonl", samples), tmp_path / "data", tokenizer=out)
    assert documents(tmp_path / "data") == [[*ours.encode(text), 1] for text in samples]
    assert summary.engine == ("gigatoken" if pattern in EXPRESSIONS else "tokenizers")
    assert pickle.loads(pickle.dumps(ours)).encode(samples[0]) == ours.encode(samples[0])


@pytest.mark.parametrize("text", [HINDI, TAMIL, THAI])
def test_the_default_pattern_refuses_a_script_that_it_cuts_apart(text, tmp_path, out):
    file = write(tmp_path / "a.jsonl", [text] * 20)
    for _ in ("counted", "from the cache"):
        with pytest.raises(TextprepError, match=r"combining marks.*o200k"):
            train(file, out)
    with pytest.raises(TextprepError, match=r"combining marks.*o200k"):
        BPETokenizer().train(text, vocab_size=300)
    assert not (out / "tokenizer.json").exists()
    cut = train(file, out, pattern="gpt2").bytes_per_token
    assert train(file, out, pattern="o200k").bytes_per_token > 2 * cut


def test_a_little_of_such_a_script_is_no_cause_to_refuse(corpus, out):
    write(corpus / "hindi.jsonl", [HINDI] * 20 + ["I ❤️ it ✔️"] * 2000)
    assert train(corpus, out, vocab_size=300).vocab_size == 300


@given(st.lists(st.text("a \u02ff\u0300\u093e\u0915\U00011001🙂", min_size=1, max_size=3)))
def test_cuts_at_marks_are_counted_as_regex_finds_them(words):
    counter = PieceCounter()
    counter.add(Ragged.of_bytes([word.encode() for word in words]))
    expected = sum(bool(regex.match(r"\p{M}", word)) for word in words)
    assert count_cuts_at_marks(counter.result()) == expected


def test_counts_are_reused_and_repaired(corpus, out, tmp_path, small_units):
    assert train(corpus, out).units_counted == 5
    assert train(corpus, out, vocab_size=400, tie_break="hf").units_counted == 0
    write(corpus / "2a.jsonl", texts(9, seed=7))
    write(next((out / ".textprep/segments").glob("*.ids")), b"damaged")
    assert train(corpus, out).units_counted == 2
    train(corpus, tmp_path / "fresh")
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_a_failed_run_leaves_the_earlier_tokenizer(corpus, out, monkeypatch):
    train(corpus, out)
    before = snapshot(out)
    with pytest.raises(TextprepError, match="no field"):
        train(corpus, out, text_field="body")

    def replace(source, target, honest=os.replace):
        if target.endswith("/tokenizer.json") and monkeypatch.undo() is None:
            raise OSError(28, "No space left on device")
        honest(source, target)

    monkeypatch.setattr("os.replace", replace)
    with pytest.raises(TextprepError, match="No space"):
        train(corpus, out, vocab_size=300)
    assert snapshot(out) == before


def test_running_out_of_pairs_is_said(tmp_path, out):
    summary = train(write(tmp_path / "a.txt", b"abc"), out)
    assert summary.vocab_size == 264 and "stopped early" in summary.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "no text to train on"),
        ({"pattern": "(a"}, "not valid"),
        ({"pattern": "a*"}, "matches the empty text"),
        ({"pattern": "gpt4"}, "no pattern's name"),
        ({"allowed_special": "<|usr|>"}, "Did you mean '<|user|>'"),
    ],
)
def test_bad_input_is_explained(options, message, tmp_path, out):
    with pytest.raises(TextprepError, match=regex.escape(message)):
        train(write(tmp_path / "a.jsonl", [""]), out, **options)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("tokenizer_vocab.json", lambda data: data[:-9], "not a BPE vocabulary"),
        ("tokenizer_merges.txt", lambda data: data[: data.rindex(b"\n", 0, -1)], "cut short"),
        ("tokenizer_merges.txt", lambda data: data + b"7 999\n", "line 10: not two earlier ids"),
        ("tokenizer_merges.txt", lambda data: b"7 8\n" + data, "line 1: .* disagrees"),
    ],
)
def test_a_damaged_file_is_named(name, damage, message, out):
    BPETokenizer().train(CORPUS, 270).save(out)
    write(out / name, damage((out / name).read_bytes()))
    with pytest.raises(TextprepError, match=f"{name}.*{message}"):
        BPETokenizer.load(out)


def test_a_lone_surrogate_is_an_error():
    for call in (BPETokenizer().encode, BPETokenizer().train):
        with pytest.raises(TextprepError, match="lone surrogate"):
            call("a\ud800")
