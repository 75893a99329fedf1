import json
import pickle

import numpy as np
import pyarrow.parquet as pq
import pytest
from support import build, cli, manifest, shards, snapshot, texts, write

import textprep
from textprep.config.evaluation import EvalSamplesJob
from textprep.config.loading import load_job
from textprep.engine.progress import Progress
from textprep.errors import DataError, NothingToWrite, UsageError
from textprep.evaluation import (
    GenerationDataset,
    LanguageModelDataset,
    MultipleChoiceDataset,
    load_samples,
)
from textprep.jobs.run import run_job

COMMON = {"mask_token": 60000, "gmask_token": 60001, "sop_token": 60002, "max_seq_length": 48}
KINDS = {
    "generation": (GenerationDataset, {"max_gen_length": 4}),
    "multiple-choice": (MultipleChoiceDataset, {}),
    "language-model": (LanguageModelDataset, {"generation_length": 20}),
}
SINGLE = {"inputs": [1, 2], "choices": [[3], [4]], "label": 0}
MIXED = SINGLE | {"choices": [[3, 5], [4]]}


def run(kind, inputs, output, **settings):
    settings = {"executor": "inline", **COMMON, **KINDS[kind][1], **settings}
    job = load_job(EvalSamplesJob, inputs, settings | {"kind": kind, "output": output})
    return run_job(job, Progress())


def put(path, items):
    return write(path, "\n".join(map(json.dumps, items)).encode())


@pytest.fixture
def questions(tmp_path):
    answers = {"targets_pretokenized": ["a mill", ""], "choices_pretokenized": ["no", "a big mill"]}
    for seed in range(3):
        items = [
            {"text": text, "inputs_pretokenized": text, "label": [n, "b", None][n % 3]} | answers
            for n, text in enumerate([*texts(140 if seed else 5, seed, words=20), ""])
        ]
        put(tmp_path / "questions" / f"{seed}.jsonl", items)
    return tmp_path / "questions"


def assert_same(stored, direct):
    assert (stored.is_single_token, stored.documents) == (direct.is_single_token, direct.documents)
    for ours, theirs in zip(stored, direct, strict=True):
        np.testing.assert_equal(ours, theirs)
        assert np.asarray(ours["attention_mask"]).dtype == theirs["attention_mask"].dtype


@pytest.mark.parametrize("shard_size", [2000, "1MB"])
@pytest.mark.parametrize("kind", KINDS)
def test_stored_samples_equal_direct_ones(kind, shard_size, questions, out):
    summary = run(kind, questions, out, shard_size=shard_size)
    textprep.verify(out)
    make, settings = KINDS[kind]
    direct, stored = make(questions, "gpt2", **COMMON, **settings), load_samples(out)
    assert summary.samples == len(direct) > 280
    assert_same(stored, direct)
    np.testing.assert_equal(pickle.loads(pickle.dumps(stored))[-1], direct[-1])


def test_a_loader_reads_stored_samples(questions, out):
    torch = pytest.importorskip("torch")
    run("generation", questions, out)
    dataset = load_samples(out, torch=True)
    lengths = [sample["context_length"] for sample in dataset]
    loader = torch.utils.data.DataLoader(dataset, 64, num_workers=2, collate_fn=dataset.collate)
    assert torch.cat([batch["context_length"] for batch in loader]).tolist() == lengths


def test_single_token_is_decided_over_all_files(small_units, tmp_path, out):
    folder = put(tmp_path / "in/a.jsonl", [SINGLE]).parent
    assert run("multiple-choice", folder, out).is_single_token
    assert load_samples(out)[0]["choices"] == [3, 4]
    put(folder / "b.jsonl", [MIXED])
    summary = run("multiple-choice", folder, out)
    assert (summary.is_single_token, summary.units_reused) == (False, 1)
    assert_same(load_samples(out), MultipleChoiceDataset(folder, "gpt2", **COMMON))
    textprep.verify(out)


def test_a_record_that_another_file_makes_bad(small_units, tmp_path, out):
    folder = put(tmp_path / "in/a.jsonl", [SINGLE] * 9 + [SINGLE | {"choices": [[7]] * 48}]).parent
    assert run("multiple-choice", folder, out).samples == 10
    put(folder / "b.jsonl", [MIXED])
    with pytest.raises(DataError, match=r"a\.jsonl, line 10: field 'choices'"):
        run("multiple-choice", folder, out)
    summary = run("multiple-choice", folder, out, on_error="skip")
    assert (summary.samples, summary.ledger.documents.dropped) == (10, {"rejected": 1})
    assert json.loads((out / manifest(out)["rejected"]["path"]).read_text())["record"] == 10
    textprep.verify(out)


def test_work_is_reused_and_repaired(small_units, questions, out):
    assert run("language-model", questions, out, dry_run=True).units_tokenized > 3
    assert not out.exists()
    run("language-model", questions, out)
    first, again = snapshot(out), run("language-model", questions, out)
    assert (again.units_tokenized, again.shards_written) == (0, 0)
    assert run("language-model", questions, out, generation_length=9).units_tokenized == 0
    next(out.glob(".textprep/segments/*.ids")).unlink()
    assert run("language-model", questions, out).units_tokenized == 1
    assert snapshot(out).items() >= first.items()
    direct = LanguageModelDataset(questions, "gpt2", **COMMON, generation_length=20)
    assert_same(load_samples(out), direct)


@pytest.mark.parametrize(
    ("change", "problem"),
    [
        ({"kind": "generation"}, "columns"),
        ({"is_single_token": True}, "is_single_token"),
        ({"max_seq_length": 5}, "too long"),
    ],
)
def test_verify_holds_shards_to_the_manifest(change, problem, tmp_path, out):
    run("multiple-choice", put(tmp_path / "a.jsonl", [MIXED]), out)
    data = manifest(out)
    data["samples"] |= change
    (out / "manifest.json").write_text(json.dumps(data))
    with pytest.raises(DataError, match=problem):
        textprep.verify(out)


def test_damage_is_caught_and_mended(tmp_path, out):
    run("multiple-choice", file := put(tmp_path / "a.jsonl", [MIXED]), out)
    shard = out / shards(out)[0]["path"]
    whole = shard.read_bytes()
    shard.unlink()
    shard.write_bytes(whole[:20] + bytes([whole[20] ^ 1]) + whole[21:])
    with pytest.raises(DataError, match="SHA-256"):
        textprep.verify(out)
    with pytest.raises(DataError, match="damaged"):
        load_samples(out)[0]
    run("multiple-choice", file, out, recheck=True)
    assert shard.read_bytes() == whole


@pytest.mark.parametrize("other_tokenizer", [False, True])
def test_missing_inputs_leave_the_samples_alone(other_tokenizer, tmp_path, out):
    for number in range(5):
        put(tmp_path / f"in/{number}.jsonl", [MIXED] * 30)
    run("multiple-choice", tmp_path / "in", out)
    before = snapshot(out)
    for number in range(4):
        (tmp_path / f"in/{number}.jsonl").unlink()
    settings = {"add_token": "<new>"} if other_tokenizer else {}
    with pytest.raises(DataError, match=r"lose 80.0%.*4 input file.*--allow-shrink"):
        run("multiple-choice", tmp_path / "in", out, **settings)
    assert snapshot(out) == before
    assert run("multiple-choice", tmp_path / "in", out, allow_shrink=True, **settings).samples == 30


def test_a_trial_over_older_samples_is_refused(small_units, questions, out):
    run("generation", questions, out)
    with pytest.raises(DataError, match="because of --limit 2"):
        run("generation", questions, out, limit=2)


def test_refusals(corpus, tmp_path, out):
    with pytest.raises(UsageError, match="--generation-length has no effect"):
        run("generation", corpus, out, generation_length=3)
    with pytest.raises(NothingToWrite):
        run("language-model", write(tmp_path / "empty.txt", b""), out)
    build(corpus, out)
    assert "samples" not in manifest(out)
    with pytest.raises(DataError, match="not evaluation samples"):
        load_samples(out)


def test_command(tmp_path, out, command):
    file = put(tmp_path / "a.jsonl", [SINGLE])
    flags = ["-o", out, "--mask-token", 60000, "--sop-token", "<|endoftext|>", "--json"]
    said = command("eval-samples", "multiple-choice", file, *flags)
    assert json.loads(said)["is_single_token"] is True
    assert load_samples(out)[0]["token"].tolist() == [1, 2, 60000, 50256]
    assert cli("eval-samples", "choice", file, *flags).returncode == 2


@pytest.mark.any_ray
def test_ray_writes_the_same_bytes(on_ray, small_units, questions, tmp_path):
    for kind in KINDS:
        run(kind, questions, tmp_path / "inline")
        assert run(kind, questions, tmp_path / "ray", executor="ray").executor == "ray"
        assert snapshot(tmp_path / "ray") == snapshot(tmp_path / "inline")


@pytest.mark.parametrize("kind", KINDS)
def test_an_id_field_reaches_the_index(kind, tmp_path, out):
    record = SINGLE | {"targets": [5], "text": "some words"}
    file = put(tmp_path / "a.jsonl", [record | {"meta": {"id": id_}} for id_ in ("q1", 2, None)])
    run(kind, file, out)
    run(kind, file, out, id_field="meta.id")
    textprep.verify(out)
    (index,) = (out / "index").iterdir()
    assert pq.read_table(index)["id"].to_pylist() == ["q1", "2", None]
    with pytest.raises(textprep.TextprepError, match=r"line 1: no field 'name'.*--id-field"):
        run(kind, file, out, id_field="name")
