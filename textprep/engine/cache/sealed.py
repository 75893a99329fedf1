"""Small cache files that carry their own checksum. A damaged one reads as a missing one."""

from typing import TypeVar

import msgspec

from textprep import storage
from textprep.hashing import checksum

T = TypeVar("T")
SEAL_BYTES = 32


def write_sealed(path: str, value: object) -> None:
    data = msgspec.json.encode(value)
    storage.write(path, [checksum([data]).encode(), b"\n", data], durable=False)


def read_sealed(path: str, kind: type[T]) -> T | None:
    data = storage.read_if_present(path) or b""
    body = memoryview(data)[SEAL_BYTES + 1 :]
    if data[:SEAL_BYTES] != checksum([body]).encode():
        return None
    try:
        return msgspec.json.decode(body, type=kind)
    except msgspec.ValidationError:  # from another release
        return None
