"""How two manifests differ in what they were made from: the inputs and the settings."""

from collections.abc import Iterable, Iterator
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import Any, Self

import msgspec
from msgspec import Struct

from textprep.dataset.manifest import Input, Manifest, TokenizerRecord
from textprep.hashing import key_of

OF_LAYOUT = ("bos_id", "eos_id", "pad_id", "tokenizer_name")  # the rest follows from settings
MOST_CHARACTERS = 200  # of a value in a message


class SettingChange(Struct):
    name: str  # such as "seq_len", "web.clean" or "thresholds.gopher.min_words"
    before: Any
    after: Any

    def __str__(self) -> str:
        if self.name == "earlier_phases":  # their own lines say how
            return "an earlier phase"
        return f"{self.name} from {_shown(self.before)} to {_shown(self.after)}"


class Changes(Struct):
    """Input files and settings, against the version that was there before."""

    added: list[str] = []
    changed: list[str] = []
    removed: list[str] = []
    unchanged: int = 0
    settings: list[SettingChange] = []  # the tokenizer among them

    @classmethod
    def between(
        cls, before: Iterable[Input], after: Iterable[Input], settings: Iterable[SettingChange] = ()
    ) -> Self:
        old, changes = {file.path: file for file in before}, cls(settings=list(settings))
        for file in after:
            if file.path not in old:
                changes.added.append(file.path)
            elif old.pop(file.path).xxh128 != file.xxh128:
                changes.changed.append(file.path)
            else:
                changes.unchanged += 1
        changes.removed = list(old)
        return changes

    @classmethod
    def between_versions(cls, before: Manifest, after: Manifest) -> Self:
        return cls.between(before.inputs, after.inputs, changed_settings(before, after))


def changed_settings(before: Manifest, after: Manifest) -> list[SettingChange]:
    changes = []
    if before.has_tokens and after.has_tokens:
        if before.tokenizer.fingerprint != after.tokenizer.fingerprint:
            named = _tokenizer_name(before.tokenizer), _tokenizer_name(after.tokenizer)
            changes.append(SettingChange("tokenizer", *named))
    # A source that came or went is one change, and not one for each of its settings.
    shared = {source.name for source in before.sources} & {source.name for source in after.sources}
    old, new = _settings_of(before, shared), _settings_of(after, shared)
    changes += _changed_values(old, new)
    # Some of a phase's settings, such as its budget, are recorded as the dataset's too.
    doubles = [(f"phase.{change.name}", change.after) for change in changes]
    return [change for change in changes if (change.name, change.after) not in doubles]


def _changed_values(
    before: dict[str, Any], after: dict[str, Any], prefix: str = ""
) -> Iterator[SettingChange]:
    for name in before | after:
        old, new = before.get(name), after.get(name)
        if name.rpartition(".")[2] == "steps":
            yield from _changed_steps(name, old or [], new or [])
        elif old != new:
            yield SettingChange(prefix + name, old, new)


def _changed_steps(name: str, before: list[Any], after: list[Any]) -> Iterator[SettingChange]:
    """A step that came or went is one change, and makes none of the steps after it."""
    old_keys, new_keys = (
        [msgspec.json.encode(step, order="sorted") for step in steps] for steps in (before, after)
    )
    matcher = SequenceMatcher(None, old_keys, new_keys)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        pairs = zip_longest(before[old_start:old_end], after[new_start:new_end])
        for offset, (old, new) in enumerate(pairs):
            label = f"{name}[{(new_start if new else old_start) + offset}]"
            if old and new and old.keys() - {"name"} == new.keys() - {"name"}:
                yield from _changed_values(_flatten(old), _flatten(new), f"{label}.")
            else:
                yield SettingChange(label, old, new)


def _tokenizer_name(record: TokenizerRecord) -> str:
    return f"{record.name or record.kind} ({record.fingerprint[:12]})"


def _settings_of(manifest: Manifest, sources: set[str]) -> dict[str, Any]:
    settings = dict(manifest.settings)
    if manifest.has_tokens:
        settings |= {name: getattr(manifest.layout, name) for name in OF_LAYOUT}
    settings["sources"] = [source.name for source in manifest.sources]
    settings["decontaminate"] = [
        f"{benchmark.name} ({key_of(benchmark.inputs)[:12]})"
        for benchmark in manifest.benchmarks or ()
    ]
    for source in manifest.sources:
        if source.name in sources:
            settings |= {f"{source.name}.{name}": value for name, value in source.settings.items()}
    # As a file gives them back, with lists for tuples.
    return _flatten(msgspec.json.decode(msgspec.json.encode(settings)))


def _flatten(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": item for inner, item in value.items()}
        else:
            flat[name] = value
    return flat


def _shown(value: object) -> str:
    text = "unset" if value is None else msgspec.json.encode(value).decode()
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."
