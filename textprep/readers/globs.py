"""A glob is a list of names, and is matched one folder at a time."""

import fnmatch
import glob

from textprep import storage

EVERYTHING = ["**"]


def split_at_wildcard(path: str) -> tuple[str, list[str]]:
    names = path.split("/")
    first = next(index for index, name in enumerate(names) if glob.has_magic(name))
    # A folder such as "data [v2]" is meant as it is spelled.
    while first < len(names) - 1 and (
        not glob.has_magic(names[first]) or storage.status("/".join(names[: first + 1]))
    ):
        first += 1
    return "/".join(names[:first]) or "/", names[first:]


def rests_of(name: str, pattern: list[str]) -> list[list[str]]:
    """What is left of `pattern` after it has matched `name`, in each way that it can."""
    if not pattern:
        return []
    if pattern[0] == "**":
        return [pattern, *rests_of(name, pattern[1:])]
    return [pattern[1:]] if name == pattern[0] or fnmatch.fnmatchcase(name, pattern[0]) else []
