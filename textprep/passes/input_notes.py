"""Notes where the inputs lie, so that `inspect` and the report can show a document's text."""

import os
from urllib.parse import quote

from textprep import storage
from textprep.dataset.manifest import Manifest
from textprep.inspection.input_locations import (
    DocumentIndex,
    HowRead,
    InputLocations,
    NotedFile,
    NotedStep,
    Stretch,
    write_locations,
)
from textprep.passes.run import CorpusRun
from textprep.readers.units import InputFile
from textprep.steps.base import RecordStep, Step
from textprep.steps.decontamination.benchmarks import READING
from textprep.steps.decontamination.step import Decontaminate
from textprep.steps.extract.step import Extract


def note_inputs(
    run: CorpusRun,
    manifest: Manifest,
    documents: DocumentIndex | None = None,
    earlier: InputLocations | None = None,
) -> None:
    """An append adds its files and documents to the `earlier` note."""
    note = earlier or InputLocations()
    if documents and (old := note.documents) and old.cache == documents.cache:
        columns = documents.columns if documents.records else old.columns
        parts, records = old.parts + documents.parts, old.records + documents.records
        documents = DocumentIndex(old.cache, columns, parts, records)
    note.documents = documents
    for source in run.sources:
        settings = source.works[0].reading.model_dump(mode="json")
        steps = list(map(_note_step, source.source.steps))
        stored = [n for n, work in enumerate(source.works) if any(map(_is_costly, work.plan.steps))]
        cache = encode_path(run.ctx.cache.root) if stored else ""
        for file_set in source.file_sets:
            asked = next((done.encoded.tally.asked for done in file_set.passes[0]), ((), False))
            if (how_read := HowRead(settings, *asked, steps, cache)) not in note.how_read:
                note.how_read.append(how_read)
            number = note.how_read.index(how_read)
            for passes in zip(*file_set.passes, strict=True):
                results = [(passes[n].encoded.file, passes[n].encoded.maker) for n in stored]
                for index, part in enumerate(passes[0].unit.ranges):
                    if not part.start:
                        note.files[part.file.name] = _note_file(part.file, number)
                    stretch = Stretch(part.start, part.end, passes[0].lines_before, index, results)
                    note.files[part.file.name].stretches.append(stretch)

    for step in (step for step in run.corpus.steps if isinstance(step, Decontaminate)):
        from textprep.steps.decontamination.items import ASKED_FIELDS

        note.benchmarks = benchmarks = note.benchmarks or InputLocations()
        settings = READING | {"decontaminate_field": list(step.fields)}
        if (how_read := HowRead(settings, ASKED_FIELDS, is_whole=True)) not in benchmarks.how_read:
            benchmarks.how_read.append(how_read)
        for name, file in step.files.items():
            benchmarks.files[name] = _note_file(file, benchmarks.how_read.index(how_read))
            benchmarks.files[name].stretches.append(Stretch(0, file.size, 0))
    write_locations(run.ctx.output, manifest, note)


def _is_costly(step: Step) -> bool:
    return isinstance(step, RecordStep) and step.ends_pass


def _note_step(step: Step) -> NotedStep:
    if isinstance(step, Extract):
        edit = {"extract": step.extractor, "takes_fields": step.takes_fields}
        return NotedStep(step.reason, edit, is_stored=True)
    return NotedStep(step.reason, step.recorded if step.edits else None, _is_costly(step))


def encode_path(path: str) -> str:
    public = path if storage.is_local(path) else storage.public_url(path)
    return quote(os.fsencode(public), safe="/:@ ")


def _note_file(file: InputFile, how_read: int) -> NotedFile:
    had_secret = not storage.is_local(file.path) and storage.public_url(file.path) != file.path
    declared = file.table, file.settings, file.stamp if file.settled else None, file.members
    return NotedFile(encode_path(file.path), how_read, [], had_secret, *declared)
