"""How two manifests differ in what they were made from: the inputs and the settings."""

from collections.abc import Iterable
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
    shared = {own.name for own in before.sources} & {own.name for own in after.sources}
    old, new = _settings_of(before, shared), _settings_of(after, shared)
    return changes + [
        SettingChange(name, old.get(name), new.get(name))
        for name in old | new
        if old.get(name) != new.get(name)
    ]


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
            settings |= {f"{source.name}.{name}": own for name, own in source.settings.items()}
    # As a file gives them back, with lists for tuples.
    return _flattened(msgspec.json.decode(msgspec.json.encode(settings)))


def _flattened(settings: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in settings.items():
        if isinstance(value, dict):
            flat |= {f"{name}.{inner}": own for inner, own in value.items()}
        else:
            flat[name] = value
    return flat


def _shown(value: object) -> str:
    text = "unset" if value is None else msgspec.json.encode(value).decode()
    return text if len(text) <= MOST_CHARACTERS else f"{text[:MOST_CHARACTERS]}..."
