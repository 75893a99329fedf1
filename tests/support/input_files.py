"""Input files in every format, ordinary and damaged, and a reader of their texts."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import tarfile
import zipfile
import zlib

import pyarrow as pa
import pyarrow.feather
import pyarrow.orc
import pyarrow.parquet as pq
import zstandard
from warcio.warcwriter import WARCWriter

from textprep.config.inputs import ReadingSettings
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.passes import sources
from textprep.readers.documents import text_batches
from textprep.readers.listing import list_inputs
from textprep.readers.unit_reader import UnitReader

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
    settings, found = ReadingSettings(**options), []
    for unit in sources.plan_units(list_inputs([str(inputs)]).files, settings):
        found += UnitReader(unit, settings).consume(
            lambda r: [t for b in text_batches(r) for t in b.texts]
        )
    return [text.decode() for text in found]


def whole(inputs, folder, **settings):
    job = load_job(BuildJob, inputs, {"output": folder / "out", **settings})
    reading, found = job.section(ReadingSettings), []
    for unit in sources.plan_units(sources.list_files(job).files, reading):
        records = UnitReader(unit, reading).records(reading.wanted_fields(), is_whole=True)
        found += [record for _, _, record in records]
    assert all(type(record) is dict for record in found)
    return found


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


def zipped():
    sink = io.BytesIO()
    with zipfile.ZipFile(sink, "w") as file:
        file.writestr("a.jsonl", LINES)
    return sink.getvalue()


def tar(members, **options):
    """`members` maps names to contents, or to the fields of a header."""
    sink = io.BytesIO()
    with tarfile.open(fileobj=sink, mode="w", **options) as file:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            if isinstance(content, dict):
                for field, value in content.items():
                    setattr(header, field, value)
                file.addfile(header)
            else:
                header.size = len(content)
                file.addfile(header, io.BytesIO(content))
    return sink.getvalue()


def wet(documents, kind="conversion", content_type="text/plain", gzip=False):
    """As Common Crawl writes them, if `gzip`: a gzip member for each record."""
    sink = io.BytesIO()
    writer = WARCWriter(sink, gzip=gzip)
    writer.write_record(writer.create_warcinfo_record("a.warc.wet.gz", {"software": "tests"}))
    for number, text in enumerate(documents):
        record = writer.create_warc_record(
            f"https://example.org/{number}",
            kind,
            io.BytesIO(text.encode()),
            warc_content_type=content_type,
            warc_headers_dict={"WARC-Date": f"2024-01-{number % 28 + 1:02}T00:00:00Z"},
        )
        writer.write_record(record)
    return sink.getvalue()


TEXT_MEMBERS = {f"{number}.txt": text.encode() for number, text in enumerate(DOCS)}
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
    "a.warc.wet.gz": wet(DOCS, gzip=True),
    "unpacked-wet": wet(DOCS),
    "texts.tar": tar(TEXT_MEMBERS, format=tarfile.GNU_FORMAT),
    "records.tgz": gzip.compress(tar({"./a/b.jsonl.zst": zstandard.compress(LINES)})),
    "table.tar": tar({"a.csv": table(ROWS).decode().encode("utf-16")}),
    "columns.tar.xz": lzma.compress(tar({"a.parquet": columns(pq.write_table)})),
    "joined.tar": tar({"a.jsonl": LINES.split(b"\n", 1)[0]})
    + tar({"b.jsonl": LINES.split(b"\n", 1)[1]}),
    "a.parquet.gz": gzip.compress(columns(pq.write_table)),
    "snappy.parquet.gz": columns(pq.write_table),
    "dictionary.parquet": columns(pq.write_table, pa.array(DOCS).dictionary_encode()),
    "binary.parquet": columns(pq.write_table, [text.encode() for text in DOCS]),
    "large.feather": columns(pa.feather.write_feather, pa.array(DOCS, pa.large_string())),
    "view.arrow": columns(arrow_stream, pa.array(DOCS, pa.string_view())),
}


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
    "a.zip": (zipped(), "zip archive"),
    "cut.tar": (tar(TEXT_MEMBERS)[:2048], "cut short"),
    "cut.tar.gz": (gzip.compress(tar(TEXT_MEMBERS))[:-4], "cut short"),
    "bad-header.tar": (tar(TEXT_MEMBERS).replace(b"3.txt", b"4.txt"), "corrupt"),
    "nested.tar": (tar({"a": tar({"b": tar({"c": tar(TEXT_MEMBERS)})})}), "over and over"),
    "member.tar": (tar({"a/b.jsonl": LINES + b"{"}), "record 7: in 'a/b.jsonl:7', not valid JSON"),
    "delta.tar": (tar({"t/a.jsonl": LINES, "t/_delta_log/0.json": b"{}"}), "holds a table"),
    "cut.wet": (wet(DOCS)[:-9], "record 6: the file is cut short"),
    "longer.wet": (wet(DOCS).replace(b"0012", b"00123"), "record 3: .*Content-Length"),
    "raw.warc.gz": (wet(["HTTP/1.1 200 OK\r\n\r\n<p>"], "response", gzip=True), "raw pages"),
    "a.warc.wat": (wet(["{}"], "metadata", "application/json"), "WAT file"),
    "wrapped.json": (json.dumps({"a": {"b": RECORDS}}).encode(), "--records-field 'a.b'"),
    "indented-wrapped.json": (
        json.dumps({"n": [{}], "a": RECORDS}, indent=1).encode(),
        "field 'a'",
    ),
    "bulk.json": (b'{"index": {"_id": "1"}}\n{"text": "a"}\n', "CirrusSearch"),
    "spark.csv": (b'id,text\n0,"a \\"b\\" c"\n', "line 2: .*--csv-escapes quoted"),
    "a.jsonl.lz4": (pa.compress(LINES, "lz4", asbytes=True), "compressed with lz4"),
    "a.jsonl.br": (pa.compress(LINES, "brotli", asbytes=True), "compressed with Brotli"),
    "really-brotli.jsonl": (pa.compress(LINES * 9, "brotli", asbytes=True), "binary data"),
    "a.jsonl.lzma": (lzma.compress(LINES, lzma.FORMAT_ALONE), "compressed with raw LZMA"),
    "part-0.deflate": (zlib.compress(LINES), "compressed with zlib"),
    "part-0.json.snappy": (b"\0\0\0\x9c\0\0\0\x6c" + LINES, "Hadoop's Snappy"),
    "a.orc": (columns(pa.orc.write_table), "an ORC file"),
    "part-0.jsonl._COPYING_": (LINES, "unfinished"),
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


def parquet(corpus, **options):
    sink = io.BytesIO()
    pq.write_table(pa.table({"n": range(len(corpus)), "text": corpus}), sink, **options)
    return sink.getvalue()
