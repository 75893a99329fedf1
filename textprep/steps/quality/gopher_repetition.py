"""Gopher's repetition rules: Rae et al. 2021, "Scaling Language Models", table A1."""

from textprep.arrays import Array
from textprep.jit import inlined, kernel
from textprep.steps.quality.characters import character_traits, item, length, stripped
from textprep.steps.quality.columns import counters, padded, ratio
from textprep.steps.quality.lines import LF, next_byte
from textprep.steps.quality.ngrams import REPEATED, TOP, ngram_characters
from textprep.steps.quality.repeats import Stretches, count_repeats, room_for_lines
from textprep.steps.quality.words import words_of
from textprep.steps.steps import Result, Texts


def measure(texts: Texts) -> Result:
    characters, measures = _of_paragraphs_and_lines(texts)
    in_ngrams = ngram_characters(words_of(texts))
    measures |= {f"top_{n}grams": ratio(in_ngrams[n], characters) for n in TOP}
    measures |= {f"repeated_{n}grams": ratio(in_ngrams[n], characters) for n in REPEATED}
    return Result(texts, {"characters": characters, **measures})


def _of_paragraphs_and_lines(texts: Texts) -> tuple[Array, dict[str, Array]]:
    text, offsets = padded(texts)
    whole = counters(texts, "characters")
    paragraphs = counters(texts, "all", "repeats", "characters")
    lines = counters(texts, "all", "repeats", "characters")
    _count(offsets, character_traits(), *room_for_lines(text, offsets), whole, paragraphs, lines)
    return whole["characters"], {
        "paragraphs": ratio(paragraphs["repeats"], paragraphs["all"]),
        "paragraph_characters": ratio(paragraphs["characters"], whole["characters"]),
        "lines": ratio(lines["repeats"], lines["all"]),
        "line_characters": ratio(lines["characters"], whole["characters"]),
    }


@inlined
def _cut(parts: Stretches, start: int, end: int, least_newlines: int) -> int:
    """Fills `parts` with what lies between runs of so many newlines, and returns their number."""
    count = 0
    parts.starts[0] = at = start
    while at < end:
        at = run_start = next_byte(parts.text, at, end, LF)
        while at < end and item(parts.text, at) == LF:
            at += 1
        if at - run_start >= least_newlines:
            parts.ends[count] = run_start
            count += 1
            parts.starts[count] = at
    parts.ends[count] = end
    return count + 1


@kernel
def _count(
    offsets: Array,
    traits: Array,
    parts: Stretches,
    slots: Array,
    whole: Array,
    paragraphs: Array,
    lines: Array,
) -> None:
    for document in range(len(whole)):
        start, end = offsets[document], offsets[document + 1]
        whole[document]["characters"] = length(parts.text, start, end)

        own = lines[document]
        own["all"] = _cut(parts, start, end, 1)
        own["repeats"], own["characters"] = count_repeats(parts, own["all"], slots)

        own = paragraphs[document]
        start, end = stripped(parts.text, start, end, traits)
        own["all"] = _cut(parts, start, end, 2)
        own["repeats"], own["characters"] = count_repeats(parts, own["all"], slots)
