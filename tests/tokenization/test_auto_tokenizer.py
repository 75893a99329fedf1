"""The warning about AutoTokenizer's ids, held to the real AutoTokenizer."""

import shutil
import subprocess
import sys
from functools import cache

import pytest
import tokenizers
from support import BERT, NEOX, ROBERTA, SMOL, T5, build, texts, tokenizer_named
from support.tokenizer_files import folder_of, hub_file
from tokenizers import models, normalizers, pre_tokenizers, trainers

from textprep import TextprepError
from textprep.tokenization import patterns
from textprep.tokenization.auto_tokenizer import CLASSES, MODEL_TYPES, TRIAL_TEXTS
from textprep.tokenization.loading import load_tokenizer

PROBES = [*TRIAL_TEXTS, *texts(5)]


def bytes_after(*steps, use_regex=True, add_prefix_space=False):
    last = pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)
    return pre_tokenizers.Sequence([*steps, last])


def split_by(pattern):
    return bytes_after(pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"), use_regex=False)


def metaspace(scheme):
    return pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)


LLAMA2 = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
BERTS = pre_tokenizers.BertPreTokenizer()
# A model, a normalizer and a pre-tokenizer.
FILES = {
    "gpt2": ("bytes", None, bytes_after()),
    "prefixed": ("bytes", None, bytes_after(add_prefix_space=True)),
    "digits": ("bytes", None, bytes_after(pre_tokenizers.Digits(individual_digits=True))),
    "neox": ("bytes", normalizers.NFC(), bytes_after()),
    "qwen2": ("bytes", normalizers.NFC(), split_by(patterns.QWEN2)),
    "llama3": ("bytes", normalizers.NFC(), split_by(patterns.LLAMA3)),
    "llama2": ("fallback", LLAMA2, None),
    "metaspace": ("fallback", None, metaspace("first")),
    "unprefixed": ("fallback", None, metaspace("never")),
    "uncased": ("pieces", normalizers.BertNormalizer(), BERTS),
    "cased": ("pieces", normalizers.BertNormalizer(lowercase=False), BERTS),
}
# For each class, a file with its own rules and a file with others.
SAME_AND_OTHER = {
    "GPT2Tokenizer": ("gpt2", "digits"),
    "RobertaTokenizer": ("gpt2", "prefixed"),
    "GPTNeoXTokenizer": ("neox", "gpt2"),
    "Qwen2Tokenizer": ("qwen2", "llama3"),
    "LlamaTokenizer": ("metaspace", "llama2"),
    "BertTokenizer": ("uncased", "cased"),
}


@cache
def definition(name):
    """A small tokenizer.json, whose vocabulary is trained under its own rules."""
    kind, normalizer, pre_tokenizer = FILES[name]
    options = {"vocab_size": 700, "show_progress": False}
    if kind == "pieces":
        model = models.WordPiece(unk_token="[UNK]")
        trainer = trainers.WordPieceTrainer(special_tokens=["[UNK]", "[CLS]", "[SEP]"], **options)
    else:
        model = models.BPE(byte_fallback=kind == "fallback")
        alphabet = pre_tokenizers.ByteLevel.alphabet() if kind == "bytes" else []
        trainer = trainers.BpeTrainer(initial_alphabet=alphabet, **options)
    backend = tokenizers.Tokenizer(model)
    backend.normalizer, backend.pre_tokenizer = normalizer, pre_tokenizer
    backend.train_from_iterator([*TRIAL_TEXTS * 50, *texts(5)], trainer)
    return backend.to_str().encode()


def model_folder(folder, file, config, model_type=None):
    files = {"tokenizer.json": definition(file), "tokenizer_config.json": config}
    if model_type:
        files["config.json"] = {"model_type": model_type}
    return folder_of(folder, files)


def ids_differ(folder):
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(folder).backend_tokenizer
    ours = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    return any(
        theirs.encode(text, add_special_tokens=False).ids
        != ours.encode(text, add_special_tokens=False).ids
        for text in PROBES
    )


def assert_warns_if_ids_differ(folder, expected):
    assert ids_differ(folder) == expected
    assert len(load_tokenizer(str(folder)).warnings) == expected


@pytest.mark.parametrize("model_type", [None, "llama"])
@pytest.mark.parametrize("name", CLASSES)
def test_a_named_class(name, model_type, tmp_path):
    same, other = SAME_AND_OTHER[name]
    for config in ({"tokenizer_class": name}, {"tokenizer_class": f"{name}Fast"}):
        assert_warns_if_ids_differ(model_folder(tmp_path, same, config, model_type), False)
        assert_warns_if_ids_differ(model_folder(tmp_path, other, config, model_type), True)


@pytest.mark.parametrize(("model_type", "name"), MODEL_TYPES.items())
def test_a_model_types_own_class(model_type, name, tmp_path):
    same, other = SAME_AND_OTHER[name]
    for config in ({}, {"tokenizer_class": name}):
        assert_warns_if_ids_differ(model_folder(tmp_path, same, config, model_type), False)
        assert_warns_if_ids_differ(model_folder(tmp_path, other, config, model_type), True)


@pytest.mark.parametrize(
    ("name", "settings", "same", "other"),
    [
        ("GPT2Tokenizer", {"add_prefix_space": True}, "prefixed", "gpt2"),
        ("LlamaTokenizer", {"add_prefix_space": False}, "unprefixed", "metaspace"),
        ("LlamaTokenizer", {"legacy": True}, "metaspace", "llama2"),
        ("BertTokenizer", {"do_lower_case": False}, "cased", "uncased"),
    ],
)
def test_the_configs_settings_count(name, settings, same, other, tmp_path):
    config = {"tokenizer_class": name} | settings
    assert_warns_if_ids_differ(model_folder(tmp_path, same, config), False)
    assert_warns_if_ids_differ(model_folder(tmp_path, other, config), True)


@pytest.mark.parametrize(
    ("file", "name", "model_type"),
    [
        ("digits", "GPT2Tokenizer", "granite"),
        ("digits", "PreTrainedTokenizerFast", "gpt2"),
        ("llama2", "LlamaTokenizer", "mistral"),
        ("llama3", "LlamaTokenizer", "llama"),
    ],
)
def test_a_file_that_is_loaded_as_written_has_no_warning(file, name, model_type, tmp_path):
    folder = model_folder(tmp_path, file, {"tokenizer_class": name}, model_type)
    assert_warns_if_ids_differ(folder, False)


def test_added_tokens_can_hide_a_difference(tmp_path):
    """This file and the class differ only in how they treat a combining accent."""
    backend = tokenizers.Tokenizer.from_buffer(definition("gpt2"))
    backend.add_tokens([tokenizers.AddedToken("e\u0301", normalized=False)])
    folder = model_folder(tmp_path, "gpt2", {"tokenizer_class": "GPTNeoXTokenizer"})
    backend.save(str(folder / "tokenizer.json"))
    assert_warns_if_ids_differ(folder, False)


def test_a_model_that_fails_on_a_trial_text_still_loads(tmp_path):
    backend = tokenizers.Tokenizer(models.WordPiece({"a": 0}, unk_token="[ABSENT]"))
    files = {"tokenizer.json": backend.to_str().encode(), "config.json": {"model_type": "bert"}}
    assert load_tokenizer(str(folder_of(tmp_path, files))).warnings == []


@pytest.mark.parametrize(
    "model_config", [b"{broken", {"model_type": []}, {"auto_map": {"AutoConfig": "own.Config"}}]
)
def test_doubt_about_the_class_gives_no_warning(model_config, tmp_path):
    roles = dict.fromkeys(["eos_token", "bos_token", "pad_token"], "a")
    folder = model_folder(tmp_path, "digits", {"tokenizer_class": "GPT2Tokenizer"} | roles)
    assert load_tokenizer(str(folder)).warnings
    folder_of(folder, {"config.json": model_config})
    assert load_tokenizer(str(folder)).warnings == []


@pytest.mark.parametrize("name", ["openai-community/gpt2", NEOX, SMOL, BERT, T5, ROBERTA])
def test_of_the_published_tokenizers_only_smollm2_warns(name, tmp_path):
    warnings = tokenizer_named(name).warnings
    files = ["tokenizer.json", "tokenizer_config.json", "config.json"]
    folder = folder_of(tmp_path, {file: hub_file(name, file) for file in files})
    assert ids_differ(folder) == bool(warnings) == (name == SMOL)


def test_a_repository_whose_model_config_is_out_of_reach_has_no_warning(tmp_path, monkeypatch):
    from huggingface_hub import constants

    commit = "a" * 40
    roles = dict.fromkeys(["eos_token", "bos_token", "pad_token"], "a")
    config = {"tokenizer_class": "GPT2Tokenizer"} | roles
    cached = {"tokenizer.json": definition("digits"), "tokenizer_config.json": config}
    listing = "\n".join([*cached, "config.json"]).encode()
    folder_of(tmp_path / "models--org--model/snapshots" / commit, cached)
    folder_of(tmp_path / "textprep/models--org--model", {commit: listing})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load_tokenizer(f"org/model@{commit}").warnings == []


def test_a_build_warns_and_its_saved_tokenizer_is_the_fix(corpus, out, tmp_path):
    tokenizer_named(SMOL)
    with pytest.raises(TextprepError, match="AutoTokenizer"):
        build(corpus / "0.jsonl", out, tokenizer=SMOL, strict=True)
    (warning,) = build(corpus / "0.jsonl", out, tokenizer=SMOL).warnings
    assert f"{SMOL} as a GPT2Tokenizer" in warning and "such as 'a  1'" in warning

    assert not ids_differ(out / "tokenizer")
    copied = shutil.copytree(out / "tokenizer", tmp_path / "copy")
    summary = build(corpus / "0.jsonl", out, tokenizer=copied, strict=True)
    assert summary.units_tokenized == summary.shards_written == 0


def test_the_warning_needs_no_transformers(tmp_path):
    folder = model_folder(tmp_path, "digits", {"tokenizer_class": "GPT2Tokenizer"})
    program = """
import sys
from textprep.tokenization.loading import load_tokenizer

print(len(load_tokenizer(sys.argv[1]).warnings), "transformers" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", program, folder]) == b"1 False\n"
