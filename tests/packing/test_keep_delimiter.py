import json

import pytest
from support import EOS, build, manifest, pieces, reference, shards, small_tokenizer, texts, write

import textprep
from textprep import TextprepError

SPLIT = {"pack": "best-fit", "seq_len": 32}


@pytest.mark.parametrize(("delimiter", "ids"), [(None, [198, 198]), ("262", [262])])
def test_no_token_is_lost(delimiter, ids, tmp_path, out):
    documents = texts(60)
    corpus = write(tmp_path / "a.jsonl", documents)
    discarding = build(corpus, out, delimiter=delimiter, keep_delimiter=False, **SPLIT).ledger
    assert discarding.tokens.dropped["delimiter"] == discarding.delimiter_cuts * len(ids) > 0
    assert "keep_delimiter" not in manifest(out)["settings"]

    summary = build(corpus, out, delimiter=delimiter, **SPLIT)
    assert (summary.units_tokenized, summary.shards_reused) == (0, 0)
    assert summary.ledger.tokens.dropped == {}
    assert manifest(out)["settings"]["keep_delimiter"] is True
    textprep.verify(out)

    expected = [[*reference()(text), EOS] for text in documents]
    read = {found.record: found.ids.tolist() for found in textprep.open_dataset(out).documents}
    assert read == dict(enumerate(expected, 1))
    after_delimiter = 0
    for piece in pieces(out):
        whole, offset = expected[piece["record"] - 1], piece["offset"]
        assert piece["ids"] == whole[offset : offset + piece["length"]]
        after_delimiter += whole[:offset][-len(ids) :] == ids
    assert after_delimiter == summary.ledger.delimiter_cuts > 0


def test_a_document_of_only_delimiters_stays(tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", [" the" * 3, "other"])
    settings = {"pack": "pad", "seq_len": 1, "eos": False, "delimiter": "262"}
    assert build(corpus, out, **settings).ledger.documents.written == 2
    assert [piece["ids"] for piece in pieces(out)][:3] == [[262]] * 3


def test_where_no_cut_discards_anything_the_shards_stay(corpus, tmp_path, out):
    settings = SPLIT | {"delimiter": "", "tokenizer": small_tokenizer(tmp_path / "tokenizer")}
    build(corpus, out, eos=False, pad_id=0, keep_delimiter=False, **settings)
    before = shards(out)
    summary = build(corpus, out, eos=False, pad_id=0, **settings)
    assert shards(out) == before and summary.shards_written == 0


def test_an_append_needs_the_same_choice(corpus, out):
    build(corpus, out, **SPLIT)
    write(corpus / "new.jsonl", texts(20, seed=9))
    with pytest.raises(TextprepError, match="keep_delimiter from true to unset"):
        build(corpus, out, append=True, keep_delimiter=False, **SPLIT)
    ledger = build(corpus, out, append=True, **SPLIT).ledger
    assert ledger.tokens.written == ledger.tokens.encoded + 220


@pytest.mark.parametrize("settings", [{}, {"pack": "pad", "overflow": "chop"}])
def test_it_changes_no_manifest_where_nothing_is_split(settings, corpus, out):
    versions = {
        build(corpus, out, **settings, **keep).version for keep in ({}, {"keep_delimiter": False})
    }
    assert len(versions) == 1


def test_it_holds_for_the_texts_beside_truncated_conversations(corpus, tmp_path, out):
    messages = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
    chats = write(tmp_path / "chats.jsonl", json.dumps({"messages": messages}).encode())
    sources = [
        {"name": "texts", "inputs": corpus, "epochs": 1},
        {"name": "chats", "inputs": chats, "chat": True, "epochs": 1},
    ]
    template = b"{% for m in messages %}{{ m.content }}{{ eos_token }}{% endfor %}"
    chat = {"chat_template": write(tmp_path / "t.jinja", template), "loss": "all"}
    settings = {"sources": sources, "overflow": "truncate"}
    ledger = build(None, out, **settings, **chat, **SPLIT).ledger
    assert ledger.delimiter_cuts and ledger.tokens.dropped == {}
