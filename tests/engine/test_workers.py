"""Workers that differ from the driver, fail or are busy, and that joined after the start."""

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
from textprep.config.sections import Running
from textprep.engine import headway
from textprep.engine.cache.folder import Cache
from textprep.engine.executor import Executor, Stage
from textprep.engine.on_ray import batching, failures, mailbox, proof, sharing, waiting
from textprep.engine.on_ray import executor as ray_executor
from textprep.engine.on_ray.actors import Actors
from textprep.engine.progress import Progress
from textprep.errors import UsageError
from textprep.tokenizers.rank_file import TiktokenTokenizer

pytestmark = [pytest.mark.ray, pytest.mark.usefixtures("on_ray")]
JOBS = {
    "build": textprep.build,
    "eval-samples": language_model_samples,
    "train-bpe": textprep.train_bpe,
}


@pytest.fixture(autouse=True)
def _nodes_join_late(monkeypatch):
    monkeypatch.setattr(ray_executor, "ask_every_node", lambda _: None)


def driver_has(patch, *libraries):
    honest = proof.release_of
    patch.setattr(proof, "release_of", lambda name: "0.0.1" if name in libraries else honest(name))


def on_a_worker(task, context=None):
    with Executor(Running(), Progress()) as executor:
        executor.start_ray()
        return list(executor.map(task, context, [0], [1.0]))


def assert_untouched(out):
    assert snapshot(out) == {} and not (out / ".textprep/segments").exists()


@pytest.mark.parametrize(
    ("job", "library"),
    [
        *(("build", name) for name in ("tokenizers", "gigatoken", "pyarrow", "numpy", "warcio")),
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
    parcel = proof.parcel_of({"deep": [TiktokenTokenizer.of(b"", ".", {})]}, [])
    assert parcel.releases.keys() - set(proof.LIBRARIES) == {"tiktoken", "gigatoken", "regex"}


def test_libraries_that_decide_no_byte_may_differ(corpus, out, tmp_path, monkeypatch):
    driver_has(monkeypatch, "tiktoken", "sentencepiece", "regex", "only_on_the_driver")
    monkeypatch.setattr(proof, "LIBRARIES", (*proof.LIBRARIES, "only_on_the_driver"))
    assert textprep.build(corpus, out).executor == "ray"
    textprep.build(corpus, tmp_path / "inline", executor="inline")
    assert snapshot(out) == snapshot(tmp_path / "inline")


def test_a_task_with_other_source_does_nothing(corpus, out, monkeypatch):
    monkeypatch.setattr(proof, "source_hash", lambda: "another")
    with pytest.raises(UsageError, match="has another textprep than the driver"):
        textprep.build(corpus, out)
    assert_untouched(out)


def test_the_source_is_every_module_by_name_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.setattr(proof.resources, "files", lambda _: tmp_path)
    source_hash = proof.source_hash.__wrapped__
    module = write(tmp_path / "deep/a.py", b"one")
    first = source_hash()
    for name in ("deep/.ipynb_checkpoints/a.py", "deep/._a.py", "deep/__pycache__/a.pyc"):
        write(tmp_path / name, b"litter")
    assert source_hash() == first
    write(module, b"two")
    assert source_hash() != first
    write(module, b"one").rename(tmp_path / "deep/b.py")
    assert source_hash() != first


@pytest.mark.parametrize(
    ("view", "message"),
    [
        (lambda file: ((f"{file.parent}/marker",), ()), "does not see .*corpus as the driver"),
        (lambda file: (("memory://cache/marker",), ()), "does not see memory://cache as the"),
        (lambda file: ((), ((f"{file}.gone", "1"),)), "does not see .*0.jsonl.gone as the"),
        (lambda file: ((), ((str(file), "another"),)), "has its own copy of .*0.jsonl"),
    ],
)
def test_a_task_that_sees_other_folders_does_nothing(view, message, corpus, out, monkeypatch):
    monkeypatch.setattr(ray_executor, "view_of", lambda *_: sharing.View(*view(corpus / "0.jsonl")))
    with pytest.raises(UsageError, match=message):
        textprep.build(corpus, out)
    assert_untouched(out)


def test_an_input_may_change_once_it_has_been_read(corpus, out, monkeypatch):
    views, honest = [], ray_executor.view_of
    monkeypatch.setattr(ray_executor, "view_of", lambda *a: views.append(honest(*a)) or views[-1])
    textprep.build(corpus, out)
    *_, reading, writing = views
    assert reading.stamps and writing.markers and not writing.stamps


@pytest.mark.parametrize("fault", ["another textprep", "does not see"])
def test_an_actor_proves_the_same(fault, tmp_path, monkeypatch):
    with Executor(Running(), Progress(), [str(tmp_path)]) as executor:
        executor.start_ray()
        if fault == "another textprep":
            monkeypatch.setattr(proof, "source_hash", lambda: "another")
        else:
            next(tmp_path.iterdir()).unlink()
        with pytest.raises(UsageError, match=fault) as failure, Actors(dict, 1):
            pytest.fail("The actor was made.")
    assert "Traceback" not in str(failure.value)


@pytest.mark.parametrize("home", ["only_on_the_driver", "textprep.engine.cache.folder"])
def test_a_worker_that_lacks_our_code_is_one_message(home, each_way, monkeypatch):
    """Its textprep is missing, or too old to read the parcel."""
    module = sys.modules.get(home) or types.ModuleType(home)
    monkeypatch.setitem(sys.modules, home, module)
    monkeypatch.setattr(module, "Newer", type("Newer", (), {"__module__": home}), raising=False)
    monkeypatch.setattr(ray_executor, "parcel_of", lambda *_: module.Newer())
    with pytest.raises(UsageError, match=r"cannot run textprep \(.*(only_on_the_driver|Newer)"):
        on_a_worker(Cache.path)


@pytest.fixture(params=["plain tasks", "Ray Data"])
def each_way(request, monkeypatch):
    """Whatever an earlier test has imported."""
    is_brief = request.param == "plain tasks"
    monkeypatch.setattr(ray_executor, "_is_too_brief_for_ray_data", lambda _: is_brief)


def test_a_long_stage_goes_in_waves(each_way, monkeypatch):
    def squared(context: None, item: int) -> int:
        return item * item

    monkeypatch.setattr(batching, "WAVE_ITEMS", 4)
    with Executor(Running(), Progress()) as executor:
        found = executor.run(Stage("Squaring", squared), None, range(10), [1] * 10)
    assert found == [item * item for item in range(10)]


def test_a_fault_in_a_task_keeps_its_traceback(each_way):
    def faulty(context: None, item: int) -> int:
        return 1 // item

    with pytest.raises(ZeroDivisionError, match="1 // item"):
        on_a_worker(faulty)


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

    def task(context: None, item: int) -> None:
        pass

    monkeypatch.setattr(ray_executor.RayExecutor, "replies", failing)
    with pytest.raises(TextprepError, match=message) as failure:
        on_a_worker(task)
    assert "\n" not in str(failure.value)


def test_python_hears_that_other_work_holds_the_cpus(corpus, out, monkeypatch):
    import ray

    cpus, heard = ray.util.placement_group([{"CPU": 2}]), []
    assert cpus.wait(240)

    class Freeing(logging.Handler):
        def emit(self, record):
            heard.append(record.getMessage())
            ray.util.remove_placement_group(cpus)

    monkeypatch.setattr(waiting, "GRACE_SECONDS", 0)
    monkeypatch.setattr(logging.getLogger("textprep"), "handlers", [Freeing()])
    while ray.available_resources().get("CPU"):
        pass
    assert textprep.build(corpus, out).executor == "ray"
    assert heard[0].startswith("Waiting for CPUs: other work holds all")


def test_a_long_task_moves_the_bar_and_outlasts_any_deaths_while_it_advances(tmp_path, monkeypatch):
    def preempted(folder: str, item: int) -> int:
        lives = len(os.listdir(folder)) + 1
        while lives < 3 and len(os.listdir(folder)) < lives:  # until the driver has heard
            headway.tell(lives / 4)
            time.sleep(0.05)
        return lives if lives == 3 else os._exit(1)

    steps = []

    class Noting(Progress):
        def advance(self, amount):
            steps.append(amount)
            (tmp_path / str(len(steps))).touch()

    monkeypatch.setattr(failures, "MOST_RETRIES", 0)
    monkeypatch.setattr(ray_executor, "HEADWAY_SECONDS", 0)
    monkeypatch.setattr(mailbox, "LOOK_SECONDS", 0.1)
    with Executor(Running(), Noting()) as executor:
        assert executor.run(Stage("Long", preempted), str(tmp_path), [0], [1000]) == [3]
    assert steps == [250, 250, 500]


def test_a_task_that_kills_its_worker_is_one_message(each_way, monkeypatch):
    """Last, so that no other test waits for a new worker."""

    def fatal(context: None, item: int) -> None:
        os._exit(1)

    monkeypatch.setattr(failures, "MOST_RETRIES", 0)
    with pytest.raises(TextprepError, match=r"A worker died .* \(WorkerCrashedError\)"):
        on_a_worker(fatal)
