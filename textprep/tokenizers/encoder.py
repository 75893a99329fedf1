"""The reference's ids at the fast engine's speed, wherever that is safe."""

import re
from typing import NamedTuple

import numpy as np
import psutil

from textprep.arrays import Ragged
from textprep.config.sections import Tokenizing
from textprep.tokenizers.base import Engine, NoFastEngine, OwnEngine, Tokenizer
from textprep.tokenizers.code_points import CodePointGuard
from textprep.tokenizers.reference import bounded_reference

GIGATOKEN, OWN = FAST_ENGINES = "gigatoken", "textprep"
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
    *(f"a{chr(code)}b {chr(code) * 2} 1{chr(code)}\n" for code in range(128)),
]


class Encoded(NamedTuple):
    ids: Ragged
    by_reference: list[int]  # the documents that the fast engine was not trusted with


class Encoder:
    def __init__(self, tokenizer: Tokenizer, settings: Tokenizing) -> None:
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
        ours, theirs = (
            self.encode(trials).ids,
            self.tokenizer.reference(self._parse_special)(trials),
        )
        if not all(map(np.array_equal, ours, theirs)):
            raise NoFastEngine(f"{self.name} gives other ids for it on a trial text")

    @property
    def name(self) -> str:
        if self.fast is None:
            return self.tokenizer.reference_name
        return OWN if isinstance(self.fast, OwnEngine) else GIGATOKEN

    @property
    def bytes_per_second(self) -> float:
        """Roughly."""
        if self.fast is None:
            return self.tokenizer.reference_rate
        return self.fast.bytes_per_second if isinstance(self.fast, OwnEngine) else GIGATOKEN_RATE

    def encode(self, texts: list[bytes]) -> Encoded:
        if self.fast is None:
            return Encoded(self.reference(texts), list(range(len(texts))))
        doubted = set(self._guard.disputed_documents(texts))
        if self._doubtful:
            doubted |= {i for i, text in enumerate(texts) if self._doubtful.search(text)}
        trusted = (
            [b"" if i in doubted else text for i, text in enumerate(texts)] if doubted else texts
        )
        fast = self._encode_fast(trusted)
        doubted.update(self._given_up(fast))
        if not doubted:
            return Encoded(fast, [])
        right = self.reference([text if i in doubted else b"" for i, text in enumerate(texts)])
        both = [(right if i in doubted else fast).at(i) for i in range(len(texts))]
        return Encoded(Ragged.of_arrays(both), sorted(doubted))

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
