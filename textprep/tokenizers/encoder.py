"""The reference's ids at a fast engine's speed, and the guards that make that safe.

`GuardedEngine` tries the fast engine on `TRIAL_TEXTS`, and then sends the reference every document
about which there is doubt. `SpotCheck` compares the two on a sample of each batch.
"""

import random
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import psutil

from textprep.arrays import Array, Ragged, offsets_of
from textprep.config.quantities import format_size
from textprep.config.sections import TokenizerSettings
from textprep.tokenizers.base import BuiltinEngine, CannotEncode, Engine, NoFastEngine, Tokenizer

GIGATOKEN, BUILTIN = FAST_ENGINES = "gigatoken", "textprep"
GIGATOKEN_RATE = 70e6

# gigatoken caches every piece that it has seen, without bound. A new engine starts cold, so we wait
# for real growth, and for enough text that something else's growth cannot make us thrash.
MOST_GROWTH_BYTES = 600 << 20
LEAST_TEXT_PER_ENGINE = 16 << 20

TRIAL_TEXTS = [
    "Hello, world! It's 2024; they'RE 12345 km/h  away.\n\n  Indented\tline \r\n\r\nEnd  ",
    " leading space",
    "trailing\n  ",
    "\n\n\nx = a->b[0]/c;//\n/ok\n \n",
    "CamelCaseHTTPServer DON'T 'll 'S _x_ 3.14159 1,000,000",
    "naïve cafe\u0301 ß ſ İ Ω ﬁ ① \u1100\u1161\u11a8 한국어",
    "日本語。\nテスト привет ٣٤ नमस्ते 🙂👩\u200d🔬",
    "\u00a0a\u2003\u2003b\u3000\u2028\x85▁x ▁▁",
    " " * 70 + "a" * 70 + "=" * 70 + "\n" * 9 + "7" * 20,
    "".join(f"a{' ' * count}the\n{' ' * count}\n" for count in range(40)),
    *(f"a{chr(code)}b {chr(code) * 2} 1{chr(code)}\n" for code in range(128)),
]

# What the reference sees at once. It needs up to 330 bytes of memory for each.
PART_BYTES = 1 << 15  # of a document
BYTES_AT_ONCE = 1 << 19

# For `CodePointGuard`: a code point's verdict, and what it is tried beside.
AGREED, UNTRIED, DISPUTED = 0, 1, 2
NEIGHBOURS = "aA1! \n'"
CONTEXTS = "a{0}a A{0}A 1{0}1 !{0}! {0}  {0}\n{0}'s a{0}Aa A{0}aA 11{0}1 '{0}a"
MARK_CONTEXTS = " a{0}\u0316\u0301 a\u0301\u0334{0} a\u0345{0}"
# Ideographs and Hangul syllables have been letters since Unicode 2, and are most of a corpus's set.
ALWAYS_AGREED = (slice(0x80), slice(0x4E00, 0x9FA6), slice(0xAC00, 0xD7A4))
ASCII = bytes(range(0x80))

# For `SpotCheck`.
CHECKED_SHARE = 0.0005
LEAST_CHECKED_BYTES = 300
CUT_SEARCH_BYTES = 1000


class EncodedTexts(NamedTuple):
    ids: Ragged
    by_reference: list[int]  # the documents that the fast engine was not trusted with


class GuardedEngine:
    def __init__(self, tokenizer: Tokenizer, settings: TokenizerSettings) -> None:
        self.tokenizer = tokenizer
        self._parse_special = settings.special_tokens == "parse"
        self.reference = bounded_reference(tokenizer, self._parse_special, settings.max_uncut_size)
        self.fast: Engine | None = None
        self.why_not_fast = "--engine reference"
        if settings.engine == "auto":
            try:
                self._start_fast_engine()
            except NoFastEngine as reason:
                self.fast, self.why_not_fast = None, str(reason)

    def _start_fast_engine(self) -> None:
        self._process = psutil.Process()
        self._memory_limit = self._process.memory_info().rss + MOST_GROWTH_BYTES
        self._bytes_seen = 0
        self._guard = CodePointGuard(self.tokenizer)
        strings = self.tokenizer.doubtful_strings(self._parse_special)
        self._doubtful = re.compile(b"|".join(map(re.escape, strings))) if strings else None
        self.fast = self.tokenizer.fast_engine(self._parse_special)
        special = list(self.tokenizer.special_tokens)[:50]
        trials = [text.encode() for text in TRIAL_TEXTS + [f"{t}a {t} \n{t}{t}" for t in special]]
        ours = self.encode(trials).ids
        theirs = self.tokenizer.reference(self._parse_special)(trials)
        if not all(map(np.array_equal, ours, theirs)):
            raise NoFastEngine(f"{self.name} gives other ids for it on a trial text")

    @property
    def name(self) -> str:
        if self.fast is None:
            return self.tokenizer.reference_name
        return BUILTIN if isinstance(self.fast, BuiltinEngine) else GIGATOKEN

    @property
    def bytes_per_second(self) -> float:
        """Roughly."""
        if self.fast is None:
            return self.tokenizer.reference_rate
        return (
            self.fast.bytes_per_second if isinstance(self.fast, BuiltinEngine) else GIGATOKEN_RATE
        )

    def encode(self, texts: list[bytes]) -> EncodedTexts:
        if self.fast is None:
            return EncodedTexts(self.reference(texts), list(range(len(texts))))
        doubted = set(self._guard.find_disputed(texts))
        if self._doubtful:
            doubted |= {i for i, text in enumerate(texts) if self._doubtful.search(text)}
        trusted = (
            [b"" if i in doubted else text for i, text in enumerate(texts)] if doubted else texts
        )
        fast = self._encode_fast(trusted)
        doubted.update(self._given_up(fast))
        if not doubted:
            return EncodedTexts(fast, [])
        right = self.reference([text if i in doubted else b"" for i, text in enumerate(texts)])
        both = [(right if i in doubted else fast).at(i) for i in range(len(texts))]
        return EncodedTexts(Ragged.of_arrays(both), sorted(doubted))

    def _given_up(self, ids: Ragged) -> list[int]:
        """An engine marks a text that it cannot encode with an id past the vocabulary."""
        if ids.values.max(initial=0) < self.tokenizer.vocab_size:
            return []
        places = np.flatnonzero(ids.values >= self.tokenizer.vocab_size)
        documents: list[int] = (ids.offsets.searchsorted(places, "right") - 1).tolist()
        return documents

    def _encode_fast(self, texts: list[bytes]) -> Ragged:
        if (
            self.name == GIGATOKEN  # our own engine bounds its table itself
            and self._bytes_seen > LEAST_TEXT_PER_ENGINE
            and self._process.memory_info().rss > self._memory_limit
        ):
            self.fast, self._bytes_seen = None, 0  # free the old one first
            self.fast = self.tokenizer.fast_engine(self._parse_special)
        self._bytes_seen += sum(map(len, texts))
        assert self.fast
        return self.fast(texts)


def bounded_reference(tokenizer: Tokenizer, parse_special: bool, max_uncut_size: int) -> Engine:
    """The reference in bounded memory: it gets long documents in parts."""
    encode = tokenizer.reference(parse_special)
    if not tokenizer.reference_needs_cuts:
        return encode

    def encode_in_parts(texts: list[bytes]) -> Ragged:
        lengths = np.zeros(len(texts), np.int64)
        values = [np.empty(0, np.uint32)]
        for documents, parts in _cut_into_batches(texts, tokenizer.safe_cut, max_uncut_size):
            try:
                ids = encode(parts)
            except CannotEncode as error:
                raise CannotEncode(documents[error.document], error.cause, error.fix) from None
            np.add.at(lengths, documents, ids.lengths)
            values.append(ids.values)
        return Ragged(np.concatenate(values), offsets_of(lengths))

    return encode_in_parts


def _cut_into_batches(
    texts: list[bytes], safe_cut: re.Pattern[bytes] | None, max_uncut_size: int
) -> Iterator[tuple[list[int], list[bytes]]]:
    """Parts of the texts, and for each the index of its text."""
    documents, parts, size = [], [], 0
    for index, text in enumerate(texts):
        start = 0
        while start < len(text):
            cut = safe_cut and safe_cut.search(text, start + min(PART_BYTES, max_uncut_size // 2))
            end = cut.end() if cut else len(text)
            if end - start > max_uncut_size:
                raise CannotEncode(
                    index,
                    f"{format_size(end - start)} of it has no place to cut without changing ids",
                    "Raise --max-uncut-size; the reference needs up to 330 times that in memory.",
                )
            documents.append(index)
            parts.append(text[start:end])
            size, start = size + end - start, end
            if size >= BYTES_AT_ONCE:
                yield documents, parts
                documents, parts, size = [], [], 0
    if parts:
        yield documents, parts


class CodePointGuard:
    """Finds the documents with a code point that the two engines treat differently.

    They are built on different Unicode versions. Each code point is tried on both when first seen.
    The trial's vocabulary merges across a character's edges and nowhere else, so that its ids show
    every piece boundary, which a real vocabulary may hide in one context and show in another.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.verdicts = np.full(0x110000, UNTRIED, np.uint8)
        for span in ALWAYS_AGREED:
            self.verdicts[span] = AGREED

    def find_disputed(self, texts: list[bytes]) -> list[int]:
        codes = _code_points(b"".join([text for text in texts if not text.isascii()]))
        verdicts = self.verdicts.take(codes)
        if not verdicts.any():
            return []
        self._try(np.unique(codes[verdicts == UNTRIED]).tolist())
        if not self.verdicts.take(codes).any():
            return []
        others = ((i, text) for i, text in enumerate(texts) if not text.isascii())
        return [i for i, text in others if self.verdicts.take(_code_points(text)).any()]

    @cached_property
    def _engines(self) -> tuple[Engine, Engine]:
        edges = [(near, far) for near in NEIGHBOURS.encode() for far in range(0x80, 0xF5)]
        pairs = [bytes([near, far] if far >= 0xC0 else [far, near]) for near, far in edges]
        trial = self.tokenizer.with_merges(pairs)
        return trial.fast_engine(False), trial.reference(False)

    def _try(self, codes: list[int]) -> None:
        for start in range(0, len(codes), 4096):
            some = codes[start : start + 4096]
            trials = [self._trial_text(chr(code)).encode() for code in some]
            fast, right = (engine(trials).to_arrays() for engine in self._engines)
            for code, ours, theirs in zip(some, fast, right, strict=True):
                # What an unknown mark combines with is unknown too, so no trial can clear it.
                unknown = self.tokenizer.normalizes and unicodedata.category(chr(code)) == "Cn"
                agreed = ours.tobytes() == theirs.tobytes() and not unknown
                self.verdicts[code] = AGREED if agreed else DISPUTED

    def _trial_text(self, character: str) -> str:
        if not self.tokenizer.normalizes:
            return CONTEXTS.format(character)
        return (CONTEXTS + MARK_CONTEXTS).format(character) + _compositions().get(character, "")


def _code_points(text: bytes) -> Array:
    """All but ASCII."""
    return np.frombuffer(text.translate(None, ASCII).decode().encode("utf-32-le"), np.uint32)


@cache
def _compositions() -> dict[str, str]:
    """For each character, the pairs that it ends and that NFC may join."""
    pairs: dict[str, str] = defaultdict(str)
    for code in range(0x20000):
        parts = unicodedata.decomposition(chr(code)).split()
        if len(parts) == 2 and not parts[0].startswith("<"):
            first, second = (chr(int(part, 16)) for part in parts)
            pairs[second] += f" {first}{second}"
    return pairs


class SpotCheck:
    """Holds a seeded sample of the fast engine's real output to the reference, in every batch."""

    def __init__(self, encoder: GuardedEngine, seed: str) -> None:
        self.encoder, self.random = encoder, random.Random(seed)
        self.checked_bytes = 0

    def find_mismatch(self, texts: list[bytes], encoded: EncodedTexts) -> int | None:
        """The index of a document whose ids are wrong."""
        sizes = np.fromiter(map(len, texts), np.int64, len(texts))
        sizes[encoded.by_reference] = 0
        ends, total = np.cumsum(sizes), int(sizes.sum())
        if not total:
            return None
        budget = max(int(total * CHECKED_SHARE), LEAST_CHECKED_BYTES)
        goal, tried = self.checked_bytes + min(budget, total), set()
        while self.checked_bytes < goal:
            index = int(ends.searchsorted(self.random.randrange(total), "right"))
            if index in tried:
                break
            tried.add(index)
            left = max(goal - self.checked_bytes, LEAST_CHECKED_BYTES)
            if not self._agrees(texts[index], encoded.ids.at(index), left):
                return index
        return None

    def _agrees(self, text: bytes, ids: Array, budget: int) -> bool:
        if len(text) <= budget + LEAST_CHECKED_BYTES:
            return np.array_equal(ids, self._reference(text))
        size = budget // 3
        starts = 0, self.random.randrange(len(text) - size), len(text) - size
        return all(self._excerpt_agrees(text, ids, start, start + size) for start in starts)

    def _excerpt_agrees(self, text: bytes, ids: Array, start: int, end: int) -> bool:
        first, last = self._cut_from(text, start), self._cut_from(text, end)
        if first is None or last is None or first == last:
            # With no safe cut the real ids cannot be lined up, so both encode the excerpt anew.
            excerpt = text[start:end].decode(errors="ignore").encode()
            return np.array_equal(
                self.encoder.encode([excerpt]).ids.values, self._reference(excerpt)
            )
        expected = self._reference(text[first:last])
        if first == 0:
            return np.array_equal(ids[: len(expected)], expected)
        if last == len(text):
            return np.array_equal(ids[len(ids) - len(expected) :], expected)
        # Nearly always near the same share of the ids as of the text.
        guess = len(ids) * first // len(text)
        reaches = (len(expected) + len(ids) // share for share in (64, 8, 1))
        return any(
            expected.tobytes() in ids[max(guess - r, 0) : guess + r].tobytes() for r in reaches
        )

    def _cut_from(self, text: bytes, position: int) -> int | None:
        if position in (0, len(text)):
            return position
        safe_cut = self.encoder.tokenizer.safe_cut
        cut = safe_cut and safe_cut.search(text, position, position + CUT_SEARCH_BYTES)
        return cut.end() if cut else None

    def _reference(self, text: bytes) -> Array:
        self.checked_bytes += len(text) or 1
        return self.encoder.reference([text]).values
