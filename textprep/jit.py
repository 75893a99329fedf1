"""Numba, set up once. Importing this costs 0.3 s, so the default build never does."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder is writable."""
    try:
        return cast(Function, numba.njit(cache=True, nogil=True)(function))
    except RuntimeError:  # a read-only install and no writable cache folder
        return cast(Function, numba.njit(nogil=True)(function))


def inlined(function: Function) -> Function:
    """A helper of kernels. Inlining spares the reference counting of its array arguments."""
    return cast(Function, numba.njit(inline="always")(function))


# In a kernel `int(x)` keeps an unsigned type, and unsigned mixed with signed becomes a float.
signed = cast(Callable[[Any], int], np.int64)
