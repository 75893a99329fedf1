"""The environment variables and the installed libraries that the user's code names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import metadata
from types import CodeType

from textprep.hashing import key_of
from textprep.steps.apply.modules import NEVER_THE_USERS, Source, imports_of


def key_of_surroundings(
    sources: Sequence[Source], modules: Iterable[str], codes: Iterable[CodeType] = ()
) -> str:
    """For the cache alone. A manifest is the same on every machine."""
    modules, codes = set(modules), list(codes)
    for source in sources:
        modules.update(imports_of(source))
        with suppress(SyntaxError, ValueError):  # running it will say so
            codes.append(compile(source.code, source.name, "exec", dont_inherit=True))
    modules -= {source.name for source in sources}
    names = sorted({name for code in codes for name in _variables_in(code)})
    return key_of(ascii([(name, os.environ[name]) for name in names]), _releases_of(modules))


def _variables_in(code: CodeType) -> Iterator[str]:
    """Those that are set, and whose names stand in a function that reads the environment."""
    reads_some = not {"environ", "getenv"}.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _variables_in(constant)
        elif reads_some and isinstance(constant, str) and constant.strip("_").isidentifier():
            yield from [constant] if constant in os.environ else ()


def _releases_of(modules: set[str]) -> list[tuple[str, str]]:
    packages = {name.partition(".")[0] for name in modules} - NEVER_THE_USERS
    installed = metadata.packages_distributions() if packages else {}
    names = {name for package in packages for name in installed.get(package, ())}
    return [(name, metadata.version(name)) for name in sorted(names)]
