"""`textprep eval-samples`, from top to bottom: read items, lay them out and write them."""

from msgspec.structs import replace

from textprep.config.evaluation import EvalSamplesJob, Sampling
from textprep.config.sections import Parsing, Tokenizing
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input, Layout, Manifest, Samples, Shard
from textprep.engine.workspace import Workspace
from textprep.errors import NothingToWrite
from textprep.evaluation.items import reading_of
from textprep.evaluation.rule import sample_rule
from textprep.pipeline.accounting import Account
from textprep.pipeline.dataset_recipe import Contents, DatasetRecipe
from textprep.pipeline.plan import list_corpus
from textprep.pipeline.reading import FileSet, ReadingStage
from textprep.pipeline.samples.reading import ReadItems, survey
from textprep.pipeline.samples.writing import ItemBlock, SampleWork, write_samples
from textprep.pipeline.summary import SamplesSummary
from textprep.pipeline.tokenizer_choice import tokenizer_for
from textprep.pipeline.unknown_tokens import report_unknown_tokens

LAYOUT = Layout("parquet", "int32", seq_len=None, bos_id=None, eos_id=None, pad_id=None)


class EvalSamples(DatasetRecipe):
    job: EvalSamplesJob
    summary: SamplesSummary

    def __init__(self, job: EvalSamplesJob) -> None:
        self.job = job
        self.listing = list_corpus(job)
        self.tokenizer = tokenizer_for(job)
        self.rule = sample_rule(job, self.tokenizer.token_id)
        self.summary = SamplesSummary.of(job, self.listing)
        self.summary.kind = job.kind

    def outline(self) -> Manifest:
        settings = self.job.as_recorded(Sampling, Parsing) | {"shard_size": self.job.shard_size}
        return self.outline_with(LAYOUT, settings)

    def open_output(self, space: Workspace) -> list[Input]:
        space.warnings += self.tokenizer.warnings
        return super().open_output(space)

    def file_sets(self, space: Workspace) -> list[FileSet]:
        settings = reading_of(self.job, self.listing.files)
        work = ReadItems(space, settings, self.tokenizer, self.job.section(Tokenizing), self.rule)
        return [FileSet(split, files, work) for split, files in self.listing.splits.items()]

    def read(self, space: Workspace, reading: ReadingStage) -> None:
        reading.run()
        if self.job.kind == "multiple-choice":
            self._settle_choices(space, reading)
        report_unknown_tokens(reading, self.summary)

    def _settle_choices(self, space: Workspace, reading: ReadingStage) -> None:
        found = reading.repairing(lambda: survey(reading))
        self.rule = replace(self.rule, is_single_token=found.is_single_token)
        if not found.is_sure:  # only now is it known which records are bad
            reading.file_sets = self.file_sets(space)
            reading.run()

    def write_shards(self, space: Workspace, reading: ReadingStage, account: Account) -> Contents:
        job, rule = self.job, self.rule
        work = SampleWork(space.output, space.cache, rule, job.shard_size, bool(job.id_field))
        blocks = {block.key(work): block for block in _item_blocks(reading)}
        if not (reading.tokens if job.kind == "language-model" else blocks):
            raise NothingToWrite(
                f"The input holds nothing that makes a {job.kind} sample. Check it."
            )

        written = self.publisher.publish(
            write_samples, work, list(blocks), list(blocks.values()), lambda one: one.block.bytes
        )

        ledger, shards = Ledger(), {split: list[Shard]() for split in self.listing.splits}
        for key, block in blocks.items():
            ledger.add(written[key].ledger)
            shards[block.split] += written[key].shards
        samples = Samples(job.kind, job.max_seq_length, rule.blank, rule.sop, rule.is_single_token)
        return Contents(ledger, shards, samples=samples)

    def commit(self, space: Workspace, reading: ReadingStage, made: Manifest) -> None:
        super().commit(space, reading, made)
        self.summary.samples = sum(split.rows for split in made.splits.values())
        self.summary.is_single_token = self.rule.is_single_token


def _item_blocks(reading: ReadingStage) -> list[ItemBlock]:
    return [
        ItemBlock(file_set.name, (unit.name, number), block, unit.file_names, lines_before)
        for file_set in reading.file_sets
        for unit, receipt, lines_before, *_ in file_set.placed_units()
        for number, block in enumerate(receipt.blocks)
    ]
