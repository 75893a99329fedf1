"""The settings of tokenizing, selecting, packing and running, a section for each.

A field is a flag, a job-file key and a keyword. Each part of the program receives only its section.
"""

import datetime
import json
from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    JsonValue,
    model_validator,
)

from textprep.config.base import (
    Names,
    Path,
    Section,
    comma_list,
    setting,
)
from textprep.config.quantities import Count, Share, Size, TokenId, Whole, count_of


class TokenizerSettings(Section):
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


class FramingSettings(Section):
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


class PackingSettings(Section):
    title = "Packing"
    pack: Literal["concat", "best-fit", "pad", "none"] = setting(
        "concat",
        "How rows are filled. `concat` lays documents end to end, `best-fit` keeps them whole "
        "where it can, `pad` gives each its own row, and `none` makes no rows. With --chat the "
        "default is `best-fit`, and some formats have their own.",
    )
    seq_len: Whole = setting(
        1024,
        "The number of tokens in a row, which is one training sample. With --preferences, the most "
        "that a prompt and one answer may have.",
        gt=0,
        le=1 << 24,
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

    @property
    def limits_lengths(self) -> bool:
        """Whether a document can be too long."""
        return self.keeps_documents_in_a_row

    @model_validator(mode="after")
    def _cuts_are_used(self) -> Self:
        if not self.limits_lengths:
            for name in ("overflow", "delimiter"):
                self.refuse(name, f"with --pack {self.pack}", "Use --pack best-fit or --pack pad.")
        elif self.overflow != "split":
            self.refuse("delimiter", f"with --overflow {self.overflow}", "Use --overflow split.")
        return self


class SelectionSettings(Section):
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


class ShardSettings(Section):
    title = "Shards"
    format: str = setting(
        "npy", "The shards' file format: `npy`, `parquet`, `megatron`, `nanotron`, `llmc` or `bin`."
    )
    shard_size: Size = setting(
        128_000_000, "About how large each output file, or shard, should be.", ge=1000
    )


class RunSettings(Section):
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


class ShrinkSettings(Section):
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


class VersionSettings(ShrinkSettings):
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


def _parsed(value: object) -> object:
    """A flag gives it as JSON."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError:
        raise ValueError('it is no JSON object, such as {"enable_thinking": false}') from None


Variables = Annotated[dict[str, JsonValue] | None, BeforeValidator(_parsed)]


class TemplateSettings(Section):
    """How conversations become tokens."""

    title = "Chat"
    chat_template: Path | None = setting(
        None,
        "A Jinja template that writes a conversation as text. By default, the tokenizer's own.",
    )
    chat_template_kwargs: Variables = setting(
        None,
        "Variables for the chat template, as a JSON object. Those of a record come first.",
    )
    chat_date: datetime.date = setting(
        datetime.date(2026, 1, 1), "The date that a template takes for today, as YYYY-MM-DD."
    )
    loss: Literal["assistant", "last", "each", "all"] = setting(
        "assistant",
        "Which tokens the model is trained on: those of the `assistant`, of its `last` turn, or "
        "`all`. With `each`, every answer is the last turn of a sample of its own.",
    )
    reasoning: bool = setting(
        True, "Keep the reasoning of answers, whether it is in a field or in a think block."
    )
