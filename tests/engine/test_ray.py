import json
import os
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from ipaddress import ip_address
from itertools import chain

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, cli, jsonl, snapshot, texts, write
from support.stock_ray import stock_ray

from textprep.engine.on_ray import lean
from textprep.engine.on_ray.batching import LONGEST_TASK_SECONDS, in_rounds
from textprep.engine.on_ray.start import CLUSTER_SWITCH

pytestmark = pytest.mark.ray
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


def test_one_worker_gives_the_inline_bytes_without_noise(case, out):
    result = cli("build", case[0], "-o", out, *FLAGS, "--executor", "ray", "--workers", 1, "--json")
    assert json.loads(result.stdout)["executor"] == "ray"
    assert snapshot(out) == case[1]
    assert {line.partition(":")[0] for line in result.stderr.splitlines()} == {
        "Starting Ray",
        "Tokenizing",
        "Writing",
    }


# As on a release that is newer than our tests.
UNPATCHED = """
from textprep.cli import main
from textprep.engine.on_ray import lean

lean.TESTED_RELEASES = ()
main()
"""


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("is_patched", [True, False])
def test_two_workers_give_the_inline_bytes_on_loopback_alone(is_patched, case, out, tmp_path):
    from huggingface_hub.constants import HF_HUB_CACHE

    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    # Without the protections that the test run itself has.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("RAY_", "AWS_"))}
    environment |= {"HOME": str(home), "HF_HUB_CACHE": HF_HUB_CACHE}
    calls = "trace=connect,bind,sendto,sendmsg,sendmmsg"
    strace = ["strace", "-f", "--seccomp-bpf", "-s", "0", "-e", calls, "-o", trace]
    flags = [*FLAGS, "--executor", "ray", "--workers", 2]
    program = ["-m", "textprep"] if is_patched else ["-c", UNPATCHED]
    command = [*strace, sys.executable, *program, "build", case[0], "-o", out, *flags]
    for _ in range(3):
        shutil.rmtree(out, ignore_errors=True)
        result = subprocess.run(
            list(map(str, command)), capture_output=True, text=True, env=environment, timeout=240
        )
        # strace itself may fail when Ray's shutdown kills a process that it has just stopped.
        if "strace: ptrace(" not in result.stderr or result.returncode == 0:
            break
    assert result.returncode == 0, result.stderr
    assert snapshot(out) == case[1]
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', trace.read_text()))
    assert addresses and all(
        ip_address(own.removeprefix("::ffff:")).is_loopback for own in addresses
    )
    assert "htons(53)" not in trace.read_text()
    assert list(home.iterdir()) == []


IMPORTED_FIRST = """
import json, sys
import psutil, ray
from textprep.config.sections import Running
from textprep.errors import UsageError
from textprep.engine.executor import Executor
from textprep.engine.on_ray import lean
from textprep.engine.progress import Progress

if sys.argv[1] == "untested":
    lean.TESTED_RELEASES = ()
with Executor(Running(workers=2), Progress()) as executor:
    found = {"would_use_ray": executor.would_use_ray([60.0] * 9)}
    try:
        executor.start_ray()
    except UsageError as error:
        found["refusal"] = str(error)
    else:
        family = [psutil.Process(), *psutil.Process().children(recursive=True)]
        sockets = [socket for process in family for socket in process.net_connections()]
        found["hosts"] = [socket.laddr.ip for socket in sockets if socket.status == "LISTEN"]
        found["head"] = ray.get_runtime_context().gcs_address
        print(json.dumps(found), flush=True)
        sys.stdin.read()
        sys.exit()
print(json.dumps(found), flush=True)
"""


def asks_for_a_token(head):
    import grpc

    with grpc.insecure_channel(head) as channel, pytest.raises(grpc.RpcError) as refusal:
        channel.unary_unary("/ray.rpc.NodeInfoGcsService/GetClusterId")(b"", timeout=30)
    return refusal.value.code() == grpc.StatusCode.UNAUTHENTICATED


@pytest.mark.parametrize(
    ("release", "variables", "advice"),
    [
        ("tested", {}, "RAY_AUTH_MODE=token" if version("ray") < "2.59" else None),
        ("tested", {"RAY_AUTH_MODE": "disabled"}, "RAY_AUTH_MODE=token"),
        ("untested", {"RAY_AUTH_MODE": "token"}, f"{CLUSTER_SWITCH}=0"),
        ("untested", {"RAY_AUTH_MODE": "token", CLUSTER_SWITCH: "0"}, None),
    ],
)
def test_a_ray_that_was_imported_first_is_private_or_refused(release, variables, advice):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_")} | variables
    command, pipe = [sys.executable, "-c", IMPORTED_FIRST, release], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, env=environment) as program:
        found = json.loads(program.stdout.readline())
        if advice:
            assert advice in found["refusal"] and not found["would_use_ray"]
        else:
            assert {host.removeprefix("::ffff:") for host in found["hosts"]} == {"127.0.0.1"}
            assert found["would_use_ray"] and asks_for_a_token(found["head"])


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
@pytest.mark.parametrize("executor", ["inline", "ray"])
def test_json_is_one_object_whatever_else_is_printed(executor, tmp_path, out):
    marker = str(tmp_path / "a worker died") if executor == "ray" else ""
    code = write(tmp_path / "noisy.py", NOISY.format(marker=marker).encode())
    flags = ["--apply", f"{code}:edit", "--executor", executor, "--workers", 1, "--json"]
    result = cli("build", write(tmp_path / "a.jsonl", texts(3)), "-o", out, *flags)
    assert json.loads(result.stdout)["ledger"]["documents"]["written"] == 3
    assert os.path.exists(marker) if marker else "from a child" in result.stderr


def test_the_installed_ray_is_one_that_the_patches_were_tested_on():
    assert lean.is_tested()


def test_ray_address_joins_a_running_ray(case, out, ray_address):
    environment = os.environ | {"RAY_ADDRESS": ray_address}
    result = cli("build", case[0], "-o", out, *FLAGS, "--json", env=environment)
    assert json.loads(result.stdout)["executor"] == "ray", result.stderr
    assert snapshot(out) == case[1]


def test_a_failure_on_a_worker_is_one_message(tmp_path, out, ray_address):
    file = write(tmp_path / "a.jsonl", jsonl(texts(3)) + b"[broken\n")
    result = cli("build", file, "-o", out, "--address", ray_address)
    assert result.returncode == 1
    assert "a.jsonl, line 4: not valid JSON" in result.stderr.splitlines()[-1]
    assert len(result.stderr.splitlines()) == 3


WATCHED_TASKS = """
import json, os, sys, time
from textprep.config.sections import Running
from textprep.engine.executor import Executor
from textprep.engine.on_ray import submitting
from textprep.engine.progress import Progress

def watched(context: None, item: int) -> tuple[float, float, int]:
    started = time.time()
    time.sleep(0.3)
    return started, time.time(), os.nice(0)

def run(**settings):
    with Executor(Running(**settings), Progress()) as executor:
        executor.start_ray()
        return [result for _, result in executor.map(watched, None, range(9), [30.0] * 9)]

def most_at_once(spans):
    return max(sum(a <= start < b for a, b, _ in spans) for start, _, _ in spans)
"""
CAPPED = """
import ray

ray.init(sys.argv[1], logging_level="ERROR", log_to_driver=False)
# Workers start slowly. Once three run at once, only the cap can hold a stage back.
assert any(most_at_once(run()) == 3 for _ in range(20))
found = [most_at_once(run(workers=workers)) for workers in (1, 2)]
submitting.MOST_UNBUDGETED_TASKS = 0  # as in a very long stage
print(json.dumps([*found, most_at_once(run(workers=2))]))
"""


def watched_tasks(program, *arguments):
    command = [sys.executable, "-c", WATCHED_TASKS + program, *arguments]
    return json.loads(subprocess.check_output(command, timeout=240))


def test_no_more_tasks_run_at_once_than_asked_for():
    with stock_ray(cpus=3) as ray:
        assert watched_tasks(CAPPED, ray.address) == [1, 2, 2]


ON_ONE_CORE = """
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
with Executor(Running(), Progress()) as executor:
    workers = executor.start_ray().parallelism
    spans = [result for _, result in executor.map(watched, None, range(2), [30.0] * 2)]
print(json.dumps([workers, spans]))
"""


def test_a_private_ray_keeps_to_the_commands_cores_and_priority():
    workers, spans = watched_tasks(ON_ONE_CORE)
    assert workers == 1
    assert {niceness for _, _, niceness in spans} == {os.nice(0)}


@given(st.lists(st.floats(0, 60), max_size=200), st.integers(1, 40))
def test_tasks_hold_every_item_once_and_stay_short(seconds, workers):
    tasks = [list(chain.from_iterable(task)) for task in in_rounds(seconds, workers)]
    assert sorted(chain.from_iterable(tasks)) == list(range(len(seconds)))
    for task in tasks:
        assert task and sum(seconds[index] for index in task[:-1]) <= LONGEST_TASK_SECONDS + 1e-6
