"""Each suite yields the rows of a table."""

import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
from bench import HERE, POOL, TEXTPREP, Bench, Lines, executor_of, megabytes, memory, running_ray
from code_models import code, span_corruption
from conversations import chat, long_chats, pairs
from crawls import crawl, crawl_peer, crawl_tenfold, dedup_lines, dedup_lines_tenfold
from curation import curation, curation_extremes, models, quality_peer
from input_formats import csv_input, inputs
from limits import extremes, refusals
from loading import loading
from measure import Failed, Run, timed
from on_ray import joining, ray_steps, running
from other_tokenizers import (
    encoders,
    every_code_point,
    exact_tokenizers,
    tokenizer_files,
    tokenizers,
)
from overlaps import (
    leak_accuracy,
    many_items,
    minhash_peers,
    near_accuracy,
    near_crowds,
    near_tenfold,
    overlaps,
)
from planning import phases, query, scoring
from scale import scale
from short_documents import short_json_lines, short_parquet
from tables import tables
from versions import release, tunings

from textprep.tokenizers.loading import load_tokenizer


def peers(bench: Bench) -> Lines:
    runs = bench.compare({"floor": bench.floor, "textprep": bench.build()})
    size, ours = megabytes(bench.files), runs["textprep"]
    for name, run in runs.items():
        yield name, f"{run.seconds:.1f} s, {size / run.seconds:.0f} MB/s"
    yield "textprep / floor", f"{ours.seconds / runs['floor'].seconds:.2f} times the time"
    yield "textprep's executor", executor_of(ours)
    yield "textprep's memory", memory(ours)
    stages = json.loads(ours.stdout)["stage_seconds"].items()
    yield "textprep's stages", ", ".join(f"{name} {seconds:.1f} s" for name, seconds in stages)
    few = bench.linked("few", bench.files[:2])  # the peers would need many minutes for all
    for peer in ("datatrove", "datasets"):
        script = HERE / "peers" / f"with_{peer}.py"
        try:
            run = timed([bench.peers, script, few, bench.scratch / peer, bench.definition])
        except Failed as failure:
            yield f"{peer}, two files", f"fails: {str(failure).strip().splitlines()[-1]}"
            continue
        rate = megabytes(bench.files[:2]) / run.seconds
        yield (
            f"{peer}, two files",
            f"{rate:.2f} MB/s; textprep is {size / ours.seconds / rate:.0f} times as fast",
        )


def executors(bench: Bench) -> Lines:
    """A plain build with each executor, against the floor. Ray's time includes its start."""
    builds = {name: bench.build("--executor", name) for name in ("auto", "local", "ray", "inline")}
    runs, size = bench.compare({"floor": bench.floor} | builds), megabytes(bench.files)
    floor = runs.pop("floor")
    yield "floor", f"{floor.seconds:.1f} s, {size / floor.seconds:.0f} MB/s"
    for name, run in runs.items():
        yield (
            f"auto, which chose {executor_of(run)}" if name == "auto" else name,
            f"{run.seconds:.1f} s, {size / run.seconds:.0f} MB/s, "
            f"{run.seconds / floor.seconds:.2f} times the floor; {memory(run)}",
        )


def _ten_copies(bench: Bench) -> Path:
    """A first line of its own keeps each copy from being taken from the cache."""
    (folder := bench.scratch / "tenfold").mkdir()
    for number, file in enumerate(bench.files * 10):
        first = json.dumps({"text": f"copy {number}"}).encode() + b"\n"
        (folder / f"{number:04d}.jsonl").write_bytes(first + file.read_bytes())
    return folder


def tenfold(bench: Bench) -> Lines:
    run = bench.compare({"": bench.build(corpus=_ten_copies(bench))}, once=True)[""]
    yield (
        "ten times the input",
        f"{10 * megabytes(bench.files) / run.seconds:.0f} MB/s, {memory(run)}",
    )


def ray_scaling(bench: Bench) -> Lines:
    """Whole commands at ten times the input, on a Ray that is up."""
    corpus = _ten_copies(bench)
    with running_ray() as address:
        flags = "--address", address, "--workers"
        cases = {str(count): bench.build(*flags, count, corpus=corpus) for count in (1, 2)}
        runs = bench.compare(cases, once=True)
    for count, run in runs.items():
        rate = runs["1"].seconds / run.seconds
        yield f"{count} worker(s)", f"{run.seconds:.0f} s, {rate:.2f} times the rate, {memory(run)}"


def fill(bench: Bench) -> Lines:
    for overflow in ("chop", "split"):
        flags = "--pack", "best-fit", "--seq-len", 2048, "--overflow", overflow
        ledger = json.loads(bench.compare({"": bench.build(*flags)}, once=True)[""].stdout)[
            "ledger"
        ]
        written = ledger["tokens"]["written"]
        yield (
            f"best-fit at 2,048, {overflow}",
            f"{written / (written + ledger['padding']):.2%} full",
        )


def exact(bench: Bench) -> Lines:
    """Every id against tiktoken, given the ranks of GPT-2's vocabulary."""
    import tiktoken
    from tiktoken_ext.openai_public import r50k_pat_str

    gpt2, out = load_tokenizer("gpt2"), bench.scratch / "exact"
    ranks = {gpt2.bytes_of([rank]): rank for rank in range(50256)}
    encoding = tiktoken.Encoding(
        "gpt2", pat_str=r50k_pat_str, mergeable_ranks=ranks, special_tokens={}
    )
    bench.build("--pack", "none", "--no-eos")(out)
    shards = json.loads((out / "manifest.json").read_text())["splits"]["train"]["shards"]
    ours, position = np.concatenate([np.load(out / shard["path"]) for shard in shards]), 0
    for file in bench.files:
        for number, line in enumerate(file.open("rb"), 1):
            ids = encoding.encode_to_numpy(json.loads(line)["text"], disallowed_special=())
            if not np.array_equal(ours[position : position + len(ids)], ids):
                sys.exit(f"{file}, line {number}: the ids differ")
            position += len(ids)
    if position != len(ours):
        sys.exit("textprep wrote more ids than tiktoken")
    yield "equal to tiktoken's", f"all {position:,} ids"


def bpe(bench: Bench) -> Lines:
    text = bench.scratch / "text"  # gigabpe reads no JSON, so it is spared that work
    text.mkdir()
    for file in bench.files:
        documents = (json.loads(line)["text"] for line in file.open("rb"))
        (text / file.stem).write_text("\n".join(documents))

    def gigabpe(out: Path) -> Run:
        out.mkdir()
        return timed([bench.peers, HERE / "peers/with_gigabpe.py", text, out / "tokenizer.json"])

    bench.compare({"": bench.train()}, once=True)  # compiles the kernels
    runs = bench.compare({"gigabpe": gigabpe, "textprep": bench.train()})
    for name, run in runs.items():
        yield name, f"{run.seconds:.1f} s, {max(run.driver_mb, run.worker_mb):,.0f} MB"
    yield (
        "textprep / gigabpe",
        f"{runs['textprep'].seconds / runs['gigabpe'].seconds:.2f} times the time",
    )
    cases = {str(n): bench.train("--executor", "ray", "--merge-shards", n) for n in (1, 2)}
    for shards, run in bench.compare(cases, once=True).items():
        seconds = json.loads(run.stdout)["merge_seconds"]
        yield f"merging on {shards} shard(s) on Ray", f"{seconds:.1f} s, {memory(run)}"


def bpe_hf(bench: Bench) -> Lines:
    """With `--tie-break hf`, every merge against BpeTrainer's."""
    theirs, ours = bench.scratch / "theirs.json", bench.scratch / "ours"
    run = timed([bench.peers, HERE / "peers/with_tokenizers.py", bench.corpus, theirs])
    yield "tokenizers", f"{run.seconds:.1f} s, {run.driver_mb:,.0f} MB"
    bench.train("--tie-break", "hf")(ours)
    merges = [
        json.loads(p.read_text())["model"]["merges"] for p in (theirs, ours / "tokenizer.json")
    ]
    if merges[0] != merges[1]:
        sys.exit("the merges differ")
    yield "equal to BpeTrainer's", f"all {len(merges[0]):,} merges"


def refresh(bench: Bench, *flags: str) -> Lines:
    corpus, out = bench.linked("corpus", bench.files), bench.scratch / "refreshed"
    build = bench.build(*flags, corpus=corpus)
    first = build(out)
    yield "first build", f"{first.seconds:.1f} s"
    again = sorted((build(out) for _ in range(bench.repeat)), key=lambda run: run.seconds)
    middle = again[len(again) // 2]
    yield "nothing changed", f"{middle.seconds:.2f} s, {executor_of(middle)}"
    seconds = []
    for file in sorted(corpus.iterdir())[:: max(len(bench.files) // 5, 1)]:
        data = file.read_bytes()
        file.unlink()  # it is a hard link to the original
        file.write_bytes(data + b'{"text": "one more"}\n')
        seconds.append(build(out).seconds)
    shares = np.array(seconds) / first.seconds
    yield (
        f"one file of {len(bench.files)} changed",
        (
            f"{np.median(seconds):.1f} s, {np.median(shares):.0%} of the first build "
            f"({shares.min():.0%} to {shares.max():.0%} over {len(shares)} files)"
        ),
    )


def near_refresh(bench: Bench) -> Lines:
    bench.compare({"": bench.build("--near-dedup", corpus=bench.megabyte)}, once=True)  # compiles
    yield from refresh(bench, "--near-dedup")


def append(bench: Bench) -> Lines:
    """Five files are held back from the first build. Each is then appended, after a `gc`."""
    selecting = ["--dedup", "--shuffle", "--validation", "1%"]
    cases = {"plain": [], "dedup": selecting, "near-dedup": [*selecting, "--near-dedup"]}
    bench.compare({"": bench.build(*cases["near-dedup"], corpus=bench.megabyte)}, once=True)
    late = bench.files[:: max(len(bench.files) // 5, 1)][:5]
    for name, flags in cases.items():
        corpus = bench.linked(name, [file for file in bench.files if file not in late])
        build, out = bench.build("--append", *flags, corpus=corpus), bench.scratch / "appended"
        first, seconds = build(out).seconds, []
        for file in late:
            timed([*TEXTPREP, "gc", out])
            (corpus / f"late-{file.name}").hardlink_to(file)
            seconds.append(build(out).seconds)
        shutil.rmtree(out)
        shares = np.array(seconds) / first
        spread = f"{shares.min():.0%} to {shares.max():.0%}"
        yield name, f"{first:.1f} s first; an append takes {np.median(shares):.0%} ({spread})"


def many_files(bench: Bench) -> Lines:
    for count, corpus in bench.tiny_files(25_000, 50_000, 100_000, 200_000):
        build, out = bench.build(corpus=corpus), bench.scratch / f"out-{count}"
        first, again = build(out), build(out)
        yield (
            f"{count:,} files",
            f"{first.seconds:.1f} s, {memory(first)}; again in {again.seconds:.1f} s",
        )


def options(bench: Bench) -> Lines:
    import zstandard

    (packed := bench.scratch / "zst").mkdir()
    for file in bench.files:
        (packed / f"{file.name}.zst").write_bytes(zstandard.compress(file.read_bytes()))
    data = os.environ.get("TEXTPREP_TEST_DATA")
    variants = {
        "plain": [],
        "best-fit, chop": ["--pack", "best-fit", "--overflow", "chop"],
        "best-fit, split": ["--pack", "best-fit"],
        "Parquet output": ["--format", "parquet"],
        "--clean wikitext": ["--clean", "wikitext"],
        "cl100k_base": ["--tokenizer", f"{data}/cl100k_base.tiktoken" if data else "cl100k_base"],
        "--dedup --shuffle": ["--dedup", "--shuffle"],
    }
    for flags in variants.values():  # compile the kernels
        bench.compare({"": bench.build(*flags, corpus=bench.megabyte)}, once=True)
    cases = {name: bench.build(*POOL, *flags) for name, flags in variants.items()}
    runs = bench.compare(cases | {".zst input": bench.build(*POOL, corpus=packed)})
    for name, run in runs.items():
        yield (
            name,
            f"{run.seconds:.1f} s, {run.seconds / runs['plain'].seconds:.2f} times, {memory(run)}",
        )


def sentinel(bench: Bench) -> Lines:
    from textprep import SentinelTokenizer

    data = os.environ.get("TEXTPREP_TEST_DATA")
    ranks, saved = f"{data}/cl100k_base.tiktoken" if data else None, bench.scratch / "sentinel"
    SentinelTokenizer.write_default_dictionary(dictionary := bench.scratch / "dict.txt")
    SentinelTokenizer(dictionary, n_sentinel_tokens=100, ranks_path=ranks).save_pretrained(saved)
    names = {"cl100k_base": ranks or "cl100k_base", "sentinel": saved}
    runs = bench.compare(
        {
            name: bench.build("--tokenizer", path, "--special-tokens", "parse")
            for name, path in names.items()
        }
    )
    yield (
        "sentinel",
        f"{runs['cl100k_base'].seconds / runs['sentinel'].seconds:.2f} of cl100k_base's rate",
    )


def start(bench: Bench) -> Lines:
    """Short commands, and what compiling costs."""
    pages = Path(os.environ["TEXTPREP_TEST_DATA"], "web/pages.jsonl")
    recipe = [*TEXTPREP, "build", pages, "--preset", "fineweb", "--pack", "best-fit", "-o"]
    cache = bench.scratch / "kernels"

    def first_run(out: Path) -> Run:
        shutil.rmtree(cache, ignore_errors=True)
        return second_run(out)

    def second_run(out: Path) -> Run:
        return timed(["env", f"NUMBA_CACHE_DIR={cache}", *recipe, out])

    cases = {
        "--help": lambda _: timed([*TEXTPREP, "--help"]),
        "1 MB build": bench.build(corpus=bench.megabyte),
        "the preset fineweb on 1.5 MB, after an install": first_run,
        "the same, a second time": second_run,
    }
    for name, run in bench.compare(cases).items():
        yield name, f"{run.seconds:.2f} s"


SUITES = {
    suite.__name__: suite
    for suite in (
        peers,
        executors,
        running,
        joining,
        ray_steps,
        release,
        tunings,
        options,
        start,
        refresh,
        tenfold,
        ray_scaling,
        many_files,
        scale,
        tables,
        refusals,
        extremes,
        inputs,
        csv_input,
        short_json_lines,
        short_parquet,
        curation,
        models,
        quality_peer,
        curation_extremes,
        crawl,
        crawl_peer,
        crawl_tenfold,
        dedup_lines,
        dedup_lines_tenfold,
        scoring,
        phases,
        query,
        overlaps,
        minhash_peers,
        near_accuracy,
        leak_accuracy,
        near_tenfold,
        near_crowds,
        near_refresh,
        append,
        many_items,
        chat,
        long_chats,
        pairs,
        code,
        loading,
        span_corruption,
        fill,
        tokenizers,
        tokenizer_files,
        encoders,
        exact,
        exact_tokenizers,
        every_code_point,
        sentinel,
        bpe,
        bpe_hf,
    )
}
