"""Records under a key, backslashes in tables, and brace patterns."""

import csv
import json
import re

import fsspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, jsonl, manifest, write
from support.input_files import read, table

from textprep import TextprepError
from textprep.readers import streams

AWKWARD = st.text(st.sampled_from('ab\\"[]{},: \n\t;é'), min_size=1)
ANY_JSON = st.recursive(
    st.none() | st.integers() | AWKWARD,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(AWKWARD, inner, max_size=3),
    max_leaves=8,
)


@given(
    st.lists(AWKWARD, max_size=4),
    st.lists(AWKWARD, min_size=1, max_size=3),
    ANY_JSON,
    st.sampled_from([None, 1]),
    st.integers(1, 9),
)
def test_records_under_a_key_are_those_that_python_wrote(
    tmp_path_factory, documents, keys, other, indent, chunk
):
    value = [{"x": other, "text": text} for text in documents]
    for key in reversed(keys):
        value = {"before": other, key: value, "after": [{"text": "no"}, other]}
    page = json.dumps(value, indent=indent) + "\n"
    file = write(tmp_path_factory.getbasetemp() / "pages.json", page.encode() * 2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(streams, "BUFFER_BYTES", chunk)
        patch.setattr("textprep.readers.detection.HEAD_BYTES", 4)
        assert read(file, records_field=".".join(keys)) == documents * 2


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{"data": [{"text": "a"}', "record 2: .*cut short"),
        ('{"data": [{"text": "a"}]', "cut short"),
        ('{"data": [{"text": "a"} {"text": "b"}]}', "lacks a comma"),
        ('{"data": [{"text": "a"}, "b"]}', "record 2: found '\"b\"'"),
        ('{"data": [{"text": "a"}]}\n{"error": "try later"}', "record 2: .*no list under 'data'"),
        ('{"rows": [{"text": "a"}]}', "Try --records-field 'rows'"),
        ('{"data": {"text": ["a"]}}', "no list under"),
        ('[{"text": "a"}]', "Leave out --records-field"),
        ('// a note\n{"data": []}', "not valid JSON .'//' outside any object"),
        ('{"data": [{"text": "a"}]]', "not valid JSON"),
    ],
)
def test_a_wrong_wrapper_is_refused(data, cause, tmp_path):
    with pytest.raises(TextprepError, match=cause):
        read(write(tmp_path / "a.json", data.encode()), records_field="data")


def test_the_record_limit_is_not_a_limit_on_the_wrapper(tmp_path, out, small_units):
    wrapped = json.dumps({"data": [{"text": "word " * 20}] * 1000}).encode()
    file = write(tmp_path / "a.json", wrapped)
    with pytest.raises(TextprepError, match="records_field='data'"):
        build(file, out, max_record_size=1000)
    ledger = build(file, out, max_record_size=1000, records_field="data").ledger
    assert ledger.documents.written == 1000
    assert manifest(out)["settings"]["records_field"] == "data"


# As Spark 4 wrote them.
FROM_SPARK = {
    r'"She said \"go\" and left."': 'She said "go" and left.',
    r"C:\dir\new": r"C:\dir\new",
    r'"C:\\dir, x"': r"C:\dir, x",
    "ends\\": "ends\\",
    r'"ends, \\"': "ends, \\",
    r'"5\""': '5"',
    '"a\nb \\"c\\"\n\\\\\\"d"': 'a\nb "c"\n\\"d',
    r"\\srv\x": r"\\srv\x",
}


def test_sparks_backslashes(tmp_path):
    data = "id,text\n" + "".join(f"{n},{cell}\n" for n, cell in enumerate(FROM_SPARK))
    file = write(tmp_path / "a.csv", data.encode())
    assert read(file, csv_escapes="quoted") == list(FROM_SPARK.values())


@given(st.lists(AWKWARD.filter(str.strip), max_size=4), st.sampled_from(",\t"))
def test_backslashes_as_python_and_as_spark_write_them(tmp_path_factory, documents, separator):
    file = tmp_path_factory.getbasetemp() / "escaped.csv"
    rows = [("text", "id"), *((text, number) for number, text in enumerate(documents))]
    for quoting in (csv.QUOTE_ALL, csv.QUOTE_MINIMAL):
        dialect = {"delimiter": separator, "escapechar": "\\", "doublequote": False}
        write(file, table(rows, quoting=quoting, **dialect))
        assert read(file, csv_escapes="anywhere") == documents

    def as_spark(text):
        escaped = re.sub(r'([\\"])', r"\\\1", text)
        return f'"{escaped}"' if re.search(f'[{separator}"\n]', text) else text

    write(file, "".join(f"{as_spark(text)}{separator}{id}\n" for text, id in rows).encode())
    assert read(file, csv_escapes="quoted") == documents


def test_braces_name_each_file_and_miss_none(tmp_path):
    for name in ("x-00", "x-01", "x-02", "x-03", "y-00"):
        write(tmp_path / f"{name}.jsonl", [name])
    assert read(tmp_path / "x-{00..02}.jsonl") == ["x-00", "x-01", "x-02"]
    assert read(tmp_path / "{y,x}-*0.jsonl") == ["x-00", "y-00"]
    with pytest.raises(TextprepError, match=r"x-04\.jsonl, which .*x-\{02\.\.04\}"):
        read(tmp_path / "x-{02..04}.jsonl")
    with pytest.raises(TextprepError, match="over 1,000,000 names"):
        read(tmp_path / "{0..9999999999}.jsonl")
    assert read(write(tmp_path / "x-{00..02}.jsonl", ["as spelled"])) == ["as spelled"]


def test_braces_in_a_url(tmp_path):
    names = [f"{number:03}" for number in range(30)]
    root = f"memory://{tmp_path.name}"
    fsspec.filesystem("memory").pipe({f"{root}/{name}.jsonl": jsonl([name]) for name in names})
    assert read(root + "/{000..024}.jsonl") == names[:25]
