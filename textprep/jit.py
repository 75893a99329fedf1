"""Numba, set up once. Importing this costs 0.3 s, so the default build never does.

Kernels avoid `:=`, which Numba fails to type.
"""

import fcntl
import gc
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
import xxhash
from llvmlite import ir
from numba.core import caching, cgutils, event
from numba.extending import intrinsic, register_jitable

from textprep import compiling

ROOT = Path(__file__).parent
LOCATORS = ",".join(f"{__name__}.{name}" for name in ("_InChosenFolder", "_InTree", "_InHome"))
Function = TypeVar("Function", bound=Callable[..., Any])
# Or a thread could hold a kernel's lock and wait for Numba's, which one that needs that kernel has.
_ONE_THREAD = threading.RLock()


def kernel(function: Function) -> Function:
    """Compile on first call, and keep the machine code on disk where a folder is writable."""
    chosen = numba.config.CACHE_LOCATOR_CLASSES  # put back, since the user may have kernels too
    numba.config.CACHE_LOCATOR_CLASSES = chosen or LOCATORS
    try:
        compiled = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True)(function)
    except RuntimeError:  # a read-only install and no writable cache folder
        return cast(Function, numba.njit(nogil=True)(function))
    finally:
        numba.config.CACHE_LOCATOR_CLASSES = chosen
    lock = f"{compiled.stats.cache_path}/{function.__module__}.{function.__name__}.lock"
    compiled.compile = partial(_compile_alone, compiled.compile, lock)
    return cast(Function, compiled)


def _compile_alone(compile_or_load: Callable[[Any], Any], lock: str, signature: Any) -> Any:
    """While one process compiles a kernel, the others wait for it, and then load it."""
    with _ONE_THREAD, ExitStack() as stack:
        with suppress(OSError):  # a disk without locks only costs time
            fcntl.flock(stack.enter_context(open(lock, "a")), fcntl.LOCK_EX)
        if gc.isenabled():  # it would take a tenth of the time
            gc.disable()
            stack.callback(gc.enable)
        return compile_or_load(signature)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Numba tells it only of what its cache lacks."""

    def on_start(self, started: Any) -> None:
        if started.data["dispatcher"].py_func.__module__.startswith("textprep."):
            compiling.announce()

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


class _NamedBySources:
    """Puts a hash of the sources in the names of a kernel's cache files.

    Numba itself checks only the kernel's file, and so would keep an old helper's code. It also
    unpickles the types in an old index before that check, which fails if one has moved.
    """

    def __init__(self, function: Callable[..., Any], path: str) -> None:
        super().__init__(function, path)  # type: ignore[call-arg]
        self._name = f"{function.__code__.co_firstlineno}-{_hash_sources(Path(path).parent)}"

    def get_disambiguator(self) -> str:
        return self._name


class _InChosenFolder(_NamedBySources, caching.UserProvidedCacheLocator): ...  # type: ignore[misc]


class _InTree(_NamedBySources, caching.InTreeCacheLocator): ...  # type: ignore[misc]


class _InHome(_NamedBySources, caching.UserWideCacheLocator): ...  # type: ignore[misc]


@cache
def _hash_sources(folder: Path) -> str:
    """Of the files from which a kernel may take helpers, constants and types.

    Besides this one and `arrays`, those are the files with kernels in its folder and above it.
    """
    folders = [above for above in (folder, *folder.parents) if above.is_relative_to(ROOT)]
    sources = map(Path.read_bytes, sorted(p for above in folders for p in above.glob("[!.]*.py")))
    shared = [(ROOT / name).read_bytes() for name in ("jit.py", "arrays.py")]
    with_kernels = [source for source in sources if b"textprep.jit" in source]
    return xxhash.xxh3_64_hexdigest(b"".join(shared + with_kernels))


def inlined(function: Function) -> Function:
    """A helper of kernels that makes no array, and so needs no reference counting.

    Outside a kernel it is plain Python. `njit` would compile it anew for each constant argument.
    """
    options = {"forceinline": True, "_nrt": False, "no_cfunc_wrapper": True}
    return cast(Function, register_jitable(**options)(function))


# In a kernel `int(x)` keeps an unsigned type, and unsigned mixed with signed becomes a float.
signed = cast(Callable[[Any], int], np.int64)


@inlined
def times(left: int, right: int) -> int:
    """The low 64 bits. Numba lets the compiler assume that signed numbers never overflow."""
    return signed(np.uint64(left) * np.uint64(right))


@inlined
def plus(left: int, right: int) -> int:
    """The low 64 bits, as with `times`."""
    return signed(np.uint64(left) + np.uint64(right))


@inlined
def mixed(value: int) -> int:
    """A hash of a 64-bit number: every bit of it depends on every bit of `value`."""
    value = times(value ^ value >> 32 & 0xFFFFFFFF, -0x2917014799A6026D)
    value = times(value ^ value >> 32 & 0xFFFFFFFF, -0x2917014799A6026D)
    return value ^ value >> 32 & 0xFFFFFFFF


def _byte_address(context: Any, builder: Any, array_type: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.gep(builder.bitcast(data, ir.IntType(8).as_pointer()), [offset])


def _load_word(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = _byte_address(context, builder, signature.args[0], *arguments)
        return builder.load(builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return numba.int64(array, numba.int64), generate


def _store_word(_: Any, array: Any, offset: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _byte_address(context, builder, signature.args[0], *arguments[:2])
        builder.store(arguments[2], builder.bitcast(address, ir.IntType(64).as_pointer()), align=1)

    return numba.void(array, numba.int64, numba.int64), generate


def _prefetch(_: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _byte_address(context, builder, signature.args[0], *arguments)
        int32 = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, int32(0), int32(3), int32(1)])

    return numba.void(array, numba.int64), generate


# In kernels only: the eight bytes at a byte offset, and a hint that they will be needed soon.
load_word = cast(Callable[[Any, int], int], intrinsic(_load_word))
store_word = cast(Callable[[Any, int, int], None], intrinsic(_store_word))
prefetch = cast(Callable[[Any, int], None], intrinsic(_prefetch))
