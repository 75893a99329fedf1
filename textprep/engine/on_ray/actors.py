"""Objects that live on Ray's workers, for work that keeps its state from call to call."""

from collections.abc import Iterable
from typing import Any, Self

from textprep.engine.on_ray.executor import CURRENT
from textprep.engine.on_ray.failures import explained
from textprep.engine.on_ray.proof import Parcel


class ActorLost(Exception):
    """An actor has died, and its state with it."""


def _made(parcel: Parcel) -> object:
    kind, view = parcel.open()
    view.check()
    return kind()


class Actors:
    """`count` instances of a class, spread over the cluster until the `with` block ends."""

    def __init__(self, kind: type, count: int) -> None:
        import ray

        # Defined here, it travels whole. So a node that lacks textprep says so, and does not die.
        class Host:
            def make(self, maker: Any, parcel: Any) -> None:
                self.instance = maker(parcel)

            def call(self, method: str, *arguments: object) -> Any:
                return getattr(self.instance, method)(*arguments)

        executor = CURRENT.get()
        self.parcel = executor.parcel((kind, executor.view()))
        # No CPU is reserved: one core must be enough for any number of them.
        remote: Any = ray.remote(num_cpus=0, scheduling_strategy="SPREAD")(Host)
        self.handles = [remote.remote() for _ in range(count)]

    def __enter__(self) -> Self:
        try:
            _results([handle.make.remote(_made, self.parcel) for handle in self.handles])
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        import ray

        for handle in self.handles:
            ray.kill(handle)

    def call(self, method: str, arguments: Iterable[tuple[object, ...]]) -> list[Any]:
        """Call the method of every actor at once, each with its own arguments."""
        pairs = zip(self.handles, arguments, strict=True)
        return _results([handle.call.remote(method, *given) for handle, given in pairs])


def _results(calls: list[Any]) -> list[Any]:
    import ray
    from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, RayActorError

    with explained():
        try:
            return list(ray.get(calls))
        except (RayActorError, NodeDiedError, ObjectLostError, OutOfMemoryError):
            raise ActorLost from None
