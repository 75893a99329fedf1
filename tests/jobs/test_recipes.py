"""The presets that follow published recipes, and what a job says of domains and languages."""

import json
import re
from collections import Counter

import pytest
from support import ROOT, build, data_file, manifest, settle, snapshot, write
from support.crawls import page, warc
from support.fasttext_models import quality_model
from support.records import curate, lines, stored
from support.stories import STORIES

import textprep
from textprep import TextprepError
from textprep.config.jobs import BuildJob
from textprep.config.loading import load_job
from textprep.inspection.report import render
from textprep.outputs import breakdown


@pytest.fixture(scope="module")
def english():
    pages = data_file("web/pages.jsonl").read_text().split("\n")[:30]
    return [json.loads(line)["text"] for line in pages]


@pytest.fixture(scope="module")
def crawl(english, tmp_path_factory):
    folder = tmp_path_factory.mktemp("crawl")
    sent = {f"http://www.site{n % 3}.org/{n}": page(text) for n, text in enumerate(english)}
    write(folder / "a.warc.gz", warc(sent | {"http://spam.org/": page("Buy")}, gzip=True))
    sent = {f"http://{code}.example/": page(text) for code, text in STORIES.items()}
    sent["http://site0.org/copy"] = page(STORIES["de"])
    sent["http://site0.org/loud"] = page(STORIES["en"][:-20] + "\nSIGN UP NOW FOR MORE OF THIS")
    write(folder / "b.warc.gz", warc(sent, gzip=True, crawl="OTHER"))
    settle()
    return folder


def steps_of(preset, **flags):
    return list(load_job(BuildJob, "in", {"preset": preset, "output": "out", **flags}).steps)


def test_fineweb_gives_the_same_from_warc_as_from_its_texts(crawl, tmp_path, out):
    curate(crawl, tmp_path / "texts")
    curate(tmp_path / "texts", tmp_path / "two_jobs", preset="fineweb")
    summary = curate(crawl, out, preset="fineweb")
    assert stored(out) == stored(tmp_path / "two_jobs") and 10 < len(stored(out)) < 32
    assert {name for name, counts in summary.languages.items() if counts.kept} == {"en"}


def test_a_recipe_is_the_list_that_its_file_shows(crawl, tmp_path, out):
    copy = write(tmp_path / "mine.toml", (ROOT / "jobs/fineweb.toml").read_bytes())
    build([copy, crawl], tmp_path / "from_copy")
    build(crawl, out, preset="fineweb")
    assert snapshot(out) == snapshot(tmp_path / "from_copy")


def test_fineweb_2_keeps_every_language_and_dedups_within_each(crawl, out):
    summary = curate(crawl, out, preset="fineweb-2")
    kept = {record["url"]: record["detected_language"] for record in stored(out)}
    assert all(kept[f"http://{code}.example/"] == code for code in STORIES)
    assert summary.ledger.documents.dropped["near_duplicate"] == 2
    assert {name: c.kept for name, c in summary.languages.items() if c.kept} == Counter(
        kept.values()
    )


def test_dclm_recipe_with_another_classifier(crawl, tmp_path, out):
    model = {"classifier": quality_model(tmp_path), "classifier_label": "good", "min_score": 0}
    dropped = curate(crawl, out, preset="dclm-recipe", **model).ledger.documents.dropped
    assert {"language", "refinedweb.max_removed_words"} <= dropped.keys()
    assert stored(out) and not any(re.search("https?://", r["text"]) for r in stored(out))


def test_flags_change_add_and_remove_a_recipes_steps():
    flags = {"language": "de", "near_dedup": False, "blocklist": "list", "dedup_lines": 9}
    assert steps_of(
        "fineweb-2", **flags, dedup_within="crawl", thresholds=["gopher.min_words=9"]
    ) == [
        {"blocklist": "list"},
        {"extract": "auto"},
        {"language": "de", "language_threshold": 0.65},
        {
            "quality": ["gopher-repetition", "fineweb", "gopher"],
            "thresholds": ["gopher.min_words=9"],
        },
        {"clean": ["mojibake", "pii"]},
        {"dedup_lines": 9, "dedup_within": "crawl"},
    ]
    assert steps_of("dclm-recipe", min_score=0.5)[-1]["classifier_label"] == "hq"
    assert steps_of("dclm-recipe", classifier="a.bin")[-1] == {"classifier": "a.bin"}
    with pytest.raises(TextprepError, match="--min-score has no effect beside steps"):
        steps_of("fineweb-2", min_score=0.9)
    with pytest.raises(TextprepError, match="steps of its own"):
        steps_of("fineweb-2", steps=[{"dedup": True}])


def test_the_breakdown_counts_what_the_lists_of_drops_show(
    crawl, tmp_path, out, dropped, monkeypatch, small_units
):
    monkeypatch.setattr(breakdown, "BUCKET_DOCUMENTS", 10)
    curate(crawl, tmp_path / "all", language="any", language_threshold=0)
    pages = {record["url"]: record for record in stored(tmp_path / "all")}
    blocklist = write(tmp_path / "list", b"spam.org")
    build(crawl, out, preset="fineweb", blocklist=blocklist, dedup_lines=2, min_tokens=300)
    gone = {drop.get("id") for drop in dropped(out)}

    def counted(field):
        counts = {}
        for url, record in pages.items():
            side, size = "dropped" if url in gone else "kept", len(record["text"].encode())
            if url != "http://spam.org/" or field == "domain":  # it is blocked, so it has no text
                counts.setdefault(record[field], Counter()).update(
                    {side: 1, f"{side}_bytes": size * (url != "http://spam.org/")}
                )
        return {name: +found for name, found in counts.items()}

    found = manifest(out)["breakdown"]
    for key, field in (("domains", "domain"), ("languages", "detected_language")):
        assert {name: +Counter(counts) for name, counts in found[key].items()} == counted(field)
    assert found["all_domains"]["kept"] == manifest(out)["ledger"]["documents"]["written"]
    assert re.search(r"By domain.*<bdi>site1.org<.*By language.*<bdi>ja<", render(str(out)), re.S)


def test_only_the_largest_domains_are_listed_and_their_names_stay_text(tmp_path, out):
    records = [{"text": STORIES["de"], "url": f"http://d{n}.org"} for n in range(40)]
    records += [{"text": STORIES["ru"], "domain": "<b>x</b>"}] * 2 + [{"text": STORIES["de"]}]
    build(write(tmp_path / "a.jsonl", lines(records)), out, language="de")
    found = manifest(out)["breakdown"]
    assert len(found["domains"]) == 26 and found["domains"]["<b>x</b>"]["dropped"] == 2
    assert (found["all_domains"]["kept"], found["languages"]["de"]["kept"]) == (40, 41)
    assert "&lt;b&gt;x&lt;/b&gt;" in render(str(out))


def test_a_new_measure_tokenizes_nothing_though_pii_has_cost_the_stored_texts(crawl, out):
    build(crawl, out, clean="pii")
    assert build(crawl, out, clean="pii", near_dedup=True).units_tokenized == 0


@pytest.mark.ray
@pytest.mark.any_ray
def test_ray_gives_the_inline_bytes(crawl, tmp_path, out, on_ray):
    blocklist = write(tmp_path / "list", b"spam.org")
    settings = {"preset": "fineweb-2", "blocklist": blocklist, "dedup_lines": 1}
    build(crawl, tmp_path / "inline", **settings)
    assert textprep.build(crawl, out, **settings).executor == "ray"
    assert snapshot(out) == snapshot(tmp_path / "inline")
