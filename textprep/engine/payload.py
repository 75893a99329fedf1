"""How work travels to a worker, which may open it only if it would give the driver's bytes.

Nodes may join at any time, so no check at the start can stand in for this one.
"""

import io
import marshal
import os
import pickle
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import cache, lru_cache
from importlib import metadata, resources, util
from importlib.resources.abc import Traversable
from types import CodeType, ModuleType
from typing import Any, NamedTuple, TypeAlias

import cloudpickle

from textprep.errors import UsageError
from textprep.hashing import checksum, key_of
from textprep.tokenizers.base import Tokenizer

# These read or write files in any job. The rest are compared only where they are used, since nodes
# that were installed on different days seldom agree on everything.
LIBRARIES = ("pyarrow", "numpy", "fastwarc")
FAST_ENGINE = "gigatoken"
HELPERS = {"tiktoken": ["regex"]}  # what we use beside a tokenizer's reference
SAME_TEXTPREP = "Install the same textprep on every node, or ship it with the job."
CACHED_FUNCTION = type(cache(print))

Pickler: TypeAlias = Callable[[object, Iterable[ModuleType]], bytes]


class SentByValue(ABC):
    """The user's code: it holds objects of modules that a worker may lack."""

    @abstractmethod
    def reduced(self, pickled: Pickler) -> tuple[Any, ...]:
        """As `__reduce__`. `pickled` packs an object with all that it needs of some modules."""


class TaskPayload(NamedTuple):
    """Work for a worker. Keep its fields as they are, so that any other textprep can read it."""

    source: str
    releases: dict[str, str | None]  # by library
    pickled: bytes  # even unpickling runs the worker's code, so it waits for the check

    def open(self) -> Any:
        if source_hash() != self.source:
            raise UsageError(
                f"{this_node()} has another textprep than the driver. {SAME_TEXTPREP} "
                "If the source changed while this program ran, start it again."
            )
        for library, expected in self.releases.items():
            # A library that is missing can give no wrong byte: a task that needs it fails.
            if expected and (found := release_of(library)) and found != expected:
                raise UsageError(
                    f"{this_node()} has {library} {found} and the driver has {expected}, which may "
                    "give other bytes. Install the same release on every node."
                )
        return pickle.loads(self.pickled)


class _CodePickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, part: object) -> Any:
        if isinstance(part, CodeType):  # cloudpickle drops its file's name, which tracebacks need
            return marshal.loads, (marshal.dumps(part),)
        return super().reducer_override(part)


def pack_payload(work: object, libraries: Iterable[str]) -> TaskPayload:
    """It asks for `libraries`, and for those of every tokenizer in `work`."""
    needed = [*LIBRARIES, *libraries]

    class NotingPickler(_CodePickler):
        def reducer_override(self, part: object) -> Any:
            if isinstance(part, Tokenizer):
                reference = part.reference_name
                needed.extend([reference, FAST_ENGINE, *HELPERS.get(reference, [])])
            if isinstance(part, SentByValue):
                return part.reduced(_pickle_by_value)
            return super().reducer_override(part)

    pickled = io.BytesIO()
    NotingPickler(pickled).dump(work)
    # Where we are our own reference, the source says more than a version does.
    releases = {library: release_of(library) for library in needed if library != "textprep"}
    return TaskPayload(source_hash(), releases, pickled.getvalue())


def _pickle_by_value(value: object, modules: Iterable[ModuleType]) -> bytes:
    """With all that it needs of `__main__` and of these modules."""

    class CachePickler(_CodePickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, CACHED_FUNCTION):  # it would go by its name alone
                return _cached, (part.__wrapped__, part.cache_parameters())
            return super().reducer_override(part)

    pickled, registered = io.BytesIO(), cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        CachePickler(pickled).dump(value)
    return pickled.getvalue()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)


def this_node() -> str:
    """In a worker: how a message names it."""
    ray = sys.modules.get("ray")
    if ray and ray.is_initialized():
        return f"The node {ray.util.get_node_ip_address()}"
    return "A worker"


@cache
def release_of(library: str) -> str | None:
    try:
        release = metadata.version(library)
    except metadata.PackageNotFoundError:
        return "of no known release" if util.find_spec(library) else None
    # NumPy writes the header of an .npy file, which no patch release may change.
    return ".".join(release.split(".")[:2]) if library == "numpy" else release


@cache
def source_hash() -> str:
    """Taken once, since a process keeps the code that it has loaded when the files change."""
    return key_of(sorted(_modules(resources.files("textprep"), "")))


def _modules(folder: Traversable, prefix: str) -> Iterator[tuple[str, str]]:
    """Only what can be imported, so that an editor's backups and checkpoints play no part."""
    for entry in folder.iterdir():
        name, suffix = os.path.splitext(entry.name)
        if entry.name.isidentifier() and entry.is_dir():
            yield from _modules(entry, f"{prefix}{name}.")
        elif name.isidentifier() and suffix == ".py":
            yield prefix + name, checksum([entry.read_bytes()])
