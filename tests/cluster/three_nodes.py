"""`ray job submit` on a head and two workers. Its name keeps it out of `make test`."""

import shutil
import tempfile
import time
from pathlib import Path

import fsspec
import pytest
import yaml
from support import ROOT, build, cli, snapshot, texts, write
from support.nodes import ADDRESSES, BRIDGE, bridge, running_cluster
from support.s3_server import SECRET, s3_server

import textprep

RUNTIME_ENV = ["--working-dir", ".", "--runtime-env", "cluster/runtime-env.yaml"]
WAITING = "Waiting for CPUs: the Ray cluster has none."
# Holds a task just before it writes its first shard, and tells when it is through with that file.
STALLING = """
import pathlib, re, sys, time

def watch(event, arguments):
    if event not in ("open", "os.remove"):
        return
    if not (shard := re.fullmatch(r"(.*)/dataset/.*(train|staging)/.*tmp", str(arguments[0]))):
        return
    signals = pathlib.Path(shard[1])
    (signals / ("held" if event == "open" else "gone on")).touch()
    while not (signals / "go on").exists():
        time.sleep(0.05)

sys.addaudithook(watch)
"""
USER_CODE = {
    "own.py": b"""
def shout(record):
    from beside import LEAST
    return record["text"].upper() if len(record["text"]) > LEAST else None
""",
    "beside.py": b"LEAST = 100",
}
CURATED = "s3://my-bucket/curated"


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    """A copy whose runtime environment installs nothing, since no package index is in reach."""
    folder = tmp_path_factory.mktemp("checkout")
    for name in ("textprep", "jobs", "cluster", "docs"):
        shutil.copytree(ROOT / name, folder / name)
    # The upload carries the kernels that are compiled already, which saves each node a minute.
    (folder / ".gitignore").write_text(
        (ROOT / ".gitignore").read_text().replace("__pycache__/", "")
    )
    # Now a node that took the installed textprep, and not the uploaded one, fails the job.
    write(folder / "textprep/only_in_the_upload.py", b"# Changes the source's hash.\n")
    write(folder / "out/earlier.npy", b"not for upload")
    file = folder / "cluster/runtime-env.yaml"
    settings = yaml.safe_load(file.read_text())
    del settings["pip"]
    file.write_text(yaml.safe_dump(settings))
    for number in range(3):
        write(folder / f"sample/{number}.jsonl", texts(1000, seed=number))
    write(folder / "items.jsonl", texts(100, seed=1))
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
def head_alone(credentials):
    # Short, for Ray's socket paths.
    with (
        tempfile.TemporaryDirectory(dir="/tmp") as root,
        running_cluster(Path(root), credentials) as cluster,
    ):
        yield cluster


@pytest.fixture(scope="module")
def other_install(tmp_path_factory):
    """The first worker has this. A job that uploads its own source never meets it."""
    folder = tmp_path_factory.mktemp("other")
    shutil.copytree(ROOT / "textprep", folder / "textprep")
    with (folder / "textprep/errors.py").open("a") as file:
        file.write("# Another commit.\n")
    return folder


@pytest.fixture(scope="module")
def cluster(head_alone, other_install):
    head_alone.add_worker("worker1", PYTHONPATH=str(other_install))
    head_alone.add_worker("worker2")
    return head_alone


def wait_for(path, job=None):
    while not path.exists():
        assert not job or job.poll() is None, job.communicate()[0]
        time.sleep(0.05)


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


def curating(checkout, code_folder):
    arguments = "build", checkout / "sample", "--where=len(text) < 900", "--quality=fineweb"
    arguments += "--near-dedup", f"--decontaminate={checkout}/items.jsonl"
    return *arguments, f"--apply={code_folder}/own.py:shout"


@pytest.fixture(scope="module")
def late_jobs(head_alone, other_install, checkout, s3, tmp_path_factory):
    """First, since the first worker joins only once they all say that they wait for it."""
    assert list(head_alone.nodes) == ["head"]
    shared, private = tmp_path_factory.mktemp("late"), head_alone.root / "private/late"
    code_folder = head_alone.root / "private/code"  # which only the head has
    for name, code in USER_CODE.items():
        write(Path(f"/proc/{head_alone.nodes['head'].process.pid}/root{code_folder}", name), code)
    arguments = checkout, "build", checkout / "sample", "-o"
    jobs = {
        "same source": head_alone.submit(checkout, *curating(checkout, code_folder), "-o", CURATED),
        "other source": head_alone.submit(*arguments, shared / "other", options=()),
        "private output": head_alone.submit(*arguments, private),
    }
    for job in jobs.values():
        assert any(WAITING in line for line in job.stdout)
    head_alone.add_worker("worker1", PYTHONPATH=str(other_install))
    return jobs, shared


def test_a_late_node_that_lacks_the_users_code_gives_the_inline_bytes(
    late_jobs, checkout, s3, tmp_path
):
    log = " ".join(finished(late_jobs[0]["same source"], 0).split())
    assert all(f" {reason} + " in log for reason in ("apply", "contaminated"))
    for name, code in USER_CODE.items():
        write(tmp_path / name, code)
    assert_same_as_inline(s3, CURATED, checkout, tmp_path, *curating(checkout, tmp_path))


def test_a_late_node_with_other_source_writes_nothing(late_jobs):
    jobs, shared = late_jobs
    log = finished(jobs["other source"], 1)
    assert f"error: The node {ADDRESSES['worker1']} has another textprep" in log
    assert "exit code 2" in log
    assert snapshot(shared / "other") == {}
    assert not (shared / "other/.textprep/segments").exists()


def test_a_late_node_that_does_not_share_the_output_scatters_nothing(late_jobs, head_alone):
    log = finished(late_jobs[0]["private output"], 1)
    assert "private/late/.textprep as the driver does" in log
    as_it_sees = Path(f"/proc/{head_alone.nodes['worker1'].process.pid}/root{head_alone.root}")
    assert list((as_it_sees / "private").iterdir()) == []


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
    """Late, since it leaves one worker."""
    corpus, url = tmp_path / "corpus", "s3://my-bucket/dataset"
    for number in range(12):
        write(corpus / f"{number}.jsonl", texts(2000, seed=number))
    s3.put(f"{corpus}/", "my-bucket/corpus/", recursive=True)
    arguments = "build", "jobs/nightly.toml", "--shard-size=1MB"
    victim = cluster.nodes["worker2"]
    slowly = "--engine=reference"  # so that a task can be caught at work
    options = [*RUNTIME_ENV, "--submission-id=nightly"]
    job = cluster.submit(checkout, *arguments, slowly, options=options)
    while not victim.freeze_a_task("ray::MapBatches(process_unit)"):
        assert job.poll() is None, job.communicate()[0]
        time.sleep(0.02)
    assert cluster.ask("jobs/nightly")["status"] == "RUNNING"
    assert not s3.exists(f"{url}/manifest.json")
    victim.kill()

    assert "Tokenizing: 100%" in finished(job, 0)
    states = {node["node_ip"]: node["state"] for node in cluster.listed("nodes")}
    assert [address for address in states if states[address] == "DEAD"] == [victim.address]
    tasks = [task for task in cluster.listed("tasks") if "process_unit" in task["name"]]
    assert any(task["attempt_number"] for task in tasks), "Ray ran no task a second time"
    assert_same_as_inline(s3, url, checkout, tmp_path, *arguments, corpus)

    package = cluster.ask("jobs/nightly")["runtime_env"]["working_dir"]
    (uploaded,) = cluster.root.glob(f"head/ray/session_2*/*/working_dir_files/{Path(package).stem}")
    names = {path.name for path in uploaded.iterdir()}
    assert "textprep" in names
    assert not names & {"docs", "out"}


def test_a_stalled_node_that_wakes_after_a_later_run_publishes_nothing(cluster, checkout, tmp_path):
    """Last, since it leaves no worker."""
    upload, out = shutil.copytree(checkout, tmp_path / "upload"), tmp_path / "dataset"
    write(upload / "sitecustomize.py", STALLING.encode())
    job = cluster.submit(upload, "build", checkout / "sample", "-o", out)
    wait_for(tmp_path / "held", job)
    head, *workers = (node for node in cluster.nodes.values() if node.process.poll() is None)
    for node in workers:
        node.stall()
    for driver in head.running(f"-o {out}"):
        driver.kill()
    assert "Traceback" not in job.communicate()[0] and job.returncode == 1

    build(checkout / "sample", out, seq_len=64)
    committed = snapshot(out)
    (tmp_path / "go on").touch()
    for node in workers:
        node.wake("write_group")
    wait_for(tmp_path / "gone on")
    assert snapshot(out).keys() == committed.keys()
    textprep.verify(out)
