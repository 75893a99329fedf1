import json

import pytest
from support import ROOT, build, manifest, rows, shards, write

import textprep


def test_the_summary_and_the_files_of_a_mix(corpus, out, inspect):
    sources = [{"name": f"s{n}", "inputs": corpus / f"{n}.jsonl", "epochs": n} for n in (1, 2)]
    build(None, out, sources=sources, validation=0.3, seq_len=16, shard_size="2kB")
    text, summary = inspect(out), json.loads(inspect(out, "--json"))
    assert all(part in text for part in ("rows of 16", "Split validation", "Source s2", "2 epochs"))
    assert summary["ledger"] == manifest(out)["ledger"]
    assert summary["splits"]["train"]["rows"] == len(rows(out))
    paths = [str(out / shard["path"]) for shard in shards(out, "validation")]
    assert inspect(out, "--files", "--split", "validation").splitlines() == paths


def test_a_row_is_traced_to_its_text_and_cannot_drive_the_terminal(tmp_path, out, inspect):
    records = [{"text": "red \x1b[31m\r\x9b\nalert", "id": "a\x07\nb"}, {"text": "calm", "id": "c"}]
    source = write(tmp_path / "in.jsonl", "\n".join(map(json.dumps, records)).encode())
    build(source, out, seq_len=64, id_field="id")
    text, traced = inspect(out, "--row", 0), json.loads(inspect(out, "--row", 0, "--json"))
    assert text.replace("\n", "").isprintable()
    assert "in.jsonl, record 1, id a\\x07\\nb\n  | red \\x1b[31m\\r\\x9b\n  | alert" in text
    assert traced["ids"] == rows(out)[0].tolist()
    assert traced["padding"] == 64 - traced["pieces"][-1]["end"] > 0
    assert [(piece["text"], piece["id"]) for piece in traced["pieces"]] == [
        (record["text"] + "<|endoftext|>", record["id"]) for record in records
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--row", 9999], "no --row 9999"),
        (["--files", "--split", "test"], "no split 'test'"),
        (["--row", 0, "--files"], "cannot be combined"),
    ],
)
def test_a_wrong_flag_is_one_clear_error(flags, message, run):
    result = run("inspect", ROOT / "tests/compat/v1/npy", *flags)
    assert (result.returncode, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


def test_evaluation_samples_have_a_summary_but_no_rows_of_tokens(tmp_path, out, run, inspect):
    source = write(tmp_path / "quiz.jsonl", b'{"inputs": [5, 1], "targets": [[7]]}\n')
    flags = ["--tokenizer", "gpt2", "--mask-token", 1, "--sop-token", 2, "--executor", "inline"]
    result = run("eval-samples", "generation", source, "-o", out, *flags)
    assert result.returncode == 0, result.stderr
    assert "generation samples" in inspect(out)
    assert inspect(out, "--files").strip().endswith(".parquet")
    with pytest.raises(textprep.TextprepError, match="load_samples"):
        textprep.open_dataset(out)


@pytest.mark.parametrize("kind", ["bpe", "words"])
def test_a_trained_tokenizer_has_a_summary_and_files(kind, inspect):
    out = ROOT / "tests/compat/v1" / kind
    assert f"{manifest(out)['vocab_size']:,} ids, from train-{kind}" in inspect(out)
    assert json.loads(inspect(out, "--json"))["ledger"] == manifest(out)["ledger"]
    paths = [str(out / file["path"]) for file in manifest(out)["files"]]
    assert inspect(out, "--files").splitlines() == paths


def test_what_needs_a_dataset_says_that_it_has_a_tokenizer(corpus, tmp_path, out, run):
    textprep.train_words(corpus, out, executor="inline")
    assert "has no rows" in run("inspect", out, "--row", 0).stderr
    for command in ("report", "export"):
        assert "describes a tokenizer" in run(command, out, "-o", tmp_path / "result").stderr
    with pytest.raises(textprep.TextprepError, match="describes a tokenizer"):
        textprep.open_dataset(out)
    assert run("gc", out).returncode == 0
    textprep.verify(out)
