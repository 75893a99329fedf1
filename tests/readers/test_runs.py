"""Reading in runs gives exactly what reading record by record gives, errors included."""

import csv
import gzip
import io
import json

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import write

from textprep import TextprepError
from textprep.config.inputs import ReadingSettings
from textprep.passes import sources
from textprep.readers import documents, formats, streams
from textprep.readers.formats import delimited, parquet
from textprep.readers.listing import list_inputs
from textprep.readers.unit_reader import DropLog, UnitReader

SIZES = st.fixed_dictionaries(
    {
        (streams, "BUFFER_BYTES"): st.sampled_from([1 << 20, 64, 48, 7]),
        (formats, "STRETCH_BYTES"): st.sampled_from([1 << 17, 90, 40]),
        (formats, "LEAST_LINES"): st.just(0),
        (delimited, "MOST_HELD_BYTES"): st.sampled_from([1 << 22, 100]),
        (parquet, "MOST_BATCH_ROWS"): st.sampled_from([256, 3]),
        (documents, "BATCH_BYTES"): st.sampled_from([1 << 23, 195, 65]),
        (documents, "BATCH_FIELD_BYTES"): st.sampled_from([1 << 25, 3]),
    }
)
OPTIONS = st.fixed_dictionaries(
    {"on_error": st.sampled_from(["skip", "fail"])},
    optional={"id_field": st.just("id"), "max_record_size": st.sampled_from([10**6, 100, 30])},
)


def mostly(ordinary, odd):
    return st.integers(0, 7).flatmap(lambda draw: odd if draw == 7 else ordinary)


def made_of(*parts):
    return st.lists(st.sampled_from(parts), max_size=6).map(parts[0][:0].join)


def all_that_is_seen(unit, settings, in_runs):
    """Each batch with the counts after it; then the totals, or the error."""
    reader, seen = UnitReader(unit, settings), []

    def consume(reader):
        reader.drop_log = DropLog(lambda table: seen.append(table.to_pylist()))
        records = None if in_runs else reader.records(settings.wanted_fields())
        for batch in documents.text_batches(reader, records=records):
            state = msgspec.json.encode(reader.tally)
            seen.append((batch.texts, batch.table.schema, batch.table.to_pylist(), state))
            reader.drop_log.flush()
        reader.drop_log.flush()

    try:
        reader.attempt(consume)
    except TextprepError as error:
        return [*seen, str(error)]
    return [*seen, reader.tally, reader.rejections]


def assert_read_alike(path, options, sizes):
    settings = ReadingSettings(**options)
    with pytest.MonkeyPatch.context() as patch:
        for (module, name), size in sizes.items():
            patch.setattr(module, name, size)
        for unit in sources.plan_units(list_inputs([str(path)]).files, settings):
            assert all_that_is_seen(unit, settings, True) == all_that_is_seen(unit, settings, False)


@st.composite
def stored(draw, content):
    """As it is, without its end, or as an archive that may be cut short."""
    data = draw(content)
    data = data[: len(data) - draw(mostly(st.just(0), st.integers(1, 3)))]
    if draw(st.integers(0, 3)) < 3:
        return data
    return gzip.compress(data, 0, mtime=0)[: draw(st.sampled_from([None, -4, -30]))]


TEXTS = made_of("a", "word ", "é", "🙂", "\n", '"', "\\", "{", "]", " ", "\u2028")
JSON_VALUES = st.sampled_from(
    [
        *b"null 7 -0 1.5 1e999 NaN true 18446744073709551616 -9223372036854775809 01".split(),
        *rb'"" "a" "\ud800" "\ud83d\ude42" "\ude42" "\u0000" "\x"'.split(),
        *b'[] [1,] {"text":"in"} [[[[1]]]] {"a":{"b":{}}}'.split(),
        *(b'"\xff"', b'"\xed\xa0\x80"', b'"\t"', b'"a\nb"', b"\n1", b"{}\n", b"9" * 5000),
    ]
)
JSON_NAMES = st.sampled_from([b"text", b"id", b"other", rb"te\u0078t", rb"\ud800", b"\xff", b"\t"])
ORDINARY_LINES = st.builds(
    lambda text, id, ascii: json.dumps({"id": id, "text": text}, ensure_ascii=ascii).encode(),
    TEXTS,
    TEXTS | st.integers() | st.none(),
    st.booleans(),
)
ODD_LINES = st.one_of(
    st.tuples(JSON_NAMES, JSON_VALUES).map(lambda pair: b'{"text":"a","id":1,"%s":%s}' % pair),
    st.tuples(JSON_NAMES, JSON_VALUES).map(lambda pair: b'{"%s":%s,"text":"a","id":1}' % pair),
    made_of(
        b'{"text":"a","id":1}', b'{"text":"b",', b'"id":2}', b"\n", b" ", b"\r", b"\xef\xbb\xbf"
    ),
    # As many objects as lines, but not one on each.
    st.just(b'{"text":"a","id":1}{"text":"b","x":{}\n,"id":2}'),
)


def lines_of(lines):
    ended = st.tuples(lines, st.sampled_from([b"\n", b"\r\n"])).map(b"".join)
    return st.lists(ended, min_size=1, max_size=12).map(b"".join)


@given(stored(lines_of(mostly(ORDINARY_LINES, ODD_LINES))), OPTIONS, SIZES, st.integers(1, 5))
def test_json_lines(tmp_path_factory, data, options, sizes, max_nesting):
    path = write(tmp_path_factory.getbasetemp() / "runs.jsonl", data)
    assert_read_alike(path, options | {"max_nesting": max_nesting}, sizes)


TEXT_LINES = mostly(
    made_of(b"a", b"word ", b" ", b"\r", b"\x0c", b"\x1c", "é".encode()),
    made_of(b"a", b"\0", b"\xff", b"\xc3"),
)


@given(stored(lines_of(TEXT_LINES)), OPTIONS, SIZES, st.booleans())
def test_text_by_line(tmp_path_factory, data, options, sizes, keep_newlines):
    path = write(tmp_path_factory.getbasetemp() / "runs.txt", data)
    assert_read_alike(path, options | {"text_mode": "line", "keep_newlines": keep_newlines}, sizes)


@st.composite
def tables(draw):
    separator = draw(st.sampled_from(",\t;"))
    headers = ["id text", "text", "Text id ", "id text id", "n id text"]
    header = draw(st.sampled_from(headers)).split(" ")
    cells = made_of("a", "1", "é", " ", "\u3000", separator, '"', "\n", "\r\n", "\r", "\\\\")
    # A cell that looks like more rows is what `_QuoteChecker` warns of.
    cells |= st.sampled_from(["", " TEXT", "id", "a" + ("\n" + separator.join(header)) * 2])
    cells |= st.just(f"a\n \n2{separator}b")
    full_rows = st.lists(cells, min_size=len(header), max_size=len(header))
    rows = mostly(full_rows, st.just(header) | st.lists(cells, max_size=4))

    def written(row, quoting):
        sink = io.StringIO()
        csv.writer(sink, delimiter=separator, quoting=quoting).writerow(row)
        return sink.getvalue().removesuffix("\r\n").encode()

    regular = st.builds(written, rows, st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    odd = made_of(b"a", b'"', b'""', separator.encode(), b"\r", b" ", b"\0", b"\xff", b"\\")
    title = draw(mostly(st.just(b""), st.just(b"A title\n\n")))
    body = draw(lines_of(mostly(regular, odd) if draw(st.booleans()) else regular))
    return title + separator.join(header).encode() + b"\n" + body


@given(stored(tables()), OPTIONS, SIZES, mostly(st.just(True), st.just(False)))
def test_csv(tmp_path_factory, data, options, sizes, csv_quotes):
    path = write(tmp_path_factory.getbasetemp() / "runs.csv", data)
    assert_read_alike(path, options | {"csv_quotes": csv_quotes}, sizes)


STRINGS = mostly(
    TEXTS.map(str.encode), st.sampled_from([None, b"\xff", b"\xed\xa0\x80", b"a" * 40])
)


@given(
    st.lists(st.tuples(STRINGS, STRINGS, st.integers(-9, 9) | st.none()), max_size=12),
    st.sampled_from(["strings", "numbers", "floats", "none"]),
    OPTIONS,
    SIZES,
)
def test_parquet(tmp_path_factory, rows, ids, options, sizes):
    texts, names, numbers = ([row[column] for row in rows] for column in range(3))
    columns = {
        "strings": pa.array(names, pa.large_binary()).view(pa.large_string()),
        "numbers": pa.array(numbers, pa.int8()),
        "floats": pa.array(numbers, pa.float64()),
    }
    table = {"text": pa.array(texts, pa.binary()).view(pa.string())}
    table |= {"id": columns[ids]} if ids in columns else {}
    path = tmp_path_factory.getbasetemp() / "runs.parquet"
    pq.write_table(pa.table(table), path, row_group_size=5, write_statistics=False)
    assert_read_alike(path, options, sizes)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.txt", "a.csv", "a.tsv", "a.parquet"])
def test_an_ordinary_file_is_read_in_runs(name, tmp_path):
    texts = [f'Line {number}, "é"' for number in range(200)]
    json_lines = "".join(json.dumps({"text": text}) + "\n" for text in texts).encode()
    table = "".join(["id,text\n", *(f'{n},"Line {n}, ""é"""\r\n' for n in range(200))]).encode()
    sink = io.BytesIO()
    pq.write_table(pa.table({"text": texts}), sink)
    contents = {
        "a.jsonl": json_lines,
        "a.jsonl.gz": gzip.compress(json_lines),
        "a.txt": "".join(text + "\n" for text in texts).encode(),
        "a.csv": table,
        "a.tsv": table.replace(b',"L', b'\t"L').replace(b"id,", b"id\t"),
        "a.parquet": sink.getvalue(),
    }
    settings = ReadingSettings(text_mode="line")
    files = list_inputs([str(write(tmp_path / name, contents[name]))]).files
    [unit] = sources.plan_units(files, settings)
    _, _, run = next(UnitReader(unit, settings).runs(("text",)))
    assert run.texts == [text.encode() for text in texts]
