"""All that a function's result depends on beside the record, as hashes for the cache's keys."""

import copyreg
import dis
import hashlib
import io
import os
import re
import stat
import sys
import sysconfig
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property, lru_cache
from importlib import metadata, util
from pathlib import Path
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import xxhash

from textprep.hashing import checksum, key_of
from textprep.steps.apply.modules import (
    LIBRARY_FOLDERS,
    NEVER_USER_MODULES,
    ModuleSource,
    find_imports,
    is_only_in_memory,
    is_user_module,
)

PLAIN = (type(None), bool, int, float, complex, str, type(...))
WITHOUT_CONTENT = (io.IOBase, type(threading.Lock()), type(threading.RLock()))
CACHED_FUNCTION = type(cache(print))
CODE_PARTS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)
PLACE_FIELD = re.compile(r"(?<!\w)_(file|record)\b")

AUDIT_EVENTS = frozenset({"open", "os.listdir", "os.scandir", "sqlite3.connect"})
NOT_DATA = (
    *(f"{sysconfig.get_path(name)}/" for name in ("stdlib", "platstdlib")),
    *(f"{Path(__file__).parents[2]}/", "/proc/", "/sys/"),
)
NOT_READING = os.O_WRONLY | os.O_TRUNC | os.O_EXCL | os.O_APPEND
MISSING = ""
SETTLED_SECONDS = 2  # until then, another edit could leave a file's times as they are

_running = threading.local()  # `files` is set while this thread runs the user's code


class Fingerprint:
    """A hash of what a Python object would do: its code, and the values that the code refers to.

    A pickle would not serve. It has files' paths, and sets in an order that changes with each
    process.
    """

    def __init__(self, value: object) -> None:
        self.modules: dict[str, ModuleType] = {}  # the user's own, of which it holds a part
        self.imports: set[str] = set()  # what its functions import when they run
        self.codes: list[CodeType] = []  # of the user's functions
        self.libraries: set[str] = set()  # the other modules of which it holds a part
        self.caches: list[Any] = []  # its functions that `functools.cache` wraps
        self.unseen: set[str] = set()  # the types of objects that do not show their content
        self.reads_places = False  # whether any of its texts names `_file` or `_record`
        # Each object is held, so that no other can take its id.
        self._seen: dict[int, tuple[object, str]] = {}
        self.hash = key_of(self._hash(value))

    def _hash(self, value: Any) -> str:
        if type(value) is str and PLACE_FIELD.search(value):
            self.reads_places = True
        if type(value) in PLAIN:
            return hex(value) if type(value) is int else ascii(value)
        if id(value) not in self._seen:
            self._seen[id(value)] = value, "within itself"
            self._seen[id(value)] = value, key_of(type(value).__name__, self._parts(value))
        return self._seen[id(value)][1]

    def _parts(self, value: Any) -> object:
        if type(value) in (bytes, bytearray):
            return checksum([value])
        if type(value) in (list, tuple):
            return list(map(self._hash, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self._hash, value)), self._hash(getattr(value, "__dict__", None))
        if type(value) in (dict, MappingProxyType):
            return [(self._hash(key), self._hash(inner)) for key, inner in list(value.items())]
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            is_users = self._note_module(value.__name__)
            return value.__name__, is_users and self._hash(_members(value))
        if isinstance(value, type):
            is_users = self._note_module(value.__module__)
            return value.__qualname__, self._hash(
                (value.__bases__, _members(value)) if is_users else value.__module__
            )
        return self._hash(self._state_of(value))

    def _code(self, code: CodeType) -> object:
        # Its names are texts too, but an attribute that is called `_file` is no field.
        reads_places = self.reads_places or names_places([code])
        parts = [self._hash(getattr(code, name)) for name in CODE_PARTS]
        self.reads_places = reads_places
        return parts

    def _function(self, function: FunctionType) -> object:
        module, code = function.__globals__.get("__name__", "__main__"), function.__code__
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty one
                cells.append(cell.cell_contents)
        # A library's function may hold the user's, as a decorator does.
        held = [code, cells, getattr(function, "__wrapped__", None)]
        if not self._note_module(module):
            return module, self._hash(held)
        self.codes.append(code)
        names = sorted(set(self._global_names(code)) & function.__globals__.keys() - {"__file__"})
        used = {name: function.__globals__[name] for name in names}
        return self._hash(
            [*held, function.__defaults__, function.__kwdefaults__, vars(function), used]
        )

    def _global_names(self, code: CodeType) -> Iterator[str]:
        imported = ""
        for instruction in dis.get_instructions(code):
            if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                yield instruction.argval
            elif instruction.opname == "IMPORT_NAME":
                self.imports.add(imported := instruction.argval)
            elif instruction.opname == "IMPORT_FROM":
                self.imports.add(f"{imported}.{instruction.argval}")
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from self._global_names(constant)

    def _state_of(self, value: Any) -> object:
        if isinstance(value, MethodType):
            return value.__func__, value.__self__
        if isinstance(value, property):
            return value.fget
        if isinstance(value, cached_property):
            return value.func
        if isinstance(value, WITHOUT_CONTENT):
            return None
        if isinstance(value, CACHED_FUNCTION):
            self.caches.append(value)
        try:
            if not self._note_module(type(value).__module__) and hasattr(value, "__wrapped__"):
                return value.__wrapped__  # as `functools.cache` and `staticmethod` have
            reducer = copyreg.dispatch_table.get(type(value))
            state = reducer(value) if reducer else value.__reduce_ex__(4)
        except Exception:  # whatever its class raises to say that it cannot be copied
            self.unseen.add(type(value).__qualname__)
            return type(value)
        if isinstance(state, str):
            return getattr(value, "__module__", None), state
        return *state[:3], *(list(items or ()) for items in state[3:5])

    def _note_module(self, name: str | None) -> bool:
        """Whether what it defines is the user's. Code that belongs to no module is."""
        module = sys.modules.get(name or "")
        if module is None or name == "__main__":
            return True
        file = getattr(module, "__file__", None)
        places = [file] if file else list(getattr(module, "__path__", ()))
        if not is_user_module(module.__name__, places) and not is_only_in_memory(module.__name__):
            self.libraries.add(module.__name__)
            return False
        self.modules[module.__name__] = module
        return True


def _members(holder: type | ModuleType) -> dict[str, object]:
    """Without Python's own notes, such as `__file__`."""
    return {
        name: value
        for name, value in sorted(vars(holder).items())
        if isinstance(value, FunctionType | staticmethod | classmethod)
        or not (name.startswith(("__", "_abc_")) or _is_slot(value))
    }


def _is_slot(value: object) -> bool:
    return type(value).__name__ in ("member_descriptor", "_tuplegetter")


# What the code names: a record's place, environment variables and libraries


def compile_sources(sources: Iterable[ModuleSource]) -> list[CodeType]:
    codes = []
    for source in sources:
        with suppress(SyntaxError, ValueError):  # running it will say so
            codes.append(compile(source.code, source.name, "exec", dont_inherit=True))
    return codes


def names_places(codes: Iterable[CodeType]) -> bool:
    """Whether it may read `_file` or `_record`. Only then can a file's name change its result."""
    return any(PLACE_FIELD.search(text) for code in codes for _, text in _text_constants(code))


def environment_key(
    sources: Sequence[ModuleSource], codes: Iterable[CodeType], modules: Iterable[str]
) -> str:
    """Of the variables that the code names, and the releases of these and the imported modules.

    It is for the cache alone. A manifest is the same on every machine.
    """
    imported = {*modules, *(name for source in sources for name in find_imports(source))}
    imported -= {source.name for source in sources}
    variables = {
        text: os.environ[text]
        for code in codes
        for holder, text in _text_constants(code)
        if {"environ", "getenv"}.intersection(holder.co_names)
        and text.strip("_").isidentifier()
        and text in os.environ
    }
    return key_of(ascii(sorted(variables.items())), _installed_releases(imported))


def _text_constants(code: CodeType) -> Iterator[tuple[CodeType, str]]:
    """Each with the function that it stands in."""
    constants = list(code.co_consts)
    while constants:
        constant = constants.pop()
        if isinstance(constant, str):
            yield code, constant
        elif isinstance(constant, tuple | frozenset):
            constants += constant
        elif isinstance(constant, CodeType):
            yield from _text_constants(constant)


def _installed_releases(modules: set[str]) -> list[tuple[str, str]]:
    packages = {name.partition(".")[0] for name in modules} - NEVER_USER_MODULES
    installed = metadata.packages_distributions() if packages else {}
    names = {name for package in packages for name in installed.get(package, ())}
    return [(name, metadata.version(name)) for name in sorted(names)]


# The files that the code reads


class OpenedFiles:
    """Within `with`, it notes what this thread reads. Python reports each `open` to an audit hook.

    The files are known only once the code has run, so they cannot be hashed into a result's name.
    The result lists them instead, and is reused only while they are the same.

    It lasts as long as the code's own state does, since that may keep what only one call has read.
    """

    def __init__(self) -> None:
        self.hashes: dict[str, str] = {}  # by path, as each was when it was first opened

    def __enter__(self) -> None:
        _add_hook()
        _running.files = self

    def __exit__(self, *_: object) -> None:
        _running.files = None

    def lasting(self) -> dict[str, str]:
        """Without the temporary ones, which the code has deleted again."""
        found = self.hashes.items()
        self.hashes = {path: hash for path, hash in found if not hash or os.path.exists(path)}
        return self.hashes

    def first_changed(self) -> str | None:
        return next((path for path, hash in self.hashes.items() if hash_path(path) != hash), None)


@cache
def _add_hook() -> None:
    sys.addaudithook(_on_audit_event)


def _on_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in AUDIT_EVENTS or not (files := getattr(_running, "files", None)):
        return
    if isinstance(arguments[0], int) or (event == "open" and arguments[2] & NOT_READING):
        return
    path = os.fsdecode(arguments[0] or ".")
    if path in files.hashes:
        return
    whole = os.path.abspath(path)
    # Every import lists the folders of `sys.path`, and the output often lies in one of them.
    if (
        whole.startswith(NOT_DATA)
        or LIBRARY_FOLDERS.intersection(whole.split(os.sep))
        or whole in map(os.path.abspath, sys.path)
    ):
        return
    if path.endswith(".pyc") and os.path.basename(os.path.dirname(path)) == "__pycache__":
        path = util.source_from_cache(path)  # of a module that is found as the code runs
    _running.files = None  # hashing opens it too
    try:
        files.hashes[path] = hash_path(path)
    finally:
        _running.files = files


def hash_path(path: str) -> str:
    """Of a file's bytes, or of the names in a folder."""
    try:
        status = os.stat(path)
        if stat.S_ISDIR(status.st_mode):
            return key_of(ascii(sorted(set(os.listdir(path)) - {"__pycache__"})))
        if not stat.S_ISREG(status.st_mode):  # reading a pipe would take its content away
            return MISSING
        is_settled = time.time() - status.st_ctime > SETTLED_SECONDS
        stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _hash_file(path, stamp if is_settled else object())
    except (OSError, ValueError):  # the user's own call is about to fail too
        return MISSING


@lru_cache(10_000)
def _hash_file(path: str, stamp: object) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
