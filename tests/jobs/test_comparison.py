import base64
import gzip
import json
import re
from collections import Counter
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import sentencepiece
import tiktoken
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import jsonl, small_tokenizer, texts, write

import textprep
from textprep import TextprepError
from textprep.config.jobs import CompareJob
from textprep.engine.progress import Progress
from textprep.jobs import text_sample
from textprep.jobs.text_sample import Passage, Pool, choose_stretches, join_passages, passages_of
from textprep.passes.sources import Source
from textprep.readers.listing import list_inputs
from textprep.readers.units import InputFile


@pytest.fixture(scope="module")
def bpe(tmp_path_factory):
    return small_tokenizer(tmp_path_factory.mktemp("bpe"))


@pytest.fixture
def compare(command):
    return lambda *words: json.loads(command("compare-tokenizers", *words, "--json"))


def ids_by(folder):
    backend = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return lambda text: backend.encode(text, add_special_tokens=False).ids


def expected(documents, encode, vocab_size, unknown=None):
    ids = [id_ for text in documents for id_ in encode(text)]
    return {
        "bytes_per_token": len("".join(documents).encode()) / len(ids),
        "tokens": len(ids),
        "unknown_tokens": ids.count(unknown),
        "unknown_share": ids.count(unknown) / len(ids),
        "ids_used": len(set(ids)),
        "vocab_size": vocab_size,
        "refused_texts": 0,
    }


def figures_of(source):
    return [{k: v for k, v in row.items() if k != "tokenizer"} for row in source["tokenizers"]]


def drawn(inputs, **settings):
    sampler = text_sample.TextSampler(Source(None, 0, CompareJob(**settings), {}), Progress())
    return sampler.draw_from(list_inputs([str(inputs)]).files)


def test_the_figures_are_those_of_each_tokenizers_own_library(bpe, compare, tmp_path):
    ascii_only = [text.encode("ascii", "ignore").decode() for text in texts(30)]
    pieces = tokenizers.Tokenizer(tokenizers.models.WordPiece(unk_token="[UNK]"))
    pieces.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    trainer = tokenizers.trainers.WordPieceTrainer(vocab_size=120, special_tokens=["[UNK]"])
    pieces.train_from_iterator(ascii_only, trainer)
    write(tmp_path / "pieces/tokenizer.json", pieces.to_str().encode())
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(ascii_only),
        model_prefix=str(tmp_path / "sp"),
        vocab_size=60,
        minloglevel=2,
    )
    unigram = sentencepiece.SentencePieceProcessor(model_file=str(tmp_path / "sp.model"))
    ranks = {bytes([byte]): byte for byte in range(256)} | {b"th": 256, b" th": 257}
    lines = [b"%s %d\n" % (base64.b64encode(token), rank) for token, rank in ranks.items()]
    write(tmp_path / "own.tiktoken", b"".join(lines))
    pattern = r" ?\S+|\s+"
    ranked = tiktoken.Encoding("own", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})

    parts = {"a": texts(20, seed=1), "b": [*texts(5, seed=2), " ".join(texts(200, seed=3))]}
    job = "".join(
        f'[sources.{name}]\ninputs = ["{write(tmp_path / f"{name}.jsonl", part)}"]\n'
        for name, part in parts.items()
    )
    names = [bpe, tmp_path / "pieces", tmp_path / "sp.model", tmp_path / "own.tiktoken"]
    job_file = write(tmp_path / "job.toml", job.encode())
    result = compare(*names, "--on", job_file, "--tokenizer-pattern", pattern)

    parts["all"] = parts["a"] + parts["b"]
    for source in [*result["sources"], result["total"]]:
        documents = parts.pop(source["name"])
        assert source["is_whole"] and source["sample_documents"] == len(documents)
        assert figures_of(source) == [
            expected(documents, ids_by(bpe), 300),
            expected(documents, ids_by(names[1]), pieces.get_vocab_size(), unknown=0),
            expected(documents, unigram.encode, 60, unigram.unk_id()),
            expected(documents, ranked.encode_ordinary, 258),
        ]
        assert all(row["unknown_tokens"] for row in source["tokenizers"][1:3])
    assert not parts


def test_a_word_tokenizer_counts_what_it_refuses(compare, tmp_path):
    known = write(tmp_path / "known.jsonl", ["the mill", "a river"])
    textprep.train_words(known, tmp_path / "words", executor="inline")
    other = write(tmp_path / "other.jsonl", ["the flood", "the river", "no"])
    result = compare(tmp_path / "words", "--on", other)
    [figures] = result["total"]["tokenizers"]
    ids = textprep.WordTokenizer.load(tmp_path / "words").encode("the river")
    assert (figures["refused_texts"], figures["bytes_per_token"]) == (2, 9 / len(ids))
    assert "cannot encode 2 of the sample's 3 texts" in result["warnings"][0]
    nothing = compare(tmp_path / "words", "--on", write(tmp_path / "no.jsonl", ["no"]))
    assert nothing["total"]["tokenizers"][0]["bytes_per_token"] is None


def test_a_job_files_settings_apply_and_nothing_is_written(bpe, compare, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    records = [{"body": "a   mill", "score": 5}, {"body": "spam", "score": 1}]
    write(tmp_path / "web/a.jsonl", "\n".join(map(json.dumps, records)).encode())
    long = "The mill and the river have been there with that flood. " * 9
    write(tmp_path / "books/a.jsonl", [long, "too short"])
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    write(tmp_path / "chats.jsonl", json.dumps({"messages": messages}).encode())
    write(tmp_path / "web/out/stray.jsonl", b"{")
    job = """
        output = "web/out"
        tokenizer = "no/such-tokenizer"
        pack = "pad"
        dedup = true
        clean = ["squeeze"]
        sources.web = {inputs = ["web"], text_field = "body", where = "score > 3", weight = 1}
        sources.books = {inputs = ["books"], quality = ["gopher"], weight = 1}
        sources.chats = {inputs = ["chats.jsonl"], chat = true, epochs = 2}
    """
    write(tmp_path / "job.toml", job.encode())
    before = sorted(tmp_path.rglob("*"))
    result = compare(bpe, "--on", "job.toml")
    assert [figures_of(source) for source in result["sources"]] == [
        [expected([text], ids_by(bpe), 300)] for text in ("a mill", long, "Hi\n\nHello")
    ]
    assert "does not apply the job file's dedup" in result["warnings"][0]
    assert sorted(tmp_path.rglob("*")) == before


def test_every_tokenizer_gets_the_sample_of_the_seed(bpe, compare, corpus):
    flags = ["--on", *sorted(corpus.iterdir()), "--sample-size", "5kB"]
    total = compare(bpe, bpe / "tokenizer.json", *flags)["total"]
    assert figures_of(total)[0] == figures_of(total)[1]
    assert 5000 <= total["sample_bytes"] < 5200 and not total["is_whole"]
    assert total["input_bytes"] == sum(path.stat().st_size for path in corpus.iterdir())
    assert figures_of(compare(bpe, *flags)["total"]) == figures_of(total)[:1]
    assert figures_of(compare(bpe, *flags, "--seed", 1)["total"]) != figures_of(total)[:1]


def numbered(count):
    return [f"#{number:05d} " + "word " * 18 for number in range(count)]


def write_as(kind, folder, documents):
    if kind == "one file":
        write(folder / "a.jsonl", documents)
    elif kind == "one document":
        write(folder / "a.txt", "\n".join(documents).encode())
    elif kind == "row groups":
        table = pa.table({"text": documents})
        pq.write_table(table, folder / "a.parquet", row_group_size=500, compression="none")
    else:
        for start in range(0, len(documents), 500):
            data = gzip.compress(jsonl(documents[start : start + 500]), compresslevel=0)
            write(folder / f"{start:05d}.jsonl.gz", data)


@pytest.mark.parametrize("kind", ["one file", "one document", "row groups", "compressed files"])
def test_the_sample_lies_all_over_the_source(kind, tmp_path, monkeypatch):
    write_as(kind, tmp_path, numbered(20_000))
    records, size_of = [], text_sample.size_of
    monkeypatch.setattr(text_sample, "size_of", lambda record: records.append(1) or size_of(record))
    found = drawn(tmp_path, sample_size=20_000)
    numbers = list(map(int, re.findall(rb"#(\d{5})", b" ".join(found.texts))))
    assert len(numbers) == len(set(numbers)) and not found.warnings
    by_quarter = Counter(number // 5000 for number in numbers)
    assert all(0.15 < by_quarter[quarter] / len(numbers) < 0.35 for quarter in range(4))
    assert 0 < len(records) < 2500


def test_a_long_document_weighs_what_its_bytes_do(tmp_path):
    write(tmp_path / "book.txt", b"b " * 500_000)
    write(tmp_path / "lines.jsonl", ["l " * 250] * 6000)
    text = b"".join(drawn(tmp_path, sample_size=100_000).texts)
    assert 0.18 < text.count(b"b ") / text.count(b" ") < 0.32


def test_one_large_compressed_file_gets_a_warning(tmp_path):
    write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(texts(2000))))
    [warning] = drawn(tmp_path, sample_size=2000).warnings
    assert "Only the start of" in warning and "a.jsonl.gz" in warning


@given(st.lists(st.integers(0, 3000), min_size=1), st.integers(100, 5000), st.integers(0, 9))
def test_stretches_fill_the_budget_and_never_overlap(sizes, budget, seed):
    files = [InputFile(b"", str(number), size, None, True) for number, size in enumerate(sizes)]
    slots = []
    for file, stretches in choose_stretches(files, budget, Random(seed)):
        assert all(0 <= start <= start + size <= file.size for start, size in stretches)
        slots += [(file.name, at) for start, size in stretches for at in range(start, start + size)]
    assert len(set(slots)) == len(slots)
    assert len(slots) == (sum(sizes) if sum(sizes) <= budget else budget // 100 * 100)


@given(st.lists(st.text("aé日🙂 \n", min_size=1), max_size=5), st.integers(1, 60))
def test_passages_are_text_and_join_to_their_documents(parts, times):
    documents = [(part * times).encode() for part in parts]
    passages = [
        Passage(0, (0, 0, number), start, text.decode().encode())
        for number, document in enumerate(documents)
        for start, text in passages_of(document, 1000)
    ]
    assert all(0 < len(passage.text) <= 200 for passage in passages)
    assert join_passages(passages[::-1]) == documents


@given(st.lists(st.tuples(st.floats(0, 1), st.integers(1, 9))), st.integers(1, 30))
def test_the_pool_keeps_what_sorting_everything_would(lots, size):
    passages = [Passage(lot, (0, 0, n), 0, b"x" * length) for n, (lot, length) in enumerate(lots)]
    pool, plain = Pool(size), []
    for passage in passages:
        pool.add(passage)
    for passage in sorted(passages):
        plain += [passage] if sum(len(kept.text) for kept in plain) < size else []
    assert pool.chosen() == plain


def test_the_table_fits_80_columns(bpe, command, corpus, tmp_path):
    long = small_tokenizer(tmp_path / ("a-long-name" * 3), size=280)
    lines = command("compare-tokenizers", long, f"--on={corpus}/0.jsonl", corpus / "1.jsonl")
    heading, columns, name, cells = lines.splitlines()
    assert re.fullmatch(r"train: all [\d.]+ kB of text, in 80 documents", heading)
    assert name == f"  {long}" and len(cells) == len(columns) <= 80 and " of 280 " in cells


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--on corpus BPE", "No tokenizer is named"),
        ("BPE corpus", "No input is named"),
        ("./nothing --on corpus", "no tokenizer at nothing. Check the path."),
        ("BPE --on nothing", "No input matches nothing"),
        ("BPE --on corpus --text-field body", "0.jsonl, line 1: no field 'body'"),
        (
            "BPE --on corpus --text-field body --on-error skip",
            "no text to compare on.*200 rejected",
        ),
        ("BPE --on corpus --sample-size 10", "--sample-size cannot be 10"),
    ],
)
def test_a_mistake_is_one_message(words, message, bpe, compare, corpus, monkeypatch):
    monkeypatch.chdir(corpus.parent)
    with pytest.raises(TextprepError, match=message):
        compare(*words.replace("BPE", str(bpe)).split())
