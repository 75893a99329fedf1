"""Ray's workers that differ from the driver, fail or are busy, and that joined after the start."""

import logging
import os
import sys
import time
import types

import pytest
from support import snapshot, write
from support.ended_runs import language_model_samples

import textprep
from textprep import TextprepError
from textprep.config.sections import RunSettings
from textprep.engine import payload, tasks
from textprep.engine.executor import Executor
from textprep.engine.on_ray import cluster, data
from textprep.engine.on_ray import executor as ray_executor
from textprep.engine.on_ray.executor import Actors
from textprep.engine.progress import Progress
from textprep.errors import UsageError
from textprep.storage.rate_limit import Patience
from textprep.tokenizers.rank_file import TiktokenTokenizer

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("on_ray")]
JOBS = {
    "build": textprep.build,
    "eval-samples": language_model_samples,
    "train-bpe": textprep.train_bpe,
}


@pytest.fixture(autouse=True)
def _nodes_join_late(monkeypatch):
    monkeypatch.setattr(cluster, "check_every_node", lambda _: None)


def driver_has(patch, *libraries):
    honest = payload.release_of
    patch.setattr(
        payload, "release_of", lambda name: "0.0.1" if name in libraries else honest(name)
    )


def on_workers(task, count=1, seconds=1.0, **settings):
    with Executor(RunSettings(**settings), Progress()) as executor:
        results = executor.run_tasks("", task, None, range(count), [0] * count, [seconds] * count)
        return [result for _, result in sorted(results)]


def idle(shared: None, item: int) -> None:
    pass


def assert_untouched(out):
    assert snapshot(out) == {} and not (out / ".textprep/segments").exists()


@pytest.mark.any_ray
@pytest.mark.parametrize(
    ("job", "library"),
    [
        *(("build", name) for name in ("tokenizers", "gigatoken", "pyarrow", "numpy", "fastwarc")),
        ("eval-samples", "tokenizers"),
        ("train-bpe", "regex"),
    ],
)
def test_a_task_with_another_library_does_nothing(job, library, corpus, out, monkeypatch):
    driver_has(monkeypatch, library)
    with pytest.raises(UsageError, match=rf"127.0.0.1 has {library} \S+ and the driver has 0.0.1"):
        JOBS[job](corpus, out)
    assert_untouched(out)


def test_a_task_proves_the_libraries_of_the_tokenizer_that_it_carries():
    packed = payload.pack_payload({"deep": [TiktokenTokenizer.of(b"", ".", {})]}, [])
    assert packed.releases.keys() - set(payload.LIBRARIES) == {"tiktoken", "gigatoken", "regex"}


@pytest.mark.any_ray
def test_libraries_that_decide_no_byte_may_differ(corpus, out, tmp_path, monkeypatch):
    driver_has(monkeypatch, "tiktoken", "sentencepiece", "regex", "only_on_the_driver")
    monkeypatch.setattr(payload, "LIBRARIES", (*payload.LIBRARIES, "only_on_the_driver"))
    assert textprep.build(corpus, out).executor == "ray"
    textprep.build(corpus, tmp_path / "inline", executor="inline")
    assert snapshot(out) == snapshot(tmp_path / "inline")


def test_a_task_with_other_source_does_nothing(corpus, out, monkeypatch):
    monkeypatch.setattr(payload, "source_hash", lambda: "another")
    with pytest.raises(UsageError, match="has another textprep than the driver"):
        textprep.build(corpus, out)
    assert_untouched(out)


def test_the_source_is_every_module_by_name_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(payload.resources, "files", lambda _: tmp_path)
    source_hash = payload.source_hash.__wrapped__
    module = write(tmp_path / "deep/a.py", b"one")
    first = source_hash()
    for name in ("deep/.ipynb_checkpoints/a.py", "deep/._a.py", "deep/__pycache__/a.pyc"):
        write(tmp_path / name, b"litter")
    assert source_hash() == first
    write(module, b"two")
    assert source_hash() != first
    write(module, b"one").rename(tmp_path / "deep/b.py")
    assert source_hash() != first


@pytest.mark.any_ray
@pytest.mark.parametrize(
    ("paths", "message"),
    [
        (lambda file: ((f"{file.parent}/marker",), ()), "does not see .*corpus as the driver"),
        (lambda file: (("memory://cache/marker",), ()), "does not see memory://cache as the"),
        (lambda file: ((), ((f"{file}.gone", "1"),)), "does not see .*0.jsonl.gone as the"),
        (lambda file: ((), ((str(file), "another"),)), "has its own copy of .*0.jsonl"),
    ],
)
def test_a_task_that_sees_other_folders_does_nothing(paths, message, corpus, out, monkeypatch):
    monkeypatch.setattr(
        cluster, "stamp_paths", lambda *_: cluster.SharedPaths(*paths(corpus / "0.jsonl"))
    )
    with pytest.raises(UsageError, match=message):
        textprep.build(corpus, out)
    assert_untouched(out)


@pytest.mark.any_ray
def test_an_input_may_change_once_it_has_been_read(corpus, out, monkeypatch):
    sent, honest = [], cluster.stamp_paths
    monkeypatch.setattr(cluster, "stamp_paths", lambda *a: sent.append(honest(*a)) or sent[-1])
    textprep.build(corpus, out)
    *_, reading, writing = sent
    assert reading.stamps and writing.markers and not writing.stamps


@pytest.mark.parametrize("fault", ["another textprep", "does not see"])
def test_an_actor_proves_the_same(fault, tmp_path, monkeypatch):
    with Executor(RunSettings(), Progress(), [str(tmp_path)]) as executor:
        executor.start_ray()
        if fault == "another textprep":
            monkeypatch.setattr(payload, "source_hash", lambda: "another")
        else:
            next(tmp_path.iterdir()).unlink()
        with pytest.raises(UsageError, match=fault) as failure, Actors(dict, 1):
            pytest.fail("The actor was made.")
    assert "Traceback" not in str(failure.value)


@pytest.mark.parametrize("home", ["only_on_the_driver", "textprep.engine.cache"])
def test_a_worker_that_lacks_our_code_is_one_message(home, monkeypatch):
    """Its textprep is missing, or too old to read the payload."""
    module = sys.modules.get(home) or types.ModuleType(home)
    monkeypatch.setitem(sys.modules, home, module)
    monkeypatch.setattr(module, "Newer", type("Newer", (), {"__module__": home}), raising=False)
    monkeypatch.setattr(ray_executor, "pack_payload", lambda *_: module.Newer())
    with pytest.raises(UsageError, match=r"cannot run textprep \(.*(only_on_the_driver|Newer)"):
        on_workers(idle)


@pytest.mark.any_ray
def test_a_long_stage_goes_in_waves(monkeypatch):
    def squared(shared: None, item: int) -> int:
        return item * item

    monkeypatch.setattr(data, "WAVE_ITEMS", 4)
    assert on_workers(squared, 10) == [item * item for item in range(10)]


def test_no_more_tasks_run_at_once_than_asked_for(monkeypatch):
    def timed(shared: None, item: int) -> tuple[float, float]:
        started = time.time()
        time.sleep(0.3)
        return started, time.time()

    def most_at_once(**settings):
        spans = on_workers(timed, 4, 30.0, **settings)
        return max(sum(a <= start < b for a, b in spans) for start, _ in spans)

    # Workers start slowly. Once two run at once, only the cap can hold a stage back.
    assert any(most_at_once() == 2 for _ in range(20))
    assert most_at_once(workers=1) == 1
    monkeypatch.setattr(data, "MOST_UNBUDGETED_TASKS", 0)  # as in a very long stage
    assert most_at_once(workers=1) == 1


@pytest.mark.any_ray
def test_a_wait_for_a_rate_limit_reaches_the_driver(caplog):
    def limited(shared: None, item: int) -> None:
        Patience().wait({"retry-after": "0"})

    on_workers(limited)
    assert "Rate limited by the server (429): waiting 1 s" in caplog.messages


def test_a_fault_in_a_task_keeps_its_traceback():
    def faulty(shared: None, item: int) -> int:
        return 1 // item

    with pytest.raises(ZeroDivisionError, match="1 // item"):
        on_workers(faulty)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("NodeDiedError", ["gone"], "lost its node"),
        ("LocalRayletDiedError", [], "lost its node"),
        ("OutOfMemoryError", ["killed"], "fewer --workers"),
        ("ObjectLostError", ["00", None, ""], "lost a process or its results"),
        ("OwnerDiedError", ["00", None, ""], "lost a process or its results"),
        ("ActorDiedError", [], "lost a process or its results"),
        ("OutOfDiskError", [], "no room"),
        ("RuntimeEnvSetupError", ["Traceback:\nno such package"], r"environment \(no such pack"),
        ("TaskUnschedulableError", ["no node fits"], "Ray failed .*no node fits"),
    ],
)
def test_rays_own_failures_are_one_message(name, arguments, message, monkeypatch):
    import ray

    def failing(*_):
        raise getattr(ray.exceptions, name)(*arguments)

    monkeypatch.setattr(data, "run_on_ray_data", failing)
    with pytest.raises(TextprepError, match=message) as failure:
        on_workers(idle)
    assert "\n" not in str(failure.value)


def test_python_hears_that_other_work_holds_the_cpus(corpus, out, monkeypatch):
    import ray

    cpus, heard = ray.util.placement_group([{"CPU": 2}]), []
    assert cpus.wait(240)

    class Freeing(logging.Handler):
        def emit(self, record):
            heard.append(record.getMessage())
            ray.util.remove_placement_group(cpus)

    monkeypatch.setattr(cluster, "GRACE_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("textprep"), "handlers", [Freeing()])
    while ray.available_resources().get("CPU"):
        pass
    assert textprep.build(corpus, out).executor == "ray"
    assert heard[0].startswith("Waiting for CPUs: other work holds all")


def test_a_task_that_kills_its_worker_is_one_message(monkeypatch):
    """Last, so that no other test waits for a new worker."""

    def fatal(shared: None, item: int) -> None:
        os._exit(1)

    monkeypatch.setattr(tasks, "MOST_RETRIES", 0)
    with pytest.raises(TextprepError, match=r"A worker died .* \(WorkerCrashedError\)"):
        on_workers(fatal)
