"""Datasets that read their files at once. They keep only ids, so they always pickle."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

from msgspec.structs import replace

from textprep import storage
from textprep.config.evaluation import SampleSettings
from textprep.config.keywords import Path, SamplingKeywords
from textprep.config.loading import load_settings
from textprep.config.python_wording import naming_keywords
from textprep.dataset.ledger import Ledger
from textprep.errors import DataError
from textprep.evaluation.base import Document, SampleDataset
from textprep.evaluation.encoding import Encode, encoding_of
from textprep.evaluation.items import Found, items_of, reading_of
from textprep.evaluation.layout import Row, row_of, sample_count
from textprep.evaluation.rule import sample_rule
from textprep.readers.listing import list_inputs
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import FileRange, InputFile, Unit


class _FromFiles(SampleDataset):
    @naming_keywords()
    def __init__(
        self,
        files: Path | Sequence[Path],
        tokenizer: Any,
        *,
        torch: bool = False,
        **settings: Unpack[SamplingKeywords],
    ) -> None:
        """`settings` are the flags of `textprep eval-samples`, with underscores."""
        checked = load_settings(SampleSettings, {**settings, "kind": self.kind})
        encode, token_id = encoding_of(tokenizer, checked)
        self._rule = sample_rule(checked, token_id)
        paths = [files] if isinstance(files, str | os.PathLike) else files
        # One at a time, since a listing of several is sorted.
        listed = [file for path in paths for file in list_inputs([storage.absolute(path)]).files]
        found = self._read(listed, checked, encode)
        if self.kind == "multiple-choice":
            single = all(own.item.is_single_token for _, own in found)
            self._rule = replace(self._rule, is_single_token=single)
            if not all(own.is_sure for _, own in found):
                found = self._read(listed, checked, encode)
        self._items = [own.item for _, own in found]
        counts = [sample_count(item, self._rule) for item in self._items]
        self.is_single_token = self._rule.is_single_token
        self.documents = [
            Document(name, own.record, count, own.item.words)
            for (name, own), count in zip(found, counts, strict=True)
            if own.item.words is not None
        ]
        super().__init__(counts, torch)

    def _read(
        self, files: list[InputFile], settings: SampleSettings, encode: Encode
    ) -> list[tuple[str, Found]]:
        found: list[tuple[str, Found]] = []
        self.rejected: list[str] = []
        for file in files:
            reader = UnitReader(Unit([FileRange(file, 0, file.size)]), reading_of(settings, [file]))
            items = reader.consume(lambda reader: list(items_of(reader, self._rule, encode)))
            found += [(file.name, own) for own in items]
            place = reader.files[0].place
            self.rejected += [f"{place(bad.record)}: {bad.reason}" for bad in reader.rejections]
        if len(self.rejected) > settings.max_rejected * (len(self.rejected) + len(found)):
            raise DataError(
                f"{len(self.rejected):,} records or files were rejected beside {len(found):,} good "
                f"records. The first: {self.rejected[0]}. Mend the input, or raise max_rejected."
            )
        return found

    def _row(self, run: int, number: int) -> Row:
        return row_of(self._items[run], number, self._rule, Ledger())


class GenerationDataset(_FromFiles):
    """A sample for each record of `inputs` and `targets`."""

    kind = "generation"


class MultipleChoiceDataset(_FromFiles):
    """A sample for each record of `inputs`, `choices` and `label`."""

    kind = "multiple-choice"


class LanguageModelDataset(_FromFiles):
    """Overlapping windows of each document, which score each of its tokens once."""

    kind = "language-model"
