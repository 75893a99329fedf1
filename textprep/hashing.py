"""Stable hashes: the same on every machine and in every process."""

import hashlib
from collections.abc import Iterable
from typing import TypeAlias

import msgspec
import xxhash

Buffer: TypeAlias = bytes | memoryview


def key_of(*values: object) -> str:
    """A 128-bit cache key for plain data and structs."""
    return xxhash.xxh3_128_hexdigest(msgspec.msgpack.encode(values, order="deterministic"))


def key_of_all(values: Iterable[object]) -> str:
    """A key for more values than would fit in memory together."""
    return checksum(msgspec.msgpack.encode(value, order="deterministic") for value in values)


def checksum(buffers: Iterable[Buffer]) -> str:
    """XXH3-128, for content that only textprep compares. It runs at memory speed."""
    digest = xxhash.xxh3_128()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def sha256(buffers: Iterable[Buffer]) -> str:
    """For published files, which users check with their own tools."""
    digest = hashlib.sha256()
    for buffer in buffers:
        digest.update(buffer)
    return digest.hexdigest()


def number_of(name: str) -> int:
    return xxhash.xxh3_64_intdigest(name.encode())
