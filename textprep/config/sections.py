"""Every setting, once. A field is a flag, a job-file key and a keyword.

Each part of the program receives only its own section.
"""

import codecs
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    model_validator,
)

from textprep.config.base import (
    Names,
    Path,
    Paths,
    Section,
    Typed,
    comma_list,
    later_setting,
    setting,
)
from textprep.config.chat import Conversing
from textprep.config.quantities import Count, Share, Size, TokenId, Whole, count_of


def _known_encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except LookupError:
        raise ValueError("Python knows no such text encoding; try latin-1 or cp1252") from None


class Tolerance(Section):
    """Decides whether a record is read, never how. Loosening it keeps finished work."""

    title = "Bad input"
    on_error: Literal["fail", "skip"] = setting("fail", "Stop at a bad record or file, or list it.")
    max_rejected: Share = setting(0.1, "With --on-error skip, still fail above this share.")
    max_record_size: Size = setting(320_000_000, "Refuse a larger record.", le=2_000_000_000)
    max_nesting: Whole = setting(256, "Refuse JSON that is nested deeper.", gt=0, le=900)


class Parsing(Conversing):
    """How files become documents."""

    title = "Reading"
    text_field: str = setting("text", "The field or column with the text; a.b if nested.")
    id_field: str | None = setting(None, "A field to copy into the index.")
    records_field: str | None = later_setting(
        "The key of a JSON object that holds the list of records; a.b if nested."
    )
    input_format: str | None = setting(
        None, "json, parquet, arrow, csv, tsv, wet or text; else detected."
    )
    text_mode: Literal["file", "line", "paragraph"] = setting("file", "A text file's documents.")
    separator: Typed | None = setting(None, "Cut text files into documents at this string.")
    keep_newlines: bool = setting(False, "With --text-mode line, keep each line's newline.")
    encoding: Annotated[str, AfterValidator(_known_encoding)] = setting(
        "utf-8", "The encoding of files that have no byte-order mark."
    )
    csv_separator: Annotated[Typed, Field(max_length=1)] | None = setting(None, "Else detected.")
    csv_quotes: bool = setting(True, "Whether double quotes enclose CSV and TSV cells.")
    csv_escapes: Literal["quoted", "anywhere"] | None = later_setting(
        "Where a backslash escapes: in quoted cells, as Spark writes, or as pandas does."
    )
    clean: Names = setting((), "wikitext, squeeze or pii. Repeatable, applied in order.")

    @property
    def main_field(self) -> str:
        """The one that a record is read for."""
        return self.messages_field if self.chat else self.text_field

    def wanted_fields(self, *others: str) -> tuple[str, ...]:
        """The text's, or `others` in its place; then the id's."""
        fields = others or (self.main_field,)
        return (*fields, self.id_field) if self.id_field else fields

    def without_effect(self) -> dict[str, str]:
        """A complaint about each reading setting that the others make pointless, by its name."""
        found: dict[str, str] = {}
        if self.chat:
            found |= self.complaint("text_field", "with --chat", "Use --messages-field.")
        else:
            found |= self.complaint(
                "messages_field", "without --chat", "Add that, or leave it out."
            )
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


class Reading(Parsing, Tolerance):
    pass


class Tokenizing(Section):
    title = "Tokenizer"
    tokenizer: Path = setting(
        "gpt2", "A Hub or tiktoken name, a folder, tokenizer.json, a .model or a rank file."
    )
    tokenizer_pattern: str | None = setting(
        None, "For a rank file of your own: gpt2, cl100k, o200k or an expression."
    )
    add_token: Names = setting((), "Repeatable: a special token to append to the vocabulary.")
    special_tokens: Literal["text", "parse"] = setting(
        "text", "Whether <|endoftext|> in a document is ordinary text."
    )
    engine: Literal["auto", "reference"] = setting("auto", "auto uses gigatoken where it is exact.")
    max_uncut_size: Size = setting(
        16_000_000, "The most text that the reference encodes in one piece."
    )


class Framing(Section):
    """The tokens around documents."""

    title = "Tokenizer"
    eos: bool = setting(True, "One end token after each document.")
    bos: bool = setting(False, "One start token before each document.")
    eos_token: str | None = setting(None, "Else the tokenizer's own.")
    bos_token: str | None = setting(None, "Else the tokenizer's own.")
    pad_token: str | None = setting(None, "Else as --pad-id says.")
    pad_id: TokenId | None = setting(None, "Else the tokenizer's pad token, else its end token.")

    @model_validator(mode="after")
    def _tokens_are_used(self) -> Self:
        if self.pad_id is not None:
            self.refuse("pad_token", "with --pad-id", "Choose one of them.")
        return self


class Packing(Section):
    title = "Packing"
    pack: Literal["concat", "best-fit", "pad", "none"] = setting("concat", "How rows are filled.")
    seq_len: Whole = setting(1024, "Tokens in a row.", gt=0, le=1 << 24)
    overflow: Literal["split", "chop", "drop", "truncate"] = setting(
        "split", "For best-fit and pad: what becomes of a document longer than a row."
    )
    delimiter: Annotated[tuple[TokenId, ...], BeforeValidator(comma_list)] | None = setting(
        None, "ID,ID: where --overflow split cuts. Else at paragraph breaks."
    )
    keep_delimiter: bool = setting(
        False,
        "Keep the ids at which --overflow split cuts, so that no token is lost. Without this, it "
        "discards the paragraph break of GPT-2's tokenizer, and any --delimiter.",
        exclude_if=lambda keep: not keep,  # so that older manifests keep their bytes
    )
    min_tokens: Whole = setting(0, "Drop documents with fewer tokens of their own.")

    @property
    def pack_in_effect(self) -> str:
        """A build overrides this, since conversations have another default."""
        return self.pack

    @property
    def keeps_documents_in_a_row(self) -> bool:
        return self.pack_in_effect in ("best-fit", "pad")

    @model_validator(mode="after")
    def _cuts_are_used(self) -> Self:
        if not self.keeps_documents_in_a_row:
            for name in ("overflow", "delimiter", "keep_delimiter"):
                self.refuse(name, f"with --pack {self.pack}", "Use --pack best-fit or --pack pad.")
        elif self.overflow != "split":
            self.refuse("delimiter", f"with --overflow {self.overflow}", "Use --overflow split.")
        # Beside conversations that are truncated, a mix still splits its texts.
        if self.overflow in ("chop", "drop"):
            self.refuse("keep_delimiter", f"with --overflow {self.overflow}", "Leave it out.")
        return self


class Selecting(Section):
    title = "Selection"
    dedup: bool = setting(False, "Keep only the first of equal texts.")
    shuffle: bool = setting(False, "Shuffle all documents.")
    seed: Whole = setting(0, "For --shuffle, and for a mix's samples.")
    validation: Share = setting(0.0, "The share of documents to set aside, by their text.", lt=1)
    validation_seed: Whole = setting(0, "Its own, so that a new shuffle leaks nothing.")
    token_budget: Count | None = setting(
        None, "The size of a mix with weights. Else the largest that repeats nothing."
    )
    holdout: Share = setting(
        0.0, "The presets' validation share: exact, by a permutation of all rows.", lt=1
    )

    @property
    def validation_shares(self) -> list[float]:
        """A mix overrides this, with one for each source."""
        return [self.validation]

    @property
    def draws_validation(self) -> bool:
        return any(self.validation_shares) or bool(self.holdout)

    @model_validator(mode="after")
    def _one_way_to_split(self) -> Self:
        if self.holdout:
            for name in ("validation", "shuffle"):
                self.refuse(name, "with --holdout", "Choose one of them.")
        if not (self.validation or any(self.validation_shares)):
            self.refuse("validation_seed", "without --validation", "Add that, or leave it out.")
        return self


class Sharding(Section):
    title = "Shards"
    format: str = setting("npy", "npy, parquet, megatron, nanotron, llmc or bin.")
    shard_size: Size = setting(128_000_000, "A target, such as 256MB.", ge=1000)


class Running(Section):
    """Where and how a job runs. None of it changes the output."""

    title = "Running"
    executor: Literal["auto", "ray", "inline"] = setting("auto", "auto starts Ray when it pays.")
    workers: Whole | None = setting(None, "Tasks at a time. Else one a core.", gt=0)
    address: str | None = setting(None, "A running Ray to join. Else $RAY_ADDRESS.")
    cache_dir: Path | None = setting(None, "For finished work; may be shared. Else OUT/.textprep.")
    recheck: bool = setting(False, "Trust no file's status: hash everything again.")
    dry_run: bool = setting(False, "Say what would be done, and write nothing.")
    strict: bool = setting(False, "Fail at any warning, before the output is replaced.")

    @model_validator(mode="after")
    def _ray_is_used(self) -> Self:
        if self.executor == "inline":
            self.refuse("address", "with --executor inline", "Choose one of them.")
        return self


class Corpus(Reading):
    title = "Reading"
    inputs: Paths = setting((), "Files, folders, globs or URLs.")
    dataset: str | None = setting(None, "A Hugging Face Hub dataset, in place of files.")
    dataset_config: str | None = setting(None, "Its configuration.")
    revision: str | None = setting(None, "Its branch, tag or commit.")
    split: Names = setting((), "Repeatable, or all: a dataset's splits, or files by their names.")
    dataset_object: Any = Field(default=None, exclude=True)  # from Python

    @property
    def needs_every_field(self) -> bool:
        """Whether fields other than the text and the id may be looked at."""
        return self.chat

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


class Versioning(Section):
    title = "Shards"
    keep_versions: Whole = setting(1, "Keep this many versions readable.", gt=0)
    allow_shrink: bool = setting(False, "Go on though missing inputs cost over half the tokens.")
    max_shrink: Share | None = setting(None, "Fail if a refresh loses a larger share of tokens.")
    max_dropped: Share | None = setting(None, "Fail if a larger share of documents is dropped.")


class BpeTraining(Section):
    title = "Tokenizer"
    vocab_size: Annotated[int, BeforeValidator(count_of)] = setting(
        32_000, "Ids in all: special tokens, bytes and merges.", lt=1 << 28
    )
    special_token: Names = setting(
        ("<|endoftext|>", "<|padding|>", "<|unk|>", "<|system|>", "<|user|>", "<|assistant|>"),
        "Repeatable: your own, in place of the usual six.",
    )
    allowed_special: Names = setting((), "Repeatable, or all: cut these out of the text uncounted.")
    pattern: str = setting("gpt2", "What cuts text into pieces: gpt2, cl100k or an expression.")
    min_frequency: Whole = setting(1, "Merge no rarer pair.", gt=0)
    max_token_bytes: Whole | None = setting(None, "The most bytes in a token.", gt=0)
    tie_break: Literal["first", "hf"] = setting(
        "first", "Of equal pairs, the first in the corpus, or BpeTrainer's choice."
    )

    @model_validator(mode="after")
    def _special_tokens_are_distinct(self) -> Self:
        tokens = self.special_token
        if (
            not tokens
            or len(set(tokens)) < len(tokens)
            or any(len(t) < 2 or t == "all" for t in tokens)
        ):
            raise ValueError("--special-token needs distinct strings of two or more characters.")
        return self
