"""The published quality rules, as data. `curation/quality/` takes the measures that they judge."""

from typing import Literal, NamedTuple


class Rule(NamedTuple):
    """Its name starts with `min_` or `max_`, and a document beyond that limit is dropped."""

    measure: str  # a column of its rule set's measures
    default: float
    description: str  # of the measure, to follow a number
    scale: Literal["share", "ratio", "count"] = "share"  # a ratio may exceed 1


# By rule set and name, in the order in which they judge.
RULES: dict[str, dict[str, Rule]] = {
    "gopher": {
        "min_words": Rule("words", 50, "words", "count"),
        "max_words": Rule("words", 100_000, "words", "count"),
        "min_word_length": Rule("word_length", 3, "characters in a mean word", "count"),
        "max_word_length": Rule("word_length", 10, "characters in a mean word", "count"),
        "max_hashes": Rule("hashes", 0.1, "# signs for each word", "ratio"),
        "max_ellipses": Rule("ellipses", 0.1, "ellipses for each word", "ratio"),
        "max_bullet_lines": Rule("bullet_lines", 0.9, "of the lines start with a bullet"),
        "max_ellipsis_lines": Rule("ellipsis_lines", 0.3, "of the lines end in an ellipsis"),
        "min_alphabetic_words": Rule("alphabetic_words", 0.8, "of the words have a letter"),
        "min_stop_words": Rule("stop_words", 2, "of the eight stop words", "count"),
    },
    "gopher-repetition": {
        "min_characters": Rule("characters", 1, "characters", "count"),
        "max_paragraphs": Rule("paragraphs", 0.3, "of the paragraphs are repeats"),
        "max_paragraph_characters": Rule(
            "paragraph_characters", 0.2, "of the text is in repeated paragraphs"
        ),
        "max_lines": Rule("lines", 0.3, "of the lines are repeats"),
        "max_line_characters": Rule("line_characters", 0.2, "of the text is in repeated lines"),
        **{
            f"max_top_{n}grams": Rule(
                f"top_{n}grams", limit, f"of the text is its commonest {n} words in a row", "ratio"
            )
            for n, limit in {2: 0.2, 3: 0.18, 4: 0.16}.items()
        },
        **{
            f"max_repeated_{n}grams": Rule(
                f"repeated_{n}grams", limit, f"of the text is in repeats of {n} words in a row"
            )
            for n, limit in {5: 0.15, 6: 0.14, 7: 0.13, 8: 0.12, 9: 0.11, 10: 0.1}.items()
        },
    },
    "c4": {
        "max_lorem_ipsum_lines": Rule("lorem_ipsum_lines", 0, "lines with lorem ipsum", "count"),
        "max_brace_lines": Rule("brace_lines", 0, "lines with a curly brace", "count"),
        "min_sentences": Rule("sentences", 5, "sentences", "count"),
    },
    "fineweb": {
        "min_lines": Rule("lines", 1, "lines that are not blank", "count"),
        "min_punctuated_lines": Rule("punctuated_lines", 0.12, "of the lines end a sentence"),
        "max_short_lines": Rule("short_lines", 0.67, "of the lines are short"),
        "max_line_characters": Rule("line_characters", 0.01, "of the text is in repeated lines"),
        "max_newlines": Rule("newlines", 0.3, "newlines for each word", "ratio"),
    },
}

# These decide how a text is edited or measured, so a change reads the text again.
PARAMETERS: dict[str, dict[str, int | bool]] = {
    "c4": {
        "max_word_length": 1000,
        "remove_citations": True,
        "terminal_punctuation": True,
        "min_line_words": 3,
        "remove_javascript": True,
        "remove_policies": True,
    },
    "fineweb": {"short_line_length": 30},
}
