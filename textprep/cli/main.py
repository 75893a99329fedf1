"""The process: its signals, its heap and its exit status."""

import os
import signal
import sys
from collections.abc import Mapping

from textprep.cli import jobs, datasets  # noqa: F401  # isort: skip (each adds its commands)
from textprep.cli.app import app
from textprep.cli.terminal import print_json, reserve_stdout, say_error, stdout
from textprep.engine.resources import tune_heap
from textprep.errors import Failure, TextprepError, UsageError


def _exit_on_signal(*_: object) -> None:
    raise SystemExit(128 + signal.SIGTERM)


def run_command() -> int:
    """Returns the exit status."""
    try:
        app(prog_name="textprep")
    except TextprepError as error:
        say_error(error.with_flags or str(error))
        _print_if_asked(error, error.details)
        return error.exit_status
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        # Typer exits while it handles its own refusal of a command line.
        refusal = getattr(stop.__context__, "format_message", None)
        if stop.code:
            _print_if_asked(UsageError(refusal()) if refusal else stop)
        return stop.code
    except Exception as error:
        _print_if_asked(error)
        raise
    return 0


def _print_if_asked(error: BaseException, details: Mapping[str, object] = {}) -> None:
    if "--json" in sys.argv:  # the command line may be what has failed
        print_json({**details, "error": Failure.of(error)})


def main() -> None:
    signal.signal(signal.SIGTERM, _exit_on_signal)
    tune_heap()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if "--json" in sys.argv:
        reserve_stdout()
    status = run_command()
    # All is closed by now, and unloading Ray's and Numba's modules would take half a second.
    stdout().flush()
    sys.stderr.flush()
    os._exit(status)
