"""The libraries of the extra `curate`. A worker on another machine may lack them too."""

import socket
from importlib import import_module, metadata
from typing import Any

from textprep.errors import missing_extra

EXTRA = "curate"


def release_of(library: str, flag: str) -> str:
    try:
        return metadata.version(library)
    except metadata.PackageNotFoundError:
        raise missing_extra(EXTRA, flag) from None


def imported(module: str, flag: str) -> Any:
    try:
        return import_module(module)
    except ImportError:
        raise missing_extra(EXTRA, f"On {this_machine()}, {flag}") from None


def this_machine() -> str:
    return f"the machine {socket.gethostname()}"
