"""Walks through a fastText model's file, for its labels and to see that it is whole.

The library trusts its input: a file that is cut off makes it loop for ever, or score with zeros.

    magic, version | settings | dictionary | pruned n-grams | input matrix | output matrix
"""

import re
import struct
from typing import Any

MAGIC = struct.pack("<i", 793712314)
VERSIONS = (11, 12)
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


class Unusable(Exception):
    """Its text follows the file's name."""


def labels_in(data: memoryview) -> list[str]:
    """With their prefix."""
    _check_start(bytes(data[:32]))
    cursor = _Cursor(data)
    _, version = cursor.take("4si")
    dimensions, *_, word_ngrams, loss, kind, buckets, _, longest_subword, _, _ = cursor.take("12id")
    if version not in VERSIONS:
        raise Unusable(f"has version {version} of fastText's format, which cannot be read.")
    if kind != SUPERVISED:
        raise Unusable(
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
        raise Unusable("has no labels. Train it on lines that start like `__label__good`.")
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
        raise Unusable("is empty. Download or copy it again.")
    for signs, complaint in OTHER_FILES.items():
        if start.startswith(signs):
            raise Unusable(complaint)
    if not start.startswith(MAGIC):
        raise Unusable("is not a fastText model. Name a .bin or .ftz file that fastText saved.")


def _require(fits: bool) -> None:
    if not fits:
        raise Unusable(DAMAGED)


class _Cursor:
    def __init__(self, data: memoryview) -> None:
        self.data, self.position = data, 0

    def skip(self, size: int) -> None:
        self.position += size
        if self.position > len(self.data):
            raise Unusable(CUT_OFF)

    def take(self, layout: str) -> tuple[Any, ...]:
        start = self.position
        self.skip(struct.calcsize(f"<{layout}"))
        return struct.unpack_from(f"<{layout}", self.data, start)

    def entry(self, kind: bytes) -> bytes:
        if not (found := ENTRY.match(self.data, self.position)):
            raise Unusable(CUT_OFF)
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
        own_columns, slices, width, last_width = self.take("iiii")
        _require(min(slices, width, last_width) > 0)
        _require(own_columns == columns == (slices - 1) * width + last_width)
        self.skip(columns * CENTROIDS * FLOAT_BYTES)
        return int(slices)
