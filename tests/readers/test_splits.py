import gzip
import json
import string

import fsspec
import pytest
from support import build, documents, jsonl, manifest, pieces, reference, write
from support.input_files import tar

import textprep
from textprep import TextprepError
from textprep.dataset.manifest import load_manifest
from textprep.inspection.texts import InputTexts
from textprep.jobs.ray_steps import plan_reading
from textprep.readers.file_names import splits_of


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("test/training_manual.jsonl", "test"),
        ("train/test_tubes.txt", "train"),
        ("en/split=test/train-journeys.csv", "test"),
        ("test_set/training_manual.jsonl", "test"),
        ("training_data/test.jsonl", "test"),
        ("train_test_split/wiki.valid.raw", "validation"),
        ("c4-validation.00000-of-00008.json.gz", "validation"),
        ("train_data/c4-validation.0.jsonl", "validation"),
        ("dev.to/train.jsonl", "train"),
        ("software-dev/code_train.jsonl", "train"),
        ("contest/latest.jsonl", ""),
        ("eval.jsonl", ""),
    ],
)
def test_what_a_path_says(path, split):
    assert splits_of([path]) == [split]


def content_of(path):
    return jsonl([path]) if ".json" in path else path.encode()


@pytest.mark.parametrize(
    ("train", "held_out"),
    [
        ("train.jsonl", "eval.jsonl"),
        ("train.jsonl extra.jsonl", "dev.jsonl test.jsonl"),
        ("wiki.train.raw", "wiki.test.raw"),
        ("train.en train.de", "test.en test.de"),
        ("a.json b.json c.json x_train.json", "x_test.json"),
        ("imdb.vocab train/pos/0.txt train/pos/test.txt", "test/pos/0.txt test/training.txt"),
        ("train/a.py train/test/b.py", "test/c.py"),
        ("a.py b.py c.py d.py test/e.py test/f.txt data/train.txt", "data/test.txt"),
        ("00.jsonl 01.jsonl val.jsonl", ""),
        ("test.jsonl valid.jsonl", ""),
        ("train.py test.py", ""),
        ("src/train.py test/test_a.py test/data.txt", ""),
        ("setup.py train/run.py test/test_run.py test/more.py", ""),
        ("a.py b.py c.py requirements-train.txt requirements-dev.txt", ""),
        ("index.md training.md testing.md dev/notes.md", ""),
        ("a.txt b.txt c.txt night_train.txt turing_test.txt", ""),
    ],
)
def test_which_files_go_to_train(train, held_out, tmp_path, out):
    files = {path: content_of(path) for path in f"{train} {held_out}".split()}
    for path, data in files.items():
        write(tmp_path / "in" / path, data)
    archive = write(tmp_path / "a.tgz", gzip.compress(tar(dict(sorted(files.items())))))
    for number, typed in enumerate([tmp_path / "in", archive]):
        build(typed, folder := out / str(number), eos=False)
        found = {split: documents(folder, split) for split in manifest(folder)["splits"]}
        assert sorted(found.pop("train")) == sorted(map(reference(), train.split()))
        others = [ids for split in found.values() for ids in split]
        assert sorted(others) == sorted(map(reference(), held_out.split()))


@pytest.mark.parametrize("split", [(), "all"])
def test_a_path_that_names_two_splits_is_refused(split, tmp_path, out):
    write(tmp_path / "in/dev/train.jsonl", ["a"])
    write(tmp_path / "in/dev/test.jsonl", ["b"])
    with pytest.raises(TextprepError, match=r"more than one split: dev/test\.jsonl"):
        build(tmp_path / "in", out, split=split)
    assert list(build(tmp_path / "in/dev", out, split=split).splits) == ["train", "test"]


@pytest.fixture
def three_splits(tmp_path):
    for split in ("train", "validation", "test"):
        write(tmp_path / "in" / f"{split}-00000-of-00001.jsonl", [split])
    return tmp_path / "in"


def texts_in(out, split="train"):
    by_ids = {tuple(reference()(text)): text for text in ("train", "validation", "test")}
    return [by_ids[tuple(ids[:-1])] for ids in documents(out, split)]


APART = {split: [split] for split in ("train", "validation", "test")}


def texts_by_split(out):
    return {split: texts_in(out, split) for split in manifest(out)["splits"]}


@pytest.fixture
def archive(three_splits, tmp_path):
    members = {f"data/{file.name}": file.read_bytes() for file in sorted(three_splits.iterdir())}
    return write(tmp_path / "data.tar", tar({"data/README.md": b"A card"} | members))


def test_each_file_goes_to_its_split_unless_it_is_named(three_splits, tmp_path, out):
    url = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").put(str(three_splits), url, recursive=True)
    for typed in (three_splits, f"{three_splits}/*.jsonl", url):
        assert build(typed, out).warnings == []
        assert texts_by_split(out) == APART
    [warning] = build(list(three_splits.iterdir()), out).warnings
    assert texts_by_split(out) == {"train": ["test", "train", "validation"]}
    assert "test-00000-of-00001.jsonl, validation-00000-of-00001.jsonl" in warning


def test_split_chooses_among_them(three_splits, out):
    (three_splits / "train-00000-of-00001.jsonl").rename(three_splits / "00.jsonl")
    assert "split='train'" in build(three_splits, out).warnings[0]
    summary = build(three_splits, out, split="train", allow_shrink=True)
    assert texts_in(out) == ["train"] and "the test split" in summary.passed_over.values()
    write(three_splits / "train.jsonl", ["train"])
    with pytest.raises(TextprepError, match=r"00\.jsonl does not say its split"):
        build(three_splits, out, split="train")


def test_an_archive_of_splits(archive, out, monkeypatch):
    assert build(archive, out).warnings == []
    assert texts_by_split(out) == APART
    assert next(pieces(out, "test"))["id"] == "data/test-00000-of-00001.jsonl"
    shown = InputTexts(str(out), load_manifest(str(out))).of("data.tar#validation", 1)
    assert shown.text == "validation"
    textprep.verify(out)
    build(archive, out, split="test", allow_shrink=True)
    assert texts_by_split(out) == {"test": ["test"]}
    monkeypatch.setattr("textprep.readers.corpus.MOST_BYTES", 0)
    for split in ((), "train"):
        with pytest.raises(TextprepError, match="Unpack the archive"):
            build(archive, out, split=split, allow_shrink=True)


def test_archives_of_one_split_each(tmp_path, out, monkeypatch):
    for number, split in enumerate(APART):
        write(tmp_path / f"in/{number}.tar", tar({f"{split}/0.txt": split.encode()}))
    build(tmp_path / "in", out)
    assert texts_by_split(out) == APART
    monkeypatch.setattr("textprep.readers.corpus.MOST_ARCHIVES", 2)
    with pytest.raises(TextprepError, match=r"1\.tar, 'validation/0\.txt' is validation or test"):
        build(tmp_path / "in", out)


@pytest.mark.parametrize("drawn", [{"validation": 1e-9}, {"holdout": 0.5}])
def test_a_job_that_draws_its_own_validation_split(drawn, three_splits, out):
    write(three_splits / "train-1.jsonl", ["train"])
    summary = build(three_splits, out, **drawn)
    found = texts_by_split(out)
    assert (found["train"] + found["validation"], found["test"]) == (["train"] * 2, ["test"])
    assert [path.split("/")[-1][:10] for path in summary.passed_over] == ["validation"]


@pytest.mark.parametrize("split", [(), "all"])
@pytest.mark.parametrize("kind", ["three_splits", "archive"])
def test_no_tokenizer_learns_from_held_out_files(kind, split, request, tmp_path):
    typed, settings = request.getfixturevalue(kind), {"split": split, "executor": "inline"}
    summary = textprep.train_words(typed, tmp_path / "words", **settings)
    assert list(textprep.WordTokenizer.load(tmp_path / "words").vocabulary) == ["", "train"]
    assert "the test split, which is held out" in summary.passed_over.values()
    textprep.train_bpe(typed, tmp_path / "bpe", vocab_size=300, **settings)
    vocabulary = json.loads((tmp_path / "bpe/tokenizer.json").read_text())["model"]["vocab"]
    assert "train" in vocabulary and "test" not in vocabulary


def test_a_ray_dataset_is_the_train_split(three_splits):
    [units] = plan_reading(three_splits, {}).by_file
    assert b"train-00000" in units and b"test-00000" not in units


@pytest.mark.parametrize("kind", ["three_splits", "archive"])
def test_a_benchmark_keeps_all_its_items(kind, request, three_splits, corpus, out):
    for seed, file in enumerate(sorted(three_splits.iterdir())):
        write(file, [" ".join(f"{'abc'[seed]}{letter}" for letter in string.ascii_lowercase)])
    [benchmark] = build(corpus, out, decontaminate=request.getfixturevalue(kind)).benchmarks
    assert benchmark.items == 3


def test_an_append_knows_the_splits_of_files_that_have_gone(three_splits, out):
    build(three_splits, out)
    for file in three_splits.iterdir():
        file.unlink()
    write(three_splits / "test-1.jsonl", ["new"])
    build(three_splits, out, append=True)
    assert (len(documents(out)), len(documents(out, "test"))) == (1, 2)


def test_evaluation_samples_keep_their_splits(three_splits, out):
    settings = {"mask_token": 1, "gmask_token": 2, "sop_token": 3, "executor": "inline"}
    summary = textprep.eval_samples("language-model", three_splits, out, **settings)
    assert (list(summary.splits), summary.warnings) == (list(APART), [])


@pytest.mark.parametrize(
    ("split", "expected", "warning"),
    [
        ("all", ["train"], None),
        ("test", ["test"], None),
        (["train", "test"], ["train", "test"], "Held-out data goes to train (test)"),
        ([], ["train"], None),
    ],
)
def test_a_mix_takes_held_out_splits_only_by_name(split, expected, warning, three_splits, out):
    source = {"name": "a", "inputs": three_splits, "split": split, "epochs": 1}
    warnings = build(None, out, sources=[source]).warnings
    assert texts_in(out) == expected
    assert warning in warnings[0] if warning else warnings == []
