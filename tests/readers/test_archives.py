"""Tar archives and WET files. Their ordinary and damaged forms are in `support.input_files`."""

import gzip
import json
import lzma
import subprocess
import tarfile

import pytest
import zstandard
from support import build, documents, manifest, pieces, reference, texts, write
from support.input_files import DOCS, LINES, TEXT_MEMBERS, read, tar, wet

import textprep
from textprep import TextprepError

PICTURE = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def ids(out):
    return [piece["id"] for piece in pieces(out) if piece["first"]]


def test_openwebtexts_archives_within_archives(tmp_path, out):
    pages = texts(4)
    inner = [{f"{n}-page.txt": pages[n].encode() for n in pair} for pair in ([0, 1], [2, 3])]
    packed = [lzma.compress(tar(members)) for members in inner]
    subset = {f"openwebtext/s-{n}_data.xz": data for n, data in enumerate(packed)}
    build(write(tmp_path / "urlsf_subset00.tar", tar(subset)), out, eos=False)
    assert documents(out) == list(map(reference(), pages))
    assert ids(out) == [f"openwebtext/s-{n // 2}_data.xz/{n}-page.txt" for n in range(4)]
    assert [piece["record"] for piece in pieces(out) if piece["first"]] == [1, 2, 3, 4]
    textprep.verify(out)


def test_an_archive_from_tar_itself_reads_as_its_folder(tmp_path, out):
    folder = tmp_path / "corpus"
    for number, text in enumerate(texts(3)):
        write(folder / ("long é " * 30) / f"{number}.txt", text.replace("\n", "\r\n").encode())
    for name in ("README.md", "._0.txt", ".git/HEAD", "__MACOSX/a.txt", "a.sha256"):
        write(folder / name, b"no document")
    (folder / "zz.txt").symlink_to(next(folder.glob("long*/0.txt")))
    subprocess.run(["tar", "czf", "a.tgz", "corpus"], cwd=tmp_path, check=True)
    assert sorted(read(tmp_path / "a.tgz")) == sorted(read(folder)) == texts(3)
    passed_over = build(tmp_path / "a.tgz", out).passed_over
    assert passed_over[f"{tmp_path}/a.tgz/corpus/README.md"] == "describes the dataset"


@pytest.mark.parametrize(
    ("settings", "expected", "expected_ids"),
    [
        ({}, ["one", "two"], ["s/1.txt", "s/2.txt"]),
        ({"text_field": "txt", "id_field": "__key__"}, ["one", "two"], ["s/1", "s/2"]),
        ({"id_field": "json.url"}, ["one", "two"], ["u1", "u2"]),
        ({"id_field": "url"}, ["one", "two"], ["u1", "u2"]),
        ({"text_field": "json.caption", "id_field": "cls"}, ["c1", "c2"], ["1", "2"]),
        ({"text_field": "caption"}, ["c1", "c2"], ["s/1.json", "s/2.json"]),
    ],
)
def test_a_webdataset_sample_is_one_document(settings, expected, expected_ids, tmp_path, out):
    members = {}
    for number, text in enumerate(["one", "two"], 1):
        described = json.dumps({"url": f"u{number}", "caption": f"c{number}"}).encode()
        parts = {"cls": b"%d" % number, "json": described, "png": PICTURE, "txt": text.encode()}
        members |= {f"s/{number}.{part}": content for part, content in parts.items()}
    summary = build(write(tmp_path / "a.tar", tar(members)), out, eos=False, **settings)
    assert documents(out) == list(map(reference(), expected))
    assert (ids(out), summary.warnings) == (expected_ids, [])
    assert "a part of a sample" in summary.passed_over.values()


def test_members_that_only_share_a_stem_are_all_read(tmp_path):
    members = {"a.c": b"1", "a.h": b"2", "b.en.txt": b"3", "b.de.txt": b"4"}
    assert read(write(tmp_path / "a.tar", tar(members))) == ["1", "2", "3", "4"]
    volumes = {"a.txt": b"1", "a.2.txt": b"2", "a.md": b"3", "a.json": b'[{"text": "4"}]'}
    assert read(write(tmp_path / "c.tar", tar(volumes))) == ["1", "2", "3", "4"]
    pair = {"0.cls": b"7", "0.de.txt": b"1", "0.en.txt": b"2", "paper.cls": b"3\n3"}
    assert read(write(tmp_path / "d.tar", tar(pair))) == ["1", "2", "3\n3"]
    twice = tar({"a.txt": b"1", "a.TXT": b"2"})
    assert read(write(tmp_path / "b.tar", twice)) == ["1", "2"]


def test_a_part_that_may_be_a_document(tmp_path, out):
    file = write(tmp_path / "a.tar", tar({"0.html": b"<p>\ntext\n</p>", "0.txt": b"text"}))
    assert "'0.html' was passed over" in build(file, out).warnings[0]
    assert build(file, out, text_field="txt", strict=True).ledger.documents.written == 1
    assert build(file, out, input_format="text", strict=True).ledger.documents.written == 2
    file = write(tmp_path / "b.tar", tar({"a.py": b"import a\nimport b", "a.txt": b"text"}))
    assert read(file) == ["text", "import a\nimport b"]


@pytest.mark.parametrize(
    ("names", "text_field"),
    [
        ("0.txt 0.cls 1.cls 1.url", "text"),
        ("0.txt 1.txt 0.cls 1.cls", "text"),
        ("0.txt 0.cls 1.cls", "txt"),
        ("0.txt 0.cls", "caption"),
    ],
)
def test_no_label_becomes_a_document(names, text_field, tmp_path):
    file = write(tmp_path / "a.tar", tar(dict.fromkeys(names.split(), b"7")))
    with pytest.raises(TextprepError, match=f"the sample has no part or field '{text_field}'"):
        read(file, text_field=text_field)


@pytest.mark.parametrize("option", ["--format=v7", "--label=backup"])
def test_archives_that_start_without_the_usual_mark(option, tmp_path):
    write(tmp_path / "a.txt", b"text")
    subprocess.run(["tar", "cf", "a.tar", option, "a.txt"], cwd=tmp_path, check=True)
    assert read(tmp_path / "a.tar") == ["text"]


def test_reading_settings_apply_to_the_members(tmp_path):
    file = write(tmp_path / "a.tar", tar({"a.txt": b"caf\xe9\n<html>", "b": b'{"text": 1}'}))
    settings = {"text_mode": "line", "encoding": "cp1252", "input_format": "text"}
    assert read(file, **settings) == ["café", "<html>", '{"text": 1}']


def test_a_bad_member_costs_one_record(tmp_path, out):
    link = {"type": tarfile.LNKTYPE, "linkname": "0.txt"}
    bad = {"a.png": PICTURE, "b.txt.gz": gzip.compress(b"text")[:-3], "c.txt": link}
    file = write(tmp_path / "a.tar", tar(bad | TEXT_MEMBERS))
    ledger = build(file, out, on_error="skip", max_rejected=0.5).ledger
    assert (ledger.documents.written, ledger.documents.dropped) == (6, {"rejected": 3})
    listed = map(json.loads, (out / manifest(out)["rejected"]["path"]).open())
    assert [entry["reason"].split("'")[1] for entry in listed] == list(bad)


def test_no_cut_of_an_archive_goes_unseen(tmp_path):
    whole = tar({"a.txt": b"a" * 600, "b.jsonl": LINES})
    for size in range(272, len(whole.rstrip(b"\0")) + 512, 16):
        with pytest.raises(TextprepError, match="cut short"):
            read(write(tmp_path / "a.tar", whole[:size]))


def test_no_cut_within_a_wet_record_goes_unseen(tmp_path):
    whole = wet(DOCS[:2])
    for size in range(whole.rindex(b"WARC/1.0") + 1, len(whole.rstrip()) + 2):
        with pytest.raises(TextprepError, match="record 2"):
            read(write(tmp_path / "a.wet", whole[:size]))


def test_a_cut_archive_is_not_taken_for_a_bad_member(tmp_path, out):
    write(tmp_path / "in/a.tar", tar(TEXT_MEMBERS | {"z.jsonl": LINES * 9})[:7000])
    write(tmp_path / "in/b.jsonl", texts(3))
    ledger = build(tmp_path / "in", out, on_error="skip", max_rejected=1).ledger
    assert (ledger.documents.read, ledger.rejected_files) == (3, 1)


def claiming(size, kind=tarfile.REGTYPE):
    header = tarfile.TarInfo("a.txt")
    header.size, header.type = size, kind
    return header.tobuf(tarfile.GNU_FORMAT)


@pytest.mark.parametrize(
    ("start", "filling", "cause"),
    [
        (claiming(10**12), b"a", r"larger than 5\.0 MB"),
        (claiming(10**12, tarfile.GNUTYPE_LONGNAME), b"a", "without end"),
        (claiming(10**12, tarfile.XHDTYPE), b"a", "without end"),
        (claiming(0), b"\0", "without end"),
        (b"WARC/1.0\r\n", b"a", "headers do not end"),
        (b"WARC/1.0\nWARC-Type: conversion\nContent-Length: %d\n\n" % 10**12, b"a", "larger than"),
    ],
    ids=range(6),
)
def test_a_terabyte_from_a_small_archive_is_refused(start, filling, cause, tmp_path):
    terabyte = zstandard.compress(start) + zstandard.compress(filling * 10**7) * 10**5
    with pytest.raises(TextprepError, match=cause):
        read(write(tmp_path / "a.zst", terabyte), max_record_size="5MB")


def test_a_sparse_member_is_not_filled_in(tmp_path):
    with open(tmp_path / "holes.txt", "wb") as file:
        file.truncate(10**11)
    subprocess.run(["tar", "cSf", "a.tar", "holes.txt"], cwd=tmp_path, check=True)
    with pytest.raises(TextprepError, match=r"holes\.txt.*sparse"):
        read(tmp_path / "a.tar")


@pytest.mark.parametrize(
    ("field", "expected"),
    [("url", "https://example.org/1"), ("date", "2024-01-02T00:00:00Z"), ("language", None)],
)
def test_a_wet_records_headers_are_fields(field, expected, tmp_path, out):
    pages = ["WARC/1.0\r\n\r\nis quoted here", "last\r\n"]
    file = write(tmp_path / "a.warc.wet.gz", wet([*pages, ""], gzip=True))
    ledger = build(file, out, id_field=field, eos=False).ledger
    assert documents(out) == list(map(reference(), pages))
    assert (ids(out)[1], ledger.documents.dropped) == (expected, {"empty": 1})


def test_a_wet_record_that_is_too_large_is_skipped_alone(tmp_path):
    file = write(tmp_path / "a.wet", wet(["a", "b" * 2000, "c"]))
    assert read(file, max_record_size=1000, on_error="skip") == ["a", "c"]
