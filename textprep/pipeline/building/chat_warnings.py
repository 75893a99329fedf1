"""What can be said of a build's conversations once all have been read and judged."""

from collections import Counter
from collections.abc import Iterator, Sequence

from textprep.chat.omissions import (
    EMPTY_ANSWER,
    OMITTED_BESIDE_CALLS,
    OMITTED_REASONING,
    OMITTED_TOOLS,
    TYPED,
)
from textprep.config.jobs import BuildJob
from textprep.dataset.dropped import FilterRecord
from textprep.pipeline.reading import ReadingStage
from textprep.selection.filters import TooLong

MOST_TOO_LONG = 0.01
OMITTED = {
    OMITTED_TOOLS: "tools",
    OMITTED_REASONING: "reasoning",
    OMITTED_BESIDE_CALLS: "text beside the tool calls",
}


def chat_warnings(
    job: BuildJob, reading: ReadingStage, filters: Sequence[FilterRecord]
) -> list[str]:
    counts = sum(
        (Counter(unit.receipt.encoding.chat_counts) for unit in reading.units), Counter[str]()
    )
    return [*_too_long(job, filters), *_typed_tokens(counts), *_omissions(counts), *_empty(counts)]


def _too_long(job: BuildJob, filters: Sequence[FilterRecord]) -> Iterator[str]:
    for record in filters:
        if record.reason != TooLong.reason or not job.of_file_set(record.source or "").chat:
            continue
        if record.dropped > MOST_TOO_LONG * record.reached:
            source = f" of the source {record.source!r}" if record.source else ""
            other_way = "" if job.overflow == "truncate" else ", or pass --overflow truncate"
            yield (
                f"{record.dropped:,} of the {record.reached:,} conversations{source} "
                f"({record.dropped / record.reached:.1%}) do not fit in a row of {job.seq_len:,} "
                f"tokens, and were dropped. Raise --seq-len{other_way}."
            )


def _typed_tokens(counts: Counter[str]) -> Iterator[str]:
    typed = Counter({name: count for name, count in counts.items() if name.startswith(TYPED)})
    if typed:
        commonest = min(typed, key=lambda name: (-typed[name], name)).removeprefix(TYPED)
        yield (
            f"{typed.total():,} conversation(s) spell out a special token, such as {commonest!r}, "
            "which stays ordinary text. If it is meant as the token, pass --special-tokens parse."
        )


def _empty(counts: Counter[str]) -> Iterator[str]:
    if counts[EMPTY_ANSWER]:
        yield (
            f"{counts[EMPTY_ANSWER]:,} conversation(s) have an empty answer, which teaches the "
            "model to say nothing. Fill them in, or drop them with --where or --apply."
        )


def _omissions(counts: Counter[str]) -> Iterator[str]:
    for name, what in OMITTED.items():
        if counts[name]:
            yield (
                f"The chat template omits the {what} of {counts[name]:,} conversation(s). If the "
                "model should see that, give a --chat-template that writes it."
            )
