"""Conversations with tool calls, on their way through a table."""

import json

import datasets
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import SMOL, build, write
from support.chats import CHATML, TOOLS, assistant, call, marked, result, user, write_chats
from support.records import curate

from textprep import TextprepError

TEMPLATE = "{{ tools | tojson }}" + CHATML.replace(
    "{{ m.content }}",
    "{{ m.content }}{% for call in m.tool_calls %}{{ call.function | tojson }}{% endfor %}",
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


def test_parquet_keeps_tools_arguments_and_results_as_they_are(tmp_path, built):
    clock = [{"type": "function", "function": {"name": "clock"}}]
    arguments = [{"a": 1, "b": None}, {"b": "x", "a": 2.5}, '{"c": [1, "two"]}']
    records = [
        calling(given, tools=tools)
        for given, tools in zip(arguments, [TOOLS, clock, TOOLS], strict=True)
    ]
    records[0]["messages"] += [result({"z": 1, "y": None}), assistant("Done")]
    records[1]["messages"][0]["content"] = [{"type": "text", "text": "In parts"}]
    file = write_chats(tmp_path / "a.jsonl", records)
    assert curate(file, tmp_path / "kept", chat=True).warnings == []
    curate(tmp_path / "kept", tmp_path / "again", chat=True, format="jsonl")
    assert built(tmp_path / "kept") == built(file) == built(tmp_path / "again")

    rows = pq.read_table(tmp_path / "kept/train").to_pylist()
    calls = [row["messages"][1]["tool_calls"][0]["function"] for row in rows]
    assert [json.dumps(json.loads(call["arguments"])) for call in calls] == list(
        map(json.dumps, arguments)
    )
    loaded = datasets.load_dataset(str(tmp_path / "kept"), split="train", cache_dir=tmp_path / "hf")
    assert loaded["tools"][1] == clock


def test_any_number_of_argument_names_fits_in_parquet(tmp_path):
    file = write_chats(tmp_path / "a.jsonl", [calling({f"name{n}": n}) for n in range(1100)])
    assert curate(file, tmp_path / "kept", chat=True).ledger.documents.written == 1100


@pytest.mark.ray
@pytest.mark.any_ray
def test_a_ray_dataset_must_have_its_arguments_as_text(tmp_path, out, on_ray):
    import ray.data

    job = {"chat": True, "tokenizer": SMOL, "executor": "ray"}
    job["chat_template"] = write(tmp_path / "template.jinja", TEMPLATE.encode())
    record = calling({"b": 1, "a": 2})
    with pytest.raises(TextprepError, match=r"'messages.tool_calls.function.arguments'.*JSON text"):
        build(ray.data.from_items([record]), out, **job)
    build(ray.data.from_items([{"messages": json.dumps(record["messages"])}]), out, **job)
    assert '{"b": 1, "a": 2}' in marked(out)[0]
