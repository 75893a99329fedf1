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


class Parsing(Conversing):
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
        "Read the files as `json`, `parquet`, `arrow`, `csv`, `tsv`, `wet` or `text`. By default, "
        "each file's format is detected.",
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
        "shortens runs of spaces and newlines, and `pii` replaces e-mail and IP addresses.",
    )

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
        "gpt2",
        "A name on the Hugging Face Hub or of tiktoken, a folder, or a file: a tokenizer.json, a "
        "SentencePiece .model or a tiktoken rank file.",
    )
    tokenizer_pattern: str | None = setting(
        None,
        "For a tiktoken rank file of your own: how text is cut into words. Give `gpt2`, `cl100k`, "
        "`o200k` or a regular expression.",
    )
    add_token: Names = setting((), "Add this special token at the end of the vocabulary.")
    unknown_token: str | None = setting(
        None,
        "Accept that text which the vocabulary lacks becomes this token, however much of it there "
        "is. A word tokenizer gets the token if it has none. For any other, name its own.",
        min_length=1,
    )
    special_tokens: Literal["text", "parse"] = setting(
        "text",
        "Where a document spells out a special token such as <|endoftext|>, `text` encodes it as "
        "ordinary text, and `parse` gives that token's id.",
    )
    engine: Literal["auto", "reference"] = setting(
        "auto",
        "`auto` uses a fast encoder wherever that gives the same ids as the tokenizer's own "
        "library. `reference` uses only that library.",
    )
    max_uncut_size: Size = setting(
        16_000_000,
        "The most text that the tokenizer's own library gets in one piece, which bounds its "
        "memory. A longer stretch with no safe place to cut is a bad record.",
    )


class Framing(Section):
    """The tokens around documents."""

    title = "Start, end and pad tokens"
    eos: bool = setting(True, "Put an end token after each document.")
    bos: bool | None = setting(
        None,
        "Put a start token before each document. By default, where the tokenizer adds one itself, "
        "as Llama's does. --no-bos adds none.",
    )
    eos_token: str | None = setting(None, "The end token. By default, the tokenizer's own.")
    bos_token: str | None = setting(None, "The start token. By default, the tokenizer's own.")
    pad_token: str | None = setting(
        None,
        "The token that fills up rows. By default, the tokenizer's pad token, or else its end "
        "token.",
    )
    pad_id: TokenId | None = setting(
        None, "The id that fills up rows, in place of --pad-token. It may lie past the vocabulary."
    )

    @model_validator(mode="after")
    def _tokens_are_used(self) -> Self:
        if self.pad_id is not None:
            self.refuse("pad_token", "with --pad-id", "Choose one of them.")
        return self


class Packing(Section):
    title = "Packing"
    pack: Literal["concat", "best-fit", "pad", "none"] = setting(
        "concat",
        "How rows are filled. `concat` lays documents end to end, `best-fit` keeps them whole "
        "where it can, `pad` gives each its own row, and `none` makes no rows. With --chat the "
        "default is `best-fit`, and some formats have their own.",
    )
    seq_len: Whole = setting(
        1024, "The number of tokens in a row, which is one training sample.", gt=0, le=1 << 24
    )
    overflow: Literal["split", "chop", "drop", "truncate"] = setting(
        "split",
        "With --pack `best-fit` or `pad`, what becomes of a document longer than a row. `split` "
        "cuts it at paragraph breaks, `chop` cuts it where the row ends, and `drop` leaves it "
        "out. With --chat the default is `drop`, and `truncate` keeps the turns that fit.",
    )
    delimiter: Annotated[tuple[TokenId, ...], BeforeValidator(comma_list)] | None = setting(
        None, "The sequence of ids at which `--overflow split` cuts, in place of a paragraph break."
    )
    keep_delimiter: bool = setting(
        True,
        "Keep the ids at which `--overflow split` cuts, so that no token is lost. The opposite "
        "discards the paragraph break of GPT-2's tokenizer, and any --delimiter.",
        exclude_if=lambda keep: not keep,  # a manifest that does not name it has discarded them
    )
    min_tokens: Whole = setting(
        0, "Drop the documents that have fewer tokens, not counting start and end tokens."
    )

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
            for name in ("overflow", "delimiter"):
                self.refuse(name, f"with --pack {self.pack}", "Use --pack best-fit or --pack pad.")
        elif self.overflow != "split":
            self.refuse("delimiter", f"with --overflow {self.overflow}", "Use --overflow split.")
        return self


class Selecting(Section):
    title = "Selection"
    dedup: bool = setting(False, "Drop each document whose text an earlier one has.")
    shuffle: bool = setting(False, "Put the documents in a random order.")
    seed: Whole = setting(0, "The seed for --shuffle, and for the samples that a mix draws.")
    validation: Share = setting(
        0.0,
        "Set this share of the documents aside as a validation split. They are chosen by a hash "
        "of their text.",
        lt=1,
    )
    validation_seed: Whole = setting(
        0,
        "The seed for --validation. It is separate from --seed, so that a new shuffle moves no "
        "document between the splits.",
    )
    token_budget: Count | None = setting(
        None,
        "The total tokens of a mix whose sources have weights, such as 10B. By default, the most "
        "that repeats no source.",
    )
    holdout: Share = setting(
        0.0,
        "Set exactly this share aside for validation, by shuffling all records, as the presets "
        "do. For your own data, prefer --validation.",
        lt=1,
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
    format: str = setting(
        "npy", "The shards' file format: `npy`, `parquet`, `megatron`, `nanotron`, `llmc` or `bin`."
    )
    shard_size: Size = setting(
        128_000_000, "About how large each output file, or shard, should be.", ge=1000
    )


class Running(Section):
    """Where and how a job runs. None of it changes the output."""

    title = "Running"
    executor: Literal["auto", "local", "ray", "inline"] = setting(
        "auto",
        "Where the work runs: in `local` processes, on Ray Data with `ray`, or `inline` in this "
        "process. `auto` uses Ray if one is named or running, and else `local`, or `inline` for a "
        "small job.",
    )
    workers: Whole | None = setting(
        None, "How many tasks run at a time. By default, one for each core.", gt=0
    )
    address: str | None = setting(
        None, "The address of a running Ray cluster to join. By default, $RAY_ADDRESS."
    )
    cache_dir: Path | None = setting(
        None,
        "Where finished work is kept for later runs. Jobs may share it. By default, .textprep in "
        "the output folder.",
    )
    recheck: bool = setting(
        False, "Hash every file again, even if its size and times say that it is unchanged."
    )
    dry_run: bool = setting(False, "Say what would be done, and write nothing.")
    strict: bool = setting(False, "Fail at any warning, and leave the output as it was.")

    @model_validator(mode="after")
    def _ray_is_used(self) -> Self:
        if self.executor in ("inline", "local"):
            self.refuse("address", f"with --executor {self.executor}", "Choose one of them.")
        return self


class Corpus(Reading):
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


class Shrinking(Section):
    title = "Versions"
    allow_shrink: bool = setting(
        False, "Replace the output however much it loses. The same as --max-shrink 1."
    )
    max_shrink: Share | None = setting(
        None,
        "Fail if the output would lose more than this share of its tokens, for any reason. By "
        "default it may lose half, or more where a changed setting is the cause.",
    )

    @property
    def shrink_limit(self) -> float | None:
        """None where it is left to the default."""
        return 1 if self.allow_shrink and self.max_shrink is None else self.max_shrink


class Versioning(Shrinking):
    title = "Versions"
    keep_versions: Whole = setting(
        1,
        "How many of the latest versions outlast `textprep gc`, with their shards in place.",
        gt=0,
    )
    max_dropped: Share | None = setting(
        None, "Fail if more than this share of the documents is dropped."
    )


class BpeTraining(Section):
    title = "Tokenizer"
    vocab_size: Annotated[int, BeforeValidator(count_of)] = setting(
        32_000, "The number of ids in all: special tokens, the 256 bytes, and merges.", lt=1 << 28
    )
    special_token: Names = setting(
        ("<|endoftext|>", "<|padding|>", "<|unk|>", "<|system|>", "<|user|>", "<|assistant|>"),
        "A special token. Those that you give replace the usual six.",
    )
    allowed_special: Names = setting(
        (),
        "Cut this special token out of the text, so that its spelling is not learned. `all` "
        "stands for every one.",
    )
    pattern: str = setting(
        "gpt2",
        "How text is cut into words, which no token crosses: `gpt2`, `cl100k`, `o200k` or a "
        "regular expression. Only `o200k` keeps the words of scripts such as Devanagari, Tamil "
        "and Thai whole.",
    )
    min_frequency: Whole = setting(
        1, "Merge no pair of tokens that occurs less often than this.", gt=0
    )
    max_token_bytes: Whole | None = setting(
        None, "Make no token that has more bytes than this.", gt=0
    )
    tie_break: Literal["first", "hf"] = setting(
        "first",
        "Which of two equally common pairs is merged: the `first` in the corpus, or with `hf` the "
        "one that Hugging Face's BpeTrainer takes.",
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
