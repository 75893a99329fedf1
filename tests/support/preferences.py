"""Preference records for the tests, and what TRL makes of them."""

import datasets

import textprep
from support import build, texts
from support.chats import assistant, tiny_smol, user, write_chats


def pair(prompt, chosen, rejected, **fields):
    return {"prompt": prompt, "chosen": chosen, "rejected": rejected, **fields}


def chat_pair(prompt, chosen, rejected, **fields):
    return pair([user(prompt)], [assistant(chosen)], [assistant(rejected)], **fields)


def pairs(count, seed=0, prompts=None, **fields):
    """They share that many prompts, which no seed changes."""
    asked, said = (
        texts(prompts or count, 99 if prompts else 50 + seed, 3),
        texts(2 * count, seed, 4),
    )
    return [
        chat_pair(asked[n % len(asked)], *said[2 * n : 2 * n + 2], **fields) for n in range(count)
    ]


def build_preferences(records, folder, output="out", **settings):
    settings = {"preferences": True, "tokenizer": tiny_smol(), **settings}
    return build(write_chats(folder / "records.jsonl", records), folder / output, **settings)


def curate_preferences(records, folder, output="curated", **settings):
    settings = {"preferences": True, "executor": "inline", **settings}
    return textprep.curate(
        write_chats(folder / "records.jsonl", records), folder / output, **settings
    )


def as_lists(row):
    return {name: value.tolist() if name.endswith("_ids") else value for name, value in row.items()}


def rows_of(folder, split="train", **options):
    return list(map(as_lists, textprep.open_dataset(folder, split, **options)))


def load(folder, **options):
    return datasets.load_dataset(str(folder), cache_dir=folder.with_name("cache"), **options)
