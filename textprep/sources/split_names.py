"""What a file's path says about its split."""

import re
from collections.abc import Sequence

from textprep.sources.formats import format_by_name

SPLIT_WORDS = {
    "train": {"train", "training"},
    "validation": {"validation", "valid", "val", "dev"},
    "test": {"test", "testing"},
}
HELD_OUT = ("validation", "test")
EVAL = re.compile("(?<![a-z])eval(uation)?(?![a-z])")
FILLERS = {"split", "of", "set"}  # as in split=test, test-00000-of-00001 and test_set


def splits_of(paths: Sequence[str]) -> list[str]:
    """As in `datasets`, "eval" means test, but only where other names have said their split."""
    splits = list(map(split_of, paths))
    if not any(splits):
        return splits
    pairs = zip(paths, splits, strict=True)
    return [split or ("test" if EVAL.search(path.lower()) else "") for path, split in pairs]


def split_of(path: str) -> str:
    """A folder decides before a file's name, and a name that is only a split before all others.

    So `test/training_manual.txt` and `training_data/test.txt` are both test. "" if nothing says.
    """
    names = path.lower().split("/")
    plain = next(filter(None, map(_plain_split, names)), "")
    mentioned = [_mentioned_splits(name) for name in names]
    # A folder such as train_test_split/ says nothing.
    clear = next((splits[0] for splits in mentioned if len(splits) == 1), "")
    return plain or clear or next((splits[0] for splits in mentioned if splits), "")


def _plain_split(name: str) -> str:
    words = set(re.findall("[a-z]+", name.partition(".")[0])) - FILLERS
    return next((split for split, own in SPLIT_WORDS.items() if words and words <= own), "")


def _mentioned_splits(name: str) -> list[str]:
    words = re.findall("[a-z]+", name)
    return [split for split, own in SPLIT_WORDS.items() if own.intersection(words)]


def is_plainly_held_out(path: str) -> bool:
    """Unlike `test_io.py` or `dev-notes.txt`, which may be documents like any other."""
    if (kind := format_by_name(path)) is None:
        return False
    names = path.lower().split("/")
    if kind == "text":  # a tree of source code has many a tests/data.txt
        names = names[:1]
    return any(_plain_split(name) in HELD_OUT for name in names) and split_of(path) in HELD_OUT


def held_out_among(paths: Sequence[str]) -> list[str]:
    """Those that seem to be validation or test data, if they lie among training data."""
    # Most corpora name no split, and one search is quicker than a look at each of many names.
    if not re.search("val|dev|test", "/".join(paths).lower()):
        return []
    splits = splits_of(paths)
    held_out = [path for path, split in zip(paths, splits, strict=True) if split in HELD_OUT]
    if len(held_out) in (0, len(paths)):
        return []
    # In a tree of source code, most names say nothing, and tests outnumber any train.py.
    is_mostly_named = 2 * splits.count("") <= len(paths)
    is_split_corpus = is_mostly_named and splits.count("train") >= max(map(splits.count, HELD_OUT))
    return held_out if is_split_corpus else list(filter(is_plainly_held_out, held_out))
