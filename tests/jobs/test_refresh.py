import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from support import (
    build,
    cli,
    documents,
    manifest,
    settle,
    shards,
    small_tokenizer,
    snapshot,
    texts,
    write,
)

import textprep
from textprep import TextprepError
from textprep.dataset.folder import read_tokenizer_files
from textprep.dataset.versions import load_version
from textprep.engine.gc import gc
from textprep.passes import sources
from textprep.readers import range_reader
from textprep.steps.near_dedup import search
from textprep.storage.locks import lock_for

pytestmark = pytest.mark.usefixtures("small_units")
NAMES = st.sampled_from([f"{folder}{n}.jsonl" for folder in ("", "sub/") for n in range(4)])


class Refreshes(RuleBasedStateMachine):
    @initialize(near_dedup=st.booleans())
    def start(self, near_dedup):
        self.root = Path(tempfile.mkdtemp())
        self.corpus, self.out = self.root / "corpus", self.root / "out"
        self.settings = {"tokenizer": small_tokenizer(self.root / "bpe"), "shard_size": "6kB"}
        self.settings["near_dedup"] = near_dedup
        write(self.corpus / "always.jsonl", texts(9, seed=99, words=300))

    @rule(name=NAMES, seed=st.integers(0, 5), count=st.sampled_from([0, 2, 10, 60]))
    def add_or_edit(self, name, seed, count):
        write(self.corpus / name, texts(count, seed))

    @rule(name=NAMES)
    def remove(self, name):
        (self.corpus / name).unlink(missing_ok=True)

    @rule(old=NAMES, new=NAMES)
    def rename(self, old, new):
        if (self.corpus / old).exists():
            (self.corpus / new).parent.mkdir(exist_ok=True)
            (self.corpus / old).replace(self.corpus / new)

    @rule(pack=st.sampled_from(["concat", "best-fit"]), format=st.sampled_from(["npy", "parquet"]))
    def change_settings(self, pack, format):
        self.settings |= {"pack": pack, "format": format}

    @rule(
        dedup=st.booleans(),
        shuffle=st.booleans(),
        validation=st.sampled_from([0, 0.1]),
        min_tokens=st.sampled_from([0, 30, 300]),
    )
    def change_selection(self, **selection):
        self.settings |= selection

    @rule(most_repeats=st.sampled_from([None, 0.05, 0.2]), clean=st.sampled_from([[], ["squeeze"]]))
    def change_curation(self, most_repeats, clean):
        thresholds = {"gopher-repetition.max_top_2grams": most_repeats} if most_repeats else {}
        quality = ["gopher-repetition"] if most_repeats else []
        self.settings |= {"quality": quality, "thresholds": thresholds, "clean": clean}

    @rule(name=NAMES, seed=st.integers(0, 5), words=st.integers(1, 12))
    def add_near_copies(self, name, seed, words):
        write(self.corpus / name, [text + " more" * words for text in texts(10, seed)])

    @rule(threshold=st.sampled_from([None, 0.6, 0.8]), leaks=st.sampled_from([None, 0, 1]))
    def change_overlaps(self, threshold, leaks):
        self.settings |= {"near_dedup": bool(threshold), "near_threshold": threshold or 0.8}
        benchmark = write(self.root / "benchmark.jsonl", texts(4, leaks or 0))
        self.settings["decontaminate"] = [] if leaks is None else [benchmark]

    @rule(keep_current=st.booleans())
    def collect(self, keep_current):
        if self.out.exists():
            gc(str(self.out), None, keep_current)

    @rule(settled=st.booleans())
    def refresh(self, settled):
        if settled:
            settle()
        build(self.corpus, self.out, allow_shrink=True, **self.settings)
        build(self.corpus, self.root / "fresh", **self.settings)
        assert snapshot(self.out) == snapshot(self.root / "fresh")
        shutil.rmtree(self.root / "fresh")

    def teardown(self):
        if hasattr(self, "root"):
            self.refresh(settled=False)
            shutil.rmtree(self.root)


@pytest.mark.parametrize("small_file", [0, 3000])
def test_a_refresh_is_a_fresh_build(small_file, monkeypatch):
    from hypothesis.stateful import run_state_machine_as_test

    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", small_file)
    monkeypatch.setattr(sources, "UNIT_BYTES", 8000)
    monkeypatch.setattr(search, "MOST_DOCUMENTS", 50)
    run_state_machine_as_test(Refreshes, settings=settings(max_examples=10, stateful_step_count=20))


def test_only_what_changed_is_redone_and_the_summary_says_what(corpus, out):
    build(corpus, out, shard_size="5kB")
    before = {shard["path"]: (out / shard["path"]).stat().st_mtime_ns for shard in shards(out)}
    write(corpus / "1.jsonl", texts(40, seed=11))
    write(corpus / "9.jsonl", texts(40, seed=9))
    (corpus / "4.jsonl").rename(corpus / "5.jsonl")
    os.utime(corpus / "0.jsonl")
    for dry_run in (True, False):
        summary = build(corpus, out, shard_size="5kB", dry_run=dry_run)
        changes = summary.changes
        assert (changes.added, changes.changed) == (["5.jsonl", "9.jsonl"], ["1.jsonl"])
        assert (changes.removed, changes.unchanged) == (["4.jsonl"], 3)
        assert (summary.units_tokenized, summary.units_reused) == (2, 4)
    kept = [
        path
        for path, at in before.items()
        if (out / path).exists() and (out / path).stat().st_mtime_ns == at
    ]
    assert len(kept) == summary.shards_reused >= 3
    assert build(corpus, out, pack="best-fit", seq_len=77, format="parquet").units_tokenized == 0


def test_unchanged_files_are_not_read_but_a_hidden_edit_is_seen(corpus, out, monkeypatch):
    settle()
    build(corpus, out)
    opened, honest = [], range_reader.detect
    monkeypatch.setattr(
        range_reader, "detect", lambda name, *a: opened.append(name) or honest(name, *a)
    )
    assert build(corpus, out).shards_written == 0 and opened == []
    file, status = corpus / "2.jsonl", (corpus / "2.jsonl").stat()
    write(file, file.read_bytes().replace(b"Document", b"Monument"))
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert build(corpus, out).changes.changed == opened == ["2.jsonl"]


def test_a_tokenizer_or_cleaner_is_noticed_by_content(corpus, out, tmp_path):
    build(corpus, out, tokenizer=small_tokenizer(tmp_path / "a"))
    assert build(corpus, out, tokenizer=small_tokenizer(tmp_path / "b")).units_tokenized == 0
    assert build(corpus, out, tokenizer=small_tokenizer(tmp_path / "b", 301)).units_tokenized == 5
    assert build(corpus, out, tokenizer=tmp_path / "b", clean="squeeze").units_tokenized == 5


def test_a_copy_of_a_file_is_not_tokenized_again(corpus, out):
    shutil.copy(corpus / "0.jsonl", corpus / "copy.jsonl")
    summary = build(corpus, out)
    assert (summary.units_tokenized, summary.units_reused) == (5, 1)


def test_outputs_share_a_cache(corpus, tmp_path):
    build(corpus, tmp_path / "a", cache_dir=tmp_path / "cache")
    assert build(corpus, tmp_path / "b", cache_dir=tmp_path / "cache").units_tokenized == 0


def test_a_file_that_changes_while_it_is_read_is_an_error(corpus, out, monkeypatch):
    honest = range_reader.formats.import_format

    def append_meanwhile(format):
        with (corpus / "0.jsonl").open("ab") as file:
            file.write(b'{"text": "late"}\n')
        return honest(format)

    monkeypatch.setattr(range_reader.formats, "import_format", append_meanwhile)
    with pytest.raises(TextprepError, match=r"0\.jsonl changed while it was being read"):
        build(corpus, out)


def test_missing_inputs_leave_the_dataset_alone(corpus, out):
    build(corpus, out)
    before = snapshot(out)
    for number in range(4):
        (corpus / f"{number}.jsonl").unlink()
    with pytest.raises(TextprepError, match=r"4 input file.*allow_shrink=True"):
        build(corpus, out)
    (corpus / "4.jsonl").rename(out.with_name("4.jsonl"))
    with pytest.raises(TextprepError, match="No input matches"):
        build(corpus, out, allow_shrink=True)
    assert snapshot(out) == before
    assert build(out.with_name("4.jsonl"), out, allow_shrink=True).ledger.documents.read == 40


def test_shards_that_differ_for_a_reason_get_no_upgrade_warning(tmp_path, out):
    write(tmp_path / "in/train.jsonl", [*texts(30), "long " * 2000])
    write(tmp_path / "in/test.jsonl", texts(5, seed=1))
    skipping = {"on_error": "skip", "max_record_size": 9000}
    for changed in ({"split": ["train"]}, {"split": ["all"]}, {"split": ["all"], **skipping}):
        summary = build(tmp_path / "in", out, **changed)
        assert summary.shards_written and not any("sampler" in w for w in summary.warnings)


def test_kept_versions_stay_readable_with_their_tokenizer(corpus, out, tmp_path):
    history = []
    for size in (300, 301, 302):
        for _ in range(2):  # an unchanged night makes no version
            build(corpus, out, tokenizer=small_tokenizer(tmp_path / "bpe", size), keep_versions=2)
        history.append((manifest(out), snapshot(out)))
    gc(str(out), None, False)
    textprep.verify(out)
    older = load_version(str(out), 1)
    assert all((out / f.path).read_bytes() == history[1][1][f.path] for f in older.data_files)
    files = read_tokenizer_files(str(out), older.tokenizer)
    assert files["tokenizer.json"] == history[1][1]["tokenizer/tokenizer.json"]
    assert not (out / history[0][0]["splits"]["train"]["shards"][0]["path"]).exists()
    for folder in (out, tmp_path / "fresh"):
        build(corpus, folder, tokenizer=tmp_path / "bpe")
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_neither_refresh_nor_gc_touches_other_files(corpus, out, command):
    settle()
    build(corpus, out)
    names = [
        "notes.txt",
        f"train/{'0' * 32}.npy",
        "tokenizer/mine.json",
        ".textprep/segments/x.ids",
    ]
    for name in names:
        write(out / name, b"mine")
    write(corpus / "0.jsonl", ["new"])
    settle()
    assert len(build(corpus, out).warnings) == 3
    assert gc(str(out), None, keep_current=True).files == 6  # 3 of the old version
    assert build(corpus, out, seq_len=99).units_tokenized == 0
    command("gc", out)
    assert [path.name for path in (out / ".textprep/segments").iterdir()] == ["x.ids"]
    assert [(out / name).read_bytes() for name in names] == [b"mine"] * 4
    assert build(corpus, out, seq_len=99).units_tokenized == 0
    right = documents(out)
    assert build(corpus, out, seq_len=98).units_tokenized == 5  # new shards need the freed blocks
    assert documents(out) == right
    with pytest.raises(TextprepError, match="no output of textprep"):
        gc(str(corpus), None, False)


@pytest.mark.parametrize("pattern", ["segments/*.ids", "segments/*.json", "memo/*", "**/*"])
def test_damaged_working_state_costs_only_time(pattern, corpus, out):
    build(corpus, out, pack="none")
    right = documents(out)
    for path in filter(Path.is_file, (out / ".textprep").glob(pattern)):
        if path.name != "owner":
            write(path, path.read_bytes().replace(b"1", b"2"))
    build(corpus, out)
    assert documents(out) == right


def test_a_changed_shard_is_rebuilt_and_recheck_trusts_no_status(corpus, out, monkeypatch):
    build(corpus, out)
    before, shard = snapshot(out), out / shards(out)[0]["path"]
    write(shard, shard.read_bytes()[::-1])
    assert build(corpus, out).shards_written == 1 and snapshot(out) == before
    statuses, honest = {str(shard): shard.stat()}, os.stat  # as when bits rot
    write(shard, shard.read_bytes()[::-1])
    monkeypatch.setattr(os, "stat", lambda path, **k: statuses.get(path) or honest(path, **k))
    assert build(corpus, out).shards_written == 0
    assert build(corpus, out, recheck=True).shards_written == 1 and snapshot(out) == before


def test_a_second_writer_is_refused(corpus, out):
    with lock_for(str(out), f"{out}/.textprep/lock"):
        result = cli("build", corpus, "-o", out)
    assert result.returncode == 1 and "Another textprep is writing" in result.stderr
