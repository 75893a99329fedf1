"""No secret of a URL, and no control character of a name, reaches a message or a file."""

from pathlib import Path

import pytest
from support import build, cli, jsonl, texts, write
from support.fake_hub import ranged, served

from textprep import TextprepError, storage


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("simplecache::http://me:pw@host/x?sig=s", "simplecache::http://host/x"),
        ("zip://a?.txt::https://me:p@w@host/x.zip?s=1", "zip://a?.txt::https://host/x.zip"),
        ("HTTPS://me:p/w? #@host:80/a b.jsonl?s='1' 2", "HTTPS://host:80/a b.jsonl"),
        ("abfs://box/a.jsonl?sv=1&sig=s", "abfs://box/a.jsonl"),
        (str(Path("/data", "http://me:pw@host/x?sig=s")), "/data/http://host/x"),
        ("/data/a\nb\t\x1b\u2028\udcff", r"/data/a\nb\t\x1b\u2028\xff"),
        ("s3://bucket/a\rb", r"s3://bucket/a\rb"),
    ],
)
def test_what_is_hidden(typed, expected):
    assert storage.shown(typed) == expected


@pytest.mark.parametrize(
    "path",
    [
        "hf://datasets/me/set@main/a.jsonl",
        "s3://bucket/part-?.jsonl",
        "s3://bucket/12:00/me@example.com/page?id=1",
        "http://host:8080/me@example.com",
        "http://[::1]:80/me@example.com",
        "/data/a::b/what?.txt",
    ],
)
def test_what_is_no_secret_stays(path):
    assert storage.shown(path) == path


@pytest.mark.parametrize("layer", ["", "simplecache::"])
def test_no_secret_of_a_url_reaches_a_file_or_a_message(layer, out):
    files = {"/a%20b.jsonl": jsonl(texts(40)), "/bad.jsonl": b"{"}

    def answer(request):
        data = files.get(request.path.partition("?")[0])
        return ranged(request, data) if data else (404, {}, b"")

    with served(answer) as server:
        url = layer + server.replace("://", "://me:s3cr3t@") + "/{}?signature=s3cr3t"
        good = url.format("a b.jsonl")
        assert build(good, out).ledger.documents.written == 40
        for name in "bad.jsonl", "missing.jsonl":
            for inputs, keyword in (url, None), (good, "tokenizer"), (good, "apply"):
                settings = {keyword: url.format(name)} if keyword else {}
                with pytest.raises(TextprepError, match=name) as failure:
                    build(inputs.format(name), out, **settings)
                assert "s3cr3t" not in str(failure.value)
    assert not any(b"s3cr3t" in path.read_bytes() for path in out.rglob("*") if path.is_file())


def test_a_file_name_forges_no_line(tmp_path, out):
    write(tmp_path / "in/a\nwarning: forged\x1b[2J.jsonl", b"{")
    result = cli("build", tmp_path / "in", "-o", out, "--executor", "inline")
    assert r"a\nwarning: forged\x1b[2J.jsonl" in result.stderr.splitlines()[-1]
