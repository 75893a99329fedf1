"""Reads back what `textprep eval-samples` wrote."""

import os
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from textprep import storage
from textprep.config.python_wording import naming_keywords
from textprep.dataset.checked import opened
from textprep.dataset.index import decode_index
from textprep.dataset.manifest import File, Samples, Shard, load_manifest
from textprep.dataset.samples import ROWS_PER_GROUP
from textprep.errors import DataError, UsageError, suggest
from textprep.evaluation.base import Document, SampleDataset
from textprep.evaluation.layout import Row

MOST_OPEN_SHARDS = 16


@naming_keywords()
def load_samples(
    dataset: str | os.PathLike[str], split: str | None = None, *, torch: bool = False
) -> SampleDataset:
    """The stored samples of one split, or of all in turn. They equal those built directly."""
    folder = storage.absolute(dataset)
    manifest = load_manifest(folder)
    if not isinstance(manifest.samples, Samples):
        raise DataError(
            f"{storage.shown(folder)} holds tokens, not evaluation samples. "
            "Name an output of textprep eval-samples."
        )
    if split is not None and split not in manifest.splits:
        raise UsageError(f"There is no split {split!r}. {suggest(split, manifest.splits)}")
    shards = list(manifest.shards) if split is None else manifest.splits[split].shards
    return _Stored(folder, manifest.samples, shards, torch)


class _Stored(SampleDataset):
    def __init__(self, folder: str, samples: Samples, shards: list[Shard], torch: bool) -> None:
        super().__init__([shard.rows for shard in shards], torch)
        self.kind, self.is_single_token = samples.kind, samples.is_single_token
        self._folder, self._shards = folder, shards
        self._open: dict[int, pq.ParquetFile] = {}
        self._last_group: tuple[tuple[int, int], pa.Table] | None = None
        self.documents = self._documents() if self.kind == "language-model" else []

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": {}, "_last_group": None}

    @naming_keywords()
    def _checked(self, file: File) -> memoryview:
        with opened(self._folder, file, hashed=True) as data:
            return data

    def _documents(self) -> list[Document]:
        documents: list[Document] = []
        for shard in self._shards:
            for own in decode_index(self._checked(shard.index)).to_pylist():
                if not own["first"]:
                    documents.pop()
                windows = own["offset"] + own["samples"]
                documents.append(Document(own["file"], own["record"], windows, own["words"]))
        return documents

    def _row(self, run: int, number: int) -> Row:
        group, within = divmod(number, ROWS_PER_GROUP)
        if run not in self._open:
            if len(self._open) == MOST_OPEN_SHARDS:
                del self._open[next(iter(self._open))]
            self._open[run] = pq.ParquetFile(
                pa.BufferReader(self._checked(self._shards[run])), pre_buffer=False
            )
        if not self._last_group or self._last_group[0] != (run, group):
            # Arrow's threads do not survive the fork that starts a loader's worker.
            table = self._open[run].read_row_group(group, use_threads=False)
            self._last_group = (run, group), table
        row: Row = self._last_group[1].slice(within, 1).to_pylist()[0]
        return row
