"""What the suites share: a corpus, a scratch folder and the commands."""

import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import psutil
from measure import Run, compare, timed

from textprep.tokenizers.loading import load_tokenizer

HERE = Path(__file__).parent
TEXTPREP = [sys.executable, "-m", "textprep"]
ONE_CORE = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]  # put it before a command
# What a large build chooses on one machine. Cases that are compared must all run in the same way.
POOL = "--executor", "local"
Lines = Iterator[tuple[str, str]]


@dataclass
class Bench:
    corpus: Path
    scratch: Path
    peers: Path
    repeat: int

    @property
    def files(self) -> list[Path]:
        return sorted(self.corpus.glob("*.jsonl"))

    @property
    def definition(self) -> Path:
        path = self.scratch / "tokenizer.json"
        path.write_bytes(load_tokenizer("gpt2").files["tokenizer.json"])
        return path

    def build(self, *flags: object, corpus: Path | None = None) -> Callable[[Path], Run]:
        command = [*TEXTPREP, "build", corpus or self.corpus, "--json", *flags]
        return lambda out: timed([*command, "-o", out])

    def train(self, *flags: object) -> Callable[[Path], Run]:
        return lambda out: timed([*TEXTPREP, "train-bpe", self.corpus, "--json", *flags, "-o", out])

    def floor(self, out: Path, *prefix: str) -> Run:
        command = [sys.executable, HERE / "floor.py", self.corpus, out, self.definition]
        return timed([*prefix, *command])

    def compare(
        self, cases: dict[str, Callable[[Path], Run]], once: bool = False
    ) -> dict[str, Run]:
        return compare(cases, self.scratch / "out", 1 if once else self.repeat)

    @property
    def megabyte(self) -> Path:
        """The first megabyte of the corpus's shorter lines."""
        path, lines = self.scratch / "megabyte.jsonl", self.files[0].open("rb")
        short = b"".join(line for line in lines if len(line) < 50_000)
        path.write_bytes(short[: short.rindex(b"\n", 0, 1_000_000) + 1])
        return path

    def tiny_files(self, *counts: int) -> Iterator[tuple[int, Path]]:
        """One folder, grown to each count of files of one short document."""
        corpus = self.scratch / "tiny"
        for made, count in pairwise((0, *counts)):
            for number in range(made, count):
                (folder := corpus / str(number // 1000)).mkdir(parents=True, exist_ok=True)
                (folder / f"{number}.jsonl").write_text(json.dumps({"text": f"file {number}"}))
            yield count, corpus

    def linked(self, name: str, files: list[Path]) -> Path:
        """Hard links, which count as separate files."""
        folder = self.scratch / name
        folder.mkdir()
        for number, file in enumerate(files):
            (folder / f"{number:04d}.jsonl").hardlink_to(file)
        return folder


def megabytes(files: list[Path]) -> float:
    return sum(file.stat().st_size for file in files) / 1e6


def executor_of(run: Run) -> str:
    return json.loads(run.stdout)["executor"]


def memory(run: Run) -> str:
    return f"driver {run.driver_mb:,.0f} MB, largest worker {run.worker_mb:,.0f} MB"


@contextmanager
def running_ray() -> Iterator[str]:
    """A stock Ray head. Yields its address."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # so that it asks no cloud
        os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", "--include-dashboard=false", f"--temp-dir={home}/ray"]
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        head = psutil.Popen(command, env=os.environ | {"HOME": home}, **output)
        try:
            if not any("Ray runtime started" in line for line in head.stdout):
                sys.exit("Ray did not start")
            yield f"127.0.0.1:{port}"
        finally:
            for process in [head, *head.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()
