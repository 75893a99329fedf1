"""What a build says of its mix: in the manifest, in the summary and in warnings."""

import posixpath
from collections.abc import Sequence

from msgspec import UNSET
from msgspec.structs import replace

from textprep.config.jobs import MOST_EPOCHS, BuildJob
from textprep.dataset.manifest import SourceRecord
from textprep.dataset.phases import SourceInRun
from textprep.errors import UsageError, some_of
from textprep.outputs.output import Selection, WrittenCorpus
from textprep.passes.sources import Corpus
from textprep.selection.mixing import check_amounts, name_in_words

# A file of these kinds has at most about a token for each byte. Some normalizers give a few.
PLAIN_SUFFIXES, MOST_TOKENS_PER_BYTE = (".jsonl", ".json", ".txt", ".csv", ".tsv", ".md"), 4
NOTABLE_EPOCHS = 10


def check_budget(corpus: Corpus[BuildJob]) -> None:
    """Before any work, as far as the files' sizes can show that it cannot be met."""
    job = corpus.job
    if job.limit or corpus.listing.unwritten:
        return
    wanted = [0.0] * len(corpus.sources)
    for part in map(job.of_phase, range(len(job.phases))) if job.phases else [job]:
        weights = [source.weight or 0 for source in part.mix]
        if part.token_budget and (job.phases or all(weights)):
            for number, weight in enumerate(weights):
                wanted[number] += part.token_budget * weight / sum(weights)
    mix = job.of_phase(0).mix if job.phases else job.mix
    for settings, source, tokens in zip(mix, corpus.sources, wanted, strict=False):
        files, epochs = source.files.get("train", []), settings.max_epochs or MOST_EPOCHS
        size = sum(file.size for file in files)
        may_grow = source.job.reads_messages or isinstance(settings.epochs, str)
        may_grow = may_grow or any(step.key == "apply" for step in source.steps)
        is_plain = all(posixpath.splitext(file.name)[1] in PLAIN_SUFFIXES for file in files)
        if size and is_plain and not may_grow and tokens > MOST_TOKENS_PER_BYTE * size * epochs:
            raise UsageError(
                f"{name_in_words(settings)} has {size:,} bytes, too few for {tokens:,.0f} tokens "
                f"in {epochs:g} epochs. Check its inputs, or ask for less of it."
            )


def count_written(selected: Selection, written: WrittenCorpus) -> list[int]:
    """Each source's tokens in train. Fails if they are too far from what was asked for."""
    mix, amounts = selected.run.corpus.job.mix, selected.amounts
    tokens = [sum(group.tokens_by_source[n] for group in written.train) for n in range(len(mix))]
    if mix and selected.extent.is_whole:
        unplanned = [group.unplanned_by_source or [0] * len(mix) for group in written.train]
        planned = [
            count - sum(of_group[n] for of_group in unplanned) for n, count in enumerate(tokens)
        ]
        check_amounts(mix, [amount.wanted for amount in amounts], planned)
    return tokens


def describe_sources(
    outlines: list[SourceRecord], selected: Selection, tokens_written: list[int]
) -> list[SourceRecord]:
    is_phase = bool(selected.run.corpus.job.phases)
    return [
        replace(
            outline,
            documents_read=file_set.records,
            text_bytes=file_set.text_bytes,
            tokens_encoded=file_set.tokens,
            tokens_wanted=amount.wanted,
            tokens_written=tokens,
            # Those of phases add up to the whole run's.
            epochs=round(tokens / (amount.total or 1) if is_phase else amount.epochs, 4),
            balance=amount.balance or UNSET,
        )
        for outline, file_set, amount, tokens in zip(
            outlines, selected.run.file_sets, selected.amounts, tokens_written, strict=False
        )
    ]


def add_up_phases(
    selections: Sequence[Selection], tokens_written: Sequence[list[int]]
) -> list[SourceInRun]:
    found = []
    for number, source in enumerate(selections[0].run.corpus.sources):
        total = max(selected.amounts[number].total for selected in selections)
        written = sum(of_phase[number] for of_phase in tokens_written)
        found.append(SourceInRun(source.name, total, written, round(written / (total or 1), 4)))
    return found


def mix_warnings(selected: Selection) -> list[str]:
    job, amounts, warnings = selected.run.corpus.job, selected.amounts, []
    for source, amount in zip(job.mix, amounts, strict=True):
        if not job.phases and source.weight and amount.epochs > 1:
            warnings.append(f"The source {source.name!r} is read {amount.epochs:.2f} times.")
        elif job.phases and amount.wanted > amount.unused:
            warnings.append(
                f"{name_in_words(source)} has {amount.unused:,} unused tokens for the phase "
                f"{job.phases[-1].name!r}, which takes {amount.wanted:,}. The rest are repeats."
            )
        elif job.phases and amount.used_up:
            warnings.append(
                f"The balance of the source {source.name!r} repeats documents in the phase "
                f"{job.phases[-1].name!r}, since it has used up {some_of(amount.used_up)}."
            )
        most = max(amount.balance, key=lambda part: part.epochs, default=None)
        if most and most.epochs > NOTABLE_EPOCHS and not source.max_epochs:
            warnings.append(
                f"The balance of the source {source.name!r} reads {most.value!r} {most.epochs:.0f} "
                "times. Give it max_epochs to limit that."
            )
    warnings += [
        f"The source {source.name!r} has a --separator, so its --text-mode has no effect. "
        "Set each of the two only in the sources that need it."
        for source in job.sources
        if "separator" in job.of_source(source).without_effect()
    ]
    wanted = sum(amount.wanted for amount in amounts)
    if selected.extent.is_trial and job.token_budget and wanted < job.token_budget - len(amounts):
        mix = f"the phase {job.phases[-1].name!r}" if job.phases else "the mix"
        warnings.append(
            f"With --limit, {mix} is scaled down from {job.token_budget:,} tokens to "
            f"{wanted:,}, so that its weights repeat nothing."
        )
    if len(job.sources) > 1 and not (job.shuffle or job.has_groups):
        warnings.append("Without --shuffle, the sources follow one another.")
    return warnings
