"""What happens when the cache lacks something: all that is lacking is found at once."""

from collections.abc import Iterator
from contextlib import contextmanager

from msgspec import Struct
from msgspec.structs import astuple

from textprep.engine.cache.blocks import CacheMiss, Stored, read_bytes
from textprep.engine.cache.folder import Cache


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
