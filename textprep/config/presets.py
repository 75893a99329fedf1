"""The ready-made job files, and how flags change the steps of one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from textprep.config.jobs import CORPUS_STEP_KEYS, STEP_KEYS
from textprep.config.steps import COMPANIONS
from textprep.errors import UsageError, suggest

ROW_PRESETS = ("wikitext2", "openwebtext", "dclm")  # they give one padded row for each text
RECIPES = ("fineweb", "fineweb-2", "dclm-recipe", "code")  # lists of steps, for any input
PRESETS = (*ROW_PRESETS, *RECIPES)
MODES = {
    "filter": {"overflow": "drop", "min_tokens": 50},
    "split": {"overflow": "split", "min_tokens": 0},
}
ORDER = (*STEP_KEYS, *CORPUS_STEP_KEYS)

Settings = dict[str, Any]


def preset_file(name: str) -> str:
    """A preset is a job file in `jobs/`, which a wheel carries in `textprep/presets/`."""
    if name not in PRESETS:
        raise UsageError(f"There is no preset {name!r}. {suggest(str(name), PRESETS)}")
    package = Path(__file__).parent.parent
    in_wheel = package / "presets" / f"{name}.toml"
    return str(in_wheel if in_wheel.exists() else package.parent / "jobs" / in_wheel.name)


def mode_settings(mode: str) -> Settings:
    if mode not in MODES:
        raise UsageError(f"There is no mode {mode!r}. {suggest(str(mode), MODES)}")
    return dict(MODES[mode])


def amend_recipe(values: Settings, overrides: Mapping[str, Any]) -> tuple[Settings, Settings]:
    """A recipe's values with the flags for its steps worked in, and the other flags.

    Each of its steps has another key, so a flag can mean only one of them.
    """
    if "steps" in overrides:
        raise UsageError("The preset has steps of its own. Copy its job file, and change that.")
    steps = {_key_of(step): dict(step) for step in values["steps"]}
    others, overrides = {k: v for k, v in values.items() if k != "steps"}, dict(overrides)
    if "secrets" in steps.get("clean", {}).get("clean", ()) and (added := overrides.get("clean")):
        names = [added] if isinstance(added, str) else added  # another cleaner must not end that
        overrides["clean"] = list(dict.fromkeys(["secrets", *names]))
    if _is_in_order_of_flags(steps):
        # As top-level keys, which the sources of a mix may replace too.
        return others | {k: v for step in steps.values() for k, v in step.items()}, overrides

    for key in (key for key in ORDER if key in overrides):
        if not (value := overrides.pop(key)):
            steps.pop(key, None)
        elif key == "classifier":  # another model has other labels and scores
            steps = _with_step(steps, key, {key: value})
        else:
            steps = _with_step(steps, key, steps.get(key, {}) | {key: value})
    for name in list(overrides):
        for step in (step for key, step in steps.items() if name in COMPANIONS.get(key, ())):
            step[name] = overrides[name]
        if any(name in step for step in steps.values()):
            del overrides[name]
    return others | {"steps": list(steps.values())}, overrides


def _key_of(step: Settings) -> str:
    return next(key for key in step if key in ORDER)


def _is_in_order_of_flags(steps: dict[str, Settings]) -> bool:
    """Those put `pii` after a source's other steps."""
    is_late = steps.get("clean", {}).get("clean") == ["pii"]
    places = [
        len(STEP_KEYS) - 0.5 if key == "clean" and is_late else ORDER.index(key) for key in steps
    ]
    return places == sorted(places)


def _with_step(steps: dict[str, Settings], key: str, step: Settings) -> dict[str, Settings]:
    """A new one goes before the first that would follow it among flags."""
    if key in steps:
        return steps | {key: step}
    pairs = list(steps.items())
    later = (n for n, (other, _) in enumerate(pairs) if ORDER.index(other) > ORDER.index(key))
    pairs.insert(next(later, len(pairs)), (key, step))
    return dict(pairs)
