"""A supervised fastText model, for `--classifier` and `--language-model`.

The driver only finds the file, checks it and hashes it. Workers load it, once each, and only if
their file has the driver's hash.
"""

import math
import os
import re
import struct
from typing import Any
from weakref import WeakValueDictionary

from textprep import storage
from textprep.errors import DataError
from textprep.steps.models import (
    Scores,
    average_scores,
    import_library,
    library_release,
    split_long_text,
)
from textprep.steps.models.files import checked_path, read_info
from textprep.steps.models.labels import strip_prefix
from textprep.tokenizers.places import find_model

VERSION = 1  # raise it when the same model would give other scores
SUFFIXES = (".bin", ".ftz")
# fastText reads no further than this word. Beside it are the characters that end its words.
END_OF_LINE = re.compile(r"</s>(?<![^ \t\v\f\r\0]</s>)(?![^ \t\v\f\r\0])")

# The file's format
MAGIC = struct.pack("<i", 793712314)
FORMAT_VERSIONS = (11, 12)
SUPERVISED = 3
LOSSES = range(1, 5)
CENTROIDS = 256  # of a quantizer
FLOAT_BYTES = 4
ENTRY = re.compile(rb"([^\0]*+)\0.{8}(.)", re.DOTALL)  # a word, its count, and its type
WORD, LABEL = b"\0", b"\1"

CUT_OFF = "is cut off. Download or copy it again."
DAMAGED = "is damaged: its parts do not fit together. Download or copy it again."
OTHER_FILES: dict[bytes | tuple[bytes, ...], str] = {
    b"version https://git-lfs": "is a Git LFS pointer, and not the model. Run `git lfs pull`.",
    (b"\x1f\x8b", b"PK\3\4", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh"): (
        "is compressed, or an archive such as a PyTorch model. If it holds a fastText model, "
        "unpack it."
    ),
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "is a web page. Download the model's own file.",
}


class FastTextModel:
    """What the driver knows of one. It travels to the workers."""

    library = "fasttext-numpy2"
    bytes_per_second, gives_probabilities = 5e6, True

    def __init__(self, name: str, flag: str) -> None:
        release = library_release(self.library, flag)
        self.flag, self.file = flag, find_model(name, flag, SUFFIXES)
        self.shown = self.file.shown
        try:
            info = read_info(self.file, _check_file)
        except BadModelFile as complaint:
            raise DataError(f"{flag}: {self.shown} {complaint}") from None
        self.sha256, self.labels = info.sha256, info.labels
        self.identity = (VERSION, self.sha256, self.library, release)
        self.recorded = f"sha256:{self.sha256}"

    def load(self) -> "LoadedFastText":
        # Sources of a mix may ask one model for different labels.
        if (loaded := _in_memory.get(self.sha256)) is None:
            loaded = _in_memory[self.sha256] = LoadedFastText(self._load_checked(), self.shown)
        return loaded

    def _load_checked(self) -> Any:
        fasttext = import_library("fasttext", self.flag)
        with checked_path(self.file, self.sha256, self.flag) as path:
            return fasttext.load_model(os.fsencode(path))


class LoadedFastText:
    def __init__(self, model: Any, shown: str) -> None:
        self.model, self.shown = model, shown

    def scores(self, text: bytes, least: float = 0.0) -> Scores:
        """The labels that score at least `least`, without `__label__`."""
        return average_scores(
            (self._predict(part, least), len(part)) for part in split_long_text(text)
        )

    def _predict(self, part: bytes, least: float) -> Scores:
        line = END_OF_LINE.sub(" ", part.decode().replace("\n", " "))
        try:
            labels, scores = self.model.predict(line, -1, least, on_unicode_error="replace")
        except RuntimeError:  # "Encountered NaN."
            raise self._nan_error() from None
        if math.isnan(scores.sum()):  # a quantized model does not notice
            raise self._nan_error()
        return dict(zip(map(strip_prefix, labels), scores.tolist(), strict=True))

    def _nan_error(self) -> DataError:
        return DataError(
            f"{self.shown} gives scores that are not numbers (NaN), so its training went wrong. "
            "Train it again, in a new process or with a lower learning rate."
        )


_in_memory: WeakValueDictionary[str, LoadedFastText] = WeakValueDictionary()


def _check_file(path: str) -> list[str]:
    return list(map(strip_prefix, read_labels(storage.view(path))))


class BadModelFile(Exception):
    """Its text follows the file's name."""


def read_labels(data: memoryview) -> list[str]:
    """With their prefix. It walks through the whole file, to see that it is whole.

    The library trusts its input: a cut-off file makes it loop for ever, or score with zeros.

        magic, version | settings | dictionary | pruned n-grams | input matrix | output matrix
    """
    _check_start(bytes(data[:32]))
    cursor = _Cursor(data)
    _, version = cursor.take("4si")
    dimensions, *_, word_ngrams, loss, kind, buckets, _, longest_subword, _, _ = cursor.take("12id")
    if version not in FORMAT_VERSIONS:
        raise BadModelFile(f"has version {version} of fastText's format, which cannot be read.")
    if kind != SUPERVISED:
        raise BadModelFile(
            "holds word vectors, and has no labels. Name a model that `fasttext supervised` made."
        )
    has_ngrams = word_ngrams > 1 or (longest_subword > 0 and version > 11)
    _require(dimensions > 0 and loss in LOSSES and buckets >= has_ngrams)

    entries, words, label_count, _, kept_buckets = cursor.take("iiiqq")
    _require(min(words, label_count) >= 0 and entries == words + label_count)
    for _ in range(words):
        cursor.entry(WORD)
    labels = [cursor.entry(LABEL).decode(errors="replace") for _ in range(label_count)]
    if not labels:
        raise BadModelFile("has no labels. Train it on lines that start like `__label__good`.")
    is_pruned = kept_buckets >= 0
    cursor.skip(8 * kept_buckets if is_pruned else 0)

    [is_quantized] = cursor.take("?")
    _require(is_quantized or not is_pruned)
    cursor.matrix(words + (kept_buckets if is_pruned else buckets), dimensions, is_quantized)
    [is_output_quantized] = cursor.take("?")
    cursor.matrix(label_count, dimensions, is_quantized and is_output_quantized)
    _require(cursor.position == len(data))
    return labels


def _check_start(start: bytes) -> None:
    if not start:
        raise BadModelFile("is empty. Download or copy it again.")
    for signs, complaint in OTHER_FILES.items():
        if start.startswith(signs):
            raise BadModelFile(complaint)
    if not start.startswith(MAGIC):
        raise BadModelFile("is not a fastText model. Name a .bin or .ftz file that fastText saved.")


def _require(fits: bool) -> None:
    if not fits:
        raise BadModelFile(DAMAGED)


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.data, self.position = data, 0

    def skip(self, size: int) -> None:
        self.position += size
        if self.position > len(self.data):
            raise BadModelFile(CUT_OFF)

    def take(self, layout: str) -> tuple[Any, ...]:
        start = self.position
        self.skip(struct.calcsize(f"<{layout}"))
        return struct.unpack_from(f"<{layout}", self.data, start)

    def entry(self, kind: bytes) -> bytes:
        if not (found := ENTRY.match(self.data, self.position)):
            raise BadModelFile(CUT_OFF)
        _require(found[2] == kind)
        self.position = found.end()
        return found[1]

    def matrix(self, rows: int, columns: int, is_quantized: bool) -> None:
        if not is_quantized:
            _require(self.take("qq") == (rows, columns))
            self.skip(rows * columns * FLOAT_BYTES)
            return
        has_norms, *shape, code_bytes = self.take("?qqi")
        _require(shape == [rows, columns] and code_bytes >= 0)
        self.skip(code_bytes)
        _require(code_bytes == rows * self._quantizer(columns))
        if has_norms:
            self.skip(rows)
            self._quantizer(1)

    def _quantizer(self, columns: int) -> int:
        """Returns the number of slices into which it cuts a row."""
        its_columns, slices, width, last_width = self.take("iiii")
        _require(min(slices, width, last_width) > 0)
        _require(its_columns == columns == (slices - 1) * width + last_width)
        self.skip(columns * CENTROIDS * FLOAT_BYTES)
        return int(slices)
