"""Makes docs/settings.md from the settings' models and the commands' flags.

Usage: python scripts/settings_page.py > docs/settings.md
"""
# ruff: noqa: E501 (the page's own lines are longer than those of code)

import re
import textwrap
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import typer

from textprep.cli.app import JSON_HELP
from textprep.cli.main import app
from textprep.config.catalog import TOPICS, Setting, settings_of
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.jobs import (
    NOT_BESIDE_SOURCES,
    BuildJob,
    CompareJob,
    CurateJob,
    SourceSettings,
    TrainBpeJob,
    TrainWordsJob,
)
from textprep.config.phases import PhaseSettings

JOBS = {
    "build": BuildJob,
    "curate": CurateJob,
    "train-bpe": TrainBpeJob,
    "train-words": TrainWordsJob,
    "eval-samples": EvalSamplesJob,
    "compare-tokenizers": CompareJob,
}
ARGUMENTS = {"inputs": "INPUT...", "kind": "KIND"}  # settings that have no flag
# What a page shows as code: a flag, a special token, a variable, or a name with a sign in it.
CODE = re.compile(r"`[^`]+`|--[a-z-]+|<\|\w+\|>|\[\w+\]|\$\w+|(?<!\S)(?!\d)[\w.]*[.:=,][\w.:=/]*\w")

OPENING = """\
<!-- Made by scripts/settings_page.py from textprep/config/ and textprep/cli/. Edit those. -->

# Settings

This page lists every setting of every command. `textprep COMMAND -h` shows the common ones in the terminal, and
`textprep COMMAND --help` shows them all.

The commands that read a corpus take each setting in three ways: as a flag (`--seq-len 2048`), as a key in a
[job file](building.md) (`seq_len = 2048`), and as a keyword of the [Python function](building.md#python-api) (`seq_len=2048`), where
the command has one. A flag or keyword overrides the job file. A setting that would have no effect beside another is an error
that names both.

| Value | How to write it |
|---|---|
| A switch, which is on or off | `--dedup` turns it on, and `--no-dedup` turns it off. Its key takes `true` or `false` |
| Repeatable | Give the flag once for each value. Its key takes a list, or a single value |
| `SIZE` | Bytes. `256MB` and `256M` are decimal, and `256MiB` is binary |
| `SHARE`, `SCORE` | A number from 0 to 1, such as `0.02` or `2%`. The score of a regression may be any number |
| `N` | A whole number. `--limit`, `--token-budget` and `--vocab-size` also take `k`, `M`, `B` and `T`, as in `2.5B` |
"""

SOURCES = """\
## The keys of a source

A job file can [mix](mixes.md) several corpora, which it calls sources. Each is a table `[sources.NAME]`, or a
`[[sources]]` with a `name`. In Python, `sources` is a list of dicts. There is no flag for it. `build`, `curate`,
`train-bpe` and `compare-tokenizers` take a mix. `train-bpe` also reads its `token_budget`, though it has no such flag.
"""

PHASES = """\
## The keys of a phase

`build` takes [phases](mixes.md#phases) as `[[phases]]` in a job file, and in Python as `phases`, a list of dicts. Each needs a `name` and a
`token_budget`.
"""


def page() -> str:
    topics = dict(_topics())
    links = [f"[{title}](#{_anchor(title)})" for title in topics]
    links += ["[The keys of a source](#the-keys-of-a-source)"]
    links += ["[The keys of a phase](#the-keys-of-a-phase)", "[Other flags](#other-flags)"]
    blocks = [OPENING, _filled(" · ".join(link.replace(" ", "\0") for link in links))]
    for title, tables in topics.items():
        blocks += [f"## {title}", *tables]
    blocks += [SOURCES, *_source_keys(), PHASES, _key_table(settings_of(PhaseSettings))]
    blocks += ["## Other flags", *_other_flags()]
    return "\n\n".join(block.strip().replace("\0", " ") for block in blocks)


def _topics() -> Iterator[tuple[str, list[str]]]:
    """Each setting stands once, beside the others that the same commands have."""
    commands_of = defaultdict(list)
    for command, kind in JOBS.items():
        for setting in settings_of(kind):
            commands_of[setting].append(command)
    for topic in TOPICS:
        by_commands = defaultdict(list)
        for setting, commands in commands_of.items():
            if setting.topic == topic:
                by_commands[_listed(commands)].append(setting)
        usual = max(by_commands, key=lambda commands: len(by_commands[commands]))
        rows = [
            [*row, meaning if commands == usual else f"For {commands}. {meaning}"]
            for commands, settings in by_commands.items()
            for *row, meaning in map(_row, settings)
        ]
        opening = f"For {usual}{', unless a row names others' * (len(by_commands) > 1)}:"
        yield topic, [opening, _table(["Flag", "Key", "Default", "Meaning"], rows)]


def _row(setting: Setting) -> list[str]:
    typed = " ".join(filter(None, [setting.flag, setting.placeholder]))
    meaning = _marked_up(setting.meaning)
    if setting.choices:
        meaning += f" Choices: {', '.join(f'`{choice}`' for choice in setting.choices)}."
    if setting.is_repeatable:
        meaning += " Repeatable."
    default = "required" if setting.is_required else setting.default or ""
    if setting.default and setting.placeholder:
        default = f"`{default}`"
    return [f"`{ARGUMENTS.get(setting.key, typed)}`", f"`{setting.key}`", default, meaning]


def _source_keys() -> Iterator[str]:
    of_source = settings_of(SourceSettings)
    of_job = [setting.key for setting in settings_of(BuildJob)]
    alone = [
        setting for setting in of_source if setting.key not in set(of_job) - {*NOT_BESIDE_SOURCES}
    ]
    inherited = [setting.key for setting in of_source if setting not in alone]
    yield "**These keys are a source's alone.** In a mix they cannot stand at the top of the file."
    yield _key_table(alone)
    yield _filled(
        "A source needs a name, and either `inputs` or a `dataset`. For `build` and `train-bpe` "
        "it also needs either a `weight` or `epochs`, unless the job has phases. It may have "
        "`steps` of its own, which run before the job's: see [Steps](steps.md)."
    )
    yield _filled(
        "**These keys are inherited.** A source that leaves one out takes it from the top of the "
        "file, or from the flag. A source that sets one replaces that value, except that its "
        "`thresholds` replace only the limits that they name."
    )
    yield _filled(_listed(key for key in of_job if key in inherited) + ".")
    yield _filled(
        "**Every other key belongs to the whole job,** and must stand above the first source. "
        "For `build` those are:"
    )
    yield _filled(_listed(key for key in of_job if key not in SourceSettings.model_fields) + ".")


def _key_table(settings: Iterable[Setting]) -> str:
    rows = ([f"`{setting.key}`", _marked_up(setting.meaning)] for setting in settings)
    return _table(["Key", "Meaning"], rows)


def _other_flags() -> Iterator[str]:
    yield _filled(
        "These are not keys of a job file. Besides them, every command but `report` takes `--json`, "
        "which prints its result as one JSON object."
    )
    group: Any = typer.main.get_command(app)
    commands_of = defaultdict(list)
    for name, command in group.commands.items():
        keys = JOBS[name].model_fields if name in JOBS else ()
        for parameter in command.params:
            if parameter.name not in keys and parameter.help != JSON_HELP:
                commands_of[_as_typed(parameter), parameter.help].append(name)
    rows = (
        [f"`{typed}`", _listed(commands), _marked_up(meaning)]
        for (typed, meaning), commands in commands_of.items()
    )
    yield _table(["Argument or flag", "Of", "Meaning"], rows)


def _as_typed(parameter: Any) -> str:
    flags = parameter.opts[:1] if parameter.param_type_name == "option" else []
    return " ".join(filter(None, [*flags, parameter.metavar]))


def _table(headings: list[str], rows: Iterable[list[str]]) -> str:
    cells = ([cell.replace("|", "\\|") for cell in row] for row in [headings, *rows])
    first, *others = (f"| {' | '.join(row)} |" for row in cells)
    return "\n".join([first, "|---" * len(headings) + "|", *others])


def _marked_up(text: str) -> str:
    return CODE.sub(lambda found: f"`{found[0].strip('`')}`", text)


def _listed(names: Iterable[str]) -> str:
    *others, last = (f"`{name}`" for name in names)
    return f"{', '.join(others)} and {last}" if others else last


def _anchor(title: str) -> str:
    return title.lower().replace(",", "").replace(" ", "-")


def _filled(text: str) -> str:
    return textwrap.fill(text, 125, break_on_hyphens=False, break_long_words=False)


if __name__ == "__main__":
    print(page())
