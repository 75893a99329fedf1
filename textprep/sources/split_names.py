"""What a file's path says about its split."""

import re
from collections import Counter
from collections.abc import Sequence

from textprep.sources.formats import format_by_name

SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}
HELD_OUT = ("validation", "test")
EVAL = re.compile("(?<![a-z])eval(uation)?(?![a-z])")
ANY_SPLIT_WORD = re.compile("train|val|dev|test", re.IGNORECASE)  # most paths have none
FILLERS = {"split", "of", "set"}  # as in split=test, test-00000-of-00001 and test_set


def splits_of(paths: Sequence[str]) -> list[str]:
    """As in `datasets`, "eval" means test, but only where other names have said their split."""
    splits = list(map(split_of, paths))
    if not any(splits):
        return splits
    pairs = zip(paths, splits, strict=True)
    return [split or ("test" if EVAL.search(path.lower()) else "") for path, split in pairs]


def split_of(path: str) -> str:
    """The first folder or file whose name is only a split decides. "" if nothing says.

    So `test/training_manual.txt` and `training_data/test.txt` are both test.
    """
    return (_plain_splits(path) or _mentioned_splits(path) or [""])[0]


def is_unclear(path: str) -> bool:
    """Whether its names disagree, as in `train_data/c4-validation.json` or `dev/train.json`."""
    return len(set(_plain_splits(path) or _mentioned_splits(path))) > 1


def _plain_splits(path: str) -> list[str]:
    if not ANY_SPLIT_WORD.search(path):
        return []
    *folders, file = path.lower().split("/")
    names = [_words(name) - FILLERS for name in (*folders, file.partition(".")[0])]
    return [
        split for words in names for split, own in SPLIT_WORDS.items() if words and words <= own
    ]


def _mentioned_splits(path: str) -> list[str]:
    """Train first. A folder such as train_test_split/ says nothing."""
    if not ANY_SPLIT_WORD.search(path):
        return []

    def in_name(name: str) -> set[str]:
        return {split for split, own in SPLIT_WORDS.items() if own & _words(name)}

    *folders, file = path.lower().split("/")
    found = in_name(file).union(*(own for own in map(in_name, folders) if len(own) == 1))
    return [split for split in SPLIT_WORDS if split in found]


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name))


class HeldOutWatch:
    """Sees paths one by one, and tells which seem to be held-out data among training data."""

    def __init__(self, most_kept: int) -> None:
        self.counts = Counter[str]()
        self.most_kept = most_kept
        self.named: list[str] = []  # as validation or test
        self.plain: list[str] = []  # unlike `test_io.py`, which may be a document like any other

    def see(self, path: str, split: str) -> None:
        self.counts[split] += 1
        if split in HELD_OUT and len(self.named) < self.most_kept:
            self.named.append(path)
        if split in HELD_OUT and len(self.plain) < self.most_kept and _is_plainly_held_out(path):
            self.plain.append(path)

    def held_out(self) -> list[str]:
        if self.counts.keys() <= set(HELD_OUT):
            return []
        # In a tree of source code, most names say nothing, and tests outnumber any train.py.
        is_mostly_named = 2 * self.counts[""] <= self.counts.total()
        is_mostly_train = all(self.counts["train"] >= self.counts[split] for split in HELD_OUT)
        return self.named if is_mostly_named and is_mostly_train else self.plain


def _is_plainly_held_out(path: str) -> bool:
    kind = format_by_name(path)
    # A tree of source code has many a lib/test/data.txt.
    is_near_the_top = path.count("/") <= 1
    return bool(kind and (kind != "text" or is_near_the_top) and _plain_splits(path))


def held_out_among(paths: Sequence[str]) -> list[str]:
    watch = HeldOutWatch(most_kept=len(paths))
    for path, split in zip(paths, splits_of(paths), strict=True):
        watch.see(path, split)
    return watch.held_out()
