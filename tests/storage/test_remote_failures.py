"""Rate limits, refusals and request sizes, over plain HTTP and as gcsfs reports them."""

import io
import random
from itertools import pairwise

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, documents, write
from support.fake_hub import ranged, served

from textprep import TextprepError, storage
from textprep.passes import sources
from textprep.storage import failures, rate_limit, remote
from textprep.storage.failures import report_errors


@pytest.fixture
def waits(monkeypatch):
    waits = []
    monkeypatch.setattr(rate_limit.time, "sleep", waits.append)
    return waits


def failing(answers):
    """A server of "text" that first gives these statuses and headers."""
    left = list(answers)
    return served(lambda request: (*left.pop(0), b"") if left else ranged(request, b"text"))


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"RateLimit": '"api";r=0;t=55'}, 56),
        ({"RateLimit": '"day";r=9;t=900, "minute"; r=0; t=20'}, 21),
        ({"RateLimit": '"api";r=12;t=55', "Retry-After": "3"}, 4),
        ({"RateLimit": '"api";r=0;t=5', "Retry-After": "30"}, 31),
        ({"Retry-After": "Wed, 21 Oct 2015 07:28:00 GMT"}, 1),
        ({"Retry-After": "soon"}, 1),
        ({"Retry-After": "1e999"}, 1),
    ],
)
def test_a_429_is_waited_out_as_its_headers_say(headers, seconds, waits, capsys):
    with failing([(429, headers)]) as url:
        assert storage.read(f"{url}/a") == b"text"
    assert waits == [seconds]
    assert f"waiting {seconds} s" in capsys.readouterr().err


def test_a_date_is_read_by_the_servers_clock():
    now, then = (f"Wed, 21 Oct 2015 07:{minute}:00 GMT" for minute in (28, 30))
    assert rate_limit.seconds_asked({"date": now, "retry-after": then}) == 120


def test_waits_use_up_no_retries(waits):
    with failing([(429, {}), (429, {}), (503, {})] * len(failures.RETRY_WAITS)) as url:
        assert storage.read(f"{url}/a") == b"text"
    assert len(waits) == 18 and max(waits) == 61


@pytest.mark.parametrize(("asked", "waited"), [(299, 1800), (86_400, 0)])
def test_waiting_has_a_bound(asked, waited, waits):
    with (
        failing([(429, {"Retry-After": asked})] * 9) as url,
        pytest.raises(TextprepError, match=r"/a: .*rate limit.*30 minutes.*again later"),
    ):
        storage.read(f"{url}/a")
    assert sum(waits) == waited


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_web_server_does_not_pass_for_a_missing_file(status, waits):
    with failing([(status, {})] * 2) as url:  # fsspec asks twice: HEAD, then GET
        assert storage.status(f"{url}/a").size == 4
    with failing([(404, {})] * 2) as url:
        assert storage.status(f"{url}/a") is None
    assert len(waits) == 1


@pytest.mark.parametrize("status", [401, 403])
def test_a_web_servers_refusal_says_to_log_in(status, waits, out):
    with failing([(status, {})] * 2) as url, pytest.raises(TextprepError) as failure:
        build(f"{url}/a.jsonl?signature=s3cr3t", out)
    assert f"a.jsonl: the server answered {status}" in str(failure.value)
    assert "Log in" in str(failure.value) and "s3cr3t" not in str(failure.value)
    assert waits == []


class HttpError(Exception):
    """As gcsfs's, which is no OSError."""

    def __init__(self, code):
        super().__init__(f"Anonymous caller does not have access, {code}")
        self.code = code


class RefreshError(Exception):
    """As google-auth's."""


@pytest.mark.parametrize(
    ("error", "retries", "fix"),
    [
        (HttpError(401), 0, "gcloud auth application-default login"),
        (OSError("Forbidden: b/bucket/o\nme@x.com has no access"), 0, "gcloud auth"),
        (RefreshError("invalid_grant"), 0, "gcloud auth"),
        (HttpError(503), 6, "Check the storage"),
    ],
)
def test_what_gcsfs_raises(error, retries, fix, waits):
    def request():
        raise error

    with pytest.raises(TextprepError, match=fix), report_errors("read", "gs://bucket/a"):
        failures.retry(request)
    assert len(waits) == retries


def padded(name, rows):
    """About 100 kB a row, with little to tokenize."""
    if name.endswith(".jsonl"):
        return b"".join(b'{"text":"%d","pad":"%s"}\n' % (n, b"x" * 100_000) for n in range(rows))
    pads = [random.Random(number).randbytes(100_000) for number in range(rows)]
    sink = io.BytesIO()
    pq.write_table(pa.table({"text": list(map(str, range(rows))), "pad": pads}), sink, 20)
    return sink.getvalue()


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
@pytest.mark.parametrize("units", [1, 3])
def test_a_file_costs_its_size_and_a_glance_for_each_cut(name, units, tmp_path, out, monkeypatch):
    data, sent = padded(name, 400), []
    monkeypatch.setattr(sources, "UNIT_BYTES", len(data) // units)

    def answer(request):
        status, headers, body = ranged(request, data)
        if request.command == "GET":
            sent.append(len(body))
        return status, headers, body

    with served(answer) as url:
        assert build(f"{url}/{name}", out).units_tokenized == units
    assert len(data) <= sum(sent) <= len(data) + (units - 1) * 1_000_000
    assert len(sent) <= 6 * units
    build(write(tmp_path / name, data), tmp_path / "local")
    assert documents(out) == documents(tmp_path / "local")


DATA = random.Random(0).randbytes(1_500_000)
PLACES = st.integers(0, len(DATA) + 10)


@given(st.lists(st.tuples(PLACES, PLACES, st.booleans()), max_size=8), st.integers(1, 2_000_000))
def test_any_reads_give_the_files_bytes_and_fetch_none_twice(reads, request_bytes):
    fetched = []

    def fetch(start, end):
        fetched.append((start, end))
        return DATA[start:end]

    remote_file = remote.Download("s3://bucket/a", len(DATA), fetch, request_bytes)
    for start, length, in_chunks in reads:
        with remote_file.open() as file:
            file.seek(start)
            parts = (
                storage.chunks(file, start, start + length) if in_chunks else [file.read(length)]
            )
            assert b"".join(parts) == DATA[start : start + length]
    assert all(first[1] <= second[0] for first, second in pairwise(sorted(fetched)))
