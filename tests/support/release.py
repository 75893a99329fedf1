"""Runs a release of textprep, taken from git, beside the code under test."""

import json
import os
import subprocess
import sys

import pytest

from support import ROOT

RELEASE = "5ae15ae"

# Runs under the release. Each job is a function's name, its arguments and its keywords.
RUN_JOBS = """
import json, os, sys
import textprep

assert textprep.__file__.startswith(os.environ["PYTHONPATH"]), textprep.__file__
for function, arguments, keywords in json.load(sys.stdin):
    output = getattr(textprep, function)(*arguments, **keywords, executor="inline").output
    if function == "build":
        sampler = textprep.open_dataset(output).sampler(seed=1)
        sampler.advance(5)
        with open(f"{output}.sampler.json", "w") as file:
            json.dump({"state": sampler.state_dict(), "rest": list(sampler)}, file)
"""


def unpack_release(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("there is no git history")
    archive = subprocess.run(["git", "archive", RELEASE, "textprep"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"the git history does not reach {RELEASE}")
    subprocess.run(["tar", "x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run_with_release(source, jobs):
    """Beside each dataset it leaves OUT.sampler.json: a state, and the rows that follow it."""
    result = subprocess.run(
        [sys.executable, "-c", RUN_JOBS],
        input=json.dumps(jobs, default=str),
        text=True,
        capture_output=True,
        cwd=source,
        env=os.environ | {"PYTHONPATH": str(source)},
    )
    assert result.returncode == 0, result.stderr
