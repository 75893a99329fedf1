"""Why a command failed, for a scheduler: `--json` prints it, and a run record keeps it."""

from typing import Self

from msgspec import Struct

from textprep.errors import TextprepError


class Failure(Struct):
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
