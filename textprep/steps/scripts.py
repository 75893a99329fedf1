"""What a text's script says of its language, where CLD2 says too little.

CLD2 gives up on many short Chinese texts. It also counts bytes, so that one Latin name outweighs
three Chinese words. Here each Chinese, Japanese or Korean (CJK) character counts as a word.
"""

import regex

from textprep.steps.long_texts import Scores

CJK = ("zh", "ja", "ko")
HAN, KANA, HANGUL = r"\p{Han}", r"\p{Hiragana}\p{Katakana}ー", r"\p{Hangul}"
RUNS = {script: regex.compile(f"[{script}]+") for script in (HAN, KANA, HANGUL)}
OTHER_WORD = regex.compile(rf"(?V1)[[\p{{L}}\p{{M}}]--[{HAN}{KANA}{HANGUL}]]+")
OF_A_SENTENCE = regex.compile("[，。？！]")
LATIN = regex.compile(r"\p{Latin}")
NOT_CJK_STARTS = bytes(set(range(256)) - set(range(0xE3, 0xEE)))  # of a character in UTF-8
SHORT_BYTES, SETTLED_PERCENT = 200, 90  # counting is slower than CLD2, and not needed above both
LEAST_CJK = 0.02  # characters for each byte. With fewer, they cannot be most of the words
LEAST_PHONETIC = 0.15  # the share of kana or Hangul that makes CJK text Japanese or Korean
LONGEST_KANJI_RUN = 12  # Japanese goes without kana only in names and headings
LEAST_WORDS = 3  # for a guess


def is_phrase_in_another_alphabet(text: str) -> bool:
    words = OTHER_WORD.findall(text)
    others = sum(not LATIN.match(word) for word in words)
    return others >= LEAST_WORDS and 2 * others > len(words)


def with_cjk_recounted(text: bytes, percents: Scores) -> Scores:
    """CLD2's percents, made anew if most of the words are CJK."""
    is_settled = len(text) > SHORT_BYTES and max(percents.values(), default=0) >= SETTLED_PERCENT
    if is_settled or len(text.translate(None, NOT_CJK_STARTS)) < LEAST_CJK * len(text):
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
    return _scaled(others, min(100 - share, sum(others.values()))) | _scaled(of_cjk, share)


def _is_kanji(han: str, seems_japanese: bool) -> bool:
    """Each country's character set lacks the forms that only the others write."""
    may_be_chinese = _fits(han, "gb2312") or _fits(han, "cp950")
    return _fits(han, "cp932") and (seems_japanese or not may_be_chinese)


def _fits(text: str, encoding: str) -> bool:
    return b"?" not in text.encode(encoding, "replace")


def _scaled(percents: Scores, total: float) -> Scores:
    whole = sum(percents.values()) or 1
    return {code: total * percent / whole for code, percent in percents.items()}
