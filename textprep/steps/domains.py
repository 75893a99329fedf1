"""Notes each document's domain and size, for the report and queries. No user names this step."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from textprep.readers.documents import Batch
from textprep.steps.base import Step, StepResult, Texts

# With no other steps than these, a job does not pay for reading each record's URL.
BLIND_STEPS = ("clean", "dedup", "near_dedup", "dedup_lines", "top")
WEB_STEPS = ("blocklist", "extract", "language")  # with one of these, the manifest lists domains


class Domains(Step):
    key = slot = "domains"
    identity = "domains", 1
    reads_domains, bytes_per_second = True, 2e9

    def __init__(self) -> None:
        self.recorded = {}

    def run_on_batch(self, batch: Batch, texts: Texts, loaded: None) -> tuple[Batch, StepResult]:
        sizes = np.fromiter(map(len, texts.each), np.int64, len(texts.each))
        domains = pa.array(batch.domains, pa.string())
        return batch, StepResult(texts, {"domain": domains, "bytes": sizes})


def need_domains(steps: Sequence[Step]) -> bool:
    return any(step.key not in BLIND_STEPS for step in steps)


def are_for_the_web(steps: Sequence[Step]) -> bool:
    return any(step.key in WEB_STEPS for step in steps)
