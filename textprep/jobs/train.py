"""`textprep train-bpe` and `train-words`: count pieces, add them up, learn, and save."""

import time
from collections.abc import Sequence
from contextlib import suppress
from operator import mul
from typing import Any

import msgspec

from textprep import storage
from textprep.bpe_training.coordinator import merge_rule
from textprep.bpe_training.pieces import check_pattern_suits
from textprep.config.inputs import ParsingSettings
from textprep.config.jobs import SourceSettings, TrainBpeJob, TrainWordsJob
from textprep.config.sections import BpeTraining
from textprep.dataset.changes import Changes, SettingChange
from textprep.dataset.folder import is_managed
from textprep.dataset.manifest import (
    FORMAT_VERSION,
    MANIFEST,
    File,
    NewerFormat,
    TokenizerManifest,
    to_json,
)
from textprep.engine.context import Context
from textprep.errors import DataError, UsageError
from textprep.hashing import sha256
from textprep.jobs.bpe_merging import MergeJob, fewest_mergers, merge
from textprep.jobs.shrink_guard import guard_size
from textprep.jobs.summary import TrainSummary
from textprep.passes.accounting import Account, account_for
from textprep.passes.dry_run import rehearse_run
from textprep.passes.piece_counts import EMPTY_WORD, CountPieces, CountWords, add_up, read_counts
from textprep.passes.run import CorpusRun
from textprep.passes.sources import Corpus
from textprep.tokenizers import bpe_model
from textprep.tokenizers import word_vocabulary as word_file
from textprep.tokenizers.bpe_model import BpeModel

REJECTED = "rejected.jsonl"
BYTES_PER_TOKEN = 4  # usual for English. It matters only where epochs and weights meet


def train_bpe(job: TrainBpeJob, ctx: Context) -> TrainSummary:
    model = BpeModel.for_training(job)
    encoder = CountPieces(job.pattern, model.allowed(job.allowed_special))
    corpus = Corpus(job)
    folder = TokenizerFolder(ctx, corpus)
    ctx.warnings += job.left_out_warnings("train-bpe")
    ctx.executor.libraries.append("regex")  # it cuts the pieces
    run = CorpusRun(ctx, corpus, lambda _: encoder)
    if job.dry_run:
        return folder.summarize_dry_run(run)

    run.run_steps()
    account = account_for(run)
    summary = folder.summarize(run, account)
    # In a mix no document is sampled or repeated: its source's counts are multiplied.
    text_bytes = [file_set.text_bytes for file_set in run.file_sets]
    factors = _weigh_sources(job.sources, job.token_budget, text_bytes) if job.sources else [1.0]
    totals = add_up(run, factors)
    if not totals.corpus_bytes:
        raise DataError(
            "The corpus has no text to train on. Check the input, --text-field and the filters."
        )
    check_pattern_suits(job, totals.cuts_at_marks, totals.pieces)

    rule, started = merge_rule(job), time.monotonic()
    summary.merge_shards = job.merge_shards or fewest_mergers(ctx, totals.blocks)
    learned = merge(ctx, MergeJob(totals.blocks, rule, totals.corpus_bytes), summary.merge_shards)
    summary.merge_seconds = round(time.monotonic() - started, 2)
    model = model.with_learned(learned.merges)
    summary.vocab_size, summary.merge_rounds = len(model.tokens), learned.rounds
    summary.distinct_pieces = sum(block.table.rows for block in totals.blocks)
    summary.bytes_per_token = round(totals.corpus_bytes / learned.tokens, 3)
    if len(learned.merges) < rule.merges:
        ctx.warnings.append(
            f"Training stopped early, at {summary.vocab_size:,} of {job.vocab_size:,} ids: "
            "the corpus has no pair left to merge."
        )

    weighed = list(map(mul, text_bytes, factors))
    for source, size in zip(job.sources, weighed, strict=False):
        summary.source_shares[source.name] = round(size / sum(weighed), 6)
    folder.commit(bpe_model.format_bpe_files(model), _record_bpe(run, summary), account, summary)
    return summary


def train_words(job: TrainWordsJob, ctx: Context) -> TrainSummary:
    corpus = Corpus(job)
    folder = TokenizerFolder(ctx, corpus)
    run = CorpusRun(ctx, corpus, lambda _: CountWords())
    if job.dry_run:
        return folder.summarize_dry_run(run)

    run.run_steps()
    account = account_for(run)
    tokens, occurrences = [], 0
    for block in add_up(run, factors=[1]).blocks:
        pieces, counts, _ = read_counts(ctx.cache, block)
        tokens += ["" if piece == EMPTY_WORD else piece.decode() for piece in pieces.to_bytes()]
        occurrences += int(counts.sum())
    if not tokens:
        raise DataError("The corpus has no words to collect. Check the input and --text-field.")

    summary = folder.summarize(run, account)
    summary.distinct_pieces = len(tokens)
    summary.vocab_size = len(tokens) + (job.unknown_token not in (None, *tokens))
    summary.bytes_per_token = round(account.ledger.text_bytes / occurrences, 3)
    settings: dict[str, Any] = {"unknown_token": job.unknown_token} if job.unknown_token else {}
    settings |= {"limit": job.limit} | job.as_recorded(ParsingSettings)
    files = word_file.format_words_file(sorted(tokens), unknown_token=job.unknown_token)
    folder.commit(files, settings, account, summary)
    return summary


def _weigh_sources(
    sources: Sequence[SourceSettings], token_budget: int | None, text_bytes: Sequence[int]
) -> list[float]:
    """For each source, how often its text counts. With no tokens yet, a share is one of bytes."""
    sized = list(zip(sources, text_bytes, strict=True))
    for source, size in sized:
        if not size:
            raise UsageError(
                f"The source {source.name!r} has no text to train on. Check its inputs and filters."
            )
    weights = sum(source.weight or 0 for source in sources)
    if not weights:
        return [source.rounds for source in sources]

    fixed = sum(source.rounds * size for source, size in sized)
    budget = (token_budget or 1) * BYTES_PER_TOKEN
    if fixed >= budget:
        raise UsageError(
            f"The sources with epochs take about {round(fixed / BYTES_PER_TOKEN):,} tokens, all of "
            "token_budget. Raise the budget, or lower the epochs."
        )
    wanted = [
        (budget - fixed) * source.weight / weights if source.weight else source.rounds * size
        for source, size in sized
    ]
    # The mix keeps the size of what was read, so that the budget cannot round counts away.
    scale = sum(text_bytes) / budget
    return [amount * scale / size for amount, size in zip(wanted, text_bytes, strict=True)]


def _record_bpe(run: CorpusRun, summary: TrainSummary) -> dict[str, Any]:
    """The settings, as the tokenizer's manifest has them."""
    job, (of_job, of_sources) = run.corpus.job, run.corpus.record_steps()
    of_steps = ({} if job.sources else of_sources[0]) | of_job
    clean = {"clean": of_steps.pop("clean")} if "clean" in of_steps else {}
    settings: dict[str, Any] = job.as_recorded(BpeTraining) | of_steps | {"limit": job.limit}
    settings |= job.as_recorded(ParsingSettings) | clean
    for source, file_set, steps in zip(job.sources, run.file_sets, of_sources, strict=False):
        record = {"name": source.name, "text_bytes": file_set.text_bytes} | source.amount
        record |= {"share": summary.source_shares[source.name]}
        record |= job.of_source(source).as_recorded(ParsingSettings) | steps
        settings.setdefault("sources", []).append(record)
    return settings


class TokenizerFolder:
    """The output folder: its old tokenizer, and the commit of the new one."""

    def __init__(self, ctx: Context, corpus: Corpus[Any]) -> None:
        ctx.open_output("tokenizer")
        corpus.prepare(ctx)
        self.ctx, self.job, self.previous = ctx, corpus.job, TokenizerManifest()
        data = storage.read_if_present(f"{ctx.output}/{MANIFEST}") or b"{}"
        with suppress(msgspec.DecodeError):  # a damaged one is replaced
            self.previous = msgspec.json.decode(data, type=TokenizerManifest)
        if self.previous.format_version > FORMAT_VERSION:
            raise NewerFormat(f"{storage.shown(ctx.output)} is from a newer textprep. Upgrade.")

    def summarize_dry_run(self, run: CorpusRun) -> TrainSummary:
        # The settings that a manifest records are known only once the text has been read.
        dry_run = rehearse_run(run, bool(self.previous.inputs), has_new_settings=True)
        changes = Changes.between(self.previous.inputs, dry_run.inputs)
        return TrainSummary.of_dry_run(run, dry_run, changes)

    def summarize(self, run: CorpusRun, account: Account) -> TrainSummary:
        documents = account.ledger.documents
        documents.written = documents.read - sum(documents.dropped.values())
        changes = Changes.between(self.previous.inputs, account.inputs)
        return TrainSummary.of_run(run, account.ledger, changes)

    def commit(
        self,
        files: dict[str, bytes],
        settings: dict[str, Any],
        account: Account,
        summary: TrainSummary,
    ) -> None:
        ctx, previous = self.ctx, self.previous
        if account.rejections:
            files = files | {REJECTED: b"".join(account.rejections)}
        manifest = TokenizerManifest(
            vocab_size=summary.vocab_size,
            settings=settings,
            files=[File(name, sha256([data]), len(data)) for name, data in sorted(files.items())],
            ledger=account.ledger,
            inputs=account.inputs,
        )
        if previous.ledger:
            before, now = _asked_for(previous), _asked_for(manifest)
            changed = [
                SettingChange(name, before.get(name), now.get(name))
                for name in before | now
                if before.get(name) != now.get(name)
            ]
            changes = Changes.between(previous.inputs, manifest.inputs, changed)
            ctx.warnings += guard_size(self.job, previous, manifest, changes)
        if account.rejections:
            ctx.warnings.append(f"Some input was rejected: see {summary.output}/{REJECTED}")
        ctx.stop_if_strict()

        ctx.progress.lap("Committing")
        superseded = {file.path for file in previous.files} - files.keys()
        ctx.lock.confirm()
        storage.write_together(ctx.output, files | {MANIFEST: to_json(manifest)})
        for entry in storage.children(ctx.output):
            if entry.name in superseded or is_managed(entry.name):
                storage.delete(entry.path)


def _asked_for(manifest: TokenizerManifest) -> dict[str, Any]:
    """Its settings as they are stored, less what a source's record says of the text."""
    settings: dict[str, Any] = msgspec.json.decode(to_json(manifest.settings))
    for source in settings.pop("sources", []):
        for name in source.keys() - {"text_bytes", "share"}:
            settings[f"{source['name']}.{name}"] = source[name]
    return settings
