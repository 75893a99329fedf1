import sys
from subprocess import CompletedProcess

import pytest

from textprep.cli.main import run_command


@pytest.fixture
def run(capsys, monkeypatch):
    """As `support.cli`, with the exit status and both streams, but in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["textprep", *map(str, arguments)])
        capsys.readouterr()
        return CompletedProcess(sys.argv, run_command(), *capsys.readouterr())

    return run
