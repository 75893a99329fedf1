import json
import pickle
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import groupby

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import vectors, write

from textprep import TextprepError, WordTokenizer
from textprep.errors import DataError, UsageError
from textprep.tokenizers import word_vocabulary as word_file
from textprep.tokenizers.base import CannotEncode
from textprep.tokenizers.word_vocabulary import WordEngine, split_runs

VECTORS = vectors("word")
TEXTS = st.text(
    st.sampled_from("ab_1 \n\0.é\u0301日²🙂𝐀") | st.characters(codec="utf-8"), max_size=12
)


def plain_tokens(text):
    def in_word(character):
        return character.isalnum() or character == "_"

    if not text:
        return [""]
    runs = ["".join(run) for _, run in groupby(text, in_word)]
    return [""] * in_word(text[0]) + runs + [""] * in_word(text[-1])


def pairs(windows):
    return [[inputs.tolist(), labels.tolist()] for inputs, labels in windows]


def check_encoding(entry, tokenizer=None):
    tokenizer = tokenizer or WordTokenizer(entry["corpus"])
    if entry["ids"] == "error":
        with pytest.raises(KeyError):
            tokenizer.encode(entry["text"])
        with pytest.raises(KeyError):
            tokenizer.windows(1, entry["text"])
        return
    assert tokenizer.encode(entry["text"]) == entry["ids"]
    assert tokenizer.windows(1, entry["text"]).ids.tolist() == entry["ids"]
    assert tokenizer.decode(entry["ids"]) == entry["text"]


def check_corpus(entry):
    arguments = entry["text"], entry["start"], entry["end"]
    if entry["corpus"] == "error":
        with pytest.raises(TextprepError, match="marker"):
            WordTokenizer(*arguments)
        return
    tokenizer = WordTokenizer(*arguments)
    assert tokenizer.corpus == entry["corpus"]
    assert tokenizer.vocabulary == {token: id_ for id_, token in enumerate(entry["vocab"])}
    assert tokenizer.model_max_length is None
    assert pairs(tokenizer.windows(entry["sequence_length"])) == entry["windows"]
    assert tokenizer.model_max_length == entry["sequence_length"]
    for call in [{"text": entry["corpus"], "ids": entry["ids"]}, *entry["encode"]]:
        check_encoding(call, tokenizer)


@pytest.mark.vectors
@pytest.mark.parametrize("entry", VECTORS["tokenize"])
def test_token_vectors(entry):
    assert WordTokenizer.tokenize(entry["text"]) == entry["tokens"]


@pytest.mark.vectors
@pytest.mark.parametrize("entry", VECTORS["corpora"] + VECTORS["corrected"])
def test_corpus_and_corrected_vectors(entry):
    {"corpus": check_corpus, "encode": check_encoding}[entry["kind"]](entry)


def test_every_code_point_is_classed_as_python_does():
    text = "".join(chr(code) for code in range(0x110000) if not 0xD800 <= code < 0xE000)
    expected = plain_tokens(text)
    assert WordTokenizer.tokenize(text) == expected
    assert split_runs([text.encode()]).pieces.to_bytes() == [token.encode() for token in expected]


@given(st.lists(TEXTS, max_size=6), st.lists(TEXTS, max_size=3), st.booleans(), st.randoms())
def test_the_engine_agrees_with_plain_python(known, others, has_empty, rng):
    tokens = {token for text in known for token in plain_tokens(text) if token}
    ids = {token: id_ for id_, token in enumerate(sorted(tokens | {""} if has_empty else tokens))}
    engine, documents = WordEngine(ids), known + others + others
    while True:
        rng.shuffle(documents)
        texts = [text.encode() for text in documents]
        split = [[t for t in plain_tokens(text) if t or has_empty] for text in documents]
        unknown = [(i, t) for i, tokens in enumerate(split) for t in tokens if t not in ids]
        if not unknown:
            break
        with pytest.raises(CannotEncode) as caught:
            engine(texts)
        assert (caught.value.document, caught.value.token) == unknown[0]
        del documents[caught.value.document]
    found = [array.tolist() for array in engine(texts).to_arrays()]
    assert found == [[ids[token] for token in tokens] for tokens in split]


def test_a_refusal_names_every_bad_document_of_its_batch():
    with pytest.raises(CannotEncode) as caught:
        WordEngine({"a": 0})([b"a" * (1 + n % 2 * n) for n in range(100)])
    refused = [caught.value, *caught.value.later]
    assert [(bad.document, len(bad.token)) for bad in refused] == [
        (n, n + 1) for n in range(1, 100, 2)
    ]


def test_unknown_tokens_and_ids_are_named():
    tokenizer = WordTokenizer("a b")
    with pytest.raises(KeyError, match="'  ' is not in the vocabulary") as caught:
        tokenizer.encode("a  b")
    assert caught.value.args == ("  ",)
    for id_ in (-1, len(tokenizer)):
        with pytest.raises(DataError, match=f"Id {id_} "):
            tokenizer.decode([id_])


def test_odd_corpora():
    assert WordTokenizer("").encode("") == [0]
    assert WordTokenizer("...").encode("") == []
    with pytest.raises(DataError, match=r"Character 1 .* surrogate"):
        WordTokenizer("a\ud800")


def test_excerpts_alone():
    assert WordTokenizer.excerpt("THE END THE SONNETS a  b THE END THE END") == " a  b "
    assert WordTokenizer.excerpt("abab", "ab", "ab") == ""
    assert WordTokenizer.excerpt("a|b|c", "|", None) == "b|c"
    assert WordTokenizer.excerpt("a|b|c", None, "|") == "a"
    with pytest.raises(DataError, match="end marker 'bc' is not in the text after 'ab'"):
        WordTokenizer.excerpt("abc", "ab", "bc")
    for markers in (("", "c"), ("a", "")):
        with pytest.raises(UsageError, match="empty"):
            WordTokenizer.excerpt("abc", *markers)


def test_files(tmp_path):
    path = write(tmp_path / "text", "<é\r\n\r\nb\rc  d>".encode())
    assert WordTokenizer.from_file(path, "<", ">").corpus == "é\nb\nc d"
    with pytest.raises(DataError, match="latin is not valid UTF-8 at byte 3"):
        WordTokenizer.from_file(write(tmp_path / "latin", b"caf\xe9"))
    with pytest.raises(TextprepError, match="absent"):
        WordTokenizer.from_file(tmp_path / "absent")


class Pages(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path[1:]
        body = b"caf\xe9" if name == "latin" else "<é\r\n\r\nb  c>".encode()
        self.send_response(int(name) if name.isdigit() else 200)
        self.send_header("Content-Length", str(len(body) + (name == "short")))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_url_keeps_its_newlines(site):
    assert WordTokenizer.from_url(f"{site}/text", "<", ">").corpus == "é\r\n\r\nb c"


@pytest.mark.parametrize(
    ("page", "cause"),
    [("404", "answered 404"), ("500", "answered 500"), ("latin", "UTF-8"), ("short", "Incomplete")],
)
def test_a_bad_answer_is_no_corpus(page, cause, site):
    with pytest.raises(TextprepError, match=f"{site}/{page}.*{cause}"):
        WordTokenizer.from_url(f"{site}/{page}")


def test_only_http_is_fetched(tmp_path):
    with pytest.raises(UsageError, match="from_file"):
        WordTokenizer.from_url(write(tmp_path / "text", b"a").as_uri())


def test_windows_are_views_on_one_array():
    tokenizer = WordTokenizer("a b c " * 1000)
    short, long = tokenizer.windows(2), tokenizer.windows(3000)
    assert short.ids is long.ids and long.ids.dtype == np.int64
    assert all(np.shares_memory(half, long.ids) for half in long[17])
    assert long[-1][1].tolist() == tokenizer.encode(tokenizer.corpus)[-3000:]
    assert len(pickle.dumps(long)) < 2 * long.ids.nbytes  # as sent to a loader's workers
    for index in (len(long), -len(long) - 1):
        with pytest.raises(IndexError):
            long[index]
    for length in (0, -1, 2.5):
        with pytest.raises(UsageError, match="window length"):
            tokenizer.windows(length)
    assert tokenizer.model_max_length == 3000


@pytest.mark.filterwarnings("error::UserWarning")
def test_tensors_and_data_loaders():
    torch = pytest.importorskip("torch")
    tokenizer = WordTokenizer("to be, or not to be")
    ids = tokenizer.encode_tensor("not to be")
    assert ids.dtype == torch.int64 and tokenizer.decode(ids) == "not to be"
    assert tokenizer.encode_tensor("be", device="meta").device.type == "meta"
    windows = tokenizer.windows(3)
    batches = torch.utils.data.DataLoader(windows, batch_size=4)
    assert torch.cat([torch.stack(batch, 1) for batch in batches]).tolist() == pairs(windows)


def test_a_tensor_without_torch_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UsageError, match="'torch' extra"):
        WordTokenizer("a").encode_tensor("a")


def test_save_and_load(out):
    tokenizer = WordTokenizer('naïve "a"\0\\ 🙂\r\nb')
    expected = pairs(tokenizer.windows(2))
    tokenizer.save(out)
    loaded = WordTokenizer.load(out)
    assert (loaded.vocabulary, loaded.model_max_length) == (tokenizer.vocabulary, 2)
    assert pairs(loaded.windows(2, tokenizer.corpus)) == expected
    with pytest.raises(UsageError, match="no corpus"):
        loaded.windows(2)
    with pytest.raises(DataError, match=r"no words\.json"):
        WordTokenizer.load(out / "absent")


def saved(**changes):
    fields = {"format_version": 1, "model_max_length": None, "tokens": ["", "a"]}
    return json.dumps(fields | changes).encode()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (saved()[:-3], "truncated"),
        (b"[]", "object"),
        (saved().replace(b'"a"', b'"\xff"'), "damaged"),
        (b'{"x":' + b"[" * 100_000, "damaged"),
        (saved(tokens=[]), "tokens"),
        (saved(tokens=["a", 1]), r"tokens\[1\]"),
        (saved(tokens=["\ud800"]), "damaged"),
        (saved(tokens=["a", "a"]), "token 1, 'a', is repeated"),
        (saved(tokens=["b", "a"]), "out of order"),
        (saved(model_max_length=0), "model_max_length"),
        (saved(format_version=2, tokens={}), "newer"),
    ],
    ids=range(11),
)
def test_a_damaged_file_is_named(data, cause, out):
    write(out / "words.json", data)
    with pytest.raises(DataError, match=rf"out/words\.json.*{cause}"):
        WordTokenizer.load(out)


@given(st.integers(0, len(saved())), st.integers(0, 4), st.binary(max_size=4))
def test_the_parser_gives_a_vocabulary_or_a_data_error(at, removed, added):
    try:
        tokens = word_file.parse_words_file(saved()[:at] + added + saved()[at + removed :]).tokens
    except DataError as error:
        assert "words.json" in str(error)
    else:
        assert tokens == sorted(set(tokens)) != []
