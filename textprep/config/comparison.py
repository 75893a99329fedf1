"""The settings of `textprep compare-tokenizers`."""

import os
from typing import Annotated

from pydantic import BeforeValidator

from textprep.config.base import Path, setting
from textprep.config.jobs import CuratedJob, SourceSettings
from textprep.config.quantities import Size, Whole
from textprep.config.records import each_once
from textprep.config.sections import Running, Tokenizing


class CompareJob(CuratedJob, Tokenizing):
    title = "Sampling"
    without_flags = (
        *("inputs", "output", "limit", "tokenizer", "add_token", "max_rejected"),
        "unknown_token",
        *Running.model_fields,
    )
    output: Path = os.devnull  # a job file's is kept out of the input
    sources: Annotated[tuple[SourceSettings, ...], BeforeValidator(each_once)] = ()
    sample_size: Size = setting(
        10_000_000, "How much text to draw from each source, such as 50MB.", ge=1000
    )
    seed: Whole = setting(0, "Another number draws another sample.")
