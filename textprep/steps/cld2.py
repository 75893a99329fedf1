"""The default language detector: CLD2, whose tables come with the `pycld2` package.

A language's score is the share of the text's letters, in bytes, that CLD2 finds to be in it.
Chinese, Japanese and Korean are counted by `scripts.py`.
"""

import re

from textprep.steps.extra import imported, release_of
from textprep.steps.long_texts import Scores, averaged, parts_of
from textprep.steps.scripts import is_phrase_in_another_alphabet, with_cjk_recounted

FLAG = "--language"
# CLD2 has two withdrawn codes, and tells Chinese's two scripts apart, which fastText does not.
ISO_CODES = {"iw": "he", "jw": "jv", "zh-Hant": "zh"}
UNKNOWN = "un"
# It refuses a text with one of these: most control characters, and Unicode's noncharacters.
PLANE_ENDS = "".join(chr(plane << 16 | end) for plane in range(17) for end in (0xFFFE, 0xFFFF))
REFUSED = re.compile(f"[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufdd0-\ufdef{PLANE_ENDS}]")


class Cld2:
    shown = "CLD2, the default detector,"
    library = "pycld2"
    bytes_per_second = 20e6

    def __init__(self) -> None:
        self.identity = self.recorded = f"{self.library} {release_of(self.library, FLAG)}"

    @property
    def languages(self) -> dict[str, str]:
        """Each code with its English name."""
        pycld2 = imported(self.library, FLAG)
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
        self.pycld2 = imported(Cld2.library, FLAG)

    def scores(self, text: bytes, least: float) -> Scores:
        """The languages that score at least `least`. A text that is too short to tell has none."""
        percents = averaged(map(self._percents, parts_of(text)))
        return {code: percent / 100 for code, percent in percents.items() if percent / 100 >= least}

    def _percents(self, part: bytes) -> tuple[Scores, int]:
        """With the number of bytes of which they are percents."""
        percents, letter_bytes = self._detect(part, guess=False)
        if part.isascii():
            return percents, letter_bytes
        # Elsewhere its guesses are wild: "ok" is 75% Dutch, and much Spanish is English.
        if not percents and is_phrase_in_another_alphabet(part.decode()):
            percents, letter_bytes = self._detect(part, guess=True)
        return with_cjk_recounted(part, percents), letter_bytes

    def _detect(self, part: bytes, guess: bool) -> tuple[Scores, int]:
        detect = self.pycld2.detect
        try:
            _, letter_bytes, found = detect(part, isPlainText=True, bestEffort=guess)
        except self.pycld2.error:
            accepted = REFUSED.sub(" ", part.decode()).encode()
            _, letter_bytes, found = detect(accepted, isPlainText=True, bestEffort=guess)
        percents: Scores = {}
        for _, own_code, percent, _ in found:
            if own_code != UNKNOWN:
                code = ISO_CODES.get(own_code, own_code)
                percents[code] = percents.get(code, 0) + percent
        return percents, letter_bytes
