"""Input that may be misread, where warnings appear, `--strict`, and what a dry run sees."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import build, jsonl, settle, snapshot, texts, write
from support.input_files import tar

import textprep
from textprep import TextprepError
from textprep.readers.formats import text

STORIES = b"One.\n<|endoftext|>\nTwo.\n"
UNQUOTED = b'id\ttext\tlang\n0\ta\ten\n1\t"b\ten\n\n2\tc\ten\n3\td"\ten\n'
# Each with what its refusal names, and with settings that say what is meant.
DOUBTFUL = {
    "stories.txt": (STORIES, "separator='<|endoftext|>'", {"separator": "<|endoftext|>"}),
    "stories": (b"a<|endoftext|>" * 3, "separator=", {"special_tokens": "parse"}),
    "lines.txt": (b"One.</s>\nTwo.</s>\n", "separator='</s>'", {"text_mode": "line"}),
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
    "api.xml": b"<doc><assembly>One</assembly></doc>\n",
    "quoted.csv": b'id,text\n1,"Reasons\n2,because"\n2,"Well, then"\n',
    "quoted.tsv": b'id\ttext\nx\t"if a:\nb\tc"\ny\t"two\nlines"\n',
    "code.tsv": b'id\ttext\n1\t"def f():\n\treturn ""a"""\n2\t"a ""b"""\n',
    "prose.csv": b'id,text\n1,"Dear Ann\nWell, then"\n2,"C:\\\\x, y"\n',
}


@pytest.mark.parametrize("name", DOUBTFUL)
@pytest.mark.parametrize("in_archive", [False, True])
def test_a_doubtful_file_is_refused_until_the_user_decides(
    name, in_archive, tmp_path, out, monkeypatch
):
    monkeypatch.setattr(text, "HUGE_DOCUMENT_BYTES", 5000)
    data, advice, settings = DOUBTFUL[name]
    file = (
        write(tmp_path / "a.tar", tar({name: data})) if in_archive else write(tmp_path / name, data)
    )
    with pytest.raises(TextprepError, match=f"{re.escape(name)}.*{re.escape(advice)}"):
        build(file, out)
    assert snapshot(out) == {}
    assert build(file, out, **settings).warnings == []


@pytest.mark.parametrize("name", HARMLESS)
def test_a_file_that_only_looks_so_is_not(name, tmp_path, out):
    assert build(write(tmp_path / name, HARMLESS[name]), out).warnings == []


def test_rows_swallowed_by_a_quote_are_refused(tmp_path, out):
    file = write(tmp_path / "a.tsv", UNQUOTED)
    with pytest.raises(TextprepError, match=r"a\.tsv, line 3: .*csv_quotes=False"):
        build(file, out)
    assert build(file, out, csv_quotes=False).ledger.documents.written == 4
    assert build(file, out, csv_quotes=True).ledger.documents.written == 2


def test_a_refusal_counts_the_files_and_comes_from_the_cache_too(tmp_path, out):
    for number in range(3):
        write(tmp_path / "in" / f"{number}.txt", STORIES)
    settle()
    build(tmp_path / "in", out, text_mode="file")
    for dry_run in (False, True):
        with pytest.raises(TextprepError, match=r"2 more file\(s\) are like it"):
            build(tmp_path / "in", out, dry_run=dry_run)
    with pytest.raises(TextprepError, match="would be one document"):
        textprep.train_bpe(tmp_path / "in", tmp_path / "bpe", vocab_size=263)


def folder_and_archive(files, tmp_path):
    for name, data in files.items():
        write(tmp_path / "in" / name, data)
    members = {f"a/b/{name}": files[name] for name in sorted(files)}
    return tmp_path / "in", write(tmp_path / "a.tar", tar(members))


def test_a_source_tree_may_hold_anything(tmp_path, out):
    files = {f"src/{name}.py": b"import os\n" * 20 for name in "abcdef"}
    files |= {
        "test/vocab.txt": STORIES,
        "test/part-00000": b"a\n",
        "src/z.jsonl": jsonl(["a"]),
    }
    for tree in folder_and_archive(files | {"NOTICE": b"Ours"}, tmp_path):
        summary = build(tree, out, allow_shrink=True)
        assert (summary.ledger.documents.written, summary.warnings) == (10, [])


def files_named(names):
    def content(name):
        is_records = name.endswith(("jsonl", "part-0"))
        return jsonl(texts(9)) if is_records else b"word " * (999 if "long" in name else 1)

    return {name: content(name) for name in names.split()}


@pytest.mark.parametrize(
    "names",
    [
        "urls.txt a.jsonl",
        "load.py data/part-0",
        "scripts/get.sh data/a.jsonl",
        "NOTES a.jsonl",
        "long.txt a.jsonl",
    ],
)
def test_a_stray_text_file_beside_records_is_refused(names, tmp_path, out):
    folder, archive = folder_and_archive(files_named(names), tmp_path)
    for typed in (folder, archive):
        with pytest.raises(TextprepError, match=f"{names.split()[0]}.*text_mode='file'"):
            build(typed, out, dry_run=True)
        assert build(typed, out, text_mode="file").ledger.documents.written == 10
    assert build([folder / name for name in names.split()], out).ledger.documents.written == 10


@pytest.mark.parametrize(
    ("names", "documents"),
    [
        ("web/a.jsonl books/long.txt", 10),
        ("web/a.jsonl books/short.txt", 10),
        ("a.jsonl long-1.txt long-2.txt long-3.txt", 12),
        ("load.py urls.txt", 2),
        ("LICENSE-MIT README_zh.md x/README.md x/y/a.jsonl x/y/changelog.md", 9),
        ("readme-1.md readme-2.md", 2),
    ],
)
def test_text_files_that_are_documents_or_descriptions(names, documents, tmp_path, out):
    for typed in folder_and_archive(files_named(names), tmp_path):
        summary = build(typed, out)
        assert (summary.ledger.documents.written, summary.warnings) == (documents, [])


def test_an_append_judges_only_its_new_text_files(corpus, out):
    write(corpus / "notes.txt", b"A note")
    build(corpus, out, text_mode="file")
    write(corpus / "new.jsonl", texts(2, seed=9))
    assert build(corpus, out, append=True).appended.documents.written == 2
    write(corpus / "log.txt", b"Done")
    with pytest.raises(TextprepError, match=r"log\.txt"):
        build(corpus, out, append=True)


def test_warnings_come_last(tmp_path, out):
    files = [write(tmp_path / name, ["a"]) for name in ("train.jsonl", "test.jsonl")]
    command = [sys.executable, "-m", "textprep", "build", *files]
    both = subprocess.check_output([*command, "-o", out], stderr=subprocess.STDOUT, text=True)
    assert "Documents" in both and both.splitlines()[-1].startswith("warning: ")


@pytest.mark.parametrize("cause", ["listing", "reading", "rejection", "result", "stray"])
def test_strict_leaves_the_dataset_as_it_was(cause, corpus, out):
    build(corpus, out, strict=True)
    write(corpus / "new.jsonl", texts(9, seed=9))
    settings = {"on_error": "skip"} | ({"validation": 1e-9} if cause == "result" else {})
    changes = {
        "listing": (corpus / "test.jsonl", ["held out"]),
        "reading": (corpus / "a.tar", tar({"0.txt": b"a", "0.html": b"<p>\na\n</p>"})),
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


@pytest.mark.parametrize("job", [textprep.build, textprep.curate])
@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(b"{")])
def test_strict_leaves_the_shards_of_a_damaged_manifest(job, damage, corpus, out):
    job(corpus, out)
    damage(out / "manifest.json")
    before = snapshot(out)
    with pytest.raises(TextprepError, match=r"(?s)allows no warning.*damaged or lost"):
        job(corpus, out, strict=True)
    assert snapshot(out) == before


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
