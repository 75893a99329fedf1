import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import count

import psutil
import pytest
from support import build, cli, small_tokenizer, snapshot, texts, write

import textprep
from textprep import TextprepError
from textprep.cache.gc import gc
from textprep.storage.local import LocalDisk

READS = [(LocalDisk, name) for name in ("status", "children", "read", "view", "opener")]
WRITES = [(LocalDisk, "staged"), (os, "fsync"), (os, "replace"), (os, "unlink")]


class Killed(BaseException):
    pass


def with_fault(patch, operations, number, dies):
    """Operation `number` fails. If the process dies there, so does all that it does afterwards."""
    calls, hit = count(), []

    def faulty(honest):
        def operation(*arguments, **keywords):
            if next(calls) == number or (hit and dies):
                hit.append(True)
                raise Killed if dies else OSError(errno.ENOSPC, "No space left on device")
            return honest(*arguments, **keywords)

        return operation

    for owner, name in operations:
        patch.setattr(owner, name, faulty(getattr(owner, name)))
    return hit


@pytest.mark.parametrize(("dies", "is_refresh"), [(False, True), (True, True), (True, False)])
def test_a_fault_at_every_storage_operation(dies, is_refresh, tmp_path, out, small_units):
    corpus, old, clean = tmp_path / "corpus", tmp_path / "old", tmp_path / "clean"
    settings = {"seq_len": 64, "keep_versions": 2, "engine": "reference"}
    write(corpus / "a.jsonl", texts(3))
    old.mkdir()
    if is_refresh:
        build(corpus, old, tokenizer=small_tokenizer(tmp_path / "first", 270), **settings)
    write(corpus / "b.jsonl", texts(3, seed=1))
    settings["tokenizer"] = small_tokenizer(tmp_path / "second", 280)
    build(corpus, shutil.copytree(old, clean), **settings)
    versions = [snapshot(folder).get("manifest.json") for folder in (old, clean)]
    for number in count():
        shutil.rmtree(out, ignore_errors=True)
        shutil.copytree(old, out)
        with pytest.MonkeyPatch.context() as patch:
            hit = with_fault(patch, WRITES if dies else READS + WRITES, number, dies)
            try:
                build(corpus, out, **settings)
            except (Killed, TextprepError) as error:
                assert hit and (dies or "No space" in str(error))
        if not hit:
            break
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
