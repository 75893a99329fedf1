"""A real S3 server: SeaweedFS, from conda-forge."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress

KEY, SECRET = "test-access-key", "test-secret-4f1c9b7e"


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


@contextmanager
def s3_server(folder, host="127.0.0.1"):
    """Yields the environment that a client needs."""
    credentials = [{"accessKey": KEY, "secretKey": SECRET}]
    identity = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = ["weed", "server", "-s3", f"-dir={folder}", f"-ip={host}", f"-ip.bind={host}"]
    command += [f"-s3.config={folder}/s3.json", "-master.volumeSizeLimitMB=256", "-volume.max=500"]
    command += ["-master.telemetry=false", "-master.raftHashicorp", "-s3.port.iceberg=0"]
    command += [f"-{name}={port}" for name, port in ports.items()]
    endpoint = f"http://{host}:{ports['s3.port']}"
    with (folder / "log").open("wb") as log:
        server = subprocess.Popen(command, stdout=log, stderr=subprocess.STDOUT, cwd=folder)
    try:
        while True:
            assert server.poll() is None, (folder / "log").read_text()[-3000:]
            with suppress(OSError):
                urllib.request.urlopen(f"{endpoint}/status", timeout=2).close()
                break
            time.sleep(0.2)
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.kill()
        server.wait()
