"""From WARC files: against a bare script, against datatrove, and with a large blocklist.

The corpus of these suites is a folder of `.warc.gz` files. `dedup_lines` takes JSON Lines.
"""

import gzip
import json
import shutil
import sys
from itertools import cycle
from pathlib import Path

import pyarrow.dataset
from bench import HERE, ONE_CORE, POOL, TEXTPREP, Bench, Lines, megabytes, memory
from curation import on_one_core, read_records, write_records
from measure import Run, timed

CRAWL_BYTES, CRAWL_FILES = 1_000_000_000, 8
PEER_BYTES = 20_000_000  # datatrove needs over a minute for this much
BLOCKED_DOMAINS = 5_000_000


def _parts(bench: Bench) -> list[Path]:
    return sorted(bench.corpus.glob("*.warc.gz"), key=lambda file: file.stat().st_size)


def _crawl(bench: Bench, files: list[Path], times: int = 1) -> Path:
    """A small corpus is repeated. Each file starts differently, so that none is reused."""
    folder, parts = bench.scratch / "crawl", cycle(files)
    folder.mkdir()
    for number in range(times * CRAWL_FILES):
        head = b"WARC/1.0\r\nWARC-Type: warcinfo\r\nContent-Length: 8\r\n\r\n%08d\r\n\r\n" % number
        with (folder / f"{number}.warc.gz").open("wb") as file:
            file.write(gzip.compress(head))
            while file.tell() < CRAWL_BYTES / CRAWL_FILES:
                file.write(next(parts).read_bytes())
    return folder


def _pages(run: Run) -> int:
    documents = json.loads(run.stdout)["ledger"]["documents"]
    return documents["read"] - documents["dropped"]["not_a_page"]


def _warm_up(bench: Bench) -> None:
    bench.compare({"": bench.build("--preset", "fineweb", corpus=_parts(bench)[0])}, once=True)


def crawl(bench: Bench) -> Lines:
    _warm_up(bench)
    folder, blocklist = _crawl(bench, _parts(bench)), bench.scratch / "domains"
    blocklist.write_text("".join(f"site-{n}.example\n" for n in range(BLOCKED_DOMAINS)))
    runs = bench.compare(
        {
            "the bare script": lambda _: timed([sys.executable, HERE / "extract_only.py", folder]),
            "the default build": bench.build(*POOL, corpus=folder),
            "--blocklist": bench.build(*POOL, "--blocklist", blocklist, corpus=folder),
            "--preset fineweb": bench.build(*POOL, "--preset", "fineweb", corpus=folder),
        }
    )
    size, pages = megabytes(list(folder.iterdir())), _pages(runs["the default build"])
    yield "the crawl", f"{size:,.0f} MB, {pages:,} pages"
    for name, run in runs.items():
        ratio = run.seconds / runs["the bare script"].seconds
        yield name, f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"
    stages = json.loads(runs["--blocklist"].stdout)["stage_seconds"]
    yield f"reading {BLOCKED_DOMAINS:,} domains", f"{stages['Reading blocklists']:.1f} s"


def crawl_tenfold(bench: Bench) -> Lines:
    flags = *POOL, "--preset", "fineweb", "--dedup-lines", 6
    folder = _crawl(bench, _parts(bench), times=10)
    run = bench.compare({"": bench.build(*flags, corpus=folder)}, once=True)[""]
    yield f"{_pages(run):,} pages", f"{run.seconds:.0f} s, {memory(run)}"


def crawl_peer(bench: Bench) -> Lines:
    """One core each. Ours is a whole build. datatrove's time leaves out its start and dedup."""
    _warm_up(bench)
    sample = bench.scratch / "sample"
    sample.mkdir()
    for part in _parts(bench):
        if megabytes([*sample.iterdir(), part]) * 1e6 > PEER_BYTES and any(sample.iterdir()):
            break
        shutil.copy(part, sample)

    theirs = {}
    for extractor in ("trafilatura", "resiliparse"):
        script = HERE / "peers/fineweb_with_datatrove.py"
        command = [*ONE_CORE, bench.peers, script, sample, extractor, bench.scratch / "signatures"]
        theirs[extractor] = found = json.loads(timed(command).stdout)
        flags = "--preset", "fineweb", "--no-near-dedup", "--extract", extractor
        timed([*TEXTPREP, "curate", sample, *flags, "-o", (out := bench.scratch / extractor)])
        kept = set(pyarrow.dataset.dataset(out / "train").to_table()["url"].to_pylist())
        agreement = 1 - len(kept ^ set(found["kept"])) / found["pages"]
        counts = f"we keep {len(kept)}, and datatrove {len(found['kept'])}"
        yield f"agreement with {extractor}", f"{agreement:.1%} of {found['pages']} pages; {counts}"

    # The same pages, over and over.
    case = on_one_core(_crawl(bench, sorted(sample.iterdir())), "--preset", "fineweb", "--json")
    run = bench.compare({"": case}, once=True)[""]
    ours = _pages(run) / run.seconds
    yield "textprep", f"{ours:.0f} pages a second"
    for extractor, found in theirs.items():
        rate = found["pages"] / found["seconds"]
        yield f"datatrove with {extractor}", f"{rate:.1f} pages a second; {ours / rate:.1f} times"


def dedup_lines(bench: Bench) -> Lines:
    flags = *POOL, "--dedup-lines", 6
    plain, run = bench.compare({"": bench.build(*POOL), "lines": bench.build(*flags)}).values()
    removed = json.loads(run.stdout)["lines_removed"]
    yield "plain", f"{plain.seconds:.1f} s, {memory(plain)}"
    yield (
        "--dedup-lines 6",
        f"{run.seconds:.1f} s, {run.seconds / plain.seconds:.2f} times, {memory(run)}; "
        f"{removed:,} lines removed",
    )


def dedup_lines_tenfold(bench: Bench) -> Lines:
    """Each copy of the corpus has lines of its own, and one line stands in every document."""
    folder = bench.scratch / "tenfold"
    for copy in range(10):
        for file in bench.files:
            texts = (record["text"].replace("\n", f" {copy}\n") for record in read_records([file]))
            records = ({"text": f"{text}\nAll rights reserved."} for text in texts)
            write_records(folder / f"{copy}-{file.name}", records)
    case = bench.build(*POOL, "--dedup-lines", 6, corpus=folder)
    run = bench.compare({"": case}, once=True)[""]
    yield f"{megabytes(list(folder.iterdir())):,.0f} MB", f"{run.seconds:.0f} s, {memory(run)}"
