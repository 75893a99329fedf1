"""A file of a checkout: one document, whatever its name or its start says. CRLF reads as LF."""

from textprep.readers.formats import Records, Scan
from textprep.readers.problems import NoDocument
from textprep.readers.streams import BYTE_ORDER_MARKS

LFS_POINTER = b"version https://git-lfs."
BINARY = NoDocument("not_text.binary", "")


def records(scan: Scan) -> Records:
    text = _read_text(scan)
    yield 1, text if isinstance(text, NoDocument) else {scan.fields[0]: text}


def _read_text(scan: Scan) -> str | NoDocument:
    marked = [name for mark, name in BYTE_ORDER_MARKS.items() if scan.head.startswith(mark)]
    if (b"\0" in scan.head and not marked) or scan.head.startswith(LFS_POINTER):
        return BINARY
    parts, size = [], 0
    while part := scan.stream.read(1 << 20):
        parts.append(part)
        if (size := size + len(part)) > scan.settings.max_record_size:
            return NoDocument("not_text.too_large", "")
    data = b"".join(parts)
    for encoding in marked[:1] or ["utf-8", scan.settings.encoding]:
        try:
            text = data.decode(encoding).removeprefix("\ufeff")
        except UnicodeDecodeError:
            continue
        return BINARY if "\0" in text else text.replace("\r\n", "\n")
    return NoDocument("not_text.other_encoding", "")
