"""Corpora that list their own files. Each is a module with `find`, and one line here.

A corpus's settings go in, and its files by split come out, or None for a corpus of another kind.
Workers read the files, so a provider of rows that lie in no file writes them through `keep`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple, TypeAlias

from textprep.config.sections import Corpus
from textprep.hashing import Buffer

Keep: TypeAlias = Callable[[Buffer], str]  # stores bytes where workers see them; gives the path

# In the order in which they are asked.
PROVIDERS = [
    "in_memory",
    "hub",
    "saved",
]


class DataFiles(NamedTuple):
    splits: dict[str, list[tuple[str, str]]]  # each file's name and path; "" is a nameless split
    origin: dict[str, str]  # for the manifest
    settings: tuple[tuple[str, str | bool], ...] = ()  # for reading the files

    @classmethod
    def under(cls, root: str, paths: dict[str, list[str]], **origin: str) -> "DataFiles":
        def named(path: str) -> tuple[str, str]:
            return path.removeprefix(f"{root}/"), path

        return cls({split: list(map(named, own)) for split, own in paths.items()}, origin)


def provided(settings: Corpus, keep: Keep) -> DataFiles | None:
    answers = (import_module(f"{__name__}.{name}").find(settings, keep) for name in PROVIDERS)
    return next(filter(None, answers), None)
