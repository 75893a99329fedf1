import hashlib
import json
import struct
import sys
from importlib import metadata
from pathlib import Path

import fasttext
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, manifest, settle, small_tokenizer, snapshot, write
from support.fake_hub import fake_hub, ranged, served
from support.fasttext_models import (
    blend,
    library_scores,
    prose,
    quality_lines,
    quality_model,
    spam,
    trained,
)
from support.model_runs import drops

from textprep.errors import DataError, TextprepError, UsageError
from textprep.readers.unit_reader import UnitReader
from textprep.steps.models import fasttext as fasttext_model
from textprep.steps.models import split_long_text
from textprep.steps.models.fasttext import BadModelFile, FastTextModel, read_labels
from textprep.tokenizers.places import models_folder

TEXTS = [blend(seed) for seed in range(30)]
ODD_TEXTS = ["", "\n", "a\r\nb\tc\0d", "日本語 🙂", "__label__spam the mill", "<s>the mill</s>"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    quality_model(folder)
    quality_model(folder, "whole.ftz", loss="hs", bucket=500)
    many = [f"__label__{number} word{number}" for number in range(256)]  # the least for `qout`
    quantizing = {"cutoff": 400, "qnorm": True, "qout": True, "dsub": 5}
    lines = [*quality_lines(), *many]
    trained(folder / "pruned.ftz", lines, quantizing=quantizing, loss="ova", minn=2, maxn=3)
    settle()
    return folder


@pytest.fixture
def model(models):
    return models / "quality.bin"


@pytest.fixture(autouse=True)
def _new_machine(monkeypatch, tmp_path, fresh_encoder):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    fasttext_model._in_memory.clear()


@pytest.fixture
def run(tmp_path, out, model):
    corpus = write(tmp_path / "in.jsonl", TEXTS)
    usual = {"classifier": model, "classifier_label": "good"}
    usual["tokenizer"] = small_tokenizer(tmp_path / "tokenizer")
    settle()
    return lambda to=out, **settings: build(corpus, to, **usual | settings)


def scores(model, texts=TEXTS):
    loaded = FastTextModel(str(model), "--classifier").load()
    return [loaded.scores(text.encode()).get("good", 0) for text in texts]


def expected(model, texts=TEXTS):
    return [found.get("__label__good", 0) for found in library_scores(model, texts)]


@pytest.mark.parametrize("name", ["quality.bin", "whole.ftz", "pruned.ftz"])
def test_scores_are_the_librarys(models, name):
    texts = [prose(0), spam(0), *TEXTS, *ODD_TEXTS]
    found = scores(models / name, texts)
    assert found == expected(models / name, texts)
    assert found[0] > 0.5 > found[1]


def test_a_build_drops_what_scores_less(run, out, model):
    limit = sorted(expected(model))[10]
    run(min_score=limit)
    below = {number: score for number, score in enumerate(expected(model), 1) if score < limit}
    assert {number: row["value"] for number, row in drops(out).items()} == below
    assert len(below) == 10
    assert hashlib.sha256(model.read_bytes()).hexdigest() in json.dumps(manifest(out))


def test_the_labels_prefix_and_the_models_path_play_no_part(run, out, model, tmp_path):
    run()
    copy = write(tmp_path / "folder/caf\udce9.bin", model.read_bytes())
    run(tmp_path / "other", classifier=copy.parent, classifier_label="__label__good")
    assert snapshot(out) == snapshot(tmp_path / "other")


def test_a_new_threshold_reads_neither_text_nor_model(run, out, monkeypatch):
    run()
    before = len(drops(out))
    monkeypatch.delattr(UnitReader, "consume")
    monkeypatch.delattr("textprep.steps.models.files._hash_file")
    monkeypatch.delattr(FastTextModel, "load")
    run(min_score=0.9)
    assert 0 < before < len(drops(out))


def test_new_bytes_at_the_same_path_measure_anew(run, out, models, model, tmp_path):
    path = write(tmp_path / "model.bin", model.read_bytes())
    settle()
    run(classifier=path)
    write(path, (models / "whole.ftz").read_bytes())
    assert run(classifier=path).units_tokenized == 0
    below = [score for score in expected(path) if score < 0.5]
    assert [row["value"] for row in drops(out).values()] == below


def test_a_model_is_loaded_once_for_all_units_and_sources(
    corpus, out, model, tmp_path, small_units, monkeypatch
):
    loads, load = [], fasttext.load_model
    monkeypatch.setattr(fasttext, "load_model", lambda path: loads.append(path) or load(path))
    sources = [
        {"name": label, "inputs": corpus, "epochs": 1, "classifier_label": label}
        for label in ("good", "spam")
    ]
    tokenizer = small_tokenizer(tmp_path / "tokenizer")
    build(None, out, sources=sources, classifier=model, min_score=0, tokenizer=tokenizer)
    assert len(loads) == 1


def test_a_worker_gives_the_same_bytes(run, out, tmp_path):
    settings = {"language": "en", "language_threshold": 0.3, "clean": "pii"}
    run(**settings)
    run(tmp_path / "pool", executor="local", workers=1, **settings)
    assert drops(out) and snapshot(out) == snapshot(tmp_path / "pool")


@pytest.mark.parametrize("label", [None, "Good", "__label__hq"])
def test_a_wrong_label_lists_the_right_ones(run, label):
    with pytest.raises(UsageError, match=r"classifier_label.* are: good, spam\.$"):
        run(classifier_label=label)


def test_the_text_after_an_end_of_line_mark_counts(model):
    marked = [f"</s> {spam(1)}", f"the\n</s>\t</s> {spam(1)}"]
    assert scores(model, marked) == expected(model, [spam(1), f"the {spam(1)}"])
    assert expected(model, marked[:1]) == expected(model, [""])  # the library stops there


def test_a_long_text_scores_the_mean_of_its_parts(model, monkeypatch):
    monkeypatch.setattr("textprep.steps.models.PART_BYTES", 200)
    text = " ".join([*map(prose, range(30)), *map(spam, range(10))])
    share = len(" ".join(map(prose, range(30)))) / len(text)
    assert scores(model, [text]) == [pytest.approx(share, abs=0.05)]


@given(st.text("a é日🙂", max_size=60))
def test_parts_are_whole_characters_and_lose_nothing(text):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("textprep.steps.models.PART_BYTES", 8)
        parts = list(split_long_text(text.encode()))
    assert "".join(part.decode() for part in parts) == text
    assert max(map(len, parts)) <= 8 and all(len(part) >= 4 for part in parts[:-1])


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (lambda _: b"", "is empty"),
        (lambda _: b"__label__good the mill\n", "is not a fastText model"),
        (lambda _: b"version https://git-lfs.github.com/spec/v1\noid sha256:", "Git LFS pointer"),
        (lambda _: b"PK\3\4", "PyTorch"),
        (lambda _: b"<!DOCTYPE html>", "is a web page"),
        (lambda data: data[:-1], "is cut off"),
        (lambda data: data + data, "is damaged"),
        (lambda data: data[:200].ljust(len(data), b"\0"), "is damaged"),
        (lambda data: data[:4] + struct.pack("<i", 13) + data[8:], "has version 13"),
        (lambda data: data[:-4] + struct.pack("<f", float("nan")), r"gives .* \(NaN\)"),
    ],
)
def test_a_file_that_is_no_good_model(run, out, model, tmp_path, spoil, complaint):
    path = write(tmp_path / "bad.bin", spoil(model.read_bytes()))
    with pytest.raises(DataError, match=rf"bad\.bin .*{complaint}"):
        run(classifier=path)
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize("name", ["quality.bin", "whole.ftz", "pruned.ftz"])
def test_a_cut_anywhere_is_seen(models, name):
    data = memoryview((models / name).read_bytes())
    assert read_labels(data) == fasttext.load_model(str(models / name)).labels
    for size in [*range(4, 120), *range(120, len(data), len(data) // 200), len(data) - 1]:
        with pytest.raises(BadModelFile, match="is cut off"):
            read_labels(data[:size])


def test_word_vectors_are_no_classifier(tmp_path):
    lines = map(prose, range(50))
    path = trained(tmp_path / "vectors.bin", lines, "train_unsupervised", epoch=1, loss="hs")
    with pytest.raises(DataError, match=r"vectors\.bin holds word vectors"):
        scores(path)


def test_a_name_that_leads_to_no_single_file(models, tmp_path):
    for name, complaint in [
        ("models/good.bin", "there is no file models/good.bin. Name"),
        (tmp_path, "has no .bin or .ftz file"),
        (models, r"several models \(pruned.ftz, quality.bin, whole.ftz\)"),
    ]:
        with pytest.raises(UsageError, match=complaint):
            scores(name)


def test_a_worker_needs_the_drivers_file(models, model, tmp_path):
    path = write(tmp_path / "model.bin", model.read_bytes())
    of_the_driver = FastTextModel(str(path), "--classifier")
    write(path, (models / "whole.ftz").read_bytes())
    with pytest.raises(UsageError, match=r"on the machine .*model\.bin has other bytes"):
        of_the_driver.load()
    path.unlink()
    with pytest.raises(UsageError, match=r"on the machine .* same path on every node"):
        of_the_driver.load()


def test_recheck_trusts_no_note_of_a_model(model, tmp_path, out):
    corpus = write(tmp_path / "a.jsonl", TEXTS)
    settings = {"classifier": model, "classifier_label": "spam", "min_score": 0}
    settings["tokenizer"] = small_tokenizer(tmp_path / "bpe")
    build(corpus, out, **settings)
    right = manifest(out)["settings"]["classifier"].removeprefix("sha256:")
    for note in Path(models_folder()).glob("*.json"):  # as if the file had changed unseen
        note.write_text(note.read_text().replace(right, "0" * 64))
    with pytest.raises(UsageError, match="has other bytes"):
        build(corpus, out, **settings)
    assert build(corpus, out, recheck=True, **settings).shards_written == 0


def test_the_missing_extra_is_named(model, monkeypatch):
    def absent(library):
        raise metadata.PackageNotFoundError(library)

    of_the_driver = FastTextModel(str(model), "--classifier")
    monkeypatch.setitem(sys.modules, "fasttext", None)
    with pytest.raises(UsageError, match=r"On the machine .*\.\[curate\]"):
        of_the_driver.load()
    monkeypatch.setattr(metadata, "version", absent)
    with pytest.raises(UsageError, match=r"^--classifier needs .*\.\[curate\]"):
        scores(model)


@pytest.mark.parametrize("has_etag", [True, False])
def test_by_url(models, model, tmp_path, has_etag):
    def answer(request):
        data = current.read_bytes()
        status, headers, body = ranged(request, data)
        downloads.append(request.command == "GET")
        return status, headers | ({"ETag": f'"{current.name}"'} if has_etag else {}), body

    current, downloads = model, []
    with served(answer) as server:
        url = f"{server}/model.bin"
        assert scores(url) == expected(model)
        downloads.clear()
        of_the_driver = FastTextModel(url, "--classifier")
        assert any(downloads) != has_etag

        current = models / "whole.ftz"
        for copy in tmp_path.glob("assets/**/*.model"):  # as on another machine
            copy.unlink()
        with pytest.raises(TextprepError, match="on the machine"):
            of_the_driver.load()
        assert scores(url) == expected(current)


@pytest.fixture
def hub(model, monkeypatch):
    from huggingface_hub import constants, hf_api

    def as_a_dataset(request):
        """The fake knows only those, whose routes differ from a model's in a prefix."""
        request.path = request.path.replace("/models/", "/").replace("/org/", "/datasets/org/", 1)

    with fake_hub("org/quality", {"main": {"model.bin": model.read_bytes()}}) as hub:
        hub.interfere = as_a_dataset
        template = hub.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", hub.endpoint)
        monkeypatch.setattr(hf_api.api, "endpoint", hub.endpoint)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        yield hub


def test_by_hub_name_it_is_fetched_once(hub, model):
    assert scores("org/quality") == expected(model)
    hub.reset_counts()
    assert scores("org/quality") == scores("org/quality/model.bin") == expected(model)
    assert not hub.calls


def test_a_worker_gets_the_drivers_commit(hub, models, model, tmp_path, monkeypatch):
    of_the_driver = FastTextModel("org/quality", "--classifier")
    hub.push("main", {"model.bin": (models / "whole.ftz").read_bytes()})
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "worker"))
    assert [of_the_driver.load().scores(TEXTS[0].encode())["good"]] == expected(model, TEXTS[:1])


def test_a_repository_with_several_models(hub, models, model):
    other = models / "whole.ftz"
    hub.push("v2", {"a.bin": model.read_bytes(), "small/b.ftz": other.read_bytes()})
    assert scores("org/quality@v2/small/b.ftz") == expected(other)
    with pytest.raises(UsageError, match=r"\(a.bin, small/b.ftz\).* org/quality@v2/a.bin"):
        scores("org/quality@v2")


@pytest.mark.parametrize("name", ["org/typo", "org/quality/typo.bin", "org/quality@typo"])
def test_a_wrong_hub_name(hub, name):
    with pytest.raises(UsageError, match=f"no file {name}.* the Hub"):
        scores(name)
