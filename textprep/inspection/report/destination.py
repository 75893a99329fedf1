"""Where a report may go: outside its dataset, and over nothing but an earlier report."""

import os

from textprep import storage
from textprep.errors import UsageError

OPENING = "<!doctype html>\n<!-- textprep report -->"


def check_destination(path: str, folder: str) -> None:
    shown = storage.shown(path)
    if f"{_resolved(path)}/".startswith(f"{_resolved(folder).rstrip('/')}/"):
        raise UsageError(
            f"{shown} is inside the dataset, where it would be a stray file. "
            "Name a place outside it with -o."
        )
    entry = storage.status(path)
    if entry is None:
        return
    if entry.kind != "file" or storage.read(path, 0, len(OPENING)) != OPENING.encode():
        raise UsageError(f"{shown} exists and is no textprep report. Name another file with -o.")


def _resolved(path: str) -> str:
    return os.path.realpath(path) if storage.is_local(path) else path
