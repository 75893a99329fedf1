"""Scores, shares, phases and queries: each against its peer, or against a plain build."""

import json
import random
import sys

import pyarrow as pa
import pyarrow.parquet as pq
from bench import POOL, TEXTPREP, Bench, Lines, memory
from curation import read_records, write_records
from measure import timed

import textprep

MODEL, LABEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english", "POSITIVE"
SCORED_PAGES, BATCH_SIZE = 300, 8
PIPELINE = """
import json, sys
from transformers import pipeline
texts = [json.loads(line)["text"] for line in open(sys.argv[1], "rb")]
pipeline("text-classification", sys.argv[2])(texts, batch_size=int(sys.argv[3]), truncation=True)
"""
PHASES = """
top = "50%"
by = "edu"
[[phases]]
name = "main"
token_budget = {main}
[[phases]]
name = "anneal"
token_budget = {later}
where = "edu > 0.75"
[[phases]]
name = "long"
token_budget = {later}
min_tokens = 2048
seq_len = 16384
pack = "best-fit"
"""
ONE_PHASE = """
where = "edu >= 0"
top = "50%"
by = "edu"
[[phases]]
name = "main"
token_budget = {budget}
"""
QUERY = """
    select domain, count(*), sum(tokens) filter (edu < 0.6) from documents
    where reason is null group by all order by 3 desc limit 10
"""
SCAN = "import duckdb, sys; print(duckdb.sql(sys.argv[1]).fetchall())"
QUERIED_FILES, DOCUMENTS_IN_A_FILE = 40, 250_000


def scoring(bench: Bench) -> Lines:
    """The corpus should be web pages. Both sides have all cores, and load the model themselves."""
    pages = list(read_records(bench.files))[:SCORED_PAGES]
    file = write_records(bench.scratch / "pages/a.jsonl", pages)

    pipeline = [sys.executable, "-c", PIPELINE, file, MODEL, BATCH_SIZE]
    build = bench.build("--classifier", MODEL, "--classifier-label", LABEL, corpus=file)
    runs = bench.compare({"pipeline": lambda _: timed(pipeline), "textprep": build}, once=True)
    ours = runs.pop("textprep")
    yield (
        "textprep's whole build",
        f"{len(pages) / ours.seconds:.1f} pages a second, {memory(ours)}",
    )
    for name, run in runs.items():
        ratio = run.seconds / ours.seconds
        yield name, f"{len(pages) / run.seconds:.1f} pages a second; textprep is {ratio:.2f} times"


def phases(bench: Bench) -> Lines:
    """The phases take nine tenths of what `top` keeps. Each record gets a random score."""
    folder, draw = bench.scratch / "scored", random.Random(0)
    for file in bench.files:
        scored = (record | {"edu": draw.random()} for record in read_records([file]))
        write_records(folder / file.name, scored)
    plain = bench.build(*POOL, "--shuffle", corpus=folder)
    tokens = json.loads(bench.compare({"": plain}, once=True)[""].stdout)["ledger"]["tokens"]
    budgets = {"main": tokens["written"] * 39 // 100, "later": tokens["written"] * 3 // 100}
    (job := bench.scratch / "job.toml").write_text(PHASES.format(**budgets))
    command = [*TEXTPREP, "build", job, folder, "--shuffle", "--json", *POOL]
    runs = bench.compare({"plain": plain, "phases": lambda out: timed([*command, "-o", out])})
    for name, run in runs.items():
        ratio = run.seconds / runs["plain"].seconds
        yield name, f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"


def query(bench: Bench) -> Lines:
    """Of made-up documents. The peer scans the same table as a Parquet file."""
    folder, draw = bench.scratch / "short", random.Random(0)
    folder.mkdir()
    out, job = bench.scratch / "queried", bench.scratch / "job.toml"
    for number in range(QUERIED_FILES):
        rows = range(DOCUMENTS_IN_A_FILE)
        columns = {
            "text": [f"Page {row} of file {number}" + " again" * (row % 9) for row in rows],
            "url": [f"https://site{draw.randrange(100_000)}.example/" for _ in rows],
            "edu": [draw.random() for _ in rows],
        }
        pq.write_table(pa.table(columns), folder / f"{number:02d}.parquet")
        if (files := number + 1) in (QUERIED_FILES // 10, QUERIED_FILES):
            documents = files * DOCUMENTS_IN_A_FILE
            job.write_text(ONE_PHASE.format(budget=2 * documents))
            run = timed([*TEXTPREP, "build", job, folder, "--shuffle", *POOL, "-o", out])
            yield (
                f"top and a phase of {documents:,} documents",
                f"{run.seconds:.0f} s, {memory(run)}",
            )

    table = bench.scratch / "documents.parquet"
    pq.write_table(textprep.query(out, "from documents"), table)
    scan = QUERY.replace("from documents", f"from '{table}'")
    runs = bench.compare(
        {
            "DuckDB": lambda _: timed([sys.executable, "-c", SCAN, scan]),
            "textprep query": lambda _: timed([*TEXTPREP, "query", out, QUERY]),
        }
    )
    for name, run in runs.items():
        ratio = run.seconds / runs["DuckDB"].seconds
        yield name, f"{run.seconds:.2f} s, {ratio:.1f} times, {run.driver_mb:,.0f} MB"
