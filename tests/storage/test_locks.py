"""Two writers on GCS, and on storage that compares no versions. S3 has a file of its own."""

import errno
import fcntl

import pytest
from support import build, snapshot
from support.gcs_server import gcs_bucket

import textprep
from textprep import TextprepError, storage
from textprep.storage import locks
from textprep.storage.locks import lock_for


def no_flock(*_):
    raise OSError(errno.ENOSYS, "as on Lustre without the option flock")


@pytest.fixture(params=["gcs", "memory", "disk without locks"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 0.05)
    for kind in locks.ConditionalWrites, locks.ByGeneration:
        monkeypatch.setattr(kind, "least_pause", 0.1)
    if request.param == "gcs":
        with gcs_bucket():
            yield "gs://bucket/out"
    elif request.param == "memory":
        yield f"memory://{tmp_path.name}"
    else:
        monkeypatch.setattr(fcntl, "flock", no_flock)
        yield str(tmp_path / "out")


def test_a_second_writer_is_refused_and_a_dead_one_is_not_in_the_way(folder, corpus, monkeypatch):
    with (
        lock_for(folder, f"{folder}/.textprep/lock"),
        pytest.raises(TextprepError, match="Another textprep"),
    ):
        build(corpus, folder)
    monkeypatch.setattr(locks, "LEASE_SECONDS", 0.2)
    storage.write(f"{folder}/.textprep/lock", [b"someone who died"])
    assert len(build(corpus, folder).warnings) == (0 if folder.startswith("gs:") else 1)
    textprep.verify(folder)


@pytest.mark.parametrize("taken", ["manifest.json", ".textprep/lock"])
@pytest.mark.parametrize("before", [None, b"old"])
def test_a_writer_that_was_overtaken_commits_nothing(taken, before, folder, monkeypatch):
    monkeypatch.setattr(locks, "RENEW_SECONDS", 600)
    if before:
        storage.write(f"{folder}/manifest.json", [before])
    with lock_for(folder, f"{folder}/.textprep/lock") as lock:
        lock.read(f"{folder}/manifest.json")
        storage.write(f"{folder}/{taken}", [b"theirs"])
        with pytest.raises(TextprepError, match="taken over"):
            lock.replace(f"{folder}/manifest.json", b"ours")
    assert storage.read(f"{folder}/{taken}") == b"theirs"


def test_a_lock_that_holds_on_one_machine_only_loses_no_commit(out, monkeypatch):
    monkeypatch.setattr(fcntl, "flock", lambda *_: None)
    manifest, place = f"{out}/manifest.json", (str(out), f"{out}/.textprep/lock")
    with lock_for(*place) as first, lock_for(*place) as second:
        assert first.read(manifest) is second.read(manifest) is None
        first.replace(manifest, b"first")
        with pytest.raises(TextprepError, match="taken over"):
            second.replace(manifest, b"second")


def test_strict_commits_on_gcs_with_the_local_bytes(corpus, out):
    with gcs_bucket() as bucket:
        bucket.put("out/.textprep/lock", b"someone who died long ago", seconds_ago=60)
        for seq_len in 64, 128:
            build(corpus, "gs://bucket/out", seq_len=seq_len, strict=True)
            build(corpus, out, seq_len=seq_len)
        for name, data in snapshot(out).items():
            assert bucket.objects[f"out/{name}"][1] == data
        assert "out/.textprep/lock" not in bucket.objects
        storage.move("gs://bucket/out/manifest.json", "gs://bucket/moved/a")
        assert "moved/a" in bucket.objects and "out/manifest.json" not in bucket.objects
        with pytest.raises(TextprepError, match="no such bucket"):
            build(corpus, "gs://missing/out")
