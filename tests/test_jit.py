import os
import pickle
import shutil
import subprocess
import sys
import time
from contextlib import nullcontext
from functools import partial

from support import ROOT, build, write

from textprep import compiling
from textprep.packing import kernels
from textprep.steps.near_dedup import signatures, survivors
from textprep.steps.quality import c4_lines

RUN = [sys.executable, "-B", "-c", "import textprep.toy.kernel"]
KERNEL = b"""
from textprep.jit import kernel
from textprep.toy.helper import Box, scale

@kernel
def run(box):
    return scale(box.value)

print(run(Box(5)), sum(run.stats.cache_hits.values()))
"""
HELPER = """
from collections import namedtuple
from textprep.jit import inlined

Box = {name} = namedtuple("{name}", "value")

@inlined
def scale(value):
    return value * {factor}
"""


def toy_package(folder):
    package = write(folder / "textprep/toy/kernel.py", KERNEL).parents[1]
    write(package / "toy/helper.py", HELPER.format(name="Box", factor=2).encode())
    for name in ("__init__.py", "jit.py", "arrays.py", "compiling.py"):
        shutil.copy(ROOT / "textprep" / name, package)
    return package


def test_an_upgrade_in_place_uses_no_stale_kernel(tmp_path):
    """The kernel's file stays as it is, while its helper changes and its type is renamed."""
    package = toy_package(tmp_path)

    def run(name, factor):
        write(package / "toy/helper.py", HELPER.format(name=name, factor=factor).encode())
        return subprocess.check_output(RUN, cwd=tmp_path, text=True).split()

    assert run("Old", 2) == ["10", "0"]
    assert run("New", 3) == ["15", "0"]


def test_of_two_processes_one_compiles_and_the_other_loads(tmp_path):
    toy_package(tmp_path)
    both = [subprocess.Popen(RUN, cwd=tmp_path, stdout=subprocess.PIPE, text=True) for _ in "ab"]
    assert sorted(process.communicate()[0] for process in both) == ["10 0\n", "10 1\n"]


def test_helpers_take_the_last_work_first(tmp_path):
    marks = [tmp_path / name for name in "abc"]
    with compiling.compiling_ahead([partial(os.mkdir, mark) for mark in marks], 1):
        while not marks[0].exists():
            time.sleep(0.01)
        assert marks[1].exists() and marks[2].exists()


def test_a_job_says_that_it_compiles_and_its_warm_ups_have_its_types(tmp_path, monkeypatch, capsys):
    def note(warm_ups, cores):
        given.extend(warm_ups)
        return nullcontext()

    def as_if_compiling(record):
        compiling.announce()
        return record["text"]

    given, lines = [], [f"The mill stood by the river {n} times." for n in range(9)]
    monkeypatch.setattr(compiling, "compiling_ahead", note)
    settings = {"quality": "c4", "near_dedup": True, "pack": "best-fit", "apply": as_if_compiling}
    pages = write(tmp_path / "a.jsonl", ["\n".join(lines)] * 2)
    build(pages, tmp_path / "out", executor="auto", progress=True, **settings)
    assert capsys.readouterr().err.count(": compiling, once after an install") == 1

    used = [c4_lines._edit, signatures._sign, signatures._keys, survivors.least_joined]
    used += [survivors.first_with_key, kernels._split, kernels._place]
    before = [kernel.signatures for kernel in used]
    for warm_up in pickle.loads(pickle.dumps(given)):
        warm_up()
    assert len(given) == 3 and all(before) and [kernel.signatures for kernel in used] == before
