"""Whatever a user names either loads with the right ids, or is told apart in the message."""

import base64
import gzip
import json
import pickle
from types import SimpleNamespace

import huggingface_hub
import numpy as np
import pytest
import tiktoken
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BERT,
    SMOL,
    T5,
    build,
    documents,
    manifest,
    reference,
    shards,
    texts,
    tokenizer_named,
    write,
)
from support.tokenizer_files import folder_of, hub_file, token

from textprep import TextprepError
from textprep.hashing import sha256
from textprep.tokenizers import cutting, rank_file
from textprep.tokenizers.loading import load_tokenizer

GPT2 = "openai-community/gpt2"
CORPUS = [*texts(5), "Hello <|endoftext|> </s> [INST]  12345 CamelCase's\n\n"]
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:9e55\nsize 499723\n"
CONVERSATION = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]


def encoded(path, pattern=None):
    ids = load_tokenizer(str(path), pattern).reference(False)([t.encode() for t in CORPUS])
    return [document.tolist() for document in ids.to_arrays()]


def ranks():
    return tokenizer_named("cl100k_base").files[rank_file.RANKS].splitlines(keepends=True)[:2000]


def small_definition():
    """It has two special tokens, and does not say which is its end."""
    backend = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "e": 1}, []))
    backend.add_special_tokens(["<end>", "<turn>"])
    return backend.to_str().encode()


@pytest.mark.parametrize(
    ("vocabulary", "merges", "named"),
    [
        ("vocab.json", "merges.txt", ""),
        ("vocab.json", "merges.txt", "vocab.json"),
        ("vocab.json", "merges.txt", "merges.txt"),
        ("gpt2-vocab.json", "gpt2-merges.txt", "gpt2-vocab.json"),
        ("encoder.json", "vocab.bpe", "vocab.bpe"),
    ],
)
def test_gpt2s_two_files_are_known_by_content(vocabulary, merges, named, tmp_path):
    files = {vocabulary: hub_file(GPT2, "vocab.json"), merges: hub_file(GPT2, "merges.txt")}
    assert encoded(folder_of(tmp_path, files) / named) == list(map(reference(), CORPUS))


@pytest.mark.parametrize("named", ["", "vocab.txt", "tokenizer_config.json"])
def test_word_pieces_load_once_their_case_is_known(named, tmp_path):
    files = {name: hub_file(BERT, name) for name in ("vocab.txt", "tokenizer_config.json")}
    assert encoded(folder_of(tmp_path, files) / named) == list(map(reference(BERT), CORPUS))


def test_a_cased_vocabulary_that_is_lowered_by_default_is_refused(tmp_path):
    vocabulary = b"[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nA\na\n##a\n"
    folder_of(tmp_path, {"vocab.txt": vocabulary, "config.json": {"model_type": "bert"}})
    with pytest.raises(TextprepError, match=r"has capitals.*do_lower_case"):
        load_tokenizer(str(tmp_path))
    folder_of(tmp_path, {"tokenizer_config.json": {"do_lower_case": False}})
    assert load_tokenizer(str(tmp_path)).reference(False)([b"A a"]).values.tolist() == [5, 6]


@pytest.mark.parametrize("lists_special_tokens", [False, True])
@pytest.mark.parametrize("named", ["", "tekken.json"])
def test_a_tekken_file_has_the_ids_of_transformers(named, lists_special_tokens, tmp_path, out):
    from transformers.integrations.mistral.tokenizer import MistralConverter

    sizes = {"default_vocab_size": 1800, "default_num_special_tokens": 30}
    tekken = {
        "config": {"pattern": cutting.TEKKEN_PATTERN, "version": "v3", **sizes},
        "vocab": [
            {"rank": rank, "token_bytes": line.split()[0].decode()}
            for rank, line in enumerate(ranks())
        ],
    }
    special = [{"rank": n, "token_str": t} for n, t in enumerate(["<unk>", "<s>", "</s>"])]
    listing = tekken | {"special_tokens": special}
    right = MistralConverter(str(folder_of(tmp_path, {"t.json": listing}) / "t.json")).converted()
    right.encode_special_tokens = True
    folder_of(tmp_path / "m", {"tekken.json": listing if lists_special_tokens else tekken})
    corpus = write(tmp_path / "a.jsonl", CORPUS)
    assert build(corpus, out, tokenizer=tmp_path / "m" / named, bos=False).engine == "gigatoken"
    assert documents(out) == [[*right.encode(t, add_special_tokens=False).ids, 2] for t in CORPUS]
    saved = load_tokenizer(str(out / "tokenizer"))
    assert (saved.vocab_size, saved.roles["eos"], saved.added_start) == (1800, 2, "<s>")


def test_a_tokenizer_model_that_is_a_rank_file(tmp_path, out, monkeypatch):
    file = write(tmp_path / "m/tokenizer.model", b"".join(ranks()))
    for named in (file, file.parent):
        with pytest.raises(TextprepError, match=r"is a tiktoken rank file.*--tokenizer-pattern"):
            load_tokenizer(str(named))

    table = {base64.b64decode(line.split()[0]): n for n, line in enumerate(ranks())}
    right = tiktoken.Encoding(
        "", pat_str=cutting.LLAMA3_PATTERN, mergeable_ranks=table, special_tokens={}
    )
    corpus = write(tmp_path / "a.jsonl", CORPUS)
    settings = {
        "tokenizer_pattern": cutting.LLAMA3_PATTERN,
        "add_token": ["<a>", "<b>"],
        "eos_token": "<b>",
    }
    assert build(corpus, out, tokenizer=file, **settings).engine == "gigatoken"
    assert documents(out) == [[*right.encode(text), 2001] for text in CORPUS]
    monkeypatch.setattr(rank_file, "LLAMA3_SHA256", sha256([file.read_bytes()]))
    for named in (file, file.parent):
        build(corpus, out, tokenizer=named, bos=True)
        assert documents(out) == [[128000, *right.encode(text), 128001] for text in CORPUS]
    assert load_tokenizer(str(out / "tokenizer")).added_start == "<|begin_of_text|>"


WORDS = st.text("ab", min_size=2, max_size=5).map(str.encode)


@given(st.lists(WORDS, unique=True, max_size=20), st.lists(st.text("ab <>").map(str.encode)))
def test_ranks_in_any_order_give_tiktokens_ids(tokens, some_texts):
    """Llama 3 has tokens that no merges reach, and some that are made of later ones."""
    table = {token: n for n, token in enumerate([*(bytes([b]) for b in range(256)), *tokens])}
    file, special = rank_file.format_ranks(table), {"<>": 300}
    tokenizer = rank_file.TiktokenTokenizer.of(file, cutting.LLAMA3_PATTERN, special)
    ours, right = tokenizer.fast_engine(True), tokenizer.reference(True)
    assert all(map(np.array_equal, ours([*some_texts, *tokens]), right([*some_texts, *tokens])))


def test_a_rank_file_with_a_config_has_autotokenizers_ids(tmp_path):
    from transformers import AutoTokenizer

    listed = {2000: token("<start>"), 2003: token("<end>")}
    config = {"added_tokens_decoder": listed, "bos_token": "<start>", "eos_token": "<end>"}
    files = {"tokenizer_config.json": config | {"add_bos_token": True}}
    folder = folder_of(tmp_path, files | {"tokenizer.model": b"".join(ranks())})
    ours, right = load_tokenizer(str(folder)), AutoTokenizer.from_pretrained(folder)
    ids = ours.reference(True)([b"in 12345<end>"]).values.tolist()
    assert [*ours.start_ids, *ids] == right("in 12345<end>").input_ids
    assert ours.roles == {"bos": 2000, "eos": 2003}


PAIR = {"vocab.json": {"a": 0, "b": 1, "ab": 2}, "merges.txt": b"#version: 0.2\na b\n"}
WORDS = {"vocab.txt": b"[PAD]\n[UNK]\n[CLS]\n[SEP]\nthe\n##s\n"}
BERT_CLASS = {"tokenizer_config.json": {"tokenizer_class": "BertTokenizer"}}
REFUSED = [
    (WORDS, ["", "vocab.txt"], "list of tokens.*whether it is cased.*do_lower_case"),
    (PAIR, ["", *PAIR], "BPE vocabulary, which does not say how text is cut.*tokenizer_class"),
    ({"vocab.json": {"a": 0}}, ["", "vocab.json"], "merges.txt is not beside it"),
    ({"tokenizer.json": POINTER}, ["", "tokenizer.json"], "Git LFS pointer.*git lfs pull"),
    ({"spiece.model": POINTER}, ["", "spiece.model"], "Git LFS pointer"),
    ({"vocab.txt": POINTER} | BERT_CLASS, ["", "vocab.txt"], "Git LFS pointer"),
    ({"tokenizer.json": b"<!DOCTYPE html><html>"}, ["tokenizer.json"], "web page"),
    ({"m.gguf": b"GGUF\3\0\0\0" + bytes(99)}, ["", "m.gguf"], "GGUF model.*Hub name"),
    ({"m.safetensors": b'\x08\0\0\0\0\0\0\0{"a":{}}'}, ["m.safetensors"], "weights"),
    ({"tokenizer.pkl": pickle.dumps({})}, ["tokenizer.pkl"], "a pickle"),
    ({"t.gz": gzip.compress(b"{}")}, ["t.gz"], "an archive"),
    ({"m.vocab": b"<unk>\t0\n<s>\t0\n"}, ["m.vocab"], "list of pieces.*its .model file"),
    ({"config.json": {"model_type": "gpt2"}}, ["config.json"], "tokenizer its folder"),
    ({"tokenizer/tokenizer_config.json": {}}, [""], "folder tokenizer/"),
    ({"notes": b"Dear all,\n"}, ["notes"], "no kind of tokenizer"),
    ({"tekken.json": {"config": {}, "vocab": []}}, ["", "tekken.json"], "not a valid tekken"),
    (WORDS | {"tokenizer.json": small_definition()}, ["vocab.txt"], "does not have the ids"),
]


@pytest.mark.parametrize(
    ("files", "named", "message"),
    [(files, named, message) for files, names, message in REFUSED for named in names],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_the_message_says_what_it_is(files, named, message, tmp_path):
    with pytest.raises(TextprepError, match=message):
        load_tokenizer(str(folder_of(tmp_path, files) / named))


@pytest.mark.parametrize(
    "configs",
    [
        {"config.json": {"eos_token_id": [2, 3]}},
        {"config.json": {"text_config": {"eos_token_id": [2, 3, 999]}}},
        {"generation_config.json": {"eos_token_id": [2, 3]}},
    ],
)
def test_several_end_ids_are_listed_to_choose_from(configs, corpus, tmp_path, out):
    folder = folder_of(tmp_path / "m", {"tokenizer.json": small_definition()} | configs)
    with pytest.raises(TextprepError, match=r"lists '<end>' \(2\), '<turn>' \(3\)\. .*eos_token"):
        build(corpus, out, tokenizer=folder, add_token=["<more>"])
    build(corpus, out, tokenizer=folder, eos_token="<turn>")
    assert manifest(out)["layout"]["eos_id"] == 3


def test_a_list_of_one_end_id_needs_no_choice(tmp_path):
    files = {"tokenizer.json": small_definition(), "config.json": {"eos_token_id": [3]}}
    assert load_tokenizer(str(folder_of(tmp_path, files))).roles == {"eos": 3}


def rendered(folder, **options):
    from transformers import AutoTokenizer

    loaded = AutoTokenizer.from_pretrained(folder)
    return loaded.apply_chat_template(CONVERSATION, tokenize=False, **options)


def test_a_chat_models_saved_tokenizer_has_its_template(corpus, tmp_path, out):
    names = "tokenizer.json", "tokenizer_config.json"
    published = folder_of(tmp_path / "m", {name: hub_file(SMOL, name) for name in names})
    build(corpus, out, tokenizer=SMOL, add_token=["<more>"], limit=3)
    assert rendered(out / "tokenizer") == rendered(published)


@pytest.mark.parametrize(
    ("files", "chosen"),
    [
        ({"chat_template.jinja": b"right{{ turn_token }}"}, None),
        ({"chat_template.json": {"chat_template": "right{{ turn_token }}"}}, None),
        ({"chat_template.jinja": b"", "additional_chat_templates/a.jinja": b"right<turn>"}, "a"),
        ({"chat_template.jinja": b"right<turn>", "additional_chat_templates/a.jinja": b"a"}, None),
    ],
)
def test_a_template_is_kept_and_changes_no_shard(files, chosen, corpus, tmp_path, out):
    config = {"eos_token": "<end>", "extra_special_tokens": {"turn_token": token("<turn>")}}
    folder = tmp_path / "m"
    folder_of(folder, {"tokenizer.json": small_definition(), "tokenizer_config.json": config})
    build(corpus, out, tokenizer=folder)
    before = shards(out), manifest(out)["tokenizer"]["fingerprint"]
    summary = build(corpus, out, tokenizer=folder_of(folder, files))
    assert rendered(out / "tokenizer", chat_template=chosen) == "right<turn>"
    assert (shards(out), manifest(out)["tokenizer"]["fingerprint"]) == before
    assert summary.units_tokenized == summary.shards_written == 0
    assert load_tokenizer(str(out / "tokenizer")).files == load_tokenizer(str(folder)).files


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """Stands in for the Hub's client: one repository, whose branch can move."""
    state = SimpleNamespace(commits={}, main="a" * 40, requests=0)
    cache = tmp_path / "hub/models--org--model"

    def model_info(name, revision, timeout):
        state.requests += 1
        commit = revision or state.main
        files = [SimpleNamespace(rfilename=file) for file in state.commits[commit]]
        return SimpleNamespace(sha=commit, siblings=files)

    def download(name, file, revision):
        state.requests += 1
        commit = revision or state.main
        if not revision:
            write(cache / "refs/main", commit.encode())
        return str(write(cache / "snapshots" / commit / file, state.commits[commit][file]))

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(huggingface_hub, "model_info", model_info)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return state


@pytest.fixture
def spiece():
    return hub_file(T5, "spiece.model")


def test_a_repository_with_only_a_model_is_asked_for_once(spiece, hub):
    hub.commits[hub.main] = {"spiece.model": spiece, "README.md": b""}
    assert load_tokenizer("org/model").files["tokenizer.model"] == spiece
    assert hub.requests == 2
    assert load_tokenizer("org/model").kind == "sentencepiece"
    assert hub.requests == 2


def test_a_folder_that_passes_for_a_hub_name_is_pointed_out(hub, tmp_path, monkeypatch):
    write(tmp_path / "org/model/m.gguf", b"GGUF")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(TextprepError, match=r"write \./org/model"):
        load_tokenizer("org/model")


def test_a_template_comes_from_the_cached_commit(hub, tmp_path):
    hub.commits[hub.main] = {"tokenizer.json": small_definition(), "chat_template.jinja": b"old"}
    huggingface_hub.hf_hub_download("org/model", "tokenizer.json", None)
    hub.main = "b" * 40
    hub.commits[hub.main] = {"tokenizer.json": b"{}", "chat_template.jinja": b"new"}
    for _ in range(2):
        config = json.loads(load_tokenizer("org/model").files["tokenizer_config.json"])
        assert config["chat_template"] == "old"
