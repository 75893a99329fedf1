"""Runs the `python` and `sh` blocks of each page, the README too, in order in a scratch folder.

The folder starts with `corpus/`, five JSON Lines files, with `jobs/` and `examples/`, and with
`cl100k_base.tiktoken`. A block that needs more than this machine is marked `bash` or `py` instead.

A `text` block right after one that ran is its output. Each of its lines must have been printed, in
that order. `…` stands for any part of a line, and times and hashes may differ.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, tokenizer_named, write

from textprep.cli.main import app

BLOCK = re.compile(
    r"^```(python|sh|toml title=\S+)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?",
    re.DOTALL | re.MULTILINE,
)
VARYING = re.compile(r"\b\d+\.\d s\b|\bv?[0-9a-f]{11,}\b|\d{4}-\d\d-\d\d[ T][\d:]+Z?")
ANY_BLOCK = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
# A whole line in which a shell would only split the words and take off their quotes.
PLAIN_COMMAND = re.compile(
    r"""^textprep ((?:[\w ./,:=%+-]|'[^'\n]*'|"[^"$`\\\n]*")*)\n""", re.MULTILINE
)
# One line of such a block depends on the shell of another.
NEEDS_ONE_SHELL = re.compile(r"^(cd |export |for |if |\w+=)", re.MULTILINE)
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


def as_case(page):
    code = "".join(code for _, code, _ in BLOCK.findall(page.read_text()))
    # A page only sends jobs through the executor, whose own tests run on the oldest Ray.
    marks = [pytest.mark.ray, pytest.mark.any_ray] if "--executor ray" in code else []
    return pytest.param(page, id=page.stem, marks=marks)


def run_in_bash(code, **variables):
    command = ["bash", "-euc", code]
    result = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert result.returncode == 0, f"{code}\n{result.stderr}"
    print(result.stdout, end="")
    print(result.stderr, end="", file=sys.stderr)


def run_mostly_in_process(code):
    """Starting Python would take most of the time of a small command."""
    for number, part in enumerate(PLAIN_COMMAND.split(code.replace(" \\\n", " "))):
        if number % 2:
            assert not app(shlex.split(part), standalone_mode=False), part
        elif part:
            run_in_bash(part)


def check_output(shown, printed):
    def as_compared(text):
        return [" ".join(line.split()) for line in VARYING.sub("#", text).splitlines()]

    streams = [as_compared(stream) for stream in printed]
    for line in filter(None, as_compared(shown)):
        pattern = re.compile(".*".join(map(re.escape, line.split("…"))))
        lines = next((lines for lines in streams if any(map(pattern.fullmatch, lines))), None)
        assert lines, f"The page shows {line!r}. The output is:\n{printed.out}\n{printed.err}"
        del lines[: next(n for n, real in enumerate(lines) if pattern.fullmatch(real)) + 1]


@pytest.mark.parametrize("page", [as_case(p) for p in PAGES if BLOCK.search(p.read_text())])
def test_examples_run(page, corpus, tmp_path, monkeypatch, request, capfd):
    if re.search(r"^(import|from) torch|torch=True", page.read_text(), re.MULTILINE):
        pytest.importorskip("torch")
    if "TrainingArguments" in page.read_text():
        pytest.importorskip("accelerate")
    if "DPOConfig" in page.read_text():
        pytest.importorskip("trl")
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY", True)
    for folder in ("jobs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    write(
        tmp_path / "cl100k_base.tiktoken",
        tokenizer_named("cl100k_base").files["tokenizer.tiktoken"],
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    names = {"__name__": "example"}
    for language, code, shown in BLOCK.findall(page.read_text()):
        if language == "python":
            exec(compile(code, str(page), "exec"), names)
        elif language == "sh" and "--executor ray" in code:  # a private Ray has its own tests
            run_in_bash(code, RAY_ADDRESS=request.getfixturevalue("ray_address"))
        elif language == "sh" and (page.stem == "README" or NEEDS_ONE_SHELL.search(code)):
            run_in_bash(code)
        elif language == "sh":
            run_mostly_in_process(code)
        else:
            write(tmp_path / language.partition("=")[2], code.encode())
        check_output(shown, capfd.readouterr())


def test_the_readmes_demo_runs(tmp_path):
    assert "\nmake demo " in (ROOT / "README.md").read_text()
    # With this environment in place of the one that `setup` would make.
    command = ["make", "-f", ROOT / "Makefile", "--old-file=setup", "demo", f"VENV={sys.prefix}"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0 and "out/demo is whole" in result.stdout, result.stderr


def prose_of(page):
    return ANY_BLOCK.sub("", page.read_text())


def anchors_of(page):
    """As GitHub makes them from headings: lower case, no punctuation, and hyphens for spaces."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, page):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", prose_of(page))
    assert [link for link in links if not leads_somewhere(link, page)] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_no_output_is_shown_but_what_is_checked(page):
    assert not re.search(r"^```(py|bash)\n[^`]*^```\n\n```text", page.read_text(), re.MULTILINE)
