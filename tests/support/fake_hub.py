"""The Hub's HTTP interface for one dataset, with its quotas, pages, redirects and gates.

Quotas and headers follow https://huggingface.co/docs/hub/rate-limits, page sizes the docstring of
`HfApi.list_repo_tree`, and errors what `hf_raise_for_status` tells apart. As on the Hub, a gated
dataset shows its listing and its card to everyone.
"""

import hashlib
import json
import math
import os
import re
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import PurePosixPath
from urllib.parse import parse_qs, quote, unquote, urlencode, urlsplit

WINDOW_SECONDS = 300
ANONYMOUS_QUOTA = {"api": 500, "resolvers": 3000}
USER_QUOTA = {"api": 1000, "resolvers": 5000}
PAGE, EXPANDED_PAGE = 1000, 50
TOKEN = "hf_has_access"  # any other token is a user who has not been granted it
LFS_SUFFIXES, LFS_BYTES = (".parquet", ".gz", ".zst", ".zip"), 10 << 20


@cache
def sha(data):
    return hashlib.sha1(data).hexdigest()


@cache
def sha256(data):
    return hashlib.sha256(data).hexdigest()


@contextmanager
def served(answer):
    """Yields a server's URL. `answer(request)` gives the status, the headers and the body."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def respond(self):
            self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, headers, body = answer(self)
            self.send_response(status)
            for key, value in ({"Content-Length": len(body)} | headers).items():
                if value is not None:
                    self.send_header(key, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def handle(self):
            with suppress(ConnectionError):  # a client may hang up at any time
                super().handle()

        def log_message(self, *_):
            pass

        do_GET = do_HEAD = do_POST = do_DELETE = respond

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def ranged(request, data):
    """The answer to a request for these bytes."""
    if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", ""))):
        return 200, {}, data
    start = int(span[1])
    part = data[start : int(span[2] or len(data)) + 1]
    return 206, {"Content-Range": f"bytes {start}-{start + len(part) - 1}/{len(data)}"}, part


def _error(status, code, message):
    return status, {"X-Error-Code": code, "X-Error-Message": message}, b""


def _json(value, **headers):
    return 200, {"Content-Type": "application/json", **headers}, json.dumps(value).encode()


def _is_lfs(path, data):
    return path.endswith(LFS_SUFFIXES) or len(data) >= LFS_BYTES


def _described(path, data):
    if data is None:
        return {"type": "directory", "path": path, "oid": sha(path.encode()), "size": 0}
    described = {"type": "file", "path": path, "oid": sha(data), "size": len(data)}
    if _is_lfs(path, data):  # Git holds a pointer, with a hash of its own
        lfs = {"oid": sha256(data), "size": len(data), "pointerSize": 130}
        described |= {"oid": sha(sha256(data).encode()), "lfs": lfs}
    return described


class FakeHub:
    def __init__(self, name, access):
        self.name, self.access = name, access
        self.branches, self.commits, self.blobs = {}, {}, {}
        self.endpoint = self.cdn = self.link_host = ""
        self.spent, self.window_end = Counter(), time.monotonic() + WINDOW_SECONDS
        self.lock = threading.Lock()
        self.interfere = lambda request: None  # may give an answer in the Hub's place
        self.reset_counts()

    def reset_counts(self):
        self.calls = Counter()  # by bucket, and "limited" and "denied" for refusals
        self.bytes_sent, self.tokens_at_cdn = 0, []

    def push(self, branch, files):
        """A branch's first commit is `sha(branch)`."""
        commit = self.branches[branch] = sha(self.branches.get(branch, branch).encode())
        folders = {str(folder) for file in files for folder in PurePosixPath(file).parents}
        self.commits[commit] = dict.fromkeys(sorted(folders - {"."})) | dict(sorted(files.items()))
        return commit

    def environment(self, home, token=None):
        """For a command that is to use this Hub."""
        kept = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        login = {"HF_TOKEN": token} if token else {}
        return kept | login | {"HF_ENDPOINT": self.endpoint, "HF_HOME": str(home)}

    def answer(self, request):
        bucket = "resolvers" if "/resolve/" in request.path else "api"
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        with self.lock:
            is_allowed, limits = self._charge(bucket, token)
            if not is_allowed:
                self.calls["limited"] += 1
                return 429, limits, b"We had to rate limit you."
            status, headers, body = self.interfere(request) or self._route(request, token)
            self.calls["denied"] += status in (401, 403)
        return status, limits | headers, body

    def _charge(self, bucket, token):
        now, quota = time.monotonic(), (USER_QUOTA if token else ANONYMOUS_QUOTA)[bucket]
        if now >= self.window_end:
            self.spent.clear()
            self.window_end = now + WINDOW_SECONDS
        self.calls[bucket] += 1
        self.spent[bucket] += 1
        left = quota - self.spent[bucket]
        if left < 0:  # the one liberty: a spent window has at most two seconds to go
            self.window_end = min(self.window_end, now + 2)
        return left >= 0, {
            "RateLimit": f'"{bucket}";r={max(left, 0)};t={math.floor(self.window_end - now)}',
            "RateLimit-Policy": f'"fixed window";"{bucket}";q={quota};w={WINDOW_SECONDS}',
        }

    def _route(self, request, token):
        if request.path == "/api/agent-harnesses":  # the library asks once a day
            return _json({"standardEnvVars": [], "harnesses": {}})
        route = rf"/(?:api/)?datasets/{self.name}(?:/([\w-]+)/([^/]+)/?(.*))?"
        match = re.fullmatch(route, urlsplit(request.path).path)
        if not match or (self.access == "private" and token != TOKEN):
            if token:
                return _error(404, "RepoNotFound", "Repository not found")
            return 401, {"X-Error-Message": "Invalid username or password."}, b""
        action, revision, path = match[1], unquote(match[2] or "main"), unquote(match[3] or "")
        if (commit := self.branches.get(revision, revision)) not in self.commits:
            return _error(404, "RevisionNotFound", f"Invalid rev id: {revision}")
        is_public = action in (None, "revision", "tree") or path == "README.md"
        if self.access == "gated" and token != TOKEN and not is_public:
            why = "you are not in the authorized list" if token else "you must be authenticated"
            message = f"Access to dataset {self.name} is restricted: {why}."
            return _error(403 if token else 401, "GatedRepo", message)
        status, headers, body = self._at(request, commit, action, path)
        return status, headers | {"X-Repo-Commit": commit}, body

    def _at(self, request, commit, action, path):
        paths = self.commits[commit]  # a folder's bytes are None
        if action in (None, "revision"):
            files = [{"rfilename": file} for file, data in paths.items() if data is not None]
            return _json({"id": self.name, "sha": commit, "siblings": files})
        if action == "paths-info":
            asked = parse_qs(request.body.decode())["paths"]
            return _json([_described(path, paths[path]) for path in asked if path in paths])
        if action == "tree" and (not path or paths.get(path, b"") is None):
            return self._page(request, paths, f"{path}/" if path else "")
        if action == "resolve" and (data := paths.get(path)) is not None:
            if not _is_lfs(path, data):
                return self._send(request, data, sha(data))
            self.blobs[sha256(data)] = data
            location = f"{self.cdn}/{sha256(data)}?signature=s3cr3t&name={quote(path)}"
            linked = {"X-Linked-Etag": f'"{sha256(data)}"', "X-Linked-Size": len(data)}
            return 302, {"Location": location, **linked}, b""
        return _error(404, "EntryNotFound", "Entry not found")

    def _page(self, request, paths, prefix):
        url = urlsplit(request.path)
        query = {key: values[0].lower() for key, values in parse_qs(url.query).items()}
        inside = [path for path in paths if path.startswith(prefix)]
        if query.get("recursive") != "true":
            inside = [path for path in inside if "/" not in path[len(prefix) :]]
        start = int(query.get("cursor", 0))
        end = start + (EXPANDED_PAGE if query.get("expand") == "true" else PAGE)
        following = f"{self.link_host}{url.path}?{urlencode(query | {'cursor': end})}"
        link = {"Link": f'<{following}>; rel="next"'} if end < len(inside) else {}
        return _json([_described(path, paths[path]) for path in inside[start:end]], **link)

    def answer_at_cdn(self, request):
        with self.lock:
            self.tokens_at_cdn += request.headers.get_all("Authorization", [])
            data = self.blobs.get(urlsplit(request.path).path[1:])
            return (404, {}, b"") if data is None else self._send(request, data, "of-the-cdn")

    def _send(self, request, data, etag):
        status, headers, body = ranged(request, data)
        self.bytes_sent += len(body) if request.command == "GET" else 0
        return status, headers | {"ETag": f'"{etag}"'}, body


@contextmanager
def fake_hub(name, revisions, access="public"):
    """`revisions` maps a branch to its files. `access` may also be "gated" or "private"."""
    hub = FakeHub(name, access)
    for branch, files in revisions.items():
        hub.push(branch, files)
    with served(hub.answer) as hub.endpoint, served(hub.answer_at_cdn) as hub.cdn:
        hub.link_host = hub.endpoint
        yield hub
