import os
import signal

import pytest
from support import snapshot, texts, write

import textprep
from textprep.engine.progress import Progress
from textprep.jobs import bpe_merging

pytestmark = pytest.mark.ray


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bpe")
    for number in range(6):
        write(folder / f"corpus/{number}.jsonl", texts(600, seed=number))
    textprep.train_bpe(folder / "corpus", folder / "inline", vocab_size=700, executor="inline")
    return folder / "corpus", snapshot(folder / "inline")


@pytest.mark.parametrize(("workers", "shards"), [(1, 3), (2, 1)])
def test_any_workers_and_shards_give_the_same_files(workers, shards, case, out, on_ray):
    summary = textprep.train_bpe(case[0], out, vocab_size=700, workers=workers, merge_shards=shards)
    assert (summary.executor, summary.merge_shards) == ("ray", shards)
    assert snapshot(out) == case[1]


def test_killed_workers_and_a_killed_actor_change_nothing(case, out, on_ray, monkeypatch):
    import ray

    killed, honest = [], bpe_merging._RemoteMergers.merge

    def kill_workers(self, amount):
        if not killed:
            killed.extend(on_ray.kill_workers())

    def merge(self, verdicts, total_pairs, batch):
        if "actor" not in killed and batch[:, 1:].max() > 300:
            os.kill(
                ray.get(self.actors.handles[1].__ray_call__.remote(lambda _: os.getpid())),
                signal.SIGKILL,
            )
            killed.append("actor")
        return honest(self, verdicts, total_pairs, batch)

    monkeypatch.setattr(Progress, "advance", kill_workers)
    monkeypatch.setattr(bpe_merging._RemoteMergers, "merge", merge)
    textprep.train_bpe(case[0], out, vocab_size=700, merge_shards=2)
    assert len(killed) > 1 and killed[-1] == "actor"
    assert snapshot(out) == case[1]
