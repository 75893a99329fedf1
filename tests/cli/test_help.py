import os
import pty
import re
import shlex
import sys
import termios

import pytest
import typer

from textprep.cli.main import app
from textprep.cli.terminal import say_table, say_warnings

COMMANDS = typer.main.get_command(app).commands


def test_every_help_fits_80_columns_and_has_every_flag(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    group = typer.main.get_command(app)

    def help_of(*words):
        group.main(list(words), prog_name="textprep", standalone_mode=False)
        text = capsys.readouterr().out
        assert max(map(len, text.splitlines())) < 80
        return text

    assert set(re.findall(r"^  ([a-z-]+)  ", help_of("--help"), re.MULTILINE)) == set(COMMANDS)
    for name, command in COMMANDS.items():
        flags = {flag for option in command.params for flag in option.opts if flag[:2] == "--"}
        listed = re.findall(r"^  (?:-o, )?(--[a-z-]+)", help_of(name, "--help"), re.MULTILINE)
        assert sorted(listed) == sorted(flags)
    brief = help_of("build", "-h")
    assert "--seq-len N" in brief and "--max-nesting" not in brief and "more flags" in brief


@pytest.mark.parametrize("name", COMMANDS)
def test_the_examples_parse(name):
    for example in COMMANDS[name].epilog.splitlines():
        assert example.split()[:2] == ["textprep", name]
        COMMANDS[name].make_context(name, shlex.split(example)[2:])


def test_a_terminal_gets_lines_that_fit_and_a_log_gets_whole_ones(capsys, monkeypatch):
    value = "1,000 read = " + " + ".join(["100 near-duplicate"] * 10)
    path = "/a-long/path" * 9
    say_table([("Documents", value)])
    assert capsys.readouterr().out == f"Documents  {value}\n"

    master, slave = pty.openpty()
    termios.tcsetwinsize(slave, (24, 80))
    with open(slave, "w") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        patch.setattr(sys, "stderr", terminal)
        say_table([("Documents", value)])
        say_warnings([f"See {path} \x1b[2J end."])
        screen = b""
        while b"end." not in screen:
            screen += os.read(master, 4096)
    os.close(master)
    table, _, warning = screen.decode().partition("warning:")
    first, *others = table.splitlines()
    assert table.split() == ["Documents", *value.split()] and len(first) <= 80
    assert others and all(len(line) <= 80 and line.startswith(" " * 11) for line in others)
    assert path in warning and "\x1b" not in warning
