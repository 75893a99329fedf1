"""What reading noticed: a file that may be misread is refused, until a setting explains it."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import groupby
from typing import NamedTuple

from textprep import storage
from textprep.config.inputs import InputSettings
from textprep.errors import DataError
from textprep.readers.file_names import HELD_OUT, split_of
from textprep.readers.problems import MANY_DOCUMENTS, InputWarning, is_explained_by_name
from textprep.readers.unit_reader import Tally
from textprep.readers.units import InputFile, Unit

# What is wrong with reading a text file as one document.
SIGNS_OF_MANY = {
    InputWarning.END_TOKENS: "{detail} seems to end many. Pass --separator '{detail}'.",
    InputWarning.MARKUP_DOCUMENTS: (
        "has many in <{detail}> tags. Have WikiExtractor write JSON Lines in its place, or pass "
        "--separator '</{detail}>'. That leaves the opening tags in."
    ),
    InputWarning.WIKI_DUMP: (
        "is a MediaWiki dump. Have WikiExtractor write its articles as JSON Lines."
    ),
    InputWarning.XML_DUMP: "is a dump of many in XML. Convert it to JSON Lines first.",
    InputWarning.CRAWL_PATHS: "lists files of Common Crawl. Name those WET files in its place.",
    InputWarning.HUGE_DOCUMENT: (
        "is far longer than a book. Cut it with --text-mode line, --text-mode paragraph or "
        "--separator."
    ),
    InputWarning.HADOOP_TEXT: (
        "Spark and Hadoop write a record on each line. Pass --text-mode line."
    ),
}
QUOTES_ARE_TEXT = "If quotes are ordinary text here, pass --no-csv-quotes."
ROWS_IN_A_CELL = f"a quoted cell takes in what seem to be further rows. {QUOTES_ARE_TEXT}"
# What is wrong with a table's quotes. The detail is a line.
QUOTING = {
    InputWarning.ROWS_IN_A_CELL: ROWS_IN_A_CELL,
    InputWarning.SURELY_ROWS_IN_A_CELL: ROWS_IN_A_CELL,
    InputWarning.BARE_QUOTES: (
        f"some cells lose their quotes, and others keep theirs. {QUOTES_ARE_TEXT}"
    ),
    InputWarning.DOUBLED_BACKSLASHES: (
        "Spark doubles backslashes in quotes. Pass --csv-escapes quoted."
    ),
}
MEMBERS = {
    InputWarning.HELD_OUT_MEMBERS: (
        "is named as validation or test data, and is read with the rest. Unpack the archive, and "
        "choose with --split."
    ),
    InputWarning.SPLIT_MEMBERS: (
        "is validation or test data, and others are training data. Unpack the archive and name "
        "its folder, which puts each in its split."
    ),
    InputWarning.UNREAD_PARTS: (
        "was passed over as a part of a WebDataset sample. To read every member, pass "
        "--input-format text. If it is right as it is: --text-field txt."
    ),
    InputWarning.STRAY_MEMBERS: (
        "would become a document, beside files of records. If it is one, pass --text-mode file. "
        "If not, unpack the archive and name the others."
    ),
}


class UnitNotes(NamedTuple):
    """Of a unit that has been read, or whose first records have."""

    source: int
    file_set: str
    unit: Unit
    tally: Tally


def distinct_notes(reads: Iterable[UnitNotes]) -> list[UnitNotes]:
    """Without the ranges of a large file that show the same as the range before them."""

    def shown_by(read: UnitNotes) -> object:
        files, tally = [file_range.file for file_range in read.unit.ranges], read.tally
        return read.file_set, files, tally.notes, tally.text_files, tally.rejected_files

    return [next(alike) for _, alike in groupby(reads, key=shown_by)]


class _Case(NamedTuple):
    file: InputFile
    detail: str
    member: str | None = None


def check_input(
    reads: list[UnitNotes], by_source: Sequence[InputSettings]
) -> tuple[list[str], dict[str, str]]:
    """Raises if a file may be misread. Returns warnings, and the members that were passed over."""
    refused: dict[InputWarning, list[_Case]] = defaultdict(list)
    warned: dict[InputWarning, list[_Case]] = defaultdict(list)
    for read in reads:
        settings = by_source[read.source]
        for warning, case in _find_warnings(read):
            if not _is_settled(warning, case, settings):
                is_right = warning == InputWarning.UNREAD_PARTS
                is_right |= warning == InputWarning.HELD_OUT_MEMBERS and not settings.split
                (warned if is_right else refused)[warning].append(case)
    for file_set in dict.fromkeys(read.file_set for read in reads):
        if cases := _held_out_beside_train([read for read in reads if read.file_set == file_set]):
            refused[InputWarning.SPLIT_MEMBERS] += cases
    if refused:
        raise DataError(_message(*next(iter(refused.items()))))
    return [_message(warning, cases) for warning, cases in warned.items()], _passed_over_members(
        reads
    )


def _held_out_beside_train(reads: list[UnitNotes]) -> list[_Case]:
    """Where each of many archives has one split, and only their members' names say which."""
    archives = [
        (read.unit.ranges[number].file, notes.splits)
        for read in reads
        for number, notes in read.tally.notes.items()
    ]
    if not any("train" in splits for _, splits in archives):
        return []
    return [
        _Case(file, splits[split])
        for file, splits in archives
        for split in HELD_OUT
        if split in splits and "train" not in splits and not (file.members or split_of(file.name))
    ]


def _find_warnings(read: UnitNotes) -> Iterable[tuple[InputWarning, _Case]]:
    for number, notes in read.tally.notes.items():
        for warning, detail in notes.warnings.items():
            yield warning, _Case(read.unit.ranges[number].file, detail, notes.members.get(warning))
    # A result serves files of any name, so what a name shows is looked for only here.
    for number in read.tally.text_files:
        file = read.unit.ranges[number].file
        if file.size and not is_explained_by_name(InputWarning.HADOOP_TEXT, file.name):
            yield InputWarning.HADOOP_TEXT, _Case(file, "")


def _is_settled(warning: InputWarning, case: _Case, settings: InputSettings) -> bool:
    """Whether the user has said what is meant, or the file's name explains it."""
    given = settings.model_fields_set | dict(case.file.settings).keys()
    if is_explained_by_name(warning, case.member or case.file.name):
        return True
    if warning in (*MANY_DOCUMENTS, InputWarning.STRAY_MEMBERS) and given & {
        "text_mode",
        "separator",
    }:
        return True
    if warning == InputWarning.END_TOKENS:
        is_parsed = getattr(settings, "special_tokens", None) == "parse"
        return is_parsed or bool(getattr(settings, "allowed_special", None))
    return warning in QUOTING and "csv_quotes" in given


def _message(warning: InputWarning, cases: list[_Case]) -> str:
    file, detail, member = cases[0]
    path = storage.shown(file.path) + (f", member {member!r}" if member else "")
    if warning in MANY_DOCUMENTS:
        sign = SIGNS_OF_MANY[warning].format(detail=detail)
        message = f"{path} would be one document, but {sign} If one is meant: --text-mode file."
    elif warning in QUOTING:
        message = (
            f"{path}, line {detail}: {QUOTING[warning]} If it is right as it is: --csv-quotes."
        )
    else:
        message = f"In {path}, {detail!r} {MEMBERS[warning]}"
    return message + (f" {len(cases) - 1:,} more file(s) are like it." if cases[1:] else "")


def _passed_over_members(reads: list[UnitNotes]) -> dict[str, str]:
    """For the summary: each archive's first member that was passed over for a reason."""
    return {
        f"{storage.shown(read.unit.ranges[number].file.path)}/{member}": reason
        for read in reads
        for number, notes in read.tally.notes.items()
        for reason, member in notes.passed_over.items()
    }
