"""`--code`: which files of a folder are read, and the repository and path of each."""

import gzip
import json
import random
import string

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, documents, pieces, reference, shards, write

import textprep


def tree(folder, *paths, **texts):
    for path in paths:
        write(folder / path, f"the file {path}\n".encode())
    return folder


def read(inputs, folder, **settings):
    summary = textprep.curate(inputs, folder, code=True, executor="inline", **settings)
    tables = (pq.read_table(folder / shard["path"]) for shard in shards(folder))
    return summary, [record for table in tables for record in table.to_pylist()]


def names(inputs, folder, **settings):
    return {(r["repo"], r["path"]) for r in read(inputs, folder, **settings)[1]}


def test_every_text_file_is_a_document_and_the_rest_is_counted(tmp_path, out, dropped):
    texts = {
        "README.md": b"# Mill\n",
        "package.json": b'{"name": "mill"}',
        "data/train.jsonl": b'{"text": "a"}\n{"text": "b"}\n',
        "test/page.html": b"<!doctype html><p>a</p>",
        "lang=en/eos.txt": b"a<|endoftext|>\nb",
        ".github/ci.yml": b"on: push\n",
        "manifest.json": b"{}",
        "download.part": b"%PDF-1 is how one starts",
        "Makefile": b"all:\n",
    }
    saved = {
        "windows.c": b"\xef\xbb\xbf// caf\xc3\xa9\r\n",
        "wide.c": "// café\r\n".encode("utf-16"),
        "latin.c": "// café\n".encode("latin-1"),
        "logo.png": b"\x89PNG\r\n\x1a\n\0\0",
        "data.json.gz": gzip.compress(b'{"text": "a"}'),
        "weights.bin": b"version https://git-lfs.github.com/spec/v1\n",
        "__init__.py": b"",
        ".git/config": b"[core]",
    }
    repo = tmp_path / "repos/mill"
    for path, data in (texts | saved).items():
        write(repo / path, data)
    (repo / "keys").symlink_to(write(tmp_path / "private/id", b"private").parent)
    (repo / "key").symlink_to(tmp_path / "private/id")
    (repo / "gone").symlink_to("nowhere")

    summary, records = read(repo.parent, out)
    expected = {path: text.decode() for path, text in texts.items()}
    expected |= dict.fromkeys(["windows.c", "wide.c"], "// café\n")
    assert {record["path"]: record["text"] for record in records} == expected
    assert {tuple(record) for record in records} == {("text", "repo", "path", "language")}
    languages = {record["path"]: record["language"] for record in records}
    assert (
        languages.items() >= {"wide.c": "C", "Makefile": "Makefile", "download.part": None}.items()
    )
    reasons = {"empty": 1, "not_text.binary": 3, "not_text.other_encoding": 1}
    assert summary.ledger.documents.dropped == reasons and len(dropped(out)) == 5
    assert sorted(summary.passed_over.values()) == [*["a link"] * 3, "a repository's history"]
    assert ("mill", "latin.c") in names(repo.parent, out, encoding="latin-1")


@pytest.mark.parametrize(
    ("paths", "typed", "expected"),
    [
        (["a/x.py", "b/lib/y.py", "README.md"], "", {"a x.py", "b lib/y.py", "in README.md"}),
        (["me/a/.git/HEAD", "me/a/x.py", "clone.sh"], "", {"me/a x.py", "in clone.sh"}),
        (["Makefile", "lib/x.c"], "", {"in Makefile", "in lib/x.c"}),
        (["src/x.c", "doc/a.md"], "", {"in src/x.c", "in doc/a.md"}),
        ([".git/HEAD", "a/x.py", "b/.git", "b/y.py"], "", {"in a/x.py", "b y.py"}),
        ([".git/HEAD", "vendor/z/.git", "vendor/z/y.c"], "", {"in vendor/z/y.c"}),
        ([".git/HEAD", "x.py", "vendor/y.c"], "{x.py,vendor/y.c}", {"in x.py", "in vendor/y.c"}),
        (["LICENSE", "a/x.py", "b/.git", "b/y.py"], "", {"in LICENSE", "in a/x.py", "b y.py"}),
        ([".git/HEAD", "README.md", "package.json"], "", {"in README.md", "in package.json"}),
        (["a/x.py", "a/x.c", "b/lib/y.py"], "**/*.py", {"a x.py", "b lib/y.py"}),
        (["a/x.py", "a/lib/y.py", "b/z.py"], "{a,b}", {"a x.py", "a lib/y.py", "b z.py"}),
    ],
)
def test_the_repository_of_a_file(paths, typed, expected, tmp_path, out):
    found = names(f"{tree(tmp_path / 'in', *paths)}/{typed}", out)
    assert {" ".join(pair) for pair in found} == expected


def test_a_folder_of_links_to_checkouts_and_an_output_inside_it(tmp_path):
    (tmp_path / "repos").mkdir()
    (tmp_path / "repos/a").symlink_to(tree(tmp_path / "elsewhere", "x.py"))
    for _ in range(2):
        assert names(tmp_path / "repos", tmp_path / "repos/out") == {("a", "x.py")}


@pytest.mark.parametrize(
    "record",
    [
        {"content": "x = 1", "max_stars_repo_name": "a/b", "max_stars_repo_path": "x.py"},
        {"content": "x = 1", "repo_name": "a/b", "path": "x.py", "lang": "Python"},
        {"text": "x = 1", "repo": "a/b", "path": "x.py"},
    ],
)
def test_records_get_the_same_fields(record, tmp_path, out):
    folder = tree(tmp_path / "stack", "README.md", ".git/HEAD")
    (folder / "data").mkdir()
    pq.write_table(pa.Table.from_pylist([record]), folder / "data/0.parquet")
    write(folder / "data/1.jsonl", json.dumps(record).encode())
    usual = {"text": "x = 1", "repo": "a/b", "path": "x.py", "language": "Python"}
    assert [found.items() >= usual.items() for found in read(folder, out)[1]] == [True, True]
    build(folder, tmp_path / "built", code=True, eos=False, where="language = 'Python'")
    assert documents(tmp_path / "built") == [reference()("x = 1")] * 2
    assert len(names(folder, out, input_format="code")) == 2  # the README and the JSON Lines


def test_the_preset_needs_no_other_flag_and_refreshes(tmp_path, monkeypatch, command, small_units):
    monkeypatch.chdir(tree(tmp_path, "repos/a/x.py", "repos/a/node_modules/y.js", "repos/b/a.json"))
    shown = command("build", "--preset", "code", "repos/", "--executor", "inline")
    assert "3 read = 2 written + 1 code" in shown and "1 max_vendored" in shown
    (tmp_path / "repos/b").rename(tmp_path / "repos/vendor")  # which is no part of a path
    assert build("repos", "out/code", preset="code").ledger.documents.written == 2
    assert "the file repos/a/node_modules/y.js" in command("inspect", "out/code", "--dropped")
    token = "ghp_" + "".join(random.Random(0).sample(string.ascii_letters, 36))
    write(tmp_path / "repos/a/x.py", f"key = '{token}'".encode())
    build("repos", "masked", preset="code", clean="pii", eos=False)
    assert reference()("key = 'ghp_REDACTED'") in documents(tmp_path / "masked")


def test_records_beside_source_files_are_never_lost_in_silence(tmp_path, out):
    repos, table = tree(tmp_path / "repos", "a/.git/HEAD", "a/x.py"), tmp_path / "stack.parquet"
    pq.write_table(pa.Table.from_pylist([{"content": "x = 1"}]), table)
    with pytest.raises(textprep.TextprepError, match=r"parquet looks like records.*input_format"):
        build([table, repos], out, code=True)
    table.rename(repos / "a/stack.parquet")
    assert "parquet counts as a binary file" in build(repos, out, code=True).warnings[0]


def test_a_checkout_keeps_its_split_whatever_else_is_input(tmp_path, out):
    for name in ("x.py", "y.py"):
        tree(tmp_path / "in/a", *(f"r{n}/{name}" for n in range(20)))
        inputs = [tmp_path / "in/a", *[tree(tmp_path / "in/b", "z.py")] * (name == "y.py")]
        build(inputs, out, code=True, validation=0.3, append=True)
    train, validation = (
        {piece["file"].split("/")[-2] for piece in pieces(out, split)}
        for split in ("train", "validation")
    )
    assert train and validation and train.isdisjoint(validation)
