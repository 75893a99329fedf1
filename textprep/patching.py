"""Changes a library for a while, where it has no argument for what we need."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def replaced(owner: object, **replacements: object) -> Iterator[None]:
    """Give a class or module other attributes until the block ends."""
    # From `vars`, so that a static method is put back as one.
    originals = {name: vars(owner)[name] for name in replacements}
    try:
        for name, value in replacements.items():
            setattr(owner, name, value)
        yield
    finally:
        for name, value in originals.items():
            setattr(owner, name, value)


@contextmanager
def replaced_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these until the block ends. What a library sets meanwhile is undone too."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)
