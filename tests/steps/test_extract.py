"""`extract`: its texts, its limits, and its place among the steps."""

import json
import re
from collections import Counter
from statistics import harmonic_mean, mean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import build, data_file, documents, manifest, reference, settle, snapshot, write
from support.crawls import articles, crawl_of, note_of, page, warc
from support.records import curate, lines, stored

import textprep
from textprep import TextprepError
from textprep.engine.gc import gc
from textprep.steps.extract import step as extract
from textprep.steps.extract.survey import survey


@pytest.fixture
def extracted(monkeypatch):
    """The pages that an extractor has been given."""
    pages, honest = [], extract.extract_text
    monkeypatch.setattr(extract, "extract_text", lambda h, e: pages.append(h) or honest(h, e))
    return pages


def shingles(text):
    words = re.findall(r"\w+", text)
    return Counter(tuple(words[start : start + 4]) for start in range(len(words) - 3))


@pytest.mark.parametrize(("extractor", "least"), [(None, 0.93), ("trafilatura", 0.95)])
def test_f1_on_labelled_articles(extractor, least, out):
    """As scrapinghub/article-extraction-benchmark scores it, on its authors' labels."""
    curate(data_file("html/articles.warc.gz"), out, extract=extractor)
    labels = json.loads(data_file("html/articles.json").read_text())
    found = {record["url"]: shingles(record["text"]) for record in stored(out)}
    pairs = [(found[url], shingles(text)) for url, text in labels.items()]
    precision = mean((ours & true).total() / ours.total() for ours, true in pairs)
    recall = mean((ours & true).total() / true.total() for ours, true in pairs)
    assert len(pairs) == 46 and harmonic_mean([precision, recall]) >= least


def test_html_in_a_field_and_in_files(tmp_path, out):
    text = "Привет, мир"
    records = [{"html": page(text), "n": 1}, {"html": "no\ntags", "n": 2}, {"html": "<p></p>"}]
    file = write(tmp_path / "a.jsonl", lines(records))
    ledger = curate(file, out, extract="resiliparse", text_field="html").ledger
    assert stored(out) == [{"html": text, "n": 1}, {"html": "no\ntags", "n": 2}]
    assert ledger.documents.dropped == {"bad_page.no_text": 1}

    write(tmp_path / "site/a.html", ('<meta charset="windows-1251">' + page(text)).encode("cp1251"))
    write(tmp_path / "site/b.HTM", page(text).encode("utf-16"))
    write(tmp_path / "site/c.html", page(text).replace("><", ">\r\n<").encode("utf-8-sig"))
    build(tmp_path / "site", tmp_path / "built", extract="resiliparse", eos=False)
    assert documents(tmp_path / "built") == [reference()(text)] * 3


def test_html_files_stay_source_code_without_the_step(tmp_path, out):
    curate(write(tmp_path / "a.html", page("a").encode()), out)
    assert stored(out) == [{"text": page("a")}]


HOSTILE = {
    "over 512 levels": "<div>x" * 90_000,
    "over 512 levels ": "<span><div></span><!-- </div> --><script></div></script>x" * 600,
    "over 100,000 tags": "<p>x" * 100_001,
    "over 10,000 options": "<select>" + "<option>x" * 90_000,
    "over 10,000 attributes in one tag": f"<p {' '.join(f'a{n}=1' for n in range(200_000))}>x",
    "too many formatting tags are never closed": "".join(f"<p><b id={n}>x" for n in range(40_000)),
    "over 5 MiB": "<p>" + "é" * (3 << 20),
}
LARGE_BUT_SOUND = [
    "<div>" * 400 + "<p>Deep text</p>",
    "<p><font size=2>An old page that never closes its tags" * 5000,
    "".join(f"<p><b id={n}>Closed</b> again</p>" for n in range(5000)),
    f"<svg><path d='{'M 1 2 ' * 20_000}'/></svg><p>A drawing</p>",
]


def test_a_page_past_a_limit_is_dropped_without_being_extracted(tmp_path, out, dropped):
    """Each of these would take a parser minutes, and so the test."""
    records = [{"text": html} for html in [*HOSTILE.values(), *LARGE_BUT_SOUND]]
    ledger = curate(write(tmp_path / "a.jsonl", lines(records)), out, extract="resiliparse").ledger
    assert list(map(note_of, dropped(out))) == list(map(str.strip, HOSTILE))
    assert ledger.documents.dropped == {"bad_page.too_deep": 3, "bad_page.too_large": 4}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"extract": "resiliparse"}, "no HTML in the text field.*text_field"),
        ({"extract": "justext"}, "cannot be 'justext'"),
        ({"extract": "resiliparse", "chat": True}, "no effect with chat"),
        ({"steps": [{"quality": "gopher"}, {"extract": "resiliparse"}]}, "would judge raw HTML"),
        ({"steps": [{"extract": "resiliparse"}] * 2}, "In step 2: An earlier step has extracted"),
    ],
)
def test_mistakes(settings, message, tmp_path, out):
    file = write(tmp_path / "a.jsonl", lines([{"text": "a < b", "html": page("a")}]))
    with pytest.raises(TextprepError, match=message):
        build(file, out, **settings)


def test_a_missing_extractor_names_its_extra(tmp_path, out, monkeypatch):
    def version(name):
        raise extract.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(extract.metadata, "version", version)
    with pytest.raises(TextprepError, match=r"pip install '\.\[trafilatura\]'"):
        build(write(tmp_path / "a.warc", crawl_of("a")), out, extract="trafilatura")


@pytest.fixture
def crawl(tmp_path, small_units):
    for seed in range(3):
        write(tmp_path / f"crawl/{seed}.warc.gz", crawl_of(articles(10, seed), gzip=True))
    settle()
    return tmp_path / "crawl"


def test_a_page_is_extracted_once_whatever_follows(crawl, out, tmp_path, extracted):
    build(crawl, out)
    build(crawl, tmp_path / "named", extract="resiliparse")
    assert snapshot(out) == snapshot(tmp_path / "named") and len(extracted) == 60
    write(crawl / "3.warc", crawl_of(["one more"]))
    write(crawl / "4.jsonl", ["and a text"])
    later = {"clean": "squeeze", "where": "length(text) < 300", "dedup": True}
    build(crawl, out, **later)
    assert len(extracted) == 61
    build(crawl, tmp_path / "fresh", **later)
    assert snapshot(out) == snapshot(tmp_path / "fresh")
    texts = [text for seed in range(3) for text in articles(10, seed)]
    assert len(documents(out)) == sum(len(text) < 300 for text in texts) + 2


def test_a_list_of_steps_may_judge_the_url_first(tmp_path, out, extracted):
    sent = {"http://a.org/": page("a"), "http://b.org/": page("b"), "http://c.org/": page("")}
    steps = [{"where": "domain <> 'b.org'"}, {"extract": "resiliparse", "name": "html"}]
    ledger = curate(write(tmp_path / "a.warc", warc(sent)), out, steps=steps).ledger
    assert extracted == [page("a"), page("")]
    assert ledger.documents.dropped == {"not_a_page": 1, "where": 1, "html.no_text": 1}


def test_only_a_mixs_crawl_is_extracted(crawl, tmp_path, out, dropped):
    plain = write(tmp_path / "a.jsonl", lines([{"text": "<b>a</b>", "url": "http://a.org"}] * 2))
    sources = [{"name": "books", "inputs": plain}, {"name": "web", "inputs": crawl / "0.warc.gz"}]
    blocklist = write(tmp_path / "list.txt", b"example.org/0")
    curate(
        None,
        out,
        sources=sources,
        steps=[{"blocklist": blocklist}, {"dedup": True, "name": "copy"}],
    )
    assert [record["text"] for record in stored(out)] == ["<b>a</b>", *articles(10)[1:]]
    assert [drop["reason"] for drop in dropped(out)] == ["copy", "not_a_page", "blocked"]
    steps = [source["settings"]["steps"] for source in manifest(out)["sources"]]
    assert [[next(iter(step)) for step in some] for some in steps] == [
        ["blocklist", "dedup"],
        ["blocklist", "extract", "dedup"],
    ]


def test_an_append_extracts_only_the_new_files(crawl, out, extracted):
    build(crawl, out, append=True, dedup=True)
    write(crawl / "3.warc", crawl_of([articles(1)[0], "new"], host="new.org"))
    summary = build(crawl, out, append=True, dedup=True)
    assert (len(extracted), summary.appended.documents.written) == (32, 1)
    counts = manifest(out)["breakdown"]["domains"]
    assert {name: (c["kept"], c["dropped"]) for name, c in counts.items()} == {
        "example.org": (30, 0),
        "new.org": (1, 1),
    }


def test_inspect_shows_a_pages_text_with_or_without_the_cache(crawl, out, dropped):
    build(crawl, out, min_tokens=60)
    texts = {(f"{s}.warc.gz", n + 2): t for s in range(3) for n, t in enumerate(articles(10, s))}
    for _ in range(2):
        drops = dropped(out, "--reason", "too_short")
        assert drops and all(d["text"] == texts[d["file"], d["record"]] for d in drops)
        gc(str(out), None, keep_current=False)


def test_the_other_commands_take_a_crawl_or_say_what_does(crawl, out):
    assert build(crawl, out, dry_run=True).units_tokenized == 3
    trained = textprep.train_bpe(crawl, out, vocab_size=300, executor="inline")
    texts = [text for seed in range(3) for text in articles(10, seed)]
    assert trained.ledger.text_bytes == sum(len(text.encode()) for text in texts)
    with pytest.raises(TextprepError, match="Give it to textprep build or curate"):
        textprep.train_words(crawl, out.with_name("words"), executor="inline")


def plain_survey(html):
    visible = re.sub(r"(?s)<!(?=--).*?(-->|\Z)|(<script>).*?(?=</script>|\Z)", r"\2", html.lower())
    tags = re.findall(r"<(/?)([a-z]+)([^<>]*)", visible)
    now, most, variants, most_open = Counter(), Counter(), {"b": set(), "font": set()}, 0
    for is_end_tag, name, attributes in tags:
        if is_end_tag:
            now[name] = max(now[name] - 1, 0)
        elif name != "br":
            now[name] += 1
            most[name], most_open = max(most[name], now[name]), max(most_open, now.total())
            variants.get(name, set()).add(attributes)
    reopened = sum(min(most[name], 3 * len(variants[name])) for name in variants)
    return len(tags), tags.count(("", "option", "")), most_open, reopened, 0


PARTS = [
    "<div>",
    "</DIV>",
    "<b>",
    "</b>",
    "<font>",
    "<br>",
    "<option>",
    "<script>",
    "</script>",
    "<!--",
    "-->",
    "<!-->",
    "<3",
    "é",
]


@given(st.lists(st.sampled_from([*PARTS, "<b id=1>", "<font a=b>"]), max_size=40).map("".join))
def test_the_survey_counts_as_a_plain_loop_does(html):
    assert survey(html.encode()) == plain_survey(html)
