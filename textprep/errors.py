"""Failures that users are expected to meet. Each message has the cause, the place and the fix."""

import difflib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Self

from msgspec import Struct

from textprep.redaction import escaped, without_secrets


class TextprepError(Exception):
    """Bad data or a failed check."""

    exit_status = 1
    kind = "check"  # as `--json` names it
    retryable = False  # whether the same command may succeed later, with nothing mended
    with_flags = ""  # the message for the command line, once it has been reworded for Python
    details: Mapping[str, object] = {}  # what `--json` prints beside the error

    def __str__(self) -> str:
        return without_secrets(super().__str__())  # it may quote whatever was typed


class UsageError(TextprepError, ValueError):
    """A wrong setting, or settings that clash."""

    exit_status, kind = 2, "usage"


class Unreachable(UsageError):
    """A Ray or a Hub that does not answer. Its name may be wrong, or it may be down."""

    kind, retryable = "unreachable", True


class DataError(TextprepError, ValueError):
    """A file that cannot be read as what it claims to be."""

    kind = "data"


class NothingToWrite(DataError):
    pass


class InputInFlux(DataError):
    """A file that someone is still writing."""

    retryable = True


class TooMuchLost(DataError):
    kind = "shrink"


class TooMuchDropped(DataError):
    kind = "dropped"


class StrictRefusal(DataError):
    kind = "strict"


class StorageError(TextprepError):
    """A disk or object store that refused."""

    kind = "storage"


class StorageFailing(StorageError):
    """One that kept failing in a way that passes, such as a timeout."""

    retryable = True


class Busy(TextprepError):
    """Another run has the output."""

    kind, retryable = "busy", True


class ClusterFault(TextprepError):
    """Ray lost nodes, workers or results."""

    kind, retryable = "cluster", True


class OutOfResources(TextprepError):
    """Memory, or a node's disk."""

    kind = "resources"


def nearest_class(error: TextprepError) -> type[TextprepError]:
    """Of this module's, which take only a message and which a worker can name to the driver."""
    return next(base for base in type(error).__mro__ if base.__module__ == __name__)


def suggest(typed: str, known: Iterable[str]) -> str:
    """`suggest("nyp", ["npy", "bin"])` is "Did you mean 'npy'?"; with no near miss, the list."""
    choices = sorted(known)
    if close := difflib.get_close_matches(typed.lower(), choices, n=1):
        return f"Did you mean {close[0]!r}?"
    return f"Choose from: {', '.join(choices)}."


def some_of(names: Sequence[str]) -> str:
    """Such as "a, b, c and 12 more"."""
    return escaped(", ".join(names[:3])) + (f" and {len(names) - 3:,} more" if names[3:] else "")


@contextmanager
def errors_prefixed(place: str) -> Iterator[None]:
    """Starts the message of any failure within with `place`. Its kind stays."""
    try:
        yield
    except TextprepError as error:
        error.args = (f"{place}: {error}",)
        raise


def in_source(name: str | None) -> AbstractContextManager[None]:
    """`name` is None outside a mix."""
    return errors_prefixed(f"In the source {name!r}") if name else nullcontext()


def strict_refusal(undone: str, warnings: Iterable[str]) -> StrictRefusal:
    """`undone` is such as "committed"."""
    listed = "".join(f"\n- {escaped(warning)}" for warning in warnings)
    return StrictRefusal(
        f"Nothing was {undone}, since --strict allows no warning. Mend these, or leave it out:"
        + listed
    )


def missing_extra(extra: str, purpose: str) -> UsageError:
    return UsageError(
        f"{purpose} needs the {extra!r} extra. "
        f"Install it from your textprep checkout with: pip install '.[{extra}]'"
    )


class Failure(Struct):
    """Why a command failed, for a scheduler: `--json` prints it, and a run record keeps it."""

    kind: str
    message: str
    retryable: bool

    @classmethod
    def of(cls, error: BaseException) -> Self:
        if isinstance(error, KeyboardInterrupt | SystemExit):  # the latter for SIGTERM
            return cls("interrupted", "The command was stopped by a signal.", retryable=True)
        if isinstance(error, TextprepError):
            return cls(error.kind, _as_unicode(error.with_flags or str(error)), error.retryable)
        return cls("internal", _as_unicode(f"{type(error).__name__}: {error}"), retryable=False)


def _as_unicode(message: str) -> str:
    return message.encode(errors="backslashreplace").decode()
