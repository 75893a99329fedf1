"""Builds with `--chat` and `--preferences`, from messages cut out of the corpus's texts."""

import json
import random
import shutil
import sys
from collections.abc import Iterator
from importlib.util import find_spec
from itertools import cycle
from pathlib import Path

from bench import HERE, Bench, Lines, megabytes, memory
from measure import timed

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
COUNT, PAIRS, FILES = 200_000, 100_000, 8


def _texts(bench: Bench, mean_length: int) -> Iterator[str]:
    rng = random.Random(0)
    for file in cycle(bench.files):
        for line in file.open("rb"):
            text, start = json.loads(line)["text"], 0
            while start < len(text):
                length = rng.randint(mean_length // 10, mean_length * 19 // 10)
                yield text[start : start + length]
                start += length


def _record(texts: Iterator[str], turns: int) -> str:
    """An odd number of turns is the prompt of a pair."""
    roles = cycle(["user", "assistant"])
    messages = [{"role": next(roles), "content": next(texts)} for _ in range(turns)]
    record = {"prompt" if turns % 2 else "messages": messages}
    for side in ("chosen", "rejected") if turns % 2 else ():
        record[side] = [{"role": "assistant", "content": next(texts)}]
    return json.dumps(record, ensure_ascii=False) + "\n"


def _corpus(bench: Bench, name: str, mean_length: int, turns: list[int], count: int) -> Path:
    (folder := bench.scratch / name).mkdir()
    texts, turn_counts = _texts(bench, mean_length), cycle(turns)
    for number in range(FILES):
        with (folder / f"{number}.jsonl").open("w", encoding="utf-8") as file:
            file.writelines(_record(texts, next(turn_counts)) for _ in range(count // FILES))
    return folder


def _flags(template: str | None) -> list[object]:
    """For SmolLM2's own template, or one of trl's."""
    flags = ["--chat", "--tokenizer", TOKENIZER]
    if template:
        folder = Path(find_spec("trl").origin).parent / "chat_templates"
        flags += ["--chat-template", folder / f"{template}.jinja"]
    return flags


def chat(bench: Bench) -> Lines:
    """The peer only renders and encodes. It makes no mask, and packs nothing."""
    usual = _corpus(bench, "usual", 500, [2, 4, 6], COUNT)
    short = _corpus(bench, "short", 150, [2], COUNT)
    tiny, first = _corpus(bench, "tiny", 150, [2], 80), bench.scratch / "first"
    cases = {
        "2 to 6 turns, SmolLM2's template": (usual, None),
        "2 to 6 turns, Qwen3's template": (usual, "qwen3"),
        "2 short turns, SmolLM2's template": (short, None),
    }
    for name, (corpus, template) in cases.items():
        shutil.rmtree(first, ignore_errors=True)
        bench.build(*_flags(template), corpus=tiny)(first)  # compiles, and saves the tokenizer
        peer = [bench.peers, HERE / "peers/chat_with_datasets.py", corpus]
        runs = bench.compare(
            {
                "textprep": bench.build(*_flags(template), "--seq-len", 8192, corpus=corpus),
                "datasets": lambda out, peer=peer: timed([*peer, out, first / "tokenizer"]),
            }
        )
        ours, theirs = runs["textprep"], runs["datasets"]
        yield (
            f"{name}, {megabytes(list(corpus.iterdir())):.0f} MB",
            f"{ours.seconds:.1f} s against {theirs.seconds:.1f} s: "
            f"{theirs.seconds / ours.seconds:.1f} times as fast; {memory(ours)}",
        )


def long_chats(bench: Bench) -> Lines:
    """The same number of turns in all, so linear time is the same time."""
    corpora = {n: _corpus(bench, str(n), 150, [n], 320_000 // n) for n in (20, 200, 2000)}
    for template in (None, "qwen3"):
        flags = *_flags(template), "--seq-len", 1 << 19, "--executor", "inline"
        cases = {turns: bench.build(*flags, corpus=corpus) for turns, corpus in corpora.items()}
        runs = bench.compare(cases)
        times = (f"{turns} turns: {run.seconds:.1f} s" for turns, run in runs.items())
        yield template or "SmolLM2", ", ".join(times)


def pairs(bench: Bench) -> Lines:
    """Our whole process against the peer's tokenizing alone, without its imports or its reading."""
    cases = {"1 or 3 turns": (600, [1, 3]), "1 short turn": (150, [1])}
    flags = "--preferences", "--tokenizer", TOKENIZER, "--seq-len", 8192
    first = bench.scratch / "first"
    bench.build(*flags, corpus=_corpus(bench, "tiny", 150, [1], 80))(first)  # saves the tokenizer
    for name, (mean_length, turns) in cases.items():
        corpus = _corpus(bench, name, mean_length, turns, PAIRS)
        peer = [sys.executable, HERE / "peers/prepare_with_trl.py", corpus]
        runs = bench.compare(
            {
                "textprep": bench.build(*flags, corpus=corpus),
                "trl": lambda out, peer=peer: timed([*peer, out, first / "tokenizer"]),
            },
            once=True,
        )
        ours, theirs = runs["textprep"], float(runs["trl"].stdout.split()[-1])
        yield (
            f"Prompts of {name}, {megabytes(list(corpus.iterdir())):.0f} MB",
            f"{ours.seconds:.1f} s against {theirs:.1f} s: "
            f"{theirs / ours.seconds:.1f} times as fast; {memory(ours)}",
        )
