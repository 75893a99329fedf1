"""One bucket behind the JSON API of Google Cloud Storage, as far as gcsfs uses it.

Conditions follow https://cloud.google.com/storage/docs/request-preconditions, and objects with
`Content-Encoding: gzip` follow https://cloud.google.com/storage/docs/transcoding.
"""

import gzip
import json
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from itertools import count
from urllib.parse import parse_qsl, unquote, urlsplit

import fsspec
import pytest

from support.fake_hub import ranged, served


def gzipped_answer(request, stored):
    """For a client that takes no gzip it is unpacked, whole and with no length."""
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        status, headers, body = ranged(request, stored)
        return status, headers | {"Content-Encoding": "gzip"}, body
    return 200, {"Content-Length": None, "Connection": "close"}, gzip.decompress(stored)


class Bucket:
    def __init__(self):
        self.objects, self.generations, self.lock = {}, count(1000), threading.Lock()

    def put(self, name, data, seconds_ago=0, **about):
        updated = datetime.now(UTC) - timedelta(seconds=seconds_ago)
        about |= {"bucket": "bucket", "name": name, "size": str(len(data))}
        about |= {"generation": str(next(self.generations))}
        about |= {"updated": updated.isoformat(timespec="milliseconds").replace("+00:00", "Z")}
        self.objects[name] = about, data
        return about

    def answer(self, request):
        url = urlsplit(request.path)
        parts = list(map(unquote, url.path.partition("/v1/b/")[2].split("/")))
        with self.lock:
            match request.command, parts:
                case "GET", ["bucket", "o"]:
                    return _json(self._listing(dict(parse_qsl(url.query))))
                case "POST", ["bucket", "o"]:
                    return self._upload(request.body, dict(parse_qsl(url.query)))
                case _, ["bucket", "o", name, *rest] if name in self.objects:
                    return self._on_object(request, name, rest)
        return 404, {}, b""

    def _listing(self, query):
        prefix, items, prefixes = query.get("prefix", ""), [], set()
        for name, (about, _) in sorted(self.objects.items()):
            if name.startswith(prefix):
                first, slash, _ = name[len(prefix) :].partition("/")
                prefixes.add(prefix + first + slash) if slash else items.append(about)
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(prefixes)}

    def _upload(self, body, query):
        boundary = b"\n" + body.partition(b"\n")[0]
        about, data, _ = (part.partition(b"\n\n")[2] for part in body.split(boundary))
        name = json.loads(about)["name"]
        generation = self.objects[name][0]["generation"] if name in self.objects else "0"
        if query.get("ifGenerationMatch", generation) != generation:
            return 412, {}, b""
        return _json(self.put(name, data))

    def _on_object(self, request, name, rest):
        about, data = self.objects[name]
        if request.command == "DELETE":
            del self.objects[name]
            return 204, {}, b""
        if rest[:1] == ["rewriteTo"]:
            return _json({"done": True, "resource": self.put(rest[-1], data)})
        if "alt=media" not in request.path:
            return _json(about)
        return (gzipped_answer if "contentEncoding" in about else ranged)(request, data)


def _json(value):
    return 200, {"Content-Type": "application/json"}, json.dumps(value).encode()


@contextmanager
def gcs_bucket():
    bucket = Bucket()
    with served(bucket.answer) as endpoint, pytest.MonkeyPatch.context() as patch:
        # With these, gcsfs asks no metadata address for a login or for where it runs.
        patch.setenv("GCSFS_NO_TELEMETRY", "1")
        patch.setitem(fsspec.config.conf, "gs", {"token": "anon", "endpoint_url": endpoint})
        yield bucket
