"""textprep's steps for a Ray Data pipeline of your own. Each returns a lazy `ray.data.Dataset`.

>>> from textprep.ray import read, keep, tokenize
>>> rows = tokenize(keep(read("corpus/"), quality="gopher"), "gpt2")

They give the ids that `build` gives. Only `build` keeps a ledger, an order and finished work.
"""

from collections.abc import Sequence
from typing import Unpack

import ray.data
from ray.data import Dataset

from textprep.config.keywords import (
    CorpusKeywords,
    EncodingKeywords,
    FilterKeywords,
    Names,
    Path,
    SplitKeywords,
)
from textprep.config.python_wording import naming_keywords
from textprep.engine.on_ray.data import with_step
from textprep.jobs.ray_steps import Curate, Locate, Read, Split, Tokenize, plan_reading

__all__ = ["clean", "keep", "read", "split", "tokenize"]


@naming_keywords()
def read(
    inputs: Path | Sequence[Path] | None = None, **settings: Unpack[CorpusKeywords]
) -> Dataset:
    """The documents of files, folders, globs or URLs, as `text`, `file` and `record`.

    With `id_field` there is also `id`. The files are listed now, and read when the dataset runs.
    """
    plan = plan_reading(inputs, settings)
    blocks = len(plan.by_file)
    units = with_step(ray.data.range(blocks, override_num_blocks=blocks), Locate(plan))
    if plan.units > blocks:  # so that many tasks share a large file
        units = units.repartition(plan.units)
    return with_step(units, Read(plan.settings))


@naming_keywords()
def clean(dataset: Dataset, cleaners: Names, *, text_field: str = "text") -> Dataset:
    """Run each text through "wikitext", "squeeze" or "pii", or several of them in order."""
    return with_step(dataset, Curate.cleaning(cleaners, text_field))


@naming_keywords()
def keep(
    dataset: Dataset, *, text_field: str = "text", **filters: Unpack[FilterKeywords]
) -> Dataset:
    """The rows whose texts pass. `quality="c4"` also edits the texts."""
    return with_step(dataset, Curate.filtering(filters, text_field))


@naming_keywords()
def tokenize(
    dataset: Dataset,
    tokenizer: Path,
    *,
    text_field: str = "text",
    **settings: Unpack[EncodingKeywords],
) -> Dataset:
    """Add `input_ids`, with no start or end token. The tokenizer is loaded now, in this process."""
    return with_step(dataset, Tokenize.of({**settings, "tokenizer": tokenizer}, text_field))


@naming_keywords()
def split(
    dataset: Dataset,
    tokenizer: Path,
    seq_len: int = 1024,
    *,
    text_field: str = "text",
    **settings: Unpack[SplitKeywords],
) -> Dataset:
    """Cut `input_ids` at paragraph breaks until each chunk fits, and give each chunk a row.

    A dataset without that column is tokenized first. `eos=True` first ends each document with the
    end token, as `build` does by default.
    """
    given = {**settings, "tokenizer": tokenizer, "seq_len": seq_len}
    return with_step(dataset, Split.of(given, text_field))
