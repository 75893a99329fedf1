"""Fuzzes the readers and the parsers. Only textprep's own errors may come out.

Usage: python tests/fuzz.py TARGET [SECONDS]    (needs atheris; run from a scratch folder)
Each find becomes a file tests/fuzz_finds/TARGET-what-it-is.
"""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["textprep"]):
    from support.fuzz_targets import TARGETS

    from textprep import TextprepError


def main():
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds(Path(scratch))):
            Path(corpus, str(number)).write_bytes(seed)

        def one_input(data):
            with suppress(TextprepError):
                target(data, Path(scratch))

        limits = [f"-max_total_time={int((sys.argv[2:] or [60])[0])}", "-timeout=20"]
        atheris.Setup([sys.argv[0], corpus, *limits, "-rss_limit_mb=2000"], one_input)
        atheris.Fuzz()


main()
