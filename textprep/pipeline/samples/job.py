"""`textprep eval-samples`, from top to bottom: plan, read, lay out, write, commit."""

from functools import partial

from msgspec.structs import replace

from textprep.cache.blocks import read_table
from textprep.config.evaluation import EvalSamplesJob, Sampling
from textprep.config.sections import Parsing
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Layout, Manifest, Samples, Shard, Split
from textprep.errors import NothingToWrite
from textprep.evaluation.items import reading_of
from textprep.evaluation.rule import SampleRule, sample_rule
from textprep.execution.progress import Timed
from textprep.pipeline import accounting
from textprep.pipeline.commit import commit, previous_manifest, tokenizer_record, write_rejections
from textprep.pipeline.forecast import forecast
from textprep.pipeline.plan import list_corpus, plan_units
from textprep.pipeline.publishing import publish
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.samples.reading import ReadItems
from textprep.pipeline.samples.writing import Portion, SampleWork, write_samples
from textprep.pipeline.summary import Changes, SamplesSummary, SplitSummary
from textprep.pipeline.tokenizing import forget_encoder
from textprep.pipeline.workspace import Workspace, workspace
from textprep.sources.listing import Listing
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.loading import is_name, tokenizer_of

Stages = dict[str, ReadingStage]  # by split
LAYOUT = Layout("parquet", "int32", seq_len=None, bos_id=None, eos_id=None, pad_id=None)


def run(job: EvalSamplesJob, progress: Timed) -> SamplesSummary:
    listing, tokenizer = list_corpus(job), tokenizer_of(job)
    rule = sample_rule(job, tokenizer.token_id)
    with workspace(job, "dataset", progress) as space:
        stages_for = partial(_stages, job, listing, tokenizer, space)
        previous, stages = previous_manifest(space), stages_for(rule)
        before = previous.inputs if previous else []
        summary = SamplesSummary.of(job, listing, space.warnings)
        summary.kind = job.kind
        try:
            if job.dry_run:
                pending = forecast(list(stages.values()), before, space.executor, summary)
                return replace(summary, units_tokenized=pending)
            _read(space, stages)
            if job.kind == "multiple-choice":
                single, sure = space.repairing(partial(_survey, space, stages), *stages.values())
                rule = replace(rule, is_single_token=single)
                if not sure:  # only now is it known which records are bad
                    _read(space, stages := stages_for(rule))
            attempt = partial(_dataset, job, space, stages, rule, tokenizer)
            manifest = space.repairing(attempt, *stages.values())
        finally:
            forget_encoder()
        manifest.settings |= listing.origin
        commit(space, manifest, previous, tokenizer, job.keep_versions)
        summary.changes = Changes.between(before, manifest.inputs)
        summary.is_single_token = rule.is_single_token
        _summarize(summary, space, stages, manifest)
        space.record(summary)
    return summary


def _stages(
    job: EvalSamplesJob, listing: Listing, tokenizer: Tokenizer, space: Workspace, rule: SampleRule
) -> Stages:
    reading = reading_of(job, listing.files)
    work = ReadItems(job, reading, space.cache, tokenizer, rule)
    return {
        split: ReadingStage(work, plan_units(files, reading), job.limit, space.memo)
        for split, files in listing.splits.items()
    }


def _read(space: Workspace, stages: Stages) -> None:
    for stage in stages.values():
        stage.run(space.executor, space.progress)


def _portions(stages: Stages) -> list[Portion]:
    portions = []
    for split, stage in stages.items():
        for unit, segment, bases in stage.origins():
            origins = [(part.file.name, base) for part, base in zip(unit.parts, bases, strict=True)]
            portions += [
                Portion(split, (unit.name, number), block, origins)
                for number, block in enumerate(segment.blocks)
            ]
    return portions


def _survey(space: Workspace, stages: Stages) -> tuple[bool, bool]:
    """Whether every choice is one token, and whether every item makes a sample either way."""
    single = sure = True
    for portion in _portions(stages):
        table = read_table(space.cache, portion.block)
        single &= bool(table["is_single_token"].to_numpy().all())
        sure &= bool(table["is_sure"].to_numpy().all())
    return single, sure


def _dataset(
    job: EvalSamplesJob, space: Workspace, stages: Stages, rule: SampleRule, tokenizer: Tokenizer
) -> Manifest:
    ledger, rejections = Ledger(), list[bytes]()
    for stage in stages.values():
        ledger.add(accounting.reading_ledger(stage))
        rejections += accounting.rejection_lines(stage)
    portions = _portions(stages)
    work = SampleWork(space.output, space.cache, rule, job.shard_size, bool(job.id_field))
    ledger.tokens.encoded = sum(portion.block.tokens for portion in portions)
    if not (ledger.tokens.encoded if job.kind == "language-model" else portions):
        raise NothingToWrite(f"The input holds nothing that makes a {job.kind} sample. Check it.")
    keys = [portion.key(work) for portion in portions]
    sizes = [portion.block.end - portion.block.start for portion in portions]
    receipts = publish(space, write_samples, work, portions, keys, sizes)
    shards = {split: list[Shard]() for split in stages}
    for portion, written in zip(portions, receipts, strict=True):
        ledger.add(written.ledger)
        shards[portion.split] += written.shards
    settings = {"special_tokens": job.special_tokens, "limit": job.limit}
    for section in (Sampling, Parsing):
        settings |= job.section(section).model_dump(mode="json")
    return Manifest(
        kind="evaluation",
        layout=LAYOUT,
        samples=Samples(job.kind, job.max_seq_length, rule.blank, rule.sop, rule.is_single_token),
        settings=settings | {"shard_size": job.shard_size},
        tokenizer=tokenizer_record(tokenizer, job.tokenizer if is_name(job.tokenizer) else None),
        ledger=ledger,
        rejected=write_rejections(space, rejections),
        splits={split: Split.of(own) for split, own in shards.items()},
        inputs=[file for stage in stages.values() for file in accounting.inputs_of(stage)],
    )


def _summarize(
    summary: SamplesSummary, space: Workspace, stages: Stages, manifest: Manifest
) -> None:
    summary.ledger = manifest.ledger
    for name, split in manifest.splits.items():
        stage, shards = stages[name], len(split.shards)
        summary.splits[name] = SplitSummary(shards, split.rows, split.documents, split.tokens)
        summary.samples += split.rows
        summary.units_tokenized += len(stage.made)
        summary.units_reused += len(stage.segments) - len(stage.made)
    summary.shards_written = sum(space.written.values())
    summary.shards_reused = len(list(manifest.shards)) - summary.shards_written
