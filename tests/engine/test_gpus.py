"""A stage that needs GPUs: who gets which. Ray's are logical ones, and the pool's only names."""

import os
import time

import pytest
from support import build, snapshot
from support.transformer_models import save_model

import textprep
from textprep import TextprepError
from textprep.config.sections import RunSettings
from textprep.engine import executor
from textprep.engine.executor import Executor
from textprep.engine.progress import Progress
from textprep.engine.resources import list_devices


def make_task():
    """Defined here, it travels whole to workers that cannot import this file."""

    def note_worker(shared: None, item: int) -> tuple[int, str]:
        time.sleep(0.05)
        return os.getpid(), os.environ.get("CUDA_VISIBLE_DEVICES", "")

    return note_worker


def workers_of(running, needs_gpu, count=12):
    items = range(count)
    done = running.run_tasks(
        "", make_task(), None, items, [1] * count, [30] * count, False, needs_gpu
    )
    return {worker for _, worker in done}


def test_locally_each_device_has_one_worker(monkeypatch):
    monkeypatch.setattr(executor, "list_devices", lambda: ["3", "GPU-a", "7"])
    with Executor(RunSettings(), Progress()) as running:
        workers = workers_of(running, needs_gpu=True)
    assert sorted(device for _, device in workers) == ["3", "7", "GPU-a"]


def test_the_devices_are_those_that_the_user_has_left_visible(monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,2")
    assert list_devices() == ["5", "2"]
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert list_devices() == ["0", "1"]


def test_without_a_gpu_a_job_is_refused_before_the_work(corpus, tmp_path, out, monkeypatch):
    monkeypatch.setattr(executor, "list_devices", list)
    with pytest.raises(TextprepError, match="torch finds no GPU"):
        build(corpus, out, classifier=save_model(tmp_path / "model"), top=0.5, gpus=1)
    assert not list(out.glob(".textprep/segments/*"))


def test_on_ray_only_that_stage_holds_gpus_and_its_workers_last(on_ray):
    import ray

    with Executor(RunSettings(), Progress()) as running:
        workers = workers_of(running, needs_gpu=True)
        assert len(workers) == len({device for _, device in workers})
        assert {device for _, device in workers} <= {"0", "1"}
        deadline = time.monotonic() + 30
        while ray.available_resources().get("GPU", 0) < 2:
            assert time.monotonic() < deadline
            time.sleep(0.1)
        assert {device for _, device in workers_of(running, needs_gpu=False, count=2)} == {""}


@pytest.mark.any_ray
def test_a_build_on_rays_gpus_scores_in_a_stage_of_its_own(on_ray, corpus, tmp_path, out):
    torch = pytest.importorskip("torch")
    settings = {"classifier": save_model(tmp_path / "model"), "top": 0.5, "dedup": True}
    summary = textprep.build(corpus, out, gpus=1, workers=1, **settings)
    assert summary.executor == "ray" and summary.documents_scored == 200
    stages = list(summary.stage_seconds)
    assert stages.index("Tokenizing") < stages.index("Preparing to score") < stages.index("Scoring")
    build(corpus, tmp_path / "cpu", **settings)
    on_gpu, on_cpu = (
        textprep.query(folder, "select classifier from documents").column(0).to_pylist()
        for folder in (out, tmp_path / "cpu")
    )
    assert on_gpu == pytest.approx(on_cpu, abs=1e-4)
    if not torch.cuda.is_available():
        assert summary.warnings == ["Ray has a GPU that its machine lacks, so the CPU has scored."]
        assert snapshot(out) == snapshot(tmp_path / "cpu")
