"""The saved tokenizer tells a trainer which tokens pad, mask and end the rows."""

import pytest
from support import BERT, ROBERTA, build, manifest, tokenizer_named
from support.tokenizer_files import folder_of, hub_file
from transformers import AutoTokenizer, DataCollatorForLanguageModeling

import textprep


def saved(out):
    return AutoTokenizer.from_pretrained(out / "tokenizer")


@pytest.mark.parametrize(
    ("settings", "pad", "mask"),
    [
        ({"preset": "openwebtext", "mode": "split"}, "[PAD]", "[MASK]"),
        ({"add_token": ["<mask>"], "pack": "pad"}, "<|endoftext|>", "<mask>"),
        (
            {"tokenizer": BERT, "bos": True, "bos_token": "[CLS]", "eos_token": "[SEP]"},
            "[PAD]",
            "[MASK]",
        ),
        ({"tokenizer": ROBERTA, "pack": "pad"}, "<pad>", "<mask>"),
    ],
)
def test_a_masked_lm_collator_takes_the_rows(settings, pad, mask, corpus, out):
    tokenizer_named(settings.get("tokenizer", "openai-community/gpt2"))
    build(corpus / "0.jsonl", out, seq_len=64, **settings)
    tokenizer = saved(out)
    assert (tokenizer.pad_token, tokenizer.mask_token) == (pad, mask)
    assert tokenizer.pad_token_id == manifest(out)["layout"]["pad_id"]
    assert len(tokenizer) == manifest(out)["tokenizer"]["vocab_size"]

    row = [*tokenizer("a mill by the river").input_ids, tokenizer.pad_token_id]
    collator = DataCollatorForLanguageModeling(
        tokenizer, mlm_probability=1, mask_replace_prob=1, random_replace_prob=0
    )
    masked = collator([{"input_ids": row}])["input_ids"][0].tolist()
    assert masked == [i if i in tokenizer.all_special_ids else tokenizer.mask_token_id for i in row]


def test_named_tokens_are_saved_and_change_no_fingerprint(corpus, out):
    added = {"add_token": ["<a>", "<z>", "<p>"]}
    build(corpus / "0.jsonl", out, **added)
    before = manifest(out)["tokenizer"]["fingerprint"]
    build(
        corpus / "0.jsonl", out, **added, bos=True, bos_token="<a>", eos_token="<z>", pad_id=50259
    )
    tokenizer = saved(out)
    assert (tokenizer.bos_token, tokenizer.eos_token, tokenizer.pad_token) == ("<a>", "<z>", "<p>")
    assert manifest(out)["tokenizer"]["fingerprint"] == before
    build(corpus / "1.jsonl", out, **added, append=True)
    assert saved(out).special_tokens_map == tokenizer.special_tokens_map


def test_an_ordinary_end_token_is_not_made_special(corpus, out):
    build(corpus / "0.jsonl", out, eos_token=".")
    assert saved(out)("a...").input_ids == [64, 986]


def test_an_append_goes_on_without_a_token_that_the_dataset_never_had(corpus, tmp_path, out):
    definition = {"tokenizer.json": hub_file("openai-community/gpt2", "tokenizer.json")}
    folder = folder_of(tmp_path / "m", definition)
    build(corpus / "0.jsonl", out, tokenizer=folder)
    folder_of(folder, {"tokenizer_config.json": {"additional_special_tokens": ["<new>"]}})
    assert build(corpus / "1.jsonl", out, tokenizer=folder, append=True).appended
    assert manifest(out)["tokenizer"]["vocab_size"] == 50257
    with pytest.raises(textprep.TextprepError, match="tokenizer"):
        build(corpus / "2.jsonl", out, tokenizer=ROBERTA, append=True)
