"""With `--clean pii`, no view and no other field shows an address, or a part of one."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, write

import textprep
from textprep.cleaning import mask_cause

ADDRESS, IP = "zelda.quixote@hyrule-castle.org", "93.184.216.34"
EMAIL = "email@example.com"


def lines(*records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def assert_is_private(shown):
    assert not [part for part in ("zeld", "xote", "hyru", "castle", "93.184") if part in shown]


def failing(record):
    if record.get("fails"):
        raise ValueError(f"{'x ' * 138}{record['text']}")
    return record["text"]


def test_every_view_is_masked(tmp_path, out, command, inspect):
    # An excerpt has 300 or 400 characters, so these are cut within the address.
    texts = [f"{'a' * length} {ADDRESS} {IP}" for length in (1, 292, 392)]
    data = lines(*({"text": text, "n": n} for text in texts for n in (0, 1, 1)))
    data += lines(
        {"text": ADDRESS, "n": f"to {ADDRESS} now"}, {"text": ADDRESS, "n": 1, "fails": 1}
    )
    data += b'{"text": "' + ADDRESS.encode().replace(b"@", b"\xe9@") + b'"}\n'
    settings = {"on_error": "skip", "max_rejected": 1, "dedup": True, "seq_len": 16}
    path = write(tmp_path / "a.jsonl", data)
    build(path, out, clean="pii", where="n > 0", apply=failing, **settings)

    command("report", out, "-o", tmp_path / "report.html")
    [rejected] = out.glob("rejected/*")
    assert len(rejected.read_text().splitlines()) == 3
    views = [
        (tmp_path / "report.html").read_text(),
        inspect(out, "--dropped"),
        inspect(out, "--dropped", "--json"),
        inspect(out, "--id", "a.jsonl:2"),
        inspect(out, "--id", "a.jsonl:10", "--json"),
    ]
    assert all(EMAIL in view for view in views)
    assert_is_private("".join([*views, rejected.read_text()]))


def test_each_source_is_shown_as_it_is_cleaned(tmp_path, out, dropped):
    data = lines({"text": ADDRESS, "n": 0}, {"text": "kept", "n": 1})
    sources = [
        {"name": name, "inputs": write(tmp_path / f"{name}.jsonl", data), "epochs": 1, "clean": how}
        for name, how in [("code", []), ("web", ["pii"])]
    ]
    build(None, out, sources=sources, where="n > 0", pack="none")
    assert [drop["text"] for drop in dropped(out)] == [ADDRESS, EMAIL]


def test_a_benchmark_item_gives_no_address_away(tmp_path, out, inspect):
    item = f"Who wrote to {ADDRESS} " + " ".join(f"word{n}" for n in range(40))
    quiz = write(tmp_path / "quiz.jsonl", lines({"question": item}))
    path = write(tmp_path / "a.jsonl", [item, "kept"])
    build(path, out, clean="pii", decontaminate=quiz, pack="none")
    shown = inspect(out, "--dropped")
    assert "The item:" in shown and shown.count(EMAIL) == 2
    assert_is_private(shown)


@pytest.mark.parametrize(
    ("cause", "expected"),
    [
        ("found 'Write to zelda.quixo' where it's wrong", "found '…' where it's wrong"),
        ("found b'zelda.quixote.of.hyr' here", "found '…' here"),
        ("raised ValueError: no zelda@hyr", "raised ValueError: no …"),
        (f"raised KeyError: '{ADDRESS}'", f"raised KeyError: '{EMAIL}'"),
        ("--apply 'a:b' raised KeyError: 'title'", None),
        ("in 'a/1.json', no field 'text'; the fields are 'meta.x', 'body'", None),
    ],
)
def test_a_cause_keeps_names_and_loses_excerpts(cause, expected):
    assert mask_cause(cause) == mask_cause(expected or cause) == (expected or cause)


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_curate_masks_every_field_but_the_id(tmp_path, out, name):
    def record(address, ip):
        return {
            "text": address,
            "html": f"<a href='mailto:{address}'>",
            "meta": {"id": ADDRESS, "hops": [{"ip": ip, "n": 1}], "raw": json.dumps(f"\n{ip}")},
        }

    path = write(tmp_path / name, lines(record(ADDRESS, IP)))
    if name == "a.parquet":
        pq.write_table(pa.Table.from_pylist([record(ADDRESS, IP)]), path)
    textprep.curate(path, out, clean="pii", id_field="meta.id", executor="inline")
    assert pq.read_table(out / "train").to_pylist() == [record(EMAIL, "192.0.2.1")]
