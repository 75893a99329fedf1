"""Before any work on a cluster: every node has this textprep, and sees the driver's folders."""

import os
import secrets
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from textprep import storage
from textprep.errors import StorageError, TextprepError, UsageError
from textprep.hashing import checksum

NODE_SECONDS = 600  # a node may first have to build its runtime environment


class Shared(NamedTuple):
    folders: Sequence[str] = ()  # that workers write to
    files: Sequence[str] = ()  # that they read


def code_version() -> str:
    package = Path(__file__).parents[2]
    return checksum(path.read_bytes() for path in sorted(package.rglob("*.py")))


def unseen(paths: Sequence[str]) -> str | None:
    """The first of these that is not here."""
    return next((path for path in paths if not storage.status(path)), None)


def not_shared(path: str) -> UsageError:
    place = path.rpartition("/")[0] if storage.TEMPORARY_NAME.search(path) else path
    return UsageError(
        f"A worker does not see {storage.shown(place)} as the driver does. Put the input, --output "
        "and --cache-dir on a disk that every node mounts at the same path, or on object storage."
    )


def _stamps(paths: Iterable[str]) -> dict[str, str | None]:
    return {path: entry.stamp for path in paths if (entry := storage.status(path))}


def _look(tokens: list[str], files: Sequence[str]) -> tuple[str, str | None, dict[str, str | None]]:
    return code_version(), unseen([*tokens, *files]), _stamps(files)


@contextmanager
def checked_nodes(shared: Shared) -> Iterator[list[str]]:
    """Yields the files that tasks look for too, since more nodes may join."""
    name = f".textprep-{secrets.token_hex(8)}.tmp"
    tokens = [f"{folder}/{name}" for folder in dict.fromkeys(shared.folders)]
    try:
        for token in tokens:
            storage.write(token, [b"x"], durable=False)
        _ask_every_node(tokens, shared.files)
        yield [token for token in tokens if storage.is_local(token)]
    finally:
        for token in tokens:
            with suppress(StorageError):
                storage.delete(token)


def _ask_every_node(tokens: list[str], files: Sequence[str]) -> None:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    # Soft, so that a node which has just been lost is no reason to stop.
    nodes = [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]
    look: Any = ray.remote(num_cpus=0)(_look)
    places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes)
    calls = [look.options(scheduling_strategy=place).remote(tokens, files) for place in places]
    ours, fix = code_version(), "Install the same textprep on every node, or ship it with the job."
    for node, call in zip(nodes, calls, strict=True):
        try:
            version, missing, stamps = ray.get(call, timeout=NODE_SECONDS)
        except TextprepError as error:
            cause = getattr(error, "cause", error)
            raise StorageError(f"On the node {node['NodeManagerAddress']}: {cause}") from None
        except ray.exceptions.RayError as error:
            reason = str(error).strip().splitlines()[-1]
            raise UsageError(
                f"The node {node['NodeManagerAddress']} cannot run textprep ({reason}). {fix}"
            ) from None
        if version != ours:
            raise UsageError(f"The node {node['NodeManagerAddress']} has another textprep. {fix}")
        if missing:
            raise not_shared(missing)
        # A reader would take a copy's other status for an edit in mid-run.
        for path, stamp in _stamps(stamps).items():
            if stamp != stamps[path]:
                raise UsageError(
                    f"The node {node['NodeManagerAddress']} has its own copy of "
                    f"{storage.shown(path)}, or the file is being written. Put the input on a disk "
                    "that every node mounts at the same path, or on object storage."
                )


def refuse_job_folder(path: str) -> None:
    """`ray job submit` runs in a copy of the working folder that Ray later deletes."""
    if "/runtime_resources/working_dir_files/" in os.path.realpath(path) and storage.is_local(path):
        raise UsageError(
            f"{storage.shown(path)} is inside the job's temporary copy of its working folder, "
            "which the workers do not share. Give an absolute path on a shared disk, or a URL."
        )
