"""Measures textprep on a folder of JSON Lines files. Every target is a ratio within one run."""

import argparse
import tempfile
from pathlib import Path

from bench import HERE, Bench
from suites import SUITES


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("suites", nargs="*", default=["peers"], help=", ".join(SUITES))
    parser.add_argument("--peers", type=Path, default=HERE.parent / ".venv-peers/bin/python")
    parser.add_argument("--repeat", type=int, default=3)
    arguments = parser.parse_args()
    for name in arguments.suites:
        corpus = arguments.corpus.resolve()
        with tempfile.TemporaryDirectory(dir=corpus.parent) as scratch:
            bench = Bench(corpus, Path(scratch), arguments.peers, arguments.repeat)
            for label, figure in SUITES[name](bench):
                print(f"| {label} | {figure} |", flush=True)


if __name__ == "__main__":
    main()
