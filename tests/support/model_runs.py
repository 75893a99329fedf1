"""What the tests of languages and classifiers share."""

from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from textprep.config.steps import CurationSettings
from textprep.jobs.ray_steps import make_pass
from textprep.steps.base import Texts


def judge_language(texts, **settings):
    """Each text's score, and the note that it would get if it were dropped."""
    [step] = make_pass(CurationSettings(**settings)).steps
    [threshold] = step.filters()
    measures = pa.table(step.run(Texts([text.encode() for text in texts]), step.load()).measures)
    block = SimpleNamespace(measures=lambda slot: measures)
    details = threshold.details(block, np.arange(len(texts)))
    return details["value"].tolist(), details["note"].to_pylist()


def drops(folder):
    """The rows of a dataset's `dropped/`, by record."""
    files = sorted(folder.glob("dropped/*.parquet"))
    return {row["record"]: row for file in files for row in pq.read_table(file).to_pylist()}
