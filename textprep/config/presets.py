"""A preset is a job file in `jobs/`, which a wheel carries in `textprep/presets/`."""

from pathlib import Path
from typing import Any

from textprep.errors import UsageError, suggest

ROW_PRESETS = ("wikitext2", "openwebtext", "dclm")  # they give one padded row for each text
PRESETS = (*ROW_PRESETS, "fineweb")
MODES = {
    "filter": {"overflow": "drop", "min_tokens": 50},
    "split": {"overflow": "split", "min_tokens": 0},
}


def preset_file(name: str) -> str:
    if name not in PRESETS:
        raise UsageError(f"There is no preset {name!r}. {suggest(str(name), PRESETS)}")
    package = Path(__file__).parent.parent
    in_wheel = package / "presets" / f"{name}.toml"
    return str(in_wheel if in_wheel.exists() else package.parent / "jobs" / in_wheel.name)


def mode_settings(mode: str) -> dict[str, Any]:
    if mode not in MODES:
        raise UsageError(f"There is no mode {mode!r}. {suggest(str(mode), MODES)}")
    return dict(MODES[mode])
