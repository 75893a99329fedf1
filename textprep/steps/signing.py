"""The step of `--near-dedup`. No threshold is part of it, so a new one signs nothing."""

import re
import unicodedata

import numpy as np
import pyarrow as pa

from textprep.arrays import Array, Ragged
from textprep.readers.documents import Batch
from textprep.steps.conversations import sides
from textprep.steps.steps import Result, Step, Texts

# Raise it when the same text would get another signature. Datasets keep theirs in `hashes/`, and
# `--append` compares them with new ones, so that needs a migration too.
VERSION = 2
SIGNATURE = "signature"  # the name of the step, and of its column
# Signing drops punctuation, but 2x + 6 is not 2x - 6. Hyphens and Markdown's stars may go.
OPERATOR = re.compile(rb"[-+*/=<>^](?:(?<=[+=<>^])|(?= ?\d)|(?<=\d.)|(?<=\w .)(?= ))")
SHORT_ANSWER_BYTES, END_BYTES = 100, 150


class Sign(Step):
    name, identity = SIGNATURE, (SIGNATURE, VERSION, unicodedata.unidata_version)
    in_kernels, bytes_per_second = True, 150e6

    def run(self, texts: Texts, loaded: None) -> Result:
        # Imported here, so that an unchanged refresh does not load Numba.
        from textprep.steps.signatures import as_column, signatures_of

        return Result(texts, {SIGNATURE: as_column(signatures_of(texts.joined))})

    def measure_conversations(self, batch: Batch, loaded: None) -> dict[str, Array | pa.Array]:
        """After XOR, two signatures agree in a place only if those of both sides do."""
        from textprep.steps.signatures import as_column, signatures_of

        def sign(texts: list[bytes]) -> Array:
            spelled = [OPERATOR.sub(lambda found: b" op%d " % found[0][0], text) for text in texts]
            return signatures_of(Ragged.of_bytes(spelled))

        questions, answers = sides(batch)
        signatures = sign(questions) ^ sign(answers)[:, ::-1]  # reversed, lest equal sides cancel
        # Many questions about one long passage get a "Yes". They stand at its start or its end.
        are_short = np.flatnonzero([len(text) < SHORT_ANSWER_BYTES for text in answers])
        if passages := [n for n in are_short.tolist() if len(questions[n]) > 2 * END_BYTES]:
            ends = [_ends_of(questions[number]) for number in passages]
            signatures[passages] ^= np.roll(sign(ends), 1, axis=1)
        return {SIGNATURE: as_column(signatures)}


def _ends_of(text: bytes) -> bytes:
    return (text[:END_BYTES] + b" " + text[-END_BYTES:]).decode(errors="ignore").encode()
