"""Failures that users are expected to meet. Each message has the cause, the place and the fix."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager


class TextprepError(Exception):
    """Bad data or a failed check."""

    exit_status = 1
    with_flags = ""  # the message for the command line, once it has been reworded for Python


class UsageError(TextprepError, ValueError):
    """A wrong setting, or settings that clash."""

    exit_status = 2


class DataError(TextprepError, ValueError):
    """A file that cannot be read as what it claims to be."""


class NothingToWrite(DataError):
    pass


class StorageError(TextprepError):
    """A disk or object store that refused or kept failing."""


def suggest(typed: str, known: Iterable[str]) -> str:
    """`suggest("nyp", ["npy", "bin"])` is "Did you mean 'npy'?"; with no near miss, the list."""
    choices = sorted(known)
    if close := difflib.get_close_matches(typed.lower(), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def some_of(names: Sequence[str]) -> str:
    """Such as "a, b, c and 12 more"."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if names[3:] else "")


@contextmanager
def errors_prefixed(place: str) -> Iterator[None]:
    """Starts the message of any failure within with `place`. Its kind stays."""
    try:
        yield
    except TextprepError as error:
        error.args = (f"{place}: {error}",)
        raise


def strict_refusal(undone: str, warnings: Iterable[str]) -> DataError:
    """`undone` is such as "committed"."""
    listed = "".join(f"\n- {warning}" for warning in warnings)
    return DataError(
        f"Nothing was {undone}, since --strict allows no warning. Mend these, or leave it out:"
        + listed
    )


def missing_extra(extra: str, purpose: str) -> UsageError:
    return UsageError(
        f"{purpose} needs the {extra!r} extra. "
        f"Install it from your textprep checkout with: pip install '.[{extra}]'"
    )
