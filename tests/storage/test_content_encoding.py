"""Servers that compress what they send, or that store it so."""

import gzip

import pytest
from support import build, documents, jsonl, texts, write
from support.fake_hub import ranged, served
from support.gcs_server import gcs_bucket, gzipped_answer
from support.input_files import parquet

from textprep.passes import sources
from textprep.storage import remote

TEXTS = texts(300)
FILES = {"a.jsonl": jsonl(TEXTS), "a.parquet": parquet(TEXTS, row_group_size=50)}


@pytest.fixture(params=FILES)
def case(request, tmp_path, monkeypatch):
    """A file of several units and requests: its name, its bytes and its documents."""
    name, data = request.param, FILES[request.param]
    monkeypatch.setattr(sources, "UNIT_BYTES", len(data) // 8)
    monkeypatch.setattr(remote, "PAGE_BYTES", 4096)
    monkeypatch.setattr(remote, "REQUEST_BYTES", 8192)
    build(write(tmp_path / name, data), tmp_path / "local")
    return name, data, documents(tmp_path / "local")


def on_the_fly(request, data):
    """As Apache's mod_deflate: a range is one of the compressed bytes."""
    if "gzip" in request.headers.get("Accept-Encoding", ""):
        return gzipped_answer(request, gzip.compress(data, mtime=0))
    return ranged(request, data)


def stored_for_all(request, data):
    """As S3 serves an object with `Content-Encoding: gzip`, whatever the client takes."""
    status, headers, body = ranged(request, gzip.compress(data, mtime=0))
    return status, headers | {"Content-Encoding": "gzip"}, body


def stored_or_unpacked(request, data):
    """As GCS serves one."""
    return gzipped_answer(request, gzip.compress(data, mtime=0))


@pytest.mark.parametrize("server", [on_the_fly, stored_for_all, stored_or_unpacked])
def test_a_web_server_that_compresses_gives_the_files_documents(server, case, out):
    name, data, expected = case
    with served(lambda request: server(request, data)) as url:
        build(f"{url}/{name}", out)
    assert documents(out) == expected


def test_a_gzipped_object_on_gcs_gives_its_documents(case, out):
    name, data, expected = case
    with gcs_bucket() as bucket:
        bucket.put(f"in/{name}", gzip.compress(data), contentEncoding="gzip")
        build("gs://bucket/in", out)
    assert documents(out) == expected
