"""Objects that live on Ray's workers, for work that keeps its state from call to call."""

from collections.abc import Iterable
from typing import Any, Self

from textprep.cache.blocks import CacheMiss
from textprep.errors import TextprepError


class ActorLost(Exception):
    """An actor has died, and its state with it."""


class Actors:
    """`count` instances of a class, spread over the cluster until the `with` block ends."""

    def __init__(self, kind: type, count: int) -> None:
        import ray

        # No CPU is reserved: one core must be enough for any number of them.
        remote: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(kind)
        self.handles = [remote.remote() for _ in range(count)]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        for handle in self.handles:
            ray.kill(handle)

    def call(self, method: str, arguments: Iterable[tuple[object, ...]]) -> list[Any]:
        """Call the method of every actor at once, each with its own arguments."""
        import ray
        from ray.exceptions import ObjectLostError, OutOfMemoryError, RayActorError

        pairs = zip(self.handles, arguments, strict=True)
        try:
            return list(
                ray.get([getattr(handle, method).remote(*given) for handle, given in pairs])
            )
        except (TextprepError, CacheMiss) as error:
            raise getattr(error, "cause", error) from None  # ours, without Ray's wrapping
        except (RayActorError, ObjectLostError, OutOfMemoryError):
            raise ActorLost from None
