"""Where a stretch of a text lies once the text has been edited."""

import re
from difflib import SequenceMatcher
from itertools import accumulate

WORD = re.compile(r"\w+\s*|\W\s*")


def moved(start: int, end: int, old: str, new: str) -> tuple[int, int]:
    """An edited word that the stretch overlaps is wholly inside it afterwards."""
    if old == new:
        return start, end
    old_words, new_words = WORD.findall(old), WORD.findall(new)
    old_at, new_at = ([0, *accumulate(map(len, words))] for words in (old_words, new_words))
    edges = []
    matcher = SequenceMatcher(None, old_words, new_words, autojunk=False)
    for kind, first, last, new_first, new_last in matcher.get_opcodes():
        if old_at[first] < end and start < old_at[last]:
            if kind == "equal":
                shift = new_at[new_first] - old_at[first]
                edges += [max(start, old_at[first]) + shift, min(end, old_at[last]) + shift]
            else:
                edges += [new_at[new_first], new_at[new_last]]
    return (edges[0], edges[-1]) if edges else (0, 0)
