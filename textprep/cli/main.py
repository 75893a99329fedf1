"""The process: its signals, its heap and its exit status."""

import gc
import os
import signal
import sys
from importlib import import_module

from textprep.cli.app import app
from textprep.cli.terminal import say
from textprep.errors import TextprepError
from textprep.execution.heap import tune_heap

# Each adds its commands, in the order of --help.
for _module in ("jobs", "inspection", "reporting", "export", "upkeep"):
    import_module(f"{__package__}.{_module}")


def _terminated(*_: object) -> None:
    raise SystemExit(128 + signal.SIGTERM)


def main() -> None:
    signal.signal(signal.SIGTERM, _terminated)
    gc.set_threshold(100_000)  # at the default, collecting takes a fifth of the time to start
    tune_heap()
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    status = 0
    try:
        app(prog_name="textprep")
    except TextprepError as error:
        say(f"error: {error.with_flags or error}", error=True)
        status = error.exit_status
    except SystemExit as stop:
        if not isinstance(stop.code, int):
            raise
        status = stop.code
    # All is closed by now, and unloading Ray's and Numba's modules would take half a second.
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)
