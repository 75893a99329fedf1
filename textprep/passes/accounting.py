"""What the passes have read, as a manifest records it: inputs, ledger and rejections."""

from collections.abc import Iterable
from itertools import chain, groupby
from typing import NamedTuple

from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import Input
from textprep.passes.run import CorpusRun
from textprep.readers.units import Unit


class Account(NamedTuple):
    inputs: list[Input]
    ledger: Ledger  # all but what became of the last passes' blocks
    rejections: list[bytes]  # JSON Lines, with a line for each rejected record or file


def account_for(run: CorpusRun) -> Account:
    """Fails if too much of a file set was rejected."""
    rejections = [lines for source in run.sources for lines in source.list_rejections()]
    first_pass = chain.from_iterable(file_set.passes[0] for file_set in run.file_sets)
    inputs = as_inputs((done.unit, done.encoded.hashes) for done in first_pass)
    return Account(inputs, _ledger_of(run), rejections)


def as_inputs(hashed_units: Iterable[tuple[Unit, list[str]]]) -> list[Input]:
    """Each unit comes with a hash for each of its ranges."""
    hashed_files = (
        (file_range.file, digest)
        for unit, hashes in hashed_units
        for file_range, digest in zip(unit.ranges, hashes, strict=True)
    )
    return [
        Input(file.name, file.size, [digest for _, digest in pairs])
        for file, pairs in groupby(hashed_files, key=lambda pair: pair[0])
    ]


def _ledger_of(run: CorpusRun) -> Ledger:
    ledger, rejected_files = Ledger(), set()
    for source in run.sources:
        for reason, count in source.early_drops().items():
            ledger.drop(reason, count)
    for file_set in run.file_sets:
        ledger.documents.read += file_set.records
        ledger.text_bytes += file_set.text_bytes
        for done in chain.from_iterable(file_set.passes):
            tally, notes = done.encoded.tally, done.encoded.notes
            if truncated := notes.truncated_documents:
                ledger.drop("truncated", tokens=notes.truncated_tokens)
                ledger.documents.truncated = (ledger.documents.truncated or 0) + truncated
            ledger.replaced_surrogates += tally.surrogates
            rejected_files |= {done.unit.ranges[file].file for file in tally.rejected_files}
    ledger.rejected_files = len(rejected_files)
    return ledger
