"""What can be said of a build's conversations once all have been read."""

from collections import Counter

from textprep.chat.counts import EMPTY_ANSWER, LOST_REASONING, TYPED
from textprep.pipeline.reading import ReadingStage
from textprep.pipeline.summary import BuildSummary


def report_chats(reading: ReadingStage, summary: BuildSummary, warnings: list[str]) -> None:
    counts = sum(
        (Counter(unit.receipt.encoding.chat_counts) for unit in reading.units), Counter[str]()
    )
    summary.answers_that_lost_reasoning = counts[LOST_REASONING]
    if typed := Counter({name: count for name, count in counts.items() if name.startswith(TYPED)}):
        commonest = min(typed, key=lambda name: (-typed[name], name)).removeprefix(TYPED)
        warnings.append(
            f"{typed.total():,} conversation(s) spell out a special token, such as {commonest!r}, "
            "which stays ordinary text. If it is meant as the token, pass --special-tokens parse."
        )
    if counts[EMPTY_ANSWER]:
        warnings.append(
            f"{counts[EMPTY_ANSWER]:,} conversation(s) have an empty answer, which teaches the "
            "model to say nothing. Fill them in, or drop them with --where or --apply."
        )
