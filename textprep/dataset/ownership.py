"""Whose an output folder is. textprep writes only to an empty folder, or to one of its own."""

import json
from contextlib import suppress

from textprep import storage
from textprep.dataset.card import SIGNATURE
from textprep.dataset.folder import CARD, STATE
from textprep.dataset.manifest import MANIFEST
from textprep.errors import UsageError

OWNER = f"{STATE}/owner"
HARMLESS = {STATE, ".DS_Store", ".git", ".gitattributes", ".gitignore", ".gitkeep", "lost+found"}


def owner_of(output: str) -> str:
    """What textprep keeps in this folder: "dataset", "tokenizer" or nothing."""
    if owner := storage.read_if_present(f"{output}/{OWNER}"):
        return owner.decode(errors="replace")
    with suppress(ValueError, TypeError, KeyError, RecursionError):
        manifest = json.loads(storage.read_if_present(f"{output}/{MANIFEST}") or "")
        if manifest["format_version"] and "inputs" in manifest:
            return "dataset" if "splits" in manifest else "tokenizer"
    return ""


def check_ownership(output: str, holds: str) -> None:
    """`holds` is "dataset" or "tokenizer"."""
    entry = storage.status(output)
    if entry and entry.kind != "folder":
        raise UsageError(f"The output {storage.shown(output)} is a file. Name a folder.")
    names = [child.name for child in storage.children(output) if child.name not in HARMLESS]
    foreign = names if owner_of(output) != holds else []
    if not foreign and CARD in names and holds == "dataset":
        foreign = [] if SIGNATURE.encode() in storage.read(f"{output}/{CARD}") else [CARD]
    if foreign:
        listed = ", ".join(map(storage.shown, foreign[:3])) + (", ..." if foreign[3:] else "")
        raise UsageError(
            f"{storage.shown(output)} holds files that are no part of a textprep {holds} "
            f"({listed}). Choose a new or empty folder for --output, or move them away."
        )


def claim(output: str, holds: str) -> None:
    if storage.read_if_present(f"{output}/{OWNER}") != holds.encode():
        storage.write(f"{output}/{OWNER}", [holds.encode()])
