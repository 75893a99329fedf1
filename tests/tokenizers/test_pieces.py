"""textprep's own engine, without its guards, against the reference."""

import json
import random
import sys
import unicodedata
from functools import cache

import numpy as np
import pytest
import tokenizers
from hypothesis import given
from hypothesis import strategies as st
from support import BERT, T5, build, documents, texts, tokenizer_named, write
from tokenizers import AddedToken, Regex, models, normalizers, pre_tokenizers

from textprep import TextprepError
from textprep.config.sections import TokenizerSettings
from textprep.tokenizers.encoder import GuardedEngine
from textprep.tokenizers.huggingface import HuggingFaceTokenizer
from textprep.tokenizers.pieces import engine
from textprep.tokenizers.pieces import engine as table

# White space of many kinds; marks; what joins, vanishes or grows; added tokens and their halves.
FRAGMENTS = [
    *" " * 6,
    *"aab.-=1#Zé▁\n\t\r\0\x1c\x85\xa0\u200b\u200d\u3000\ufffd",
    *"\u0301\u0323\u0345\u0600\u0e01\u0e33\u1100\u1161\u11a8\u302e\u3131\u314f\uff76\uff9e´²ﬁİΣ日가🙂",
    *(
        "\r\n",
        "the",
        "ing",
        "##",
        "<unk>",
        "[UNK]",
        "</s>",
        "<m>",
        "<",
        "m>",
        "new",
        "NEW",
        "x" * 60,
    ),
]
TEXTS = st.lists(st.lists(st.sampled_from(FRAGMENTS), max_size=14).map("".join), max_size=12)
JOIN_SPACES = normalizers.Replace(Regex(" {2,}"), " ")
METASPACE = pre_tokenizers.Metaspace()


def unigram(**options):
    """Many spellings tie, and others differ only in how their sums are rounded."""
    rng = random.Random(0)
    some = ["".join(rng.choices("aab▁.1 é", k=rng.randint(1, 4))) for _ in range(150)]
    tokens = ["<unk>", "▁", "日本", "▁the", *some, *(f"<0x{byte:02X}>" for byte in range(200))]
    return models.Unigram([(token, -0.1 * rng.randint(1, 4)) for token in tokens], 0, **options)


def wordpiece(prefix="##"):
    stems = ["a", "b", "ab", "e", "é", "the", "ing", ".", "-", "..", "#", "##", "1", "日", "σ", "x"]
    tokens = dict.fromkeys(["[UNK]", *stems, *(prefix + stem for stem in stems[1:])])
    vocab = {token: number for number, token in enumerate(tokens)}
    return models.WordPiece(vocab, unk_token="[UNK]", continuing_subword_prefix=prefix)


def bpe():
    vocab = {token: number for number, token in enumerate(["<unk>", *"▁ab.1", "▁a", "ab", "aa"])}
    return models.BPE(vocab, [("▁", "a"), ("a", "b"), ("a", "a")], unk_token="<unk>")


def of_t5():
    return tokenizer_named(T5).new_backend().normalizer


def sequence(*steps):
    return normalizers.Sequence(list(steps))


# Each gives a model, a normalizer and a pre-tokenizer.
IN_KERNELS = {
    "cased": lambda: (
        wordpiece(),
        normalizers.BertNormalizer(lowercase=False),
        pre_tokenizers.BertPreTokenizer(),
    ),
    "tutorial": lambda: (
        wordpiece("@"),
        sequence(normalizers.NFD(), normalizers.Lowercase(), normalizers.StripAccents()),
        pre_tokenizers.Whitespace(),
    ),
    "no prefix": lambda: (wordpiece(""), None, pre_tokenizers.WhitespaceSplit()),
    "bare metaspace": lambda: (unigram(), None, METASPACE),
    "spaces kept": lambda: (unigram(), of_t5(), METASPACE),
    "flan-t5": lambda: (unigram(), sequence(of_t5(), JOIN_SPACES), METASPACE),
    "stripped": lambda: (
        unigram(),
        sequence(of_t5(), normalizers.Strip(left=False), normalizers.Replace(Regex(" {2,}"), "▁")),
        METASPACE,
    ),
    "bytes": lambda: (
        unigram(byte_fallback=True),
        sequence(normalizers.Nmt(), normalizers.NFKC(), JOIN_SPACES),
        METASPACE,
    ),
}
TABLE_ONLY = {
    "bpe": lambda: (bpe(), normalizers.NFKC(), METASPACE),
    "first": lambda: (unigram(), normalizers.NFC(), pre_tokenizers.Metaspace("▁", "first")),
    "digits": lambda: (
        unigram(),
        None,
        pre_tokenizers.Sequence([pre_tokenizers.Digits(), METASPACE]),
    ),
}
UNCUTTABLE = {
    "whole text": lambda: (unigram(), None, pre_tokenizers.Metaspace(split=False)),
    "phrases": lambda: (unigram(), normalizers.Replace("a b", "c"), METASPACE),
    "both ends": lambda: (unigram(), normalizers.Strip(), METASPACE),
}


def made(model, normalizer, pre_tokenizer, *more_tokens):
    backend = tokenizers.Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.add_special_tokens(["</s>", AddedToken("<m>", lstrip=True)])
    backend.add_tokens([AddedToken("new", normalized=True), AddedToken("m>", single_word=True)])
    backend.add_tokens(list(more_tokens))
    return HuggingFaceTokenizer.of(backend, {})


@cache
def engines(name, parse_special):
    make = (IN_KERNELS | TABLE_ONLY).get(name)
    tokenizer = made(*make()) if make else tokenizer_named(name)
    fast = tokenizer.fast_engine(parse_special)
    assert (fast.bytes_per_second == engine.KERNEL_RATE) == (name not in TABLE_ONLY)
    return fast, tokenizer.reference(parse_special)


def assert_same_ids(fast, reference, strings):
    encoded = [text.encode() for text in strings]
    for text, ours, theirs in zip(
        strings, fast(encoded).to_arrays(), reference(encoded).to_arrays(), strict=True
    ):
        assert ours.tolist() == theirs.tolist(), ascii(text)


@pytest.mark.parametrize("name", [BERT, T5, *IN_KERNELS, *TABLE_ONLY])
@given(TEXTS, st.booleans())
def test_the_ids_are_the_references(name, strings, parse_special):
    assert_same_ids(*engines(name, parse_special), strings)


@pytest.mark.parametrize("name", [BERT, T5, *IN_KERNELS, *TABLE_ONLY])
def test_many_fragments_side_by_side(name):
    rng = random.Random(0)
    strings = ["".join(rng.choices(FRAGMENTS, k=rng.randint(1, 9))) for _ in range(3000)]
    for parse_special in (False, True):
        assert_same_ids(*engines(name, parse_special), strings)


@pytest.mark.parametrize("name", [BERT, T5, "flan-t5"])
def test_characters_of_every_kind(name):
    """The `exact_tokenizers` benchmark takes all of them."""
    assigned = [c for c in map(chr, range(sys.maxunicode)) if unicodedata.category(c)[0] != "C"]
    sample = [*map(chr, range(0x700)), *random.Random(0).sample(assigned, 1500), "\U000e0041"]
    assert_same_ids(*engines(name, False), [f"{c} a{c}b ²{c} {c}{c}\u0301 é" for c in sample])


@pytest.mark.parametrize("name", UNCUTTABLE)
def test_a_tokenizer_that_cannot_be_cut_runs_on_the_reference(name):
    encoder = GuardedEngine(made(*UNCUTTABLE[name]()), TokenizerSettings())
    assert encoder.name == "tokenizers" and "no place is known" in encoder.why_not_fast


@pytest.mark.parametrize(
    "token", ["a b", AddedToken("<x>", rstrip=True), AddedToken(" x", single_word=True)]
)
def test_so_does_one_with_a_token_that_reaches_over_a_space(token):
    assert (
        GuardedEngine(made(*IN_KERNELS["cased"](), token), TokenizerSettings()).name == "tokenizers"
    )


@pytest.mark.parametrize(
    ("name", "token", "can_cut"),
    [(T5, "New▁York", False), (BERT, "New\tYork", False), (BERT, "A股", True)],
)
def test_a_token_may_get_its_space_from_the_normalizer(name, token, can_cut):
    backend = tokenizer_named(name).new_backend()
    backend.add_tokens([token])
    encoder = GuardedEngine(HuggingFaceTokenizer.of(backend, {}), TokenizerSettings())
    assert (encoder.name == "textprep") == can_cut
    text = "in New York, A股 or A 股"
    expected = backend.encode(text, add_special_tokens=False).ids
    assert encoder.encode([text.encode()]).ids.values.tolist() == expected
    assert backend.token_to_id(token) in expected


@pytest.mark.parametrize(
    "model",
    [
        models.Unigram([("a", -1.0)]),
        models.WordPiece({"a": 0}, unk_token="</s>"),
        models.WordLevel({"a": 0}, unk_token="?"),
        models.BPE({"a": 0}, [], unk_token="?"),
    ],
)
def test_a_vocabulary_without_its_unknown_token_encodes_what_it_knows(model):
    encoder = GuardedEngine(made(model, None, pre_tokenizers.Whitespace()), TokenizerSettings())
    assert encoder.encode([b"a a"]).ids.values.tolist() == [0, 0]


def test_unknown_characters_that_outscore_a_token_still_become_it():
    model = models.Unigram([("<unk>", 30.0), ("▁", 30.0), ("日本", 30.0)], 0)
    tokenizer = made(model, None, METASPACE)
    assert_same_ids(tokenizer.fast_engine(False), tokenizer.reference(False), ["日本"])


def test_text_that_a_vocabulary_cannot_mark_as_unknown_is_named(tmp_path, out):
    tokenizer = made(models.Unigram([("▁", -1.0), ("a", -1.0)], None), None, METASPACE)
    path = write(tmp_path / "tokenizer.json", tokenizer.files["tokenizer.json"])
    with pytest.raises(TextprepError, match=r"a.jsonl, line 2: the tokenizer cannot encode it"):
        build(write(tmp_path / "a.jsonl", ["a a", "a b"]), out, tokenizer=path, eos_token="</s>")


def test_a_full_table_is_emptied(monkeypatch):
    monkeypatch.setattr(table, "MOST_PIECES", 64)
    monkeypatch.setattr(engine, "BYTES_AT_ONCE", 100)
    tokenizer = tokenizer_named(BERT)
    fast = tokenizer.fast_engine(False)
    strings = [" ".join(map(str, range(start, start + 300))) for start in (0, 200, 0)]
    assert_same_ids(fast, tokenizer.reference(False), [*strings, "", *texts(9)])
    assert fast._table.count < 64


def test_a_piece_too_long_for_the_engine_meets_the_references_limit(tmp_path, out, monkeypatch):
    monkeypatch.setattr(engine, "LONGEST_PIECE", 1000)
    corpus = ["a short one", f"start {'ab' * 2000} end", "last"]
    file, settings = write(tmp_path / "a.jsonl", corpus), {"tokenizer": T5, "eos": False}
    assert build(file, out, **settings).reference_documents == 1
    expected = tokenizer_named(T5).reference(False)([text.encode() for text in corpus])
    assert documents(out) == [ids.tolist() for ids in expected.to_arrays()]
    with pytest.raises(TextprepError, match=r"a.jsonl, line 2: .*max_uncut_size"):
        build(file, out, max_uncut_size=2000, **settings)


def test_scores_are_those_that_the_reference_holds():
    """Its JSON parser rounds some numbers the other way, which decides these ties."""
    rng = np.random.default_rng(0)
    letters = [chr(code) for code in range(0x4E00, 0x4E00 + 600)]
    scores = (-rng.random(len(letters)) * 10).tolist()
    vocab = [["<unk>", 0.0], ["▁", 0.0], *map(list, zip(letters, scores, strict=True))]
    pairs = [letters[n] + letters[n + 1] for n in range(0, len(letters), 2)]
    vocab += [[pair, scores[2 * n] + scores[2 * n + 1]] for n, pair in enumerate(pairs)]
    files = made(unigram(), None, METASPACE).files
    definition = json.loads(files["tokenizer.json"]) | {"added_tokens": []}
    definition["model"]["vocab"] = vocab
    tokenizer = HuggingFaceTokenizer(files | {"tokenizer.json": json.dumps(definition).encode()})
    assert_same_ids(tokenizer.fast_engine(False), tokenizer.reference(False), pairs)
