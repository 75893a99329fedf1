"""Keys that no disk could hold, and S3's refusals, through s3fs."""

from contextlib import ExitStack

import fsspec
import pytest
from support import EOS, build, documents, jsonl, reference
from support.s3_server import flat_s3_server

from textprep import TextprepError, storage
from textprep.readers.listing import list_inputs
from textprep.storage import rate_limit


@pytest.fixture
def bucket(monkeypatch):
    def serve(objects, **options):
        for name, value in stack.enter_context(flat_s3_server(objects, **options)).items():
            monkeypatch.setenv(name, value)
        fsspec.get_filesystem_class("s3").clear_instance_cache()

    with ExitStack() as stack:
        yield serve
    fsspec.get_filesystem_class("s3").clear_instance_cache()


def holding_their_keys(keys):
    return {key: jsonl([key]) for key in keys}


def assert_read(out, keys):
    assert sorted(documents(out)) == sorted([*reference()(key), EOS] for key in keys)


@pytest.mark.parametrize("typed", ["/in", "/in/", "/in/**/*.jsonl", "/i*", ""])
@pytest.mark.parametrize(
    ("keys", "markers"),
    [
        (["in//x.jsonl", "in/x.jsonl", "in///x.jsonl", "in//a/y.jsonl", "in/b//z.jsonl"], ["in//"]),
        (["in/x.jsonl"], ["in", "in/"]),
        (["in/a/x.jsonl", "in/t.parquet/y.jsonl"], ["in", "in/a", "in/a/", "in/t.parquet"]),
        (["in/a.jsonl", "in/a.jsonl/x.jsonl", "in/b & c.jsonl"], []),
    ],
)
def test_every_object_is_read_once_and_no_marker(keys, markers, typed, bucket, out):
    bucket(holding_their_keys(keys) | dict.fromkeys(markers, b""))
    assert build(f"s3://bucket{typed}", out).input_files == len(keys)
    assert_read(out, keys)
    assert build(f"s3://bucket{typed}", out).units_tokenized == 0


def test_keys_may_start_with_a_slash(bucket, out):
    keys = ["/x.jsonl", "/a/y.jsonl", "a/z.jsonl"]
    bucket(holding_their_keys(keys))
    build("s3://bucket", out)
    assert_read(out, keys)


def test_a_file_can_be_a_folder_too(bucket):
    bucket({"a": b"text", "a/x": b"text", "ab": b"text", "empty": b""})
    assert storage.status("s3://bucket/a").size == 4
    assert [entry.path for entry in storage.children("s3://bucket/a")] == ["s3://bucket/a/x"]
    assert storage.is_also_folder("s3://bucket/a") and not storage.is_also_folder("s3://bucket/ab")
    assert storage.status("s3://bucket/empty").kind == "file"
    assert [file.name for file in list_inputs(["s3://bucket/a/"]).files] == ["x"]
    assert [file.name for file in list_inputs(["s3://bucket/a"]).files] == ["a"]


def refusal(status, code):
    return status, {}, f"<Error><Code>{code}</Code><Message>No.</Message></Error>".encode()


def test_an_empty_file_needs_no_right_to_list(bucket):
    def forbid_listing(request):
        return "list-type" in request.path and refusal(403, "AccessDenied")

    bucket({"empty": b""}, interfere=forbid_listing)
    assert storage.status("s3://bucket/empty").kind == "file"


@pytest.mark.parametrize(
    ("status", "code"), [(401, "Unauthorized"), (403, "AccessDenied"), (400, "InvalidToken")]
)
def test_a_refusal_takes_one_try_and_says_how_to_log_in(status, code, bucket):
    requests = []
    bucket({}, interfere=lambda request: requests.append(request) or refusal(status, code))
    with pytest.raises(TextprepError, match=r"s3://bucket/in: .*No\. Log in.*AWS_ACCESS_KEY_ID"):
        storage.children("s3://bucket/in")
    assert len(requests) == 1


def test_a_429_is_waited_out(bucket, monkeypatch):
    waits = []
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")  # botocore's own
    monkeypatch.setattr(rate_limit.time, "sleep", waits.append)
    limited = 429, {"Retry-After": 7}, refusal(429, "TooManyRequests")[2]
    bucket({"a": b"text"}, interfere=lambda request: not waits and limited)
    assert storage.read("s3://bucket/a", 0, 4) == b"text"
    assert waits == [8]
