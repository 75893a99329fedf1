"""A supervised fastText model, for `--classifier` and `--language-model`.

The driver only finds the file, checks it and hashes it. Workers load it, once each, and only if
their file has the driver's hash.
"""

import hashlib
import math
import os
import re
from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

import msgspec

from textprep import storage
from textprep.errors import DataError, StorageError, UsageError, errors_prefixed
from textprep.steps.extra import imported, release_of, this_machine
from textprep.steps.fasttext_format import Unusable, labels_in
from textprep.steps.labels import bare
from textprep.steps.long_texts import Scores, averaged, parts_of
from textprep.steps.model_places import ModelPlace, kept_folder, place_of
from textprep.storage.paths import reporting

VERSION = 1  # raise it when the same model would give other scores
# fastText reads no further than this word. Beside it are the characters that end its words.
END_OF_LINE = re.compile(r"</s>(?<![^ \t\v\f\r\0]</s>)(?![^ \t\v\f\r\0])")


class Facts(msgspec.Struct):
    sha256: str
    labels: list[str]  # without `__label__`


class FastTextModel:
    """What the driver knows of one. It travels to the workers."""

    library = "fasttext-numpy2"
    bytes_per_second = 5e6

    def __init__(self, name: str, flag: str) -> None:
        release = release_of(self.library, flag)
        self.flag, self.place = flag, place_of(name, flag)
        self.shown = self.place.shown
        try:
            facts = _facts_of(self.place)
        except Unusable as complaint:
            raise DataError(f"{flag}: {self.shown} {complaint}") from None
        self.sha256, self.labels = facts.sha256, facts.labels
        self.identity = (VERSION, self.sha256, self.library, release)
        self.recorded = f"sha256:{self.sha256}"

    def load(self) -> "LoadedFastText":
        # Sources of a mix may ask one model for different labels.
        if (loaded := _in_memory.get(self.sha256)) is None:
            loaded = _in_memory[self.sha256] = LoadedFastText(self._proven(), self.shown)
        return loaded

    def _proven(self) -> Any:
        fasttext = imported("fasttext", self.flag)
        with errors_prefixed(f"{self.flag}, on {this_machine()}"):
            path = self.place.on_disk()
        before = storage.status(path)
        if _sha256_of(path) == self.sha256:
            model = fasttext.load_model(os.fsencode(path))
            after = storage.status(path)
            if before and after and before.stamp == after.stamp:
                return model
        raise UsageError(
            f"{self.flag}, on {this_machine()}: {self.shown} has other bytes than the driver "
            f"found. {self.place.if_it_differs(path)}"
        )


class LoadedFastText:
    def __init__(self, model: Any, shown: str) -> None:
        self.model, self.shown = model, shown

    def scores(self, text: bytes, least: float = 0.0) -> Scores:
        """The labels that score at least `least`, without `__label__`."""
        return averaged((self._predicted(part, least), len(part)) for part in parts_of(text))

    def _predicted(self, part: bytes, least: float) -> Scores:
        line = END_OF_LINE.sub(" ", part.decode().replace("\n", " "))
        try:
            labels, scores = self.model.predict(line, -1, least, on_unicode_error="replace")
        except RuntimeError:  # "Encountered NaN."
            raise self._has_no_numbers() from None
        if math.isnan(scores.sum()):  # a quantized model does not notice
            raise self._has_no_numbers()
        return dict(zip(map(bare, labels), scores.tolist(), strict=True))

    def _has_no_numbers(self) -> DataError:
        return DataError(
            f"{self.shown} gives scores that are not numbers (NaN), so its training went wrong. "
            "Train it again, in a new process or with a lower learning rate."
        )


_in_memory: WeakValueDictionary[str, LoadedFastText] = WeakValueDictionary()


def _facts_of(place: ModelPlace) -> Facts:
    """They are noted by the file's status, so that a refresh need not read gigabytes."""
    note = f"{kept_folder()}/{place.version}.json"
    if place.version:
        with suppress(StorageError, msgspec.DecodeError):
            return msgspec.json.decode(storage.read(note), type=Facts)
    path = place.on_disk()
    labels = labels_in(storage.view(path))
    facts = Facts(_sha256_of(path), list(map(bare, labels)))
    if place.version:
        with suppress(StorageError):  # the folder may be read-only
            storage.write(note, [msgspec.json.encode(facts)])
    return facts


def forget_statuses() -> None:
    """For `--recheck`, after which each model is hashed again."""
    for entry in storage.children(kept_folder()):
        if entry.name.endswith(".json"):
            storage.delete(entry.path)


def _sha256_of(path: str) -> str:
    with reporting("read", path), open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
