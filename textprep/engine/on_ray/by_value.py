"""Packs the user's own objects for workers that cannot import them."""

import io
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, lru_cache
from types import ModuleType
from typing import Any

CACHED_FUNCTION = type(cache(print))


def pickled_by_value(value: object, modules: Iterable[ModuleType]) -> bytes:
    """With all that it needs of `__main__` and of these modules."""
    from ray import cloudpickle

    class Pickler(cloudpickle.CloudPickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, CACHED_FUNCTION):  # it would go by its name alone
                return _cached, (part.__wrapped__, part.cache_parameters())
            return super().reducer_override(part)  # type: ignore[no-untyped-call]

    pickled, registered = io.BytesIO(), cloudpickle.list_registry_pickle_by_value()
    with ExitStack() as stack:
        for module in modules:
            if module.__name__ not in registered:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        Pickler(pickled).dump(value)  # type: ignore[no-untyped-call]
    return pickled.getvalue()


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return lru_cache(**parameters)(function)
