"""What happens when the cache lacks something: find all that is lacking, and make it again."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import astuple

from textprep import storage
from textprep.engine.cache.blocks import CacheMiss, Stored, read_bytes
from textprep.engine.cache.folder import Cache
from textprep.errors import StorageError

Result = TypeVar("Result")

MOST_REPAIRS = 3  # of any one file


def stored_in(descriptor: object) -> Iterator[Stored]:
    """Everything in the cache that a descriptor refers to, at any depth."""
    if isinstance(descriptor, Stored):
        yield descriptor
    elif isinstance(descriptor, Struct):
        yield from stored_in(astuple(descriptor))
    elif isinstance(descriptor, dict):
        yield from stored_in(list(descriptor.values()))
    elif isinstance(descriptor, list | tuple):
        for inner in descriptor:
            yield from stored_in(inner)


def lacking_files(cache: Cache, descriptor: object) -> set[str]:
    lacking = set()
    for stored in stored_in(descriptor):
        try:
            read_bytes(cache, stored)
        except CacheMiss:
            lacking.add(stored.file)
    return lacking


@contextmanager
def reporting_all_misses(descriptor: object) -> Iterator[None]:
    """At the first miss, check all that `descriptor` refers to, so that one repair is enough."""
    try:
        yield
    except CacheMiss as first:
        raise CacheMiss(first.cache, first.files | lacking_files(first.cache, descriptor)) from None


def repairing(attempt: Callable[[], Result], remake: Callable[[set[str]], None]) -> Result:
    """Call `attempt` until the cache has all that it needs."""
    misses = Counter[str]()
    while True:
        try:
            return attempt()
        except CacheMiss as miss:
            misses.update(miss.files)
            if max(misses.values()) > MOST_REPAIRS:
                raise StorageError(
                    f"Files in {storage.shown(miss.cache.root)} are damaged as fast as they are "
                    "made. Check the disk, and that no `textprep gc` runs on this cache."
                ) from None
            remake(miss.files)
