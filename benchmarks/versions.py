"""Today's textprep against other copies of it: the release, and itself without a tuning."""

import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from bench import HERE, TEXTPREP, Bench, Lines, memory
from curation import RULE_SETS
from measure import Run, timed
from other_tokenizers import TOKENIZERS, UNKNOWN_TOKENS

RELEASE = "dcb6cb5"
# The functions that exist only for speed: each one's module, and what stands in for it there.
SWITCHED_OFF = {
    "tune_heap": ("engine/resources.py", "lambda: None"),
    "write_directly": ("storage/local.py", "lambda file, buffers: file.writelines(buffers)"),
}
# In one process, since the release had no pool, which would flatter today's code.
INLINE = ["build", "--executor", "inline"]
NO_TOKENS = ["--no-eos", "--no-bos", "--pad-id", "0"]
COMMANDS = {
    "build": ["build"],
    "build inline": INLINE,
    "four rule sets, pii": [*INLINE, *RULE_SETS, "--clean", "pii"],
    "--language": [*INLINE, "--language", "en"],
    "--dedup --shuffle": [*INLINE, "--dedup", "--shuffle"],
    "--near-dedup": [*INLINE, "--near-dedup"],
    **{
        label: [*INLINE, *NO_TOKENS, "--tokenizer", TOKENIZERS[label]]
        for label in ("SmolLM2", "BERT", "T5")
    },
    "train-bpe": ["train-bpe", "--executor", "inline"],
}


def copy_of_today(folder: Path) -> Path:
    shutil.copytree(HERE.parent / "textprep", folder / "textprep")
    return folder


def copy_of_release(folder: Path) -> Path:
    folder.mkdir()
    archive = subprocess.check_output(["git", "archive", RELEASE, "textprep"], cwd=HERE.parent)
    subprocess.run(["tar", "x", "-C", folder], input=archive, check=True)
    return folder


def case_of(source: Path, command: list[str], corpus: Path) -> Callable[[Path], Run]:
    environment = ["env", f"--chdir={source}", f"PYTHONPATH={source}"]
    return lambda out: timed([*environment, *TEXTPREP, *command, corpus, "--json", "-o", out])


def _against_the_first(bench: Bench, sources: dict[str, Path], labels: list[str]) -> Lines:
    for label in labels:
        command = COMMANDS[label]
        commands = dict.fromkeys(sources, command)
        if label in UNKNOWN_TOKENS:  # the release did not stop at those
            commands["today"] = [*command, "--unknown-token", UNKNOWN_TOKENS[label]]
        warm_up = {name: case_of(p, commands[name], bench.megabyte) for name, p in sources.items()}
        bench.compare(warm_up, once=True)  # compiles each copy's modules and kernels
        runs = bench.compare(
            {name: case_of(p, commands[name], bench.corpus) for name, p in sources.items()}
        )
        first = next(iter(runs.values()))
        for name, run in runs.items():
            ratio = run.seconds / first.seconds
            yield f"{label}, {name}", f"{run.seconds:.1f} s, {ratio:.2f} times, {memory(run)}"


def release(bench: Bench) -> Lines:
    released = copy_of_release(bench.scratch / "release")
    sources = {RELEASE: released, "today": copy_of_today(bench.scratch / "today")}
    yield from _against_the_first(bench, sources, list(COMMANDS)[1:])


def tunings(bench: Bench) -> Lines:
    sources = {"as it is": copy_of_today(bench.scratch / "today")}
    for function, (module, stand_in) in SWITCHED_OFF.items():
        sources[f"without {function}"] = copy = copy_of_today(bench.scratch / function)
        path = copy / "textprep" / module
        if f"def {function}(" not in (code := path.read_text()):
            sys.exit(f"{module} has no {function} to switch off. Mend SWITCHED_OFF.")
        path.write_text(f"{code}\n{function} = {stand_in}\n")
    yield from _against_the_first(bench, sources, ["build"])
