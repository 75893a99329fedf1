"""From a file's unpacked bytes to the stream that its format takes."""

import codecs
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from typing import BinaryIO, cast

from textprep.readers import streams
from textprep.readers.detection import TAR, FileKind
from textprep.readers.formats import FORMATS


def needs_seeking(kind: FileKind) -> bool:
    return kind.format != TAR and bool(FORMATS[kind.format].magic) and FORMATS[kind.format].seeks


@contextmanager
def stream_for(kind: FileKind, unpacked: BinaryIO, is_at_start: bool = True) -> Iterator[BinaryIO]:
    if needs_seeking(kind):
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(unpacked, copy)
            copy.seek(0)
            yield copy
    elif kind.format == TAR or FORMATS[kind.format].magic:
        yield unpacked
    else:
        yield _as_text(kind, unpacked, is_at_start)


def _as_text(kind: FileKind, stream: BinaryIO, is_at_start: bool) -> BinaryIO:
    if kind.encoding != "utf-8" or kind.cr_newlines:
        chunks: Iterator[bytes] = streams.as_utf8(streams.chunks_of(stream), kind.encoding)
        if kind.cr_newlines:
            chunks = streams.with_lf_newlines(chunks)
        stream = streams.stream_of(chunks)
    if is_at_start and cast(BufferedReader, stream).peek(3).startswith(codecs.BOM_UTF8):
        stream.read(3)
    return stream
