"""A broad set of jobs gives the shards that it always gave.

Sampler states and appends rely on that. `golden.json` has a digest of each job's files. To add
a job, copy the digest that its failure shows. Change one only with a line in the changelog. An
index is Parquet, and so the digests hold for one release of pyarrow.
"""

import gzip
import json
from hashlib import sha256
from itertools import product

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, SMOL, manifest, texts, write
from support.chats import conversations
from support.fasttext_models import blend, quality_model

import textprep
from textprep.passes import encoder, sources
from textprep.readers import documents

GOLDEN = json.loads((ROOT / "tests/golden.json").read_text())
TOKENIZER = ROOT / "tests/compat/v1/bpe"
START = {"bos": True, "bos_token": "<|endoftext|>"}
FORMATS = ["npy", "parquet", "megatron", "nanotron", "llmc", "bin"]
PACKINGS = ["concat", "best-fit", "pad", "none"]
SENTENCES = [
    "The river rose in the night, and the people of the valley had to leave their houses.",
    "By the end of that spring the old mill was rebuilt with stone from the quarry.",
    "Write to miller@example.org  or   call at 93.184.216.34 if you have seen the wheel.",
    "Nobody could say when the water would come again, and so they built a wall.",
    "Home | About | Contact",
    "Der Fluss stieg in der Nacht, und die Leute mussten ihre Häuser verlassen.",
]
FUNCTIONS = b"""
def shout(record):
    return None if record["id"].endswith("3") else record["text"].upper()

def shorten(record):
    return record["text"][: 40 * int(record["id"][-1])]

def first_round(record):
    return record["messages"][:3]
"""


def mix(first, second, third):
    amounts = {"a": first, "b": second, "c": third}
    return [{"name": name, "inputs": f"corpus/{name}*", **amounts[name]} for name in amounts]


def on_pages(settings):
    return settings if "sources" in settings else {"inputs": "pages", **settings}


SELECTIONS = {
    "plain": {},
    "dedup": {"dedup": True},
    "shuffle": {"shuffle": True, "seed": 3},
    "mix": {"sources": mix({"epochs": 1}, {"epochs": 0.7}, {"epochs": 0.5})},
    "all": {
        "sources": mix({"weight": 2}, {"weight": 1}, {"epochs": 1}),
        "token_budget": "450k",
        "dedup": True,
        "shuffle": True,
        "validation": 0.1,
    },
}
REPEATS = mix({"epochs": 1}, {"epochs": 2.5}, {"epochs": 2})
UNEVEN = mix({"epochs": 1, "validation": 0.3}, {"epochs": 1, "min_tokens": 90}, {"epochs": 1})
# Each format and each packing meets each selection, and every format meets every packing.
LAYOUTS = {
    f"{format}-{pack}-{selection}": {"format": format, "pack": pack, **SELECTIONS[selection]}
    | (START if format == "llmc" else {})
    for (f, format), (p, pack), (s, selection) in product(
        *map(enumerate, (FORMATS, PACKINGS, SELECTIONS))
    )
    if (f + p) % 4 == s % 4
}
LAX = {"gopher.min_words": 30, "c4.min_sentences": 2}
SCORED = {"classifier": "quality.bin", "classifier_label": "good"}
CURATIONS = {
    "where": {"where": ["score > 2", "meta.kind <> 'spam'"]},
    "apply": {"apply": ["mine.py:shout", "mine.py:shorten"]},
    "where-apply": {"where": "score < 5", "apply": "mine.py:shout", "clean": "squeeze"},
    "clean": {"clean": ["wikitext", "pii", "squeeze"]},
    "language": {"language": "en", "language_threshold": 0.9},
    "quality": {"quality": ["gopher", "c4"], "thresholds": LAX},
    "classifier": {**SCORED, "min_score": 0.7},
    "decontaminate": {"decontaminate": "benchmark.jsonl"},
    "near": {"near_dedup": True},
    "both-dedups": {"dedup": True, "near_dedup": True, "near_threshold": 0.6, "shuffle": True},
    "fineweb": {"preset": "fineweb", "thresholds": LAX},
    "everything": {
        "where": "score > 0",
        "apply": "mine.py:shorten",
        "clean": ["squeeze", "pii"],
        "language": "en",
        "quality": "gopher-repetition",
        **SCORED,
        "dedup": True,
        "decontaminate": "benchmark.jsonl",
        "validation": 0.1,
        "shuffle": True,
    },
    "by-source": {
        "sources": [
            {"name": "web", "inputs": "pages/0*", "epochs": 1, "apply": "mine.py:shout"},
            {"name": "rest", "inputs": "pages/[12]*", "epochs": 1, "quality": []},
        ],
        "quality": "gopher-repetition",
        "clean": "pii",
        "near_dedup": True,
    },
}
CHATS = {"inputs": "chats", "chat": True, "tokenizer": SMOL, "id_field": None, "seq_len": 2048}
BUILDS = (
    LAYOUTS
    | {
        "chop": {"pack": "best-fit", "overflow": "chop", "seq_len": 256, **START},
        "lengths": {"pack": "pad", "overflow": "drop", "seq_len": 900, "min_tokens": 90}
        | {"dedup": True},
        "validation": {"validation": 0.3, "shard_size": "200kB"},
        "mostly-validation": {"validation": 0.55, "dedup": True},
        "little-validation": {"validation": 0.01, "format": "llmc", **START},
        "uneven-validation": {"sources": UNEVEN, "validation": 0.05},
        "uneven-dedup": {"sources": UNEVEN, "validation": 0.05, "dedup": True},
        "holdout": {"holdout": 0.1, "min_tokens": 90},
        "repeats": {"sources": REPEATS},
        "shuffled-repeats": {"sources": REPEATS, "shuffle": True, "pack": "best-fit"},
        "thin-sample": {"sources": mix(*[{"epochs": 0.05}] * 3)},
        "limit": {"limit": 700},
        "limited-apply": {"inputs": "pages", "limit": 450, "apply": "mine.py:shout"},
        "gpt2": {"tokenizer": "gpt2", "pack": "best-fit", "seq_len": 64, "keep_delimiter": False},
        "wikitext2": {"preset": "wikitext2", "tokenizer": "gpt2", "inputs": "lines"}
        | {"id_field": None},
        "splits": {"inputs": "splits", "dedup": True, "decontaminate": "benchmark.jsonl"},
        "chat": CHATS,
        "chat-curated": CHATS
        | {"apply": "mine.py:first_round", "clean": "pii", "dedup": True, "near_dedup": True}
        | {"validation": 0.1, "shuffle": True},
        "chat-truncated": CHATS | {"seq_len": 128, "overflow": "truncate", "loss": "last"},
    }
    | {name: on_pages(settings) for name, settings in CURATIONS.items()}
)
CURATES = {
    f"{name}-{format}": on_pages(CURATIONS[name]) | {"format": format}
    for name, format in [
        ("where-apply", "parquet"),
        ("quality", "jsonl"),
        ("both-dedups", "parquet"),
        ("everything", "jsonl"),
        ("by-source", "parquet"),
    ]
} | {"chat": {"inputs": "chats", "chat": True, "id_field": None, "dedup": True}}
TRAININGS = {
    "plain": {"inputs": "corpus"},
    "curated": {"inputs": "pages", **CURATIONS["where-apply"], "language": "en"},
    "mix": {"sources": mix({"weight": 3}, {"weight": 1}, {"weight": 1})},
}


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def pages(seed):
    def page(number):
        lines = [SENTENCES[(number * n + number // 7) % 6] for n in range(2 + number % 9)]
        text = "\n".join([*dict.fromkeys(lines), blend(number % 150 + seed * (number % 4)) + "."])
        meta = {"kind": "spam" if number % 11 == 0 else "page"}
        return {"id": f"{seed}/{number}", "text": text, "score": number % 8, "meta": meta}

    return list(map(page, [*range(300), *range(0, 300, 13)]))


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    # Each file is large enough to be a unit, and repeats some texts of the one before.
    for seed, name in enumerate(["a0", "a1", "b0", "b1", "c0"]):
        some = texts(500, seed) + texts(100, seed - 1) + texts(5, seed)
        records = [{"id": f"{name}/{number}", "text": text} for number, text in enumerate(some)]
        write(folder / f"corpus/{name}.jsonl", as_lines(records))
    write(folder / "pages/0.jsonl", as_lines(pages(0)))
    write(folder / "pages/1.jsonl.gz", gzip.compress(as_lines(pages(1)), mtime=0))
    pq.write_table(pa.Table.from_pylist(pages(2)), folder / "pages/2.parquet")
    for seed, split in enumerate(["train", "validation", "test"]):
        write(folder / f"splits/{split}.jsonl", as_lines(pages(seed)))
    write(folder / "lines/train.txt", "\n".join(texts(200)).encode())
    chats = conversations(150) + conversations(20)
    write(folder / "chats/0.jsonl", as_lines({"messages": chat} for chat in chats))
    write(folder / "benchmark.jsonl", as_lines([{"question": SENTENCES[3]}]))
    write(folder / "mine.py", FUNCTIONS)
    quality_model(folder)
    return folder


@pytest.fixture(autouse=True)
def _among_the_inputs(inputs, monkeypatch):
    monkeypatch.chdir(inputs)


@pytest.fixture
def many_blocks(monkeypatch):
    """As in a large corpus, a file has several units, and a unit several blocks and batches."""
    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(sources, "UNIT_BYTES", 60_000)
    monkeypatch.setattr(encoder, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(documents, "BATCH_BYTES", 6_000)


def run(function, out, settings, **defaults):
    inputs = {} if "sources" in settings else {"inputs": "corpus"}
    function(output=out, executor="inline", **inputs | defaults | settings)


def assert_is_golden(name, out):
    listed = manifest(out)
    shards = [shard for split in listed.get("splits", {}).values() for shard in split["shards"]]
    files = [file for s in shards for file in (s, s["index"], *s.get("companions", ()))]
    lines = "".join(f"{file['path']} {file['sha256']}\n" for file in files or listed["files"])
    if pa.__version__ != GOLDEN["pyarrow"]:
        pytest.skip(f"the digests are those of pyarrow {GOLDEN['pyarrow']}")
    assert sha256(lines.encode()).hexdigest()[:32] == GOLDEN["jobs"].get(name)


def run_build(name, out):
    run(textprep.build, out, BUILDS[name], tokenizer=TOKENIZER, shard_size="700kB", id_field="id")


@pytest.mark.parametrize("name", BUILDS)
def test_build(name, out):
    run_build(name, out)
    assert_is_golden(f"build {name}", out)


@pytest.mark.parametrize("name", ["where", "apply", "quality", "everything", "by-source"])
def test_build_of_many_blocks(name, out, many_blocks):
    settings = BUILDS[name] | {"pack": "best-fit", "shard_size": "30kB"}
    run(textprep.build, out, settings, tokenizer=TOKENIZER, id_field="id")
    assert_is_golden(f"blocks {name}", out)


@pytest.mark.parametrize("name", ["apply", "near", "everything"])
def test_append(name, out):
    for files in ("pages/0*", "pages/[01]*", "pages/*"):
        settings = CURATIONS[name] | {"inputs": files, "append": True, "dedup": True}
        run(textprep.build, out, settings, tokenizer=TOKENIZER, id_field="id")
    assert_is_golden(f"append {name}", out)


@pytest.mark.parametrize("name", CURATES)
def test_curate(name, out, many_blocks):
    run(textprep.curate, out, CURATES[name], shard_size="10kB", id_field="id")
    assert_is_golden(f"curate {name}", out)


@pytest.mark.parametrize("name", TRAININGS)
def test_train_bpe(name, out):
    run(textprep.train_bpe, out, TRAININGS[name], vocab_size=400)
    assert_is_golden(f"train-bpe {name}", out)


def test_train_words(out):
    run(textprep.train_words, out, {"clean": "squeeze"})
    assert_is_golden("train-words", out)


def test_eval_samples(out):
    ids = {"tokenizer": TOKENIZER, "mask_token": 3, "sop_token": 5, "max_seq_length": 512}
    run(textprep.eval_samples, out, {"kind": "language-model", "inputs": "corpus/a0.jsonl"}, **ids)
    assert_is_golden("eval-samples", out)
