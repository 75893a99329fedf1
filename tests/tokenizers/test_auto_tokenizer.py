"""Special tokens, their ids and the start token, held to the real AutoTokenizer."""

import io
import subprocess
import sys
from functools import cache

import pytest
import sentencepiece
import tokenizers
from support import BERT, NEOX, ROBERTA, SMOL, T5, texts, tokenizer_named
from support.tokenizer_files import folder_of, hub_file, token
from tokenizers import models, pre_tokenizers, processors, trainers

from textprep import TextprepError
from textprep.tokenizers.loading import load_tokenizer

GPT2 = "openai-community/gpt2"
CONFIG, MAP = "tokenizer_config.json", "special_tokens_map.json"
NEUTRAL = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
LLAMA = {"tokenizer_class": "LlamaTokenizer", "bos_token": "<s>", "eos_token": "</s>"}
NEXT_ID = 300
TEXT = "the<new>of<s><end></s><plain>"


@cache
def definition(template=None):
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Digits(individual_digits=True), pre_tokenizers.ByteLevel(False)]
    )
    trainer = trainers.BpeTrainer(
        vocab_size=NEXT_ID - 1,
        special_tokens=["<s>", "</s>", "<end>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts(20), trainer)
    backend.add_tokens(["<plain>"])
    assert backend.get_vocab_size() == NEXT_ID
    if template:
        starts = [("<s>", 0), ("<end>", 2)]
        steps = [processors.ByteLevel(), processors.TemplateProcessing(template, None, starts)]
        backend.post_processor = processors.Sequence(steps)
    return {"tokenizer.json": backend.to_str().encode()}


@cache
def pieces(size=400):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts(20)),
        model_writer=model,
        model_type="bpe",
        vocab_size=size,
        byte_fallback=True,
        control_symbols=["<end>", *(f"<unused{n}>" for n in range(size - 400))],
        minloglevel=2,
    )
    return {"tokenizer.model": model.getvalue()}


def auto_tokenizer(folder):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)


def start_of(theirs):
    first = theirs("the").input_ids[0]
    return theirs.convert_ids_to_tokens(first) if first in theirs.added_tokens_decoder else None


def saved_and_loaded(tokenizer, folder):
    return load_tokenizer(str(folder_of(folder, tokenizer.files)))


DISAGREEMENTS = {
    "additional": {CONFIG: NEUTRAL | {"additional_special_tokens": ["<new>", "<plain>"]}},
    "extra": {CONFIG: NEUTRAL | {"extra_special_tokens": {"image_token": "<new>"}}},
    "role": {CONFIG: NEUTRAL | {"pad_token": "<new>"}},
    "additional in the map": {CONFIG: NEUTRAL, MAP: {"additional_special_tokens": ["<new>"]}},
    "end in the map": {CONFIG: NEUTRAL, MAP: {"eos_token": token("<end>")}},
    "new end in the map": {CONFIG: NEUTRAL, MAP: {"eos_token": "<new>"}},
    "map passed over": {
        CONFIG: NEUTRAL | {"added_tokens_decoder": {}},
        MAP: {"eos_token": "<end>"},
    },
}


@pytest.mark.parametrize("vocabulary", [definition, pieces])
@pytest.mark.parametrize("case", DISAGREEMENTS)
def test_files_that_disagree_give_autotokenizers_special_tokens(case, vocabulary, tmp_path):
    folder = folder_of(tmp_path / "m", vocabulary() | DISAGREEMENTS[case])
    ours, theirs = load_tokenizer(str(folder)), auto_tokenizer(folder)
    right = dict(zip(theirs.all_special_tokens, theirs.all_special_ids, strict=True))
    assert right.items() <= ours.special_tokens.items()
    assert (ours.roles["eos"], ours.roles.get("pad")) == (theirs.eos_token_id, theirs.pad_token_id)
    assert ours.vocab_size == len(theirs)
    again = saved_and_loaded(ours, tmp_path / "saved")
    assert (again.fingerprint, again.roles) == (ours.fingerprint, ours.roles)


@pytest.mark.parametrize(
    "files",
    [
        {CONFIG: NEUTRAL | {"added_tokens_decoder": {NEXT_ID: token("<new>")}}},
        {CONFIG: NEUTRAL, "added_tokens.json": {"<new>": NEXT_ID}},
    ],
)
def test_a_token_that_only_a_config_numbers(files, tmp_path):
    folder = folder_of(tmp_path, definition() | files)
    ids = load_tokenizer(str(folder)).reference(True)([TEXT.encode()]).values.tolist()
    assert ids == auto_tokenizer(folder)(TEXT).input_ids and NEXT_ID in ids


def test_a_token_that_only_the_config_calls_special(tmp_path):
    config = NEUTRAL | {"added_tokens_decoder": {NEXT_ID - 1: token("<plain>")}}
    folder = folder_of(tmp_path, definition() | {CONFIG: config})
    ids = load_tokenizer(str(folder)).reference(False)([TEXT.encode()]).values.tolist()
    assert ids == auto_tokenizer(folder)(TEXT, split_special_tokens=True).input_ids
    assert NEXT_ID - 1 not in ids


def test_the_file_still_decides_how_text_is_cut(tmp_path):
    config = {"tokenizer_class": "GPT2Tokenizer", "additional_special_tokens": ["<new>"]}
    folder = folder_of(tmp_path, definition() | {CONFIG: config})
    ours, theirs = load_tokenizer(str(folder)), auto_tokenizer(folder)
    as_written = tokenizers.Tokenizer.from_buffer(definition()["tokenizer.json"])
    ids = ours.reference(False)([b"of the"]).values.tolist()
    assert ids == as_written.encode("of the").ids
    assert ours.new_backend().pre_tokenizer.pre_tokenize_str("12")[0][0] == "1"
    assert ours.special_tokens["<new>"] == theirs.convert_tokens_to_ids("<new>")


def test_a_class_of_the_models_own_is_not_run(tmp_path):
    config = NEUTRAL | {"auto_map": {"AutoTokenizer": ["code.A", "code.A"]}, "pad_token": "<new>"}
    code = f"open({str(tmp_path / 'ran')!r}, 'w')".encode()
    files = definition() | {CONFIG: config | {"tokenizer_class": "A"}, "code.py": code}
    assert load_tokenizer(str(folder_of(tmp_path / "m", files))).roles["pad"] == NEXT_ID
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("vocabulary", "config", "start"),
    [
        (lambda: definition("<s> $A"), NEUTRAL, "<s>"),
        (lambda: definition("<s> $A"), LLAMA | {"add_bos_token": False}, "<s>"),
        (lambda: definition("$A <end>"), LLAMA | {"add_bos_token": True}, None),
        (definition, NEUTRAL, None),
        (definition, {"tokenizer_class": "RobertaTokenizer"}, "<s>"),
        (pieces, LLAMA | {"add_bos_token": True}, "<s>"),
        (pieces, LLAMA | {"add_bos_token": False}, None),
        (pieces, LLAMA, None),
        (pieces, LLAMA | {"tokenizer_class": "CodeLlamaTokenizer"}, "<s>"),
    ],
)
def test_the_start_token_is_autotokenizers_and_lasts(vocabulary, config, start, tmp_path):
    folder = folder_of(tmp_path / "m", vocabulary() | {CONFIG: config})
    ours = load_tokenizer(str(folder))
    assert ours.added_start == start_of(auto_tokenizer(folder)) == start
    extended = ours.with_special_tokens(["<more>"])
    assert saved_and_loaded(extended, tmp_path / "saved").added_start == start


@pytest.mark.parametrize("named", ["", "tokenizer.model"])
@pytest.mark.parametrize(("size", "start"), [(400, None), (32_000, "<s>")])
def test_a_bare_model_gets_a_start_token_if_it_is_like_llamas(size, start, named, tmp_path):
    ours = load_tokenizer(str(folder_of(tmp_path / "m", pieces(size)) / named))
    assert ours.added_start == saved_and_loaded(ours, tmp_path / "saved").added_start == start


def test_several_start_tokens_need_a_choice(tmp_path):
    ours = load_tokenizer(str(folder_of(tmp_path, definition("<end> <s> $A"))))
    with pytest.raises(TextprepError, match=r"with <end> <s>, .*--no-bos"):
        assert ours.added_start


PUBLISHED = {GPT2: None, NEOX: None, SMOL: None, T5: None, BERT: "[CLS]", ROBERTA: "<s>"}


@pytest.mark.parametrize(("name", "start"), PUBLISHED.items())
def test_published_tokenizers(name, start, tmp_path):
    ours = tokenizer_named(name)
    files = {file: hub_file(name, file) for file in ("tokenizer.json", CONFIG, "config.json")}
    assert ours.added_start == start_of(auto_tokenizer(folder_of(tmp_path, files))) == start


def test_files_that_agree_need_no_transformers():
    list(map(tokenizer_named, PUBLISHED))
    program = """
import sys
from textprep.tokenizers.loading import load_tokenizer

print(*(load_tokenizer(name).added_start for name in sys.argv[1:]), "transformers" in sys.modules)
"""
    printed = subprocess.check_output([sys.executable, "-c", program, *PUBLISHED], text=True)
    assert printed.split() == [*map(str, PUBLISHED.values()), "False"]
