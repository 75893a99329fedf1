"""Whether text files are the corpus, or only lie beside it. For a folder, or an archive."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from msgspec.structs import replace

from textprep import storage
from textprep.config.sections import Corpus
from textprep.errors import DataError, some_of
from textprep.readers.detection import PLAIN_TEXT_NAMES, detect
from textprep.readers.formats import format_by_name
from textprep.readers.formats.text import HUGE_DOCUMENT_BYTES
from textprep.readers.listing import Listing
from textprep.readers.passing_over import DESCRIPTIONS, is_code
from textprep.readers.problems import BadFile
from textprep.readers.units import InputFile
from textprep.storage.paths import reporting

Earlier: TypeAlias = Callable[[], set[str]]  # in an append, the names of the dataset's files

MOST_FILES_OPENED = 16


class Sized(NamedTuple):
    name: str
    size: int


File = TypeVar("File", Sized, InputFile)


def check_text_files(listing: Listing, settings: Corpus, earlier: Earlier) -> None:
    """Refuses those that would become documents by accident, and passes over descriptions."""
    files = listing.files
    is_told = bool(settings.model_fields_set & {"text_mode", "separator"})
    strays = [] if settings.input_format else strays_among(*_texts_and_records(files, settings))
    strays = [file for file in strays if file.path not in listing.chosen]
    descriptions = {file.path for file in strays if is_description(file.name)}
    strays = [file for file in strays if file.path not in descriptions and not is_told]
    if names := [storage.shown(file.path) for file in strays if file.name not in earlier()]:
        raise DataError(
            f"Text files beside the files of records would become documents: {some_of(names)}. "
            "To leave them out, use a glob such as '*.jsonl'. To read them, pass --text-mode file."
        )
    for path in sorted(descriptions):
        listing.passed_over[storage.shown(path)] = "describes the dataset"
    files = [file for file in files if file.path not in descriptions]
    listing.splits["train"] = (
        list(map(_as_one_document, files)) if not is_told and is_source_tree(files) else files
    )


def _as_one_document(file: InputFile) -> InputFile:
    """A source tree's fixtures may look like anything."""
    may_be_doubted = not is_code(file.name) or file.size > HUGE_DOCUMENT_BYTES
    return replace(file, settings=(("text_mode", "file"),)) if may_be_doubted else file


def is_source_tree(files: Sequence[File]) -> bool:
    code = [file for file in files if is_code(file.name)]
    return 2 * len(code) > len(files) > 1 and 2 * _size_of(code) > _size_of(files)


def is_description(path: str) -> bool:
    name = posixpath.basename(path)
    is_text = format_by_name(name) == "text" or not (format_by_name(name) or is_code(name))
    return bool(DESCRIPTIONS.fullmatch(name)) and is_text


def strays_among(texts: list[File], records: list[File]) -> list[File]:
    """Text files in or above a folder of record files, and a few scripts or notes elsewhere."""
    text_bytes, record_bytes = _size_of(texts), _size_of(records)
    is_mostly_text = text_bytes > record_bytes and len(texts) > 2 * len(records)
    if not texts or is_mostly_text or text_bytes > 20 * record_bytes:
        return []
    folders = {folder for file in records for folder in _folders_of(file.name)}
    are_few = 20 * text_bytes <= record_bytes
    return [
        file
        for file in texts
        if posixpath.dirname(file.name) in folders
        or (are_few and not PLAIN_TEXT_NAMES.search(file.name))
    ]


def _size_of(files: Sequence[File]) -> int:
    return sum(file.size for file in files)


def _folders_of(name: str) -> Iterator[str]:
    while name:
        yield (name := posixpath.dirname(name))


def _texts_and_records(
    files: list[InputFile], settings: Corpus
) -> tuple[list[InputFile], list[InputFile]]:
    """Where names do not tell, one file is opened for all whose names are alike."""
    by_kind: dict[str | None, list[InputFile]] = defaultdict(list)
    unknown: dict[str, list[InputFile]] = defaultdict(list)
    for file in files:
        name = posixpath.basename(file.name)
        if not file.size:
            continue
        if kind := "text" if is_code(name) else format_by_name(name):
            by_kind["text" if kind == "text" else "records"].append(file)
        else:
            unknown[re.sub(r"\d", "", posixpath.splitext(name)[1] or name)].append(file)
    if len(by_kind) + len(unknown) > 1:
        for alike in sorted(unknown.values(), key=_size_of, reverse=True)[:MOST_FILES_OPENED]:
            by_kind[_kind_by_content(alike[0], settings)] += alike
    return by_kind["text"], by_kind["records"]


def _kind_by_content(file: InputFile, settings: Corpus) -> str | None:
    """None for a file that reading will report."""
    try:
        with reporting("read", file.path), storage.opener(file.path, file.size)() as stream:
            kind, head, _ = detect(file.name, stream, settings)
    except BadFile:
        return None
    if kind.format == "text":
        return None if b"\0" in head else "text"
    return "records"
