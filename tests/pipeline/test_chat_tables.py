"""Conversations with tool calls, on their way through a table."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SMOL, build
from support.chats import CHATML, TOOLS, assistant, call, marked, user, write_chats
from support.records import curate

TEMPLATE = "{{ tools | tojson }}" + CHATML.replace(
    "{{ m.content }}",
    "{{ m.content }}{% for own in m.tool_calls %}{{ own.function | tojson }}{% endfor %}",
)


def calling(arguments, **fields):
    return {"messages": [user("?"), assistant("", tool_calls=[call(arguments)])], **fields}


@pytest.fixture
def built(tmp_path, out):
    """Gives the texts that a build makes of an input."""
    template = tmp_path / "template.jinja"
    template.write_text(TEMPLATE)

    def texts_of(inputs):
        build(inputs, out, chat=True, tokenizer=SMOL, chat_template=template, allow_shrink=True)
        return marked(out)

    return texts_of


def test_json_lines_get_no_argument_that_only_a_table_had(tmp_path, built):
    clock = [{"type": "function", "function": {"name": "clock"}}]
    records = [calling({"city": "Rome"}, tools=TOOLS), calling({"day": 3}, tools=clock)]
    pq.write_table(pa.Table.from_pylist(records), tmp_path / "a.parquet")
    curate(tmp_path / "a.parquet", tmp_path / "kept", chat=True)  # leaves records with nulls cached
    curate(tmp_path / "a.parquet", tmp_path / "kept", chat=True, format="jsonl")
    texts = built(tmp_path / "kept")
    assert texts == built(tmp_path / "a.parquet") and "null" not in "".join(texts)


def test_parquet_warns_of_what_json_lines_keep(tmp_path, built):
    records = [calling({"a": 1, "b": None}), calling({"b": "x", "a": 2.5})]
    file = write_chats(tmp_path / "a.jsonl", records)
    [warning] = curate(file, tmp_path / "kept", chat=True).warnings
    assert "the same keys and types" in warning
    assert curate(file, tmp_path / "kept", chat=True, format="jsonl").warnings == []
    assert '{"a": 1, "b": null}' in built(tmp_path / "kept")[0]

    write_chats(file, [calling('{"a": 1}')])
    assert curate(file, tmp_path / "as-text", chat=True).warnings == []
