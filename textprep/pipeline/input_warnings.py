"""What reading noticed, as warnings: one for each kind of doubt, however many files show it."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple

from textprep import storage
from textprep.config.jobs import CuratedJob, Job
from textprep.config.sections import Corpus
from textprep.errors import DataError, some_of
from textprep.sources.layouts.spark import PART
from textprep.sources.notes import Doubt
from textprep.sources.unit_reader import Tally
from textprep.sources.units import InputFile, Unit

# What is wrong with reading a text file as one document.
MANY_DOCUMENTS = {
    Doubt.END_TOKENS: "{detail} seems to end many. Pass --separator '{detail}'.",
    Doubt.MARKUP_DOCUMENTS: (
        "has many in <{detail}> tags. Have WikiExtractor write JSON Lines in its place, or pass "
        "--separator '</{detail}>'. That leaves the opening tags in."
    ),
    Doubt.WIKI_DUMP: "is a MediaWiki dump. Have WikiExtractor write its articles as JSON Lines.",
    Doubt.XML_DUMP: "is a dump of many in XML. Convert it to JSON Lines first.",
    Doubt.CRAWL_PATHS: "lists files of Common Crawl. Name those WET files in its place.",
    Doubt.HUGE_DOCUMENT: (
        "is far longer than a book. Cut it with --text-mode line, --text-mode paragraph or "
        "--separator."
    ),
    Doubt.HADOOP_TEXT: "Spark and Hadoop write a record on each line. Pass --text-mode line.",
}
QUOTES_ARE_TEXT = "If quotes are ordinary text here, pass --no-csv-quotes."
ROWS_IN_A_CELL = f"a quoted cell takes in what seem to be further rows. {QUOTES_ARE_TEXT}"
# What is wrong with a table's quotes. The detail is a line.
QUOTING = {
    Doubt.ROWS_IN_A_CELL: ROWS_IN_A_CELL,
    Doubt.SURELY_ROWS_IN_A_CELL: ROWS_IN_A_CELL,
    Doubt.BARE_QUOTES: f"some cells lose their quotes, and others keep theirs. {QUOTES_ARE_TEXT}",
    Doubt.DOUBLED_BACKSLASHES: "Spark doubles backslashes in quotes. Pass --csv-escapes quoted.",
}
MEMBERS = {
    Doubt.HELD_OUT_MEMBERS: (
        "is named as validation or test data, and is read with the rest. Unpack the archive, and "
        "choose with --split."
    ),
    Doubt.UNREAD_PARTS: (
        "was passed over as a part of a WebDataset sample. To read every member, pass "
        "--input-format text. If it is right as it is: --text-field txt."
    ),
    Doubt.STRAY_MEMBERS: (
        "became a document, beside files of records. If it is none, unpack the archive and name "
        "the others."
    ),
}
PLAIN_TEXT = re.compile(r"[^.]*|.*\.(txt|text|raw|tokens)(\.\w+)?", re.IGNORECASE | re.DOTALL)


class Read(NamedTuple):
    """A unit that has been read, or whose first records have."""

    file_set: int
    unit: Unit
    tally: Tally


def distinct(reads: Iterable[Read]) -> list[Read]:
    """Without the ranges of a large file that show the same as the range before them."""

    def shown_by(read: Read) -> object:
        files, tally = [own.file for own in read.unit.ranges], read.tally
        fields = tally.lacking_fields, tally.other_fields
        return read.file_set, files, tally.notes, tally.text_files, tally.rejected_files, fields

    return [next(alike) for _, alike in groupby(reads, key=shown_by)]


def input_warnings(job: Job, reads: list[Read], chosen: set[str]) -> list[str]:
    """`chosen` has the paths that the user picked. Raises if a file was plainly misread."""
    of_source = [job.of_source(one) for one in job.sources] if isinstance(job, CuratedJob) else []
    warnings = doubt_warnings(reads, lambda file_set: of_source[file_set] if of_source else job)
    for file_set in sorted({read.file_set for read in reads}):
        warnings += _stray_text([read for read in reads if read.file_set == file_set], chosen)
    return warnings


def doubt_warnings(reads: list[Read], settings_of: Callable[[int], Corpus]) -> list[str]:
    """Those that one file is enough for. `settings_of` takes the number of a file set."""
    cases: dict[Doubt, list[tuple[InputFile, str]]] = defaultdict(list)
    for read in reads:
        settings = settings_of(read.file_set)
        for file, doubt, detail in _doubts(read):
            if _is_settled(doubt, file, settings):
                continue
            defeats_split = doubt == Doubt.HELD_OUT_MEMBERS and settings.split
            if doubt == Doubt.SURELY_ROWS_IN_A_CELL or defeats_split:
                raise DataError(_message(doubt, [(file, detail)]))
            cases[doubt].append((file, detail))
    return [_message(doubt, own) for doubt, own in cases.items()]


def _doubts(read: Read) -> Iterable[tuple[InputFile, Doubt, str]]:
    for number, notes in read.tally.notes.items():
        for doubt, detail in notes.doubts.items():
            yield read.unit.ranges[number].file, doubt, detail
    # A receipt serves files of any name, so what a name shows is looked for only here.
    for number in read.tally.text_files:
        file = read.unit.ranges[number].file
        if PART.match(posixpath.basename(file.name)) and file.size:
            yield file, Doubt.HADOOP_TEXT, ""


def _is_settled(doubt: Doubt, file: InputFile, settings: Corpus) -> bool:
    """Whether the user has said what is meant, or the file's name explains it."""
    given = settings.model_fields_set | dict(file.settings).keys()
    name = posixpath.basename(file.name)
    if doubt in MANY_DOCUMENTS and given & {"text_mode", "separator"}:
        return True
    if doubt == Doubt.END_TOKENS:  # source code and manuals quote these tokens
        is_parsed = getattr(settings, "special_tokens", None) == "parse"
        is_parsed |= bool(getattr(settings, "allowed_special", None))
        return is_parsed or not PLAIN_TEXT.fullmatch(name)
    if doubt == Doubt.DOUBLED_BACKSLASHES and not PART.match(name):
        return True
    return doubt in QUOTING and "csv_quotes" in given


def _message(doubt: Doubt, cases: list[tuple[InputFile, str]]) -> str:
    file, detail = cases[0]
    path = storage.shown(file.path)
    if doubt in MANY_DOCUMENTS:
        sign = MANY_DOCUMENTS[doubt].format(detail=detail)
        message = f"{path} is read as one document, but {sign} If one is meant: --text-mode file."
    elif doubt in QUOTING:
        message = f"{path}, line {detail}: {QUOTING[doubt]} If it is right as it is: --csv-quotes."
    else:
        message = f"In {path}, {detail!r} {MEMBERS[doubt]}"
    return message + (f" {len(cases) - 1:,} more file(s) are like it." if cases[1:] else "")


def _stray_text(reads: list[Read], chosen: set[str]) -> list[str]:
    """Text files in or above a folder of record files, or ones that are tiny beside those."""
    text = {read.unit.ranges[n].file for read in reads for n in read.tally.text_files}
    strays = [file for file in text if file.size and file.path not in chosen]
    if not strays:
        return []
    rejected = {read.unit.ranges[n].file for read in reads for n in read.tally.rejected_files}
    records = {own.file for read in reads for own in read.unit.ranges} - text - rejected
    if 20 * sum(file.size for file in text) > sum(file.size for file in records):
        folders = {folder for file in records for folder in _folders_of(file.name)}
        strays = [file for file in strays if posixpath.dirname(file.name) in folders]
    if not strays:
        return []
    names = sorted(storage.shown(file.path) for file in strays)
    return [
        f"Text files beside the files of records became documents: {some_of(names)}. To leave "
        "them out, use a glob such as '*.jsonl'. To keep them without this warning, name them."
    ]


def _folders_of(name: str) -> Iterable[str]:
    while name:
        yield (name := posixpath.dirname(name))


def passed_over_members(reads: list[Read]) -> dict[str, str]:
    """For the summary: each archive's first member that was passed over for a reason."""
    return {
        f"{storage.shown(read.unit.ranges[number].file.path)}/{member}": reason
        for read in reads
        for number, notes in read.tally.notes.items()
        for reason, member in notes.passed_over.items()
    }
