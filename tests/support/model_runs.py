"""What the tests of languages and classifiers share."""

import pyarrow as pa
import pyarrow.parquet as pq

from textprep.config.curating import Curating
from textprep.steps.base import Texts


def judged(module, texts, **settings):
    """The value and the note that this module's filter gives each text."""
    [(step, [check], _)] = module.filters(Curating(**settings))
    measures = pa.table(step.run(Texts([text.encode() for text in texts]), step.load()).measures)
    notes = check.notes(measures)
    return check.values(measures).tolist(), notes and notes.to_pylist()


def drops(folder):
    """The rows of a dataset's `dropped/`, by record."""
    files = sorted(folder.glob("dropped/*.parquet"))
    return {row["record"]: row for file in files for row in pq.read_table(file).to_pylist()}
