"""A file that one task must read from front to back, and whose task is pre-empted."""

import gzip
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import snapshot, texts, write

import textprep
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.curation.where import step as where
from textprep.execution.progress import Progress
from textprep.pipeline import tokenizing
from textprep.pipeline.runner import run
from textprep.sources import documents
from textprep.sources.formats import json_records

RECORDS = [
    {"text": "" if number % 17 == 0 else text, "n": number}
    for number, text in enumerate([*texts(250), *texts(50)])
]
LINES = [json.dumps(record).encode() + b"\n" for record in RECORDS]
WITH_FAULTS = b"".join(
    line
    + (b"[broken\n\n" if number % 23 == 0 else b'{"text": "\\ud800", "n": 1}\n' * (number == 5))
    for number, line in enumerate(LINES)
)


def as_tar():
    with tarfile.open(fileobj=(data := io.BytesIO()), mode="w") as archive:
        for number in range(3):
            content = b"".join(LINES[100 * number : 100 * number + 100])
            (member := tarfile.TarInfo(f"{number}.jsonl")).size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return data.getvalue()


def as_parquet():
    pq.write_table(pa.Table.from_pylist(RECORDS), data := io.BytesIO())
    return data.getvalue()


PLAIN = "\n\n".join(record["text"] for record in RECORDS).encode()
CSV = "text\n" + "".join('"{}"\n'.format(own["text"].replace('"', '""')) for own in RECORDS)
CURATED = {"where": "n % 5 != 2", "near_dedup": True, "on_error": "skip", "id_field": "n"}
CASES = {
    "json lines": ("a.jsonl.gz", WITH_FAULTS, CURATED),
    "a json list": ("a.json.gz", json.dumps(RECORDS).encode(), {}),
    "lines": ("a.txt.gz", PLAIN, {"text_mode": "line"}),
    "paragraphs": ("a.txt.gz", PLAIN, {"text_mode": "paragraph"}),
    "csv": ("a.csv.gz", CSV.encode(), {}),
    "tar": ("a.tar.gz", as_tar(), {}),
    "parquet": ("a.parquet.gz", as_parquet(), {}),
}


class Preempted(Exception):
    pass


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    monkeypatch.setattr(tokenizing, "BLOCK_BYTES", 22_000)
    monkeypatch.setattr(documents, "BATCH_BYTES", 4_000)
    monkeypatch.setattr(where, "HELD_BYTES", 8_000)


@pytest.fixture
def preempting(monkeypatch):
    """Calling it makes every task die while it writes its second block."""

    def begin():
        honest, written = tokenizing.BlockWriter.write, []

        def write_or_die(writer, notes):
            written.append(sum(map(len, writer.tables)))
            if len(written) % 2 == 0 and written[-1]:
                written[-1] = 0
                raise Preempted
            return honest(writer, notes)

        monkeypatch.setattr(tokenizing.BlockWriter, "write", write_or_die)
        return written

    return begin


def until_done(job, *arguments, **settings):
    for deaths in range(100):
        try:
            return deaths, job(*arguments, executor="inline", **settings)
        except Preempted:
            continue
    pytest.fail("It never finished.")


@pytest.mark.parametrize(
    ("job", "case"), [*((textprep.build, case) for case in CASES), (textprep.curate, "json lines")]
)
def test_each_retry_keeps_the_finished_blocks(job, case, tmp_path, out, preempting):
    name, content, settings = CASES[case]
    file = write(tmp_path / name, gzip.compress(content))
    _, undisturbed = until_done(job, file, tmp_path / "undisturbed", **settings)
    preempting()
    deaths, summary = until_done(job, file, out, **settings)
    assert deaths >= 3 and summary.ledger == undisturbed.ledger
    assert snapshot(out) == snapshot(tmp_path / "undisturbed")
    cached = (
        sorted((own / ".textprep/segments").iterdir()) for own in (out, file.parent / "undisturbed")
    )
    assert [path.name for path in next(cached)] == [path.name for path in next(cached)]


def died_once(file, out, **settings):
    with pytest.raises(Preempted):
        textprep.build(file, out, executor="inline", **settings)


def test_a_retry_parses_no_line_of_a_finished_block(tmp_path, out, preempting, monkeypatch):
    file = write(tmp_path / "a.jsonl.gz", gzip.compress(b"".join(LINES)))
    written = preempting()
    died_once(file, out)
    parsed, honest = [], json_records.orjson.loads
    monkeypatch.setattr(
        json_records.orjson, "loads", lambda line: parsed.append(line) or honest(line)
    )
    died_once(file, out)
    assert (
        written[0] > 10 and min(LINES.index(line) for line in parsed if line in LINES) >= written[0]
    )


def test_damage_at_the_end_condemns_the_finished_blocks_too(
    tmp_path, out, preempting, small_units, monkeypatch
):
    monkeypatch.setattr("textprep.sources.compression.BUFFER_BYTES", 4096)
    write(tmp_path / "in/a.jsonl.gz", gzip.compress(b"".join(LINES) * 2)[:-4])
    write(tmp_path / "in/b.jsonl", texts(3))
    preempting()
    settings = {"on_error": "skip", "max_rejected": 1}
    deaths, summary = until_done(textprep.build, tmp_path / "in", out, **settings)
    assert deaths >= 3
    assert (summary.ledger.rejected_files, summary.ledger.documents.read) == (1, 3)


def test_blocks_with_rejections_do_not_serve_a_stricter_run(tmp_path, out, preempting):
    file = write(tmp_path / "a.jsonl.gz", gzip.compress(b"".join([LINES[1], b"[broken\n", *LINES])))
    preempting()
    died_once(file, out, on_error="skip")
    with pytest.raises(textprep.TextprepError, match="line 2: not valid JSON"):
        textprep.build(file, out, executor="inline")


def test_a_checkpoint_whose_blocks_are_gone_is_passed_over(tmp_path, out, preempting):
    file = write(tmp_path / "a.jsonl.gz", gzip.compress(b"".join(LINES)))
    written = preempting()
    died_once(file, out)
    for block in (out / ".textprep/segments").glob("*.ids"):
        block.unlink()
    _, summary = until_done(textprep.build, file, out)
    assert sum(written[2:]) == summary.ledger.documents.written


def test_the_bar_moves_while_the_file_is_read(tmp_path, out, monkeypatch):
    monkeypatch.setattr("textprep.sources.streams.BUFFER_BYTES", 4096)
    monkeypatch.setattr("textprep.sources.compression.BUFFER_BYTES", 4096)
    file = write(tmp_path / "a.jsonl.gz", gzip.compress(b"".join(LINES), 0))
    steps = {}

    class Noting(Progress):
        def start(self, title, total, unit="B"):
            self.advance = steps.setdefault(title, []).append

    run(load_job(BuildJob, file, {"output": out, "executor": "inline"}), Noting())
    assert sum(steps["Tokenizing"]) == file.stat().st_size
    assert len(steps["Tokenizing"]) > 5 and min(steps["Tokenizing"]) > 0
