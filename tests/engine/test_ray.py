"""Starting a private Ray, and joining a running one."""

import json
import os
import re
import subprocess
from importlib.metadata import version
from ipaddress import ip_address
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, cli, jsonl, snapshot, texts, write
from support.processes import run_traced, start_python, survivors, wait_until

from textprep.engine.on_ray.data import LONGEST_TASK_SECONDS, in_rounds
from textprep.engine.on_ray.start import CLUSTER_SWITCH

SETTINGS = {"pack": "best-fit", "seq_len": 128, "shard_size": "200kB"}
FLAGS = [
    part for name, value in SETTINGS.items() for part in (f"--{name.replace('_', '-')}", value)
]


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    for number in range(5):
        write(folder / f"corpus/{number}.jsonl", texts(600, seed=number))
    assert build(folder / "corpus", folder / "inline", **SETTINGS).units_tokenized == 5
    return folder / "corpus", snapshot(folder / "inline")


def without_protections(**variables):
    """The environment, but for the protections that the test run itself has."""
    return {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "AWS_"))} | variables


@pytest.mark.ray
def test_a_private_ray_gives_the_inline_bytes_quietly_on_loopback_alone(case, out, tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    result = run_traced(
        ["build", case[0], "-o", out, *FLAGS, "--executor=ray", "--workers=2", "--json"],
        trace,
        "connect,bind,sendto,sendmsg,sendmmsg",
        env=without_protections(HOME=str(home), HF_HUB_CACHE=HF_HUB_CACHE),
    )
    assert json.loads(result.stdout)["executor"] == "ray"
    assert snapshot(out) == case[1]
    titles = {line.partition(":")[0] for line in result.stderr.splitlines()} - {"strace"}
    assert titles == {"Starting Ray", "Tokenizing", "Writing"}
    hosts = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    assert hosts and all(ip_address(host.removeprefix("::ffff:")).is_loopback for host in hosts)
    assert "htons(53)" not in trace.read_text()
    assert list(home.iterdir()) == []


STALLING = """
import time

def stall(record):
    open("stalled", "w").close()
    time.sleep(300)
"""


@pytest.mark.ray
@pytest.mark.any_ray
def test_a_private_ray_has_ended_when_its_driver_is_terminated(corpus, out, tmp_path):
    write(tmp_path / "stalling.py", STALLING.encode())
    flags = ["--apply=stalling.py:stall", "--executor=ray", "--workers=1"]
    driver = start_python("-m", "textprep", "build", corpus, "-o", out, *flags, cwd=tmp_path)
    wait_until((tmp_path / "stalled").exists, driver)
    family = driver.children(recursive=True)
    driver.terminate()
    _, stderr = driver.communicate(timeout=60)
    assert driver.returncode == 143 and "Traceback" not in stderr, stderr
    assert family and not survivors(family)


IMPORTED_FIRST = """
import json, os, sys
import psutil, ray
from textprep.config.sections import RunSettings
from textprep.engine.executor import Executor
from textprep.engine.progress import Progress

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with Executor(RunSettings(), Progress()) as executor:
    workers = executor.start_ray().parallelism
    niceness = ray.get(ray.remote(lambda: os.nice(0)).remote())
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    sockets = [socket for process in family for socket in process.net_connections()]
    hosts = [socket.laddr.ip for socket in sockets if socket.status == "LISTEN"]
    print(json.dumps([workers, niceness, hosts, ray.get_runtime_context().gcs_address]), flush=True)
    sys.stdin.read()
"""


def asks_for_a_token(head):
    import grpc

    with grpc.insecure_channel(head) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")(b"", timeout=30)
    return refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.ray
@pytest.mark.parametrize(
    ("variables", "advice"),
    [
        ({}, "RAY_AUTH_MODE=token" if version("ray") < "2.59" else f"{CLUSTER_SWITCH}=0"),
        ({"RAY_AUTH_MODE": "disabled", CLUSTER_SWITCH: "0"}, "RAY_AUTH_MODE=token"),
        ({"RAY_AUTH_MODE": "token"}, f"{CLUSTER_SWITCH}=0"),
    ],
)
def test_a_ray_that_was_imported_too_early_to_be_private_is_refused(variables, advice):
    driver = start_python("-c", IMPORTED_FIRST, env=without_protections(**variables))
    _, stderr = driver.communicate(timeout=60)
    assert re.search(f"UsageError: .* Set {advice} .* --executor local", stderr), stderr


@pytest.mark.ray
def test_a_private_ray_has_a_token_the_drivers_cores_and_priority_and_no_longer_life():
    environment = without_protections(**{"RAY_AUTH_MODE": "token", CLUSTER_SWITCH: "0"})
    with start_python("-c", IMPORTED_FIRST, env=environment, stdin=subprocess.PIPE) as driver:
        workers, niceness, hosts, head = json.loads(driver.stdout.readline())
        assert (workers, niceness) == (1, os.nice(0))
        assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}
        assert asks_for_a_token(head)
        family = driver.children(recursive=True)
        # They run no tasks, and spend a minute on trying to report their node's end.
        agents = [process for process in family if "Agent" in process.name()]
        driver.kill()
        assert not survivors(set(family) - set(agents), 30)
        for agent in survivors(agents):
            agent.kill()


NOISY = """
import os, subprocess
print("at import")

def edit(record):
    os.write(1, b"from a library\\n")
    subprocess.run(["echo", "from a child"])
    if {marker!r} and not os.path.exists({marker!r}):
        open({marker!r}, "w").close()
        os.kill(os.getpid(), 9)
    return record["text"]
"""


@pytest.mark.any_ray
@pytest.mark.parametrize("executor", ["inline", pytest.param("ray", marks=pytest.mark.ray)])
def test_json_is_one_object_whatever_else_is_printed(executor, tmp_path, out, request):
    marker = str(tmp_path / "a worker died") if executor == "ray" else ""
    code = write(tmp_path / "noisy.py", NOISY.format(marker=marker).encode())
    flags = ["--apply", f"{code}:edit", "--executor", executor, "--workers", 1, "--json"]
    if executor == "ray":
        flags += ["--address", request.getfixturevalue("ray_address")]
    result = cli("build", write(tmp_path / "a.jsonl", texts(3)), "-o", out, *flags)
    assert json.loads(result.stdout)["ledger"]["documents"]["written"] == 3
    assert os.path.exists(marker) if marker else "from a child" in result.stderr


def test_ray_address_joins_a_running_ray(case, out, ray_address):
    environment = os.environ | {"RAY_ADDRESS": ray_address}
    result = cli("build", case[0], "-o", out, *FLAGS, "--json", env=environment)
    assert json.loads(result.stdout)["executor"] == "ray", result.stderr
    assert snapshot(out) == case[1]


@pytest.mark.any_ray
def test_a_failure_on_a_worker_is_one_message(tmp_path, out, ray_address):
    file = write(tmp_path / "a.jsonl", jsonl(texts(3)) + b"[broken\n")
    result = cli("build", file, "-o", out, "--address", ray_address)
    assert result.returncode == 1
    assert "a.jsonl, line 4: not valid JSON" in result.stderr.splitlines()[-1]
    assert len(result.stderr.splitlines()) == 3


@given(st.lists(st.floats(0, 60), max_size=200), st.integers(1, 40))
def test_tasks_hold_every_item_once_and_stay_short(seconds, workers):
    tasks = [list(chain.from_iterable(task)) for task in in_rounds(seconds, workers)]
    assert sorted(chain.from_iterable(tasks)) == list(range(len(seconds)))
    for task in tasks:
        assert task and sum(seconds[index] for index in task[:-1]) <= LONGEST_TASK_SECONDS + 1e-6
