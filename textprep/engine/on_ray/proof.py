"""A worker gets at its work only by proving that it would give the driver's bytes.

Nodes may join at any time, so no check at the start can stand in for this.
"""

import io
import os
import pickle
from collections.abc import Iterable, Iterator
from functools import cache
from importlib import metadata, resources, util
from importlib.resources.abc import Traversable
from typing import Any, NamedTuple

from textprep.engine.on_ray.by_value import pickled_by_value
from textprep.engine.sending import SentByValue
from textprep.errors import UsageError
from textprep.hashing import checksum, key_of
from textprep.tokenizers.base import Tokenizer

# These read or write files in any job. The rest are compared only where they are used, since nodes
# that were installed on different days seldom agree on everything.
LIBRARIES = ("pyarrow", "numpy", "warcio")
FAST_ENGINE = "gigatoken"
HELPERS = {"tiktoken": ["regex"]}  # what we use beside a tokenizer's reference
SAME_TEXTPREP = "Install the same textprep on every node, or ship it with the job."


class Parcel(NamedTuple):
    """Work for a worker. Keep its fields as they are, so that any other textprep can read it."""

    source: str
    releases: dict[str, str | None]  # by library
    pickled: bytes  # even unpickling runs the worker's code, so it waits for the proof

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


def parcel_of(work: object, libraries: Iterable[str]) -> Parcel:
    """It asks for `libraries`, and for those of every tokenizer in `work`."""
    from ray.cloudpickle import CloudPickler

    needed = [*LIBRARIES, *libraries]

    class Noting(CloudPickler):
        def reducer_override(self, part: object) -> Any:
            if isinstance(part, Tokenizer):
                reference = part.reference_name
                needed.extend([reference, FAST_ENGINE, *HELPERS.get(reference, [])])
            if isinstance(part, SentByValue):
                return part.reduced(pickled_by_value)
            return super().reducer_override(part)  # type: ignore[no-untyped-call]

    pickled = io.BytesIO()
    Noting(pickled).dump(work)  # type: ignore[no-untyped-call]
    # Where we are our own reference, the source says more than a version does.
    releases = {library: release_of(library) for library in needed if library != "textprep"}
    return Parcel(source_hash(), releases, pickled.getvalue())


def this_node() -> str:
    import ray

    return f"The node {ray.util.get_node_ip_address()}"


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
