"""`textprep curate`: a corpus to shards of the records that stay."""

from collections import Counter
from typing import Any

from msgspec.structs import replace

from textprep.config.inputs import ParsingSettings
from textprep.config.jobs import CurateJob, RecordShardSettings
from textprep.config.sections import SelectionSettings
from textprep.dataset.ledger import Ledger, Tokens
from textprep.dataset.manifest import Manifest, SourceRecord
from textprep.dataset.shards import SEQUENCES
from textprep.engine.context import Context
from textprep.errors import UsageError
from textprep.jobs.dataset_folder import (
    DatasetFolder,
    fill_manifest,
    list_benchmarks,
    rehearse_if_cached,
)
from textprep.jobs.summary import CurateSummary
from textprep.outputs.output import select, write_corpus
from textprep.outputs.record_shards import RecordShards
from textprep.passes.accounting import account_for
from textprep.passes.encoder import Encoder
from textprep.passes.input_notes import note_inputs
from textprep.passes.preferences import warn_of_strings
from textprep.passes.records import RecordEncoder
from textprep.passes.run import CorpusRun
from textprep.passes.sources import Corpus, Source
from textprep.steps.base import masks_of


def curate(job: CurateJob, ctx: Context) -> CurateSummary:
    corpus = Corpus(job)
    # One field has every text, or a reader of the folder would find only some of them.
    text_fields = {source.job.text_field for source in corpus.sources}
    text_field = text_fields.pop() if len(text_fields) == 1 else job.text_field
    for source in corpus.sources:
        _check_source(source, text_field)

    def encoder_for(source: Source[CurateJob]) -> Encoder:
        parsing = source.job.section(ParsingSettings)
        return RecordEncoder(parsing, text_field, job.drop_field, masks_of(source.steps))

    ctx.open_output("dataset")  # an older `gc` would empty a folder of any other kind
    ctx.warnings += job.left_out_warnings("curate") + job.amount_warnings()
    corpus.prepare(ctx)
    outline = _outline(corpus, text_field)
    folder = DatasetFolder(ctx, job, outline)
    output = RecordShards(job.section(RecordShardSettings), job.has_chat, job.has_preferences)

    def rehearse(rehearsal: Context) -> CurateSummary:
        run = CorpusRun(rehearsal, corpus, encoder_for)
        run.run_steps()
        return folder.summarize_rehearsal(select(run, output), CurateSummary)

    run = CorpusRun(ctx, corpus, encoder_for)
    if job.dry_run:
        return rehearse_if_cached(ctx, rehearse) or folder.summarize_dry_run(run, CurateSummary)

    run.run_steps()
    _check_dropped_fields(run)
    account = account_for(run)
    if job.has_preferences:
        ctx.warnings += warn_of_strings(run.add_up_counts(), account.ledger.documents.read)

    with folder.discarding_on_refusal():
        written = write_corpus(run, output, account.ledger)
        written.ledger.tokens = Tokens()  # the drop lists have counted the records' bytes there
        manifest = fill_manifest(outline, run, account, written)
        manifest.fields = written.fields
        manifest.sources = [
            replace(source, documents_read=file_set.records, text_bytes=file_set.text_bytes)
            for source, file_set in zip(outline.sources, run.file_sets, strict=False)
        ]
        folder.review(manifest, manifest.ledger)

    summary = CurateSummary.of_run(run, manifest.ledger, folder.changes(manifest.inputs))
    summary.output_bytes = sum(shard.bytes for shard in manifest.shards)
    note_inputs(run, manifest, written.documents)
    folder.commit(manifest, summary, written.new_shards)
    return summary


def _check_source(source: Source[CurateJob], text_field: str) -> None:
    job = source.job
    if job.chat and any(step.key in ("clean", "apply") for step in source.steps):
        raise UsageError(
            "curate writes conversations as it reads them, so --clean and --apply would have no "
            "effect with --chat. Give them to the build."
        )
    texts = (*SEQUENCES, "label") if job.preferences else (job.main_field, text_field)
    for field in job.drop_field:
        if any(f"{needed}.".startswith(f"{field}.") for needed in texts):
            raise UsageError(f"--drop-field {field!r} would leave the text out. Name other fields.")


def _check_dropped_fields(run: CorpusRun) -> None:
    """A misspelled name would publish the field that was meant to stay private."""
    job = run.corpus.job
    found = run.add_up_counts() if job.drop_field else Counter[str]()
    for field in job.drop_field:
        if not found[field] and any(file_set.text_bytes for file_set in run.file_sets):
            raise UsageError(
                f"--drop-field names {field!r}, which no record has. Correct it, or leave it out."
            )


def _outline(corpus: Corpus[CurateJob], text_field: str) -> Manifest:
    """The manifest before anything is read. It has the settings that shape the output."""
    job, (of_job, of_sources) = corpus.job, corpus.record_steps()
    settings: dict[str, Any] = {"limit": job.limit}
    settings |= job.as_recorded(ParsingSettings, SelectionSettings, RecordShardSettings)
    del settings["token_budget"]
    settings |= ({} if corpus.is_mix else of_sources[0]) | of_job
    settings |= {"drop_field": list(job.drop_field)} if job.drop_field else {}
    sources = []
    for source, of_steps in zip(job.sources, of_sources, strict=False):
        recorded = (
            job.of_source(source).as_recorded(ParsingSettings) | of_steps | job.selection_of(source)
        )
        sources.append(SourceRecord(source.name, recorded, documents_read=0, text_bytes=0))
    return Manifest(
        kind="records",
        format=job.format,
        text_field=text_field,
        fields={},
        settings=settings | corpus.listing.origin,
        ledger=Ledger(),
        benchmarks=list_benchmarks(corpus),
        sources=sources,
        splits={},
        inputs=[],
    )
