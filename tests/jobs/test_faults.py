import errno
import os
import shutil

import pytest
from support import build, small_tokenizer, snapshot, texts, write
from support.ended_runs import JOBS, interrupted, later_run
from support.faults import after_each_fault

import textprep
from textprep import TextprepError
from textprep.dataset.permit import Permit
from textprep.engine.gc import gc
from textprep.storage.local import LocalDisk


@pytest.mark.parametrize(("dies", "is_refresh"), [(False, True), (True, True), (True, False)])
def test_a_fault_at_every_storage_operation(dies, is_refresh, tmp_path, out, small_units):
    corpus, old, clean = tmp_path / "corpus", tmp_path / "old", tmp_path / "clean"
    settings = {"seq_len": 64, "keep_versions": 2, "engine": "reference"}
    if dies and is_refresh:  # with measures in the cache, and lists of drops in the output
        settings |= {"quality": "fineweb", "thresholds": {"fineweb.min_punctuated_lines": False}}
    if dies and not is_refresh:
        benchmark = write(tmp_path / "items.jsonl", texts(1, seed=1, words=200))
        settings |= {"near_dedup": True, "decontaminate": benchmark, "append": True}
    write(corpus / "a.jsonl", [*texts(3), "short", "short"])
    old.mkdir()
    if is_refresh:
        build(corpus, old, tokenizer=small_tokenizer(tmp_path / "first", 270), **settings)
    write(corpus / "b.jsonl", texts(3, seed=1))
    settings["tokenizer"] = small_tokenizer(tmp_path / "second", 280)
    build(corpus, shutil.copytree(old, clean), **settings)
    versions = [snapshot(folder).get("manifest.json") for folder in (old, clean)]
    for number in after_each_fault(old, out, lambda: build(corpus, out, **settings), dies):
        assert snapshot(out).get("manifest.json") in versions
        if (out / "manifest.json").exists():
            textprep.verify(out)
            if number % 3 == 0:
                gc(str(out), None, keep_current=False)
                textprep.verify(out)
        build(corpus, out, **settings)
        assert snapshot(out) == snapshot(clean), number
    assert number > 40


def test_data_reaches_the_disk_before_the_manifest_that_names_it(corpus, out, monkeypatch):
    events, fsync, replace = [], os.fsync, os.replace
    monkeypatch.setattr(os, "fsync", lambda fd: events.append(os.fstat(fd).st_ino) or fsync(fd))
    monkeypatch.setattr(os, "replace", lambda a, b: events.append(b) or replace(a, b))
    build(corpus, out, shard_size="20kB")
    committed = events.index(f"{out}/manifest.json")
    for path in (out / name for name in snapshot(out)):
        named = events.index(str(path))
        assert path.stat().st_ino in events[:named] and named <= committed
        assert path.parent.stat().st_ino in events[named : committed if named < committed else None]


def stalled(patch, owner, name, meanwhile):
    """The next call of this function stands still until `meanwhile` has run."""
    honest = getattr(owner, name)

    def stalling(*arguments, **keywords):
        patch.undo()
        meanwhile()
        return honest(*arguments, **keywords)

    patch.setattr(owner, name, stalling)


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(
    "step", [(LocalDisk, "staged"), (Permit, "check"), (os, "fsync"), (os, "replace")]
)
def test_a_task_that_wakes_after_a_later_run_publishes_nothing(job, step, corpus, out):
    task, committed = interrupted(job, corpus, out), {}

    def meanwhile():
        later_run(job, corpus, out)
        committed.update(snapshot(out))

    with pytest.MonkeyPatch.context() as patch:
        stalled(patch, *step, meanwhile)
        with pytest.raises(TextprepError, match="may no longer write"):
            task()
    assert snapshot(out) == committed != {}
    assert list(out.glob(".textprep/staging/*")) == []


@pytest.mark.parametrize("ended_by", ["gc", "its own failure", "a run that writes nothing"])
def test_whatever_ends_a_run_ends_its_tasks(ended_by, corpus, out):
    later_run("build", corpus, out)
    committed = snapshot(out)
    task = interrupted("build", corpus, out, is_killed=ended_by != "its own failure")
    if ended_by == "gc":
        gc(str(out), None, keep_current=True)
    elif ended_by == "a run that writes nothing":
        assert later_run("build", corpus, out).shards_written == 0
    with pytest.raises(TextprepError, match="may no longer write"):
        task()
    assert snapshot(out) == committed


def test_a_task_of_an_ended_run_publishes_nothing_on_storage_without_locks(corpus):
    url = "memory://ended/out"
    task = interrupted("build", corpus, url)
    later_run("build", corpus, url)
    with pytest.raises(TextprepError, match="may no longer write"):
        task()
    textprep.verify(url)


def test_shards_reach_a_folder_that_is_on_another_disk(corpus, out, tmp_path, monkeypatch):
    def within_a_folder(source, target, honest=os.replace):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EXDEV, "Invalid cross-device link")
        honest(source, target)

    build(corpus, tmp_path / "clean")
    monkeypatch.setattr(os, "replace", within_a_folder)
    build(corpus, out)
    assert snapshot(out) == snapshot(tmp_path / "clean")
