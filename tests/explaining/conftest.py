import json

import pytest

from textprep.cli.main import app


@pytest.fixture
def inspect(capsys):
    """The command's output, without a process of its own."""

    def run(*arguments):
        capsys.readouterr()
        app(["inspect", *map(str, arguments)], standalone_mode=False)
        return capsys.readouterr().out

    return run


@pytest.fixture
def dropped(inspect):
    def run(folder, *flags):
        return list(map(json.loads, inspect(folder, "--dropped", "--json", *flags).splitlines()))

    return run
