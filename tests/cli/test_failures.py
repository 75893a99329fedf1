"""What a scheduler learns of a failure."""

import errno
import json

import pytest
from support import build, cli, shards, write

from textprep import TextprepError
from textprep.engine.tasks import Reply
from textprep.errors import Failure, nearest_class
from textprep.storage.failures import report_errors
from textprep.storage.locks import lock_for


def last_record(out):
    return json.loads(max(out.glob(".textprep/runs/*")).read_text())


@pytest.fixture
def failing(run):
    def failing(*arguments, run=run):
        result = run(*arguments, "--json")
        printed = json.loads(result.stdout)
        return result.returncode, printed["error"]["kind"], printed["error"]["retryable"], printed

    return failing


def test_a_failure_prints_one_object_and_leaves_a_record(corpus, out, failing):
    build(corpus, out)
    with lock_for(str(out), f"{out}/.textprep/lock"):
        *facts, printed = failing("build", corpus, "-o", out, run=cli)
    assert facts == [1, "busy", True] and last_record(out)["error"] == printed["error"]

    *facts, printed = failing("build", corpus / "not-mounted", "-o", out)
    assert facts == [1, "data", False] and last_record(out)["error"] == printed["error"]
    assert printed["error"]["message"].startswith("No input matches")

    *facts, printed = failing("build", corpus, "-o", out, "--limit", 3, "--max-shrink", "10%")
    assert facts == [1, "shrink", False] and last_record(out)["error"] == printed["error"]
    assert len(list(out.glob(".textprep/runs/*"))) == 4


def test_so_do_a_wrong_command_line_and_the_other_commands(corpus, out, failing, run):
    assert failing("build", corpus, "-o", out, "--no-such-flag")[:3] == (2, "usage", False)
    assert failing("build", corpus, "-o", out, "--seq-len", 0)[:3] == (2, "usage", False)
    assert not out.exists()
    build(corpus, out)
    (out / shards(out)[0]["path"]).unlink()
    *facts, printed = failing("verify", out)
    assert facts == [1, "data", False] and not printed["ok"] and len(printed["problems"]) == 1
    assert run("verify", out).stdout == ""


@pytest.mark.parametrize(
    ("error", "kind", "retryable"),
    [(KeyboardInterrupt(), "interrupted", True), (KeyError("caf\udce9"), "internal", False)],
)
def test_any_end_of_a_run_is_recorded(error, kind, retryable, corpus, out, monkeypatch):
    def ending(*_):
        raise error

    monkeypatch.setattr("textprep.passes.run.CorpusRun.run_steps", ending)
    with pytest.raises(type(error)):
        build(corpus, out)
    recorded = last_record(out)["error"]
    assert (recorded["kind"], recorded["retryable"]) == (kind, retryable)


def test_no_record_goes_to_a_folder_that_is_not_ours_or_after_a_dry_run(corpus, out):
    with pytest.raises(TextprepError):
        build(corpus, write(out / "theirs/notes.txt", b"mine").parent)
    assert [path.name for path in (out / "theirs").iterdir()] == ["notes.txt"]
    build(corpus, out / "ours")
    with pytest.raises(TextprepError):
        build(corpus / "gone", out / "ours", dry_run=True)
    assert "summary" in last_record(out / "ours")


@pytest.mark.parametrize(
    ("path", "cause", "retryable"),
    [
        ("s3://bucket/a", TimeoutError(), True),
        ("s3://bucket/a", PermissionError(), False),
        ("s3://bucket/a", FileNotFoundError(), False),
        ("/disk/a", OSError(errno.ESTALE, "Stale file handle"), True),
        ("/disk/a", OSError(errno.ENOSPC, "No space left on device"), False),
    ],
)
def test_a_storage_failure_is_retryable_if_it_passes_also_from_a_worker(path, cause, retryable):
    with pytest.raises(TextprepError) as here, report_errors("read", path):
        raise cause
    with pytest.raises(TextprepError) as from_worker:
        Reply([], [], (nearest_class(here.value).__name__, str(here.value))).raise_error()
    assert Failure.of(here.value) == Failure.of(from_worker.value)
    assert (here.value.kind, here.value.retryable) == ("storage", retryable)
