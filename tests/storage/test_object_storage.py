import gzip
import os
import shutil
import threading
from collections import Counter
from itertools import count

import fsspec
import pytest
from botocore.exceptions import ClientError
from fsspec.asyn import sync_wrapper
from s3fs.errors import translate_boto_error
from support import build, cli, jsonl, snapshot, texts, write
from support.ended_runs import interrupted, later_run
from support.input_files import parquet
from support.s3_server import SECRET, s3_server

import textprep
from textprep import TextprepError, storage
from textprep.dataset.folder import stem_for
from textprep.dataset.permit import Permits
from textprep.dataset.versions import load_version
from textprep.engine.gc import gc
from textprep.steps.near_dedup import search
from textprep.storage import buckets, failures, locks, remote
from textprep.storage.locks import Lock, lock_for

NUMBERS = count()


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's weed on the PATH")
    with (
        s3_server(tmp_path_factory.mktemp("s3")) as environment,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in environment.items():
            patch.setenv(name, value)
        fs = fsspec.filesystem("s3")
        fs.mkdir("bucket")
        yield fs
        fs.clear_instance_cache()


@pytest.fixture
def root(s3):
    return f"s3://bucket/{next(NUMBERS)}"


def downloaded(url):
    fs, path = fsspec.core.url_to_fs(url)
    fs.invalidate_cache()
    names = (name[len(path) + 1 :] for name in fs.find(path))
    return {
        name: fs.cat_file(f"{path}/{name}") for name in names if not name.startswith(".textprep")
    }


def test_s3_to_s3_gives_the_local_bytes_and_refreshes(
    s3, root, corpus, out, small_units, monkeypatch
):
    monkeypatch.setattr(remote, "REQUEST_BYTES", 10_000)
    write(corpus / "deep er/large.jsonl", texts(200, seed=7))
    write(corpus / "a.parquet", parquet(texts(200, seed=8), row_group_size=20))
    write(corpus / "b.jsonl.gz", gzip.compress(jsonl(texts(50, seed=9))))
    s3.put(f"{corpus}/", f"{root}/in/", recursive=True)
    build(f"{root}/in", f"{root}/out", shard_size="20kB")
    s3.pipe(f"{root}/in/3.jsonl", write(corpus / "3.jsonl", ["edited"]).read_bytes())

    read, honest = [], remote.RemoteStore.read
    monkeypatch.setattr(remote.RemoteStore, "read", lambda *a: read.append(a[1]) or honest(*a))
    summary = build(f"{root}/in/**", f"{root}/out", shard_size="20kB")
    assert [path for path in read if "/in/" in path] == [f"{root}/in/3.jsonl"]
    assert (summary.changes.changed, summary.warnings) == (["3.jsonl"], [])
    build(corpus, out, shard_size="20kB")
    assert gc(f"{root}/out", None, False).files > 0
    assert downloaded(f"{root}/out") == snapshot(out)
    textprep.verify(f"{root}/out")


def test_near_dedup_and_decontamination_keep_their_files_in_the_bucket(
    s3, root, corpus, out, small_units, monkeypatch
):
    monkeypatch.setattr(search, "MOST_DOCUMENTS", 100)
    write(corpus / "copies.jsonl", [f"{text} more" for text in texts(40, seed=0)])
    items = write(corpus.with_name("items.jsonl"), texts(3, seed=1))
    s3.put(str(items), f"{root}/items.jsonl")
    summary = build(corpus, f"{root}/out", near_dedup=True, decontaminate=f"{root}/items.jsonl")
    assert summary.ledger.documents.dropped.keys() == {"near_duplicate", "contaminated"}
    build(corpus, out, near_dedup=True, decontaminate=items)
    assert downloaded(f"{root}/out") == snapshot(out)


def test_appends_pins_and_diffs_on_s3_give_the_local_bytes(s3, root, tmp_path, out, command):
    for night in range(2):
        file = write(tmp_path / f"in/{night}.jsonl", texts(20 + 5 * night))
        s3.put(str(file), f"{root}/in/{file.name}")
        for inputs, output in (f"{root}/in", f"{root}/out"), (tmp_path / "in", str(out)):
            build(inputs, output, append=True, dedup=True)
            command("pin", output, f"night-{night}")
            gc(output, None, False)
        s3.rm(f"{root}/in/{file.name}")
    assert downloaded(f"{root}/out") == snapshot(out)
    assert "5 came" in command("diff", f"{root}/out", "night-0")

    s3.pipe(f"{root}/in/other.jsonl", jsonl(["other"]))
    with pytest.raises(TextprepError, match="only copy"):
        build(f"{root}/in", f"{root}/out", max_shrink=0.5)
    assert b'"kind": "shrink"' in s3.cat_file(
        max(s3.ls(f"{root}/out/.textprep/runs", refresh=True))
    )
    build(f"{root}/in", f"{root}/out", allow_shrink=True)
    command("unpin", f"{root}/out", "night-1")
    command("pin", f"{root}/out", "again", "--version", "night-0")
    gc(f"{root}/out", None, False)
    textprep.verify(f"{root}/out")
    assert len(textprep.open_dataset(f"{root}/out", version="again").documents[19].ids)
    assert "night-1" not in command("versions", f"{root}/out")


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_an_open_reader_on_s3_goes_on_through_refreshes(format, root, corpus, out):
    settings = {"format": format, "seq_len": 64, "shard_size": "20kB"}
    for output in root, out:
        build(corpus, output, **settings)
    reader, local = textprep.open_dataset(root), textprep.open_dataset(out)
    assert (reader[0] == local[0]).all()
    for seed in 1, 2:
        build(corpus, root, shuffle=True, seed=seed, **settings)
    assert all((reader[row] == local[row]).all() for row in range(len(local)))
    current = {shard.path for shard in load_version(root, 0).shards}
    assert {path for path in downloaded(root) if path.startswith("train/")} == current
    gc(root, None, False)
    assert not storage.files_under(f"{root}/retired")
    textprep.verify(root)


def test_a_half_uploaded_file_on_s3_is_appended_once_it_is_whole(s3, root, out):
    late = jsonl(texts(10, seed=1))
    s3.pipe(f"{root}/in/early.jsonl", jsonl(texts(200)))
    for data in late[: len(late) // 2], late:
        s3.pipe(f"{root}/in/late.jsonl", data)
        build(f"{root}/in", out, append=True, on_error="skip", max_rejected=0.5)
    assert load_version(str(out), 0).ledger.documents.written == 210


@pytest.mark.parametrize("place", ["disk", "memory", "s3", "s3 in parts"])
def test_a_move_replaces_its_target(place, root, tmp_path, monkeypatch):
    folder = {"disk": str(tmp_path), "memory": f"memory://{tmp_path.name}"}.get(place, root)
    if place == "s3 in parts":  # as an object over 5 GB must be copied
        monkeypatch.setattr("s3fs.core.MANAGED_COPY_THRESHOLD", 0)
    for data in b"first", b"second":
        storage.write(f"{folder}/train/a b+", [data])
        storage.move(f"{folder}/train/a b+", f"{folder}/old/train/a")
        assert list(storage.files_under(folder)) == ["old/train/a"]
        assert storage.read(f"{folder}/old/train/a") == data
    with pytest.raises(storage.MissingFile):
        storage.move(f"{folder}/train/a b+", f"{folder}/old/train/a")


def test_a_listing_of_several_pages_is_whole(s3, root, out):
    s3.pipe({f"{root}/{number:04d}.txt": b"x" for number in range(1050)})
    assert build(root, out, dry_run=True).input_files == 1050


def test_a_second_writer_is_refused_and_a_dead_one_is_not_in_the_way(s3, root, corpus, monkeypatch):
    with (
        lock_for(root, f"{root}/.textprep/lock"),
        pytest.raises(TextprepError, match="Another textprep"),
    ):
        build(corpus, root)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 1)
    s3.pipe(f"{root}/.textprep/lock", b"someone who died")
    build(corpus, root)
    textprep.verify(root)


@pytest.mark.parametrize("taken", ["manifest.json", ".textprep/lock"])
def test_a_writer_that_was_overtaken_commits_nothing(taken, s3, root):
    with lock_for(root, f"{root}/.textprep/lock") as lock:
        lock.read(f"{root}/manifest.json")
        s3.pipe(f"{root}/{taken}", b"theirs")
        with pytest.raises(TextprepError, match="taken over"):
            lock.replace(f"{root}/manifest.json", b"ours")
    assert s3.cat_file(f"{root}/{taken}") == b"theirs"


def losing_answers(how_many, honest=failures.retry):
    """In place of `retry`: the first tries of each request take effect, but seem to fail."""

    def retry(request):
        tries = count()

        def attempt():
            result = request()
            if next(tries) < how_many:
                raise ConnectionResetError
            return result

        return honest(attempt)

    return retry


def test_failures_that_pass_are_retried_even_after_they_took_effect(
    s3, root, corpus, out, monkeypatch
):
    s3.put(f"{corpus}/", f"{root}/in/", recursive=True)
    monkeypatch.setattr(failures, "RETRY_WAITS", (0, 0, 0, 0))
    for module in (remote, locks, buckets):
        monkeypatch.setattr(module, "retry", losing_answers(1))
    build(f"{root}/in", f"{root}/out")
    build(corpus, out)
    assert downloaded(f"{root}/out") == snapshot(out)


def test_a_lease_outlives_a_renewal_that_got_no_answer(s3, root, monkeypatch):
    monkeypatch.setattr(failures, "RETRY_WAITS", (0, 0))
    monkeypatch.setattr(locks, "RENEW_SECONDS", 600)
    with lock_for(root, f"{root}/.textprep/lock") as lock:
        monkeypatch.setattr(locks, "retry", losing_answers(99))
        with pytest.raises(TextprepError, match="Cannot write"):
            lock.confirm()
        monkeypatch.setattr(locks, "retry", losing_answers(1))
        lock.confirm()
        assert s3.cat_file(f"{root}/.textprep/lock").decode().split() == [lock.holder, "4"]


def refuse(s3, patch, status, code, is_refused):
    """The server gives this answer to each request for which `is_refused(method, arguments)`."""
    honest = type(s3)._call_s3

    async def call(self, method, *positional, **arguments):
        if is_refused(method, arguments):
            answer = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
            raise translate_boto_error(ClientError(answer, method))
        return await honest(self, method, *positional, **arguments)

    patch.setattr(type(s3), "_call_s3", call)
    patch.setattr(type(s3), "call_s3", sync_wrapper(call))
    patch.setattr(failures, "RETRY_WAITS", (0, 0, 0))


@pytest.mark.parametrize("code", ["ConditionalRequestConflict", "OperationAborted"])
def test_a_conflict_is_retried_and_is_no_other_writer(code, s3, root, monkeypatch):
    tries = Counter()

    def twice_each(method, arguments):
        if method == "put_object":
            tries[write := (arguments["Key"], arguments["Body"])] += 1
            return tries[write] <= 2 or arguments["Body"] == b"never"
        return False

    refuse(s3, monkeypatch, 409, code, twice_each)
    with lock_for(root, f"{root}/.textprep/lock") as lock:
        lock.read(f"{root}/manifest.json")
        with pytest.raises(TextprepError, match="another request is in the way"):
            lock.replace(f"{root}/manifest.json", b"never")
        lock.replace(f"{root}/manifest.json", b"ours")
    assert lock.warning is None and s3.cat_file(f"{root}/manifest.json") == b"ours"


def matching_etags(s3, patch, quoted, bare):
    """For each form of an ETag in If-Match, the server "compares", "refuses" or "ignores" it."""

    def is_refused(_, arguments):
        if not (etag := arguments.get("IfMatch")):
            return False
        behaviour = quoted if etag.startswith('"') else bare
        if behaviour == "ignores":
            del arguments["IfMatch"]
        return behaviour == "refuses"

    refuse(s3, patch, 412, "PreconditionFailed", is_refused)


@pytest.mark.parametrize("has_died", [False, True])
def test_cephs_bare_etags_protect_as_well(has_died, s3, root, corpus, monkeypatch):
    matching_etags(s3, monkeypatch, quoted="refuses", bare="compares")
    if has_died:
        monkeypatch.setattr(locks, "LEASE_SECONDS", 0)
        s3.pipe(f"{root}/.textprep/lock", b"someone who died")
    for seq_len in 64, 128:
        build(corpus, root, seq_len=seq_len, strict=True)
    with lock_for(root, f"{root}/.textprep/lock") as lock:
        lock.read(f"{root}/manifest.json")
        s3.pipe(f"{root}/manifest.json", b"theirs")
        with pytest.raises(TextprepError, match="taken over"):
            lock.replace(f"{root}/manifest.json", b"ours")


@pytest.mark.parametrize(
    "behaviours", [("refuses", "refuses"), ("refuses", "ignores"), ("ignores", "ignores")]
)
def test_a_server_that_compares_no_etags_is_found_out(behaviours, s3, root, monkeypatch):
    matching_etags(s3, monkeypatch, *behaviours)
    with lock_for(root, f"{root}/.textprep/lock") as lock:
        for data in b"first", b"second":
            lock.read(f"{root}/manifest.json")
            lock.replace(f"{root}/manifest.json", data)
    assert "neither locks nor" in lock.warning
    assert storage.files_under(root).keys() == {"manifest.json"}


def unfinished_uploads(s3, url):
    prefix = url.removeprefix("s3://bucket/") + "/"
    listing = s3.call_s3("list_multipart_uploads", Bucket="bucket", Prefix=prefix)
    return [upload["Key"].removeprefix(prefix) for upload in listing.get("Uploads", [])]


@pytest.mark.parametrize(
    ("job", "step"),
    [
        ("build", "create_multipart"),
        ("eval-samples", "upload_part"),
        ("build", "complete_multipart"),
    ],
)
def test_a_task_that_wakes_after_a_later_run_publishes_nothing(job, step, s3, root, corpus):
    task, committed, stall = interrupted(job, corpus, root), {}, threading.Lock()

    def stalling(honest):
        def request(self, method, *positional, **arguments):
            if method.startswith(step):
                with stall:  # the task's other threads stand still too
                    if not committed:
                        patch.undo()
                        later_run(job, corpus, root)
                        committed.update(downloaded(root))
            return honest(self, method, *positional, **arguments)

        return request

    with pytest.MonkeyPatch.context() as patch:
        for name in ("call", "if_allowed"):
            patch.setattr(buckets.S3Store, name, stalling(getattr(buckets.S3Store, name)))
        with pytest.raises(TextprepError, match="may no longer write"):
            task()
    assert downloaded(root) == committed != {}
    assert unfinished_uploads(s3, root) == []


def test_a_shard_of_several_parts_is_whole(s3, root, monkeypatch):
    monkeypatch.setattr(buckets, "PART_BYTES", 5 << 20)  # the least that S3 takes
    buffers = [os.urandom(size) for size in (128, 11 << 20)]
    buckets.upload_together({f"{root}/shard": buffers}, lambda: None)
    assert s3.cat_file(f"{root}/shard") == b"".join(buffers)


def test_a_run_aborts_no_upload_but_those_of_its_own_shards(s3, root, corpus):
    shard = stem_for("anything") + ".npy"
    others = [f".textprep/segments/{shard}", f"nested/train/{shard}", "train/mine.npy"]
    for name in [f"train/{shard}", *others]:
        key = f"{root.removeprefix('s3://bucket/')}/{name}"
        s3.call_s3("create_multipart_upload", Bucket="bucket", Key=key)
    with Permits(root, Lock(root, "")):
        assert sorted(unfinished_uploads(s3, root)) == others


def test_a_server_that_allows_no_multipart_request_still_serves(s3, root, corpus, out, monkeypatch):
    refused = set()

    def is_multipart(method, _):
        refused.update([method] * ("multipart" in method))
        return "multipart" in method

    refuse(s3, monkeypatch, 501, "NotImplemented", is_multipart)
    build(corpus, root)
    build(corpus, out)
    assert refused == {"create_multipart_upload", "list_multipart_uploads"}
    assert downloaded(root) == snapshot(out)


def test_only_failures_that_may_pass_are_retried(monkeypatch):
    waits = []
    monkeypatch.setattr(failures.time, "sleep", waits.append)
    for error, retries in [(PermissionError, 0), (FileNotFoundError, 0), (TimeoutError, 6)]:
        with pytest.raises(error):
            failures.retry(lambda error=error: (_ for _ in ()).throw(error()))
        assert len(waits) == retries
    assert waits[0] < waits[-1]


def test_wrong_credentials_are_one_message_without_the_secret(root, corpus):
    result = cli(
        "build", corpus, "-o", root, env=os.environ | {"AWS_SECRET_ACCESS_KEY": SECRET + "x"}
    )
    assert result.returncode == 1 and "credentials" in result.stderr
    assert SECRET not in result.stderr and "Traceback" not in result.stderr


def test_storage_without_locks_works_with_a_warning(corpus, out):
    assert "neither locks nor" in build(corpus, "memory://somewhere/out").warnings[0]
    assert build(corpus, "memory://somewhere/out").shards_written == 0
    build(corpus, out)
    assert downloaded("memory://somewhere/out") == snapshot(out)
