"""The members of a tar archive, streamed. Nothing is unpacked to a path that the archive names."""

import tarfile
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple, Self

from textprep.readers import streams
from textprep.readers.passing_over import why_not_looked_into, why_not_read
from textprep.readers.problems import BadFile

# `tarfile` holds a long name or an extended header in memory, whatever size it claims.
MOST_BYTES_BETWEEN_MEMBERS = 16 << 20
CUT_SHORT = "the tar archive is cut short"


class Member(NamedTuple):
    name: str
    size: int
    content: BinaryIO | None  # until the next member is taken; None if it is no ordinary file
    is_hard_link: bool = False
    is_sparse: bool = False

    def why_not_corpus(self) -> str | None:
        *folders, name = self.name.split("/")
        reasons = [why_not_looked_into(folder) for folder in folders if folder != ".."]
        # An archive's top is often inside one folder.
        reasons.append(why_not_read(name, describes_data=len(folders) <= 1))
        if self.content is None and not (self.is_hard_link or self.is_sparse):
            reasons.append("not a regular file")
        return next(filter(None, reasons), None)


def members_of(stream: BinaryIO) -> Iterator[Member]:
    """All but the folders. It reads to the stream's end, through archives that were joined."""
    archive = _Archive(stream)
    while header := archive.next_header():
        name = header.name.encode(errors="surrogateescape").decode(errors="backslashreplace")
        name = name.removeprefix("./")
        chunks = archive.chunks_of(header)
        if header.isreg() and not header.issparse():
            yield Member(name, header.size, streams.stream_of(chunks))
        elif not header.isdir():
            yield Member(name, 0, None, header.islnk(), header.issparse())
        archive.skip_rest(chunks)


class _Archive:
    """Damage is remembered, so that a reader which takes it for one member's cannot hide it."""

    def __init__(self, stream: BinaryIO) -> None:
        self.source = _Source(stream)
        self.file: Any = None
        self.damage: BadFile | None = None

    def next_header(self) -> tarfile.TarInfo | None:
        self.source.allowance = MOST_BYTES_BETWEEN_MEMBERS
        try:
            self.file = self.file or _open(self.source)
            header: tarfile.TarInfo | None = self.file.next()
        except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
            raise BadFile(f"the tar archive is cut short or corrupt ({error})") from None
        self.file.members.clear()  # it would keep every header
        return header

    def chunks_of(self, header: tarfile.TarInfo) -> Iterator[bytes]:
        left = header.size if header.isreg() and not header.issparse() else 0
        self.source.allowance = left + MOST_BYTES_BETWEEN_MEMBERS
        try:
            while left:
                if not (chunk := self.file.fileobj.read(min(left, streams.BUFFER_BYTES))):
                    raise BadFile(CUT_SHORT)
                left -= len(chunk)
                yield chunk
        except BadFile as damage:
            self.damage = damage
            raise

    def skip_rest(self, chunks: Iterator[bytes]) -> None:
        for _ in chunks:
            pass
        if self.damage:
            raise self.damage


def _open(source: Any) -> tarfile.TarFile:
    return tarfile.open(
        fileobj=source, mode="r|", tarinfo=_Header, ignore_zeros=True, encoding="utf-8"
    )


class _Source:
    def __init__(self, stream: BinaryIO) -> None:
        self.stream, self.allowance = stream, 0

    def read(self, size: int) -> bytes:
        data = self.stream.read(size)
        self.allowance -= len(data)
        if self.allowance < 0:
            raise BadFile("the tar archive has a header or a gap without end")
        return data


class _Header(tarfile.TarInfo):
    """`tarfile` takes a cut or a damaged header for the archive's end."""

    @classmethod
    def fromtarfile(cls, archive: Any) -> Self:
        was_at_end, archive.is_at_end = getattr(archive, "is_at_end", False), False
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            cause = type(error).__name__
            archive.is_at_end = cause == "EOFHeaderError"  # a block of zeros
            if archive.is_at_end or (was_at_end and cause == "EmptyHeaderError"):
                raise
            is_cut = cause in ("EmptyHeaderError", "TruncatedHeaderError")
            raise BadFile(
                CUT_SHORT if is_cut else f"the tar archive is corrupt ({error})"
            ) from None
        if header.size < 0:
            raise BadFile("the tar archive is corrupt (a member's size is negative)")
        return header
