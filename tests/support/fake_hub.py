"""As much of the Hub's HTTP interface as reading one dataset takes."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit


def sha(data):
    return hashlib.sha1(data).hexdigest()


@contextmanager
def fake_hub(name, revisions):
    """`revisions` maps a branch to its files. Yields the endpoint."""
    commits = {sha(branch.encode()): files for branch, files in revisions.items()}

    def describe(path, files):
        if path not in files:
            return {"type": "directory", "path": path, "oid": sha(path.encode()), "size": 0}
        return {"type": "file", "path": path, "oid": sha(files[path]), "size": len(files[path])}

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            route = rf"/(?:api/)?datasets/{name}(?:/([\w-]+)/([^/]+)/?(.*))?"
            if not (match := re.fullmatch(route, unquote(url.path))):
                return self.send(404, b"", {"X-Error-Code": "RepoNotFound"})
            action, revision, path = match[1], match[2] or "main", match[3]
            commit = revision if revision in commits else sha(revision.encode())
            if commit not in commits:
                return self.send(404, b"", {"X-Error-Code": "RevisionNotFound"})
            files, headers = commits[commit], {"X-Repo-Commit": commit}
            paths = sorted({*files, *(file.rpartition("/")[0] for file in files)} - {""})
            if action in (None, "revision"):
                value = {"id": name, "sha": commit, "siblings": [{"rfilename": f} for f in files]}
            elif action == "paths-info":
                asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
                value = [describe(path, files) for path in asked["paths"] if path in paths]
            elif action == "tree" and (not path or path in paths) and path not in files:
                deep = "recursive=true" in url.query.lower()
                inside = (p for p in paths if p.rpartition("/")[0] == path or (deep and not path))
                value = [describe(path, files) for path in inside]
            elif action == "resolve" and path in files:
                data, headers["ETag"] = files[path], f'"{sha(files[path])}"'
                if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
                    return self.send(206, data[int(span[1]) : int(span[2]) + 1], headers)
                return self.send(200, data, headers)
            else:
                return self.send(404, b"", headers | {"X-Error-Code": "EntryNotFound"})
            return self.send(200, json.dumps(value).encode(), headers)

        def send(self, status, body, headers):
            self.send_response(status)
            for key, value in (headers | {"Content-Length": len(body)}).items():
                self.send_header(key, value)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(body)

        def log_message(self, *_):
            pass

        do_GET = do_HEAD = do_POST = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
