"""What a mix came to, source by source, for the manifest and the summary."""

from msgspec.structs import replace

from textprep.config.jobs import BuildJob
from textprep.dataset.manifest import SourceRecord
from textprep.pipeline.arranging import Arranged
from textprep.pipeline.reading import ReadingStage
from textprep.selection.mixing import check_amounts


def source_records(
    job: BuildJob, outlines: list[SourceRecord], reading: ReadingStage, arranged: Arranged
) -> list[SourceRecord]:
    """Fails if the train split, as it was written, is too far from what was asked for."""
    if not job.sources:
        return []
    numbers = range(len(job.sources))
    tokens_written = [sum(own.tokens_by_source[n] for own in arranged.train) for n in numbers]
    if job.has_chat:
        trained = [sum(own.trained_by_source[n] for own in arranged.train) for n in numbers]
        outlines = [replace(outlines[n], tokens_trained=trained[n]) for n in numbers]
    if arranged.extent.is_whole:
        check_amounts(job.sources, [amount.wanted for amount in arranged.amounts], tokens_written)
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
            outlines, reading.file_sets, arranged.amounts, tokens_written, strict=True
        )
    ]


def mix_warnings(job: BuildJob, arranged: Arranged) -> list[str]:
    amounts = arranged.amounts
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
    if arranged.extent.is_trial and job.token_budget and wanted < job.token_budget - len(amounts):
        warnings.append(
            f"With --limit, the mix is scaled down from {job.token_budget:,} tokens to "
            f"{wanted:,}, so that its weights repeat nothing."
        )
    if len(job.sources) > 1 and not job.shuffle:
        warnings.append("Without --shuffle, the sources follow one another.")
    return warnings
