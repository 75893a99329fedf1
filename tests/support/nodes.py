"""A Ray cluster on one machine. Each node has its own network, mounts, processes and host name."""

import json
import os
import secrets
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil
from huggingface_hub.constants import HF_HUB_CACHE

from support import ROOT

BIN = Path(sys.executable).parent
BRIDGE = "10.213.0.1"
ADDRESSES = {"head": "10.213.0.2", "worker1": "10.213.0.3", "worker2": "10.213.0.4"}
DASHBOARD = f"http://{ADDRESSES['head']}:8265"
# A node gets no default route, so it reaches the bridge and nothing else.
BOOT = """
name=$1 address=$2 root=$3
shift 3
echo waiting for a link
read -r _
ip link set lo up
ip address add "$address/24" dev eth0
ip link set eth0 up
hostname "$name"
mount --bind "$root/hosts" /etc/hosts
mount --bind "$root/$name/ray" "$root/ray"
mount -t tmpfs private "$root/private"
exec "$@"
"""


def ip(command):
    return subprocess.check_output(["ip", *command.split()], text=True)


@contextmanager
def bridge():
    links = [link["ifname"] for link in json.loads(ip("-json link show up"))]
    assert links == ["lo"], "This test changes the network. Run it with `make test-cluster`."
    ip("link add bridge0 type bridge")
    try:
        ip(f"address add {BRIDGE}/24 dev bridge0")
        ip("link set bridge0 up")
        yield
    finally:
        ip("link delete bridge0")


class Node:
    def __init__(self, name, root, environment, options):
        self.name, self.address, self.home = name, ADDRESSES[name], root / name
        (self.home / "ray").mkdir(parents=True)
        (self.home / "ray_bootstrap_config.yaml").write_text("{}")  # so that it asks no cloud
        command = ["unshare", "--net", "--mount", "--uts", "--pid", "--kill-child", "--mount-proc"]
        command += ["sh", "-euc", BOOT, "sh", name, self.address, root]
        command += [BIN / "ray", "start", "--block", f"--node-ip-address={self.address}"]
        command += ["--object-store-memory=200000000", *options]
        with (self.home / "log").open("wb") as log:
            self.process = psutil.Popen(
                command,
                env=environment | {"HOME": str(self.home)},
                cwd=self.home,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def wait_for(self, text):
        while text not in (log := (self.home / "log").read_text()):
            assert self.process.poll() is None, log
            time.sleep(0.05)

    def plug_in(self):
        self.wait_for("waiting for a link")
        ip(f"link add {self.name} type veth peer name eth0 netns {self.process.pid}")
        ip(f"link set {self.name} master bridge0 up")
        self.process.stdin.write(b"\n")
        self.process.stdin.close()

    def freeze_a_task(self, title):
        """Whether a task with this title now stands still here, and so cannot finish."""
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()):
                    process.suspend()
                    while process.status() != psutil.STATUS_STOPPED:
                        time.sleep(0.001)
                    if title in " ".join(process.cmdline()):
                        return True
                    process.resume()
        return False

    def stall(self):
        """Every process stands still, as on a machine that is swapping or suspended."""
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    def wake(self, title):
        """Only the processes with this title, so that Ray cannot end them first."""
        for process in self.running(title):
            process.resume()

    def running(self, title):
        found = []
        for process in self.process.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if title in " ".join(process.cmdline()):
                    found.append(process)
        return found

    def kill(self):
        """A namespace's first process takes all the others with it, and `unshare` waits for it."""
        if self.process.poll() is None:
            for process in self.process.children() or [self.process]:
                process.kill()
            self.process.wait()


class Cluster:
    def __init__(self, root, environment, stack):
        self.root, self.environment, self.stack = root, environment, stack
        self.nodes = {}

    def start(self, name, options, **variables):
        """Unless it has been started."""
        if name not in self.nodes:
            node = self.nodes[name] = Node(name, self.root, self.environment | variables, options)
            self.stack.callback(node.kill)
            node.plug_in()
            node.wait_for("Ray runtime started")

    def add_worker(self, name, **variables):
        self.start(name, [f"--address={ADDRESSES['head']}:6379", "--num-cpus=1"], **variables)

    def submit(self, checkout, *arguments, options=("--working-dir", ".")):
        command = [BIN / "ray", "job", "submit", "--address", DASHBOARD]
        command += [*options, "--", "python", "-m", "textprep", *arguments]
        return subprocess.Popen(
            command,
            cwd=checkout,
            env=self.environment,
            text=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )

    def ask(self, path):
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        request = urllib.request.Request(f"{DASHBOARD}/api/{path}", headers=token)
        with urllib.request.urlopen(request, timeout=60) as response:
            return json.load(response)

    def listed(self, kind):
        return self.ask(f"v0/{kind}?detail=1&limit=1000")["data"]["result"]["result"]


@contextmanager
def running_cluster(root, credentials):
    """Just the head, which runs the driver and no task. It alone has the Hub's cache."""
    for folder in ("ray", "private"):
        (root / folder).mkdir()
    hosts = {"localhost": "127.0.0.1"} | ADDRESSES
    (root / "hosts").write_text("".join(f"{at} {name}\n" for name, at in hosts.items()))
    environment = credentials | {
        "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(root),
        "HF_HUB_OFFLINE": "1",
        "PYTHONPATH": str(ROOT),
        "PYTHONUNBUFFERED": "1",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(16),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        "RAY_OVERRIDE_RUNTIME_ENV_DEFAULT_EXCLUDES": "",  # so that .gitignore decides
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_worker_niceness": "0",  # or the tests that run beside these would starve the tasks
    }
    head = ["--head", "--num-cpus=0", f"--temp-dir={root}/ray"]
    head += [f"--dashboard-host={ADDRESSES['head']}"]
    with ExitStack() as stack:
        cluster = Cluster(root, environment, stack)
        cluster.start("head", head, HF_HUB_CACHE=HF_HUB_CACHE)
        yield cluster
