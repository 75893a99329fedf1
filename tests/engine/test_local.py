"""The pool of processes, and the choice of an executor."""

import json
import multiprocessing
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest
from support import build, cli, jsonl, snapshot, texts, write
from support.processes import run_traced, start_python, survivors, wait_until

from textprep.config.sections import RunSettings
from textprep.engine import local, payload, tasks
from textprep.engine.cache import Cache, CacheMiss
from textprep.engine.executor import Executor
from textprep.engine.progress import Progress, report_progress
from textprep.errors import DataError, OutOfResources, UsageError


def pool_of(workers, progress=None):
    return Executor(RunSettings(executor="local", workers=workers), progress or Progress())


def run(executor, task, items, shared=None, seconds=1.0):
    count = len(items)
    results = executor.run_tasks("Working", task, shared, items, [1000] * count, [seconds] * count)
    return [result for _, result in sorted(results)]


@pytest.fixture(scope="module")
def pool():
    with pool_of(2) as executor:
        yield executor


@pytest.mark.parametrize(
    ("settings", "seconds", "chosen"),
    [
        ({}, [0.1] * 9, "inline"),
        ({}, [60.0] * 9, "local"),
        ({}, [60.0], "inline"),
        ({"workers": 1}, [60.0] * 9, "inline"),
        ({"address": "127.0.0.1:1"}, [0.1], "ray"),
        ({"executor": "local"}, [0.1], "local"),
        ({"executor": "ray"}, [0.1], "ray"),
        ({"executor": "ray"}, [], "inline"),
        ({"executor": "inline"}, [60.0] * 9, "inline"),
    ],
)
def test_the_choice_starts_nothing(settings, seconds, chosen):
    with Executor(RunSettings(**{"workers": 2} | settings), Progress()) as executor:
        assert (executor.choose(seconds), executor.name) == (chosen, "inline")


def test_ray_address_counts_only_for_auto(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "127.0.0.1:1")
    assert Executor(RunSettings(), Progress()).choose([0.1]) == "ray"
    assert pool_of(2).choose([0.1]) == "local"


def test_a_daemon_process_starts_no_pool(monkeypatch):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert Executor(RunSettings(workers=2), Progress()).choose([60.0] * 9) == "inline"
    with pytest.raises(UsageError, match="--executor inline"), pool_of(2) as executor:
        run(executor, divmod, [1])


def test_each_worker_opens_what_is_shared_once(pool):
    def note(shared: list[int], item: int) -> tuple[int, int]:
        shared.append(item)
        return os.getpid(), len(shared)

    found = run(pool, note, range(20), shared=[])
    workers = {pid for pid, _ in found}
    assert len(workers) == 2 and os.getpid() not in workers and pool.name == "local"
    assert len(set(found)) == 20 and sum(count == 1 for _, count in found) == 2


def test_few_items_are_in_flight_however_many_there_are(pool):
    taken = []

    class Items(list):
        def __getitem__(self, index):
            taken.append(index)
            return index

    def squared(shared: None, item: int) -> int:
        return item * item

    count = 20 * local.MOST_BATCH_ITEMS
    results = pool.run_tasks("", squared, None, Items([0] * count), [0] * count, [1e-9] * count)
    first = next(results)
    assert len(taken) <= 3 * local.MOST_BATCH_ITEMS
    assert sorted([first, *results]) == [(item, item * item) for item in range(count)]


def test_a_stage_may_run_while_another_is_read(pool):
    def added(shared: int, item: int) -> int:
        return shared + item

    outer = pool.run_tasks("", added, 100, range(5), [0] * 5, [1.0] * 5)
    found = {result: run(pool, added, [1, 2], shared=result) for _, result in outer}
    assert found == {total: [total + 1, total + 2] for total in range(100, 105)}


def test_all_that_the_cache_lacks_is_raised_at_the_end(pool):
    def reading(cache: Cache, item: int) -> int:
        if item % 2:
            raise CacheMiss(cache, {f"{item}.ids"})
        return item

    found = []
    with pytest.raises(CacheMiss) as miss:
        found.extend(pool.run_tasks("", reading, Cache("/a", "b"), range(5), [0] * 5, [1.0] * 5))
    assert sorted(found) == [(0, 0), (2, 2), (4, 4)] and miss.value.files == {"1.ids", "3.ids"}


def test_a_workers_failures_reach_the_driver(pool, monkeypatch):
    def failing(error: Exception, item: int) -> None:
        raise error

    with pytest.raises(DataError, match=r"^a bad record$"):
        run(pool, failing, [0], shared=DataError("a bad record"))
    with pytest.raises(OutOfResources, match="fewer --workers"):
        run(pool, failing, [0], shared=MemoryError())
    with pytest.raises(KeyError) as fault:
        run(pool, failing, [0], shared=KeyError())
    assert "raise error" in str(fault.value.__cause__)

    monkeypatch.setattr(payload, "source_hash", lambda: "since edited")
    with pytest.raises(UsageError, match="A worker has another textprep than the driver"):
        run(pool, failing, [0])


def test_a_failure_stops_the_other_tasks_at_once(pool, tmp_path):
    def failing_or_endless(file: Path, item: int) -> None:
        if item:
            file.with_suffix(".tmp").write_text(str(os.getpid()))
            file.with_suffix(".tmp").rename(file)
        while item or not file.exists():
            time.sleep(0.01)
        raise DataError("a bad record")

    with pytest.raises(DataError):
        run(pool, failing_or_endless, [0, 1], shared=tmp_path / "pid")
    assert not psutil.pid_exists(int((tmp_path / "pid").read_text()))


def test_a_long_task_moves_the_bar_and_outlives_its_worker(tmp_path):
    def long(folder: Path, item: int) -> int:
        heard = len(os.listdir(folder))
        while heard < 2 and len(os.listdir(folder)) == heard:
            report_progress((heard + 1) / 4)
            time.sleep(0.01)
        return heard if heard == 2 else os.kill(os.getpid(), signal.SIGKILL)

    steps = []

    class Noting(Progress):
        def advance(self, amount):
            steps.append(amount)
            (tmp_path / str(len(steps))).touch()

    with pool_of(1, Noting()) as executor:
        assert run(executor, long, [0], shared=tmp_path) == [2]
    assert steps == [250, 250, 500]


def test_a_task_that_always_kills_its_worker_is_one_message(pool, tmp_path, monkeypatch):
    def fatal(folder: Path, item: int) -> None:
        (folder / str(os.getpid())).touch()
        os._exit(1)

    monkeypatch.setattr(tasks, "MOST_RETRIES", 1)
    with pytest.raises(OutOfResources, match=r"A worker died 2 times .* fewer --workers"):
        run(pool, fatal, [0], shared=tmp_path)
    assert len(os.listdir(tmp_path)) == 2


def test_a_worker_that_died_between_stages_is_replaced(pool):
    def pid(shared: None, item: int) -> int:
        return os.getpid()

    [first] = run(pool, pid, [0])
    worker = psutil.Process(first)
    worker.kill()
    assert not survivors([worker], 30)
    [second] = run(pool, pid, [0])
    pool.release_workers()
    assert second != first and not psutil.pid_exists(second)


def test_a_later_job_has_the_later_folder_and_environment(pool, tmp_path, monkeypatch):
    def surroundings(shared: None, item: int) -> tuple[str, dict[str, str]]:
        return os.getcwd(), dict(os.environ)

    run(pool, surroundings, [0])
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    before = dict(os.environ)
    with pool_of(1) as executor:
        [(folder, environment)] = run(executor, surroundings, [0])
    assert (folder, environment) == (str(tmp_path), local.ONE_THREAD | before)
    assert os.environ == before


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    for number in range(5):
        write(folder / f"corpus/{number}.jsonl", texts(600, seed=number))
    assert build(folder / "corpus", folder / "inline", shard_size="200kB").units_tokenized == 5
    return folder / "corpus", snapshot(folder / "inline")


def test_the_command_gives_the_inline_bytes_with_no_socket_and_no_noise(case, out, tmp_path):
    flags = ["--shard-size=200kB", "--executor=local", "--workers=2", "--json"]
    trace = tmp_path / "trace"
    result = run_traced(["build", case[0], "-o", out, *flags], trace, "bind,listen")
    assert json.loads(result.stdout)["executor"] == "local"
    assert snapshot(out) == case[1]
    assert not re.findall(r"(?:listen|bind)\(.*", trace.read_text())
    assert {line.partition(":")[0] for line in result.stderr.splitlines()} == {
        "Tokenizing",
        "Writing",
    }


UNGUARDED = """
import os, subprocess, sys, textprep

def cutting(most):
    def cut(record):
        if record["text"].startswith("Document 0.0:"):
            print("from Python")
            os.write(1, b"from a library")
            subprocess.run(["echo", "from a child"])
        assert "ray" not in sys.modules
        return record["text"][:most]
    return cut

summary = textprep.build(sys.argv[1], sys.argv[2], executor="local", apply=cutting(20), seq_len=8)
print(summary.executor, "ray" in sys.modules)
"""


@pytest.mark.parametrize("script", ["program.py", "-"])
def test_a_program_needs_no_guard_and_keeps_its_output(script, corpus, out, tmp_path):
    write(tmp_path / "program.py", UNGUARDED.encode())
    write(tmp_path / "tokenize.py", b"raise SystemExit('This is not the standard library.')")
    command = [sys.executable, "-P", script, corpus, out]
    result = subprocess.run(command, input=UNGUARDED, cwd=tmp_path, capture_output=True, text=True)
    assert result.stdout == "local False\n", result.stderr
    assert result.stderr == "from Python\nfrom a libraryfrom a child\n"
    build(corpus, tmp_path / "inline", apply=lambda record: record["text"][:20], seq_len=8)
    [shard] = (name for name in snapshot(out) if name.endswith(".npy"))
    assert snapshot(out)[shard] == snapshot(tmp_path / "inline")[shard]


def test_a_bad_record_is_one_message(tmp_path, out):
    file = write(tmp_path / "a.jsonl", jsonl(texts(3)) + b"[broken\n")
    result = cli("build", file, "-o", out, "--executor", "local")
    [_, error] = result.stderr.splitlines()
    assert result.returncode == 1 and "a.jsonl, line 4: not valid JSON" in error


STALLING = """
import os, subprocess

def stall(record):
    os.makedirs("read/" + record["text"].partition(".")[0], exist_ok=True)  # one for each file
    if record["text"].startswith("Document 0.0:") and os.path.exists("stall"):
        subprocess.run(["sh", "-c", "touch stalled; sleep 300"])
    return record["text"]
"""


@pytest.mark.parametrize(
    ("sent", "status"), [(signal.SIGKILL, -9), (signal.SIGINT, 130), (signal.SIGTERM, 143)]
)
def test_a_stopped_driver_leaves_no_process_and_keeps_its_work(
    sent, status, case, out, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "stalling.py", STALLING.encode())
    stall = write(tmp_path / "stall", b"")
    flags = ["--apply=stalling.py:stall", "--shard-size=200kB", "--executor=local", "--workers=2"]
    driver = start_python("-m", "textprep", "build", case[0], "-o", out, *flags)
    wait_until(
        lambda: os.path.exists("stalled") and any(out.glob(".textprep/segments/*.json")), driver
    )
    family = driver.children(recursive=True)
    (os.killpg if sent == signal.SIGINT else os.kill)(driver.pid, sent)  # as a terminal does
    _, stderr = driver.communicate(timeout=60)
    assert driver.returncode == status and not survivors(family, 30)
    if sent != signal.SIGKILL:
        assert {line.partition(":")[0] for line in stderr.splitlines()} == {"Running steps"}

    stall.unlink()
    shutil.rmtree("read")
    build(case[0], out, apply="stalling.py:stall", shard_size="200kB")
    assert 0 < len(os.listdir("read")) < 5
    shards = {name: data for name, data in case[1].items() if name.endswith(".npy")}
    assert shards and shards.items() <= snapshot(out).items()


def test_ctrl_c_while_the_workers_start_is_quiet(corpus, out):
    driver = start_python("-m", "textprep", "build", corpus, "-o", out, "--executor=local")
    wait_until(lambda: len(driver.children()) > 2, driver)  # two of them track resources
    family = driver.children()
    os.killpg(driver.pid, signal.SIGINT)
    _, stderr = driver.communicate(timeout=60)
    assert (driver.returncode, len(stderr.splitlines())) == (130, 1), stderr
    assert not survivors(family, 30)
