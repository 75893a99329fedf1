"""The user's functions. Each has a name, a hash for the cache's keys, and a way to travel."""

import importlib
import inspect
import linecache
import os
import pickle
import signal
import sys
import textwrap
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from copy import deepcopy
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, cast
from uuid import uuid4

from textprep.config.base import SURROGATE
from textprep.config.steps import Function
from textprep.engine.payload import Pickler, SentByValue
from textprep.errors import UsageError, suggest
from textprep.hashing import checksum, key_of
from textprep.steps.apply.dependencies import (
    Fingerprint,
    OpenedFiles,
    compile_sources,
    environment_key,
    names_places,
)
from textprep.steps.apply.modules import (
    NEVER_USER_MODULES,
    Importer,
    ModuleSource,
    find_sources,
    is_only_in_memory,
    show_in_tracebacks,
)

MOST_LOADED = 8  # functions that a process keeps, each with its modules and their models
MOST_OPENED = 1000  # then the code starts afresh, or each result would list a file for every record
FORMS = "Write it like module:function or file.py:function."
OUR_FILES = (f"{Path(__file__).parents[2]}{os.sep}", importlib.__file__, "<frozen importlib")
MOST_SUMMARY_CHARACTERS = 300


def resolve_function(
    setting: str | Function, version: str | None
) -> "NamedFunction | GivenFunction":
    if not isinstance(setting, str):
        return GivenFunction(setting, version)
    module, _, attribute = setting.rpartition(":")
    if is_only_in_memory(module):
        return GivenFunction(_find_function(sys.modules[module], attribute, setting), version)
    return NamedFunction(setting, version)


class LoadedFunction(NamedTuple):
    function: Function
    importer: Importer  # call it within this
    opened: OpenedFiles  # and this


class NamedFunction:
    """`module:function` or `file.py:function`. Its modules travel as source."""

    def __init__(self, typed: str, version: str | None) -> None:
        place, _, self.attribute = typed.rpartition(":")
        if not place or not all(name.isidentifier() for name in self.attribute.split(".")):
            raise UsageError(f"--apply {typed!r} does not name a function. {FORMS}")
        self.typed = typed
        if place.endswith(".py") or os.sep in place:
            source = _read_source(place, typed)
            self.module, self.root = source.name, os.path.dirname(str(source.path))
            self.sources = tuple(find_sources([], self.root, known=[source]))
        elif all(name.isidentifier() for name in place.split(".")):
            self.module, self.root = place, os.getcwd()
            self.sources = tuple(find_sources([place], self.root))
        else:
            raise UsageError(f"--apply {typed!r} does not name a module. {FORMS}")
        self.name = f"{self.module}:{self.attribute}"
        self.module_hash: str | None = None  # if it is installed
        codes = compile_sources(self.sources)
        self.version = key_of(version, environment_key(self.sources, codes, [self.module]))
        _check_callable(self.load().function, typed)
        imported = self._import()
        if self.module_hash and (installed := _read_installed(imported.module)):
            codes += compile_sources([installed])
        self.reads_places = names_places(codes)
        self.hash = key_of(self.name, self.module_hash, _hash_sources(self.sources))
        # What the import has read is known already, and may differ in which files it took.
        self.cache_key = key_of(self.version, imported.read_at_once)
        self.paths = [source.path for source in self.sources]

    def _import(self) -> "_Imported":
        with _loading(self.typed):
            arguments = self.module, self.sources, self.root, self.version
            return cast(_Imported, _load_current(_import_module, *arguments))

    def load(self) -> LoadedFunction:
        module, importer, opened, _ = self._import()
        if self.module not in importer.sources:  # it is installed, so each node has its own
            installed = _read_installed(module)
            found = checksum([installed.code]) if installed else ""
            if self.module_hash not in (None, found):
                raise UsageError(
                    f"--apply {self.typed!r}: a node has another {self.module} than the driver. "
                    "Install the same release on every node."
                )
            self.module_hash = found
        return LoadedFunction(_find_function(module, self.attribute, self.typed), importer, opened)


class GivenFunction(SentByValue):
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
        self.sources = tuple(find_sources(names, root=None))
        self.paths = [source.path for source in self.sources] + [
            code.co_filename for code in self.fingerprint.codes if os.path.exists(code.co_filename)
        ]
        modules = [*self.fingerprint.libraries, *self.fingerprint.imports]
        codes = [*self.fingerprint.codes, *compile_sources(self.sources)]
        self.version = key_of(version, environment_key(self.sources, codes, modules))
        self.reads_places = self.fingerprint.reads_places or names_places(codes)
        # A change in an object that does not show its content can never be ruled out.
        self.is_never_reused = bool(self.fingerprint.unseen) and version is None
        self.cache_key = uuid4().hex if self.is_never_reused else self.version

        unused = self.fingerprint.hash, OpenedFiles()
        self.first_fingerprint, self.kept = self.filled.get(self.fingerprint.hash, unused)
        self.hash = key_of(self.first_fingerprint, _hash_sources(self.sources))
        if changed := self.kept.first_changed():
            raise UsageError(
                f"--apply {self.name!r} may still hold what it read from {changed!r} in an earlier "
                "job, and that file has changed. Define the function anew, keep the content with "
                "functools.cache, or name the function like 'file.py:function'."
            )
        for cached in self.fingerprint.caches:  # so that it opens its files again
            cached.cache_clear()
        self.opened.hashes, self.files_noted = {}, 0

    def load(self) -> LoadedFunction:
        self.opened.hashes |= self.kept.hashes
        return LoadedFunction(self.function, Importer([]), self.opened)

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
                f"--apply {self.name!r} cannot be sent to the workers ({summarize_error(error)}). "
                "Put it in a file and name it like 'file.py:function', or pass --executor inline."
            ) from None
        files = {code.co_filename for code in self.fingerprint.codes}
        lines = {path: linecache.getlines(path) for path in files}
        parts = self.name, data, self.sources, lines, self.version, self.kept, self.reads_places
        return ReceivedFunction, parts


class ReceivedFunction(NamedTuple):
    """What a `GivenFunction` is on a worker."""

    name: str
    pickled: bytes  # straight from the driver, and never stored
    sources: tuple[ModuleSource, ...]
    lines: dict[str, list[str]]  # of its files and notebook cells
    version: str
    kept: OpenedFiles  # those whose content may be in the pickle
    reads_places: bool

    def load(self) -> LoadedFunction:
        for path, lines in self.lines.items():
            show_in_tracebacks(path, lines)
        with _loading(self.name):
            loaded: LoadedFunction = _load_current(
                _unpickle, self.pickled, self.sources, self.version
            )
        loaded.opened.hashes |= self.kept.hashes
        return loaded


# Loading


class _Imported(NamedTuple):
    module: Any
    importer: Importer
    opened: OpenedFiles
    read_at_once: list[str]  # the hashes of what the import itself has opened


def _load_current(load: Any, *arguments: object) -> Any:
    """The copy of the code that this process keeps, unless it may hold a file's old content."""
    opened = load(*arguments).opened
    if len(opened.hashes) > MOST_OPENED or opened.first_changed():
        load.cache_clear()
    return load(*arguments)


# With a new `version`, a module runs again, and so reads its data files again.
@lru_cache(MOST_LOADED)
def _import_module(
    name: str, sources: tuple[ModuleSource, ...], root: str, version: str
) -> _Imported:
    importer, opened = Importer(sources, root), OpenedFiles()
    with importer, opened:
        module = importlib.import_module(name)
    return _Imported(module, importer, opened, sorted(opened.lasting().values()))


@lru_cache(MOST_LOADED)
def _unpickle(pickled: bytes, sources: tuple[ModuleSource, ...], version: str) -> LoadedFunction:
    importer, opened = Importer(sources), OpenedFiles()
    with importer, opened:
        return LoadedFunction(pickle.loads(pickled), importer, opened)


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
        shown = format_traceback(error)
        details = f"\n{shown}" if "\n" in shown else ""
        raise UsageError(
            f"--apply {name!r} cannot be loaded ({summarize_error(error)}). {fix}{details}"
        ) from None


def _find_function(holder: Any, attribute: str, typed: str) -> Any:
    for name in attribute.split("."):
        if not hasattr(holder, name):
            names = [other for other, _ in inspect.getmembers(holder, callable) if other[0] != "_"]
            advice = suggest(name, names) if names else "It has no functions at all."
            raise UsageError(f"--apply {typed!r}: there is no function {name!r}. {advice}")
        holder = getattr(holder, name)
    return holder


def _check_callable(function: Any, name: str) -> None:
    try:
        with suppress(ValueError):  # some built-in functions do not say what they take
            inspect.signature(function, follow_wrapped=False).bind({})
    except TypeError as error:
        raise UsageError(
            f"--apply {name!r} cannot be called with a record ({error}). "
            "It must be a function of one argument."
        ) from None


def _read_source(place: str, typed: str) -> ModuleSource:
    path = Path(os.path.abspath(os.path.expanduser(place)))
    try:
        code = path.read_bytes()
    except OSError as error:
        raise UsageError(
            f"--apply {typed!r}: cannot read {str(path)!r} ({error.strerror}). "
            "Name a Python file on this machine."
        ) from None
    name = "".join(letter if letter.isalnum() else "_" for letter in path.stem)
    return ModuleSource(f"{name}_" if name in NEVER_USER_MODULES else name, str(path), code)


def _read_installed(module: Any) -> ModuleSource | None:
    with suppress(OSError, AttributeError, TypeError):  # a built-in module has no file
        return ModuleSource(module.__name__, module.__file__, Path(module.__file__).read_bytes())
    return None


def _hash_sources(sources: tuple[ModuleSource, ...]) -> list[tuple[str, str]]:
    return [(source.name, checksum([source.code])) for source in sources if source.path]


def _name_of(function: Callable[..., object]) -> str:
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


# What the user's code raised, in the user's terms


def summarize_error(error: BaseException) -> str:
    """Such as "KeyError: 'title'"."""
    *_, last = traceback.TracebackException(type(error), error, None).format_exception_only()
    # Between words, since half an address would escape `pii`.
    line = textwrap.shorten(last.strip().partition("\n")[0], MOST_SUMMARY_CHARACTERS).rstrip(".")
    return SURROGATE.sub("\ufffd", line)


def format_traceback(error: BaseException) -> str:
    """As Python would print it, without our frames."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(OUR_FILES)]
    return SURROGATE.sub("\ufffd", "".join(shown.format()).rstrip())


def is_termination(error: BaseException) -> bool:
    """SIGTERM's handler raises `SystemExit` in whichever code is running."""
    handler = getattr(signal.getsignal(signal.SIGTERM), "__code__", None)
    return any(frame.f_code is handler for frame, _ in traceback.walk_tb(error.__traceback__))
