"""FineWeb's own rules: Penedo et al. 2024, "The FineWeb Datasets"."""

import numpy as np

from textprep.arrays import Array
from textprep.jit import kernel
from textprep.steps.quality.characters import (
    SPACE,
    TERMINAL,
    character_traits,
    ends_with,
    length,
    run_end,
)
from textprep.steps.quality.columns import counters, padded, ratio
from textprep.steps.quality.lines import LF, next_byte
from textprep.steps.quality.repeats import Stretches, count_repeats, room_for_lines
from textprep.steps.quality.words import words_of
from textprep.steps.steps import Result, Texts


def measure(texts: Texts, *, short_line_length: int) -> Result:
    text, offsets = padded(texts)
    counts = counters(texts, "lines", "punctuated", "short", "characters", "repeated", "newlines")
    _count(offsets, character_traits(), short_line_length, *room_for_lines(text, offsets), counts)
    measures = {
        "lines": counts["lines"],
        "punctuated_lines": ratio(counts["punctuated"], counts["lines"]),
        "short_lines": ratio(counts["short"], counts["lines"]),
        "line_characters": ratio(counts["repeated"], counts["characters"]),
        "newlines": ratio(counts["newlines"], np.diff(words_of(texts).firsts)),
    }
    return Result(texts, measures)


@kernel
def _count(
    offsets: Array, traits: Array, short: int, lines: Stretches, slots: Array, counts: Array
) -> None:
    """`lines` counts those that are not blank. `characters` is all but the newlines."""
    text = lines.text
    for document in range(len(counts)):
        own, at, end = counts[document], offsets[document], offsets[document + 1]
        while at < end:
            stop = next_byte(text, at, end, LF)
            characters = length(text, at, stop)
            own["characters"] += characters
            own["newlines"] += stop < end
            if run_end(text, at, stop, SPACE, traits) < stop:
                lines.starts[own["lines"]], lines.ends[own["lines"]] = at, stop
                own["lines"] += 1
                own["punctuated"] += ends_with(text, at, stop, TERMINAL, traits)
                own["short"] += characters <= short
            at = stop + 1
        own["repeated"] = count_repeats(lines, own["lines"], slots)[1]
