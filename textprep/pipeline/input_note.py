"""Notes where the inputs lie, so that `inspect` and the report can show a document's text."""

import os
from collections.abc import Mapping
from urllib.parse import quote

from textprep import storage
from textprep.dataset.manifest import Manifest
from textprep.inspection.whereabouts import (
    HowRead,
    NotedFile,
    Stretch,
    Whereabouts,
    write_whereabouts,
)
from textprep.pipeline.benchmarks.naming import READING
from textprep.pipeline.reading import ReadingStage
from textprep.readers.units import InputFile
from textprep.steps.decontamination.records import ASKED


def note_inputs(
    reading: ReadingStage,
    benchmarks: Mapping[str, InputFile],
    manifest: Manifest,
    earlier: Whereabouts | None = None,
) -> None:
    """An append adds its files to the `earlier` note."""
    note = earlier or Whereabouts()
    for file_set in reading.file_sets:
        settings = file_set.work.reading.model_dump(mode="json")
        asked = next((unit.receipt.tally.asked for unit in file_set.units), ((), False))
        if (how_read := HowRead(settings, *asked)) not in note.how_read:
            note.how_read.append(how_read)
        number = note.how_read.index(how_read)
        for unit, _, lines_before, *_ in file_set.placed_units():
            for file_range, before in zip(unit.ranges, lines_before, strict=True):
                if not file_range.start:
                    note.files[file_range.file.name] = _noted(file_range.file, number)
                stretch = Stretch(file_range.start, file_range.end, before)
                note.files[file_range.file.name].stretches.append(stretch)
    if benchmarks:
        note.benchmarks = Whereabouts([HowRead(dict(READING), ASKED, is_whole=True)])
        for name, file in benchmarks.items():
            note.benchmarks.files[name] = _noted(file, 0)
            note.benchmarks.files[name].stretches.append(Stretch(0, file.size, 0))
    write_whereabouts(reading.space.output, manifest, note)


def _noted(file: InputFile, how_read: int) -> NotedFile:
    path = file.path if storage.is_local(file.path) else storage.public_url(file.path)
    encoded = quote(os.fsencode(path), safe="/:@ ")
    stamp = file.stamp if file.settled else None
    declared = file.table, file.settings, stamp, file.members
    return NotedFile(encoded, how_read, [], path != file.path, *declared)
