"""`phases.json`: the versions of a run's phases that belong together. It is written last."""

import msgspec
from msgspec import Struct

from textprep import storage
from textprep.dataset.manifest import (
    FORMAT_VERSION,
    PHASES,
    Count,
    Name,
    NewerFormat,
    load_manifest,
    to_json,
)
from textprep.dataset.versions import id_of
from textprep.errors import DataError


class PhaseRecord(Struct):
    name: Name  # which is its folder's
    version: str


class SourceInRun(Struct):
    """One source's part in the train splits of all phases."""

    name: str | None  # None for a plain corpus
    tokens_available: Count  # with each document once
    tokens_written: Count
    epochs: float


class Phases(Struct, kw_only=True):
    format_version: int = FORMAT_VERSION
    phases: list[PhaseRecord]  # in the order of training
    sources: list[SourceInRun]


def write_phases(folder: str, phases: Phases) -> None:
    if to_json(phases) != storage.read_if_present(f"{folder}/{PHASES}"):
        storage.write(f"{folder}/{PHASES}", [to_json(phases)])


def list_phases(folder: str) -> list[PhaseRecord]:
    """There are none in any other kind of folder."""
    if (data := storage.read_if_present(path := f"{folder}/{PHASES}")) is None:
        return []
    try:
        found = msgspec.json.decode(data, type=Phases)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{storage.shown(path)} is damaged ({error}). Build again.") from None
    if found.format_version > FORMAT_VERSION:
        raise NewerFormat(f"{storage.shown(path)} is from a newer textprep. Upgrade.")
    return found.phases


def list_datasets(folder: str) -> list[str]:
    """The folder itself, or those of its phases. It refuses phases of different builds."""
    phases = list_phases(folder)
    for phase in phases:
        if id_of(load_manifest(f"{folder}/{phase.name}")) != phase.version:
            raise DataError(
                f"{storage.shown(folder)}/{phase.name} is not the version that {PHASES} lists, so "
                "the phases may overlap. A build was cut off, or is at work: let one finish."
            )
    return [f"{folder}/{phase.name}" for phase in phases] or [folder]
