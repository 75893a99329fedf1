"""Changes a library for a while, where it has no argument for what we need."""

from collections.abc import Iterator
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
