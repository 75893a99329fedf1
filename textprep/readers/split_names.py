"""What a file's path says about its split."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from textprep.readers.formats import format_by_name
from textprep.readers.passing_over import is_code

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
    """Whether a file of records has names that disagree, as `dev/train.json` has."""
    return len(set(_plain_splits(path))) > 1 and _kind_of(path) in ("records", "json")


def names_one_split(path: str) -> bool:
    return len(set(_plain_splits(path) or _mentioned_splits(path))) == 1


def _plain_splits(path: str) -> list[str]:
    if not ANY_SPLIT_WORD.search(path):
        return []
    *folders, file = path.lower().split("/")
    names = [_words(name) - FILLERS for name in (*folders, file.partition(".")[0])]
    return [
        split for words in names for split, own in SPLIT_WORDS.items() if words and words <= own
    ]


def _mentioned_splits(path: str) -> list[str]:
    """Train first. The file's own name outweighs its folders'.

    A folder such as train_test_split/ says nothing.
    """
    if not ANY_SPLIT_WORD.search(path):
        return []

    def in_name(name: str) -> set[str]:
        return {split for split, own in SPLIT_WORDS.items() if own & _words(name)}

    *folders, file = path.lower().split("/")
    found = in_name(file) or set().union(*(own for own in map(in_name, folders) if len(own) == 1))
    return [split for split in SPLIT_WORDS if split in found]


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name))


def _kind_of(path: str) -> str:
    if is_code(path):
        return "code"
    if path.lower().endswith(".json"):  # which a source tree has for its settings and its tests
        return "json"
    holds_records = format_by_name(path) not in (None, "text") or ".tar" in path[-8:]
    return "records" if holds_records else "text"


class Signs(NamedTuple):
    """All that a path shows of its split. A corpus has few different ones."""

    kind: str
    split: str = ""
    is_plain: bool = False  # whether a folder or the file has no other name
    is_file_name: bool = False  # whether the file has none


def signs_of(path: str) -> Signs:
    kind = _kind_of(path)
    if not ANY_SPLIT_WORD.search(path):
        return Signs(kind)
    folder, _, name = path.rpartition("/")
    # Neither train.py nor "The Turing Test.txt" is named for a split.
    if kind == "code" or (kind == "text" and " " in name):
        path, name = f"{folder}/", ""
    split = split_of(path) or ("test" if EVAL.search(path.lower()) else "")
    return Signs(kind, split, bool(_plain_splits(path)), _plain_splits(name) == [split])


def implied_splits(counts: Counter[Signs]) -> dict[Signs, str]:
    """Without --split: the split that each kind of path stands for among the others, or ""."""
    kinds, named = Counter[str](), Counter[str]()
    for signs, count in counts.items():
        kinds[signs.kind] += count
        named[signs.split] += count
    # Code that all lies in train/ and test/, but for a script or two, is a dataset of code.
    is_mostly_code = 2 * kinds["code"] > counts.total()
    is_source_tree = is_mostly_code and 10 * counts[Signs("code")] > named["train"]
    is_mostly_named = 2 * named[""] <= counts.total()

    def is_meant(signs: Signs) -> bool:
        if is_source_tree:
            return signs.kind == "records" or signs.is_file_name
        return signs.kind in ("records", "json") or signs.is_plain or is_mostly_named

    return {signs: signs.split if is_meant(signs) else "" for signs in counts}


def seems_held_out(signs: Signs, splits: dict[Signs, str]) -> bool:
    """Whether it is named as validation or test data, beside files that are not."""
    is_named = splits[signs] in HELD_OUT and (signs.is_plain or "train" in splits.values())
    return is_named and not set(splits.values()) <= set(HELD_OUT)
