"""A job's settings with every default resolved against its tokenizer."""

from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct

from textprep.config.jobs import BuildJob
from textprep.config.sections import Framing
from textprep.dataset.formats import FORMATS, shard_format
from textprep.dataset.manifest import Layout
from textprep.errors import UsageError
from textprep.hashing import key_of
from textprep.packing.placement import PackingRule
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import is_name
from textprep.tokenizers.special_ids import adds_start, paragraph_breaks, special_ids

VERSION = 2  # raise it when the same blocks would give other shards


class ShardRule(Struct, frozen=True):
    """All that decides a group's shards, besides the group."""

    layout: Layout
    packing: PackingRule
    shard_size: int
    least_tokens: int  # in a shard, while the corpus allows
    row_seed: int | None  # to shuffle rows with
    sources: int  # how many a mix has; else 0
    chat_sources: tuple[int, ...]  # those whose documents get no start or end token

    @property
    def key(self) -> str:
        return key_of(self, VERSION, shard_format(self.layout.format).version, pa.__version__)


def with_format_defaults(job: BuildJob) -> BuildJob:
    """What the format's trainers expect, wherever the user has not chosen."""
    chosen = job.model_fields_set
    defaults = dict(shard_format(job.format).defaults)
    if job.has_chat:
        _check_takes_mask(job.format)
        defaults["pack"] = job.pack_in_effect
    if job.has_only_chat:
        defaults |= {"eos": False} | ({"overflow": "drop"} if job.keeps_documents_in_a_row else {})
    job = job.model_copy(
        update={n: v for n, v in defaults.items() if n not in job.model_fields_set}
    )
    if "pack" not in chosen and job.pack == "none" and job.differs_from_default("seq_len"):
        raise UsageError(
            f"--seq-len has no effect with --pack none (--format {job.format}). "
            "Leave it out, or choose another --pack."
        )
    return job


def with_start_token(job: BuildJob, tokenizer: Tokenizer) -> BuildJob:
    """A conversation has only what its template writes."""
    bos = not job.has_only_chat and adds_start(tokenizer, job)
    if job.bos_token and not bos and not job.has_chat:
        raise UsageError("--bos-token has no effect without --bos. Add that, or leave it out.")
    return job.model_copy(update={"bos": bos})


def _check_takes_mask(format: str) -> None:
    if not shard_format(format).takes_mask:
        others = [name for name in FORMATS if shard_format(name).takes_mask]
        raise UsageError(
            f"--format {format} has no place for the loss mask of --chat, and its trainers would "
            f"learn the prompts too. Use one of {', '.join(others)}."
        )


def _tokenizer_name(job: BuildJob, tokenizer: Tokenizer) -> str:
    """Its published name if that loads the same tokenizer. Never a path, which others lack."""
    if is_name(job.tokenizer) and not job.add_token:
        return job.tokenizer
    return f"tokenizer-{tokenizer.fingerprint[:12]}"


def cuts_for(
    delimiter: tuple[int, ...] | None, tokenizer: Tokenizer
) -> tuple[tuple[int, ...] | None, tuple[int, ...]]:
    """Where a long document is split: the `delimiter` and `cut_after` of a `PackingRule`."""
    if delimiter is None:
        return paragraph_breaks(tokenizer)
    if delimiter and max(delimiter) >= tokenizer.vocab_size:
        raise UsageError(
            f"--delimiter has the id {max(delimiter)}, which is outside the tokenizer's vocabulary."
        )
    return delimiter, ()


def shard_rule(job: BuildJob, tokenizer: Tokenizer) -> ShardRule:
    seq_len = None if job.pack == "none" else job.seq_len
    format = shard_format(job.format)
    ids = special_ids(
        tokenizer,
        job.section(Framing),
        needs_padding=seq_len is not None,
        separator_first=bool(format.defaults.get("bos")),
    )
    overflow = job.overflow if job.keeps_documents_in_a_row else None
    if overflow == "truncate" and not job.has_only_chat:
        overflow = "split"  # for the other sources. Conversations fit by now
    delimiter, cut_after = cuts_for(job.delimiter, tokenizer) if overflow == "split" else (None, ())
    keep_delimiter = job.keep_delimiter and bool(delimiter)  # else no cut discards anything
    min_tokens = max(own.min_tokens for own in [*map(job.of_source, job.sources)] or [job])
    if job.most_tokens is not None and job.most_tokens < max(min_tokens, 1):
        raise UsageError(
            f"--min-tokens {min_tokens} and --seq-len {job.seq_len} with --overflow drop leave "
            "no document. Lower the first or raise the second."
        )
    dtype: Any = format.dtype_for(max(tokenizer.vocab_size - 1, ids.pad or 0))
    shard_tokens = job.shard_size // np.dtype(dtype).itemsize
    # A shard may be half as large again as its target, and ends only where a document does.
    if format.most_tokens and shard_tokens > format.most_tokens // 2:
        raise UsageError(
            f"A shard of --format {job.format} holds at most {format.most_tokens:,} tokens, and "
            f"--shard-size {job.shard_size:,} could exceed that. Use 2GB or less."
        )
    name = _tokenizer_name(job, tokenizer) if format.names_tokenizer else None
    return ShardRule(
        Layout(job.format, dtype, seq_len, ids.bos, ids.eos, ids.pad, name, job.has_chat),
        PackingRule(job.pack, seq_len, overflow, delimiter, cut_after, keep_delimiter),
        shard_size=job.shard_size,
        least_tokens=shard_tokens // 4 if format.needs_large_shards else 0,
        row_seed=job.seed if job.shuffle and job.keeps_documents_in_a_row else None,
        sources=len(job.sources),
        chat_sources=tuple(n for n, is_chat in enumerate(job.chat_by_source) if is_chat),
    )
