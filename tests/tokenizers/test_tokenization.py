import base64
import json
import random
import unicodedata

import numpy as np
import pytest
import tiktoken
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import (
    BERT,
    EOS,
    NEOX,
    ROBERTA,
    SMOL,
    T5,
    build,
    documents,
    reference,
    snapshot,
    texts,
    tokenizer_named,
    write,
)

from textprep import TextprepError
from textprep.arrays import Ragged
from textprep.config.sections import TokenizerSettings
from textprep.tokenizers import cutting
from textprep.tokenizers import encoder as encoder_module
from textprep.tokenizers.encoder import GuardedEngine
from textprep.tokenizers.huggingface import HuggingFaceTokenizer
from textprep.tokenizers.loading import load_tokenizer
from textprep.tokenizers.rank_file import RANKS

AWKWARD = [
    "a\u088f's and a\ua7ce's",
    "cafe\u0301 \U00011935\U00011930 \u1100\u1161",
    "<|endoftext|> <mask> x <s></s> [SEP]<|im_end|>",
    "   indented\n\n\n        deeper\t\r\n",
    "\0 \x1c\x85\u2028 1234567890",
    "x²  ½  1 a\n\n2's ٣٤ 𝟘",
    "a byte that SmolLM2 lacks: th\x04e",
]


def encode(encoder, documents):
    return [ids.tolist() for ids in encoder.encode([d.encode() for d in documents]).ids.to_arrays()]


def tiktoken_reference():
    from tiktoken_ext import openai_public

    lines = tokenizer_named("cl100k_base").files[RANKS].splitlines()
    ranks = {base64.b64decode(line.split()[0]): int(line.split()[1]) for line in lines}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(openai_public, "load_tiktoken_bpe", lambda *_, **__: ranks)
        return tiktoken.Encoding(**openai_public.cl100k_base())


@pytest.fixture
def cl100k_file(tmp_path):
    return write(tmp_path / "any-name", tokenizer_named("cl100k_base").files[RANKS])


@pytest.mark.parametrize("special", ["text", "parse"])
@pytest.mark.parametrize(
    ("name", "engine"),
    [
        ("gpt2", "gigatoken"),
        (NEOX, "gigatoken"),
        (ROBERTA, "gigatoken"),
        (SMOL, "gigatoken"),
        (BERT, "textprep"),
        (T5, "textprep"),
    ],
)
def test_a_build_has_the_references_ids(name, engine, special, tmp_path, out):
    corpus = texts(30) + AWKWARD
    right = reference(name, special == "parse")
    file = write(tmp_path / "a.jsonl", corpus)
    summary = build(file, out, tokenizer=name, special_tokens=special, pack="none", eos=False)
    start = {BERT: [101], ROBERTA: [0]}.get(name, [])
    assert documents(out) == [start + right(text) for text in corpus]
    assert summary.engine == engine
    assert summary.checked_bytes > 0 and summary.engine_note is None


@pytest.mark.parametrize("special", ["text", "parse"])
@pytest.mark.parametrize("engine", ["auto", "reference"])
def test_a_rank_file_has_tiktokens_ids(cl100k_file, special, engine, tmp_path, out):
    corpus, right = texts(30) + AWKWARD, tiktoken_reference()
    allowed = "all" if special == "parse" else set()
    file = write(tmp_path / "a.jsonl", corpus)
    summary = build(file, out, tokenizer=cl100k_file, special_tokens=special, engine=engine)
    assert summary.engine == {"auto": "gigatoken", "reference": "tiktoken"}[engine]
    assert documents(out) == [
        [*right.encode(text, allowed_special=allowed, disallowed_special=()), right.eot_token]
        for text in corpus
    ]
    assert load_tokenizer(str(out / "tokenizer")).files == tokenizer_named("cl100k_base").files


def test_an_encoding_by_name_is_its_rank_file(monkeypatch):
    monkeypatch.setitem(tiktoken.registry.ENCODINGS, "cl100k_base", tiktoken_reference())
    assert load_tokenizer("cl100k_base").files == tokenizer_named("cl100k_base").files


def test_an_unknown_rank_file_needs_its_pattern(cl100k_file):
    write(cl100k_file, b"".join(cl100k_file.read_bytes().splitlines(keepends=True)[:1000]))
    with pytest.raises(TextprepError, match="--tokenizer-pattern"):
        load_tokenizer(str(cl100k_file))
    assert load_tokenizer(str(cl100k_file), "cl100k").vocab_size == 1000


@pytest.mark.parametrize("name", ["gpt2", "cl100k_base", NEOX, SMOL])
def test_code_points_where_the_engines_differ_go_to_the_reference(name):
    tokenizer = tokenizer_named(name)
    encoder, right = GuardedEngine(tokenizer, TokenizerSettings()), tokenizer.reference(False)
    codes = [*range(0x80, 0xD00), *range(0xA700, 0xA800), *range(0x11900, 0x11E00)]
    codes += [*random.Random(0).sample(range(57344, 212992), 2000), 19968, 40869, 55203]
    trials = [
        f"a{c}'s 12{c}34 {unicodedata.normalize('NFD', c)} e\u0301{c}\u0323".encode()
        for c in map(chr, codes)
    ]
    expected = right(trials)
    assert not np.array_equal(encoder.fast(trials).values, expected.values)
    encoded = encoder.encode(trials)
    assert all(map(np.array_equal, encoded.ids, expected))
    assert not encoder.encode(["naïve привет 日本語 🙂".encode()]).by_reference


@pytest.mark.parametrize("alphabet", ["a ²\u00a0\n𝟘٣", "a12 ²\n"])
def test_digits_are_set_apart_whatever_the_merges(alphabet):
    """The merges come from text without that step, so they reach across what it sets apart."""
    steps, draw = tokenizers.pre_tokenizers, random.Random(0)
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = steps.ByteLevel(add_prefix_space=False)
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=400, initial_alphabet=steps.ByteLevel.alphabet(), show_progress=False
    )
    backend.train_from_iterator(["".join(draw.choices(alphabet, k=5000))], trainer)
    backend.pre_tokenizer = steps.Sequence([steps.Digits(True), backend.pre_tokenizer])
    backend.add_special_tokens(["<a1>"])
    tokenizer = HuggingFaceTokenizer.of(backend, {})
    engine, right = tokenizer.fast_engine(True), tokenizer.reference(True)

    @given(st.lists(st.lists(st.sampled_from([*alphabet, "1", "  ", "'s", "<a1>"])).map("".join)))
    def agrees(given_texts):
        data = [text.encode() for text in given_texts]
        assert all(map(np.array_equal, engine(data), right(data)))

    agrees()
    assert GuardedEngine(tokenizer, TokenizerSettings()).name == "gigatoken"


def test_a_sentencepiece_style_tokenizer(tmp_path):
    backend = tokenizers.Tokenizer(tokenizers.models.BPE(byte_fallback=True, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    special = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256))]
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=600, special_tokens=special)
    backend.train_from_iterator(texts(50), trainer)
    definition = json.loads(backend.to_str())
    definition["added_tokens"] = definition["added_tokens"][:1]
    path = write(tmp_path / "tokenizer.json", json.dumps(definition).encode())
    right, corpus = tokenizers.Tokenizer.from_file(str(path)), texts(20, seed=1) + AWKWARD
    encoder = GuardedEngine(load_tokenizer(str(path)), TokenizerSettings())
    assert encode(encoder, corpus) == [right.encode(text).ids for text in corpus]


@pytest.mark.parametrize("name", ["gpt2", "cl100k_base", NEOX, SMOL, BERT, T5, ROBERTA])
@given(st.lists(st.sampled_from([*"aZ1 .'s\n/日é\t\r\u0301", "。", "\n\n", "  ", "<mask>"])))
def test_safe_cuts_change_no_id(name, fragments):
    tokenizer, text = tokenizer_named(name), "".join(fragments).encode()
    edges = [0, *(cut.end() for cut in tokenizer.safe_cut.finditer(text)), len(text)]
    parts = [text[start:end] for start, end in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    right = tokenizer.reference(True)
    assert right(parts).values.tolist() == right([text]).values.tolist()


@pytest.mark.parametrize("pattern", sorted(cutting.CUTTABLE_PATTERNS))
@given(st.text("aZ1 .'s\n/日。\t\r", max_size=30))
def test_safe_cuts_fall_between_pieces_of_every_listed_pattern(pattern, text):
    import regex

    ends = {
        len(text[: m.end()].encode()) for m in regex.finditer(pattern.replace("$", r"\Z"), text)
    }
    assert {cut.end() for cut in cutting.BEFORE_SPACE_OR_LINE.finditer(text.encode())} <= ends


def test_the_reference_takes_long_documents_in_pieces_or_refuses(tmp_path, out):
    long = "\n".join(texts(400))
    settings = {"engine": "reference", "max_uncut_size": "20kB", "eos": False}
    build(write(tmp_path / "a.jsonl", [long]), out, **settings)
    assert documents(out) == [reference()(long)]
    with pytest.raises(TextprepError, match=r"b.jsonl, line 2: .*max_uncut_size"):
        build(write(tmp_path / "b.jsonl", ["fine", "x" * 30_000]), out, **settings)
    settings |= {"on_error": "skip", "max_rejected": 1, "allow_shrink": True}
    for limit, written in [("20kB", 1), ("40kB", 2)]:
        summary = build(tmp_path / "b.jsonl", out, **settings | {"max_uncut_size": limit})
        assert summary.ledger.documents.written == written


@pytest.mark.parametrize("repeated", ["^", " "])
def test_a_million_repeats_give_the_same_ids_on_both_engines(repeated):
    tokenizer, text = tokenizer_named("cl100k_base"), [repeated * 1_000_000 + "x"]
    fast, right = (
        GuardedEngine(tokenizer, TokenizerSettings(engine=e)) for e in ("auto", "reference")
    )
    assert encode(fast, text) == encode(right, text)


@pytest.mark.parametrize("words", [5, 3000])
@pytest.mark.parametrize("fault", [lambda ids: ids[1:], lambda ids: ids[:-1], lambda ids: ids | 1])
def test_a_wrong_fast_engine_fails_the_run(fault, words, tmp_path, out, monkeypatch, fresh_encoder):
    honest = HuggingFaceTokenizer.fast_engine

    def faulty(self, parse_special):
        engine = honest(self, parse_special)
        return lambda batch: Ragged.of_arrays(
            [
                fault(ids) if text.startswith(b"Document") else ids
                for text, ids in zip(batch, engine(batch).to_arrays(), strict=True)
            ]
        )

    monkeypatch.setattr(HuggingFaceTokenizer, "fast_engine", faulty)
    corpus = texts(20, words=words)
    file = write(tmp_path / "a.jsonl", corpus)
    with pytest.raises(TextprepError, match=r"a.jsonl, line \d+: .*engine='reference'"):
        build(file, out)
    assert not (out / "manifest.json").exists()
    build(file, out, engine="reference")
    assert documents(out) == [[*reference()(text), EOS] for text in corpus]


@pytest.mark.parametrize("name", ["gpt2", T5])
def test_asking_for_the_reference_reuses_nothing_from_the_fast_engine(name, corpus, out):
    build(corpus, out, tokenizer=name)
    before = snapshot(out)
    assert build(corpus, out, tokenizer=name, engine="reference").units_reused == 0
    assert snapshot(out) == before


def test_the_fast_engine_is_renewed_when_memory_grows(monkeypatch):
    monkeypatch.setattr(encoder_module, "MOST_GROWTH_BYTES", -(1 << 40))
    monkeypatch.setattr(encoder_module, "LEAST_TEXT_PER_ENGINE", 10_000)
    encoder, corpus = GuardedEngine(tokenizer_named("gpt2"), TokenizerSettings()), texts(60)
    first = encoder.fast
    assert encode(encoder, corpus) == encode(encoder, corpus) == list(map(reference(), corpus))
    assert encoder.fast is not first


def test_our_own_engine_keeps_its_table_when_other_memory_grows(monkeypatch):
    monkeypatch.setattr(encoder_module, "MOST_GROWTH_BYTES", -(1 << 40))
    monkeypatch.setattr(encoder_module, "LEAST_TEXT_PER_ENGINE", 10_000)
    encoder = GuardedEngine(tokenizer_named("google-bert/bert-base-uncased"), TokenizerSettings())
    first, corpus = encoder.fast, texts(60)
    assert encode(encoder, corpus) == encode(encoder, corpus)
    assert encoder.name == "textprep" and encoder.fast is first


def test_the_saved_tokenizer_is_the_one_that_ran(tmp_path, out):
    from transformers import AutoTokenizer

    text = "In 2024, 1234567 digits   are cut one by one"
    build(write(tmp_path / "a.jsonl", [text]), out, tokenizer=SMOL, eos=False)
    saved = AutoTokenizer.from_pretrained(out / "tokenizer")
    assert [saved(text, add_special_tokens=False).input_ids] == documents(out)
    assert load_tokenizer(str(out / "tokenizer")).files == tokenizer_named(SMOL).files


def test_truncation_and_padding_in_a_tokenizer_file_are_ignored(tmp_path, out):
    backend = tokenizers.Tokenizer.from_buffer(tokenizer_named("gpt2").files["tokenizer.json"])
    backend.enable_truncation(4)
    backend.enable_padding(length=500)
    backend.save(str(tmp_path / "mine.json"))
    corpus = texts(3)
    file = write(tmp_path / "a.jsonl", corpus)
    build(file, out, tokenizer=tmp_path / "mine.json", engine="reference")
    assert documents(out) == [[*reference()(text), EOS] for text in corpus]


def test_a_folder_without_tokenizer_json_is_converted(tmp_path):
    backend = tokenizers.Tokenizer.from_buffer(tokenizer_named("gpt2").files["tokenizer.json"])
    backend.model.save(str(tmp_path))
    write(tmp_path / "tokenizer_config.json", b'{"tokenizer_class": "GPT2Tokenizer"}')
    encoder = GuardedEngine(load_tokenizer(str(tmp_path)), TokenizerSettings())
    assert encode(encoder, texts(3)) == list(map(reference(), texts(3)))


def test_start_and_end_tokens_come_exactly_as_asked(tmp_path, out):
    file, ids = write(tmp_path / "a.jsonl", ["Hi there"]), reference(ROBERTA)("Hi there")
    for bos, eos in [(False, False), (False, True), (True, False), (True, True)]:
        build(file, out, tokenizer=ROBERTA, bos=bos, eos=eos)
        assert documents(out) == [[0] * bos + ids + [2] * eos]


def test_a_tokenizer_without_an_end_token_asks_for_one(corpus, out):
    with pytest.raises(TextprepError, match=r"eos_token.*\[SEP\]"):
        build(corpus, out, tokenizer=BERT)
    build(corpus, out, tokenizer=BERT, eos_token="[SEP]")
    assert {ids[-1] for ids in documents(out)} == {102}
