"""Thrift's compact encoding, in which Parquet writes its footer and its pages' headers."""

from typing import Any

# The kinds of value. An integer's kind tells its width, which does not change how it is written.
TRUE, FALSE, BYTE, INT16, INT32, INT64, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12
LONG_LIST = 15
# What reading raises, or using the fields, if the bytes are damaged or hold something else.
UNREADABLE = (LookupError, TypeError, ValueError, RecursionError)

Struct = dict[int, Any]


class Reader:
    def __init__(self, data: memoryview, position: int = 0) -> None:
        self.data, self.position = data, position

    def struct(self) -> Struct:
        """Its fields by number."""
        fields: Struct = {}
        number = 0
        while head := self._byte():
            step, kind = divmod(head, 16)
            number = number + step if step else self._signed()
            fields[number] = kind == TRUE if kind in (TRUE, FALSE) else self._value(kind)
        return fields

    def _value(self, kind: int) -> Any:
        if kind in (INT16, INT32, INT64):
            return self._signed()
        if kind == STRUCT:
            return self.struct()
        if kind == LIST:
            count, item_kind = divmod(self._byte(), 16)
            count = self._unsigned() if count == LONG_LIST else count
            return [self._value(item_kind) for _ in range(count)]
        if kind == BINARY:
            size = self._unsigned()
            self.position += size
            return bytes(self.data[self.position - size : self.position])
        if kind == BYTE:
            return self._byte()
        raise ValueError(f"no shard or index has a value of kind {kind}")

    def _byte(self) -> int:
        self.position += 1
        return self.data[self.position - 1]

    def _unsigned(self) -> int:
        """Each byte gives seven bits, and its eighth says whether more follow."""
        value = 0
        for shift in range(0, 64, 7):
            byte = self._byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("a number has more than 64 bits")

    def _signed(self) -> int:
        """The lowest bit is the sign."""
        value = self._unsigned()
        return ~(value >> 1) if value & 1 else value >> 1
