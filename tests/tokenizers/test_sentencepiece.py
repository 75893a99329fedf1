import io
import json
import pickle
from functools import cache

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2
from support import T5, build, cli, documents, manifest, snapshot, texts, write
from support.tokenizer_files import folder_of, hub_file, token

import textprep
from textprep.config.sections import TokenizerSettings
from textprep.tokenizers import sentencepiece_model
from textprep.tokenizers.encoder import GuardedEngine
from textprep.tokenizers.loading import load_converted_tokenizer, load_tokenizer

CORPUS = [
    *texts(30, seed=1),
    " leading space,  doubled   and trailing ",
    "<s> </s> <unk> <pad> <extra_id_0> <0x0A> <turn> <|im_end|> ▁",
    "def f(x):\n\treturn {x: ~x}\r\n",
    "ﬁ ① cafe\u0301 \0 \U00011935 ☃",
]
LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "split_digits": True,
}
SIZE = 380
CHAT = {
    "tokenizer_class": "LlamaTokenizer",
    "legacy": False,
    "eos_token": "<|im_end|>",
    "bos_token": "<s>",
    "added_tokens_decoder": {1: token("<s>"), SIZE: token("<|im_end|>")},
    "chat_template": "{% for m in messages %}{{ bos_token + m.content + eos_token }}{% endfor %}",
}


@cache
def llama(**changes):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts(100)),
        model_writer=model,
        vocab_size=SIZE,
        num_threads=1,
        minloglevel=2,
        **LLAMA | {"user_defined_symbols": ["<turn>"]} | changes,
    )
    return model.getvalue()


def t5():
    return hub_file(T5, "spiece.model")


def library(model):
    return sentencepiece.SentencePieceProcessor(model_proto=model)


def encode(tokenizer, text, parse=False):
    return load_tokenizer(str(tokenizer)).reference(parse)([text.encode()]).values.tolist()


def t5_folder(folder):
    names = "spiece.model", "tokenizer_config.json", "config.json"
    return folder_of(folder, {name: hub_file(T5, name) for name in names})


@pytest.mark.parametrize("model", [t5, llama])
@pytest.mark.parametrize(
    ("name", "named"),
    [("any.json", "any.json"), ("tokenizer.model", ""), ("spiece.model", ""), ("m.model.v3", "")],
)
def test_a_build_has_the_librarys_ids(model, name, named, tmp_path, out, monkeypatch):
    right = library(model())
    write(tmp_path / "mine" / name, model())
    monkeypatch.chdir(tmp_path)
    summary = build(write(tmp_path / "a.jsonl", CORPUS), out, tokenizer=f"mine/{named}")
    assert documents(out) == right.encode(CORPUS, add_eos=True)
    assert summary.engine == ("gigatoken" if model is llama else "sentencepiece")
    assert summary.unknown_tokens == sum(ids.count(right.unk_id()) for ids in documents(out))
    assert manifest(out)["tokenizer"]["vocab_size"] == len(right)
    assert (out / "tokenizer/tokenizer.model").read_bytes() == model()


def edited(change):
    model = sentencepiece_model_pb2.ModelProto.FromString(llama())
    change(model.pieces)
    return model.SerializeToString()


def add_runs_of_spaces(pieces):
    """As Llama has them, all with one score."""
    for count in (2, 4, 8, 3, 5, 7, 6):
        pieces.add(piece="▁" * count, score=-1e9)


BPE_MODELS = {
    "Llama's": lambda: edited(add_runs_of_spaces),
    "Gemma's": lambda: llama(add_dummy_prefix=False, user_defined_symbols=("▁▁", "▁▁▁", "\n")),
    "normalizing": lambda: llama(normalization_rule_name="nmt_nfkc", remove_extra_whitespaces=True),
}
PARTS = ["the", "mill", "r", " ", " " * 7, "\n", "▁", "<turn>", "<s>", "<unk>", "ﬁ", "e\u0301", "☃"]


@pytest.mark.parametrize("special_tokens", ["text", "parse"])
@pytest.mark.parametrize("kind", BPE_MODELS)
def test_the_fast_engine_has_the_librarys_ids(kind, special_tokens, tmp_path):
    tokenizer = load_tokenizer(str(write(tmp_path / "a.model", BPE_MODELS[kind]())))
    engine = GuardedEngine(tokenizer, TokenizerSettings(special_tokens=special_tokens))
    assert engine.name == "gigatoken"

    @given(st.lists(st.lists(st.sampled_from([*PARTS, "\U0010fffe1\U0010fffe"])).map("".join)))
    def agrees(given_texts):
        data = [text.encode() for text in given_texts]
        ours, right = engine.encode(data).ids, tokenizer.reference(special_tokens == "parse")(data)
        assert all(map(np.array_equal, ours, right))

    agrees()


def test_a_model_whose_scores_tie_stays_with_the_library(tmp_path):
    def tie(pieces):
        pieces[301].score = pieces[300].score

    tokenizer = load_tokenizer(str(write(tmp_path / "a.model", edited(tie))))
    assert "in another order" in GuardedEngine(tokenizer, TokenizerSettings()).why_not_fast


def test_t5s_config_adds_the_sentinels_that_its_tokenizer_json_has(tmp_path):
    tokenizer = load_tokenizer(str(t5_folder(tmp_path)))
    published = json.loads(hub_file(T5, "tokenizer.json"))["added_tokens"]
    assert tokenizer.special_tokens == {token["content"]: token["id"] for token in published}
    ids = tokenizer.reference(False)([text.encode() for text in CORPUS]).to_arrays()
    assert [document.tolist() for document in ids] == library(t5()).encode(CORPUS)
    assert encode(tmp_path, "The <extra_id_0> walks</s>", parse=True) == [37, 32099, 10681, 1]


@pytest.mark.parametrize("legacy", [False, True])
def test_parsed_tokens_are_those_of_transformers(legacy, tmp_path):
    from transformers import AutoTokenizer

    added = CHAT["added_tokens_decoder"] | {
        SIZE + 1: token("<tool>", special=False),
        SIZE + 2: token("<gap>", lstrip=True, rstrip=True),
    }
    config = CHAT | {"legacy": legacy, "added_tokens_decoder": added}
    folder_of(tmp_path, {"tokenizer.model": llama(), "tokenizer_config.json": config})
    text = "the<s>mill<|im_end|><|im_end|>\nriver  <gap>\n flood<tool>of"
    right = AutoTokenizer.from_pretrained(tmp_path)
    assert encode(tmp_path, text, parse=True) == right.encode(text, add_special_tokens=False)
    assert {1, SIZE, SIZE + 1, SIZE + 2} & set(encode(tmp_path, text)) == {SIZE + 1}


def test_a_user_defined_piece_stays_text_once_it_is_special(tmp_path):
    right, text = library(llama()), "the<turn>mill"
    turn = right.piece_to_id("<turn>")
    config = {"additional_special_tokens": ["<turn>"]}
    folder_of(tmp_path, {"tokenizer.model": llama(), "tokenizer_config.json": config})
    assert turn in encode(tmp_path / "tokenizer.model", text)
    assert turn in encode(tmp_path, text, parse=True)
    assert turn not in (ids := encode(tmp_path, text)) and right.decode(ids) == text


def test_the_older_files_of_added_tokens_are_read(tmp_path):
    files = {
        "tokenizer.model": llama(),
        "added_tokens.json": {"[PAD]": SIZE, "<plain>": SIZE + 1},
        "special_tokens_map.json": {"pad_token": {"content": "[PAD]"}},
    }
    tokenizer = load_tokenizer(str(folder_of(tmp_path, files)))
    assert tokenizer.roles == {"eos": 2, "bos": 1, "unk": 0, "pad": SIZE}
    assert encode(tmp_path, "[PAD]<plain>") == [*library(llama()).encode("[PAD]"), SIZE + 1]


def test_the_saved_tokenizer_serves_every_reader(tmp_path, out):
    from transformers import AutoTokenizer

    folder = folder_of(tmp_path / "m", {"tokenizer.model": llama(), "tokenizer_config.json": CHAT})
    file = write(tmp_path / "a.jsonl", ["the mill ☃\n"])
    build(file, out, tokenizer=folder, add_token=["[MASK]", "<sop>"], pack="none")
    ids = [*library(llama()).encode("the mill ☃\n"), SIZE]
    assert textprep.open_dataset(out)[0].tolist() == ids
    assert "|  the mill ☃\n  | <|im_end|>" in cli("inspect", out, "--row", 0).stdout
    textprep.verify(out)

    build(file, tmp_path / "again", tokenizer=out / "tokenizer", pack="none")
    assert snapshot(tmp_path / "again") == snapshot(out)
    shipped = pickle.loads(pickle.dumps(load_tokenizer(str(out / "tokenizer"))))
    assert shipped.fingerprint == manifest(out)["tokenizer"]["fingerprint"]
    tokens = {"tokenizer": out / "tokenizer", "mask_token": "[MASK]", "sop_token": "<sop>"}
    textprep.eval_samples("language-model", file, tmp_path / "s", **tokens, executor="inline")
    assert manifest(tmp_path / "s")["samples"]["sop_id"] == SIZE + 2
    saved = AutoTokenizer.from_pretrained(out / "tokenizer")
    assert saved.apply_chat_template([{"content": "a"}], tokenize=False) == "<s>a<|im_end|>"


def test_the_key_covers_what_changes_ids_and_no_more(corpus, tmp_path, out, monkeypatch):
    def is_reused(model, **config):
        folder_of(tmp_path / "m", {"tokenizer.model": model, "tokenizer_config.json": config})
        return build(corpus, out, tokenizer=tmp_path / "m").units_tokenized == 0

    assert not is_reused(t5())
    assert not is_reused(llama())
    assert is_reused(llama(), chat_template="x", eos_token="<s>")
    assert not is_reused(llama(), added_tokens_decoder={SIZE: token("mill", special=False)})
    monkeypatch.setattr(sentencepiece_model, "version", lambda _: "0.2.999")
    assert not is_reused(llama())


def test_a_class_that_numbers_the_pieces_anew_is_obeyed(tmp_path):
    config = {"tokenizer_class": "XLMRobertaTokenizer"}
    folder_of(tmp_path, {"sentencepiece.bpe.model": t5(), "tokenizer_config.json": config})
    assert encode(tmp_path, "The mill") == [id_ + 1 for id_ in library(t5()).encode("The mill")]
    with pytest.raises(textprep.TextprepError, match=r"XLMRobertaTokenizer.*its whole folder"):
        load_tokenizer(str(tmp_path / "sentencepiece.bpe.model"))
    (tmp_path / "tokenizer_config.json").unlink()
    for named in ("", "sentencepiece.bpe.model"):
        with pytest.raises(textprep.TextprepError, match=r"number anew.*to an empty folder"):
            load_tokenizer(str(tmp_path / named))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"tokenizer_config.json": {"auto_map": {"AutoTokenizer": ["a.B", None]}}}, "code of its"),
        ({"dict.txt": b"the 9\n"}, "has a dict.txt.*copy a.model to an empty folder"),
        ({"b.model": llama}, r"several SentencePiece models \(a.model, b.model\)"),
        ({"a.model": lambda: llama()[:999]}, "a.model is a SentencePiece model that is cut short"),
        ({"a.model": lambda: llama().replace(b"<turn>", b"<tur\xff>")}, "cut short or damaged"),
        ({"tokenizer_config.json": {"added_tokens_decoder": {"x": 1}}}, "tokens .* are not valid"),
    ],
)
def test_a_folder_that_leaves_doubt_is_refused(files, message, tmp_path):
    files = {name: data() if callable(data) else data for name, data in files.items()}
    with pytest.raises(textprep.TextprepError, match=message):
        load_tokenizer(str(folder_of(tmp_path, {"a.model": llama()} | files)))


def test_an_append_keeps_the_ids_of_a_converted_model(corpus, tmp_path, out):
    folder = folder_of(tmp_path / "m", {"tokenizer.model": llama()})
    conversion = load_converted_tokenizer(TokenizerSettings(tokenizer=folder))
    build(corpus / "0.jsonl", out, tokenizer=folder_of(tmp_path / "c", conversion.files))
    [warning] = build(corpus / "1.jsonl", out, tokenizer=folder, append=True).warnings
    assert "used the dataset's own tokenizer/" in warning
    assert load_tokenizer(str(out / "tokenizer")).fingerprint == conversion.fingerprint
    with pytest.raises(textprep.TextprepError, match="tokenizer"):
        build(corpus / "2.jsonl", out, tokenizer=folder, append=True, add_token=["<more>"])
