"""The public datasets: samples made from files at once, or read back from `eval-samples`."""

import os
from collections.abc import Sequence
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.parquet as pq
from msgspec.structs import replace

from textprep import storage
from textprep.config.evaluation import SampleSettings
from textprep.config.keywords import Path, SamplingKeywords
from textprep.config.loading import load_settings
from textprep.config.python_wording import naming_keywords
from textprep.dataset.folder import open_checked
from textprep.dataset.ledger import Ledger
from textprep.dataset.manifest import File, Samples, Shard, load_manifest, require_tokens
from textprep.dataset.shards import SAMPLES_PER_ROW_GROUP, decode_index
from textprep.errors import DataError, UsageError, suggest
from textprep.evaluation.items import (
    Encode,
    LocatedItem,
    adapt_tokenizer,
    read_items,
    reading_settings,
)
from textprep.evaluation.layout import Row, count_samples, make_row, make_sample_rule
from textprep.evaluation.samples import Document, SampleDataset
from textprep.readers.listing import list_inputs
from textprep.readers.unit_reader import UnitReader
from textprep.readers.units import FileRange, InputFile, Unit

MOST_OPEN_SHARDS = 16


class _FileDataset(SampleDataset):
    """It keeps only ids, and no tokenizer, so it always pickles."""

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
        encode, token_id = adapt_tokenizer(tokenizer, checked)
        self._rule = make_sample_rule(checked, token_id)
        paths = [files] if isinstance(files, str | os.PathLike) else files
        # One at a time, since a listing of several is sorted.
        listed = [file for path in paths for file in list_inputs([storage.absolute(path)]).files]
        found = self._read(listed, checked, encode)
        if self.kind == "multiple-choice":
            single = all(located.item.is_single_token for _, located in found)
            self._rule = replace(self._rule, is_single_token=single)
            if not all(located.is_sure for _, located in found):
                found = self._read(listed, checked, encode)
        self._items = [located.item for _, located in found]
        counts = [count_samples(item, self._rule) for item in self._items]
        self.is_single_token = self._rule.is_single_token
        self.documents = [
            Document(name, located.record, count, located.item.words)
            for (name, located), count in zip(found, counts, strict=True)
            if located.item.words is not None
        ]
        super().__init__(counts, torch)

    def _read(
        self, files: list[InputFile], settings: SampleSettings, encode: Encode
    ) -> list[tuple[str, LocatedItem]]:
        found: list[tuple[str, LocatedItem]] = []
        self.rejected: list[str] = []
        for file in files:
            reader = UnitReader(
                Unit([FileRange(file, 0, file.size)]), reading_settings(settings, [file])
            )
            items = reader.consume(lambda reader: list(read_items(reader, self._rule, encode)))
            found += [(file.name, item) for item in items]
            place = reader.files[0].place
            self.rejected += [f"{place(bad.record)}: {bad.reason}" for bad in reader.rejections]
        if len(self.rejected) > settings.max_rejected * (len(self.rejected) + len(found)):
            raise DataError(
                f"{len(self.rejected):,} records or files were rejected beside {len(found):,} good "
                f"records. The first: {self.rejected[0]}. Mend the input, or raise max_rejected."
            )
        return found

    def _row(self, run: int, number: int) -> Row:
        return make_row(self._items[run], number, self._rule, Ledger())


class GenerationDataset(_FileDataset):
    """A sample for each record of `inputs` and `targets`."""

    kind = "generation"


class MultipleChoiceDataset(_FileDataset):
    """A sample for each record of `inputs`, `choices` and `label`."""

    kind = "multiple-choice"


class LanguageModelDataset(_FileDataset):
    """Overlapping windows of each document, which score each of its tokens once."""

    kind = "language-model"


@naming_keywords()
def load_samples(
    dataset: str | os.PathLike[str], split: str | None = None, *, torch: bool = False
) -> SampleDataset:
    """The stored samples of one split, or of all in turn. They equal those built directly."""
    folder = storage.absolute(dataset)
    manifest = require_tokens(load_manifest(folder), folder)
    if not isinstance(manifest.samples, Samples):
        raise DataError(
            f"{storage.shown(folder)} holds tokens, not evaluation samples. "
            "Name an output of textprep eval-samples."
        )
    if split is not None and split not in manifest.splits:
        raise UsageError(f"There is no split {split!r}. {suggest(split, manifest.splits)}")
    shards = list(manifest.shards) if split is None else manifest.splits[split].shards
    return _StoredDataset(folder, manifest.samples, shards, torch)


class _StoredDataset(SampleDataset):
    def __init__(self, folder: str, samples: Samples, shards: list[Shard], torch: bool) -> None:
        super().__init__([shard.rows for shard in shards], torch)
        self.kind, self.is_single_token = samples.kind, samples.is_single_token
        self._folder, self._shards = folder, shards
        self._open: dict[int, pq.ParquetFile] = {}
        self._last_group: tuple[tuple[int, int], pa.Table] | None = None
        self.documents = self._read_documents() if self.kind == "language-model" else []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}, "_last_group": None}

    @naming_keywords()
    def _read_checked(self, file: File) -> memoryview:
        with open_checked(self._folder, file, hashed=True) as data:
            return data

    def _read_documents(self) -> list[Document]:
        documents: list[Document] = []
        for shard in self._shards:
            for entry in decode_index(self._read_checked(shard.index)).to_pylist():
                if not entry["first"]:
                    documents.pop()
                windows = entry["offset"] + entry["samples"]
                documents.append(Document(entry["file"], entry["record"], windows, entry["words"]))
        return documents

    def _row(self, run: int, number: int) -> Row:
        group, within = divmod(number, SAMPLES_PER_ROW_GROUP)
        if run not in self._open:
            if len(self._open) == MOST_OPEN_SHARDS:
                del self._open[next(iter(self._open))]
            self._open[run] = pq.ParquetFile(
                pa.BufferReader(self._read_checked(self._shards[run])), pre_buffer=False
            )
        if not self._last_group or self._last_group[0] != (run, group):
            # Arrow's threads do not survive the fork that starts a loader's worker.
            table = self._open[run].read_row_group(group, use_threads=False)
            self._last_group = (run, group), table
        row: Row = self._last_group[1].slice(within, 1).to_pylist()[0]
        return row
