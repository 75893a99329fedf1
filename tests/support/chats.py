"""Conversations for the tests, and what transformers makes of them."""

import json
import random
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from support import SMOL, build, pieces, shards, texts, write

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


def build_chats(records, folder, template=None, **settings):
    """Into `folder`/out."""
    if template is not None:
        settings["chat_template"] = write(folder / "template.jinja", template.encode())
    settings = {"chat": True, "tokenizer": SMOL, **settings}
    return build(write_chats(folder / "chats.jsonl", records), folder / "out", **settings)


@cache
def trl_templates():
    """By name. Importing trl would take seconds."""
    found = find_spec("trl")
    files = Path(found.origin).parent.glob("chat_templates/*.jinja") if found else ()
    return {file.stem: file.read_text(encoding="utf-8") for file in sorted(files)}


def trl_template(name):
    return trl_templates().get(name) or pytest.skip("trl is not installed")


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
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(dataset / "tokenizer/tokenizer.json"))

    def text_of(ids, mask):
        edges = [0, *(np.flatnonzero(np.diff(mask)) + 1), len(ids)]
        runs = [(mask[a], tokenizer.decode(ids[a:b], False)) for a, b in pairwise(edges)]
        return "".join(f"«{text}»" if is_trained else text for is_trained, text in runs)

    return [text_of(*document) for document in stored(dataset).values()]
