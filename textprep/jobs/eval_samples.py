"""`textprep eval-samples`: evaluation items to shards of samples."""

from msgspec.structs import replace

from textprep.config.evaluation import EvalSamplesJob, SampleLayoutSettings
from textprep.config.inputs import ParsingSettings, ReadingSettings
from textprep.config.sections import TokenizerSettings
from textprep.dataset.commit import tokenizer_record
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Layout, Manifest, Samples, Shard, Split
from textprep.engine.cache import read_table, reporting_all_misses
from textprep.engine.context import Context
from textprep.errors import NothingToWrite
from textprep.evaluation.items import reading_settings
from textprep.evaluation.layout import make_sample_rule
from textprep.jobs.dataset_folder import DatasetFolder, write_rejections
from textprep.jobs.summary import SamplesSummary
from textprep.outputs.publishing import count_new_shards, publish
from textprep.outputs.sample_shards import ItemBlock, SampleWork, write_samples
from textprep.passes.accounting import account_for
from textprep.passes.input_notes import note_inputs
from textprep.passes.run import CorpusRun
from textprep.passes.samples import ItemEncoder
from textprep.passes.sources import Corpus
from textprep.passes.tokenizing import count_unknown_tokens
from textprep.readers.listing import Listing
from textprep.tokenizers.base import Tokenizer
from textprep.tokenizers.loading import is_published_name, load_job_tokenizer

LAYOUT = Layout("parquet", "int32", seq_len=None, bos_id=None, eos_id=None, pad_id=None)


def eval_samples(job: EvalSamplesJob, ctx: Context) -> SamplesSummary:
    corpus, tokenizer = Corpus(job), load_job_tokenizer(job)
    rule, tokenizing = make_sample_rule(job, tokenizer.token_id), job.section(TokenizerSettings)
    reading = reading_settings(job, corpus.listing.files).section(ReadingSettings)
    corpus.use_settings(job.model_copy(update=dict(reading)))

    ctx.open_output("dataset")
    ctx.warnings += tokenizer.warnings
    corpus.prepare(ctx)
    outline = _outline(job, corpus.listing, tokenizer)
    folder = DatasetFolder(ctx, job, outline)
    run = CorpusRun(ctx, corpus, lambda _: ItemEncoder(tokenizer, tokenizing, rule))
    if job.dry_run:
        return replace(folder.summarize_dry_run(run, SamplesSummary), kind=job.kind)

    run.run_steps()
    if job.kind == "multiple-choice":
        is_single_token, is_sure = _survey_choices(run)
        rule = replace(rule, is_single_token=is_single_token)
        if not is_sure:  # only now is it known which records are bad
            run = CorpusRun(ctx, corpus, lambda _: ItemEncoder(tokenizer, tokenizing, rule))
            run.run_steps()
    unknown_tokens = count_unknown_tokens(run, tokenizer)
    ctx.stop_if_strict()
    account, blocks = account_for(run), _item_blocks(run)
    ledger = account.ledger
    ledger.tokens.encoded = sum(file_set.tokens for file_set in run.file_sets)
    if not (ledger.tokens.encoded if job.kind == "language-model" else blocks):
        raise NothingToWrite(f"The input holds nothing that makes a {job.kind} sample. Check it.")

    work = SampleWork(ctx.cache, rule, job.shard_size, bool(job.id_field))

    with folder.discarding_on_refusal():
        written = publish(
            ctx,
            "Writing",
            write_samples,
            work,
            blocks,
            size=lambda items: items.block.bytes,
            key=lambda items: items.key(work),
        ).values()
        shards = {file_set.split: list[Shard]() for file_set in run.file_sets}
        for block, result in zip(blocks, written, strict=True):
            ledger.add(result.ledger)
            shards[block.split] += result.shards
        manifest = replace(
            outline,
            kind="evaluation",
            samples=Samples(
                job.kind, job.max_seq_length, rule.blank, rule.sop, rule.is_single_token
            ),
            ledger=ledger,
            rejected=write_rejections(ctx.output, account),
            splits={split: Split.of(shards[split]) for split in shards},
            inputs=account.inputs,
        )
        folder.review(manifest, ledger)

    summary = SamplesSummary.of_run(run, ledger, folder.changes(manifest.inputs))
    summary.kind, summary.is_single_token = job.kind, rule.is_single_token
    summary.samples = sum(split.rows for split in manifest.splits.values())
    summary.unknown_tokens = unknown_tokens
    note_inputs(run, manifest)
    folder.commit(manifest, summary, count_new_shards(ctx, written), tokenizer.files)
    return summary


def _outline(job: EvalSamplesJob, listing: Listing, tokenizer: Tokenizer) -> Manifest:
    settings = {"special_tokens": job.special_tokens, "limit": job.limit}
    settings |= job.as_recorded(SampleLayoutSettings, ParsingSettings) | {
        "shard_size": job.shard_size
    }
    return Manifest(
        layout=LAYOUT,
        settings=settings | listing.origin,
        tokenizer=tokenizer_record(
            tokenizer, job.tokenizer if is_published_name(job.tokenizer) else None
        ),
        ledger=Ledger(),
        splits={},
        inputs=[],
    )


def _item_blocks(run: CorpusRun) -> list[ItemBlock]:
    return [
        ItemBlock(file_set.split, (done.unit.name, number), block, done.origin(0))
        for file_set in run.file_sets
        for done in file_set.units
        for number, block in enumerate(done.encoded.blocks)
    ]


def _survey_choices(run: CorpusRun) -> tuple[bool, bool]:
    """Whether every choice is one token, and whether every item makes a sample either way."""
    tables = [items.block.table for items in _item_blocks(run)]
    is_single_token = is_sure = True
    with reporting_all_misses(tables):
        for stored in tables:
            table = read_table(run.ctx.cache, stored)
            is_single_token &= bool(table["is_single_token"].to_numpy().all())
            is_sure &= bool(table["is_sure"].to_numpy().all())
    return is_single_token, is_sure
