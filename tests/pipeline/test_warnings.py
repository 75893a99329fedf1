"""Input that may be misread, where its warnings appear, `--strict`, and what a dry run sees."""

import json
import subprocess
import sys

import pytest
from support import build, settle, snapshot, texts, write

import textprep
from textprep import TextprepError
from textprep.sources.formats import text

STORIES = b"One.\n<|endoftext|>\nTwo.\n"
UNQUOTED = b'id\ttext\tlang\n0\ta\ten\n1\t"b\ten\n\n2\tc\ten\n3\td"\ten\n'
# Each with what its warning names, and with settings that end the warning.
DOUBTFUL = {
    "stories.txt": (STORIES, "separator='<|endoftext|>'", {"separator": "<|endoftext|>"}),
    "stories": (b"a<|endoftext|>" * 3, "separator=", {"special_tokens": "parse"}),
    "wiki_00": (b'<doc id="1">\na\n</doc>\n' * 2, "separator='</doc>'", {"text_mode": "file"}),
    "pages.xml": (b'<mediawiki xml:lang="en">\n<page>', "WikiExtractor", {"text_mode": "file"}),
    "Posts.xml": (b'<?xml version="1.0"?>\n<posts>\n <row Id="1"/>', "XML", {"text_mode": "line"}),
    "wet.paths": (b"crawl-data/CC-MAIN-2024-10/a.wet.gz\n", "WET files", {"text_mode": "file"}),
    "part-00000-a-c000.txt": (b"a\nb\n", "text_mode='line'", {"text_mode": "line"}),
    "huge.txt": (b"word\n\n" * 1000, "text_mode='paragraph'", {"text_mode": "paragraph"}),
    "rows.tsv": (b'id\ttext\nx\t"a\ny\tb"\n', "csv_quotes=False", {"csv_quotes": False}),
    "rows.csv": (b'id,text\n1,"a\n2,b"\n', "line 2", {"csv_quotes": True}),
    "bare.tsv": (b'id\ttext\n1\t"Go"\n2\tA 5" nail\n', "line 3", {"csv_quotes": False}),
    "part-00000-a.csv": (b'text\n"a\\\\b, c"\n', "csv_escapes='quoted'", {"csv_escapes": "quoted"}),
}
HARMLESS = {
    "model.py": b'END = "<|endoftext|>"\n' * 5,
    "one.txt": b"One story.\n<|endoftext|>\n",
    "mention.txt": b"GPT-2 ends a text with <|endoftext|> and no more.\n",
    "pom.xml": b'<?xml version="1.0"?>\n<project><document/></project>',
    "code.tsv": b'id\ttext\n1\t"def f():\n\treturn ""a"""\n2\t"a ""b"""\n',
    "prose.csv": b'id,text\n1,"Dear Ann\nWell, then"\n2,"C:\\\\x, y"\n',
}


@pytest.mark.parametrize("name", DOUBTFUL)
def test_a_doubtful_file_is_warned_of_until_the_user_decides(name, tmp_path, out, monkeypatch):
    monkeypatch.setattr(text, "HUGE_DOCUMENT_BYTES", 5000)
    data, advice, settings = DOUBTFUL[name]
    file = write(tmp_path / name, data)
    [warning] = build(file, out).warnings
    assert name in warning and advice in warning
    assert build(file, tmp_path / "decided", strict=True, **settings).warnings == []


@pytest.mark.parametrize("name", HARMLESS)
def test_a_file_that_only_looks_so_is_not(name, tmp_path, out):
    assert build(write(tmp_path / name, HARMLESS[name]), out).warnings == []


def test_rows_swallowed_by_a_quote_are_refused(tmp_path, out):
    file = write(tmp_path / "a.tsv", UNQUOTED)
    with pytest.raises(TextprepError, match=r"a\.tsv, line 3: .*csv_quotes=False"):
        build(file, out)
    assert build(file, out, csv_quotes=False).ledger.documents.written == 4
    assert build(file, out, csv_quotes=True).ledger.documents.written == 2


def test_a_warning_is_one_line_for_all_files_and_survives_a_refresh(tmp_path, out):
    for number in range(3):
        write(tmp_path / "in" / f"{number}.txt", STORIES)
    settle()
    first, second = (build(tmp_path / "in", out) for _ in range(2))
    assert second.units_tokenized == 0 and first.warnings == second.warnings
    assert first.warnings[0].endswith("2 more file(s) are like it.")
    assert build(tmp_path / "in", out, dry_run=True).warnings == first.warnings
    trained = textprep.train_bpe(tmp_path / "in", tmp_path / "bpe", vocab_size=263)
    assert first.warnings[0] in trained.warnings


@pytest.mark.parametrize(
    ("names", "strays"),
    [
        ("a.jsonl load.py urls.txt", "load.py urls.txt"),
        ("data/part-0 load.py", "load.py"),
        ("data/a.jsonl scripts/get.sh", "scripts/get.sh"),
        ("web/a.jsonl books/long.txt", ""),
        ("load.py urls.txt", ""),
    ],
)
def test_stray_text_files_beside_records(names, strays, tmp_path, out):
    for name in names.split():
        is_records = name.endswith(("jsonl", "part-0"))
        write(
            tmp_path / "in" / name,
            texts(9) if is_records else b"word " * (name.count("long") * 999 + 1),
        )
    warnings = build(tmp_path / "in", out).warnings
    listed = ", ".join(f"{tmp_path}/in/{name}" for name in strays.split())
    assert f"documents: {listed}. " in warnings[0] if strays else warnings == []
    assert build([tmp_path / "in" / name for name in names.split()], out).warnings == []


def test_warnings_come_last(tmp_path, out):
    command = [sys.executable, "-m", "textprep", "build", write(tmp_path / "a.txt", STORIES)]
    both = subprocess.check_output([*command, "-o", out], stderr=subprocess.STDOUT, text=True)
    assert "Documents" in both and both.splitlines()[-1].startswith("warning: ")


@pytest.mark.parametrize("cause", ["listing", "reading", "rejection", "result", "stray"])
def test_strict_leaves_the_dataset_as_it_was(cause, corpus, out):
    build(corpus, out, strict=True)
    write(corpus / "new.jsonl", texts(9, seed=9))
    settings = {"on_error": "skip"} | ({"validation": 1e-9} if cause == "result" else {})
    changes = {
        "listing": (corpus / "test.jsonl", ["held out"]),
        "reading": (corpus / "notes.txt", b"a note"),
        "rejection": (corpus / "bad.jsonl", b"{"),
        "stray": (out / "mine.txt", b"a note"),
    }
    if cause in changes:
        write(*changes[cause])
    before = snapshot(out)
    with pytest.raises(TextprepError, match="strict=True allows no warning") as refusal:
        build(corpus, out, strict=True, **settings)
    assert snapshot(out) == before
    [warning] = build(corpus, out, **settings).warnings
    assert str(refusal.value).endswith(warning)


def test_strict_leaves_no_shard_of_a_first_build_and_no_tokenizer(corpus, out, tmp_path):
    with pytest.raises(TextprepError, match="split is empty"):
        build(corpus, out, strict=True, validation=1e-9)
    with pytest.raises(TextprepError, match="allows no warning"):
        textprep.train_bpe(corpus, tmp_path / "bpe", vocab_size=30_000, strict=True)
    assert snapshot(out) == snapshot(tmp_path / "bpe") == {}


def test_a_dry_run_tries_the_first_records(corpus, out):
    with pytest.raises(TextprepError, match=r"0\.jsonl, line 1: no field 'body'"):
        build(corpus, out, dry_run=True, text_field="body")
    with pytest.raises(TextprepError, match="no field 'url'"):
        build(corpus, out, dry_run=True, id_field="url")
    with pytest.raises(TextprepError, match="no field 'body'"):
        textprep.train_bpe(corpus, out, dry_run=True, text_field="body")
    [warning] = build(corpus, out, dry_run=True, text_field="body", on_error="skip").warnings
    assert "no field 'body'" in warning
    write(corpus / "z.csv", b"body\na\n")
    with pytest.raises(TextprepError, match=r"z\.csv: no column 'text'"):
        build(corpus, out, dry_run=True)
    assert build(corpus, out, dry_run=True, limit=3).warnings == []
    assert not out.exists()


def test_a_dry_run_of_samples_tries_their_own_fields(tmp_path, out):
    def dry_run(record):
        file = write(tmp_path / "a.jsonl", json.dumps(record).encode())
        settings = {"mask_token": 1, "gmask_token": 2, "sop_token": 3}
        return textprep.eval_samples("generation", file, out, dry_run=True, **settings)

    assert dry_run({"inputs": [5, 1], "targets": [6]}).warnings == []
    with pytest.raises(TextprepError, match="field 'inputs' is missing"):
        dry_run({"text": "a"})
