import re
import runpy

import pytest
import typer
from support import ROOT

from textprep import TextprepError
from textprep.cli.main import app
from textprep.config.jobs import BuildJob, SourceSettings
from textprep.config.loading import load_settings

PAGE = (ROOT / "docs/settings.md").read_text(encoding="utf-8")


def test_the_page_is_current():
    made = runpy.run_path(str(ROOT / "scripts/settings_page.py"))["page"]()
    assert made + "\n" == PAGE, "Run: python scripts/settings_page.py > docs/settings.md"


def test_the_page_has_every_flag():
    commands = typer.main.get_command(app).commands.values()
    flags = {
        flag for command in commands for p in command.params for flag in p.opts if flag[:2] == "--"
    }
    assert flags == set(re.findall(r"^\| `(--[a-z-]+)", PAGE, re.MULTILINE))


def test_a_source_takes_the_keys_that_the_page_says():
    section = PAGE.partition("**These keys are a source's alone.**")[2].partition("\n## ")[0]
    _, table, needs, _, inherited, _, of_job = section.strip().split("\n\n")
    alone = re.findall(r"^\| `(\w+)`", table, re.MULTILINE)
    inherited, of_job = re.findall(r"`(\w+)`", inherited), re.findall(r"`(\w+)`", of_job)
    assert "`steps`" in needs
    assert {*alone, *inherited, "steps"} == SourceSettings.model_fields.keys() - {"dataset_object"}

    def load(top, keys):
        source = {"name": "a", "inputs": "in", "epochs": 1} | keys
        return load_settings(BuildJob, {"output": "out", "sources": [source]} | top)

    for key in alone:
        with pytest.raises(TextprepError, match=r"setting of a source|beside sources"):
            load({key: "x"}, {})
    for key in of_job:
        with pytest.raises(TextprepError, match="setting of the whole job"):
            load({}, {key: "x"})
    job = load({}, {})
    for key in set(inherited) - {"thresholds"}:
        assert getattr(job.model_copy(update={key: "x"}).of_source(job.sources[0]), key) == "x"
