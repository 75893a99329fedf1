import gzip
import json
import os

import fsspec
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support import build, jsonl, manifest, pieces, texts, write
from support.input_files import DAMAGED, DOCS, ORDINARY, read

import textprep
from textprep import TextprepError
from textprep.passes import sources
from textprep.readers import streams


@pytest.mark.parametrize("unit_bytes", [1 << 20, 37])
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_same_documents(name, unit_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(sources, "UNIT_BYTES", unit_bytes)
    assert read(write(tmp_path / name, ORDINARY[name])) == DOCS


AWKWARD = st.sampled_from('\\"[]{},: a\n\r\t\0\x7fé\u2028\ufeff日🙂')


@given(
    st.lists(st.text(AWKWARD, min_size=1, max_size=8), min_size=1, max_size=4),
    st.sampled_from([None, 0, 2]),
    st.booleans(),
    st.integers(1, 9),
)
def test_json_is_read_as_python_wrote_it(tmp_path_factory, documents, indent, ascii, chunk):
    path = tmp_path_factory.getbasetemp() / "any.json"
    records = [{"x": [{"]": "}"}], "text": text} for text in documents]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BUFFER_BYTES", chunk)
        for values in ([records], records):
            text = "\n".join(
                json.dumps(value, indent=indent, ensure_ascii=ascii) for value in values
            )
            assert read(write(path, text.encode())) == documents


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, ["a\nb\n \n\nc\n<|e|>\nd<|e|>"]),
        ({"text_mode": "line"}, ["a", "b", "c", "<|e|>", "d<|e|>"]),
        ({"text_mode": "paragraph"}, ["a\nb", "c\n<|e|>\nd<|e|>"]),
        ({"separator": "<|e|>"}, ["a\nb\n \n\nc", "d"]),
        ({"separator": "\\n\\n"}, ["a\nb\n ", "c\n<|e|>\nd<|e|>"]),
    ],
)
def test_text_is_cut_as_asked(options, expected, newline, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BUFFER_BYTES", 4)
    text = "a\nb\n \n\nc\n<|e|>\nd<|e|>".replace("\n", newline)
    assert read(write(tmp_path / "a.txt", text.encode("utf-8-sig")), **options) == expected


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_nested_fields_ids_and_empty_texts(name, tmp_path, out):
    records = [{"a": {"b": text}, "id": str(2**70)} for text in ("x", None, "")] + [
        {"a": None, "id": None}
    ]
    if name == "a.jsonl":
        write(
            tmp_path / name,
            "\n".join(map(json.dumps, records)).replace(f'"{2**70}"', str(2**70)).encode(),
        )
    else:
        pq.write_table(pa.Table.from_pylist(records), tmp_path / name)
    ledger = build(tmp_path / name, out, text_field="a.b", id_field="id").ledger
    assert [piece["id"] for piece in pieces(out)] == [str(2**70)]
    assert ledger.documents.dropped == {"empty": 3}
    with pytest.raises(TextprepError, match=r"no field 'text'; the fields are 'a\.b', 'id'"):
        build(tmp_path / name, out)


@pytest.mark.parametrize("data", [b'{"text": "caf\xe9"}', b"text\ncaf\xe9", b"caf\xe9"])
def test_another_encoding_is_refused_until_it_is_named(data, tmp_path):
    file = write(tmp_path / {123: "a.jsonl", 116: "a.csv", 99: "a.txt"}[data[0]], data)
    with pytest.raises(TextprepError, match=r"line \d: not valid UTF-8.*--encoding"):
        read(file)
    assert read(file, encoding="cp1252") == ["café"]


@pytest.mark.parametrize("name", DAMAGED)
def test_a_damaged_or_ambiguous_file_is_refused_by_name(name, tmp_path):
    data, cause = DAMAGED[name]
    with pytest.raises(TextprepError, match=f"{name}.*{cause}"):
        read(write(tmp_path / name, data))


@pytest.mark.parametrize(
    ("name", "start", "options"),
    [
        ("a.jsonl.zst", b'{"text": "', {}),
        ("a.json.zst", b'[{"text": "', {}),
        ("a.csv.zst", b'text\n"', {}),
        *(("a.txt.zst", b"", {"text_mode": mode}) for mode in ("file", "line", "paragraph")),
        ("a.txt.zst", b"", {"separator": "|"}),
    ],
)
def test_a_record_without_end_from_a_small_archive_is_refused(name, start, options, tmp_path):
    terabyte = zstandard.compress(start + b"a") + zstandard.compress(b"a" * 10**7) * 10**5
    with pytest.raises(TextprepError, match=r"larger than 5\.0 MB.*--max-record-size"):
        read(write(tmp_path / name, terabyte), max_record_size="5MB", **options)


def test_a_damaged_file_behind_a_url_is_refused_or_skipped_like_any_other(tmp_path):
    root = f"memory://{tmp_path.name}"
    files = {"a.jsonl": jsonl(["a"]), "b.csv": DAMAGED["open-quote.csv"][0]}
    fsspec.filesystem("memory").pipe({f"{root}/{name}": data for name, data in files.items()})
    with pytest.raises(TextprepError, match=r"b\.csv, line 3: broken quoting"):
        read(root)
    assert read(root, on_error="skip") == ["a"]


def test_limits_can_be_raised(tmp_path):
    assert read(write(tmp_path / "a.jsonl", DAMAGED["deep.jsonl"][0]), max_nesting=301) == ["a"]
    code = "{[" * 1000
    assert read(write(tmp_path / "b.jsonl", json.dumps({"text": code, "x": [code]}).encode())) == [
        code
    ]


def test_a_100_mb_document(tmp_path, out):
    summary = build(write(tmp_path / "a.jsonl", ["Some words. " * 8_400_000]), out)
    assert summary.ledger.tokens.encoded == 3 * 8_400_000 + 1


def test_what_is_not_corpus_is_passed_over_and_said(tmp_path):
    folder = tmp_path / "data [v2]"
    odd = ["-a b\n*.txt", os.fsdecode(b"caf\xe9.txt"), "docs/README.md", "_x.txt"]
    other = [".hidden", ".git/HEAD", "_SUCCESS", "a.txt.sha256", "README.md", "dataset_info.json"]
    for name in odd + other:
        write(folder / name, b"text")
    (folder / "docs/loop").symlink_to(folder)
    (folder / "zz.txt").symlink_to(folder / "_x.txt")
    (folder / "linked").symlink_to(write(tmp_path / "elsewhere/e.txt", b"text").parent)
    os.mkfifo(folder / "pipe")
    for _ in range(2):
        summary = build([folder, folder / "_x.txt"], folder / "out")
    names = ["-a b\n*.txt", "_x.txt", "caf\\xe9.txt", "docs/README.md", "linked/e.txt"]
    assert [file["path"] for file in manifest(folder / "out")["inputs"]] == names
    said = {path.removeprefix(f"{folder}/") for path in summary.passed_over}
    assert said == {*other[2:], ".hidden", ".git", "docs/loop", "zz.txt", "_x.txt", "pipe", "out"}
    assert len(read(f"{folder}/**/*.txt")) == 4
    assert read(folder / ".hidden") == ["text"]


def test_skipping_lists_every_rejection_and_keeps_nothing_of_a_bad_archive(
    corpus, out, small_units
):
    write(corpus / "large.jsonl", jsonl(texts(300)) + b"oops\n" + jsonl(["last"]))
    write(corpus / "cut.jsonl.gz", gzip.compress(jsonl(["never seen" * 20] * 20_000))[:-4])
    ledger = build(corpus, out, on_error="skip").ledger
    textprep.verify(out)
    listed = list(map(json.loads, (out / manifest(out)["rejected"]["path"]).open()))
    assert [(r["file"], r["record"]) for r in listed] == [
        ("cut.jsonl.gz", None),
        ("large.jsonl", 301),
    ]
    assert "cut short" in listed[0]["reason"] and "not valid JSON" in listed[1]["reason"]
    assert (ledger.documents.written, ledger.documents.dropped) == (501, {"rejected": 1})
    assert ledger.rejected_files == 1
    with pytest.raises(TextprepError, match=r"above the limit of 0\.1%.*max_rejected"):
        build(corpus, out, on_error="skip", max_rejected="0.1%")
    with pytest.raises(TextprepError, match="on_error='skip'"):
        build(corpus, out)
    summary = textprep.train_bpe(corpus, out.with_name("bpe"), vocab_size=270, on_error="skip")
    assert summary.ledger.documents.written == 501
