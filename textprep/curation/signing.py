"""The step of `--near-dedup`. No threshold is part of it, so a new one signs nothing."""

import unicodedata

from textprep.curation.steps import Result, Step, Texts

# Raise it when the same text would get another signature. Datasets keep theirs in `hashes/`, and
# `--append` compares them with new ones, so that needs a migration too.
VERSION = 1
SIGNATURE = "signature"  # the name of the step, and of its column


class Sign(Step):
    name, identity = SIGNATURE, (SIGNATURE, VERSION, unicodedata.unidata_version)
    in_kernels, bytes_per_second = True, 150e6

    def run(self, texts: Texts, loaded: None) -> Result:
        # Imported here, so that an unchanged refresh does not load Numba.
        from textprep.curation.signatures import as_column, signatures_of

        return Result(texts, {SIGNATURE: as_column(signatures_of(texts.joined))})
