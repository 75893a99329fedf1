"""What the user's code raised, in the user's terms."""

import importlib
import os
import signal
import textwrap
import traceback
from pathlib import Path

from textprep.config.base import SURROGATE

OUR_FILES = (f"{Path(__file__).parents[2]}{os.sep}", importlib.__file__, "<frozen importlib")
MOST_SUMMARY_CHARACTERS = 300


def summary_of(error: BaseException) -> str:
    """Such as "KeyError: 'title'"."""
    *_, last = traceback.TracebackException(type(error), error, None).format_exception_only()
    # Between words, since half an address would escape `pii`.
    line = textwrap.shorten(last.strip().partition("\n")[0], MOST_SUMMARY_CHARACTERS).rstrip(".")
    return SURROGATE.sub("\ufffd", line)


def traceback_of(error: BaseException) -> str:
    """As Python would print it, without our frames."""
    shown = traceback.TracebackException.from_exception(error)
    shown.stack[:] = [frame for frame in shown.stack if not frame.filename.startswith(OUR_FILES)]
    return SURROGATE.sub("\ufffd", "".join(shown.format()).rstrip())


def is_termination(error: BaseException) -> bool:
    """SIGTERM's handler raises `SystemExit` in whichever code is running."""
    handler = getattr(signal.getsignal(signal.SIGTERM), "__code__", None)
    return any(frame.f_code is handler for frame, _ in traceback.walk_tb(error.__traceback__))
