"""`extract`: replaces a page's HTML with its main text.

A parser can take minutes on a page that is built in a certain way. Such pages are told by counting,
so a slow machine drops the same ones as a fast machine.
"""

import logging
import re
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from importlib import metadata
from typing import Any

from textprep.errors import UsageError, missing_extra
from textprep.readers.documents import drop_record, text_of, with_field
from textprep.readers.formats import format_by_name, is_named_html
from textprep.readers.formats.html import MOST_PAGE_BYTES
from textprep.readers.problems import BadRecord
from textprep.readers.unit_reader import Found, UnitReader, add_notes
from textprep.steps.base import RecordStep, Review, Step, StepSettings, Surroundings

VERSION = 1  # raise it when the same page and library would give another text
DEFAULT = "resiliparse"
PAGE_FORMATS = ("warc", "html")
JUDGING_STEPS = ("language", "quality", "classifier", "decontaminate")
HAS_MARKUP = "has markup"  # a subject of the notes

# A parser's time grows with the square of each of these.
MOST_TAGS = 100_000
MOST_ATTRIBUTES = 10_000  # of one tag
MOST_OPTIONS = 10_000
MOST_DEPTH = 512  # as in Chrome
MOST_REOPENED = 1_000_000  # elements: see `Survey`
# With fewer than both, a page is too shallow or too small for its depth to matter.
SUSPECT_OPEN, SUSPECT_TAGS = MOST_DEPTH // 4, 10_000

TAG = re.compile(r"<[a-zA-Z][^<>]*>")
TOO_DEEP = ">".join("*" * (MOST_DEPTH + 1))  # a CSS selector


class NoText(Exception):
    """Its arguments are the reason's last part, and a note."""


def holds_pages(around: Surroundings, html_files_too: bool) -> list[bool]:
    """For each of the source's files, by its name. Reading refuses a WARC file of another name."""
    told = around.job.input_format
    return [
        told in PAGE_FORMATS
        or format_by_name(file.name) == "warc"
        or (html_files_too and not told and is_named_html(file.name))
        for file in around.files
    ]


class Extract(RecordStep):
    usual_reason, ends_pass = "bad_page", True

    @classmethod
    def make(cls, settings: StepSettings, around: Surroundings) -> Sequence[Step]:
        has_run = any(isinstance(step, Extract) for step in around.earlier)
        are_pages = holds_pages(around, html_files_too=True) or [False]  # a Ray dataset has none
        if settings.extract == "auto":
            return [cls(DEFAULT, takes_fields=False)] if any(are_pages) and not has_run else []
        if has_run:
            raise UsageError("An earlier step has extracted the text already. Keep one of them.")
        if flag := around.job.messages_flag:
            raise UsageError(f"--extract reads web pages, and has no effect with {flag}.")
        return [cls(str(settings.extract), takes_fields=not all(are_pages))]

    def __init__(self, extractor: str, takes_fields: bool) -> None:
        """`takes_fields` says that the text field holds HTML in any format, such as Parquet."""
        try:
            # resiliparse decodes and measures the pages for either extractor.
            self.libraries = tuple(dict.fromkeys([extractor, DEFAULT]))
            releases = list(map(metadata.version, self.libraries))
        except metadata.PackageNotFoundError:
            raise missing_extra(extractor, f"--extract {extractor}") from None
        self.extractor, self.takes_fields = extractor, takes_fields
        self.identity = "extract", VERSION, extractor, releases, takes_fields
        self.recorded = {"extract": extractor, "extractor": f"{extractor} {releases[0]}"}
        self.bytes_per_second = 60e6 if extractor == DEFAULT else 8e6

    def check(self, steps: Sequence[Step]) -> None:
        for step in steps[: steps.index(self)]:
            if step.key in JUDGING_STEPS:
                raise UsageError(
                    f"The step {step.key} comes before extract, and would judge raw HTML. "
                    "Move extract before it."
                )

    def process(self, reader: UnitReader, records: Iterator[Found]) -> Iterator[Found]:
        saw: set[str] = set()
        for found in records:
            file, number, record = found
            if not is_page(format := reader.provenance(file).format, self.takes_fields):
                yield found
                continue
            if isinstance(html := text_of(record, reader, file), BadRecord):
                reader.reject(file, number, html)
                continue
            saw.add("yes" if (is_markup := has_markup(html, format)) else "no")
            try:
                text = extract_text(html, self.extractor) if is_markup else html
            except NoText as cause:
                drop_record(reader, found, f"{self.reason}.{cause.args[0]}", *cause.args[1:])
            else:
                yield file, number, with_field(record, reader.settings.text_field, text)
        add_notes(reader.tally.step_notes, {HAS_MARKUP: sorted(saw)})

    def review(self, steps: Sequence[Step], review: Review) -> list[str]:
        if review.notes.get(HAS_MARKUP) == ["no"]:
            records = "records" if review.is_complete else "first records"
            records += f" of the source {review.source!r}" if review.source else ""
            raise UsageError(
                f"--extract has found no HTML in the text field of the {records}. Name the field "
                "that holds it with --text-field, or leave --extract out."
            )
        return []


def is_page(format: str | None, takes_fields: bool) -> bool:
    """Whether a record of this format has HTML in its text field."""
    return format in PAGE_FORMATS or (takes_fields and format != "wet")


def has_markup(html: str, format: str | None) -> bool:
    """A parser would join the lines of a field that has no tags, so that stays as it is."""
    return format in PAGE_FORMATS or TAG.search(html) is not None


def extract_text(html: str, extractor: str) -> str:
    """Raises `NoText`."""
    from resiliparse.extract.html2text import extract_plain_text
    from resiliparse.parse.html import HTMLTree

    may_be_deep = _check_before_parsing(html.encode())
    tree = HTMLTree.parse(html)
    root = tree.document if may_be_deep else None
    if root is not None and root.query_selector(TOO_DEEP) is not None:
        raise NoText("too_deep", f"over {MOST_DEPTH} levels")
    if extractor == DEFAULT:
        options: dict[str, Any] = {"alt_texts": False, "list_bullets": False, "comments": False}
        text = extract_plain_text(tree, main_content=True, **options)
    else:
        extract = _load_trafilatura()
        try:
            # FineWeb's settings, but for its `deduplicate`, which remembers earlier pages.
            text = extract(html, favor_precision=True, include_comments=False) or ""
        except (ValueError, TypeError, LookupError, AttributeError) as error:
            raise NoText("no_text", f"trafilatura raised {type(error).__name__}") from None
    if not text or text.isspace():
        raise NoText("no_text")
    return text


@cache
def _load_trafilatura() -> Callable[..., str | None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about the proxies of its downloader
            import trafilatura
    except ImportError:
        raise missing_extra("trafilatura", "On every node, --extract trafilatura") from None
    logging.getLogger("trafilatura").setLevel(logging.CRITICAL)  # the ledger counts what it logs
    return trafilatura.extract


def _check_before_parsing(html: bytes) -> bool:
    """Returns whether the page could be too deep, which only its tree can tell."""
    from textprep.steps.extract.survey import survey

    if len(html) > MOST_PAGE_BYTES:
        raise NoText("too_large", "over 5 MiB")
    counts = survey(html)
    if counts.tags > MOST_TAGS:
        raise NoText("too_large", f"over {MOST_TAGS:,} tags")
    if counts.options > MOST_OPTIONS:
        raise NoText("too_large", f"over {MOST_OPTIONS:,} options")
    if counts.most_attributes > MOST_ATTRIBUTES:
        raise NoText("too_large", f"over {MOST_ATTRIBUTES:,} attributes in one tag")
    if counts.most_reopened * counts.tags > MOST_REOPENED:
        raise NoText("too_deep", "too many formatting tags are never closed")
    return counts.most_open > SUSPECT_OPEN or counts.tags > SUSPECT_TAGS
