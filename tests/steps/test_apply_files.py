"""What a function of `--apply` reads besides the record is part of its key."""

import os
import shutil
from functools import cache
from importlib.metadata import packages_distributions

import pytest
from support import build, documents, manifest, reference, settle, write

from textprep.errors import UsageError
from textprep.passes import sources
from textprep.steps.apply import functions

START = """
import functools, os, pathlib, tempfile
LISTS = pathlib.Path(__file__).parent / "lists"
def read():
    return (LISTS / "bad.txt").read_text().split()
def keep(record):
    return None if record["text"] in words() else record["text"]
"""
WAYS = {
    "at import": "WORDS = read()\ndef words(): return WORDS",
    "at each call": "words = read",
    "cached": "words = functools.cache(read)",
    "in a global": "KEPT = []\ndef words():\n if not KEPT: KEPT.extend(read())\n return KEPT",
    "with a temporary file": """
def words():
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "copy").write_text(" ".join(read()))
        with open(LISTS.parent / "log", "a") as log:
            log.write("called")
        return pathlib.Path(folder, "copy").read_text().split()
""",
}
TEXTS = ["ant", "bee", "cat", "dog"]
installed_packages = cache(packages_distributions)


@pytest.fixture
def run(tmp_path, out, monkeypatch):
    """Builds from four units, and returns how many were made and which texts stay."""
    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", 0)
    for text in TEXTS:
        write(tmp_path / f"in/{text}.jsonl", [text])
    write(tmp_path / "code/lists/bad.txt", b"ant")
    settle()

    def run(function, output=out, **settings):
        summary = build(tmp_path / "in", output, apply=function, pack="none", eos=False, **settings)
        kept = summary.dry_run or [text for text in TEXTS if reference()(text) in documents(output)]
        return summary.units_tokenized, kept

    return run


def named(tmp_path, program):
    return f"{write(tmp_path / 'code/rules.py', (START + program).encode())}:keep"


def given(tmp_path, program):
    names = {"__name__": "__main__", "__file__": str(tmp_path / "code/rules.py")}
    exec(START + program, names)
    return names["keep"]


def check_edits(run, function, tmp_path, out, redone=2, **settings):
    """Only two texts change. But a list that is read at import is part of the function."""
    assert run(function, **settings) == (4, ["bee", "cat", "dog"])
    write(tmp_path / "code/lists/bad.txt", b"ant")
    assert run(function, **settings)[0] == 0
    write(tmp_path / "code/lists/bad.txt", b"dog")
    assert run(function, dry_run=True)[0] == 4
    assert run(function, **settings) == (redone, ["ant", "bee", "cat"])
    assert run(function, **settings)[0] == 0
    run(function, tmp_path / "fresh")
    assert manifest(out) == manifest(tmp_path / "fresh")


@pytest.mark.parametrize("way", WAYS)
def test_an_edited_list_redoes_the_work(run, tmp_path, out, way):
    check_edits(run, named(tmp_path, WAYS[way]), tmp_path, out, 4 if way == "at import" else 2)


def test_a_callable_with_a_cache_that_the_program_has_filled(run, tmp_path, out):
    function = given(tmp_path, WAYS["cached"])
    function({"text": "a trial"})
    check_edits(run, function, tmp_path, out)


@pytest.mark.ray
@pytest.mark.parametrize(("make", "way"), [(named, "in a global"), (given, "cached")])
def test_on_workers_that_have_the_old_list(on_ray, run, tmp_path, out, make, way):
    check_edits(run, make(tmp_path, WAYS[way]), tmp_path, out, executor="ray")


def test_a_pools_worker_reports_what_it_has_read(run, tmp_path):
    function = given(tmp_path, WAYS["cached"])
    assert run(function, executor="local", workers=1) == (4, ["bee", "cat", "dog"])
    assert run(function)[0] == 0
    write(tmp_path / "code/lists/bad.txt", b"dog")
    assert run(function) == (2, ["ant", "bee", "cat"])


def test_a_callable_that_keeps_an_old_list_is_refused(run, tmp_path):
    function = given(tmp_path, WAYS["in a global"])
    assert [run(function)[0] for _ in range(2)] == [4, 0]
    write(tmp_path / "code/lists/bad.txt", b"dog")
    with pytest.raises(UsageError, match=r"may still hold .*bad\.txt"):
        run(function)
    assert run(given(tmp_path, WAYS["in a global"])) == (2, ["ant", "bee", "cat"])


def test_a_copy_of_the_code_reads_its_own_list(run, tmp_path):
    run(named(tmp_path, WAYS["cached"]))
    write(shutil.copytree(tmp_path / "code", tmp_path / "copy") / "lists/bad.txt", b"dog")
    assert run(f"{tmp_path}/copy/rules.py:keep")[1] == ["ant", "bee", "cat"]


@pytest.mark.parametrize(
    "program",
    [
        "def words(): return [path.read_text() for path in LISTS.glob('*.txt')]",
        "def words():\n try: return read() + [(LISTS / 'more.txt').read_text()]\n"
        " except OSError: return read()",
    ],
)
def test_a_list_that_appears(run, tmp_path, program):
    assert [run(named(tmp_path, program))[0] for _ in range(2)] == [4, 0]
    write(tmp_path / "code/lists/more.txt", b"bee")
    assert run(named(tmp_path, program))[1] == ["cat", "dog"]


def test_a_file_for_each_record_redoes_only_its_own(run, tmp_path, monkeypatch):
    monkeypatch.setattr(functions, "MOST_OPENED", 0)
    for text in TEXTS:
        write(tmp_path / "code/lists" / text, text.encode())
    function = named(tmp_path, "def keep(record): return (LISTS / record['text']).read_text()")
    run(function)
    write(tmp_path / "code/lists/ant", b"bee")
    assert run(function) == (1, ["bee", "cat", "dog"])


@pytest.mark.parametrize("make", [named, given])
def test_a_variable_or_a_release_that_the_code_names(run, tmp_path, monkeypatch, make):
    metadata = write(tmp_path / "site-packages/insects-1.dist-info/METADATA", b"Name: insects\n")
    write(metadata.with_name("top_level.txt"), b"insects")
    write(tmp_path / "site-packages/insects.py", b"")
    monkeypatch.syspath_prepend(tmp_path / "site-packages")
    # Listing every installed package takes half a second.
    monkeypatch.setattr("importlib.metadata.packages_distributions", installed_packages)
    function = make(tmp_path, "def words():\n import insects\n return [os.getenv('UNWANTED')]")
    made = []
    for release, variable in ["1a", "1a", "1b", "2b"]:
        write(metadata, f"Name: insects\nVersion: {release}\n".encode())
        monkeypatch.setitem(os.environ, "UNWANTED", variable)
        made.append(run(function)[0])
    assert made == [4, 0, 4, 4]
