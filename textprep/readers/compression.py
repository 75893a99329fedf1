"""Archives, known by content and read through every member or frame. A cut one is an error."""

import bz2
import gzip
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from textprep.readers.problems import BadFile

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = (".gz", ".gzip", ".zst", ".zstd", ".bz2", ".xz")
MAGIC = {
    "gzip": re.compile(rb"\x1f\x8b"),
    "zstd": re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18"),  # or a skippable frame
    "bzip2": re.compile(rb"BZh[1-9](1AY&SY|\x17rE8P\x90)"),
    "xz": re.compile(rb"\xfd7zXZ\x00"),
}
LONGEST_WINDOW: dict[int, int] = {zstd.DecompressionParameter.window_log_max: 31}
DECOMPRESSORS: dict[str, Callable[[], Any]] = {
    "zstd": lambda: zstd.ZstdDecompressor(options=LONGEST_WINDOW),
    "bzip2": bz2.BZ2Decompressor,
    "xz": lzma.LZMADecompressor,
}
BUFFER_BYTES = 1 << 20


def compression_of(head: bytes) -> str | None:
    return next((name for name, magic in MAGIC.items() if magic.match(head)), None)


def decompressed(file: BinaryIO, compression: str) -> BinaryIO:
    return io.BufferedReader(_Decompressed(file, compression), BUFFER_BYTES)


class _Decompressed(io.RawIOBase):
    def __init__(self, file: BinaryIO, compression: str) -> None:
        self.compression = compression
        self.source = (
            gzip.GzipFile(fileobj=file, mode="rb")
            if compression == "gzip"
            else _Frames(file, DECOMPRESSORS[compression])
        )

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self.source.read(min(len(buffer), BUFFER_BYTES))
        except EOFError:
            raise BadFile(f"the {self.compression} archive is cut short") from None
        except (OSError, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            if getattr(error, "errno", None):  # the disk's fault, not the file's
                raise
            raise BadFile(f"the {self.compression} archive is corrupt ({error})") from None
        buffer[: len(data)] = data
        return len(data)


class _Frames:
    """The standard library's bzip2 and xz files stop in silence at a damaged second frame."""

    def __init__(self, file: BinaryIO, new_decompressor: Callable[[], Any]) -> None:
        self.file, self.new_decompressor = file, new_decompressor
        self.frame = new_decompressor()

    def read(self, most: int) -> bytes:
        while True:
            data = b""
            if self.frame.eof:
                data = self.frame.unused_data.lstrip(b"\0")  # padding may follow a frame
                while not data:
                    if not (data := self.file.read(BUFFER_BYTES)):
                        return b""
                    data = data.lstrip(b"\0")
                self.frame = self.new_decompressor()
            elif self.frame.needs_input and not (data := self.file.read(BUFFER_BYTES >> 2)):
                raise EOFError
            if output := self.frame.decompress(data, most):
                return bytes(output)
