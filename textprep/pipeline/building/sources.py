"""What a mix came to, source by source, for the manifest and the summary."""

from textprep.config.jobs import BuildJob
from textprep.config.sections import Parsing
from textprep.dataset.manifest import SourceRecord
from textprep.pipeline.publishing import Written
from textprep.pipeline.reading import ReadingStage
from textprep.selection.mixing import Amount, check_amounts


def source_records(
    job: BuildJob, reading: ReadingStage, amounts: list[Amount], train: list[Written]
) -> tuple[SourceRecord, ...]:
    """Fails if the train split, as it was written, is too far from what was asked for."""
    if not job.sources:
        return ()
    by_group = [written.tokens_by_source for written in train]
    tokens_written = [sum(tokens) for tokens in zip(*by_group, strict=True)]
    check_amounts(job.sources, [amount.wanted for amount in amounts], tokens_written)
    return tuple(
        SourceRecord(
            source.name,
            file_set.work.reading.as_recorded(Parsing)
            | file_set.work.curation.recorded
            | {"weight": source.weight, "epochs": source.epochs},
            documents_read=file_set.records,
            text_bytes=file_set.text_bytes,
            tokens_encoded=file_set.tokens,
            tokens_wanted=amount.wanted,
            tokens_written=tokens,
            epochs=round(amount.epochs, 4),
        )
        for source, file_set, amount, tokens in zip(
            job.sources, reading.file_sets, amounts, tokens_written, strict=True
        )
    )


def mix_warnings(job: BuildJob, amounts: list[Amount]) -> list[str]:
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
    if len(job.sources) > 1 and not job.shuffle:
        warnings.append("Without --shuffle, the sources follow one another.")
    return warnings
