import json
import pickle
import re
import subprocess
import sys
from functools import cache

import pytest
import tiktoken
from hypothesis import given
from hypothesis import strategies as st
from support import build, documents, texts, tokenizer_named, vector_entries, vectors, write
from transformers import PreTrainedTokenizer

from textprep import SentinelTokenizer
from textprep.config.sections import TokenizerSettings
from textprep.errors import DataError, StorageError, UsageError
from textprep.tokenizers.encoder import GuardedEngine
from textprep.tokenizers.loading import load_tokenizer

VECTORS = vectors("sentinel")
FRAGMENTS = ["<s>", "</s>", "<pad>", "<unk>", "<sen", "<sen001>", "<sen1>", "<sen٠٠١>", "<sen²>"]
FRAGMENTS += ["<", ">", "007", "𝟘", " ", "  ", "\n", "it's", "é", "<|endoftext|>", "\U00011f50"]


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    data = tokenizer_named("cl100k_base").files["tokenizer.tiktoken"]
    return write(tmp_path_factory.mktemp("ranks") / "ranks.tiktoken", data)


@pytest.fixture(scope="module")
def make(ranks, tmp_path_factory):
    def make(dictionary, sentinels=0, **options):
        path = write(tmp_path_factory.mktemp("dictionary") / "dict.txt", dictionary)
        return SentinelTokenizer(path, sentinels, ranks, **options)

    return make


def numbered(lines):
    return "".join(f"t{i} 1\n" for i in range(lines)).encode()


@pytest.fixture(scope="module")
def sized(make):
    shared = cache(lambda lines, sentinels: make(numbered(lines), sentinels))
    return lambda entry: shared(*((VECTORS | entry)[key] for key in ("dict_lines", "n_sentinels")))


@pytest.fixture(scope="module")
def full(sized):
    return sized({"dict_lines": 100261, "n_sentinels": 100})


@pytest.fixture(scope="module")
def saved(full, tmp_path_factory):
    folder = tmp_path_factory.mktemp("saved")
    full.save_pretrained(folder)
    return folder


@pytest.fixture(autouse=True)
def _no_download(monkeypatch, ranks):
    def refuse(name):
        raise ConnectionError(name)

    monkeypatch.setattr(tiktoken, "get_encoding", refuse)


def entries(*sections):
    return pytest.mark.parametrize("entry", vector_entries("sentinel", *sections))


@pytest.mark.vectors
class TestVectors:
    def test_every_kind_is_run(self, sized):
        kinds = {key for key, value in VECTORS.items() if isinstance(value, list)} - {"corrected"}
        kinds |= {entry["kind"] for entry in VECTORS["corrected"]}
        run = {"encode", "other_sizes", "pairs", "decode", "batches", "dict_files", "special_mask"}
        assert kinds <= run
        assert sized({}).vocab_size == VECTORS["vocab_size"]

    @entries("encode", "other_sizes")
    def test_encode(self, sized, entry):
        tokenizer = sized(entry)
        assert tokenizer(entry["text"])["input_ids"] == entry["ids"]
        assert tokenizer.encode(entry["text"], add_special_tokens=False) == entry["ids"][:-1]
        if "tokens" in entry:
            assert tokenizer.tokenize(entry["text"]) == entry["tokens"]
        if "vocab_size" in entry:
            assert tokenizer.vocab_size == len(tokenizer) == entry["vocab_size"]

    @entries("pairs")
    def test_pairs(self, sized, entry):
        tokenizer = sized(entry)
        asked = {"return_token_type_ids": True, "return_special_tokens_mask": True}
        inputs = dict(tokenizer(entry["text"], entry["pair"], **asked))
        inputs["mask_of_finished_ids"] = tokenizer.get_special_tokens_mask(
            inputs["input_ids"], already_has_special_tokens=True
        )
        assert len(inputs) == 5
        assert inputs == {key: entry[key] for key in inputs}

    @entries("decode")
    def test_decode(self, sized, entry):
        decode = sized(entry).decode
        assert decode(entry["ids"]) == entry["text"]
        assert decode(entry["ids"], skip_special_tokens=True) == entry["text_skip_special"]

    @entries("batches")
    def test_batches(self, sized, entry):
        limit = {"max_length": entry["max_length"], "truncation": entry["max_length"] is not None}
        batch = sized(entry)(entry["texts"], entry["pairs"], padding=True, **limit)
        assert dict(batch) == {key: entry[key] for key in ("input_ids", "attention_mask")}

    @entries("special_mask")
    def test_special_mask(self, sized, entry):
        assert sized(entry).get_special_tokens_mask(entry["ids"]) == entry["mask"]

    @entries("dict_files")
    def test_dict_files(self, make, entry):
        if entry["symbols"] == "error":
            with pytest.raises(DataError):
                make(entry["file"].encode())
            return
        tokenizer = make(entry["file"].encode())
        assert tokenizer.convert_ids_to_tokens(range(len(tokenizer))) == entry["symbols"]
        assert tokenizer.get_vocab() == entry["ids"]


@pytest.mark.parametrize(
    ("line", "said"),
    [
        (b"x 2", "already on line 1. Rename it"),
        (b"<pad> 2", "built in. Rename it"),
        (b" ", "blank. Remove it"),
        (b"y", "Write it as"),
        (b"y #fairseq:overwrite", "Write it as"),
        (b"y 1.5", "no integer. Write 1"),
        (b"\xff 1", "Save the file as UTF-8"),
    ],
)
def test_a_bad_dictionary_names_file_line_and_fix(make, line, said):
    with pytest.raises(DataError, match=rf"dict\.txt, line 2: .*{said}"):
        make(b"x 1\n" + line + b"\nz 1\n")


def test_the_default_dictionary_is_full(ranks, tmp_path):
    SentinelTokenizer.write_default_dictionary(tmp_path / "dict.txt")
    tokenizer = SentinelTokenizer(tmp_path / "dict.txt", ranks_path=ranks)
    assert isinstance(tokenizer, PreTrainedTokenizer)
    assert len(tokenizer) == 4 + 100261
    assert tokenizer.decode(len(tokenizer) - 1) == "<|endofprompt|>"


def test_text_encodes_by_position_where_a_symbol_is_overwritten(make):
    tokenizer = make(b"x 1\nb 1\nx 2 #fairseq:overwrite\n", 1)
    assert tokenizer.encode("!<sen000>#") == [4, 7, 6, 2]
    assert tokenizer.convert_tokens_to_ids(["x", "nowhere"]) == [6, 3]
    assert tokenizer.convert_ids_to_tokens([-1, 8]) == ["<unk>", "<unk>"]
    assert tokenizer.convert_tokens_to_string(tokenizer.tokenize("!<s>#")) == "!#"
    with pytest.raises(UsageError, match="repeats a symbol"):
        tokenizer.add_tokens(["new"])


def test_roles_take_other_symbols_and_are_saved(make, tmp_path):
    tokenizer = make(numbered(300) + b"[END] 1\n", eos_token="[END]")
    tokenizer.pad_token = "<unk>"
    tokenizer.save_pretrained(tmp_path)
    for each in (tokenizer, SentinelTokenizer.from_pretrained(tmp_path)):
        assert each(["a[END]", ""], padding=True)["input_ids"] == [[68, 304, 304], [304, 3, 3]]
        assert each.sep_token == "[END]"
    for_build = load_tokenizer(str(tmp_path))
    assert for_build.roles == {"eos": 304, "bos": 0, "pad": 3}
    ids = for_build.reference(True)([b"<pad></s>[END]"]).values.tolist()
    assert ids == tokenizer.encode("<pad></s>[END]", add_special_tokens=False)


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"sep_token": "x"}, "sep_token must equal eos_token"),
        ({"cls_token": "x"}, "cls_token must equal bos_token"),
        ({"pad_token": "y"}, "not a symbol of the dictionary"),
        ({"sentinels": -1}, "n_sentinel_tokens is -1"),
    ],
)
def test_bad_options_are_refused(make, options, said):
    with pytest.raises(UsageError, match=said):
        make(b"x 1\n", **options)


def test_added_tokens_work_in_the_class_and_are_refused_by_build(make, tmp_path):
    tokenizer = make(numbered(300), 2)
    tokenizer.add_tokens(["<new>"])
    tokenizer.save_pretrained(tmp_path)
    loaded = SentinelTokenizer.from_pretrained(tmp_path)
    assert loaded.encode("a<new><sen001>") == [68, 306, 305, 2]
    assert loaded.decode([68, 306, 305]) == "a<new><sen001>"
    with pytest.raises(UsageError, match="saved with id 306"):
        SentinelTokenizer.from_pretrained(tmp_path, n_sentinel_tokens=3)
    with pytest.raises(DataError, match="add_tokens"):
        load_tokenizer(str(tmp_path))


def test_saved_and_pickled_copies_need_no_download(full, saved):
    text = "def f(<sen099>): <sen100></s>"
    for copy in (SentinelTokenizer.from_pretrained(saved), pickle.loads(pickle.dumps(full))):
        assert copy.n_sentinel_tokens == 100
        assert copy.encode(text) == full.encode(text)


def test_saving_copies_the_dictionary_or_fails(make, tmp_path):
    tokenizer = make(b"x 1  \r\ny 2")
    assert tokenizer.save_vocabulary(tmp_path, "a") == (str(tmp_path / "a-dict.txt"),)
    assert (tmp_path / "a-dict.txt").read_bytes() == b"x 1  \r\ny 2"
    with pytest.raises(StorageError, match="not a folder"):
        tokenizer.save_vocabulary(tmp_path / "missing")
    with pytest.raises(StorageError, match="Cannot make the folder"):
        tokenizer.save_pretrained(tmp_path / "a-dict.txt")
    with pytest.raises(UsageError, match=r"no dict\.txt"):
        SentinelTokenizer.from_pretrained(tmp_path)


def test_ranks_come_by_name_when_a_folder_has_none(make, tmp_path, monkeypatch):
    make(numbered(300), 2).save_pretrained(tmp_path)
    fingerprint = load_tokenizer(str(tmp_path)).fingerprint
    (tmp_path / "cl100k_base.tiktoken").unlink()
    with pytest.raises(UsageError, match="Cannot download"):
        SentinelTokenizer.from_pretrained(tmp_path)
    known = {"cl100k_base": tokenizer_named("cl100k_base")._encoding}
    monkeypatch.setattr(tiktoken, "get_encoding", known.__getitem__)
    assert SentinelTokenizer.from_pretrained(tmp_path).encode("a") == [68, 2]
    assert load_tokenizer(str(tmp_path)).fingerprint == fingerprint


def test_other_ranks_are_refused(saved, ranks, tmp_path):
    cut = write(tmp_path / "cut", b"".join(ranks.read_bytes().splitlines(True)[:999]))
    with pytest.raises(DataError, match="cl100k_base's ranks"):
        SentinelTokenizer.from_pretrained(saved, ranks_path=cut)


@pytest.mark.parametrize("config", ["{", "[]", json.dumps({"n_sentinel_tokens": "9"})])
def test_a_damaged_config_is_named(make, tmp_path, config):
    make(b"x 1\n").save_pretrained(tmp_path)
    (tmp_path / "tokenizer_config.json").write_text(config)
    with pytest.raises(DataError, match=r"tokenizer_config\.json"):
        load_tokenizer(str(tmp_path))


@pytest.fixture(scope="module")
def parsing_encoder(saved):
    return GuardedEngine(load_tokenizer(str(saved)), TokenizerSettings(special_tokens="parse"))


@given(st.lists(st.lists(st.sampled_from(FRAGMENTS)).map("".join), max_size=5))
def test_the_fast_engine_cuts_out_symbols_as_defined(parsing_encoder, full, batch):
    vocabulary, plain = full.get_vocab(), tokenizer_named("cl100k_base")._encoding

    def expected(text):
        for index, part in enumerate(re.split(r"(</?s>|<pad>|<unk>|<sen\d+>)", text)):
            ordinary = [rank + 4 for rank in plain.encode_ordinary(part)]
            yield from [vocabulary.get(part, 3)] if index % 2 else ordinary

    assert parsing_encoder.name == "gigatoken"
    encoded = parsing_encoder.encode([text.encode() for text in batch]).ids.to_arrays()
    assert [ids.tolist() for ids in encoded] == [list(expected(text)) for text in batch]


@pytest.mark.parametrize(("lines", "mode"), [(100261, "text"), (100261, "parse"), (999, "parse")])
def test_build_gives_the_ids_of_the_class(sized, tmp_path, out, lines, mode):
    tokenizer = sized({"dict_lines": lines, "n_sentinels": 100})
    tokenizer.save_pretrained(tmp_path / "saved")
    inputs = [text.replace("mill", "<sen007>").replace("flood", "</s>") for text in texts(40)]
    corpus = write(tmp_path / "corpus.jsonl", inputs)
    settings = {"special_tokens": mode, "pack": "none", "unknown_token": "<unk>"}
    build(corpus, out, tokenizer=str(tmp_path / "saved"), **settings)
    assert documents(out) == tokenizer(inputs, split_special_tokens=mode == "text")["input_ids"]

    first, copy = (load_tokenizer(str(f)) for f in (tmp_path / "saved", out / "tokenizer"))
    assert copy.fingerprint == first.fingerprint
    SentinelTokenizer.from_pretrained(out / "tokenizer").save_pretrained(tmp_path / "again")
    assert load_tokenizer(str(tmp_path / "again")).fingerprint == first.fingerprint


def test_a_worker_encodes_fast_without_transformers(saved):
    code = """
import pickle, sys
from textprep.config.sections import TokenizerSettings
from textprep.passes.tokenizing import TextEncoder
from textprep.tokenizers.loading import load_tokenizer

shipped = pickle.loads(pickle.dumps(load_tokenizer(sys.argv[1])))
encoder = TextEncoder(shipped, TokenizerSettings()).load_engine()
print(encoder.name, encoder.encode(["é".encode()]).by_reference, "transformers" in sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", code, saved], capture_output=True, text=True)
    assert result.stdout == "gigatoken [] False\n", result.stderr
