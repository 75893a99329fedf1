"""A real S3 server, SeaweedFS from conda-forge, and a small one for keys that it cannot hold."""

import json
import socket
import subprocess
import time
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from urllib.parse import parse_qs, unquote, urlsplit
from xml.sax.saxutils import escape

from support.fake_hub import ranged, served, sha

KEY, SECRET = "test-access-key", "test-secret-4f1c9b7e"


def free_ports(count):
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def _environment(endpoint):
    return {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ACCESS_KEY_ID": KEY,
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }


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
        yield _environment(endpoint)
    finally:
        server.kill()
        server.wait()


@contextmanager
def flat_s3_server(objects, interfere=lambda request: None):
    """A read-only bucket whose keys are plain strings, as on AWS. SeaweedFS makes them paths."""

    def answer(request):
        url = urlsplit(request.path)
        key = unquote(url.path).removeprefix("/bucket")[1:]
        if answered := interfere(request):
            return answered
        if "list-type" in url.query:
            query = {name: values[0] for name, values in parse_qs(url.query).items()}
            return 200, {}, _page(objects, query).encode()
        if not key:
            return 200, {}, b""
        if key not in objects:
            return 404, {}, b"<Error><Code>NoSuchKey</Code></Error>"
        status, headers, body = ranged(request, objects[key])
        return status, headers | {"ETag": f'"{sha(objects[key])}"'}, body

    with served(answer) as endpoint:
        yield _environment(endpoint)


def _page(objects, query, size=2):
    prefix, found = query.get("prefix", ""), {}
    for key, data in sorted(objects.items()):
        if not key.startswith(prefix):
            continue
        name, slash, _ = key[len(prefix) :].partition("/")
        shown = escape(prefix + name + slash)
        if slash:
            found[shown] = f"<CommonPrefixes><Prefix>{shown}</Prefix></CommonPrefixes>"
        else:
            about = f'<Size>{len(data)}</Size><ETag>"{sha(data)}"</ETag>'
            found[shown] = f"<Contents><Key>{shown}</Key>{about}</Contents>"
    start = int(query.get("continuation-token", 0))
    parts = list(found.values())[start : start + size]
    if start + size < len(found):
        parts.append(f"<NextContinuationToken>{start + size}</NextContinuationToken>")
        parts.append("<IsTruncated>true</IsTruncated>")
    return f"<ListBucketResult>{''.join(parts)}</ListBucketResult>"
