"""The card of a dataset with too many shards to list."""

import shutil

import pytest
from support import build, shards, texts, write

import textprep
from textprep.dataset import commit

SETTINGS = {"format": "parquet", "shard_size": "8kB", "seq_len": 64}


@pytest.fixture(autouse=True)
def _few_are_many(monkeypatch):
    monkeypatch.setattr(commit, "MOST_LISTED_SHARDS", 2)


def loaded(out, cache):
    import datasets

    return datasets.load_dataset(str(out), split="train", cache_dir=cache)["input_ids"][:]


def test_a_pattern_names_them_and_a_leftover_shard_is_noticed(corpus, out, tmp_path):
    build(corpus, out, **SETTINGS)
    textprep.verify(out)
    paths = [shard["path"] for shard in shards(out)]
    assert len(paths) > 2 and paths[0] not in (out / "README.md").read_text()
    assert sorted(loaded(out, tmp_path / "one")) == sorted(
        r.tolist() for r in textprep.open_dataset(out)
    )

    shutil.copy(out / paths[0], out / "train/leftover.parquet")
    with pytest.raises(Exception, match="num_examples"):
        loaded(out, tmp_path / "two")


def test_no_pattern_finds_the_shards_of_an_older_version(corpus, out, tmp_path):
    build(corpus, out, keep_versions=2, **SETTINGS)
    write(corpus / "0.jsonl", texts(40, seed=99))
    build(corpus, out, keep_versions=2, **SETTINGS)
    textprep.verify(out)
    with pytest.raises(FileNotFoundError, match="too-many-shards-to-list"):
        loaded(out, tmp_path / "one")
    build(corpus, out, **SETTINGS)
    assert len(loaded(out, tmp_path / "two")) == len(textprep.open_dataset(out))
