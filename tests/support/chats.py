"""Conversations for the tests, and what transformers makes of them."""

import atexit
import datetime
import json
import random
import shutil
import tempfile
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
import tokenizers

from support import SMOL, build, pieces, shards, texts, tokenizer_named, write
from textprep.chat.rendering import ChatRenderer
from textprep.chat.template import Template

TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
DAY = datetime.date(2024, 2, 29)
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# To add to a tokenizer, for the templates of other models.
END_TOKENS = ["<|eot_id|>", "<｜end▁of▁sentence｜>", "<|return|>", "<|end|>", "<end_of_turn>"]
PARAMETERS = {"type": "object", "properties": {"city": {"type": "string", "description": "Which."}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Tells it.", "parameters": PARAMETERS},
    }
]


def system(text):
    return {"role": "system", "content": text}


def user(text):
    return {"role": "user", "content": text}


def assistant(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def call(arguments, number=1):
    function = {"name": "weather", "arguments": arguments}
    return {"id": f"call0000{number}", "type": "function", "function": function}


def result(text, number=1):
    return {"role": "tool", "name": "weather", "tool_call_id": f"call0000{number}", "content": text}


def conversations(count, seed=0, words=12):
    rng, said = random.Random(seed), iter(texts(7 * count, seed, words))

    def make():
        opening = [system(next(said))] if rng.random() < 0.3 else []
        rounds = [[user(next(said)), assistant(next(said))] for _ in range(rng.randint(1, 3))]
        return opening + [message for pair in rounds for message in pair]

    return [make() for _ in range(count)]


def write_chats(path, records):
    """A list stands for a record with those messages."""
    lines = [json.dumps({"messages": r} if isinstance(r, list) else r) for r in records]
    return write(path, "\n".join([*lines, ""]).encode())


@cache
def tiny_smol():
    """A folder with SmolLM2's template and special tokens, and few others.

    Loading a real vocabulary, for us and for transformers, is nearly all of a small build's time.
    """
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=600,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=tokenizers.pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    whole = json.loads(tokenizer_named(SMOL).files["tokenizer_config.json"])
    config = {
        name: whole[name] for name in ("chat_template", "bos_token", "eos_token", "pad_token")
    }
    words = "system\nuser\nassistant\nHi\nHello\nword\nYes Hello WRONG right b so long again"
    backend.train_from_iterator([*texts(20), *[words, config["chat_template"]] * 9], trainer)
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder)
    write(folder / "tokenizer.json", backend.to_str().encode())
    write(folder / "tokenizer_config.json", json.dumps(config).encode())
    return folder


def build_chats(records, folder, template=None, **settings):
    """Into `folder`/out."""
    if template is not None:
        settings["chat_template"] = write(folder / "template.jinja", template.encode())
    settings = {"chat": True, "tokenizer": tiny_smol(), **settings}
    return build(write_chats(folder / "chats.jsonl", records), folder / "out", **settings)


@cache
def trl_templates():
    """By name. Importing trl would take seconds."""
    found = find_spec("trl")
    files = Path(found.origin).parent.glob("chat_templates/*.jinja") if found else ()
    return {file.stem: file.read_text(encoding="utf-8") for file in sorted(files)}


def trl_template(name):
    return trl_templates().get(name) or pytest.skip("trl is not installed")


@cache
def _compiled(name):
    return Template(trl_template(name), TOKENS, DAY)


def trl_renderer(name, loss):
    return ChatRenderer(_compiled(name), loss, keeps_reasoning=True)


def saved_tokenizer(dataset):
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(dataset / "tokenizer")


def stored(dataset, split="train"):
    """Each document's ids and mask, by its file and record. For npy shards."""
    masks = [
        np.fromfile(dataset / shard["companions"][0]["path"], np.bool_)
        for shard in shards(dataset, split)
    ]
    found, shard = {}, -1
    for piece in pieces(dataset, split):
        shard += piece["start"] == 0
        mask = masks[shard][piece["start"] : piece["start"] + piece["length"]].tolist()
        found[piece["file"], piece["record"]] = piece["ids"], mask
    return dict(sorted(found.items()))


def marked(dataset):
    """Each document's text, with what is trained in «»."""
    tokenizer = tokenizers.Tokenizer.from_file(str(dataset / "tokenizer/tokenizer.json"))

    def text_of(ids, mask):
        edges = [0, *(np.flatnonzero(np.diff(mask)) + 1), len(ids)]
        runs = [(mask[a], tokenizer.decode(ids[a:b], False)) for a, b in pairwise(edges)]
        return "".join(f"«{text}»" if is_trained else text for is_trained, text in runs)

    return [text_of(*document) for document in stored(dataset).values()]
