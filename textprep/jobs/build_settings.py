"""A build's settings with every default resolved: against its format, its tokenizer and its chats.

An append resolves them against its dataset first, so that new shards follow the old ones.
"""

from contextlib import AbstractContextManager, nullcontext, suppress
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from textprep import storage
from textprep.config.jobs import BuildJob
from textprep.config.sections import FramingSettings
from textprep.dataset.folder import read_tokenizer_files
from textprep.dataset.formats import FORMATS, shard_format
from textprep.dataset.manifest import Layout, Manifest, load_manifest, require_tokens
from textprep.errors import DataError, UsageError, errors_prefixed
from textprep.hashing import number_of
from textprep.outputs.token_shards import ShardRule
from textprep.packing.infilling import FimRule
from textprep.packing.joining import JoinRule
from textprep.packing.placement import PackingRule
from textprep.passes.code import CodeRule
from textprep.tokenizers.base import ConfiguredTokenizer, Tokenizer
from textprep.tokenizers.configs import config_with_roles, read_roles
from textprep.tokenizers.loading import (
    is_published_name,
    load_converted_tokenizer,
    load_job_tokenizer,
    restore_tokenizer,
)
from textprep.tokenizers.markers import (
    GROUP_MARKERS,
    check_unspellable,
    find_markers,
    list_known_markers,
)
from textprep.tokenizers.special_ids import (
    SpecialIds,
    adds_start,
    find_paragraph_breaks,
    find_special_ids,
    find_token_id,
)

if TYPE_CHECKING:
    from textprep.chat.rule import ChatRule

# BERT's and RoBERTa's configs leave these roles to their class, and --add-token names no role.
USUAL_ROLES = {"[MASK]": "mask", "<mask>": "mask", "[CLS]": "cls", "[SEP]": "sep", "[UNK]": "unk"}


class Resolved(NamedTuple):
    job: BuildJob
    tokenizer: Tokenizer  # as it is run and saved
    framing: Tokenizer  # whose start, end and pad tokens the rows get
    chat: "ChatRule | None"
    shards: ShardRule
    warnings: list[str]


def resolve_settings(given: BuildJob) -> Resolved:
    previous, stored = _load_dataset_to_append_to(given)
    job = with_format_defaults(_with_recorded_defaults(given, previous) if previous else given)
    tokenizer = _load_tokenizer(job, stored)
    if job.has_layout:
        job, tokenizer = _with_special_markers(job, tokenizer, stored)
    saved, chat, warnings = tokenizer, None, list[str]()
    if job.has_preferences:
        job, saved, chat, warnings = _resolve_preferences(job, tokenizer)
    elif job.has_chat:  # its end token may be another, which neither ends texts nor pads rows
        saved, chat, warnings = _resolve_chat(job, tokenizer, stored)
    job = with_start_token(job, tokenizer)
    rule = make_shard_rule(job, tokenizer)
    if previous:
        rule = replace(rule, layout=_with_recorded_ids(rule.layout, given, previous))
    return Resolved(job, saved, tokenizer, chat, rule, [*saved.warnings, *warnings])


def resolve_phases(resolved: Resolved) -> list[Resolved]:
    """They differ from their job only in their rows and in what they select."""
    found = []
    for job in map(resolved.job.of_phase, range(len(resolved.job.phases))):
        with in_phase(job):
            if job.pack == "none" and job.phases[-1].seq_len and not job.has_preferences:
                raise UsageError("seq_len has no effect with --pack none. Give it a pack too.")
            if job.has_only_chat and job.keeps_documents_in_a_row and job.overflow != "truncate":
                job = job.model_copy(update={"overflow": "drop"})
            rule = make_shard_rule(job, resolved.framing)
            found.append(resolved._replace(job=job, shards=rule))
    return found


def in_phase(job: BuildJob) -> AbstractContextManager[None]:
    return errors_prefixed(f"In the phase {job.phases[-1].name!r}") if job.phases else nullcontext()


def _load_dataset_to_append_to(job: BuildJob) -> tuple[Manifest | None, ConfiguredTokenizer | None]:
    """Its manifest and its tokenizer, as far as there are any. The append says what is damaged."""
    output, previous, stored = storage.absolute(job.output), None, None
    with suppress(DataError):
        if job.append:
            previous = require_tokens(load_manifest(output), output)
            stored = restore_tokenizer(
                previous.tokenizer.kind, read_tokenizer_files(output, previous.tokenizer)
            )
    return previous, stored if isinstance(stored, ConfiguredTokenizer) else None


def _with_recorded_defaults(job: BuildJob, previous: Manifest) -> BuildJob:
    """Wherever the job leaves a choice to textprep."""
    recorded = {
        "bos": previous.layout.bos_id is not None,
        "keep_delimiter": bool(previous.settings.get("keep_delimiter")),
    }
    left_open = recorded.keys() - job.model_fields_set
    return job.model_copy(update={name: recorded[name] for name in left_open})


def _with_recorded_ids(layout: Layout, job: BuildJob, previous: Manifest) -> Layout:
    """Likewise for the special tokens that the job does not name."""
    for role in ("bos", "eos", "pad"):
        name = f"{role}_id"
        is_named = getattr(job, f"{role}_token") or getattr(job, name, None) is not None
        if not is_named and None not in (getattr(layout, name), getattr(previous.layout, name)):
            layout = replace(layout, **{name: getattr(previous.layout, name)})
    return layout


def _load_tokenizer(job: BuildJob, stored: ConfiguredTokenizer | None) -> Tokenizer:
    tokenizer = load_job_tokenizer(job)
    if job.has_chat and tokenizer.kind == "sentencepiece":  # as `apply_chat_template` would
        with suppress(UsageError):  # it is a bare model, and `chat_tokenizer` will say so
            tokenizer = load_converted_tokenizer(job)
    if stored:
        tokenizer = _as_stored(tokenizer, stored, job)
    return _with_roles(tokenizer, job) if isinstance(tokenizer, ConfiguredTokenizer) else tokenizer


def _with_special_markers(
    job: BuildJob, tokenizer: Tokenizer, stored: ConfiguredTokenizer | None
) -> tuple[BuildJob, Tokenizer]:
    """Qwen's and DeepSeek's are not, so a file that spells one would get its id."""
    found = (find_markers(tokenizer, seen) for seen in job.as_sources_see_it)
    markers = [token for some in found for token in chain(*some)]
    plain = load_job_tokenizer(job) if stored else tokenizer
    known = dict.fromkeys(markers + list_known_markers(tokenizer))
    if ordinary := [token for token in known if token not in plain.special_tokens]:
        job = job.model_copy(update={"add_token": (*job.add_token, *ordinary)})
        tokenizer = _load_tokenizer(job, stored)
    check_unspellable(tokenizer, markers)
    return job, tokenizer


def make_code_rule(job: BuildJob, seen: BuildJob, tokenizer: Tokenizer) -> CodeRule:
    """For the source that sees the job so. An infill must fit the shortest row of any phase."""
    markers = find_markers(tokenizer, seen)
    fim_ids, group_ids = (tuple(find_token_id(tokenizer, t, "") for t in some) for some in markers)
    rule = CodeRule(seen.split_field, group_ids, markers.group == GROUP_MARKERS["Qwen"])
    if not seen.fim:
        return rule
    parts = list[BuildJob](map(job.of_phase, range(len(job.phases)))) or [job]
    rows = [p.seq_len for p in parts if p.keeps_documents_in_a_row and p.overflow != "drop"]
    fim = FimRule(seen.fim, seen.fim_spm, seen.fim_layout, number_of(f"fim {job.seed}"), fim_ids)
    return replace(rule, fim=fim, room=min(rows) - seen.added_tokens if rows else None)


def _make_join_rule(job: BuildJob, tokenizer: Tokenizer, ids: SpecialIds) -> JoinRule:
    seq_len = job.seq_len if job.keeps_documents_in_a_row else None
    needed = range(tokenizer.vocab_size if seq_len and job.has_groups else 0)
    spelled = [tokenizer.token_bytes(id_) or b"" for id_ in needed]
    line_ends = tuple(id_ for id_ in needed if spelled[id_].endswith(b"\n"))
    line_starts = tuple(id_ for id_ in needed if spelled[id_].startswith(b"\n"))
    sources = (n for n, seen in enumerate(job.as_sources_see_it) if seen.recorded_layout)
    start, end = (() if id_ is None else (id_,) for id_ in (ids.bos, ids.eos))
    return JoinRule(tuple(sources), start, end, seq_len, line_ends, line_starts)


def _as_stored(tokenizer: Tokenizer, stored: ConfiguredTokenizer, job: BuildJob) -> Tokenizer:
    """Over the same vocabulary, an append keeps the dataset's roles, special tokens and rules."""
    if isinstance(tokenizer, ConfiguredTokenizer) and tokenizer.fingerprint == stored.fingerprint:
        return tokenizer.with_settings(config_with_roles(read_roles(stored.settings)))
    if not stored.special_tokens.keys() >= set(job.add_token) or any(
        stored.token_bytes(id_) != tokenizer.token_bytes(id_) for id_ in range(stored.vocab_size)
    ):
        return tokenizer  # the append refuses it
    stored.warnings = [
        f"{storage.shown(job.tokenizer)} has the dataset's vocabulary, but other special tokens or "
        "rules. So that all ids agree, the append used the dataset's own tokenizer/."
    ]
    return stored


def _with_roles(tokenizer: ConfiguredTokenizer, job: BuildJob) -> Tokenizer:
    """Trainers take the pad, mask and end token from the saved tokenizer."""
    special, present = tokenizer.special_tokens, tokenizer.roles
    by_id = {id_: token for token, id_ in special.items()}
    roles = {r: token for token, r in USUAL_ROLES.items() if token in special and r not in present}
    pad = job.pad_token if job.pad_id is None else by_id.get(job.pad_id)
    if "mask" in roles.keys() | present.keys() and "pad" not in present and job.pad_id is None:
        pad = pad or job.eos_token or by_id.get(present.get("eos", -1))  # as the rows are padded
    for role, token in {"bos": job.bos_token, "eos": job.eos_token, "pad": pad}.items():
        # transformers would make an ordinary token special, and then cut text at it.
        if token is not None and token in special:
            roles[role] = token
    return tokenizer.with_settings({f"{role}_token": token for role, token in roles.items()})


def _resolve_chat(
    job: BuildJob, given: Tokenizer, stored: ConfiguredTokenizer | None
) -> tuple[Tokenizer, "ChatRule", list[str]]:
    """With a tokenizer from which a model can learn to stop, unless an append must keep its own."""
    # Imported here, so that a plain build does not load Jinja.
    from textprep.chat.rule import (
        NeverStops,
        chat_rule,
        chat_tokenizer,
        check_template,
        stopping_settings,
    )

    tokenizer = chat_tokenizer(job, given)
    rule = chat_rule(job, tokenizer)
    warnings = check_template(rule)
    try:
        settings = stopping_settings(rule, tokenizer)
    except NeverStops as refusal:
        if stored is None:
            raise
        return tokenizer, rule, [*warnings, f"{refusal} That takes a new dataset."]
    if stored and not settings.items() <= stored.settings.items():
        warnings.append(
            "A model may not learn to stop from this dataset, whose tokenizer an append keeps. "
            "A build without --append corrects that."
        )
        return tokenizer, rule, warnings
    if job.eos_token and job.has_only_chat and "eos_token" in settings:
        raise UsageError(
            f"The chat template ends a turn with {settings['eos_token']!r}, so generation "
            f"would not stop at --eos-token {job.eos_token!r}. Leave that out."
        )
    stopping = tokenizer.with_settings(settings)
    return stopping, rule if stopping is tokenizer else chat_rule(job, stopping), warnings


def _resolve_preferences(
    job: BuildJob, given: Tokenizer
) -> tuple[BuildJob, Tokenizer, "ChatRule", list[str]]:
    """The tokenizer stays as it is, since the ids must be those that a trainer would make."""
    from textprep.chat.rule import chat_rule, chat_tokenizer, check_template

    tokenizer = chat_tokenizer(job, given)
    rule = chat_rule(job, tokenizer)
    if rule.templates:
        return job, tokenizer, rule, check_template(replace(rule, loss="all"))
    return job.model_copy(update={"plain_strings": True}), tokenizer, rule, []


def with_format_defaults(job: BuildJob) -> BuildJob:
    """What the format's trainers expect, wherever the user has not chosen."""
    chosen = job.model_fields_set
    defaults = dict(shard_format(job.format).defaults)
    if job.has_chat:
        (_check_takes_sides if job.has_preferences else _check_takes_mask)(job.format)
        defaults["pack"] = job.pack_in_effect
    if job.has_only_chat:
        defaults |= {"eos": False} | ({"overflow": "drop"} if job.limits_lengths else {})
    job = job.model_copy(
        update={n: v for n, v in defaults.items() if n not in job.model_fields_set}
    )
    is_flat = "pack" not in chosen and job.pack == "none" and not job.has_preferences
    if is_flat and job.differs_from_default("seq_len"):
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


def _check_takes_sides(format: str) -> None:
    if not shard_format(format).takes_sides:
        others = [name for name in FORMATS if shard_format(name).takes_sides]
        raise UsageError(
            f"The trainers of --format {format} would take preferences for plain text. Use "
            f"{' or '.join(others)}."
        )


def _tokenizer_name(job: BuildJob, tokenizer: Tokenizer) -> str:
    """Its published name if that loads the same tokenizer. Never a path, which others lack."""
    if is_published_name(job.tokenizer) and not job.add_token:
        return job.tokenizer
    return f"tokenizer-{tokenizer.fingerprint[:12]}"


def cuts_for(
    delimiter: tuple[int, ...] | None, tokenizer: Tokenizer
) -> tuple[tuple[int, ...] | None, tuple[int, ...]]:
    """Where a long document is split: the `delimiter` and `cut_after` of a `PackingRule`."""
    if delimiter is None:
        return find_paragraph_breaks(tokenizer)
    if delimiter and max(delimiter) >= tokenizer.vocab_size:
        raise UsageError(
            f"--delimiter has the id {max(delimiter)}, which is outside the tokenizer's vocabulary."
        )
    return delimiter, ()


def make_shard_rule(job: BuildJob, tokenizer: Tokenizer) -> ShardRule:
    seq_len = None if job.pack == "none" else job.seq_len
    format = shard_format(job.format)
    ids = find_special_ids(
        tokenizer,
        job.section(FramingSettings),
        needs_padding=seq_len is not None,
        separator_first=bool(format.defaults.get("bos")),
    )
    overflow = job.overflow if job.keeps_documents_in_a_row else None
    if overflow == "truncate" and not job.has_only_chat:
        overflow = "split"  # for the other sources. Conversations fit by now
    delimiter, cut_after = cuts_for(job.delimiter, tokenizer) if overflow == "split" else (None, ())
    keep_delimiter = job.keep_delimiter and bool(delimiter)  # else no cut discards anything
    min_tokens = max(seen.min_tokens for seen in job.as_sources_see_it)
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
    layout = Layout(job.format, dtype, seq_len, ids.bos, ids.eos, ids.pad, name)
    is_shuffled = job.shuffle or job.has_groups
    has_mask, has_sides = job.has_chat and not job.has_preferences, job.has_preferences
    return ShardRule(
        replace(layout, has_mask=has_mask, has_sides=has_sides, has_groups=job.has_groups),
        PackingRule(job.pack, seq_len, overflow, delimiter, cut_after, keep_delimiter),
        shard_size=job.shard_size,
        least_tokens=shard_tokens // 4 if format.needs_large_shards else 0,
        row_seed=job.seed if is_shuffled and job.keeps_documents_in_a_row else None,
        sources=len(job.mix),
        chat_sources=tuple(n for n, is_chat in enumerate(job.chat_by_source) if is_chat),
        has_samples=job.loss == "each",
        joining=_make_join_rule(job, tokenizer, ids) if job.has_layout else None,
    )
