"""What curation costs: against the plain build, against datatrove, and on extreme documents."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from bench import HERE, ONE_CORE, POOL, TEXTPREP, Bench, Lines, megabytes, memory
from measure import Run, timed

from textprep.config.jobs import BuildJob
from textprep.passes.sources import Corpus
from textprep.steps.base import Texts

RULE_SETS = ["--quality", "gopher-repetition,gopher,c4,fineweb"]
PEER_BYTES = 3_000_000  # datatrove needs about a minute for this much
BUILD_BYTES = 200_000_000
MB = 1_000_000
BATCH_DOCUMENTS = 2000
TRAIN = """
import fasttext, sys
model = fasttext.train_supervised(sys.argv[1], wordNgrams=2, bucket=200_000, verbose=0)
model.save_model(sys.argv[2])
"""


def read_records(files: list[Path]) -> Iterator[dict[str, str]]:
    return (json.loads(line) for file in files for line in file.open("rb"))


def write_records(path: Path, records: Iterable[Mapping[str, object]]) -> Path:
    path.parent.mkdir(exist_ok=True)
    with path.open("w") as file:
        file.writelines(json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return path


def on_one_core(corpus: Path, *flags: object) -> Callable[[Path], Run]:
    command = [*ONE_CORE, *TEXTPREP, "build", corpus, "--executor", "inline", "--workers", 1]
    return lambda out: timed([*command, *flags, "-o", out])


def _classifier(bench: Bench) -> Path:
    """Of the usual shape, with 100 dimensions and bigrams. It tells long documents from short."""
    lines, model = bench.scratch / "labelled.txt", bench.scratch / "model.bin"
    with lines.open("w") as file:
        for record in read_records([bench.megabyte]):
            label = "long" if len(record["text"]) > 2000 else "short"
            print(f"__label__{label}", *record["text"].split(), file=file)
    subprocess.run([sys.executable, "-c", TRAIN, lines, model], check=True)
    return model


def curation(bench: Bench) -> Lines:
    """Each step alone. `--where` and `--apply` keep every record, so that they save no work."""
    corpus = bench.scratch / "scored"
    for file in bench.files:
        fields = {"meta": {"score": 4}, "language": "en"}
        write_records(corpus / file.name, (record | fields for record in read_records([file])))
    (code := bench.scratch / "step.py").write_text("def same(record):\n    return record['text']\n")
    variants = {
        "plain": [],
        "--where": ["--where", "meta.score > 3 and language in ('en', 'de')"],
        "--apply": ["--apply", f"{code}:same"],
        "four rule sets": RULE_SETS,
        # Without the rule that removes the most lines, more is left to tokenize.
        "the same, as FineWeb sets them": [
            *RULE_SETS,
            "--thresholds",
            "c4.terminal_punctuation=false",
        ],
        "--clean pii": ["--clean", "pii"],
        "--language en": ["--language", "en"],
        "--classifier": ["--classifier", _classifier(bench), "--classifier-label", "long"],
    }
    bench.compare({"": bench.build(*RULE_SETS, "--clean", "pii", corpus=bench.files[0])}, once=True)
    cases = {name: bench.build(*POOL, *flags, corpus=corpus) for name, flags in variants.items()}
    runs = bench.compare(cases)
    for name, run in runs.items():
        ratio = run.seconds / runs["plain"].seconds
        yield name, f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"

    out = bench.scratch / "refreshed"
    first = bench.build(*RULE_SETS)(out)
    again = bench.build(*RULE_SETS, "--thresholds", "gopher.min_words=100")(out)
    yield (
        "a new threshold",
        f"{again.seconds:.1f} s, {again.seconds / first.seconds:.0%} of a build",
    )


def models(bench: Bench) -> Lines:
    """Against the plain build plus the time that the model's own calls take."""
    classifier = _classifier(bench)
    steps = {
        "--language": (["en"], []),
        "--classifier": ([classifier, "--classifier-label", "long"], [classifier]),
    }
    for flag, (values, model) in steps.items():

        def alone(_: Path, model: list[Path] = model) -> Run:
            run = timed([sys.executable, HERE / "model_only.py", bench.corpus, *model])
            return replace(run, seconds=float(run.stdout))

        cases = {"plain": bench.build(*POOL), flag: bench.build(*POOL, flag, *values)}
        plain, ours, theirs = (run.seconds for run in bench.compare(cases | {"": alone}).values())
        ratio = ours / (plain + theirs)
        yield flag, f"{ours:.1f} s, {ratio:.2f} times {plain:.1f} s plain + {theirs:.1f} s alone"


def _seconds_in_rule_sets(path: Path, records: list[dict[str, str]]) -> float:
    job = BuildJob(inputs=[str(path)], output="unused", quality=RULE_SETS[1].split(","))
    steps = Corpus(job).steps

    def measure(batch: list[dict[str, str]]) -> None:
        texts = Texts([record["text"].encode() for record in batch])
        for step in steps:
            texts = step.run(texts, None).texts

    measure(records[:1])  # which loads the kernels
    started = time.process_time()
    for start in range(0, len(records), BATCH_DOCUMENTS):
        measure(records[start : start + BATCH_DOCUMENTS])
    return time.process_time() - started


def quality_peer(bench: Bench) -> Lines:
    """One core each. datatrove's time is that of its filters alone, and ours is given both ways."""
    corpora = {"the corpus": bench.files}
    if data := os.environ.get("TEXTPREP_TEST_DATA"):
        corpora["web pages"] = [Path(data, "web/pages.jsonl")]
    for name, files in corpora.items():
        records = list(read_records(files))
        step = max(round(megabytes(files) * MB / PEER_BYTES), 1)
        sample = write_records(bench.scratch / "sample.jsonl", records[::step])
        script = HERE / "peers/quality_with_datatrove.py"
        theirs = (
            megabytes([sample])
            / json.loads(timed([bench.peers, script, sample]).stdout)["cpu_seconds"]
        )

        # A small corpus is repeated, so that the command's start does not decide.
        copies = max(round(BUILD_BYTES / MB / megabytes(files)), 1)
        whole = write_records(bench.scratch / "whole" / "0.jsonl", records * copies)
        ours = megabytes([whole]) / bench.compare({"": on_one_core(whole, *RULE_SETS)})[""].seconds
        alone = megabytes(files) / _seconds_in_rule_sets(whole, records)
        yield f"{name}: datatrove's filters", f"{theirs:.3f} MB/s"
        yield f"{name}: our filters", f"{alone:.1f} MB/s, {alone / theirs:.0f} times"
        yield f"{name}: our whole build", f"{ours:.1f} MB/s, {ours / theirs:.0f} times"


def curation_extremes(bench: Bench) -> Lines:
    """Each document at a tenth of its size and at its size. Linear work takes ten times as long."""
    prose = "\n".join(record["text"] for record in read_records(bench.files[:4])).encode()
    documents = {
        "a document of 100 MB": lambda n: prose[: n * 10 * MB].decode(errors="ignore"),
        "a million equal lines": lambda n: "This is the same line again.\n" * (n * 100_000),
        "10 MB without a space": lambda n: "日本語の文章" * (n * MB // 18),
    }
    flags = "--executor", "inline", *RULE_SETS, "--language", "en", "--clean", "pii"
    for name, document in documents.items():
        cases = {}
        for tenths in (1, 10):
            kept = read_records([bench.megabyte])  # a build that writes nothing fails
            path = write_records(
                bench.scratch / f"{tenths}.jsonl", [{"text": document(tenths)}, *kept]
            )
            cases[str(tenths)] = bench.build(*flags, corpus=path)
        tenth, whole = bench.compare(cases).values()
        yield (
            name,
            f"{whole.seconds:.1f} s, {whole.driver_mb:,.0f} MB; a tenth: {tenth.seconds:.1f} s",
        )
