"""`textprep build`: a corpus to shards of tokens. An append is a build of the new files."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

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
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Manifest, SourceRecord
from textprep.dataset.trainers import trainer_warnings
from textprep.engine.context import Context
from textprep.jobs.append import DAMAGE_FIX, Append, check_appendable
from textprep.jobs.build_settings import Resolved, resolve_settings
from textprep.jobs.dataset_folder import DatasetFolder, fill_manifest, list_benchmarks
from textprep.jobs.summary import BuildSummary
from textprep.outputs.output import WrittenCorpus, write_corpus
from textprep.outputs.token_shards import TokenShards
from textprep.passes.accounting import account_for
from textprep.passes.encoder import Encoder
from textprep.passes.input_notes import note_inputs
from textprep.passes.run import CorpusRun
from textprep.passes.sources import Corpus, Source
from textprep.passes.tokenizing import ChatEncoder, TextEncoder, count_unknown_tokens
from textprep.passes.unit_task import maker_id
from textprep.selection.filters import length_limit
from textprep.selection.mixing import check_amounts
from textprep.tokenizers.loading import is_published_name


def build(given: BuildJob, ctx: Context) -> BuildSummary:
    # Check all that can be checked, before anything is written.
    corpus = Corpus(given)
    if given.append:
        check_appendable(corpus)
    resolved = resolve_settings(given)
    job, tokenizer = resolved.job, resolved.tokenizer
    corpus.use_settings(job)

    # Open the output, and compare it with what is asked for.
    ctx.open_output("dataset")
    ctx.warnings += resolved.warnings
    corpus.prepare(ctx)
    outline = _outline(corpus, resolved)
    folder = DatasetFolder(ctx, job, outline, if_damaged=DAMAGE_FIX if job.append else None)
    append = Append(folder, corpus) if job.append and folder.previous else None
    run = CorpusRun(ctx, corpus, lambda source: _encoder_for(source, resolved))
    if job.dry_run:
        return folder.summarize_dry_run(run, BuildSummary, is_append=append is not None)

    # Read, run the steps and tokenize.
    old = append.old_dataset() if append else None
    run.run_steps(old)
    unknown_tokens = count_unknown_tokens(run, tokenizer)
    ctx.stop_if_strict()
    account = account_for(run)
    account.ledger.tokens.encoded = sum(file_set.tokens for file_set in run.file_sets)

    # Split, mix, shuffle, pack and write.
    chats = [source.name for source in corpus.sources if source.job.chat]
    # An append goes by the settings that its dataset has recorded.
    may_drop_long = given.overflow in ("drop", "truncate") or append is not None
    output = TokenShards(resolved.shards, chats, may_drop_long)

    with folder.discarding_on_refusal():
        written = write_corpus(run, output, account.ledger, old)

        manifest = fill_manifest(outline, run, account, written)
        manifest.sources = _describe_sources(job, outline.sources, run, written)
        if append and old:
            manifest = append.join(old, manifest)
        elif job.append:
            manifest.appended_to = []
        chat_counts = run.add_up_counts() if job.has_chat else Counter[str]()
        # The versions before an append have no shards of their own.
        keep_versions = 1 if job.append else job.keep_versions
        warnings = [
            *(_mix_warnings(job, written) if account.inputs else ()),
            *_chat_warnings(chat_counts),
            *trainer_warnings(manifest, tokenizer, keep_versions, folder.pins),
        ]
        folder.review(manifest, written.ledger, warnings)

    # Commit.
    summary = BuildSummary.of_run(run, manifest.ledger, folder.changes(manifest.inputs))
    summary.sources, summary.appended = manifest.sources, written.ledger if append else None
    summary.unknown_tokens = unknown_tokens
    summary.answers_that_lost_reasoning = chat_counts[LOST_REASONING]
    _describe_engines(run, summary)
    note_inputs(run, manifest, append.locations if append else None)
    folder.commit(manifest, summary, written.new_shards, tokenizer.files)
    return summary


def _encoder_for(source: Source[BuildJob], resolved: Resolved) -> Encoder:
    job, tokenizer = source.job, resolved.tokenizer
    limits = [length_limit("min", job.min_tokens)] if job.min_tokens else []
    limits += [] if job.most_tokens is None else [length_limit("max", job.most_tokens)]
    if resolved.chat and job.chat:
        return ChatEncoder(tokenizer, job.section(TokenizerSettings), limits, resolved.chat)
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
    settings |= {} if corpus.is_mix else of_sources[0]
    # These as they took effect, with their defaults resolved.
    if not (packing.keep_delimiter or "keep_delimiter" in job.model_fields_set):
        del settings["keep_delimiter"]
    settings |= {
        "seq_len": packing.seq_len,
        "overflow": packing.overflow and job.overflow,
        "delimiter": packing.delimiter,
    }
    sources = []
    for source, of_steps in zip(job.sources, of_sources, strict=False):
        recorded = (
            job.of_source(source).as_recorded(ParsingSettings) | of_steps | job.selection_of(source)
        )
        recorded |= {"weight": source.weight, "epochs": source.epochs}
        sources.append(SourceRecord.with_nothing_read(source.name, recorded))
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


def _describe_sources(
    job: BuildJob, outlines: list[SourceRecord], run: CorpusRun, written: WrittenCorpus
) -> list[SourceRecord]:
    """Fails if the train split, as it was written, is too far from what was asked for."""
    if not job.sources:
        return []
    numbers = range(len(job.sources))
    tokens_written = [sum(group.tokens_by_source[n] for group in written.train) for n in numbers]
    if job.has_chat:
        trained = [sum(group.trained_by_source[n] for group in written.train) for n in numbers]
        outlines = [replace(outlines[n], tokens_trained=trained[n]) for n in numbers]
    if written.extent.is_whole:
        check_amounts(job.sources, [amount.wanted for amount in written.amounts], tokens_written)
    return [
        replace(
            outline,
            documents_read=file_set.records,
            text_bytes=file_set.text_bytes,
            tokens_encoded=file_set.tokens,
            tokens_wanted=amount.wanted,
            tokens_written=tokens,
            epochs=round(amount.epochs, 4),
        )
        for outline, file_set, amount, tokens in zip(
            outlines, run.file_sets, written.amounts, tokens_written, strict=True
        )
    ]


def _mix_warnings(job: BuildJob, written: WrittenCorpus) -> list[str]:
    amounts = written.amounts
    warnings = [
        f"The source {source.name!r} is read {amount.epochs:.2f} times."
        for source, amount in zip(job.sources, amounts, strict=True)
        if source.weight and amount.epochs > 1
    ]
    warnings += [
        f"The source {source.name!r} has a --separator, so its --text-mode has no effect. "
        "Set each of the two only in the sources that need it."
        for source in job.sources
        if "separator" in job.of_source(source).without_effect()
    ]
    wanted = sum(amount.wanted for amount in amounts)
    if written.extent.is_trial and job.token_budget and wanted < job.token_budget - len(amounts):
        warnings.append(
            f"With --limit, the mix is scaled down from {job.token_budget:,} tokens to "
            f"{wanted:,}, so that its weights repeat nothing."
        )
    if len(job.sources) > 1 and not job.shuffle:
        warnings.append("Without --shuffle, the sources follow one another.")
    return warnings


def _chat_warnings(counts: Counter[str]) -> list[str]:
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
    return warnings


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
