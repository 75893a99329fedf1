import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from support import build, cli, small_tokenizer, snapshot, texts, write
from support.ended_runs import JOBS, interrupted, later_run
from support.faults import after_each_fault

import textprep
from textprep import TextprepError
from textprep.dataset.permit import Permit
from textprep.engine.cache.gc import gc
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


@pytest.fixture(scope="module")
def slow_case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faults")
    for number in range(12):
        write(folder / f"corpus/{number}.jsonl", texts(1000, seed=number))
    build(folder / "corpus", folder / "clean")
    return folder / "corpus", snapshot(folder / "clean")


def start_until_some_work_is_done(corpus, out):
    command = [sys.executable, "-m", "textprep", "build", corpus, "-o", out, "--json"]
    command += ["--executor", "ray", "--engine", "reference"]
    restore_interrupts = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    driver = psutil.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_interrupts,
    )
    while not list(out.glob(".textprep/segments/*.json")):
        assert driver.poll() is None, driver.stderr.read()
        time.sleep(0.02)
    return driver, driver.children(recursive=True)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.ray
@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_driver_leaves_no_process_and_keeps_its_work(sent, status, slow_case, out):
    driver, family = start_until_some_work_is_done(slow_case[0], out)
    driver.send_signal(sent)
    _, stderr = driver.communicate()
    assert driver.returncode == status and "Traceback" not in stderr, stderr
    deadline = time.monotonic() + (30 if sent == signal.SIGKILL else 0)
    while any(map(is_alive, family)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert family and not any(map(is_alive, family))
    summary = json.loads(cli("build", slow_case[0], "-o", out, "--json").stdout)
    assert summary["units_reused"] > 0 and snapshot(out) == slow_case[1]


@pytest.mark.ray
def test_killed_workers_change_nothing(slow_case, out):
    driver, family = start_until_some_work_is_done(slow_case[0], out)
    workers = [process for process in family if process.name().startswith("ray::Map")]
    for worker in workers:
        worker.kill()
    _, stderr = driver.communicate()
    assert workers and driver.returncode == 0, stderr
    assert snapshot(out) == slow_case[1]
