"""The user's functions. Each has a name, a hash for the cache's keys, and a way to travel."""

import inspect
import linecache
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from textprep.config.curating import Function
from textprep.curation.apply.failures import is_termination, summary_of, traceback_of
from textprep.curation.apply.fingerprint import Fingerprint
from textprep.curation.apply.modules import (
    NEVER_THE_USERS,
    Importer,
    Source,
    is_only_in_memory,
    show_in_tracebacks,
    sources_of,
)
from textprep.curation.sending import Pickler, SentByValue
from textprep.errors import UsageError, suggest
from textprep.hashing import checksum, key_of

MOST_LOADED = 8  # functions that a process keeps, each with its modules and their models
FORMS = "Write it like module:function or file.py:function."


class Loaded(NamedTuple):
    function: Function
    importer: Importer  # call it within this


class Named:
    """`module:function` or `file.py:function`. Its modules travel as source."""

    def __init__(self, typed: str, version: str | None) -> None:
        place, _, self.attribute = typed.rpartition(":")
        if not place or not all(name.isidentifier() for name in self.attribute.split(".")):
            raise UsageError(f"--apply {typed!r} does not name a function. {FORMS}")
        self.typed, self.version = typed, version
        if place.endswith(".py") or os.sep in place:
            own = _source_of_file(place, typed)
            self.module, self.root = own.name, os.path.dirname(str(own.path))
            self.sources = tuple(sources_of([], self.root, known=[own]))
        elif all(name.isidentifier() for name in place.split(".")):
            self.module, self.root = place, os.getcwd()
            self.sources = tuple(sources_of([place], self.root))
        else:
            raise UsageError(f"--apply {typed!r} does not name a module. {FORMS}")
        self.name = f"{self.module}:{self.attribute}"
        self.module_hash: str | None = None
        _check_callable(self.load().function, typed)
        self.hash = key_of(self.name, self.module_hash, _hashes_of(self.sources))

    def load(self) -> Loaded:
        with _loading(self.typed):
            module, importer = _imported(self.module, self.sources, self.root, self.version)
        if self.module not in importer.sources:  # it is installed, so each node has its own
            found = _hash_of_file(module)
            if self.module_hash not in (None, found):
                raise UsageError(
                    f"--apply {self.typed!r}: a node has another {self.module} than the driver. "
                    "Install the same release on every node."
                )
            self.module_hash = found
        return Loaded(_function_in(module, self.attribute, self.typed), importer)


class Given(SentByValue):
    """A callable of the running program. It travels with the values that it refers to."""

    def __init__(self, function: Function, version: str | None) -> None:
        self.function, self.name, self.version = function, _name_of(function), version
        _check_callable(function, self.name)
        try:
            self.fingerprint = Fingerprint(function)
        except RecursionError:
            raise UsageError(
                f"--apply {self.name!r} refers to objects that are nested too deeply to be "
                "compared. Put it in a file that makes them, and name it like 'file.py:function'."
            ) from None
        names = [*self.fingerprint.modules, *self.fingerprint.imports]
        self.sources = tuple(sources_of(names, root=None))
        self.hash = key_of(self.fingerprint.hash, _hashes_of(self.sources))

    def load(self) -> Loaded:
        return Loaded(self.function, Importer([]))

    def reduced(self, pickled: Pickler) -> tuple[Any, ...]:
        try:
            data = pickled(self.function, self.fingerprint.modules.values())
        except Exception as error:  # whatever a class raises to say that it cannot be copied
            raise UsageError(
                f"--apply {self.name!r} cannot be sent to Ray's workers ({summary_of(error)}). Put "
                "it in a file and name it like 'file.py:function', or pass --executor inline."
            ) from None
        lines = {path: linecache.getlines(path) for path in self.fingerprint.files}
        return Received, (self.name, data, self.sources, lines, self.version)


class Received(NamedTuple):
    """What a `Given` is on a worker."""

    name: str
    pickled: bytes  # straight from the driver, and never stored
    sources: tuple[Source, ...]
    lines: dict[str, list[str]]  # of its files and notebook cells
    version: str | None

    def load(self) -> Loaded:
        for path, lines in self.lines.items():
            show_in_tracebacks(path, lines)
        with _loading(self.name):
            return _unpickled(self.pickled, self.sources, self.version)


def function_for(setting: str | Function, version: str | None) -> Named | Given:
    if not isinstance(setting, str):
        return Given(setting, version)
    module, _, attribute = setting.rpartition(":")
    if is_only_in_memory(module):
        return Given(_function_in(sys.modules[module], attribute, setting), version)
    return Named(setting, version)


def _function_in(holder: Any, attribute: str, typed: str) -> Any:
    for name in attribute.split("."):
        if not hasattr(holder, name):
            names = [own for own, _ in inspect.getmembers(holder, callable) if own[0] != "_"]
            advice = suggest(name, names) if names else "It has no functions at all."
            raise UsageError(f"--apply {typed!r}: there is no function {name!r}. {advice}")
        holder = getattr(holder, name)
    return holder


# With a new `version`, a module runs again, and so reads its data files again.
@lru_cache(MOST_LOADED)
def _imported(
    module: str, sources: tuple[Source, ...], root: str, version: str | None
) -> tuple[Any, Importer]:
    importer = Importer(sources, root)
    with importer:
        return import_module(module), importer


@lru_cache(MOST_LOADED)
def _unpickled(pickled: bytes, sources: tuple[Source, ...], version: str | None) -> Loaded:
    importer = Importer(sources)
    with importer:
        return Loaded(pickle.loads(pickled), importer)


@contextmanager
def _loading(name: str) -> Iterator[None]:
    try:
        with redirect_stdout(sys.stderr):
            yield
    except (Exception, SystemExit) as error:
        if is_termination(error):
            raise
        fix = "Correct it."
        if isinstance(error, ImportError):
            fix = "Check the name. A library must be installed on every node."
        elif isinstance(error, SystemExit):
            fix = "Put a script's own work under `if __name__ == '__main__':`."
        shown = traceback_of(error)
        details = f"\n{shown}" if "\n" in shown else ""
        raise UsageError(
            f"--apply {name!r} cannot be loaded ({summary_of(error)}). {fix}{details}"
        ) from None


def _source_of_file(place: str, typed: str) -> Source:
    path = Path(os.path.abspath(os.path.expanduser(place)))
    try:
        code = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"--apply {typed!r}: cannot read {str(path)!r} ({error.strerror}). "
            "Name a Python file on this machine."
        ) from None
    name = "".join(letter if letter.isalnum() else "_" for letter in path.stem)
    return Source(f"{name}_" if name in NEVER_THE_USERS else name, str(path), code)


def _hashes_of(sources: tuple[Source, ...]) -> list[tuple[str, str]]:
    return [(source.name, checksum([source.code])) for source in sources if source.path]


def _hash_of_file(module: Any) -> str:
    with suppress(OSError, AttributeError, TypeError):  # a built-in module has none
        return checksum([Path(module.__file__).read_bytes()])
    return ""


def _name_of(function: Callable[..., object]) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _check_callable(function: Any, name: str) -> None:
    try:
        with suppress(ValueError):  # some built-in functions do not say what they take
            inspect.signature(function, follow_wrapped=False).bind({})
    except TypeError as error:
        raise UsageError(
            f"--apply {name!r} cannot be called with a record ({error}). "
            "It must be a function of one argument."
        ) from None
