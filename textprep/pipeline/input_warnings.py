"""What reading noticed: a file that may be misread is refused, until a setting explains it."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import groupby
from typing import NamedTuple

from textprep import storage
from textprep.config.jobs import CuratedJob, Job
from textprep.config.sections import Corpus
from textprep.errors import DataError
from textprep.readers.notes import MANY_DOCUMENTS, Doubt, is_explained_by_name
from textprep.readers.split_names import HELD_OUT, split_of
from textprep.readers.unit_reader import Tally
from textprep.readers.units import InputFile, Unit

# What is wrong with reading a text file as one document.
SIGNS_OF_MANY = {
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
    Doubt.SPLIT_MEMBERS: (
        "is validation or test data, and others are training data. Unpack the archive and name "
        "its folder, which puts each in its split."
    ),
    Doubt.UNREAD_PARTS: (
        "was passed over as a part of a WebDataset sample. To read every member, pass "
        "--input-format text. If it is right as it is: --text-field txt."
    ),
    Doubt.STRAY_MEMBERS: (
        "would become a document, beside files of records. If it is one, pass --text-mode file. "
        "If not, unpack the archive and name the others."
    ),
}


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


class _Case(NamedTuple):
    file: InputFile
    detail: str
    member: str | None = None


def input_warnings(job: Job, reads: list[Read]) -> list[str]:
    """Raises if a file may be misread."""
    of_source = [job.of_source(one) for one in job.sources] if isinstance(job, CuratedJob) else []
    return doubt_warnings(reads, lambda file_set: of_source[file_set] if of_source else job)


def doubt_warnings(reads: list[Read], settings_of: Callable[[int], Corpus]) -> list[str]:
    """The same, where `settings_of` takes the number of a file set."""
    refused: dict[Doubt, list[_Case]] = defaultdict(list)
    warned: dict[Doubt, list[_Case]] = defaultdict(list)
    for read in reads:
        settings = settings_of(read.file_set)
        for doubt, case in _doubts(read):
            if not _is_settled(doubt, case, settings):
                is_right = doubt == Doubt.UNREAD_PARTS
                is_right |= doubt == Doubt.HELD_OUT_MEMBERS and not settings.split
                (warned if is_right else refused)[doubt].append(case)
    for file_set in sorted({read.file_set for read in reads}):
        if cases := _held_out_beside_train([read for read in reads if read.file_set == file_set]):
            refused[Doubt.SPLIT_MEMBERS] += cases
    if refused:
        raise DataError(_message(*next(iter(refused.items()))))
    return [_message(doubt, cases) for doubt, cases in warned.items()]


def _held_out_beside_train(reads: list[Read]) -> list[_Case]:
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


def _doubts(read: Read) -> Iterable[tuple[Doubt, _Case]]:
    for number, notes in read.tally.notes.items():
        for doubt, detail in notes.doubts.items():
            yield doubt, _Case(read.unit.ranges[number].file, detail, notes.members.get(doubt))
    # A receipt serves files of any name, so what a name shows is looked for only here.
    for number in read.tally.text_files:
        file = read.unit.ranges[number].file
        if file.size and not is_explained_by_name(Doubt.HADOOP_TEXT, file.name):
            yield Doubt.HADOOP_TEXT, _Case(file, "")


def _is_settled(doubt: Doubt, case: _Case, settings: Corpus) -> bool:
    """Whether the user has said what is meant, or the file's name explains it."""
    given = settings.model_fields_set | dict(case.file.settings).keys()
    if is_explained_by_name(doubt, case.member or case.file.name):
        return True
    if doubt in (*MANY_DOCUMENTS, Doubt.STRAY_MEMBERS) and given & {"text_mode", "separator"}:
        return True
    if doubt == Doubt.END_TOKENS:
        is_parsed = getattr(settings, "special_tokens", None) == "parse"
        return is_parsed or bool(getattr(settings, "allowed_special", None))
    return doubt in QUOTING and "csv_quotes" in given


def _message(doubt: Doubt, cases: list[_Case]) -> str:
    file, detail, member = cases[0]
    path = storage.shown(file.path) + (f", member {member!r}" if member else "")
    if doubt in MANY_DOCUMENTS:
        sign = SIGNS_OF_MANY[doubt].format(detail=detail)
        message = f"{path} would be one document, but {sign} If one is meant: --text-mode file."
    elif doubt in QUOTING:
        message = f"{path}, line {detail}: {QUOTING[doubt]} If it is right as it is: --csv-quotes."
    else:
        message = f"In {path}, {detail!r} {MEMBERS[doubt]}"
    return message + (f" {len(cases) - 1:,} more file(s) are like it." if cases[1:] else "")


def passed_over_members(reads: list[Read]) -> dict[str, str]:
    """For the summary: each archive's first member that was passed over for a reason."""
    return {
        f"{storage.shown(read.unit.ranges[number].file.path)}/{member}": reason
        for read in reads
        for number, notes in read.tally.notes.items()
        for reason, member in notes.passed_over.items()
    }
