"""Shards that are written while tokenizing goes on change nothing but the time."""

from concurrent.futures import wait

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BERT, build, shards, snapshot, texts, write

import textprep
from textprep import TextprepError
from textprep.errors import StorageFailing
from textprep.pipeline.building import early_shards
from textprep.runs import cut_runs

SETTINGS = {"shard_size": "20kB", "seq_len": 64}


@pytest.fixture
def crawl(tmp_path, small_units):
    for number in range(8):
        write(
            tmp_path / f"crawl/{number}.jsonl",
            [*texts(25, seed=number), "\u200b"][: 25 + number % 2],
        )
    return tmp_path / "crawl"


@pytest.fixture
def go_early(monkeypatch):
    """Gives the list of the groups that are then written early. None is cancelled."""
    written, write_group, hear = [], early_shards.write_group, early_shards.EarlyShards.hear

    def noting(permitted, group):
        written.append(group.name)
        return write_group(permitted, group)

    def patiently(self, unit):
        hear(self, unit)
        wait(self._writing.values())

    def switch_on():
        monkeypatch.setattr(early_shards, "LEAST_INPUT_BYTES", 0)
        monkeypatch.setattr(early_shards, "write_group", noting)
        monkeypatch.setattr(early_shards.EarlyShards, "hear", patiently)
        return written

    return switch_on


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"pack": "best-fit", "format": "parquet"},
        # Some documents have no token. They are dropped, so their groups were written in vain.
        {"tokenizer": BERT, "eos": False, "pad_id": 0},
    ],
)
def test_the_dataset_is_the_same(settings, crawl, out, tmp_path, go_early):
    late = build(crawl, tmp_path / "late", **SETTINGS, **settings)
    early = go_early()
    summary = build(crawl, out, **SETTINGS, **settings)
    assert len(early) > 2 and snapshot(out) == snapshot(tmp_path / "late")
    assert (summary.shards_written, summary.shards_reused) == (len(shards(out)), 0)
    assert summary.warnings == late.warnings
    textprep.verify(out)


def test_the_writing_stage_is_spared_those_groups(crawl, out, go_early, monkeypatch):
    from textprep.pipeline.building import writing

    early, all_groups, placed = go_early(), [], writing._placed
    monkeypatch.setattr(writing, "_placed", lambda *own: all_groups.append(own[2]) or placed(*own))
    monkeypatch.setattr(early_shards, "RECENT_BLOCKS", 12)
    build(crawl, out, **SETTINGS)
    assert len(all_groups) == len(set(all_groups)) > len(early) > 3


@pytest.mark.ray
@pytest.mark.any_ray
def test_on_a_ray_that_it_joins_the_driver_writes_nothing(crawl, out, go_early, ray_address):
    early = go_early()
    build(crawl, out, **SETTINGS, executor="ray", address=ray_address)
    assert early == []


@pytest.mark.parametrize("settings", [{"strict": True}, {"dedup": True}, {"validation": 0.1}])
def test_nor_where_the_result_is_not_known_yet(settings, crawl, out, go_early):
    early = go_early()
    build(crawl, out, **SETTINGS, **settings)
    assert early == []


def test_a_bad_last_file_commits_nothing_and_loses_no_work(crawl, out, tmp_path, go_early):
    build(crawl, tmp_path / "late", **SETTINGS)
    early, bad = go_early(), write(crawl / "9.jsonl", b"not JSON\n" * 9000)
    with pytest.raises(TextprepError, match=r"9\.jsonl, line 1"):
        build(crawl, out, **SETTINGS)
    assert early and not (out / "manifest.json").exists()
    bad.unlink()
    assert build(crawl, out, **SETTINGS).shards_reused > 0
    assert snapshot(out) == snapshot(tmp_path / "late")


def test_an_early_failure_is_left_to_the_writing_stage(crawl, out, go_early, monkeypatch):
    def failing(*_):
        raise StorageFailing("The disk is busy.")

    go_early()
    monkeypatch.setattr(early_shards, "write_group", failing)
    assert build(crawl, out, **SETTINGS).shards_written == len(shards(out))
    textprep.verify(out)


@given(st.lists(st.integers(1, 30), min_size=1, max_size=40), st.integers(0, 40))
def test_later_blocks_change_only_the_last_group(weights, known):
    names = list(map(str, range(len(weights))))
    settled = cut_runs(names[:known], weights[:known], 50)[:-1]
    assert cut_runs(names, weights, 50)[: len(settled)] == settled
