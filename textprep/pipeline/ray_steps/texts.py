"""`clean` and `keep`: a curation's steps on one column."""

from collections.abc import Iterator, Mapping
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textprep.config.curating import Curating
from textprep.config.keywords import FilterKeywords, Names
from textprep.config.loading import load_settings
from textprep.config.sections import Parsing
from textprep.errors import UsageError
from textprep.pipeline.plan import check_names
from textprep.pipeline.ray_steps.columns import as_strings, check_keywords, with_column, with_texts
from textprep.readers.documents import Batch
from textprep.steps.plan import Curation
from textprep.steps.quality.languages import check_languages
from textprep.steps.steps import Step


class Curate:
    def __init__(self, curation: Curation, text_field: str) -> None:
        self.curation, self.text_field = curation, text_field
        self.libraries = curation.libraries
        self._loaded: dict[str, Any] = {}

    @classmethod
    def cleaning(cls, cleaners: Names, text_field: str) -> Self:
        parsing = load_settings(Parsing, {"clean": cleaners})
        check_names(parsing)
        return cls(Curation(parsing), text_field)

    @classmethod
    def filtering(cls, filters: Mapping[str, object], text_field: str) -> Self:
        check_keywords(filters, FilterKeywords)
        settings = load_settings(Curating, filters)
        if complaints := list(settings.unused_curation().values()):
            raise UsageError(complaints[0])
        curation = Curation(Parsing(), settings)
        check_languages(settings)
        if not curation.steps:
            raise UsageError("No filter is named. Give --quality, --language or --classifier.")
        return cls(curation, text_field)

    def _load(self, step: Step) -> Any:
        if step.name not in self._loaded:
            self._loaded[step.name] = step.load()
        return self._loaded[step.name]

    def __call__(self, table: pa.Table) -> Iterator[pa.Table]:
        curation = self.curation
        for rows, texts in with_texts(table, self.text_field):
            batch, measures = curation.run(Batch(texts, rows), curation.measure_keys, self._load)
            if any(step.edits for step in curation.steps):
                edited = pc.if_else(rows[self.text_field].is_null(), None, as_strings(batch.texts))
                rows = with_column(rows, self.text_field, edited)
            is_kept = np.ones(len(rows), np.bool_)
            for check in curation.checks:
                is_kept &= ~check.fails(check.values(measures[check.step]))
            yield rows if is_kept.all() else rows.filter(is_kept)
