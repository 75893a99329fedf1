"""The quality rules' references: datatrove's filters with our words, and each measure in Python."""

import math
import re
import unicodedata

from datatrove.data import Document
from datatrove.pipeline import filters
from datatrove.pipeline.filters import gopher_repetition_filter as repetition
from datatrove.utils.text import PUNCTUATION_SET, TERMINAL_PUNCTUATION
from datatrove.utils.word_tokenizers import WordTokenizer


class _Shapes(dict):
    """For `str.translate`: "a" for a letter, "0" for the rest of a word, "!" for a terminal."""

    def __missing__(self, code):
        character = chr(code)
        if character.isalpha():
            self[code] = "a"
        elif character == "_" or unicodedata.category(character)[0] in "MN":
            self[code] = "0"
        elif character in TERMINAL_PUNCTUATION and character != ".":
            self[code] = "!"
        else:
            self[code] = character
        return self[code]


STOP_WORDS = {"the", "be", "to", "of", "and", "that", "have", "with"}
SHAPES = _Shapes()
WORD = re.compile(r"['’]a+|[a0]+(?:[.,:/][a0]+)*|\.+|-+|\S")
FULL_STOP = r"(?<![.a0])\.(?!\.)|(?<!\.)\.(?![.a0])"
BETWEEN_SENTENCES = re.compile(rf"(?:!|{FULL_STOP})[^a0]*+(?=[a0])")


def plain_words(text):
    return [text[word.start() : word.end()] for word in WORD.finditer(text.translate(SHAPES))]


def tidied(text):
    """Here we part from datatrove, to which a line's end may be CR or a space."""
    return "\n".join(line.rstrip() for line in re.split(r"\r*\n|\r", text))


class OurSplitter(WordTokenizer):
    def word_tokenize(self, text):
        return plain_words(text)

    def span_tokenize(self, text):
        cuts = [gap.end() for gap in BETWEEN_SENTENCES.finditer(text.translate(SHAPES))]
        return list(zip([0, *cuts], [*cuts, len(text)], strict=True))

    def sent_tokenize(self, text):
        return [text[start:end] for start, end in self.span_tokenize(text)]


SPLITTER = OurSplitter()
FILTERS = {
    "gopher": filters.GopherQualityFilter,
    "gopher-repetition": filters.GopherRepetitionFilter,
    "c4": filters.C4QualityFilter,
    "fineweb": filters.FineWebQualityFilter,
}
# datatrove's reasons, and the names of our thresholds.
REASONS = {
    "gopher": {
        "gopher_short_doc": "min_words",
        "gopher_long_doc": "max_words",
        "gopher_below_avg_threshold": "min_word_length",
        "gopher_above_avg_threshold": "max_word_length",
        "gopher_too_many_hashes": "max_hashes",
        "gopher_too_many_ellipsis": "max_ellipses",
        "gopher_too_many_bullets": "max_bullet_lines",
        "gopher_too_many_end_ellipsis": "max_ellipsis_lines",
        "gopher_below_alpha_threshold": "min_alphabetic_words",
        "gopher_enough_stop_words": "min_stop_words",
    },
    "gopher-repetition": {
        "empty": "min_characters",
        "dup_para_frac": "max_paragraphs",
        "dup_para_char_frac": "max_paragraph_characters",
        "dup_line_frac": "max_lines",
        "dup_line_char_frac": "max_line_characters",
        **{f"top_{n}_gram": f"max_top_{n}grams" for n in range(2, 5)},
        **{f"duplicated_{n}_n_grams": f"max_repeated_{n}grams" for n in range(5, 11)},
    },
    "c4": {
        "lorem_ipsum": "max_lorem_ipsum_lines",
        "curly_bracket": "max_brace_lines",
        "too_few_sentences": "min_sentences",
    },
    "fineweb": {
        "empty": "min_lines",
        "line_punct_ratio": "min_punctuated_lines",
        "short_line_ratio": "max_short_lines",
        "char_dup_ratio": "max_line_characters",
        "list_ratio": "max_newlines",
    },
}


def datatrove_filter(rule_set, **options):
    """A function from a text to the reason for its drop, or None, and the text as it is left."""
    theirs = FILTERS[rule_set](language=SPLITTER, **options)

    def judge(text):
        document = Document(tidied(text), id="")
        verdict = theirs.filter(document)
        reason = None if verdict is True else f"{rule_set}.{REASONS[rule_set][verdict[1]]}"
        return reason, document.text if rule_set == "c4" else text

    return judge


def _ratio(part, whole):
    return part / whole if whole else math.nan


def _gopher(text):
    words = plain_words(text)
    real = [word for word in words if not set(word) <= PUNCTUATION_SET]
    lines = [line.strip() for line in text.splitlines()]
    return {
        "words": len(real),
        "word_length": _ratio(sum(map(len, real)), len(real)),
        "hashes": _ratio(text.count("#"), len(words)),
        "ellipses": _ratio(text.count("...") + text.count("…"), len(words)),
        "bullet_lines": _ratio(sum(line.startswith(("•", "-")) for line in lines), len(lines)),
        "ellipsis_lines": _ratio(sum(line.endswith(("...", "…")) for line in lines), len(lines)),
        "alphabetic_words": _ratio(sum(any(map(str.isalpha, word)) for word in words), len(words)),
        "stop_words": len(STOP_WORDS & set(words)),
        "stop_word_share": _ratio(sum(word in STOP_WORDS for word in words), len(real)),
    }


def _gopher_repetition(text):
    measures, words = {"characters": len(text)}, plain_words(text)
    paragraphs, lines = re.split("\n{2,}", text.strip()), re.split("\n+", text)
    for name, parts in (("paragraph", paragraphs), ("line", lines)):
        repeats, characters = repetition.find_duplicates(parts)
        measures[f"{name}s"] = repeats / len(parts)
        measures[f"{name}_characters"] = _ratio(characters, len(text))
    for n in range(2, 5):
        ngrams = repetition.get_n_grams(words, n)
        characters = repetition.find_top_duplicate(ngrams) if ngrams else 0
        measures[f"top_{n}grams"] = _ratio(characters, len(text))
    for n in range(5, 11):
        measures[f"repeated_{n}grams"] = _ratio(repetition.find_all_duplicate(words, n), len(text))
    return measures


def _fineweb(text):
    lines = [line for line in text.split("\n") if line.strip()]
    punctuated = sum(line[-1] in TERMINAL_PUNCTUATION for line in lines)
    repeated = repetition.find_duplicates(lines)[1]
    return {
        "lines": len(lines),
        "punctuated_lines": _ratio(punctuated, len(lines)),
        "short_lines": _ratio(sum(len(line) <= 30 for line in lines), len(lines)),
        "line_characters": _ratio(repeated, len(text.replace("\n", ""))),
        "newlines": _ratio(text.count("\n"), len(plain_words(text))),
    }


# A verdict shows only the first rule that fails, so every measure is compared as well.
PLAIN_MEASURES = {"gopher": _gopher, "gopher-repetition": _gopher_repetition, "fineweb": _fineweb}
