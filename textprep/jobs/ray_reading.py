"""`textprep.ray.read`: a job's units and readers, with the documents as tables, and no cache."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa

from textprep.arrays import offsets_of
from textprep.config.keywords import CorpusKeywords
from textprep.config.loading import load_settings
from textprep.config.sections import Corpus, Reading
from textprep.errors import UsageError
from textprep.hashing import Buffer
from textprep.jobs.ray_steps import as_strings, check_keywords, make_pass, warn
from textprep.passes.input_warnings import UnitNotes, check_input
from textprep.passes.sources import check_input_format, plan_units
from textprep.readers.corpus import find_corpus, leave_out_held_out
from textprep.readers.documents import Batch
from textprep.readers.range_reader import RangeReader
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import Unit

MOST_SHOWN_REJECTIONS = 3  # of one unit


class ReadingPlan(NamedTuple):
    settings: Corpus
    by_file: list[bytes]  # encoded lists of units: a large file's, or one of several small files
    units: int


def plan_reading(inputs: Any, given: Mapping[str, object]) -> ReadingPlan:
    def keep(rows: Buffer) -> str:
        raise UsageError("Name files, or a dataset on the Hub.")

    check_keywords(given, CorpusKeywords)
    if "max_rejected" in given:
        raise UsageError("--max-rejected needs the ledger of textprep.build. Leave it out.")
    settings = load_settings(Corpus, {**given, "inputs": () if inputs is None else inputs})
    check_input_format(settings)
    listing = find_corpus(settings, (), keep)
    if not settings.split and len(listing.splits) > 1:
        listing.warnings.append("Only the train split is read. Choose another with --split.")
        leave_out_held_out(listing, settings.split)
    if len(listing.splits) > 1:
        splits = ", ".join(listing.splits)
        raise UsageError(f"A Ray dataset cannot keep {splits} apart. Read one --split at a time.")
    warn(listing.warnings)
    by_file: list[list[Unit]] = []
    for unit in (units := plan_units(listing.files, settings)):
        if not unit.ranges[0].start:
            by_file.append([])
        by_file[-1].append(unit)
    return ReadingPlan(settings, list(map(msgspec.msgpack.encode, by_file)), len(units))


class Locate:
    """From a file's number to its units, each with the lines or rows that come before it."""

    def __init__(self, plan: ReadingPlan) -> None:
        self.plan, self.libraries = plan, list[str]()

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        settings = self.plan.settings.section(Reading)
        for number in table["id"].to_pylist():
            units = msgspec.msgpack.decode(self.plan.by_file[number], type=list[Unit])
            counts = [RangeReader(unit.ranges[0], settings).count_lines() for unit in units[:-1]]
            encoded = list(map(msgspec.msgpack.encode, units))
            yield pa.table({"unit": encoded, "lines_before": offsets_of(counts)})


class Read:
    def __init__(self, settings: Corpus) -> None:
        self.settings, self.plan = settings, make_pass(settings)
        self.libraries = self.plan.libraries

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        for row in table.to_pylist():
            unit = msgspec.msgpack.decode(row["unit"], type=Unit)
            reader = UnitReader(unit, self.settings.section(Reading))
            if self.settings.on_error == "skip":
                # Damage at a file's end condemns all of it, and no row can be called back.
                reader.attempt(lambda again: sum(1 for _ in self.plan.read(again)))
                reader.start_over()
            for batch in self.plan.read(reader):
                cleaned, _ = self.plan.run(batch, (), lambda step: step.load())
                yield self._as_table(cleaned, unit, row["lines_before"])
            self._review(reader, unit)

    def _as_table(self, batch: Batch, unit: Unit, lines_before: int) -> pa.Table:
        columns = {
            "text": as_strings(batch.texts),
            "file": pa.array(unit.file_names, pa.string()).take(batch.table["file"]),
            "record": batch.table["record"].to_numpy() + np.int64(lines_before),
        }
        return pa.table(columns | ({"id": batch.table["id"]} if self.settings.id_field else {}))

    def _review(self, reader: UnitReader, unit: Unit) -> None:
        for file in reader.files:
            file.check_unchanged(by_status_alone=True)
        reader.tally_files()
        warnings, _ = check_input([UnitNotes(0, "", unit, reader.tally)], [self.settings])
        warn(warnings)
        warn(
            f"{reader.files[bad.file].place(bad.record)} was skipped: {bad.reason}."
            for bad in reader.rejections[:MOST_SHOWN_REJECTIONS]
        )
        if (more := len(reader.rejections) - MOST_SHOWN_REJECTIONS) > 0:
            warn([f"{more:,} more records were skipped in or near {unit.file_names[0]}."])
