"""Near-dedup and decontamination: what they cost, how they scale, and how often they are right."""

import json
import os
import random
import re
import string
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

import pyarrow.parquet as pq
from bench import HERE, ONE_CORE, POOL, Bench, Lines, megabytes, memory
from curation import MB, PEER_BYTES, RULE_SETS, on_one_core, read_records, write_records
from measure import timed

NEAR = ["--near-dedup"]


def _gsm8k() -> Path:
    if not (data := os.environ.get("TEXTPREP_TEST_DATA")):
        sys.exit("Set TEXTPREP_TEST_DATA to a folder with gsm8k/test.jsonl and web/pages.jsonl.")
    return Path(data, "gsm8k/test.jsonl")


def _texts(files: list[Path]) -> list[str]:
    return [record["text"] for record in read_records(files)]


def _write_texts(path: Path, texts: Iterable[str]) -> Path:
    return write_records(path, ({"text": text} for text in texts))


def _drops(out: Path) -> list[dict]:
    files = json.loads((out / "manifest.json").read_text()).get("dropped", [])
    return [row for file in files for row in pq.read_table(out / file["path"]).to_pylist()]


def overlaps(bench: Bench) -> Lines:
    leaks = ["--decontaminate", _gsm8k()]
    variants = {
        "plain": [],
        "--near-dedup": NEAR,
        "--decontaminate": leaks,
        "both, and the four rule sets": [*NEAR, *leaks, *RULE_SETS],
    }
    bench.compare({"": bench.build(*NEAR, *leaks, *RULE_SETS, corpus=bench.files[0])}, once=True)
    runs = bench.compare({n: bench.build(*POOL, *f) for n, f in variants.items()})
    for name, run in runs.items():
        ratio = run.seconds / runs["plain"].seconds
        yield name, f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"
    for name in ("--near-dedup", "--decontaminate"):
        documents = json.loads(runs[name].stdout)["ledger"]["documents"]
        yield f"{name} drops", f"{documents['dropped']} of {documents['read']:,}"


def minhash_peers(bench: Bench) -> Lines:
    """One core each. Ours is a whole build, with tokenizing and writing. The peers only dedup."""
    ours = (
        megabytes(bench.files) / bench.compare({"": on_one_core(bench.corpus, *NEAR)})[""].seconds
    )
    yield "textprep", f"{ours:.1f} MB/s"
    step = max(round(megabytes(bench.files) * MB / PEER_BYTES / 3), 1)
    sample = _write_texts(bench.scratch / "sample/0.jsonl", _texts(bench.files)[::step])
    for peer, files, arguments in (
        ("datatrove", [sample], [sample.parent, bench.scratch / "datatrove"]),
        ("rensa", bench.files, [bench.corpus]),
    ):
        run = timed([*ONE_CORE, bench.peers, HERE / f"peers/minhash_with_{peer}.py", *arguments])
        theirs = megabytes(files) / float(run.stdout)
        yield peer, f"{theirs:.2f} MB/s; textprep is {ours / theirs:.1f} times as fast"


def _shingles(text: str) -> set[tuple[str, ...]]:
    words = re.findall(r"[^\W_]+", text.lower())
    return set(zip(*(words[n:] for n in range(5)), strict=False))


def _edited(text: str, rng: random.Random) -> str:
    words = text.split(" ")
    for at in rng.sample(range(len(words)), round(rng.uniform(0, 0.08) * len(words))):
        words[at] = rng.choice([f"new{rng.getrandbits(30)}", "", f"{words[at]} again"])
    return " ".join(words)


def near_accuracy(bench: Bench) -> Lines:
    """One edited copy of each English document that has no near-copy, against exact Jaccard."""
    texts = [text for text in _texts(bench.files) if text.isascii() and len(text) > 500]
    first, out = _write_texts(bench.scratch / "pairs/a.jsonl", texts), bench.scratch / "paired"
    bench.build(*NEAR, "--near-threshold", 0.5, corpus=first)(out)
    related = {drop[name] for drop in _drops(out) for name in ("record", "duplicate_record")}
    texts = [text for record, text in enumerate(texts, 1) if record not in related]

    rng = random.Random(0)
    planted = [_edited(text, rng) for text in texts]
    _write_texts(first, texts)
    _write_texts(first.with_name("b.jsonl"), planted)
    bench.build(*NEAR, corpus=first.parent)(bench.scratch / "judged")
    gone = {
        drop["record"] for drop in _drops(bench.scratch / "judged") if drop["file"] == "b.jsonl"
    }
    pairs = (map(_shingles, pair) for pair in zip(texts, planted, strict=True))
    jaccards = [len(original & copy) / (len(original | copy) or 1) for original, copy in pairs]
    for low, high in (0.9, 1), (0.85, 0.9), (0.8, 0.85), (0.75, 0.8), (0.6, 0.75), (0, 0.6):
        are_gone = [n in gone for n, jaccard in enumerate(jaccards, 1) if low < jaccard <= high]
        yield f"{low} to {high}", f"{sum(are_gone) / len(are_gone):.2%} of {len(are_gone):,} go"


def leak_accuracy(bench: Bench) -> Lines:
    questions = [record["question"] for record in read_records([_gsm8k()])]
    pages, rng = _texts([_gsm8k().parents[1] / "web/pages.jsonl"]), random.Random(0)

    def with_other_words(count: int, text: str) -> str:
        words = text.split()
        for at in rng.sample(range(len(words)), count):
            words[at] = "something"
        return " ".join(words)

    for changed in range(4):
        planted = [
            f"{page[:700]} {with_other_words(changed, question)} {page[700:]}"
            for page, question in zip(pages * 3, questions, strict=False)
        ]
        corpus = _write_texts(bench.scratch / "planted.jsonl", planted + pages)
        build = bench.build("--decontaminate", _gsm8k(), corpus=corpus)
        build(out := bench.scratch / f"changed-{changed}")
        found = sum(drop["record"] == drop["benchmark_record"] for drop in _drops(out))
        others = len(_drops(out)) - found
        yield f"{changed} word(s) changed", f"{found / len(planted):.2%} found; {others} others go"


def _ciphered(text: str, number: int) -> str:
    """Other letters in place of its own, so that it is as repetitive and shares no shingle."""
    letters = "".join(random.Random(number).sample(string.ascii_lowercase, 26))
    return text.translate(str.maketrans(string.ascii_letters, letters + letters.upper()))


def _once_and_tenfold(
    bench: Bench, part_of: Callable[[int], Iterable[str]], variants: dict[str, list[str]]
) -> Lines:
    folder = bench.scratch / "parts"
    files = [_write_texts(folder / f"{part}.jsonl", part_of(part)) for part in range(10)]
    cases = {
        f"{name}, {size}": bench.build(*POOL, *flags, corpus=corpus)
        for name, flags in variants.items()
        for size, corpus in (("once", files[0]), ("ten times", folder))
    }
    for name, run in bench.compare(cases, once=True).items():
        documents = json.loads(run.stdout)["ledger"]["documents"]
        stay = f"{documents['written']:,} of {documents['read']:,} stay"
        yield name, f"{run.seconds:.1f} s, {memory(run)}; {stay}"


def near_tenfold(bench: Bench) -> Lines:
    """The corpus's ASCII documents, in ten ciphers."""
    texts = [text for text in _texts(bench.files) if text.isascii()]
    variants = {"plain": [], "--near-dedup": NEAR}
    yield from _once_and_tenfold(bench, lambda n: (_ciphered(text, n) for text in texts), variants)


def near_crowds(bench: Bench) -> Lines:
    """A million documents in one cluster: of which one stays, and of which all do."""
    page, rng = _texts([_gsm8k().parents[1] / "web/pages.jsonl"])[3].split()[:200], random.Random(0)

    def near_copies(_: int) -> Iterable[str]:
        for _ in range(100_000):
            words = page.copy()
            words[rng.randrange(len(words))] = f"new{rng.getrandbits(30)}"
            yield " ".join(words)

    def with_a_footer(_: int) -> Iterable[str]:
        for _ in range(100_000):
            yield " ".join([*(f"w{rng.getrandbits(20)}" for _ in range(25)), *page[:80]])

    yield from _once_and_tenfold(bench, near_copies, {"near-copies of one page": NEAR})
    yield from _once_and_tenfold(bench, with_a_footer, {"pages with one footer": NEAR})


def many_items(bench: Bench) -> Lines:
    """Half a million items of two texts, in GSM8K's words but in other orders."""
    records, rng = list(read_records([_gsm8k()])), random.Random(0)

    def shuffled(record: dict[str, str]) -> dict[str, str]:
        return {n: " ".join(rng.sample(w := text.split(), len(w))) for n, text in record.items()}

    items = map(shuffled, rng.choices(records, k=500_000))
    benchmark = write_records(bench.scratch / "items.jsonl", items)
    cases = {"plain": [], "500,000 items": ["--decontaminate", benchmark]}
    runs = bench.compare({n: bench.build(*POOL, *f) for n, f in cases.items()}, True)
    for name, run in runs.items():
        yield name, f"{run.seconds:.1f} s, {memory(run)}"
