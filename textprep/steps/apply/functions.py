"""The user's functions. Each has a name, a hash for the cache's keys, and a way to travel."""

import inspect
import linecache
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from copy import deepcopy
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast
from uuid import uuid4

from textprep.config.curating import Function
from textprep.engine.sending import Pickler, SentByValue
from textprep.errors import UsageError, suggest
from textprep.hashing import checksum, key_of
from textprep.steps.apply.failures import is_termination, summary_of, traceback_of
from textprep.steps.apply.fingerprint import Fingerprint
from textprep.steps.apply.modules import (
    NEVER_THE_USERS,
    Importer,
    Source,
    is_only_in_memory,
    show_in_tracebacks,
    sources_of,
)
from textprep.steps.apply.opened_files import OpenedFiles
from textprep.steps.apply.surroundings import key_of_surroundings

MOST_LOADED = 8  # functions that a process keeps, each with its modules and their models
MOST_OPENED = 1000  # then the code starts afresh, or each result would list a file for every record
FORMS = "Write it like module:function or file.py:function."


class Loaded(NamedTuple):
    function: Function
    importer: Importer  # call it within this
    opened: OpenedFiles  # and this


class Named:
    """`module:function` or `file.py:function`. Its modules travel as source."""

    def __init__(self, typed: str, version: str | None) -> None:
        place, _, self.attribute = typed.rpartition(":")
        if not place or not all(name.isidentifier() for name in self.attribute.split(".")):
            raise UsageError(f"--apply {typed!r} does not name a function. {FORMS}")
        self.typed = typed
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
        self.version = key_of(version, key_of_surroundings(self.sources, [self.module]))
        _check_callable(self.load().function, typed)
        self.hash = key_of(self.name, self.module_hash, _hashes_of(self.sources))
        # What the import has read is known already, and may differ in which files it took.
        self.cache_key = key_of(self.version, self._import().read_at_once)
        self.paths = [source.path for source in self.sources]

    def _import(self) -> "_Imported":
        with _loading(self.typed):
            arguments = self.module, self.sources, self.root, self.version
            return cast(_Imported, _up_to_date(_imported, *arguments))

    def load(self) -> Loaded:
        module, importer, opened, _ = self._import()
        if self.module not in importer.sources:  # it is installed, so each node has its own
            found = _hash_of_file(module)
            if self.module_hash not in (None, found):
                raise UsageError(
                    f"--apply {self.typed!r}: a node has another {self.module} than the driver. "
                    "Install the same release on every node."
                )
            self.module_hash = found
        return Loaded(_function_in(module, self.attribute, self.typed), importer, opened)


class Given(SentByValue):
    """A callable of the running program. It travels with the values that it refers to."""

    # The program's callables may share state, so they share one note of what they have read.
    opened = OpenedFiles()
    # By the fingerprint of a callable that has changed its own state: that before, and its files.
    filled: ClassVar[dict[str, tuple[str, OpenedFiles]]] = {}

    def __init__(self, function: Function, version: str | None) -> None:
        self.function, self.name = function, _name_of(function)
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
        self.paths = [source.path for source in self.sources] + [
            code.co_filename for code in self.fingerprint.codes if os.path.exists(code.co_filename)
        ]
        modules = [*self.fingerprint.libraries, *self.fingerprint.imports]
        surroundings = key_of_surroundings(self.sources, modules, self.fingerprint.codes)
        self.version = key_of(version, surroundings)
        # A change in an object that does not show its content can never be ruled out.
        self.is_never_reused = bool(self.fingerprint.unseen) and version is None
        self.cache_key = uuid4().hex if self.is_never_reused else self.version

        unused = self.fingerprint.hash, OpenedFiles()
        self.first_fingerprint, self.kept = self.filled.get(self.fingerprint.hash, unused)
        self.hash = key_of(self.first_fingerprint, _hashes_of(self.sources))
        if changed := self.kept.first_changed():
            raise UsageError(
                f"--apply {self.name!r} may still hold what it read from {changed!r} in an earlier "
                "job, and that file has changed. Define the function anew, keep the content with "
                "functools.cache, or name the function like 'file.py:function'."
            )
        for cached in self.fingerprint.caches:  # so that it opens its files again
            cached.cache_clear()
        self.opened.hashes, self.files_noted = {}, 0

    def load(self) -> Loaded:
        self.opened.hashes |= self.kept.hashes
        return Loaded(self.function, Importer([]), self.opened)

    def note_state(self) -> None:
        """After its calls. A later job must know it again, if it has kept what it has read."""
        if len(self.opened.lasting()) > self.files_noted:
            self.files_noted = len(self.opened.hashes)
            if (now := Fingerprint(self.function).hash) != self.first_fingerprint:
                self.filled[now] = self.first_fingerprint, deepcopy(self.opened)

    def reduced(self, pickled: Pickler) -> tuple[Any, ...]:
        try:
            data = pickled(self.function, self.fingerprint.modules.values())
        except Exception as error:  # whatever a class raises to say that it cannot be copied
            raise UsageError(
                f"--apply {self.name!r} cannot be sent to Ray's workers ({summary_of(error)}). Put "
                "it in a file and name it like 'file.py:function', or pass --executor inline."
            ) from None
        files = {code.co_filename for code in self.fingerprint.codes}
        lines = {path: linecache.getlines(path) for path in files}
        return Received, (self.name, data, self.sources, lines, self.version, self.kept)


class Received(NamedTuple):
    """What a `Given` is on a worker."""

    name: str
    pickled: bytes  # straight from the driver, and never stored
    sources: tuple[Source, ...]
    lines: dict[str, list[str]]  # of its files and notebook cells
    version: str
    kept: OpenedFiles  # those whose content may be in the pickle

    def load(self) -> Loaded:
        for path, lines in self.lines.items():
            show_in_tracebacks(path, lines)
        with _loading(self.name):
            loaded: Loaded = _up_to_date(_unpickled, self.pickled, self.sources, self.version)
        loaded.opened.hashes |= self.kept.hashes
        return loaded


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


class _Imported(NamedTuple):
    module: Any
    importer: Importer
    opened: OpenedFiles
    read_at_once: list[str]  # the hashes of what the import itself has opened


def _up_to_date(load: Any, *arguments: object) -> Any:
    """The copy of the code that this process keeps, unless it may hold a file's old content."""
    opened = load(*arguments).opened
    if len(opened.hashes) > MOST_OPENED or opened.first_changed():
        load.cache_clear()
    return load(*arguments)


# With a new `version`, a module runs again, and so reads its data files again.
@lru_cache(MOST_LOADED)
def _imported(name: str, sources: tuple[Source, ...], root: str, version: str) -> _Imported:
    importer, opened = Importer(sources, root), OpenedFiles()
    with importer, opened:
        module = import_module(name)
    return _Imported(module, importer, opened, sorted(opened.lasting().values()))


@lru_cache(MOST_LOADED)
def _unpickled(pickled: bytes, sources: tuple[Source, ...], version: str) -> Loaded:
    importer, opened = Importer(sources), OpenedFiles()
    with importer, opened:
        return Loaded(pickle.loads(pickled), importer, opened)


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
