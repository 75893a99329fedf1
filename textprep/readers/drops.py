"""The records that go while a unit is read, though nothing is wrong with them."""

from collections.abc import Callable

import pyarrow as pa

SCHEMA = pa.schema(
    {
        "file": pa.int32(),  # its number in the unit
        "record": pa.int64(),  # counted from where the unit starts in that file
        "id": pa.large_string(),
        "reason": pa.string(),
        "note": pa.string(),  # such as the name of the function that dropped it
    }
)
MOST_HELD_BYTES = 32 << 20
BYTES_PER_ENTRY = 150


class DropLog:
    """Hands its entries to `keep`, a table at a time, so that a unit may drop any number."""

    def __init__(self, keep: Callable[[pa.Table], None]) -> None:
        self.keep = keep
        self.entries: list[tuple[int, int, str | None, str, str | None]] = []
        self.size = 0

    def add(self, file: int, record: int, id: str | None, reason: str, note: str | None) -> None:
        self.entries.append((file, record, id, reason, note))
        self.size += BYTES_PER_ENTRY + len(id or "")
        if self.size >= MOST_HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self.entries:
            self.keep(pa.table(list(map(list, zip(*self.entries, strict=True))), SCHEMA))
        self.entries, self.size = [], 0
