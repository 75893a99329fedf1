"""Near-dedup as its page describes it, with sets and loops; and texts with planted edits."""

import json
import random
import re
from functools import cache

from support import data_file
from textprep.steps import folding

MASK = (1 << 64) - 1
GOLDEN = 0x9E3779B97F4A7C15


@cache
def web_pages():
    lines = data_file("web/pages.jsonl").read_text().rstrip("\n").split("\n")
    return [json.loads(line)["text"] for line in lines]


def made_up(count, seed):
    """Words that no other seed has."""
    rng = random.Random(seed)
    return [f"w{rng.getrandbits(40):x}" for _ in range(count)]


def shingles(text):
    words = re.findall(r"[^\W_]+", text.lower())
    return {tuple(words[at : at + 5]) for at in range(len(words) - 4)}


def jaccard(first, second):
    first, second = shingles(first), shingles(second)
    return len(first & second) / len(first | second)


def edited(text, share, rng):
    """With about that share of its words replaced, removed or doubled."""
    words = text.split(" ")
    for at in rng.sample(range(len(words)), max(round(share * len(words)), 1)):
        words[at] = rng.choice([f"new{rng.getrandbits(30)}", "", f"{words[at]} again"])
    return " ".join(words)


def folded(text):
    known = (character for character in text if ord(character) < folding.TABLE_END)
    return b"".join(map(folding.folded_character, known))


def _mixed(value):
    for _ in range(2):
        value = (value ^ value >> 32) * 0xD6E8FEB86659FD93 & MASK
    return value ^ value >> 32


def _word_hash(word):
    value = 0
    for at in range(0, len(word) + 1, 8):
        value = _mixed(value ^ int.from_bytes(word[at : at + 8], "little"))
    return value


def signature(text):
    words = [_word_hash(word) for word in folded(text).split(b" ") if word]
    hashes = {
        sum(word * GOLDEN ** (4 - n) for n, word in enumerate(words[at : at + 5])) & MASK
        for at in range(len(words) - 4)
    }
    if not hashes:
        value = 1
        for byte in text.encode():
            value = _mixed(value + byte + 1 & MASK)
        hashes = {value}
    chosen, round = {}, int(len(words) < 5)
    while len(chosen) < 256:
        draws = (_mixed(shingle + round * GOLDEN & MASK) for shingle in hashes)
        for draw in sorted(draws, key=lambda draw: draw & (1 << 40) - 1):
            chosen.setdefault(draw >> 56, draw & 0xFF)
        round += 1
    return [chosen[place] for place in range(256)]


def originals(signatures, banding):
    """For each signature, the number of the earlier one that it goes for, or None."""
    bands = [slice(n * banding.width, (n + 1) * banding.width) for n in range(banding.bands)]

    def resembles(first, second):
        agree = first == second
        is_compared = agree.all() or any(agree[band].all() for band in bands)
        return agree.sum() >= banding.least_agreement and is_compared

    kept, found = [], []
    for number, signature in enumerate(signatures):
        found.append(next((n for n in kept if resembles(signatures[n], signature)), None))
        if found[-1] is None:
            kept.append(number)
    return found
