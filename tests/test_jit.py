import shutil
import subprocess
import sys

from support import ROOT, write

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


def test_an_upgrade_in_place_uses_no_stale_kernel(tmp_path):
    """The kernel's file stays as it is, while its helper changes and its type is renamed."""
    package = write(tmp_path / "textprep/toy/kernel.py", KERNEL).parents[1]
    for name in ("__init__.py", "jit.py", "arrays.py"):
        shutil.copy(ROOT / "textprep" / name, package)

    def run(name, factor):
        write(package / "toy/helper.py", HELPER.format(name=name, factor=factor).encode())
        command = [sys.executable, "-B", "-c", "import textprep.toy.kernel"]
        return subprocess.check_output(command, cwd=tmp_path, text=True).split()

    assert run("Old", 2) == ["10", "0"]
    assert run("Old", 2) == ["10", "1"]
    assert run("New", 3) == ["15", "0"]
