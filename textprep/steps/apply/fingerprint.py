"""A hash of what a Python object would do: its code, and the values that the code refers to.

A pickle would not serve. It has files' paths, and sets in an order that changes with each process.
"""

import copyreg
import dis
import io
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from types import CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

from textprep.hashing import checksum, key_of
from textprep.steps.apply.modules import is_only_in_memory, is_the_users

PLAIN = (type(None), bool, int, float, complex, str, type(...))
WITHOUT_CONTENT = (io.IOBase, type(threading.Lock()), type(threading.RLock()))
CACHED_FUNCTION = type(cache(print))
CODE_PARTS = (
    *("co_code", "co_consts", "co_names", "co_varnames", "co_freevars", "co_exceptiontable"),
    *("co_argcount", "co_posonlyargcount", "co_kwonlyargcount", "co_flags"),
)


class Fingerprint:
    def __init__(self, value: object) -> None:
        self.modules: dict[str, ModuleType] = {}  # the user's own, of which it holds a part
        self.imports: set[str] = set()  # what its functions import when they run
        self.codes: list[CodeType] = []  # of the user's functions
        self.libraries: set[str] = set()  # the other modules of which it holds a part
        self.caches: list[Any] = []  # its functions that `functools.cache` wraps
        self.unseen: set[str] = set()  # the types of objects that do not show their content
        # Each object is held, so that no other can take its id.
        self._seen: dict[int, tuple[object, str]] = {}
        self.hash = key_of(self._of(value))

    def _of(self, value: Any) -> str:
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
            return list(map(self._of, value))
        if isinstance(value, set | frozenset):
            return sorted(map(self._of, value)), self._of(getattr(value, "__dict__", None))
        if type(value) in (dict, MappingProxyType):
            return [(self._of(key), self._of(inner)) for key, inner in list(value.items())]
        if isinstance(value, CodeType):
            return [self._of(getattr(value, name)) for name in CODE_PARTS]
        if isinstance(value, FunctionType):
            return self._function(value)
        if isinstance(value, ModuleType):
            is_own = self._note_module(value.__name__)
            return value.__name__, is_own and self._of(_defined_in(value))
        if isinstance(value, type):
            is_own = self._note_module(value.__module__)
            return value.__qualname__, self._of(
                (value.__bases__, _defined_in(value)) if is_own else value.__module__
            )
        return self._of(self._state_of(value))

    def _function(self, function: FunctionType) -> object:
        module, code = function.__globals__.get("__name__", "__main__"), function.__code__
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # an empty one
                cells.append(cell.cell_contents)
        # A library's function may hold the user's, as a decorator does.
        held = [code, cells, getattr(function, "__wrapped__", None)]
        if not self._note_module(module):
            return module, self._of(held)
        self.codes.append(code)
        names = sorted(set(self._globals_in(code)) & function.__globals__.keys() - {"__file__"})
        used = {name: function.__globals__[name] for name in names}
        return self._of(
            [*held, function.__defaults__, function.__kwdefaults__, vars(function), used]
        )

    def _globals_in(self, code: CodeType) -> Iterator[str]:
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
                yield from self._globals_in(constant)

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
        if not is_the_users(module.__name__, places) and not is_only_in_memory(module.__name__):
            self.libraries.add(module.__name__)
            return False
        self.modules[module.__name__] = module
        return True


def _defined_in(holder: type | ModuleType) -> dict[str, object]:
    """Without Python's own notes, such as `__file__`."""
    return {
        name: value
        for name, value in sorted(vars(holder).items())
        if isinstance(value, FunctionType | staticmethod | classmethod)
        or not (name.startswith(("__", "_abc_")) or _is_slot(value))
    }


def _is_slot(value: object) -> bool:
    return type(value).__name__ in ("member_descriptor", "_tuplegetter")
