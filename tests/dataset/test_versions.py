"""Version ids and pins."""

import json
import os
import re

import numpy as np
import pytest
from support import build, manifest, rows, shards, small_tokenizer, snapshot, texts, write
from support.chats import CHATML, assistant, build_chats, user
from support.faults import after_each_fault

import textprep
from textprep import TextprepError, open_dataset, storage
from textprep.dataset.retention import pin, unpin
from textprep.engine.gc import gc
from textprep.storage.locks import lock_for


def night_summary(corpus, out, seed, **settings):
    write(corpus / "0.jsonl", texts(40, seed=seed))
    return build(corpus, out, seq_len=64, **settings)


def night(corpus, out, seed, **settings):
    return night_summary(corpus, out, seed, **settings).version


def test_an_id_follows_from_the_content_and_is_the_same_everywhere(corpus, out, tmp_path, command):
    first, second = night(corpus, out, 7), night(corpus, out, 8)
    assert re.fullmatch("v[0-9a-f]{11}", first) and first != second
    assert night(corpus, tmp_path / "elsewhere", 7) == first
    summary = build(corpus, out, seq_len=64)
    assert (summary.version, summary.previous_version) == (first, second)
    assert open_dataset(out).version == json.loads(command("inspect", out, "--json"))["version"]
    assert open_dataset(out).version == first and first in command("inspect", out)
    assert build(corpus, out, dry_run=True).version is None


def test_every_way_to_name_a_version(corpus, out, tmp_path, command):
    first = night(corpus, out, 7, validation=0.2)
    before = rows(out)
    states = [open_dataset(out, name).sampler().state_dict() for name in ("train", "validation")]
    command("pin", out, "run-1")
    night(corpus, out, 8, keep_versions=2)
    for name in (first, "run-1", 1, "1", *(state["dataset"] for state in states)):
        assert np.array_equal(list(open_dataset(out, version=name)), before)
        assert json.loads(command("inspect", out, "--json", "--version", name))["version"] == first
    assert "is whole" in command("verify", out, "--version", first)
    command("export", out, "-o", tmp_path / "x.bin", "--split", "train", "--version", "run-1")
    exported = np.fromfile(tmp_path / "x.bin", np.uint16)
    assert len(before.ravel()) - len(exported) < 64
    assert np.array_equal(exported, before.ravel()[: len(exported)])


def test_a_pin_outlasts_refreshes_and_gc_and_takes_no_number(corpus, out, tmp_path, command):
    first = night(corpus, out, 7, tokenizer=small_tokenizer(tmp_path / "a"), dedup=True)
    row = command("inspect", out, "--row", 0)
    command("pin", out, "run-1")
    command("pin", out, "run-1")  # as a script does whenever its run starts
    command("pin", out, "paper", "--version", "run-1")
    other = small_tokenizer(tmp_path / "b", 310)
    _, before, current = (night(corpus, out, n, tokenizer=other, keep_versions=2) for n in range(3))
    gc(str(out), None, keep_current=False)
    textprep.verify(out)
    assert command("inspect", out, "--row", 0, "--version", "run-1") == row
    assert open_dataset(out, version=1).version == before
    with pytest.raises(TextprepError, match="there is no version 2"):
        open_dataset(out, version=2)
    listed = json.loads(command("versions", out, "--json"))["versions"]
    assert [(kept["version"], kept["number"], kept["pins"]) for kept in listed] == [
        (current, 0, []),
        (before, 1, []),
        (first, None, ["paper", "run-1"]),
    ]
    assert all(kept["committed"] for kept in listed) and "paper, run-1" in command("versions", out)

    for name in ("run-1", "paper"):
        assert "is whole" in command("verify", out, "--version", first)
        command("unpin", out, name)
        textprep.verify(out)
        assert build(corpus, out, seq_len=64, tokenizer=other).warnings == []
    gc(str(out), None, keep_current=False)
    build(corpus, tmp_path / "fresh", seq_len=64, tokenizer=other)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_a_pin_outlasts_the_loss_of_the_manifest(corpus, out, command):
    night(corpus, out, 7)
    before = rows(out)
    command("pin", out, "run-1")
    (out / "manifest.json").unlink()
    night(corpus, out, 8)
    gc(str(out), None, keep_current=False)
    assert np.array_equal(list(open_dataset(out, version="run-1")), before)


def in_folder(out, name):
    return {f"{name}/{path.name}" for path in (out / name).iterdir()}


def test_a_pinned_version_does_not_count_as_retired(corpus, out):
    night(corpus, out, 7)
    pin(str(out), "run", "0")
    summary = night_summary(corpus, out, 8)
    assert (summary.retired_versions, summary.retired_bytes) == (0, 0)


@pytest.mark.parametrize("format", ["npy", "parquet"])
def test_a_reader_goes_on_through_refreshes_until_gc(format, corpus, out, tmp_path, command):
    job = {"format": format, "shard_size": "8kB", "dedup": True}
    first = night(corpus, out, 7, **job, tokenizer=small_tokenizer(tmp_path / "a"))
    before, decoded = list(open_dataset(out)), command("inspect", out, "--row", 0)
    reader, never_read = open_dataset(out), open_dataset(out)
    state = reader.sampler().state_dict()
    later = [night(corpus, out, seed, **job, allow_shrink=True) for seed in (8, 9, 8, 10)]

    assert np.array_equal(list(reader), before) and reader.documents[0].file == "0.jsonl"
    assert np.array_equal(list(open_dataset(out, version=state["dataset"])), before)
    assert open_dataset(out, version=3).version == first  # the one that came twice counts once
    assert command("inspect", out, "--row", 0, "--version", first) == decoded
    assert "is whole" in command("verify", out, "--version", first)
    paths = command("inspect", out, "--files", "--version", first).split()
    assert paths and all(map(os.path.exists, paths))
    assert in_folder(out, "train") == {shard["path"] for shard in shards(out)}

    summary = night_summary(corpus, out, 10, **job)
    retired = snapshot(out / "retired")
    assert (summary.retired_versions, summary.retired_bytes) == (3, sum(map(len, retired.values())))
    said = command("build", corpus, "-o", out, "--seq-len", 64)
    assert "in 4 older versions, which `textprep gc` frees" in said
    said = command("gc", out)
    assert all(version in said for version in [first, *later]) and not (out / "retired").exists()
    for attempt in (
        lambda: never_read[0],
        lambda: never_read.documents[0],
        lambda: open_dataset(out, version=first),
        lambda: open_dataset(out, version=state["dataset"]),
    ):
        with pytest.raises(TextprepError, match=r"no longer has the version .*`textprep pin`"):
            attempt()


def test_kept_and_pinned_versions_have_their_shards_in_place(corpus, out, command):
    paths = {}
    for seed in range(4):
        version = night(corpus, out, seed)
        paths[version] = shards(out)[0]["path"]
    first, _, third, fourth = paths
    command("pin", out, "run-1", "--version", first)
    night(corpus, out, 3, keep_versions=2)
    assert in_folder(out, "train") == {paths[first], paths[third], paths[fourth]}
    textprep.verify(out)

    gc(str(out), None, keep_current=True)
    command("unpin", out, "run-1")
    night(corpus, out, 3)
    assert in_folder(out, "train") == {paths[fourth]}
    for version in (first, third):
        assert "is whole" in command("verify", out, "--version", version)


def test_gc_says_what_it_deleted_and_what_still_holds_old_data(corpus, out, tmp_path, command):
    cache = tmp_path / "cache"
    night(corpus, out, 0, cache_dir=cache)
    command("pin", out, "run-1")
    deleted, kept, _ = (night(corpus, out, seed, keep_versions=2) for seed in (1, 2, 3))
    command("pin", out, "current")
    freed = gc(str(out), None, keep_current=False)
    assert (freed.versions, freed.kept_versions) == ([deleted], [kept])
    assert (freed.pins, freed.caches) == (["run-1"], [str(cache)])
    said = command("gc", out)
    assert all(name in said for name in (kept, "run-1", "--cache-dir")) and "Deleted" not in said
    assert gc(str(out), str(cache), keep_current=False).caches == []


@pytest.mark.parametrize("is_lost", [False, True])
def test_the_files_of_a_damaged_or_lost_manifest_are_not_deleted(is_lost, corpus, out):
    night(corpus, out, 7)
    before, reader = rows(out), open_dataset(out)
    (out / "manifest.json").unlink() if is_lost else write(out / "manifest.json", b"")
    with pytest.raises(TextprepError, match="Restore it"):
        gc(str(out), None, keep_current=False)
    for refused in ({"strict": True}, {"max_dropped": 0, "min_tokens": 99}):
        with pytest.raises(TextprepError):
            night(corpus, out, 8, **refused)
    night(corpus, out, 8)
    assert np.array_equal(list(reader), before)
    textprep.verify(out)


def test_a_damaged_pin_stops_whatever_would_remove_its_files(corpus, out, command):
    night(corpus, out, 7)
    command("pin", out, "run-1")
    write(out / "pins/run-1.json", b"{")
    before = snapshot(out)
    for attempt in (lambda: night(corpus, out, 8), lambda: gc(str(out), None, False)):
        with pytest.raises(TextprepError, match=r"run-1\.json .*`textprep unpin`"):
            attempt()
    assert snapshot(out) == before
    command("unpin", out, "run-1")
    night(corpus, out, 8)


def test_verify_misses_a_pinned_shard(corpus, out, command):
    night(corpus, out, 7)
    [shard] = manifest(out)["splits"]["train"]["shards"]
    command("pin", out, "run-1")
    night(corpus, out, 8)
    (out / shard["path"]).unlink()
    with pytest.raises(TextprepError, match="missing, and the pin run-1 needs it"):
        textprep.verify(out)


def test_refusals(corpus, out, command):
    first = night(corpus, out, 7)
    command("pin", out, "taken")
    night(corpus, out, 8)
    before = snapshot(out)
    for message, arguments in [
        *(("cannot be called", ("pin", out, name)) for name in ("../x", "a b", "", "12", first)),
        ("keeps another version", ("pin", out, "taken")),
        ("no version or pin 'tken'. Its pins are taken", ("pin", out, "x", "--version", "tken")),
        ("no version or pin '../manifest'", ("inspect", out, "--version", "../manifest")),
        ("no version -1", ("inspect", out, "--version", "-1")),
        ("no pin '../manifest'", ("unpin", out, "../manifest")),
        ("no finished dataset", ("pin", corpus, "x")),
    ]:
        with pytest.raises(TextprepError, match=message):
            command(*arguments)
    assert snapshot(out) == before


def test_the_current_version_is_pinned_while_a_build_runs(corpus, out, command):
    night(corpus, out, 7)
    current = night(corpus, out, 8, keep_versions=2)
    with lock_for(str(out), f"{out}/.textprep/lock"):
        assert current in command("pin", out, "now")
        with pytest.raises(TextprepError, match="Another textprep is writing"):
            command("pin", out, "before", "--version", 1)


@pytest.mark.parametrize("keep_versions", [1, 2])
def test_a_pin_that_a_commit_overtakes_is_whole_or_refused(keep_versions, corpus, out, monkeypatch):
    first, honest = night(corpus, out, 7), storage.write

    def overtaken(*arguments):
        monkeypatch.setattr(storage, "write", honest)
        night(corpus, out, 8, keep_versions=keep_versions)
        gc(str(out), None, keep_current=False)
        honest(*arguments)

    monkeypatch.setattr(storage, "write", overtaken)
    if keep_versions == 1:
        with pytest.raises(TextprepError, match=f"no longer has the version {first}"):
            pin(str(out), "run-1", "0")
    else:
        pin(str(out), "run-1", "0")
    assert (out / "pins/run-1.json").exists() == (keep_versions == 2)
    textprep.verify(out)


def test_a_trainer_that_reads_a_whole_folder_is_warned_of_pinned_shards(corpus, out, command):
    build(corpus, out, format="nanotron")
    command("pin", out, "run-1")
    write(corpus / "9.jsonl", texts(5, seed=9))
    assert build(corpus, out, format="nanotron", append=True, keep_versions=2).warnings == []
    [warning] = build(corpus, out, format="nanotron").warnings
    assert "the older ones that the pin 'run-1' keeps" in warning


@pytest.mark.parametrize("dies", [False, True])
def test_a_fault_at_every_storage_operation_of_pinning(dies, corpus, out, tmp_path):
    start = tmp_path / "start"
    # The folder is copied and checked after each fault, so it holds as little as it can.
    job = {"tokenizer": small_tokenizer(tmp_path / "small"), "cache_dir": tmp_path / "cache"}
    first = night(corpus, start, 7, **job)
    pin(str(start), "old", "0")
    second = night(corpus, start, 8, **job)
    night(corpus, start, 9, **job)

    def hand_over():
        pin(str(out), "retired", second)
        pin(str(out), "new", first)
        pin(str(out), "current", "0")
        unpin(str(out), "old")
        gc(str(out), None, keep_current=True)

    for number in after_each_fault(start, out, hand_over, dies):
        gc(str(out), None, keep_current=True)
        textprep.verify(out)
        assert open_dataset(out, version=first)[0].any(), number
        assert (
            not (out / "pins/retired.json").exists() or open_dataset(out, "train", second)[0].any()
        )
    assert number > 10


def test_a_samplers_state_names_the_version_with_its_own_mask(tmp_path, out):
    chat = [user("a"), assistant("b"), user("c"), assistant("d")]
    first = build_chats([chat], tmp_path, CHATML)
    state = open_dataset(out).sampler().state_dict()
    build_chats([chat], tmp_path, CHATML, loss="last", keep_versions=2)
    assert open_dataset(out, version=state["dataset"]).version == first.version
    with pytest.raises(TextprepError, match="belongs to another dataset"):
        open_dataset(out).sampler().load_state_dict(state)
