"""The settings that say what is read, and how files become documents."""

import codecs
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    model_validator,
)

from textprep.config.base import (
    Names,
    Paths,
    Section,
    Typed,
    later_setting,
    setting,
)
from textprep.config.quantities import Share, Size, Whole

USUAL_MESSAGES_FIELD = "messages"


class ConversationSettings(Section):
    """How records become conversations. Manifests name these only where they are set."""

    title = "Chat"
    chat: bool = setting(
        False,
        "Read each record as a conversation, for fine-tuning.",
        exclude_if=lambda chat: not chat,
    )
    messages_field: str = setting(
        USUAL_MESSAGES_FIELD,
        "The field that holds a conversation's list of messages. Write a.b for a nested one.",
        exclude_if=lambda field: field == USUAL_MESSAGES_FIELD,
    )
    preferences: bool = setting(
        False,
        "Read each record as a pair of answers, a labelled answer or a prompt: for DPO, KTO, a "
        "reward model or GRPO.",
        exclude_if=lambda preferences: not preferences,
    )
    plain_strings: bool = setting(
        False,
        "With --preferences, take strings as text that is continued, without a chat template. By "
        "default they are what a user and the assistant say.",
        exclude_if=lambda plain_strings: not plain_strings,
    )

    @property
    def messages_flag(self) -> str | None:
        """The one by which records are read as messages, if any."""
        return "--preferences" if self.preferences else "--chat" if self.chat else None

    @property
    def reads_messages(self) -> bool:
        return self.chat or self.preferences


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("Python knows no such text encoding; try latin-1 or cp1252") from None


class BadInputSettings(Section):
    """Decides whether a record is read, never how. Loosening it keeps finished work."""

    title = "Bad input"
    on_error: Literal["fail", "skip"] = setting(
        "fail",
        "At a bad record or file, `fail` stops the job, and `skip` leaves it out and lists it.",
    )
    max_rejected: Share = setting(
        0.1, "With `--on-error skip`, still fail if more than this share of the input is bad."
    )
    max_record_size: Size = setting(
        320_000_000, "A record that is larger than this counts as bad.", le=2_000_000_000
    )
    max_nesting: Whole = setting(
        256, "JSON that is nested more levels deep than this counts as bad.", gt=0, le=900
    )


class ParsingSettings(ConversationSettings):
    """How files become documents."""

    title = "Reading"
    text_field: str = setting(
        "text", "The field or column that holds the text. Write a.b for a nested one."
    )
    id_field: str | None = setting(
        None, "The field that holds each document's id, which is kept to trace it by."
    )
    records_field: str | None = later_setting(
        "For a file that is one JSON object: the key that holds its list of records. Write a.b "
        "for a nested one."
    )
    input_format: str | None = setting(
        None,
        "Read the files as `json`, `parquet`, `arrow`, `csv`, `tsv`, `warc`, `wet`, `html`, `code` "
        "or `text`. By default, each file's format is detected.",
    )
    code: bool = setting(
        False,
        "Read source code: a folder of checkouts, or records as in The Stack. Each file gets the "
        "fields `repo`, `path` and `language`.",
        exclude_if=lambda code: not code,
    )
    text_mode: Literal["file", "line", "paragraph"] = setting(
        "file", "What one document of a plain text file is: the `file`, a `line` or a `paragraph`."
    )
    separator: Typed | None = setting(None, "Cut plain text files into documents at this string.")
    keep_newlines: bool = setting(False, "With `--text-mode line`, keep each line's newline.")
    encoding: Annotated[str, AfterValidator(_known_encoding)] = setting(
        "utf-8", "The text encoding of the files that have no byte-order mark."
    )
    csv_separator: Annotated[Typed, Field(max_length=1)] | None = setting(
        None, "The character between the cells of a CSV file. By default, it is detected."
    )
    csv_quotes: bool = setting(
        True, "Take double quotes to enclose the cells of CSV and TSV files."
    )
    csv_escapes: Literal["quoted", "anywhere"] | None = later_setting(
        "Where a backslash escapes the next character of a CSV file: in `quoted` cells, as Spark "
        "writes, or `anywhere`, as pandas does. By default, nowhere."
    )
    clean: Names = setting(
        (),
        "Clean each text, in the order given. `wikitext` undoes WikiText's spacing, `squeeze` "
        "shortens runs of spaces and newlines, `mojibake` repairs text that was decoded wrongly, "
        "`urls` cuts URLs out, `pii` replaces e-mail and IP addresses, and `secrets` masks private "
        "keys and access tokens.",
    )

    has_extractor: ClassVar[bool] = False

    @property
    def main_field(self) -> str:
        """The one that a record is read for."""
        if self.preferences:
            return "prompt"
        return self.messages_field if self.chat else self.text_field

    def wanted_fields(self, *others: str) -> tuple[str, ...]:
        """The text's, or `others` in its place; then the id's."""
        fields = others or (self.main_field,)
        return (*fields, self.id_field) if self.id_field else fields

    def without_effect(self) -> dict[str, str]:
        """A complaint about each reading setting that the others make pointless, by its name."""
        found: dict[str, str] = {}
        if self.preferences:
            for name in ("chat", "text_field", "messages_field"):
                found |= self.complaint(name, "with --preferences", "Leave it out.")
        elif self.chat:
            found |= self.complaint("text_field", "with --chat", "Use --messages-field.")
        else:
            found |= self.complaint(
                "messages_field", "without --chat", "Add that, or leave it out."
            )
        if not self.preferences:
            fix = "Add that, or leave it out."
            found |= self.complaint("plain_strings", "without --preferences", fix)
        if self.code:
            for name in ("chat", "preferences", "text_mode", "separator"):
                found |= self.complaint(name, "with --code", "Leave it out.")
        elif self.input_format == "code":
            found["input_format"] = "--input-format code has no effect without --code. Add that."
        if self.text_mode != "file":
            clashing = f"with --text-mode {self.text_mode}"
            found |= self.complaint("separator", clashing, "Choose one of them.")
        if self.text_mode != "line":
            clashing = "without --text-mode line"
            found |= self.complaint("keep_newlines", clashing, "Add that, or leave it out.")
        if self.csv_escapes == "quoted" and not self.csv_quotes:
            found |= self.complaint("csv_escapes", "with --no-csv-quotes", "Choose one of them.")
        return found

    def reading_mistakes(self) -> list[str]:
        """A mix overrides this, since its sources inherit settings."""
        return list(self.without_effect().values())

    @model_validator(mode="after")
    def _reading_settings_are_used(self) -> Self:
        if mistakes := self.reading_mistakes():
            raise ValueError(mistakes[0])
        return self


class ReadingSettings(ParsingSettings, BadInputSettings):
    pass


class PageReadingSettings(ReadingSettings):
    """Those of a source that has `extract` among its steps. Only with these are pages read."""

    has_extractor = True


class InputSettings(ReadingSettings):
    title = "Input"
    inputs: Paths = setting((), "Files, folders, globs or URLs.")
    dataset: str | None = setting(
        None, "Read this dataset of the Hugging Face Hub, in place of files."
    )
    dataset_config: str | None = setting(
        None, "Which configuration, or subset, of --dataset to read."
    )
    revision: str | None = setting(None, "Which branch, tag or commit of --dataset to read.")
    split: Names = setting(
        (),
        "Read this split, such as `train` or `test`, or all of them with `all`. A file's split is "
        "told by its name.",
    )
    dataset_object: Any = Field(default=None, exclude=True)  # from Python

    @property
    def needs_every_field(self) -> bool:
        """Whether fields other than the text and the id may be looked at."""
        return self.reads_messages or self.code

    @model_validator(mode="after")
    def _there_is_one_input(self) -> Self:
        if self.inputs or self.dataset_object is not None:
            self.refuse("dataset", "beside other input", "Give one of them.")
        return self

    def without_effect(self) -> dict[str, str]:
        found = super().without_effect()
        if not self.dataset:
            for name in ("dataset_config", "revision"):
                found |= self.complaint(name, "without --dataset", "Add that, or leave it out.")
        return found
