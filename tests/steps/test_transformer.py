"""`classifier` with a transformers model: its scores, when it runs, and which models it refuses."""

import json
import random
import shutil

import numpy as np
import pytest
from support import ROBERTA, SENTIMENT, build, data_file, manifest, settle, snapshot, texts, write
from support.records import curate, stored
from support.transformer_models import pipeline_scores, save_model

import textprep
from textprep import TextprepError
from textprep.engine.gc import gc
from textprep.passes import scoring
from textprep.readers.unit_reader import UnitReader
from textprep.steps.classifier import _find_model
from textprep.steps.models.transformer import LoadedTransformer

torch = pytest.importorskip("torch")
EVERY_TEXT = [text for seed in range(5) for text in texts(40, seed)]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_model(tmp_path_factory.mktemp("edu"))


@pytest.fixture
def edu(model):
    return {"classifier": model, "name": "edu"}


def scores(folder, name="edu"):
    return textprep.query(folder, f"select {name} from documents")[name].to_pylist()


def test_real_scores_are_the_pipelines(tmp_path, out):
    pages = data_file("web/pages.jsonl").read_text().splitlines()
    pages = [json.loads(line)["text"] for line in pages[:40]]
    chosen = [
        max(pages, key=len),
        min(pages, key=len),
        "What a fine day!",
        "It is dull.",
        "It is a day.",
    ]
    file = write(tmp_path / "a.jsonl", chosen)
    summary = build(file, out, classifier=SENTIMENT, classifier_label="POSITIVE")
    expected = pipeline_scores(SENTIMENT, chosen, "POSITIVE")
    assert scores(out, "classifier") == pytest.approx(expected, abs=1e-4)
    assert summary.ledger.documents.dropped == {"classifier": sum(s < 0.5 for s in expected)}


@pytest.mark.parametrize("is_real", [False, True])
def test_a_score_is_the_same_beside_any_texts_and_threads(is_real, model):
    """Alone, a regression's head rounds differently in the last rows of a batch."""
    name, label = (SENTIMENT, "POSITIVE") if is_real else (str(model), "LABEL_0")
    loaded = LoadedTransformer(_find_model(name), label)
    some = (
        [text[:60].encode() for text in texts(6)] if is_real else list(map(str.encode, EVERY_TEXT))
    )
    together = loaded.score(loaded.tokenizer.encode(some))
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        others = loaded.score(loaded.tokenizer.encode(some[:2:-1]))
    finally:
        torch.set_num_threads(threads)
    assert others.tolist() == together[:2:-1].tolist()


@pytest.mark.parametrize(
    ("config", "label"),
    [
        ({}, None),
        ({"num_labels": 3, "problem_type": None}, "LABEL_2"),
        ({"num_labels": 2, "problem_type": "multi_label_classification"}, "LABEL_0"),
        ({"kind": "roberta", "tokenizer": ROBERTA, "max_position_embeddings": 514}, None),
        ({"kind": "gpt2", "tokenizer": "openai-community/gpt2"}, None),  # it has no pad token
    ],
)
def test_each_kind_of_model_scores_as_the_pipeline(config, label, tmp_path, out):
    model, some = save_model(tmp_path / "model", **config), [*texts(20), " ".join(EVERY_TEXT)]
    step = {"classifier": model, "name": "edu"} | ({"classifier_label": label} if label else {})
    summary = curate(write(tmp_path / "a.jsonl", some), out, steps=[step])
    expected = pytest.approx(pipeline_scores(model, some, label), abs=1e-4)
    assert [record["edu"] for record in stored(out)] == expected
    assert summary.documents_scored == len(some)


def test_it_scores_only_what_was_kept_as_earlier_steps_left_it(model, edu, tmp_path, out):
    some = ["See https://a.example/x for more", "See   for more", *texts(9)]
    file = write(tmp_path / "a.jsonl", [*some, *texts(3)])
    steps = [
        {"clean": "urls"},
        {"dedup": True},
        {"where": "_record != 5"},
        edu,
        {"clean": "squeeze"},
    ]
    assert build(file, out, steps=steps).documents_scored <= 10
    found = scores(out)
    assert [n for n, score in enumerate(found, 1) if score is None][-4:] == [5, 12, 13, 14]
    assert found[0] == pytest.approx(pipeline_scores(model, ["See for more"])[0], abs=1e-4)


def test_several_models_with_limits_and_fields(model, corpus, tmp_path, out, command):
    other = save_model(tmp_path / "other", num_labels=2, problem_type=None)
    first = np.array(pipeline_scores(model, EVERY_TEXT))
    low, high = np.quantile(first, [0.2, 0.9]).tolist()
    steps = [
        {"classifier": model, "name": "edu", "min_score": low, "max_score": high},
        {"classifier": other, "classifier_label": "LABEL_1", "name": "toxic", "max_score": 0.99},
        {"apply": lambda record: {"both": record["edu"] + record["toxic"]}},
    ]
    summary = curate(corpus, out, steps=steps)
    dropped = summary.ledger.documents.dropped
    assert (dropped["edu.min_score"], dropped["edu.max_score"]) == (40, 20)
    assert summary.documents_scored == 200 + 140
    assert all(low <= r["edu"] <= high and r["both"] == r["edu"] + r["toxic"] for r in stored(out))
    assert "as its score, above the limit" in command(
        "inspect", out, "--dropped", "--reason", "edu.max_score"
    )
    command("report", out, "-o", tmp_path / "report.html")


@pytest.mark.parametrize("job", [build, curate])
def test_no_later_change_runs_the_model_or_reads_text(job, edu, corpus, out, monkeypatch):
    settle()
    job(corpus, out, steps=[edu, {"top": 0.9}])
    monkeypatch.delattr(LoadedTransformer, "score")
    with monkeypatch.context() as patch:
        patch.delattr(UnitReader, "consume")
        steps = [edu | {"min_score": -1}, {"top": 0.7, "by": "-edu"}]
        assert job(corpus, out, steps=steps, dry_run=True).ledger == replace_packing(
            job(corpus, out, steps=steps).ledger
        )
    gc(str(out), None, keep_current=True)
    job(corpus, out, steps=[edu, {"clean": "squeeze"}, {"apply": lambda r: r}, {"dedup": True}])


def replace_packing(ledger):
    ledger.padding = 0
    return ledger


def test_a_refresh_scores_only_new_texts_and_equals_a_fresh_build(
    edu, corpus, tmp_path, out, small_units, monkeypatch
):
    monkeypatch.setitem(scoring.CHUNK_TOKENS, "cpu", 700)
    length = {"where": "length(text) > 200"}
    first = curate(corpus, out, steps=[length, edu]).documents_scored
    edited = texts(40, 1) + texts(7, 9)
    random.Random(0).shuffle(edited)
    write(corpus / "1.jsonl", edited)
    (corpus / "2.jsonl").rename(corpus / "renamed.jsonl")
    assert curate(corpus, out, steps=[edu]).documents_scored == 207 - first
    curate(corpus, tmp_path / "fresh", steps=[edu], executor="local", workers=2)
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_a_crash_keeps_the_chunks_that_were_scored(edu, corpus, tmp_path, out, monkeypatch):
    calls, score = [], LoadedTransformer.score
    monkeypatch.setattr(
        LoadedTransformer,
        "score",
        lambda *a: calls.append(1) or (len(calls) == 4 and 1 / 0) or score(*a),
    )
    with pytest.raises(ZeroDivisionError):
        build(corpus, out, steps=[edu, {"top": 0.5}])
    build(corpus, out, steps=[edu, {"top": 0.5}])
    with_crash = len(calls)
    build(corpus, tmp_path / "fresh", steps=[edu, {"top": 0.5}])
    assert with_crash == len(calls) - with_crash + 1
    assert snapshot(out) == snapshot(tmp_path / "fresh")


def test_a_model_goes_by_its_bytes(model, corpus, tmp_path, out):
    build(corpus, out, classifier=model, top=0.5)
    recorded, moved = manifest(out), shutil.copytree(model, tmp_path / "moved")
    write(moved / "pytorch_model.bin", b"never read")
    assert build(corpus, out, classifier=moved, top=0.5).documents_scored == 0
    assert manifest(out) == recorded
    save_model(moved, initializer_range=0.2)
    summary = build(corpus, out, classifier=moved, top=0.5)
    assert (summary.documents_scored, summary.units_tokenized) == (200, 0)


def test_compare_tokenizers_scores_its_sample(model, corpus, command):
    least = float(np.median(pipeline_scores(model, EVERY_TEXT)))
    flags = "--classifier", model, f"--min-score={least}"
    assert "in 100 documents" in command("compare-tokenizers", "gpt2", "--on", corpus, *flags)


def change_config(folder, **changes):
    config = json.loads((folder / "config.json").read_text())
    write(folder / "config.json", json.dumps(config | changes).encode())


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda f: (f / "model.safetensors").rename(f / "pytorch_model.bin"), "loads no pickle"),
        (lambda f: write(f / "model.safetensors", b"version https://git-lfs"), "cut off, damaged"),
        (
            lambda f: [p.unlink() for p in [*f.glob("tokenizer*"), *f.glob("vocab*")]],
            "no tokenizer",
        ),
        (lambda f: change_config(f, architectures=["BertForMaskedLM"]), "would be random"),
        (
            lambda f: change_config(f, auto_map={"AutoModelForSequenceClassification": "a.B"}),
            "needs code of its own",
        ),
        (lambda f: change_config(f, num_hidden_layers=3), "lacks weights"),
        (lambda f: change_config(f, model_type="unheard-of"), "transformers cannot load"),
    ],
)
def test_a_model_that_cannot_be_trusted_is_refused(spoil, message, model, corpus, tmp_path, out):
    spoil(folder := shutil.copytree(model, tmp_path / "model"))
    with pytest.raises(TextprepError, match=message):
        build(corpus, out, classifier=folder, min_score=0)
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "no limit is usual for its score"),
        ({"min_score": 3, "max_score": 2}, "min_score is above max_score"),
        ({"classifier": SENTIMENT}, "are: NEGATIVE, POSITIVE"),
        ({"classifier": SENTIMENT, "classifier_label": "POSITIVE", "min_score": 2}, "from 0 to 1"),
        ({"top": 0.5, "by": "length(text)"}, "no limit is usual for its score"),
    ],
)
def test_a_bad_setting_fails_before_the_work(settings, message, model, corpus, out):
    with pytest.raises(TextprepError, match=message):
        build(corpus, out, **{"classifier": model} | settings)
    assert not out.exists()


def test_a_limit_beside_the_list_is_refused_and_gpus_overrides_it(edu, corpus, out):
    with pytest.raises(TextprepError, match="Move it into a step with classifier"):
        build(corpus, out, steps=[edu], min_score=0.5)
    assert build(corpus, out, steps=[edu | {"gpus": 1}], gpus=0).documents_scored == 200


def test_scores_outlast_a_run_that_drops_their_records_at_once(edu, corpus, out):
    steps = [[{"where": f"_record > {least}"}, edu] for least in (0, 10, 1)]
    assert [curate(corpus, out, steps=some).documents_scored for some in steps] == [200, 0, 0]


def test_train_bpe_learns_only_from_what_passes(model, corpus, out):
    least = float(np.median(pipeline_scores(model, EVERY_TEXT)))
    steps = [{"classifier": model, "min_score": least}]
    summary = textprep.train_bpe(corpus, out, vocab_size=300, steps=steps, executor="inline")
    assert summary.ledger.documents.dropped == {"classifier": 100}
