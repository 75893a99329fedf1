"""The user's own modules: those that are neither installed nor part of Python.

Their source is read once, on the driver. That copy is what is hashed and what every node runs, so
no edit in mid-run, stale import or missing file can part a result from its key.
"""

import ast
import importlib
import linecache
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from importlib import util
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

LIBRARY_FOLDERS = {"site-packages", "dist-packages"}
NEVER_USER_MODULES = {*sys.stdlib_module_names, "textprep", "__main__"}


class ModuleSource(NamedTuple):
    name: str
    path: str | None  # a folder without `__init__.py` has none
    code: bytes
    folders: tuple[str, ...] | None = None  # of a package's modules


def is_user_module(name: str, places: Sequence[str]) -> bool:
    """`places` has a module's file, or else its folders."""
    if name.partition(".")[0] in NEVER_USER_MODULES or not places:
        return False
    return not any(_is_installed(name, Path(place)) for place in places)


def is_only_in_memory(name: str) -> bool:
    """Whether the running program made this module, which no import could find."""
    is_made = name in sys.modules and not getattr(sys.modules[name], "__spec__", None)
    return name == "__main__" or (is_made and "." not in name and name not in NEVER_USER_MODULES)


def _is_installed(name: str, place: Path) -> bool:
    if LIBRARY_FOLDERS & set(place.parts):
        return True
    # `pip install --target` fills a folder of any name.
    depth = name.count(".") + (place.name == "__init__.py")
    return any(
        name.partition(".")[0] in _installed_packages(top) for top in place.parents[depth:][:1]
    )


@cache
def _installed_packages(folder: Path) -> set[str]:
    lines = [
        line for path in folder.glob("*.dist-info/RECORD") for line in path.read_bytes().split()
    ]
    return {os.fsdecode(line).partition("/")[0].partition(".")[0] for line in lines}


def find_sources(
    names: Iterable[str], root: str | None, known: Iterable[ModuleSource] = ()
) -> list[ModuleSource]:
    """Those of these modules that are the user's, the `known` ones, and all that they import.

    A module is looked for in the folder `root` first. None of them runs.
    """
    importlib.invalidate_caches()
    found: dict[str, ModuleSource | None] = {source.name: source for source in known}
    waiting = [*names, *(name for source in found.values() for name in find_imports(source))]

    def find(name: str) -> ModuleSource | None:
        if name not in found:
            parent, _, last = name.rpartition(".")
            if parent:
                folders = (package := find(parent)) and package.folders
                spec = PathFinder.find_spec(last, folders) if folders else None
            else:
                spec = _top_level_spec(name, root)
            found[name] = _read_module(name, spec) if spec else None
            waiting.extend(find_imports(found[name]))
        return found[name]

    while waiting:
        find(waiting.pop())
    return sorted(source for source in found.values() if source)


def _top_level_spec(name: str, root: str | None) -> ModuleSpec | None:
    with suppress(ImportError, ValueError):
        in_root = root and PathFinder.find_spec(name, [root, *sys.path])
        return in_root or util.find_spec(name)
    return None


def _read_module(name: str, spec: ModuleSpec) -> ModuleSource | None:
    locations = spec.submodule_search_locations
    folders = None if locations is None else tuple(locations)
    if not is_user_module(name, [spec.origin] if spec.origin else folders or ()):
        return None
    if not spec.origin:
        return ModuleSource(name, None, b"", folders)
    if not spec.origin.endswith(".py") or not os.path.isfile(spec.origin):  # compiled, or zipped
        return None
    return ModuleSource(name, spec.origin, Path(spec.origin).read_bytes(), folders)


def find_imports(source: ModuleSource | None) -> Iterator[str]:
    """Those within functions too. `from a import b` may import a module `a.b`."""
    if not source:
        return
    try:
        tree = ast.parse(source.code)
    except (SyntaxError, ValueError):  # running it will say so
        return
    package = source.name if source.folders else source.name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                module = util.resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{module}.{alias.name}" for alias in node.names)


def show_in_tracebacks(path: str, lines: list[str]) -> None:
    """Without a time of change, Python never looks for the file itself."""
    linecache.cache[path] = sum(map(len, lines)), None, lines, path


class Importer:
    """Within `with`, imports of these modules get our copies. Outside, the program has its own."""

    def __init__(self, sources: Iterable[ModuleSource], root: str | None = None) -> None:
        self.sources = {source.name: source for source in sources}
        self.roots = [root] if root else []
        self._outside: dict[str, ModuleType] = {}  # whichever copies are not in `sys.modules` now

    def __enter__(self) -> None:
        self._swap_modules()
        sys.meta_path.insert(0, self)
        sys.path[:0] = self.roots

    def __exit__(self, *_: object) -> None:
        for root in self.roots:
            if root in sys.path:
                sys.path.remove(root)
        sys.meta_path.remove(self)
        self._swap_modules()

    def _swap_modules(self) -> None:
        leaving = {name: sys.modules.pop(name) for name in self.sources if name in sys.modules}
        sys.modules.update(self._outside)
        self._outside = leaving

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not (source := self.sources.get(name)):
            return None
        spec = ModuleSpec(name, self, origin=source.path)  # type: ignore[arg-type]
        spec.has_location = source.path is not None
        spec.submodule_search_locations = None if source.folders is None else list(source.folders)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """Python's own kind will do."""

    def exec_module(self, module: ModuleType) -> None:
        source = self.sources[module.__name__]
        if source.path:
            code = compile(source.code, source.path, "exec", dont_inherit=True)
            show_in_tracebacks(source.path, util.decode_source(source.code).splitlines(True))
            exec(code, vars(module))
