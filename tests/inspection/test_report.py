import json
import shutil
from collections import Counter
from html.parser import HTMLParser

import numpy as np
import pytest
from support import build, cli, manifest, pieces, reference, shards, snapshot, texts, write

from textprep import TextprepError
from textprep.dataset.manifest import SourceRecord, load_manifest
from textprep.dataset.versions import load_previous_manifest
from textprep.errors import UsageError
from textprep.inspection.report import charts, compare_manifests, render, write_report
from textprep.inspection.report.shards import measure_shards, sample_rows

PACKS = [
    {"pack": "concat", "seq_len": 64},
    {"pack": "best-fit", "seq_len": 64, "overflow": "chop"},
    {"pack": "pad", "seq_len": 64, "overflow": "chop"},
    {"pack": "none"},
]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.parts = Counter(), [], []
        self.feed(html)
        self.text = " ".join("".join(self.parts).split())

    def handle_starttag(self, tag, attributes):
        self.tags[tag] += 1
        self.links += [value for name, value in attributes if name.endswith(("href", "src"))]

    def handle_data(self, data):
        self.parts.append(data)


@pytest.mark.parametrize("settings", PACKS, ids=lambda settings: settings["pack"])
def test_histograms_and_rows_agree_with_the_shards(settings, corpus, out):
    build(corpus, out, shard_size=8000, **settings)
    loaded, seq_len = load_manifest(str(out)), settings.get("seq_len")
    found = measure_shards(str(out), loaded)
    assert found.shards_read == found.shards > 2
    encoded = {
        (f"{file}.jsonl", record): [*reference()(text), loaded.layout.eos_id]
        for file in range(5)
        for record, text in enumerate(texts(40, seed=file), 1)
    }
    bins = [(len(ids) - 1).bit_length() for ids in encoded.values()]
    assert found.lengths[0].tolist() == np.bincount(bins, minlength=63).tolist()
    if seq_len:
        ids = np.concatenate([np.load(out / shard["path"]) for shard in shards(out)])
        assert found.fill.sum() == len(ids) and found.fill[-1] < len(ids)
    if settings["pack"] == "pad":
        deciles = [piece["length"] * 10 // seq_len for piece in pieces(out)]
        assert found.fill.tolist() == np.bincount(deciles, minlength=11).tolist()
    rows = list(sample_rows(str(out), loaded))
    assert len(rows) == 4
    for row in rows:
        shown = [i for piece in row.pieces for span in piece.head for i in span.ids]
        assert not seq_len or shown == ids[row.number, : seq_len - row.padding].tolist()
        for piece in row.pieces:
            head = [i for span in piece.head for i in span.ids]
            assert head == encoded[piece.file, piece.record][piece.offset :][: len(head)]
    page = Page(render(str(out)))
    assert page.tags["svg"] == (2 if seq_len else 1)
    assert "no earlier version" in page.text and "evenly spaced" not in page.text


def test_a_sample_of_shards_is_stated(corpus, out, monkeypatch):
    monkeypatch.setattr("textprep.inspection.report.shards.MOST_SHARDS", 2)
    build(corpus, out, seq_len=64, shard_size=8000, format="parquet")
    assert f"sample: 2 of {len(shards(out))} shards" in Page(render(str(out))).text


def test_text_and_names_cannot_drive_the_page(tmp_path, out):
    text = '</span><script>alert("日本語")</script>\x1b[0m\u202e'
    build(write(tmp_path / "<img src=x>\x07.jsonl", [text]), out)
    html = render(str(out))
    page = Page(html)
    assert not page.tags["script"] and not page.tags["img"]
    assert all(link.startswith("#") for link in page.links)
    assert '</span><script>alert("日本語")</script>\\x1b[0m\\u202e<|endoftext|>' in page.text
    assert "<img src=x>\\x07.jsonl, record 1" in page.text
    assert f'title="{" ".join(map(str, reference()("本")))}">本<' in html


def test_a_chart_shows_a_name_as_it_is():
    chart = Page(charts.draw_shares([SourceRecord("$\\x$<b>\x1b日", {}, 1, 1, 1, 1, 1, 1.0)]))
    assert "$\\x$<b>\\x1b日" in chart.text and not chart.tags["b"]


def test_a_mix_shows_each_source(corpus, out):
    sources = [{"name": f"s{n}", "inputs": corpus / f"{n}.jsonl", "epochs": n} for n in (1, 2)]
    build(None, out, sources=sources)
    found = measure_shards(str(out), load_manifest(str(out)))
    assert found.lengths.sum(axis=1).tolist() == [40, 80]
    page, records = Page(render(str(out))), manifest(out)["sources"]
    total = sum(record["tokens_written"] for record in records)
    for record in records:
        assert f"got {record['tokens_written'] / total:.1%}" in page.text
        assert f"{record['text_bytes'] / record['tokens_encoded']:.2f}" in page.text


@pytest.mark.parametrize("state", ["kept", "deleted"])
def test_the_change_since_the_last_version(state, corpus, out):
    build(corpus, out, seq_len=64, keep_versions=2)
    (corpus / "0.jsonl").unlink()
    write(corpus / "1.jsonl", texts(10, seed=8))
    write(corpus / "5.jsonl", texts(5, seed=9))
    build(corpus, out, seq_len=32, keep_versions=2)
    if state == "deleted":
        shutil.rmtree(out / ".textprep")
    changes = compare_manifests(load_previous_manifest(str(out)), load_manifest(str(out)))
    assert ("Documents written", 200, 135) in changes.counts
    text = Page(render(str(out))).text
    assert "Inputs added: 1 5.jsonl Inputs changed: 1 1.jsonl Inputs removed: 1 0.jsonl" in text
    assert "seq_len: 64 → 32" in text


def test_the_command_replaces_only_its_own_page(corpus, out, tmp_path, command):
    build(corpus, out)
    before, page = snapshot(out), tmp_path / "report.html"
    assert cli("report", out, cwd=tmp_path).returncode == 0
    assert page.read_text() == render(str(out)) and snapshot(out) == before
    write_report(str(out), str(page))
    page.write_text("mine")
    with pytest.raises(UsageError, match="is no textprep report"):
        command("report", out, "-o", page)
    assert page.read_text() == "mine"
    with pytest.raises(TextprepError, match="is no textprep report"):
        write_report(str(out), str(corpus))
    (tmp_path / "link").symlink_to(out)
    with pytest.raises(TextprepError, match="inside the dataset"):
        write_report(str(out), str(tmp_path / "link/report.html"))


def test_damage_and_other_kinds_are_clear_errors(corpus, out):
    build(corpus, out)
    for file in (shards(out)[0], shards(out)[0]["index"]):
        (out / file["path"]).write_bytes(b"cut")
        with pytest.raises(TextprepError, match=f"{file['path']} is damaged"):
            render(str(out))
    samples = {"max_seq_length": 8, "blank_id": 0, "sop_id": 0, "is_single_token": None}
    other = manifest(out) | {"kind": "evaluation", "samples": samples | {"kind": "generation"}}
    (out / "manifest.json").write_text(json.dumps(other))
    with pytest.raises(TextprepError, match="of the kind 'evaluation'"):
        render(str(out))
