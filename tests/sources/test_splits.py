import pytest
from support import build, documents, manifest, reference, write

import textprep
from textprep import TextprepError
from textprep.sources.split_names import held_out_among, splits_of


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
        ("dev.to/train.jsonl", "train"),
        ("software-dev/code_train.jsonl", "train"),
        ("contest/latest.jsonl", ""),
        ("eval.jsonl", ""),
    ],
)
def test_what_a_path_says(path, split):
    assert splits_of([path]) == [split]


@pytest.mark.parametrize(
    ("paths", "held_out"),
    [
        ("train.jsonl eval.jsonl", "eval.jsonl"),
        ("wiki.train.raw wiki.test.raw", "wiki.test.raw"),
        ("00.jsonl 01.jsonl 02.jsonl val.jsonl.zst", "val.jsonl.zst"),
        ("a.jsonl b.jsonl en/test/c.jsonl", "en/test/c.jsonl"),
        ("test.jsonl valid.jsonl", ""),
        ("a.py b.py c.py train.py test.py test_a.py lib/test/data.txt dev-notes.md", ""),
    ],
)
def test_which_files_look_held_out(paths, held_out):
    assert held_out_among(paths.split()) == held_out.split()


@pytest.mark.parametrize("split", [(), "all"])
@pytest.mark.parametrize("path", ["train_data/c4-validation.0.jsonl", "dev/train.jsonl"])
def test_a_path_that_names_two_splits_is_warned_of(path, split, tmp_path, out):
    write(tmp_path / "in" / path, ["a"])
    write(tmp_path / "in/train/a.jsonl", ["b"])
    assert f"more than one split: {path}" in build(tmp_path / "in", out, split=split).warnings[-1]


@pytest.fixture
def three_splits(tmp_path):
    for split in ("train", "validation", "test"):
        write(tmp_path / "in" / f"{split}-00000-of-00001.jsonl", [split])
    return tmp_path / "in"


def texts_in(out, split="train"):
    by_ids = {tuple(reference()(text)): text for text in ("train", "validation", "test")}
    return [by_ids[tuple(ids[:-1])] for ids in documents(out, split)]


def test_held_out_files_in_train_are_warned_of_and_the_advice_works(three_splits, out):
    [warning] = build(three_splits, out).warnings
    assert "test-00000-of-00001.jsonl, validation-00000-of-00001.jsonl" in warning
    assert "split='train'" in warning and len(texts_in(out)) == 3
    assert build(three_splits, out, split="all").warnings == []
    assert [texts_in(out, split) for split in manifest(out)["splits"]] == [
        ["train"],
        ["validation"],
        ["test"],
    ]
    (three_splits / "train-00000-of-00001.jsonl").rename(three_splits / "00.jsonl")
    summary = build(three_splits, out, split="train", allow_shrink=True)
    assert texts_in(out) == ["train"] and "the test split" in summary.passed_over.values()
    write(three_splits / "train.jsonl", ["train"])
    with pytest.raises(TextprepError, match=r"00\.jsonl does not say its split"):
        build(three_splits, out, split="train")
    assert "files of no split, such as 00.jsonl" in build(three_splits, out).warnings[0]


def test_evaluation_samples_are_meant_to_be_held_out(three_splits, out):
    settings = {"mask_token": 1, "gmask_token": 2, "sop_token": 3, "executor": "inline"}
    assert textprep.eval_samples("language-model", three_splits, out, **settings).warnings == []


@pytest.mark.parametrize(
    ("split", "expected", "warning"),
    [
        ("all", ["train"], None),
        ("test", ["test"], None),
        (["train", "test"], ["train", "test"], "Held-out data goes to train (test)"),
        ([], ["test", "train", "validation"], "In the source 'a': Files that are named"),
    ],
)
def test_a_mix_takes_held_out_splits_only_by_name(split, expected, warning, three_splits, out):
    source = {"name": "a", "inputs": three_splits, "split": split, "epochs": 1}
    warnings = build(None, out, sources=[source]).warnings
    assert texts_in(out) == expected
    assert warning in warnings[0] if warning else warnings == []
