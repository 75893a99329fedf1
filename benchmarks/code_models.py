"""What a code model's data costs, on a corpus whose ids are paths. All of it is one repository."""

import json
import statistics
import sys

from bench import HERE, POOL, Bench, Lines, memory
from measure import timed

from textprep.tokenizers.markers import FIM_MARKERS, GROUP_MARKERS

MARKERS = [
    part
    for token in FIM_MARKERS["StarCoder"] + GROUP_MARKERS["StarCoder"]
    for part in ("--add-token", token)
]
CURATING = "--code", "--quality", "code", "--clean", "secrets", "--fim", 0.5
GROUPING = "--code", "--group-by", "repo"
BEST_FIT = "--pack", "best-fit", "--seq-len", 8192


def code(bench: Bench) -> Lines:
    (folder := bench.scratch / "repository").mkdir()
    for file in bench.files:
        records = (r | {"repo": "linux", "path": r["id"]} for r in map(json.loads, file.open("rb")))
        lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
        (folder / file.name).write_text("".join(lines))
    cases = {
        "plain": (),
        "rules, secrets and --fim 0.5": CURATING,
        "--group-by": GROUPING,
        "plain, best-fit": BEST_FIT,
        "all of them, best-fit": (*CURATING, *GROUPING, *BEST_FIT),
    }
    builds = {name: bench.build(*POOL, *MARKERS, *of, corpus=folder) for name, of in cases.items()}
    runs = bench.compare(builds)
    for name, run in runs.items():
        ratio = run.seconds / runs["plain"].seconds
        yield name, f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"


def span_corruption(bench: Bench) -> Lines:
    sentinels = [part for n in range(100) for part in ("--add-token", f"<extra_id_{n}>")]
    bench.build(*POOL, *sentinels, "--seq-len", 568)(dataset := bench.scratch / "rows")
    rates: dict[tuple[str, ...], list[float]] = {(): [], ("--spans",): []}
    for _ in range(bench.repeat):
        for flags, figures in rates.items():
            run = timed([sys.executable, HERE / "read_rows.py", dataset, 8, *flags])
            figures.append(json.loads(run.stdout)["rate"])
    plain, spans = map(statistics.median, rates.values())
    yield "plain rows of 568 ids, shuffled", f"{plain:,.0f} rows/s"
    yield "with span corruption", f"{spans:,.0f} rows/s, {spans / plain:.2f} of that"
