"""`hf://` URLs, against a Hub that counts what it is asked."""

from contextlib import ExitStack
from functools import partial

import fsspec
import pytest
import support
from huggingface_hub import constants
from support import documents, jsonl, small_tokenizer, write
from support.fake_hub import TOKEN, fake_hub, sha

from textprep import TextprepError, storage
from textprep.errors import StorageError
from textprep.storage import hub as hub_store
from textprep.storage import rate_limit

COMMIT = "0123456789abcdef" * 2 + "01234567"
AT_BRANCH, AT_COMMIT = "hf://datasets/org/corpus", f"hf://datasets/org/corpus@{sha(b'main')}"


@pytest.fixture
def hub_with(monkeypatch):
    def serve(files, access="public", token=False):
        hub = stack.enter_context(fake_hub("org/corpus", {"main": files}, access))
        monkeypatch.setitem(fsspec.config.conf, "hf", {"endpoint": hub.endpoint, "token": token})
        return hub

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    with ExitStack() as stack:
        yield serve
    hub_store._tree_at.cache_clear()  # the next Hub may get the same port


@pytest.fixture
def build(tmp_path):
    """With a tokenizer that is on no Hub."""
    return partial(support.build, tokenizer=small_tokenizer(tmp_path / "tokenizer"))


def nested(count):
    return {f"data/{n % 10}/{n % 100}/{n}.jsonl": jsonl([str(n)]) for n in range(count)}


@pytest.mark.parametrize(
    ("path", "is_fixed"),
    [
        (f"hf://datasets/org/corpus@{COMMIT}/data/a.jsonl", True),
        (f"hf://datasets/org/corpus@{COMMIT}", True),
        (f"hf://datasets/org/corpus@{COMMIT}-draft/a.jsonl", False),
        (f"hf://datasets/org/corpus/copy@{COMMIT}/a.jsonl", False),
        (f"hf://buckets/org/corpus@{COMMIT}/a.jsonl", False),
        ("hf://datasets/org/corpus@main/a.jsonl", False),
        (f"s3://org/corpus@{COMMIT}/a.jsonl", False),
    ],
)
def test_only_a_commit_never_changes(path, is_fixed):
    assert storage.never_changes(path) == is_fixed


@pytest.mark.parametrize("typed", [AT_COMMIT, f"{AT_COMMIT}/data/*/*/*.jsonl", f"{AT_BRANCH}/data"])
def test_a_hundred_folders_cost_few_calls(typed, hub_with, build, out):
    hub = hub_with(nested(100))
    assert build(typed, out).ledger.documents.written == 100
    assert hub.calls["api"] <= 16


def test_dclms_tree_costs_its_pages_and_a_few_calls(hub_with):
    files = nested(27_838)
    hub = hub_with(files)
    found = storage.files_under(AT_COMMIT)
    assert {name: entry.size for name, entry in found.items()} == {
        name: len(data) for name, data in files.items()
    }
    assert hub.calls["api"] < 50


def test_files_named_one_by_one_cost_no_call_each(hub_with):
    hub = hub_with(files := nested(3000))
    assert all(storage.status(f"{AT_COMMIT}/{name}").size == len(files[name]) for name in files)
    assert hub.calls["api"] + hub.calls["resolvers"] < 30


def test_one_folder_of_a_large_repository_costs_one_call(hub_with):
    hub = hub_with(nested(3000))
    assert len(storage.children(f"{AT_COMMIT}/data/3/13")) == 30
    assert hub.calls["api"] == 1


@pytest.mark.parametrize("name", ["a b#c?%20@é.jsonl", "in lfs.gz"])
@pytest.mark.parametrize("root", [AT_COMMIT, AT_BRANCH])
def test_a_worker_calls_no_api_and_sees_the_listed_stamp(name, root, hub_with):
    hub = hub_with({f"a folder/{name}": b"0123456789"}, token=TOKEN)
    path = f"{root}/a folder/{name}"
    entry = storage.status(path)
    assert (storage.read(path), storage.read(path, 2, 5)) == (b"0123456789", b"234")
    assert (hub.calls["api"], hub.bytes_sent, hub.tokens_at_cdn) == (0, 13, [])
    assert storage.children(f"{root}/a folder") == [entry]
    assert storage.status(f"{root}/no/file") is storage.read_if_present(f"{root}/no/file") is None


def test_a_branch_is_followed_and_a_commit_is_not(hub_with, build, tmp_path, out):
    build(write(tmp_path / "a.jsonl", ["old", "new", "more"]), tmp_path / "local")
    old, new, more = documents(tmp_path / "local")
    hub = hub_with({"a.jsonl": jsonl(["old"])})
    build(AT_BRANCH, out)
    hub.push("main", {"a.jsonl": jsonl(["new"]), "more/b.jsonl": jsonl(["more"])})
    build(AT_BRANCH, out)
    assert documents(out) == [new, more]
    build(AT_COMMIT, out, allow_shrink=True)
    assert documents(out) == [old]


def test_a_mirror_that_tells_no_commit_is_asked_for_it(hub_with):
    hub = hub_with({"data/a.jsonl": b"{}"})
    missing = 404, {"X-Error-Code": "EntryNotFound"}, b""
    hub.interfere = lambda request: "/resolve/" in request.path and missing
    assert [entry.name for entry in storage.children(f"{AT_BRANCH}/data")] == ["a.jsonl"]
    assert hub.calls["api"] == 2


def test_a_push_during_a_build_is_seen(hub_with, build, out):
    hub = hub_with({"a.jsonl": jsonl(["old"])})

    def push_before_download(request):
        if "Range" in request.headers:
            hub.push("main", {"a.jsonl": jsonl(["new"])})

    hub.interfere = push_before_download
    with pytest.raises(TextprepError, match="changed while it was being read"):
        build(AT_BRANCH, out)


def test_a_40_mb_file_costs_its_size(hub_with, build, out):
    data = b'{"text": "a", "pad": "%s"}\n' % (b"x" * 100_000) * 400
    hub = hub_with({"a.jsonl": data})
    assert build(f"{AT_COMMIT}/a.jsonl", out).ledger.documents.written == 400
    assert hub.bytes_sent == len(data)


def test_a_listing_goes_on_from_the_page_that_got_a_429(hub_with, capsys):
    hub = hub_with({f"{number}.txt": b"x" for number in range(2500)}, token=TOKEN)
    hub.spent["api"], hub.link_host = 999, hub.cdn  # as behind a mirror
    assert len(storage.children(AT_COMMIT)) == 2500
    assert (hub.calls["api"], hub.calls["limited"], hub.tokens_at_cdn) == (4, 1, [])
    assert "Rate limited" in capsys.readouterr().err


@pytest.mark.parametrize("access", ["gated", "private"])
@pytest.mark.parametrize("token", [False, "hf_s3cr3t"])
def test_no_access_takes_one_try_and_says_how_to_log_in(
    access, token, hub_with, build, out, monkeypatch
):
    waits = []
    monkeypatch.setattr(rate_limit.time, "sleep", waits.append)
    hub = hub_with({"a.jsonl": jsonl(["one"])}, access, token)
    with pytest.raises(TextprepError, match="log in with `hf auth login` or HF_TOKEN") as failure:
        build(f"{AT_COMMIT}/a.jsonl", out)
    assert (hub.calls.total() - hub.calls["denied"], waits) == (1, [])
    assert "s3cr3t" not in str(failure.value)


@pytest.mark.parametrize(
    ("path", "fix"),
    [
        ("hf://datasets/org", "Write it as hf://datasets/OWNER/NAME"),
        ("hf://datasets/org/.hoodie", "Write it as hf://datasets/OWNER/NAME"),
        (f"{AT_BRANCH}@nope/a.txt", "Check the branch, tag or commit"),
    ],
)
def test_a_wrong_url_is_a_storage_error_with_its_fix(path, fix, hub_with):
    hub_with({"a.txt": b"x"})
    with pytest.raises(StorageError, match=fix):
        storage.status(path)
