"""`textprep build`: a corpus to shards of tokens. An append is a build of the new files.

A job with phases runs its steps once, and then writes a dataset for each phase.
"""

from collections import Counter
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple

from msgspec.structs import replace

from textprep import storage
from textprep.chat import EMPTY_ANSWER, LOST_REASONING, TYPED
from textprep.config.inputs import ParsingSettings
from textprep.config.jobs import BuildJob
from textprep.config.sections import (
    PackingSettings,
    SelectionSettings,
    ShardSettings,
    TokenizerSettings,
)
from textprep.dataset.commit import tokenizer_record
from textprep.dataset.folder import read_owner
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Manifest, SourceRecord
from textprep.dataset.phases import PhaseRecord, Phases, write_phases
from textprep.dataset.run_records import record_success
from textprep.dataset.trainers import trainer_warnings
from textprep.engine.context import Context
from textprep.jobs import mix_report
from textprep.jobs.append import DAMAGE_FIX, Append, check_appendable
from textprep.jobs.build_settings import (
    Resolved,
    in_phase,
    make_code_rule,
    resolve_phases,
    resolve_settings,
)
from textprep.jobs.dataset_folder import (
    DatasetFolder,
    fill_manifest,
    list_benchmarks,
    rehearse_if_cached,
)
from textprep.jobs.summary import BuildSummary
from textprep.outputs.output import Selection, WrittenCorpus, select, write_selection
from textprep.outputs.token_shards import TokenShards
from textprep.packing.placement import warm_up
from textprep.passes.accounting import Account, account_for
from textprep.passes.code import CodeEncoder
from textprep.passes.encoder import Encoder
from textprep.passes.input_notes import note_inputs
from textprep.passes.preferences import PreferenceEncoder, warn_of_strings
from textprep.passes.run import CorpusRun
from textprep.passes.sources import Corpus, Source
from textprep.passes.tokenizing import ChatEncoder, TextEncoder, count_unknown_tokens
from textprep.passes.unit_task import maker_id
from textprep.selection.filters import length_limit
from textprep.selection.old_documents import OldDataset
from textprep.tokenizers.loading import is_published_name


class Target(NamedTuple):
    """A dataset to write: the job's, or one phase's."""

    resolved: Resolved
    outline: Manifest
    folder: DatasetFolder
    output: TokenShards
    append: Append | None


class Finished(NamedTuple):
    """A dataset that lacks only its commit."""

    manifest: Manifest
    written: WrittenCorpus
    tokens_by_source: list[int]


def build(given: BuildJob, ctx: Context) -> BuildSummary:
    # Check all that can be checked, before anything is written.
    corpus = Corpus(given)
    if given.append:
        check_appendable(corpus)
    mix_report.check_budget(corpus)
    resolved = resolve_settings(given)
    job, by_phase = resolved.job, resolve_phases(resolved)
    corpus.use_settings(job)

    # Open the output, and compare it with what is asked for.
    ctx.open_output("phases" if job.phases else "dataset")
    ctx.warnings += resolved.warnings
    corpus.prepare(ctx)
    targets = [_open_target(ctx, corpus, given, settings) for settings in by_phase or [resolved]]
    ctx.warnings += _warn_of_old_phases(ctx, job)
    append, rule = targets[0].append, targets[0].output.rule
    ctx.executor.warm_ups.append(partial(warm_up, rule.packing, rule.layout.dtype))
    run = CorpusRun(ctx, corpus, lambda source: _encoder_for(source, resolved))
    if job.dry_run:
        rehearse = partial(_rehearse, corpus=corpus, resolved=resolved, targets=targets)
        counted = None if append else rehearse_if_cached(ctx, rehearse)
        return counted or targets[0].folder.summarize_dry_run(run, BuildSummary, bool(append))

    # Read, run the steps and tokenize.
    old = append.old_dataset() if append else None
    run.run_steps(old)
    unknown_tokens = count_unknown_tokens(run, resolved.tokenizer)
    ctx.stop_if_strict()
    account = account_for(run)
    account.ledger.tokens.encoded = sum(file_set.tokens for file_set in run.file_sets)
    chat_counts = run.add_up_counts() if job.has_chat else Counter[str]()

    # Split, mix, shuffle, pack and write. No phase is committed unless all of them can be.
    with ExitStack() as stack:
        for target in targets:
            stack.enter_context(target.folder.discarding_on_refusal())
        selections = _select(run, targets, old)
        write = partial(_write, account=account, chat_counts=chat_counts)
        finished = list(map(write, targets, selections))

    # Commit.
    summaries = list(map(_commit, targets, selections, finished))
    summary = _summarize(run, summaries, selections, [done.tokens_by_source for done in finished])
    if job.phases:
        versions = [PhaseRecord(name, str(done.version)) for name, done in summary.phases.items()]
        ctx.lock.confirm()
        write_phases(ctx.output, Phases(phases=versions, sources=summary.whole_run))
        for target, of_phase in zip(targets, summaries, strict=True):
            record_success(target.folder.ctx.output, of_phase)
    summary.unknown_tokens = unknown_tokens
    summary.answers_that_lost_reasoning = chat_counts[LOST_REASONING]
    _describe_engines(run, summary)
    return summary


def _open_target(
    ctx: Context, corpus: Corpus[BuildJob], given: BuildJob, resolved: Resolved
) -> Target:
    job, outline = resolved.job, _outline(corpus, resolved)
    ctx = ctx.open_phase(job.phases[-1].name) if job.phases else ctx
    folder = DatasetFolder(ctx, job, outline, if_damaged=DAMAGE_FIX if job.append else None)
    append = Append(folder, corpus) if job.append and folder.previous else None
    chats = [source.name for source in corpus.sources if source.job.reads_messages]
    chats = [name for name in chats if not job.phases or job.phases[-1].weight_of(name)]
    # An append goes by the settings that its dataset has recorded.
    may_drop_long = given.overflow in ("drop", "truncate") or append is not None
    output = TokenShards(resolved.shards, chats, may_drop_long)
    return Target(resolved, outline, folder, output, append)


def _warn_of_old_phases(ctx: Context, job: BuildJob) -> list[str]:
    names = [phase.name for phase in job.phases]
    return [
        f"{storage.shown(entry.path)} is of no phase of this job, and may have the same documents "
        "as one that is. Delete it, or move it away."
        for entry in (storage.children(ctx.output) if names else ())
        if entry.kind == "folder" and entry.name not in names and read_owner(entry.path)
    ]


def _select(run: CorpusRun, targets: list[Target], old: OldDataset | None) -> list[Selection]:
    """All phases are planned before any is written, so that a refusal comes early."""
    selections, budgets = list[Selection](), sum(p.token_budget for p in run.corpus.job.phases)
    for target in targets:
        job = target.resolved.job
        with in_phase(job):
            seen = run.for_phase(job) if job.phases else run
            share = (job.token_budget or 0) / budgets if budgets else 1
            selections.append(select(seen, target.output, old, selections, share))
    return selections


def _write(
    target: Target, selected: Selection, account: Account, chat_counts: Counter[str]
) -> Finished:
    run, job, append = selected.run, target.resolved.job, target.append
    with in_phase(job):
        written = write_selection(selected, account.ledger)
        tokens = mix_report.count_written(selected, written)
        manifest = fill_manifest(target.outline, run, account, written)
        manifest.sources = mix_report.describe_sources(target.outline.sources, selected, tokens)
        for number, source in enumerate(manifest.sources if manifest.layout.has_mask else ()):
            source.tokens_trained = sum(group.trained_by_source[number] for group in written.train)
        if append and selected.old:
            manifest = append.join(selected.old, manifest)
        elif job.append:
            manifest.appended_to = []
        # The versions before an append have no shards of their own.
        keep_versions = 1 if job.append else job.keep_versions
        warnings = [
            *(mix_report.mix_warnings(selected) if account.inputs else ()),
            *_chat_warnings(chat_counts, account.ledger.documents.read),
            *trainer_warnings(
                manifest, target.resolved.tokenizer, keep_versions, target.folder.pins
            ),
        ]
        target.folder.review(manifest, written.ledger, warnings)
    return Finished(manifest, written, tokens)


def _commit(target: Target, selected: Selection, finished: Finished) -> BuildSummary:
    run, append, (manifest, written, _) = selected.run, target.append, finished
    summary = BuildSummary.of_run(run, manifest.ledger, target.folder.changes(manifest.inputs))
    summary.sources, summary.appended = manifest.sources, written.ledger if append else None
    summary.joined_documents = sum(shard.joined_documents or 0 for shard in manifest.shards)
    note_inputs(run, manifest, written.documents, append.locations if append else None)
    target.folder.commit(manifest, summary, written.new_shards, target.resolved.tokenizer.files)
    return summary


def _rehearse(
    ctx: Context, corpus: Corpus[BuildJob], resolved: Resolved, targets: list[Target]
) -> BuildSummary:
    """A dry run as far as the selection, which gives every count but those of packing."""
    run = CorpusRun(ctx, corpus, lambda source: _encoder_for(source, resolved))
    run.run_steps()
    selections, summaries, taken = _select(run, targets, None), [], []
    for target, selected in zip(targets, selections, strict=True):
        summaries.append(summary := target.folder.summarize_rehearsal(selected, BuildSummary))
        taken.append([amount.taken for amount in selected.amounts])
        summary.sources = mix_report.describe_sources(target.outline.sources, selected, taken[-1])
        for source, amount in zip(summary.sources, selected.amounts, strict=False):
            source.tokens_available = amount.available
        ctx.warnings += mix_report.mix_warnings(selected)
    return _summarize(run, summaries, selections, taken)


def _summarize(
    run: CorpusRun,
    summaries: list[BuildSummary],
    selections: list[Selection],
    tokens_by_source: list[list[int]],
) -> BuildSummary:
    """Of the whole job, from those of its datasets."""
    first, names = summaries[0], [phase.name for phase in run.corpus.job.phases]
    if not names:
        return first
    summary = BuildSummary.of_run(run, None, replace(first.changes, settings=[]))
    summary.phases = dict(zip(names, summaries, strict=True))
    summary.whole_run = mix_report.add_up_phases(selections, tokens_by_source)
    summary.benchmarks, summary.languages = first.benchmarks, first.languages
    summary.lines_removed, summary.cut_offs = first.lines_removed, first.cut_offs
    summary.shards_written = sum(of_phase.shards_written for of_phase in summaries)
    summary.shards_reused = sum(of_phase.shards_reused for of_phase in summaries)
    return summary


def _encoder_for(source: Source[BuildJob], resolved: Resolved) -> Encoder:
    job, tokenizer = source.job, resolved.tokenizer
    limits = [length_limit("min", job.min_tokens)] if job.min_tokens else []
    if job.most_tokens is not None and not job.phases:  # each of those has rows of its own
        limits.append(length_limit("max", job.most_tokens))
    if resolved.chat and job.reads_messages:
        kind = PreferenceEncoder if job.preferences else ChatEncoder
        return kind(tokenizer, job.section(TokenizerSettings), limits, resolved.chat)
    if job.split_field or job.fim:
        rule = make_code_rule(resolved.job, job, tokenizer)
        return CodeEncoder(tokenizer, job.section(TokenizerSettings), limits, rule)
    return TextEncoder(tokenizer, job.section(TokenizerSettings), limits)


def _outline(corpus: Corpus[BuildJob], resolved: Resolved) -> Manifest:
    """The manifest before anything is read. It has the settings that shape the output."""
    job, packing = resolved.job, resolved.shards.packing
    of_job, of_sources = corpus.record_steps()
    settings: dict[str, Any] = {"special_tokens": job.special_tokens, "limit": job.limit}
    settings |= (
        job.as_recorded(ParsingSettings, SelectionSettings, PackingSettings, ShardSettings) | of_job
    )
    settings |= resolved.chat.recorded if resolved.chat else {}
    settings |= {} if corpus.is_mix else of_sources[0] | job.recorded_layout
    # These as they took effect, with their defaults resolved.
    if not (packing.keep_delimiter or "keep_delimiter" in job.model_fields_set):
        del settings["keep_delimiter"]
    settings |= {
        "seq_len": job.seq_len if job.has_preferences else packing.seq_len,
        "overflow": packing.overflow and job.overflow,
        "delimiter": packing.delimiter,
    }
    if job.has_preferences:
        del settings["loss"]
    sources = []
    for source, of_steps in zip(job.sources, of_sources, strict=False):
        recorded = (
            job.of_source(source).as_recorded(ParsingSettings) | of_steps | job.selection_of(source)
        )
        recorded |= job.of_source(source).recorded_layout
        sources.append(SourceRecord.with_nothing_read(source.name, recorded | source.amount))
    if job.phases:  # the earlier ones decide what is left for it
        *earlier, settings["phase"] = (p.model_dump(exclude_defaults=True) for p in job.phases)
        settings["earlier_phases"] = earlier
    name = job.tokenizer if is_published_name(job.tokenizer) else None
    return Manifest(
        layout=resolved.shards.layout,
        settings=settings | corpus.listing.origin,
        tokenizer=tokenizer_record(resolved.tokenizer, name),
        ledger=Ledger(),
        benchmarks=list_benchmarks(corpus),
        sources=sources,
        splits={},
        inputs=[],
    )


def _chat_warnings(counts: Counter[str], records: int) -> list[str]:
    warnings = []
    if typed := Counter({name: count for name, count in counts.items() if name.startswith(TYPED)}):
        commonest = min(typed, key=lambda name: (-typed[name], name)).removeprefix(TYPED)
        warnings.append(
            f"{typed.total():,} conversation(s) spell out a special token, such as {commonest!r}, "
            "which stays ordinary text. If it is meant as the token, pass --special-tokens parse."
        )
    if counts[EMPTY_ANSWER]:
        warnings.append(
            f"{counts[EMPTY_ANSWER]:,} conversation(s) have an empty answer, which teaches the "
            "model to say nothing. Fill them in, or drop them with --where or --apply."
        )
    return warnings + warn_of_strings(counts, records)


def _describe_engines(run: CorpusRun, summary: BuildSummary) -> None:
    """Those that this run has used, or else those that made what it has reused."""
    notes_by_engine: dict[bool, dict[str, str]] = {True: {}, False: {}}  # by whether it is ours
    for done in (done for file_set in run.file_sets for done in file_set.units):
        notes = done.encoded.notes
        is_new = done.encoded.maker == maker_id(run.ctx.run_id, done.unit)
        notes_by_engine[is_new].setdefault(notes.engine, notes.engine_note)
        if is_new:
            summary.reference_documents += notes.reference_documents
            summary.checked_bytes += notes.checked_bytes
            summary.checked_conversations += notes.checked_conversations
    shown = notes_by_engine[True] or notes_by_engine[False]
    summary.engine = " and ".join(sorted(shown)) or None
    summary.engine_note = next(filter(None, shown.values()), None)
