"""From segments to shards, and the manifest that describes them."""

from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from textprep.config.jobs import BuildJob
from textprep.config.sections import Packing, Parsing, Selecting, Sharding
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Manifest, Shard, SourceRecord, Split
from textprep.errors import NothingToWrite
from textprep.hashing import key_of
from textprep.pipeline import accounting
from textprep.pipeline.building.arrange import arrange
from textprep.pipeline.building.inputs import Feed
from textprep.pipeline.building.members import Member, members_of
from textprep.pipeline.building.mixing import check_amounts
from textprep.pipeline.building.shard_rule import ShardRule
from textprep.pipeline.building.writing import WriteWork, write_group
from textprep.pipeline.commit import tokenizer_record, write_rejections
from textprep.pipeline.publishing import Written, publish, reusable
from textprep.pipeline.workspace import Workspace
from textprep.tokenization.base import Tokenizer
from textprep.tokenization.loading import is_name


class Plan(Struct):
    """The outcome of arranging. Remembered, it spares an unchanged corpus the exchanges."""

    splits: list[str]  # of each group
    keys: list[str]
    ledger: Ledger
    amounts: list[tuple[int, int]]


def write_dataset(
    job: BuildJob, space: Workspace, feeds: list[Feed], rule: ShardRule, tokenizer: Tokenizer
) -> Manifest:
    rejections = [line for feed in feeds for line in accounting.rejection_lines(feed.stage)]
    ledger, members = Ledger(), {feed.split: list[Member]() for feed in feeds}
    for source, (split, stage) in enumerate(feeds):
        ledger.add(accounting.reading_ledger(stage))
        members[split] += members_of(stage, source, divisible=split == "train")
    ledger.tokens.encoded = sum(member.block.tokens for own in members.values() for member in own)
    rows = sum(s.tally.records for split, stage in feeds if split == "train" for _, s in stage)
    plan, receipts = _write_shards(job, space, members, rows, rule)
    ledger.add(plan.ledger)
    shards = {split: list[Shard]() for split in [*members, *["validation"] * job.draws_validation]}
    for split, written in zip(plan.splits, receipts, strict=True):
        ledger.add(written.ledger)
        shards[split] += written.shards
    if not ledger.documents.written:
        dropped = ", ".join(f"{n:,} {why}" for why, n in ledger.documents.dropped.items())
        raise NothingToWrite(
            f"No document is left to write ({dropped or 'the input holds none'}). "
            "Check the input, --text-field and the length settings."
        )
    space.warnings += [f"The {split} split is empty." for split, own in shards.items() if not own]
    return Manifest(
        layout=rule.layout,
        settings=_recorded_settings(job, rule),
        tokenizer=tokenizer_record(tokenizer, job.tokenizer if is_name(job.tokenizer) else None),
        ledger=ledger,
        sources=_sources(job, space, feeds, plan, receipts),
        rejected=write_rejections(space, rejections),
        splits={split: Split.of(own) for split, own in shards.items()},
        inputs=[file for feed in feeds for file in accounting.inputs_of(feed.stage)],
    )


def _write_shards(
    job: BuildJob, space: Workspace, members: dict[str, list[Member]], rows: int, rule: ShardRule
) -> tuple[Plan, list[Written]]:
    described = [
        (split, member.identity, member.origin) for split in members for member in members[split]
    ]
    mix = [(source.weight, source.epochs) for source in job.sources]
    plan_key = key_of(rule.key, job.section(Selecting).model_dump(), mix, rows, described)
    if not job.recheck and (plan := space.memo.get(plan_key, Plan)):
        if len(found := reusable(space, plan.keys)) == len(plan.keys):
            return plan, list(found.values())
    groups, selection, ledger, amounts = arrange(job, space, members, rows, rule)
    work = WriteWork(space.output, space.cache, replace(rule, selection=selection))
    rule_key = work.rule.key
    keys = [key_of(rule_key, g.split, g.name, [m.identity for m in g.members]) for g in groups]
    receipts = publish(space, write_group, work, groups, keys, [group.size for group in groups])
    space.memo.put(plan_key, plan := Plan([group.split for group in groups], keys, ledger, amounts))
    return plan, receipts


def _sources(
    job: BuildJob, space: Workspace, feeds: list[Feed], plan: Plan, receipts: list[Written]
) -> list[SourceRecord]:
    if not job.sources:
        return []
    train = [own for split, own in zip(plan.splits, receipts, strict=True) if split == "train"]
    got = [sum(own.tokens_by_source.get(source.name, 0) for own in train) for source in job.sources]
    check_amounts(job.sources, [wanted for _, wanted in plan.amounts], got)
    records = []
    for source, (_, stage), (has, wanted), tokens in zip(
        job.sources, feeds, plan.amounts, got, strict=True
    ):
        settings = stage.work.reading.section(Parsing).model_dump(mode="json")
        records.append(
            SourceRecord(
                source.name,
                settings | {"weight": source.weight, "epochs": source.epochs},
                documents_read=sum(segment.tally.records for _, segment in stage),
                text_bytes=sum(segment.tally.text_bytes for _, segment in stage),
                tokens_encoded=sum(b.tokens for _, segment in stage for b in segment.blocks),
                tokens_wanted=wanted,
                tokens_written=tokens,
                epochs=round(wanted / has, 4),
            )
        )
        if source.weight and wanted > has:
            space.warnings.append(f"The source {source.name!r} is read {wanted / has:.2f} times.")
    if len(records) > 1 and not job.shuffle:
        space.warnings.append("Without --shuffle, the sources follow one another.")
    return records


def _recorded_settings(job: BuildJob, rule: ShardRule) -> dict[str, Any]:
    settings = {"special_tokens": job.special_tokens, "limit": job.limit}
    for section in (Parsing, Selecting, Packing, Sharding):
        settings |= job.section(section).model_dump(mode="json")
    packing = rule.packing
    return settings | {
        "seq_len": packing.seq_len,
        "overflow": packing.overflow,
        "delimiter": packing.delimiter,
    }
