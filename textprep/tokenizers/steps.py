"""The steps of a `tokenizer.json`'s normalizer and pre-tokenizer."""

from collections.abc import Iterator
from typing import Any, TypeAlias

Step: TypeAlias = dict[str, Any]

# These act on one character, or one with its marks, at a time.
LOCAL_NORMALIZERS = {
    *("NFC", "NFD", "NFKC", "NFKD", "Lowercase", "StripAccents", "BertNormalizer", "Precompiled"),
    "Nmt",
}
# These pre-tokenizers cut at white space, and drop it.
WORD_SPLITTERS = {"Whitespace", "WhitespaceSplit", "BertPreTokenizer"}


def steps_of(part: Step | None) -> Iterator[Step]:
    if part and part["type"] == "Sequence":
        for step in part.get("normalizers") or part.get("pretokenizers") or []:
            yield from steps_of(step)
    elif part:
        yield part
