"""`ray job submit` on a head and two workers. Its name keeps it out of `make test`."""

import shutil
import tempfile
import time
from pathlib import Path

import fsspec
import pytest
import yaml
from support import ROOT, cli, snapshot, texts, write
from support.nodes import BRIDGE, bridge, running_cluster
from support.s3_server import SECRET, s3_server

RUNTIME_ENV = ["--runtime-env", "cluster/runtime-env.yaml"]


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy whose runtime environment installs nothing, since no package index is in reach."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("textprep", "jobs", "cluster", "docs"):
        shutil.copytree(ROOT / name, folder / name)
    shutil.copy(ROOT / ".gitignore", folder)
    # Now a node that took the installed textprep, and not the uploaded one, fails the job.
    write(folder / "textprep/only_in_the_upload.py", b"# Changes the source's hash.\n")
    write(folder / "out/earlier.npy", b"not for upload")
    file = folder / "cluster/runtime-env.yaml"
    settings = yaml.safe_load(file.read_text())
    del settings["pip"]
    file.write_text(yaml.safe_dump(settings))
    for number in range(3):
        write(folder / f"sample/{number}.jsonl", texts(1000, seed=number))
    return folder


@pytest.fixture(scope="module")
def credentials(tmp_path_factory):
    with bridge(), s3_server(tmp_path_factory.mktemp("s3"), BRIDGE) as environment:
        yield environment


@pytest.fixture(scope="module")
def s3(credentials):
    fs = fsspec.filesystem(
        "s3",
        key=credentials["AWS_ACCESS_KEY_ID"],
        secret=SECRET,
        endpoint_url=credentials["AWS_ENDPOINT_URL"],
        use_listings_cache=False,
    )
    fs.mkdir("my-bucket")
    return fs


@pytest.fixture(scope="module")
def cluster(credentials):
    # Short, for Ray's socket paths.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as root,
        running_cluster(Path(root), credentials) as cluster,
    ):
        yield cluster


def finished(job, status):
    log = job.communicate()[0]
    print(log)
    assert job.returncode == status
    assert "Traceback" not in log
    assert SECRET not in log
    return log


def assert_same_as_inline(s3, url, checkout, tmp_path, *arguments):
    result = cli(*arguments, "-o", tmp_path / "inline", "--executor", "inline", cwd=checkout)
    assert result.returncode == 0, result.stderr
    s3.get(f"{url}/", f"{tmp_path}/downloaded/", recursive=True)
    assert snapshot(tmp_path / "downloaded") == snapshot(tmp_path / "inline") != {}


@pytest.fixture(scope="module")
def faulty_jobs(cluster, checkout, s3):
    """Submitted together, since a job mostly waits for Ray."""
    s3.pipe("my-bucket/bad/a.jsonl", b'{"text": "fine"}\n{"text": broken\n')
    jobs = {
        "relative output": ("s3://my-bucket/bad", "dataset"),
        "private output": ("s3://my-bucket/bad", cluster.root / "private/dataset"),
        "uploaded input": ("sample", "s3://my-bucket/unread"),
        "bad record": ("s3://my-bucket/bad", "s3://my-bucket/failed"),
    }
    return {
        name: cluster.submit(checkout, "build", source, "-o", output)
        for name, (source, output) in jobs.items()
    }


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("relative output", "dataset is inside the job's temporary copy of its working folder"),
        ("private output", "private/dataset/.textprep as the driver does"),
        ("uploaded input", "has its own copy of sample/"),
    ],
)
def test_a_path_that_nodes_do_not_share_is_refused_before_any_work(faulty_jobs, name, message):
    log = finished(faulty_jobs[name], 1)
    assert message in log
    assert "exit code 2" in log
    assert "Tokenizing" not in log


def test_a_bad_record_fails_the_job_and_is_named(faulty_jobs, s3):
    log = finished(faulty_jobs["bad record"], 1)
    assert "error: s3://my-bucket/bad/a.jsonl, line 2" in log
    assert "exit code 1" in log
    assert not s3.exists("my-bucket/failed/manifest.json")


def test_train_bpe_from_a_shared_disk(cluster, checkout, s3, tmp_path):
    arguments = "train-bpe", "jobs/train-bpe.toml", checkout / "sample", "--vocab-size=400"
    url = "s3://my-bucket/tokenizer"
    finished(cluster.submit(checkout, *arguments, "-o", url, "--merge-shards=2"), 0)
    assert_same_as_inline(s3, url, checkout, tmp_path, *arguments)


def test_the_nightly_job_outlives_a_worker_node(cluster, checkout, s3, tmp_path):
    """Last, since it leaves one worker."""
    corpus, url = tmp_path / "corpus", "s3://my-bucket/dataset"
    for number in range(12):
        write(corpus / f"{number}.jsonl", texts(2000, seed=number))
    s3.put(f"{corpus}/", "my-bucket/corpus/", recursive=True)
    arguments, victim = ("build", "jobs/nightly.toml", "--shard-size=1MB"), cluster.workers[1]
    job = cluster.submit(checkout, *arguments, options=[*RUNTIME_ENV, "--submission-id=nightly"])
    while not victim.freeze_a_task("ray::MapBatches"):
        assert job.poll() is None, job.communicate()[0]
        time.sleep(0.02)
    assert cluster.ask("jobs/nightly")["status"] == "RUNNING"
    assert not s3.exists(f"{url}/manifest.json")
    victim.kill()

    assert "Tokenizing: 100%" in finished(job, 0)
    states = {node["node_ip"]: node["state"] for node in cluster.listed("nodes")}
    assert [address for address in states if states[address] == "DEAD"] == [victim.address]
    tasks = [task for task in cluster.listed("tasks") if task["name"].startswith("MapBatches")]
    assert any(task["attempt_number"] for task in tasks), "Ray ran no task a second time"
    assert_same_as_inline(s3, url, checkout, tmp_path, *arguments, corpus)

    package = cluster.ask("jobs/nightly")["runtime_env"]["working_dir"]
    (uploaded,) = cluster.root.glob(f"head/ray/session_2*/*/working_dir_files/{Path(package).stem}")
    names = {path.name for path in uploaded.iterdir()}
    assert "textprep" in names
    assert not names & {"docs", "out"}
