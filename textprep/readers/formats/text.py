"""Plain text: one document a file, line or paragraph, or cut at a separator. CRLF reads as LF."""

import re
from collections.abc import Iterator

from textprep.readers.formats import (
    Records,
    Run,
    Runs,
    Scan,
    decode_text,
    numbers_after,
    read_line_runs,
)
from textprep.readers.problems import HAS_NUL_BYTES, BadFile, InputWarning, too_large
from textprep.readers.streams import read_chunks, read_lines

Texts = Iterator[tuple[int, bytes | None]]  # None for one that is too large

END_TOKENS = (b"<|endoftext|>", b"<|end_of_text|>")
OTHER_END_TOKENS = (b"</s>", b"<eos>")  # prose may quote these, so they must end several lines
HUGE_DOCUMENT_BYTES = 20_000_000  # several times the longest novel
XML_START = rb"\s*(?:<[?!][^>]*>\s*)*"
DOC_TAGS = rb"<(doc|DOC)(?: id=|>\s*<DOCNO>|[\s>](?s:.*)</\1>\s*<\1[\s>])"
DUMPS = [
    (re.compile(XML_START + rb"<mediawiki\b"), InputWarning.WIKI_DUMP),
    (re.compile(XML_START + DOC_TAGS), InputWarning.MARKUP_DOCUMENTS),
    (
        re.compile(XML_START + rb"<(?:feed>\s*<doc>|\w+>\s*<row |PubmedArticleSet)"),
        InputWarning.XML_DUMP,
    ),
    (re.compile(rb"crawl-data/CC-\S+\r?\n"), InputWarning.CRAWL_PATHS),
]


def records(scan: Scan) -> Records:
    if scan.settings.separator:
        return _to_records(_split_at_separator(scan), scan)
    if scan.settings.text_mode == "line":
        return _line_records(read_lines(scan.stream, scan.settings.max_record_size), scan)
    cut = _read_whole if scan.settings.text_mode == "file" else _split_paragraphs
    return _to_records(cut(scan), scan)


def runs(scan: Scan) -> Runs:
    settings = scan.settings
    if settings.text_mode != "line" or settings.separator or settings.id_field:
        return records(scan)
    return read_line_runs(scan, _as_run, _line_records)


def _as_run(stretch: bytes, scan: Scan) -> Run | None:
    if b"\0" in stretch:
        return None
    lines = stretch.replace(b"\r\n", b"\n").split(b"\n")[:-1]
    end = b"\n" if scan.settings.keep_newlines else b""
    texts = [line + end if line.strip() else b"" for line in lines]
    return Run(numbers_after(scan.count, len(texts)), texts)


def _line_records(lines: Iterator[bytes | None], scan: Scan) -> Records:
    return _to_records(_number_lines(lines, scan), scan)


def _to_records(texts: Texts, scan: Scan) -> Records:
    settings = scan.settings
    for line, text in texts:
        if text is None:
            yield line, too_large(settings.max_record_size)
        elif b"\0" in text and not settings.input_format:
            yield line, HAS_NUL_BYTES
        else:
            record = {scan.fields[0]: text.replace(b"\r\n", b"\n") if b"\r" in text else text}
            yield line, decode_text(record, scan) if scan.is_whole else record


def _read_whole(scan: Scan) -> Texts:
    text = bytearray()
    for chunk in read_chunks(scan.stream):
        text += chunk
        if len(text) > scan.settings.max_record_size:
            raise BadFile(*too_large(scan.settings.max_record_size))
    if sign := _find_sign_of_many_documents(scan.head, text):
        scan.notes.warn(*sign)
    yield 1, bytes(text)


def _find_sign_of_many_documents(head: bytes, text: bytearray) -> tuple[InputWarning, str] | None:
    for start, warning in DUMPS:
        if found := start.match(head):
            return warning, (found[1] if found.re.groups else b"").decode()
    for token in END_TOKENS:
        if token in text and (text.count(token) > 2 or _stands_alone(token, text)):
            return InputWarning.END_TOKENS, token.decode()
    for token in OTHER_END_TOKENS:
        if token in head and head.count(token + b"\n") + head.count(token + b"\r\n") > 1:
            return InputWarning.END_TOKENS, token.decode()
    if len(text) > HUGE_DOCUMENT_BYTES:
        return InputWarning.HUGE_DOCUMENT, ""
    return None


def _stands_alone(token: bytes, text: bytearray) -> bool:
    """On a line of its own, or at the end of one, between two texts."""
    return bool(re.search(re.escape(token) + rb"\r?\n\s*\S", text))


def _number_lines(lines: Iterator[bytes | None], scan: Scan) -> Texts:
    for line in lines:
        scan.count += 1
        if line is not None and line.isspace():
            line = b""
        yield scan.count, line if line is None or scan.settings.keep_newlines else _chomp(line)


def _split_paragraphs(scan: Scan) -> Texts:
    limit = scan.settings.max_record_size
    text, first, fits = bytearray(), 0, True
    for number, line in enumerate(read_lines(scan.stream, limit), 1):
        if line is not None and line.isspace():
            if first and fits:
                yield first, _chomp(bytes(text))
            text, first, fits = bytearray(), 0, True
        elif fits:
            first = first or number
            if line is None or len(text) + len(line) > limit:
                text, fits = bytearray(), False
                yield first, None
            else:
                text += line
    if first and fits:
        yield first, _chomp(bytes(text))


def _split_at_separator(scan: Scan) -> Texts:
    separator, limit = str(scan.settings.separator).encode(), scan.settings.max_record_size
    if b"\r\n" in scan.head and b"\r" not in separator:
        separator = separator.replace(b"\n", b"\r\n")
    held, number = bytearray(), 1  # not a line, on which several documents may start
    for chunk in read_chunks(scan.stream):
        start, search_from = 0, max(len(held) - len(separator) + 1, 0)
        held += chunk
        while (end := held.find(separator, max(start, search_from))) >= 0:
            yield number, _trim(bytes(held[start:end]), limit)
            start, number = end + len(separator), number + 1
        del held[:start]
        if len(held) > limit + len(separator):
            raise BadFile(*too_large(limit), number)
    if held.strip():
        yield number, _trim(bytes(held), limit)


def _trim(text: bytes, limit: int) -> bytes | None:
    """The line breaks that set a separator on its own line belong to neither document."""
    if len(text) > limit:
        return None
    if text.startswith((b"\n", b"\r\n")):
        text = text[text.index(b"\n") + 1 :]
    return b"" if text.isspace() else _chomp(text)


def _chomp(text: bytes) -> bytes:
    return text[:-2] if text.endswith(b"\r\n") else text.removesuffix(b"\n")
