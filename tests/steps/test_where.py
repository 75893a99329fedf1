import csv
import datetime as dt
import io
import json
import pickle
import subprocess
import sys
from decimal import Decimal
from functools import cache

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import build, manifest, pieces, settle, snapshot, write
from support.input_files import arrow_stream, tar, wet

from textprep.config.inputs import ReadingSettings
from textprep.config.steps import CurationSettings
from textprep.errors import DataError, UsageError
from textprep.jobs.ray_steps import make_pass
from textprep.passes.sources import plan_units
from textprep.readers import documents
from textprep.readers.listing import list_inputs
from textprep.readers.unit_reader import UnitReader
from textprep.steps.base import Review
from textprep.steps.where import database
from textprep.steps.where.condition import Condition
from textprep.steps.where.evaluation import Evaluator, kind_of


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def numbered(records):
    return [{"text": str(number), **record} for number, record in enumerate(records)]


def as_parquet(table):
    sink = io.BytesIO()
    pq.write_table(table, sink)
    return sink.getvalue()


def as_arrow(table):
    sink = io.BytesIO()
    arrow_stream(table, sink)
    return sink.getvalue()


def as_csv(records, delimiter=","):
    sink = io.StringIO()
    writer = csv.DictWriter(sink, records[0], delimiter=delimiter)
    writer.writeheader()
    writer.writerows(records)
    return sink.getvalue().encode()


@cache
def pass_of(where):
    return make_pass(CurationSettings(where=where))


def batches_of(path, where, with_records=False, **options):
    reading, plan = ReadingSettings(**options), pass_of(where)
    for unit in plan_units(list_inputs([str(path)]).files, reading):
        yield from plan.read(UnitReader(unit, reading), with_records)


def kept(path, where, **options):
    """The texts, joined. Whole records, as `curate` reads them, must give the same."""
    found, of_whole = (
        " ".join(
            t.decode() for batch in batches_of(path, where, whole, **options) for t in batch.texts
        )
        for whole in (False, True)
    )
    assert found == of_whole
    return found


def drops(out):
    files = manifest(out)["dropped"]
    return [row for file in files for row in pq.read_table(out / file["path"]).to_pylist()]


RECORDS = numbered(
    [
        {"lang": "en", "meta": {"score": 4.5}, "tags": ["a", "b"], "odd name": 1, "ok": True},
        {"lang": "de", "meta": {"score": 3}, "tags": [], "odd name": 2, "ok": False},
        {"lang": "fr", "meta": {"score": 9}, "tags": ["b", None], "turns": [{"role": "user"}]},
        {"lang": None, "meta": {"score": None}, "tags": None, "turns": []},
        {"meta": None, "turns": [{"role": "bot"}, {"role": "user", "n": 2}]},
    ]
)
CASES = {
    "meta.score > 3 and lang in ('en', 'de')": "0",
    "meta['score'] >= 3;": "0 1 2",
    "lang == 'en' OR lang = 'fr' -- a comment": "0 2",
    "not lang = 'en'": "1 2",
    "lang not in ('en')": "1 2",
    "lang is null": "3 4",
    "meta is null": "4",
    "meta.score is not null": "0 1 2",
    "coalesce(meta.score, 5) > 4.6": "2 3 4",
    "lang is distinct from 'en'": "1 2 3 4",
    '"odd name" between 2 and 3': "1",
    "`odd name` = 1 and lang || `odd name` = 'en1'": "0",
    "ok": "0",
    "not ok": "1",
    "'b' in tags": "0 2",
    "len(tags) = 0": "1",
    "tags[1] = 'b' or tags[-1] = 'b'": "0 2",
    "list_has_any(tags, ['a', 'z'])": "0",
    "turns[2].role = 'user'": "4",
    "len(list_filter(turns, lambda turn: turn.role = 'user')) = 1": "2 4",
    "len([turn for turn in turns if turn.n > 1]) = 0": "2 3",
    "lang.upper() like 'E%'": "0",
    "lang[1] = 'f'": "2",
    "regexp_matches(text, '[13]')": "1 3",
    "cast(text as int) % 2 = 0": "0 2 4",
    "case when lang = 'en' then meta.score > 5 else meta.score > 1 end": "1 2",
    "true": "0 1 2 3 4",
}


@pytest.fixture(scope="module")
def record_files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("formats")
    table = pa.Table.from_struct_array(pa.array(RECORDS))
    files = {
        "a.jsonl": lines(RECORDS),
        "a.json": json.dumps(RECORDS, indent=1).encode(),
        "a.parquet": as_parquet(table),
        "a.arrow": as_arrow(table),
        "lines.tar": tar({"a.jsonl": lines(RECORDS)}),
    }
    return [write(folder / name, data) for name, data in files.items()]


@pytest.mark.parametrize("where", CASES)
def test_every_format_with_types_gives_the_same_verdicts(record_files, where):
    assert {path.name: kept(path, where) for path in record_files} == {
        path.name: CASES[where] for path in record_files
    }


def test_a_condition_on_a_records_place_travels_to_a_worker():
    sent = Evaluator(Condition(["_file like 'a/%' and _record > 1"]))
    evaluator = pickle.loads(pickle.dumps(sent))
    records = [{"_file": file, "_record": record} for file in ("a/x", "b/x") for record in (1, 2)]
    values = [field.values_in(records) for field in evaluator.condition.fields]
    kinds = [list(map(kind_of, column)) for column in values]
    assert evaluator.verdicts(values, kinds, len(records)) == [False, True, False, False]


def test_wet_headers_and_the_parts_of_a_sample_are_fields(tmp_path):
    pages = write(tmp_path / "a.wet", wet(["a", "b"]))
    assert kept(pages, "url like 'http%' and text != 'a'") == "b"
    members = {"1.json": b'{"n": 1}', "1.txt": b"a", "2.json": b'{"n": 2}', "2.txt": b"b"}
    samples = write(tmp_path / "a.tar", tar(members))
    assert kept(samples, "n = 2") == kept(samples, "json.n = 2") == "b"


def test_partitions_are_fields(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    table = pa.table({"text": ["a", "b"], "year": [999, 2021], "meta": [{"n": 1}, {"n": 2}]})
    deltalake.write_deltalake(tmp_path / "delta", table, partition_by="year")
    pq.write_to_dataset(table, tmp_path / "hive", partition_cols=["year"])
    for folder in ("delta", "hive"):
        assert kept(tmp_path / folder, "year > 2020 and meta.n = 2") == "b"


def test_a_dataset_in_memory_keeps_the_columns_that_are_asked_for(out):
    import datasets

    dataset = datasets.Dataset.from_dict({"text": ["a", "b", "c"], "n": [1, 5, 7]})
    build(dataset, out, where="n > 3", pack="none")
    assert [piece["record"] for piece in pieces(out)] == [2, 3]


def test_the_types_of_a_table(tmp_path):
    berlin = pa.timestamp("us", "Europe/Berlin")
    columns = {
        "text": ["a", "b", "c"],
        "day": [dt.date(2019, 1, 1), dt.date(2021, 1, 1), None],
        "moment": pa.array([dt.datetime(2020, 1, 1, hour) for hour in (1, 2, 3)], berlin),
        "price": [Decimal("0.10"), Decimal("0.30"), None],
        "pairs": pa.array([[("k", 1)], [("k", 2)], []], pa.map_(pa.string(), pa.int8())),
        "picture": [b"\xff\xd8", None, b"\xff"],
        "hash": pa.array([2**64 - 1, 2**64 - 2, 0], pa.uint64()),
        "label": pa.array(["x", "y", "x"]).dictionary_encode(),
        "a.b": [1, 2, 3],
        "stored": ['{"n": 1}', '{"n": 2}', None],
    }
    path = write(tmp_path / "a.parquet", as_parquet(pa.table(columns)))
    expected = {
        "day > '2020-01-01' and year(day) = 2021": "b",
        "moment >= '2020-01-01 02:00'": "b c",
        "price * 3 = 0.3": "a",
        "pairs['k'] = 2": "b",
        "octet_length(picture) = 2": "a",
        "hash = 18446744073709551614": "b",
        "label = 'x'": "a c",
        '"a.b" = 3': "c",
        "(stored ->> 'n') = '2'": "b",
    }
    assert {where: kept(path, where) for where in expected} == expected


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.tar"])
def test_cells_are_typed_by_their_use(tmp_path, name):
    records = [
        {"n": "10", "m": "9", "zip": "007", "ok": "True", "day": "2021-02-03"},
        {"n": "9.5", "m": "1e2", "zip": "7", "ok": "false", "day": "2019-01-01"},
        {"n": "", "m": "1", "zip": "x", "ok": "", "day": ""},
    ]
    data = as_csv(numbered(records), "\t" if name == "a.tsv" else ",")
    path = write(tmp_path / name, tar({"a.csv": data}) if name == "a.tar" else data)
    expected = {
        "n > 9.7": "0",
        "n > m": "0",
        "n + m > 100": "1",
        "n is null": "2",
        "n = '10' or n < 9.6": "0 1",
        "zip = '007'": "0",
        "len(zip) = 1": "1 2",
        "try_cast(zip as int) = 7": "0 1",
        "ok": "0",
        "year(day) = 2019": "1",
        "day >= '2020'": "0",
    }
    assert {where: kept(path, where) for where in expected} == expected
    with pytest.raises(DataError, match=r"'zip' is text \('x'\)"):
        kept(path, "zip = 7")


NUMBERS = st.one_of(
    st.none(),
    st.integers(-3, 3),
    st.sampled_from([2**53, 2**53 + 1, 2**63 - 1, 2**63, 2**64 - 1, -(2**63)]),
    st.sampled_from([0.1, 0.30000000000000004, 2.0, 2.5, 2.0**53, -1e300]),
)


@settings(max_examples=10)
@given(st.lists(st.fixed_dictionaries({}, optional={"a": NUMBERS, "b": NUMBERS}), min_size=1))
def test_a_verdict_is_duckdbs_on_that_record_alone(tmp_path_factory, records):
    path = write(tmp_path_factory.mktemp("alone") / "a.jsonl", lines(numbered(records)))

    def literal(value):
        kind = "DOUBLE" if isinstance(value, float) else "HUGEINT"
        return "NULL" if value is None else f"'{value!r}'::{kind}"

    for where in (
        "a = 9007199254740993 or b > 0.3",
        "a // 2 = 1 or a < b",
        "coalesce(a, b) <= 0.1",
    ):
        rows = [f"SELECT {literal(r.get('a'))} a, {literal(r.get('b'))} b" for r in records]
        verdicts = [duckdb.execute(f"SELECT {where} FROM ({row})").fetchall()[0][0] for row in rows]
        assert kept(path, where) == " ".join(str(n) for n, passes in enumerate(verdicts) if passes)


def test_odd_json_values(tmp_path):
    records = [
        {"n": float("nan"), "s": "\ud800", "mixed": [1, "a", {"b": 1}], "o": {"A": 1, "a": 2}},
        {"n": float("inf"), "s": "'; --", "mixed": [1, 2.5], "o": {"": 1}},
        {"n": 10**400, "s": "\0", "mixed": [[], [None]], "o": {}},
    ]
    path = write(tmp_path / "a.jsonl", lines(numbered(records)))
    expected = {
        "n > 3": "1 2",
        "n is null": "0",
        "s = '''; --'": "1",
        "len(s) = 1": "0 2",
        "len(mixed) = 3": "0",
        "o is not null": "0 1 2",
        "o.A = 1": "0",
    }
    assert {where: kept(path, where) for where in expected} == expected


@pytest.mark.parametrize(
    ("where", "good", "bad"),
    [
        ("x > 3", 4, "4"),
        ("x = 4", 4, "4"),
        ("x in (4, 5)", 4, "4"),
        ("x = '4'", "4", 4),
        ("x > '3'", "4", 4),
        ("x in ('4')", "4", 4),
        ("x between '3' and '5'", "4", 4),
        ("x like '4'", "4", 4),
        ("coalesce(x, '0') = '4'", "4", 4),
        ("x = 1", 1, True),
        ("x", True, 1),
        ("x and true", True, "true"),
        ("4 in x", [4], ["4"]),
        ("'4' in x", ["4"], [4]),
        ("x = [4]", [4], ["4"]),
        ("list_has_any(x, ['4'])", ["4"], [4]),
        ("len([y for y in x if y = 4]) = 1", [4], ["4"]),
        ("len([y for y in x if y = 4]) = 1", [4], [4, "4"]),
        ("x = 'a'", "a", {"a": 1}),
        ("x = 'a'", "a", ["a"]),
        ("x = {'a': 1}", {"a": 1}, {"a": "1"}),
        ("x = '[1]'", "[1]", [1]),
    ],
)
def test_a_clash_of_types_names_the_record(tmp_path, where, good, bad):
    path = write(tmp_path / "a.jsonl", lines(numbered([{"x": good}, {"x": bad}, {"x": good}])))
    with pytest.raises(DataError, match=r"a\.jsonl, line 2: 'x' is .* does not suit .*cast\("):
        kept(path, where)
    assert kept(path, where, on_error="skip") == "0 2"


def test_a_value_that_cannot_be_evaluated_names_its_record(tmp_path):
    path = write(tmp_path / "a.jsonl", lines(numbered([{"x": x} for x in "123x56"])))
    with pytest.raises(DataError, match=r"line 4: --where cannot be evaluated .*'x'"):
        kept(path, "cast(x as int) > 2")
    assert kept(path, "cast(x as int) > 2", on_error="skip") == "2 4 5"
    assert kept(path, "case when x != 'x' then cast(x as int) > 2 end") == "2 4 5"
    assert kept(path, "try(cast(x as int)) > 2") == "2 4 5"


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("random() < 0.5", "chance"),
        ("a.random() < 0.5", "chance"),
        ("len(list_filter(a, lambda x: uuid() = x)) > 0", "chance"),
        ("a < now()", "the clock"),
        ("a < current_date", "the clock"),
        ("a < ago(interval 1 day)", "the clock"),
        ("age(a) > interval 1 day", "the clock"),
        ("a = current_setting('threads')", "a setting"),
        ("a = version()", "a setting"),
        ("a::timestamptz > '2020-01-01'", "time zone"),
        ("to_timestamp(a) > '2020-01-01'", "time zone"),
        ("a at time zone 'CET' > '2020-01-01'", "time zone"),
        ("a > avg(a)", "other records"),
        ("a > geomean(a)", "aggregate"),
        ("unnest(a) = 1", "several values"),
        ("row_number() over () < 5", "window"),
        ("a in (select 1)", "subquery"),
        ("'x' = any(tags)", "'news' in tags"),
        ("a > 1; select 2", "more than one"),
        ("a > 1, b > 2", "more than one"),
        ("a > 1 from t", "more than one"),
        ("true union select false", "more than one"),
        ("a = 'x' y", "more than one"),
        ("a > 1) or (b > 2", "not valid SQL"),
        ("columns(*) > 1", "Name each field"),
        ("a = ?", "parameter"),
        ("1 + 1", "gives a number"),
        ("len(a)", "gives a number"),
        ("len(a) = '3'", "take text for a number"),
        ("a = null", "is null"),
        ("a[0] = 1", "counts from 1"),
        ("url.endswith('x')", "ends_with"),
        ("a > 1 && b < 2", "`and`"),
        ("a && b > 2", "`and`"),
        ("(a > 1) && (b < 2)", "`and`"),
        ("(a > 1) & (b < 2)", "`and`"),
        ("a > 1 || b < 2", "`or`"),
        ("(a > 1) || (b < 2)", "`or`"),
        ("!a", "`not`"),
        ("a === 1", "= or !="),
        ("a is None", "null in place"),
        ("where a > 1", "Leave out"),
        ("order > 1", "double quotes"),
        pytest.param("a" + " + 1" * 600 + " > 0", "too deeply", id="deep"),
    ],
)
def test_refusals(where, message):
    with pytest.raises(UsageError, match="cannot be used") as refusal:
        pass_of(where)
    assert message in str(refusal.value).partition("cannot be used")[2]


def test_the_database_reads_no_file_and_keeps_its_settings(tmp_path):
    path = write(tmp_path / "a.csv", b"a\n1\n")
    for query in (f"FROM read_csv('{path}')", "SET enable_external_access = true"):
        with pytest.raises(duckdb.Error, match=r"disabled by configuration|locked"):
            database.run_query(query)


@pytest.mark.parametrize(
    ("where", "advice"),
    [
        ("meta.scor > 3", "Did you mean 'meta.score'?"),
        ("score is null", "Did you mean 'meta.score'?"),
        ("Lang = 'en'", "Did you mean 'lang'?"),
        ('lang = "en"', "single ones: 'en'"),
        ("lang = en", "single quotes: 'en'"),
        ("lang != None", "is null"),
        ("turns[1].rol = 'user'", "Did you mean 'turns[1].role'?"),
        ("lang.code = 'en'", "(lang ->> 'code')"),
    ],
)
def test_a_field_that_no_record_has(record_files, where, advice):
    plan = pass_of(where)
    [step] = plan.steps
    for path in record_files[0], record_files[2]:  # whole records, and chosen columns
        [unit] = plan_units(list_inputs([str(path)]).files, ReadingSettings())
        list(plan.read(reader := UnitReader(unit, ReadingSettings())))
        with pytest.raises(UsageError, match="none of the records has") as refusal:
            step.review(plan.steps, Review(None, True, reader.tally.step_notes, list))
        assert advice in str(refusal.value)


def test_fields_are_judged_by_the_whole_source_also_from_the_cache(tmp_path, out, small_units):
    write(tmp_path / "in/a.jsonl", lines([{"text": "a", "m": 1}]))
    other = write(tmp_path / "in/b.jsonl", lines([{"text": "b", "n": 1}]))
    settle()
    build(tmp_path / "in", out, where="n is null or n > 0")
    before = snapshot(out)
    other.unlink()
    with pytest.raises(UsageError, match=r"'n', which none .* The fields are 'text', 'm'"):
        build(tmp_path / "in", out, where="n is null or n > 0")
    assert snapshot(out) == before
    assert "none of the first" in build(tmp_path / "in", out, where="z", dry_run=True).warnings[0]


def test_each_source_of_a_mix_has_its_own_condition(record_files, tmp_path, out):
    bare = write(tmp_path / "bare.jsonl", ["x", "y"])
    sources = [
        {"name": "rich", "inputs": record_files[0], "epochs": 1},
        {"name": "bare", "inputs": bare, "epochs": 1},
    ]
    with pytest.raises(UsageError, match="none of the records of the source 'bare'"):
        build(None, out, sources=sources, where="ok")
    sources[1]["where"] = False
    build(None, out, sources=sources, where="ok", pack="none")
    assert [source["settings"].get("where") for source in manifest(out)["sources"]] == ["ok", None]
    assert len(list(pieces(out))) == 3


def test_the_ledger_and_the_drops_whatever_is_read_ahead(tmp_path, monkeypatch):
    records = [
        {"id": "a", "n": 1, "text": "kept"},
        {"id": "b", "n": 0},
        {"id": "c", "n": "1", "text": "clashes"},
        {"id": "d", "n": 1, "text": ""},
        {"n": 0, "text": 7},
        {"id": "f", "n": 1, "text": "kept too"},
    ]
    path = write(tmp_path / "a.jsonl", lines(records) + b"{broken\n")
    options = {"id_field": "id", "on_error": "skip", "max_rejected": 1, "pack": "none"}
    build(path, tmp_path / "out", where="n = 1", **options)
    found = [(row["record"], row["id"], row["reason"]) for row in drops(tmp_path / "out")]
    assert found == [(2, "b", "where"), (4, "d", "empty"), (5, None, "where")]
    made = manifest(tmp_path / "out")
    assert made["ledger"]["documents"]["dropped"] == {"where": 2, "empty": 1, "rejected": 2}
    assert made["settings"]["where"] == "n = 1"

    monkeypatch.setattr(documents, "READ_AHEAD_BYTES", 1)
    build(path, tmp_path / "one by one", where="n = 1", **options)
    assert snapshot(tmp_path / "one by one") == snapshot(tmp_path / "out")


def test_records_keep_their_ordinals_and_members(tmp_path):
    members = {f"{name}.jsonl": lines([{"text": name, "n": n}]) for n, name in enumerate("abc")}
    [batch] = batches_of(write(tmp_path / "a.tar", tar(members)), "n != 1")
    assert batch.table.select(["ordinal", "id"]).to_pydict() == {
        "ordinal": [0, 2],
        "id": ["a.jsonl", "c.jsonl"],
    }
    with pytest.raises(DataError, match=r"record 1: in 'a\.jsonl', 'n' is a number"):
        kept(tmp_path / "a.tar", "n = '1'")


def test_only_a_new_condition_redoes_the_work(record_files, out):
    wheres = ["ok", "ok", "not ok"]
    assert [build(record_files[0], out, where=w).units_tokenized for w in wheres] == [1, 0, 1]


def test_parquet_reads_only_the_columns_that_are_needed(tmp_path):
    meta = [{"score": n, "raw": "x" * 99} for n in (1, 5)]
    data = bytearray(as_parquet(pa.table({"text": ["a", "b"], "html": ["y", "z"], "meta": meta})))
    group = pq.read_metadata(io.BytesIO(data)).row_group(0)
    for column in map(group.column, range(group.num_columns)):
        if column.path_in_schema in ("html", "meta.raw"):
            start, size = column.dictionary_page_offset, column.total_compressed_size
            data[start : start + size] = b"\xff" * size
    path = write(tmp_path / "a.parquet", bytes(data))
    assert [batch.texts for batch in batches_of(path, "meta.score > 3")] == [[b"b"]]
    with pytest.raises(DataError):
        list(batches_of(path, "meta.raw != ''"))


def test_large_fields_bound_a_batch_of_records(tmp_path, monkeypatch):
    monkeypatch.setattr(documents, "BATCH_FIELD_BYTES", 25_000)
    records = numbered([{"meta": {"html": ["x" * 10_000]}}] * 7)
    batches = list(batches_of(write(tmp_path / "a.jsonl", lines(records)), None, True))
    assert [batch.records for batch in batches] == [records[:3], records[3:6], records[6:]]


def test_a_plain_build_imports_neither_step(corpus, out):
    program = (
        "import sys, textprep\n"
        "textprep.build(*sys.argv[1:], dry_run=True)\n"
        "print({'duckdb', 'textprep.steps.where', 'textprep.steps.apply'} & set(sys.modules))"
    )
    command = [sys.executable, "-c", program, corpus, out]
    assert subprocess.check_output(command, text=True) == "set()\n"


def test_every_condition_applies(tmp_path, out, command):
    records = numbered({"a": a, "b": b} for a in (0, 1, 2) for b in (0, 1))
    (path := tmp_path / "in.jsonl").write_bytes(lines(records))
    conditions = ("a = 0 or a = 2 -- not 1", "b = 1;")
    assert kept(path, conditions) == "1 5"
    flags = ["--where", "a > 0", "--where", "b = 1", "--pack", "none"]
    command("build", path, "-o", out, *flags)
    assert manifest(out)["ledger"]["documents"]["dropped"] == {"where": 4}
    assert manifest(out)["settings"]["where"] == "(a > 0) and (b = 1)"
    build(path, out, where=["a >= 0"], pack="none")
    assert manifest(out)["settings"]["where"] == "a >= 0"
    with pytest.raises(UsageError, match="not valid SQL"):
        pass_of(("a = 0) or (a = 1", "b = 1"))


TIMES = ["2023-12-31T23:00:00-05:00", "2024-01-01 01:00+02", "2024-01-01T00:30:00Z", None]


@pytest.mark.parametrize("name", ["a.jsonl", "a.csv", "us.parquet", "ns.parquet"])
def test_times_are_in_utc(tmp_path, name):
    """They are 04:00 on 1 January, 23:00 on the day before, and 00:30."""
    records = numbered({"t": time} for time in TIMES)
    data = lines(records) if name == "a.jsonl" else as_csv(records)
    if name.endswith("parquet"):
        instants = [time and dt.datetime.fromisoformat(time) for time in TIMES]
        column = pa.array(instants, pa.timestamp(name[:2], "-05:00"))
        data = as_parquet(pa.table({"text": list("0123"), "t": column}))
    path = write(tmp_path / name, data)
    expected = {
        "cast(t as timestamp) >= '2024-01-01'": "0 2",
        "t::datetime = '2024-01-01 04:00'": "0",
        "year(try_cast(t as timestamp_ns)) = 2023": "1",
        "date(t) = '2024-01-01' and t::date > date '2023-12-31'": "0 2",
        "t::time = '23:00:00'": "1",
        "cast([t] as timestamp[])[1] >= '2024-01-01'": "0 2",
        "cast(to_json(t) as timestamp) >= '2024-01-01'": "0 2",
        "t >= '2024-01-01T00:00:00Z'": "0 2",
        "t in ('2024-01-01 05:00:00+01:00', '2020-01-01')": "0",
        "t between '2023-12-31T19:00-05' and '2024-01-01 01:00'": "2",
        "t::timestamp = timestamp '2024-01-01 09:30:00 +0530'": "0",
    }
    assert {where: kept(path, where) for where in expected} == expected
    if name != "a.jsonl":
        assert kept(path, "year(t) = 2024") == "0 2"


def test_a_named_zone_counts_and_an_unknown_one_is_no_time(tmp_path):
    times = ["2023-12-31 23:00:00 America/New_York", "2024-01-01 11:00:00 PM", "23:00:00-05:00", ""]
    path = write(tmp_path / "a.jsonl", lines(numbered({"t": time} for time in times)))
    assert kept(path, "try_cast(t as timestamp) > '2024-01-01'") == "0"
    assert kept(path, "try_cast(t as time) = '04:00'") == "0 2"
    with pytest.raises(DataError, match=r"line 2.*unknown time or time zone"):
        kept(path, "cast(t as date) > '2020-01-01'")
    with pytest.raises(UsageError, match="needs the word timestamp"):
        kept(path, "coalesce(t::timestamp, '2020-01-01 00:00:00 EST') > '2020-01-01'")
