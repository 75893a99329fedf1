"""A file that one task must read from front to back."""

import gzip

from support import jsonl, texts, write

from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.engine.progress import Progress
from textprep.jobs.run import run_job
from textprep.readers import documents


def test_the_bar_moves_while_the_file_is_read(tmp_path, out, monkeypatch):
    monkeypatch.setattr("textprep.readers.streams.BUFFER_BYTES", 4096)
    monkeypatch.setattr("textprep.readers.compression.BUFFER_BYTES", 4096)
    monkeypatch.setattr(documents, "BATCH_BYTES", 4000)
    file = write(tmp_path / "a.jsonl.gz", gzip.compress(jsonl(texts(300)), 0))
    steps = {}

    class Noting(Progress):
        def start(self, title, total, unit="B"):
            self.advance = steps.setdefault(title, []).append

    run_job(load_job(BuildJob, file, {"output": out, "executor": "inline"}), Noting())
    assert sum(steps["Tokenizing"]) == file.stat().st_size
    assert len(steps["Tokenizing"]) > 5 and min(steps["Tokenizing"]) > 0
