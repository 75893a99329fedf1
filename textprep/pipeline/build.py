"""`textprep build`, from top to bottom: plan, tokenize, arrange, write, commit."""

import time
from typing import Any

from textprep import storage
from textprep.arrays import narrowest_dtype
from textprep.config.sections import (
    BuildJob,
    Framing,
    Packing,
    Parsing,
    Reading,
    Sharding,
    Tokenizing,
)
from textprep.errors import DataError, UsageError
from textprep.hashing import key_of, sha256
from textprep.packing.placement import PackingRule
from textprep.pipeline import accounting
from textprep.pipeline.arrange import arrange, members_of
from textprep.pipeline.commit import commit, previous_manifest, tokenizer_record
from textprep.pipeline.forecast import forecast
from textprep.pipeline.gathering import LengthRule
from textprep.pipeline.plan import list_corpus, plan_units
from textprep.pipeline.progress import Progress
from textprep.pipeline.publishing import publish
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import BuildSummary, Changes, SplitSummary
from textprep.pipeline.tokenizing import Tokenize, forget_encoder
from textprep.pipeline.workspace import Workspace, workspace
from textprep.pipeline.writing import ShardRule, WriteWork, write_group
from textprep.shards.folder import stem_for
from textprep.shards.formats import shard_format
from textprep.shards.manifest import File, Layout, Manifest, Split
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.loading import is_name, load_tokenizer
from textprep.tokenization.special_ids import paragraph_breaks, special_ids


def build(job: BuildJob, progress: Progress) -> BuildSummary:
    started = time.monotonic()
    shard_format(job.format)
    listing = list_corpus(job)
    tokenizer = load_tokenizer(job.tokenizer, job.tokenizer_pattern)
    rule = shard_rule(job, tokenizer)
    with workspace(job, "dataset", progress) as space:
        previous = previous_manifest(space)
        work = Tokenize(
            job.section(Reading), space.cache, job.recheck, tokenizer, job.section(Tokenizing)
        )
        stage = ReadingStage(work, plan_units(listing.files, job), job.limit, space.memo)
        summary = BuildSummary.of(job, listing, space.warnings)
        try:
            if job.dry_run:
                before = previous.inputs if previous else []
                summary.units_tokenized = forecast(stage, before, space.executor, summary)
                return summary
            stage.run(space.executor, progress)
            manifest = space.repairing(
                lambda: _write_shards(job, space, stage, rule, tokenizer),
                stage,
            )
        finally:
            forget_encoder()
        commit(space, manifest, previous, tokenizer, job.keep_versions)
        _summarize(summary, space, stage, manifest, previous)
        summary.seconds = round(time.monotonic() - started, 2)
        space.record(summary)
    return summary


def shard_rule(job: BuildJob, tokenizer: Tokenizer) -> ShardRule:
    seq_len = None if job.pack == "none" else job.seq_len
    ids = special_ids(tokenizer, job.section(Framing), needs_padding=seq_len is not None)
    overflow = job.overflow if job.keeps_documents_in_a_row else None
    delimiter, cut_after = job.delimiter, tuple[int, ...]()
    if overflow == "split" and delimiter is None:
        delimiter, cut_after = paragraph_breaks(tokenizer)
    if delimiter and max(delimiter) >= tokenizer.vocab_size:
        raise UsageError(f"--delimiter {max(delimiter)} is outside the tokenizer's vocabulary.")
    most = job.seq_len - job.bos - job.eos if overflow == "drop" else None
    if most is not None and most < max(job.min_tokens, 1):
        raise UsageError(
            f"--min-tokens {job.min_tokens} and --seq-len {job.seq_len} with --overflow drop leave "
            "no document. Lower the first or raise the second."
        )
    dtype: Any = narrowest_dtype(max(tokenizer.vocab_size - 1, ids.pad or 0))
    return ShardRule(
        Layout(job.format, dtype, seq_len, ids.bos, ids.eos, ids.pad),
        PackingRule(job.pack, seq_len, overflow, delimiter, cut_after, ids.pad),
        LengthRule(job.min_tokens, most),
        job.shard_size,
    )


def _write_shards(
    job: BuildJob, space: Workspace, stage: ReadingStage, rule: ShardRule, tokenizer: Tokenizer
) -> Manifest:
    rejections = accounting.rejection_lines(stage)
    members = members_of(stage)
    ledger = accounting.reading_ledger(stage)
    ledger.tokens.encoded = sum(member.block.tokens for member in members)
    groups = arrange(members, "train", job.shard_size)
    rule_key = rule.key
    keys = [key_of(rule_key, g.split, [member.identity for member in g.members]) for g in groups]
    work = WriteWork(space.output, space.cache, rule)
    receipts = publish(space, write_group, work, groups, keys, [group.size for group in groups])
    for written in receipts:
        ledger.add(written.ledger)
    if not ledger.documents.written:
        dropped = ", ".join(f"{n:,} {why}" for why, n in ledger.documents.dropped.items())
        raise DataError(
            f"No document is left to write ({dropped or 'the input holds none'}). "
            "Check the input, --text-field and the length settings."
        )
    return Manifest(
        layout=rule.layout,
        settings=_recorded_settings(job, rule),
        tokenizer=tokenizer_record(tokenizer, job.tokenizer if is_name(job.tokenizer) else None),
        ledger=ledger,
        rejected=write_rejections(space, rejections),
        splits={"train": Split.of([shard for written in receipts for shard in written.shards])},
        inputs=accounting.inputs_of(stage),
    )


def write_rejections(space: Workspace, lines: list[bytes]) -> File | None:
    if not lines:
        return None
    digest = sha256(lines)
    file = File(f"rejected/{stem_for(digest)}.jsonl", digest, sum(map(len, lines)))
    space.mark_unfinished()
    storage.write(f"{space.output}/{file.path}", lines)
    space.warnings.append(f"Some input was rejected: see {storage.shown(space.output)}/{file.path}")
    return file


def _recorded_settings(job: BuildJob, rule: ShardRule) -> dict[str, Any]:
    settings = {"special_tokens": job.special_tokens, "limit": job.limit}
    for section in (Parsing, Packing, Sharding):
        settings |= job.section(section).model_dump(mode="json")
    packing = rule.packing
    return settings | {
        "seq_len": packing.seq_len,
        "overflow": packing.overflow,
        "delimiter": packing.delimiter,
    }


def _summarize(
    summary: BuildSummary,
    space: Workspace,
    stage: ReadingStage,
    manifest: Manifest,
    previous: Manifest | None,
) -> None:
    made = [stage.segments[index] for index in sorted(stage.made)]
    shown = made or list(stage.segments.values())
    summary.executor, summary.ledger = space.executor.name, manifest.ledger
    summary.changes = Changes.between(previous.inputs if previous else [], manifest.inputs)
    summary.units_tokenized, summary.units_reused = len(made), len(stage.segments) - len(made)
    summary.shards_written = sum(space.written.values())
    summary.shards_reused = len(list(manifest.shards)) - summary.shards_written
    summary.engine = " and ".join(sorted({segment.engine for segment in shown}))
    summary.engine_note = next((s.engine_note for s in shown if s.engine_note), None)
    summary.reference_documents = sum(segment.reference_documents for segment in made)
    summary.checked_bytes = sum(segment.checked_bytes for segment in made)
    summary.splits = {
        name: SplitSummary(len(split.shards), split.rows, split.documents, split.tokens)
        for name, split in manifest.splits.items()
    }
