import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import os
import tarfile
import zipfile

import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from support import build, jsonl, manifest, pieces, texts, write

import textprep
from textprep import TextprepError
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.config.sections import Reading
from textprep.pipeline import plan
from textprep.sources import streams
from textprep.sources.documents import batches
from textprep.sources.listing import list_inputs
from textprep.sources.unit_reader import UnitReader

DOCS = ['say "hi", then\nstop; ok', "2024-01-02", "0012", "naïve\u2028日本\x85🙂\t|", "null", "1e5"]
RECORDS = [{"id": number, "text": text} for number, text in enumerate(DOCS)]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS).encode()
COMPRESSORS = {
    "gz": gzip.compress,
    "zst": zstandard.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
}


def read(inputs, **options):
    settings, found = Reading(**options), []
    for unit in plan.plan_units(list_inputs([str(inputs)]).files, settings):
        found += UnitReader(unit, settings).consume(
            lambda r: [t for b in batches(r) for t in b.texts]
        )
    return [text.decode() for text in found]


def table(rows, above="", **dialect):
    sink = io.StringIO(above)
    sink.seek(0, io.SEEK_END)
    csv.writer(sink, **dialect).writerows(rows)
    return sink.getvalue().encode()


def columns(writer, column=None, **options):
    sink = io.BytesIO()
    writer(
        pa.table({"id": range(len(DOCS)), "text": DOCS if column is None else column}),
        sink,
        **options,
    )
    return sink.getvalue()


def arrow_stream(data, sink):
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write_table(data, max_chunksize=2)


def long_window(data):
    parameters = zstandard.ZstdCompressionParameters.from_level(1, window_log=31)
    compressor = zstandard.ZstdCompressor(compression_params=parameters).compressobj()
    return compressor.compress(data) + compressor.flush()


def archive(kind):
    sink = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(sink, "w") as file:
            file.writestr("a.jsonl", LINES)
    else:
        with tarfile.open(fileobj=sink, mode="w:gz") as file:
            file.addfile(tarfile.TarInfo("a.jsonl"))
    return sink.getvalue()


ROWS = [("id", "text"), *enumerate(DOCS)]
ORDINARY = {
    "A.NDJSON": LINES,
    "lines.json": LINES,
    "part-00000": LINES,
    "crlf.jsonl": LINES.replace(b"\n", b"\r\n"),
    "cr.jsonl": LINES.replace(b"\n", b"\r"),
    "blank.jsonl": b"\n \n" + LINES.replace(b"\n", b"\n\n").rstrip(),
    "joined-marks.jsonl": b"".join(codecs.BOM_UTF8 + line for line in LINES.splitlines(True)),
    **{
        f"{e}.jsonl": LINES.decode().encode(e)
        for e in ("utf-16", "utf-16-be", "utf-16-le", "utf-32")
    },
    "array.json": json.dumps(RECORDS).encode(),
    "indented.json": codecs.BOM_UTF8 + json.dumps(RECORDS, indent=2).encode(),
    "objects.json": "\n".join(json.dumps(record, indent=1) for record in RECORDS).encode(),
    "shapes.jsonl": "\n".join(
        json.dumps({"meta": odd, "text": text})
        for odd, text in zip([float("nan"), 2**99, "\ud800", [{}], None, -1e999], DOCS, strict=True)
    ).encode(),
    **{
        f"two.jsonl.{name}": pack(LINES[:50]) + pack(LINES[50:])
        for name, pack in COMPRESSORS.items()
    },
    **{f"really-{name}.jsonl": pack(LINES) for name, pack in COMPRESSORS.items()},
    "unpacked-on-the-way.jsonl.gz": LINES,
    "twice.jsonl.gz": gzip.compress(gzip.compress(LINES)),
    "long.jsonl.zst": b"\x50\x2a\x4d\x18\x01\0\0\0x" + long_window(LINES),
    "a.csv": table(ROWS),
    "a.tsv": table(ROWS, delimiter="\t", lineterminator="\n"),
    "semicolons.csv": codecs.BOM_UTF8 + table(ROWS, "Export, May\n;\n\n", delimiter=";"),
    "excel.csv": table([*ROWS, ("", "")], "sep=|\r\n", delimiter="|").decode().encode("utf-16"),
    "one-column.csv": table([row[1:] for row in ROWS], quoting=csv.QUOTE_ALL),
    "upper-case.csv": table([("ID", "TEXT"), *ROWS[1:]]),
    "cr.csv": table(ROWS, lineterminator="\r", quoting=csv.QUOTE_ALL),
    "spaced.csv": table(ROWS, quoting=csv.QUOTE_ALL).replace(b'","', b'", "'),
    "joined.csv": table(ROWS[:3] + ROWS[:1] + ROWS[3:]),
    "a.parquet.gz": gzip.compress(columns(pq.write_table)),
    "snappy.parquet.gz": columns(pq.write_table),
    "dictionary.parquet": columns(pq.write_table, pa.array(DOCS).dictionary_encode()),
    "binary.parquet": columns(pq.write_table, [text.encode() for text in DOCS]),
    "large.feather": columns(pa.feather.write_feather, pa.array(DOCS, pa.large_string())),
    "view.arrow": columns(arrow_stream, pa.array(DOCS, pa.string_view())),
}


@pytest.mark.parametrize("part_bytes", [1 << 20, 37])
@pytest.mark.parametrize("name", ORDINARY)
def test_an_ordinary_file_gives_the_same_documents(name, part_bytes, tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "SMALL_FILE_BYTES", 0)
    monkeypatch.setattr(plan, "PART_BYTES", part_bytes)
    assert read(write(tmp_path / name, ORDINARY[name])) == DOCS


@given(
    st.lists(
        st.text(st.characters(codec="utf-8") | st.sampled_from('\\"[]{},'), min_size=1), min_size=1
    ),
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


def flipped(data):
    return data[: len(data) // 2] + bytes([data[len(data) // 2] ^ 1]) + data[len(data) // 2 + 1 :]


PAGE = b"<!DOCTYPE html><title>404</title>"
DAMAGED = {
    **{f"cut.jsonl.{n}": (pack(LINES)[:-5], "cut short") for n, pack in COMPRESSORS.items()},
    **{
        f"tail.jsonl.{n}": (pack(LINES) + b"?" + pack(LINES), "corrupt")
        for n, pack in COMPRESSORS.items()
    },
    "flipped.txt.gz": (flipped(gzip.compress(LINES[1:], 0)), "corrupt"),
    "empty.jsonl.gz": (b"", "compressed, but it is not"),
    "plain.txt.gz": (b"Not Found", "compressed, but it is not"),
    **{f"page.{n}": (PAGE, "web page") for n in ("jsonl", "jsonl.gz", "csv", "txt", "parquet")},
    "pointer.parquet": (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "a.jsonl.crdownload": (LINES, "unfinished download"),
    "a.zip": (archive("zip"), "zip archive"),
    "a.tar.gz": (archive("tar"), "tar archive"),
    "picture.png": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary"),
    "zeros.txt": (b"half of it " * 9000 + bytes(100), "NUL"),
    "records.txt": (LINES, "--input-format json"),
    "cut.arrow": (columns(arrow_stream)[:-8], "cut short"),
    "cut.feather": (columns(pa.feather.write_feather)[:-3], "cut short"),
    "cut.json": (json.dumps(RECORDS).encode()[:-1], "record 7: .*cut short"),
    "cut-inside.json": (json.dumps(RECORDS).encode()[:-9], "record 6: .*ends inside"),
    "strings.json": (b'["a", "b"]', "where a JSON object should start"),
    "two-arrays.json": (b'[{"text": "a"}]\n[{"text": "b"}]', "record 2: found"),
    "number.jsonl": (b'{"text": 12}', "line 1: field 'text' is a number"),
    "numbers.parquet": (columns(pq.write_table, range(6)), "row 1: field 'text' is a number"),
    "bytes.parquet": (columns(pq.write_table, [b"\xff"] * 6), "row 1: not valid UTF-8"),
    "unquoted.csv": (b"id,text\n1,a\n2,b, c\n", "line 3: the row has 3 cells"),
    "open-quote.csv": (b'id,text\n1,a\n2,"b\n3,c\n', "line 3: broken quoting"),
    "headless.csv": (b"id,body\n1,text\n2,b\n", "no column 'text'; the header has 'id', 'body'"),
    "twice.csv": (b"text,text\na,b\n", "two columns"),
    "deep.jsonl": (b'{"text": "a", "x": ' + b"[" * 300 + b"]" * 300 + b"}", "--max-nesting"),
    "deeper.json": (b'[{"x": ' + b"[" * 5_000_000, "--max-nesting"),
}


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
    terabyte = zstandard.compress(start + b"a") + zstandard.compress(b"a" * 10**8) * 10**4
    with pytest.raises(TextprepError, match=r"larger than 5\.0 MB.*--max-record-size"):
        read(write(tmp_path / name, terabyte), max_record_size="5MB", **options)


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
    write(corpus / "cut.jsonl.gz", gzip.compress(jsonl(["never seen"] * 200_000))[:-4])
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
    with pytest.raises(TextprepError, match=r"above the limit of 0\.1%.*--max-rejected"):
        build(corpus, out, on_error="skip", max_rejected="0.1%")
    with pytest.raises(TextprepError, match="--on-error skip"):
        build(corpus, out)
    summary = textprep.train_bpe(corpus, out.with_name("bpe"), vocab_size=270, on_error="skip")
    assert summary.ledger.documents.written == 501


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("seq_length = 9", "job.toml: Unknown setting 'seq_length'. Did you mean 'seq_len'"),
        ("[packing]\npack = 'pad'", r"\[packing\] is not a table"),
        ("seq_len = true", "seq_len cannot be True"),
        ("shard_size = '1,5 GB'", "write it like 256MB"),
        ("seq_len = 1\nseq-len = 2", "seq_len is set twice"),
        ("pack = pad", "not a valid job file.*line 2"),
        ("overflow = 'chop'", "--overflow has no effect with --pack concat"),
        ("executor = 'inline'\naddress = 'auto'", "--address has no effect with --executor inline"),
    ],
)
def test_a_mistake_in_a_job_file_is_explained(text, message, tmp_path):
    with pytest.raises(TextprepError, match=message):
        load_job(BuildJob, write(tmp_path / "job.toml", f"output = 'out'\n{text}".encode()), {})


@pytest.mark.parametrize(
    ("typed", "size"),
    [
        ("256MB", 256e6),
        ("1.5 gib", 3 << 29),
        ("64m", 64e6),
        ("1,000,000", 1e6),
        ("2e6", 2e6),
        (4096, 4096),
    ],
)
def test_sizes_read_as_people_type_them(typed, size):
    assert load_job(BuildJob, [], {"output": "out", "shard_size": typed}).shard_size == size
