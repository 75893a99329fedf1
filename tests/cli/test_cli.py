import json
import os
import pty
import subprocess
import sys
from functools import partial

import pytest
from support import build, cli, manifest, shards, snapshot, texts, write

import textprep


def test_flags_job_file_and_python_give_the_same_dataset(corpus, tmp_path, run):
    job = f"""
        inputs = ["{corpus}"]
        output = "{tmp_path}/job"
        clean = ["squeeze", "wikitext"]
        pack = "best-fit"
        seq-len = 999
        eos = false
    """
    flags = ["--clean", "squeeze", "--clean", "wikitext", "--pack", "best-fit", "--seq-len", 64]
    flags += ["--no-eos"]
    assert run("build", corpus, "-o", tmp_path / "flags", *flags).returncode == 0
    assert run("build", write(tmp_path / "job.toml", job.encode()), "--seq-len", 64).returncode == 0
    settings = {"clean": ["squeeze", "wikitext"], "pack": "best-fit", "seq_len": 64, "eos": False}
    build(corpus, tmp_path / "python", **settings)
    assert (
        snapshot(tmp_path / "flags") == snapshot(tmp_path / "job") == snapshot(tmp_path / "python")
    )


def test_json_goes_to_stdout_and_plain_progress_to_stderr(corpus, out):
    result = cli("build", corpus, "-o", out, "--json")
    summary = json.loads(result.stdout)
    assert (summary["executor"], summary["units_tokenized"], summary["units_reused"]) == (
        "inline",
        1,
        0,
    )
    assert summary["ledger"]["documents"]["read"] == 200
    assert "MB/s" in result.stderr and "left" in result.stderr and "\x1b" not in result.stderr


def test_a_terminal_gets_a_bar_and_a_table(corpus, out):
    master, slave = pty.openpty()
    command = [sys.executable, "-m", "textprep", "build", corpus, "-o", out]
    process = subprocess.Popen(
        command, stdout=slave, stderr=slave, env=os.environ | {"TERM": "xterm"}
    )
    os.close(slave)
    screen = b""
    with pytest.raises(OSError):
        while chunk := os.read(master, 4096):
            screen += chunk
        raise OSError  # some systems end with an empty read
    assert process.wait() == 0
    assert "━" in screen.decode() and "200 read = 200 written" in screen.decode()


def test_verify_exits_1_and_names_the_file(corpus, out, run):
    build(corpus, out)
    assert run("verify", out).returncode == 0
    (out / shards(out)[0]["path"]).unlink()
    result = run("verify", out)
    assert result.returncode == 1 and shards(out)[0]["path"] in result.stderr


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["nowhere/*.jsonl"], 1, "No input matches nowhere/*.jsonl"),
        (["--text-field", "body"], 1, "0.jsonl, line 1: no field 'body'"),
        (["--pack", "bestfit"], 2, "Did you mean 'best-fit'?"),
        (["--clean", "wikitxt"], 2, "Did you mean 'wikitext'?"),
        (["--seq-len", "0"], 2, "--seq-len cannot be '0'"),
    ],
)
def test_an_expected_failure_is_one_message(flags, status, message, corpus, out, run):
    result = run("build", corpus, "-o", out, *flags)
    assert result.returncode == status and message in result.stderr.splitlines()[-1]
    assert not (out / "manifest.json").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tokenizer", "no/such-tokenizer"], "Cannot load the tokenizer"),
        (["--address", "127.0.0.1:1"], "Cannot join the Ray at 127.0.0.1:1"),
    ],
)
def test_no_library_adds_a_traceback_to_it(flags, message, corpus, out):
    result = cli("build", corpus, "-o", out, *flags, env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert result.returncode == 2
    assert message in result.stderr.splitlines()[-1] and "Traceback" not in result.stderr
    assert not (out / "manifest.json").exists()


def test_a_file_name_cannot_drive_the_terminal(tmp_path, out, run):
    write(tmp_path / "in/\x1b[2J[red].jsonl", b"{")
    assert "\\x1b[2J[red].jsonl" in run("build", tmp_path / "in", "-o", out).stderr


@pytest.mark.parametrize(
    ("building", "unwanted"),
    [(False, {"ray", "numpy", "pyarrow"}), (True, {"ray", "transformers", "numba", "torch"})],
)
def test_heavy_libraries_are_imported_only_when_needed(building, unwanted, corpus, out):
    arguments = ["build", corpus, "-o", out] if building else ["build", "--help"]
    result = cli(*arguments, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "typer" in imported and not imported & unwanted


@pytest.mark.parametrize("in_c_locale", [False, True])
def test_any_bytes_may_name_a_place_but_no_setting(in_c_locale, tmp_path, run):
    if in_c_locale:
        run = partial(cli, env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    folder = tmp_path / os.fsdecode(b"caf\xe9 \xe6\x97\xa5")
    corpus, out = write(folder / "日本.jsonl", texts(5)), folder / "out"
    for command in (
        ["train-bpe", corpus, "-o", folder / "bpe", "--vocab-size", 270],
        ["build", corpus, "-o", out, "--tokenizer", folder / "bpe", "--cache-dir", folder / "c"],
        ["inspect", out, "--files"],
        ["export", out, "-o", folder / "exported"],
        ["verify", out],
        ["gc", out],
    ):
        done = run(*command, "--json")
        assert done.returncode == 0 and json.loads(done.stdout), done.stderr
    assert manifest(out)["inputs"][0]["path"] == "日本.jsonl"
    done = run("build", corpus, "-o", out, "--separator", os.fsdecode(b"\xff"))
    assert done.returncode == 2 and "--separator cannot be" in done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ("build", "--classifier", "a.bin", "--classifier=b.bin"),
        ("build", "-o", "first", "--output", "second"),
        ("curate", "--limit", 1, "--limit", 1),
        ("verify", "--version", 1, "--version", 2),
    ],
)
def test_a_flag_that_takes_one_value_is_given_once(arguments, corpus, command):
    with pytest.raises(textprep.TextprepError, match=r"--\w+ takes one value, and is given 2"):
        command(*arguments, corpus)


def test_a_threshold_is_given_once(corpus, out):
    thresholds = ["gopher.min_words=5", "gopher.min-words = 50"]
    with pytest.raises(textprep.TextprepError, match=r"sets gopher\.min_words 2 times"):
        build(corpus, out, quality="gopher", thresholds=thresholds)
