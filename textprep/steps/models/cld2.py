"""The default language detector: CLD2, whose tables come with the `pycld2` package.

A language's score is the share of the text's letters, in bytes, that CLD2 finds to be in it. But
CLD2 gives up on many short Chinese texts, and in bytes one Latin name outweighs three Chinese
words. So here each Chinese, Japanese or Korean (CJK) character counts as a word.
"""

import re

import regex

from textprep.steps.models import (
    Scores,
    average_scores,
    import_library,
    library_release,
    split_long_text,
)

FLAG = "--language"
# CLD2 has two withdrawn codes, and tells Chinese's two scripts apart, which fastText does not.
ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh"}
UNKNOWN = "un"
# It refuses a text with one of these: most control characters, and Unicode's noncharacters.
PLANE_ENDS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
REFUSED = re.compile(f"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef{PLANE_ENDS}]")

CJK = ("zh", "ja", "ko")
HAN, KANA, HANGUL = r"\p{Han}", r"\p{Hiragana}\p{Katakana}ー", r"\p{Hangul}"
RUNS = {script: regex.compile(f"[{script}]+") for script in (HAN, KANA, HANGUL)}
OTHER_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{HAN}{KANA}{HANGUL}]]+")
OF_A_SENTENCE = regex.compile("[，。？！]")
LATIN = regex.compile(r"\p{Latin}")
NOT_CJK_STARTS = bytes(set(range(256)) - set(range(0xE3, 0xEE)))  # of a character in UTF-8
# "a" for an ASCII letter, " " for other ASCII, and "+" for the start of any other character.
KINDS_OF_BYTES = bytes(b" a"[chr(byte).isalpha()] for byte in range(128)) + b"." * 64 + b"+" * 64
SHORT_BYTES, SETTLED_PERCENT = 200, 90  # counting is slower than CLD2, and not needed above both
LEAST_CJK = 0.02  # characters for each byte. With fewer, they cannot be most of the words
LEAST_PHONETIC = 0.15  # the share of kana or Hangul that makes CJK text Japanese or Korean
LONGEST_KANJI_RUN = 12  # Japanese goes without kana only in names and headings
LEAST_WORDS = 3  # for a guess


class Cld2:
    shown = "CLD2, the default detector,"
    library = "pycld2"
    bytes_per_second = 20e6

    def __init__(self) -> None:
        self.identity = self.recorded = f"{self.library} {library_release(self.library, FLAG)}"

    @property
    def languages(self) -> dict[str, str]:
        """Each code with its English name."""
        pycld2 = import_library(self.library, FLAG)
        names: dict[str, str] = {}
        for name, code in sorted(pycld2.LANGUAGES):
            if name in pycld2.DETECTED_LANGUAGES:
                plain = name.removeprefix("X_").replace("_", " ").title()
                names.setdefault(ISO_CODES.get(code, code), plain)
        return names

    def load(self) -> "LoadedCld2":
        return LoadedCld2()


class LoadedCld2:
    def __init__(self) -> None:
        self.pycld2 = import_library(Cld2.library, FLAG)

    def scores(self, text: bytes, least: float) -> Scores:
        """The languages that score at least `least`. A text that is too short to tell has none."""
        percents = average_scores(map(self._percents, split_long_text(text)))
        return {code: percent / 100 for code, percent in percents.items() if percent / 100 >= least}

    def _percents(self, part: bytes) -> tuple[Scores, int]:
        """With the number of bytes of which they are percents."""
        percents, letter_bytes = self._detect(part, guess=False)
        if _is_settled(part, percents) or _is_mostly_ascii_words(part):
            return percents, letter_bytes
        # Elsewhere its guesses are wild: "ok" is 75% Dutch, and much Spanish is English.
        if not percents and _is_phrase_in_another_alphabet(part.decode()):
            percents, letter_bytes = self._detect(part, guess=True)
        return _recount_cjk(part, percents), letter_bytes

    def _detect(self, part: bytes, guess: bool) -> tuple[Scores, int]:
        detect = self.pycld2.detect
        try:
            _, letter_bytes, found = detect(part, isPlainText=True, bestEffort=guess)
        except self.pycld2.error:
            accepted = REFUSED.sub(" ", part.decode()).encode()
            _, letter_bytes, found = detect(accepted, isPlainText=True, bestEffort=guess)
        percents: Scores = {}
        for _, cld2_code, percent, _ in found:
            if cld2_code != UNKNOWN:
                code = ISO_CODES.get(cld2_code, cld2_code)
                percents[code] = percents.get(code, 0) + percent
        return percents, letter_bytes


def _is_settled(text: bytes, percents: Scores) -> bool:
    return len(text) > SHORT_BYTES and max(percents.values(), default=0) >= SETTLED_PERCENT


def _is_mostly_ascii_words(text: bytes) -> bool:
    """A quick sign that counting would change nothing: they outnumber all other characters."""
    kinds = text.translate(KINDS_OF_BYTES)
    return kinds.count(b"+") <= kinds.count(b" a")


def _is_phrase_in_another_alphabet(text: str) -> bool:
    words = OTHER_WORD.findall(text)
    others = sum(not LATIN.match(word) for word in words)
    return others >= LEAST_WORDS and 2 * others > len(words)


def _recount_cjk(text: bytes, percents: Scores) -> Scores:
    """CLD2's percents, made anew if most of the words are CJK."""
    is_rare = len(text.translate(None, NOT_CJK_STARTS)) < LEAST_CJK * len(text)
    if is_rare or _is_settled(text, percents):
        return percents
    decoded = text.decode()
    han, kana, hangul = ("".join(runs.findall(decoded)) for runs in RUNS.values())
    characters, words = len(han) + len(kana) + len(hangul), len(OTHER_WORD.findall(decoded))
    if characters <= words:
        return percents
    of_cjk = {code: percent for code, percent in percents.items() if code in CJK}
    others = {code: percent for code, percent in percents.items() if code not in CJK}
    if not kana and not hangul:
        is_heading = len(han) <= LONGEST_KANJI_RUN and not OF_A_SENTENCE.search(decoded)
        of_cjk = {"ja" if _is_kanji(han, is_heading and "ja" in of_cjk) else "zh": 1}
    elif not of_cjk:
        code, phonetic = ("ja", kana) if len(kana) >= len(hangul) else ("ko", hangul)
        of_cjk = {code if len(phonetic) >= LEAST_PHONETIC * characters else "zh": 1}
    share = round(100 * characters / (characters + words))
    return _scale(others, min(100 - share, sum(others.values()))) | _scale(of_cjk, share)


def _is_kanji(han: str, seems_japanese: bool) -> bool:
    """Each country's character set lacks the forms that only the others write."""
    may_be_chinese = _fits(han, "gb2312") or _fits(han, "cp950")
    return _fits(han, "cp932") and (seems_japanese or not may_be_chinese)


def _fits(text: str, encoding: str) -> bool:
    return b"?" not in text.encode(encoding, "replace")


def _scale(percents: Scores, total: float) -> Scores:
    whole = sum(percents.values()) or 1
    return {code: total * percent / whole for code, percent in percents.items()}
