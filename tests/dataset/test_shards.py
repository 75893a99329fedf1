"""A whole shard's ids, mask and index, against what NumPy and pyarrow read from its files."""

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import ROOT

from textprep.dataset.manifest import load_manifest
from textprep.dataset.shards import read_index, read_tokens


@pytest.mark.parametrize("name", ["v1/npy", "v2/npy", "v2/parquet"])
def test_a_shard_is_read_whole(name):
    folder = ROOT / "tests/compat" / name
    manifest = load_manifest(str(folder))
    shard = next(manifest.shards)
    path = folder / shard.path
    if name == "v2/parquet":
        table = pq.read_table(path)
        expected = [np.ravel(table[column].to_pylist()) for column in ("input_ids", "loss_mask")]
    else:
        mask = np.fromfile(path.with_suffix(".mask"), bool) if name == "v2/npy" else None
        expected = [np.load(path).ravel(), mask]
    np.testing.assert_equal(list(read_tokens(str(folder), shard, manifest.layout)), expected)
    index = pq.read_table(folder / shard.index.path, columns=["start", "record"])
    assert read_index(str(folder), shard, ["start", "record"]).equals(index)
