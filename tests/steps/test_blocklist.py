"""`blocklist`: what an entry matches, lists as people save them, and what an edit redoes."""

import gzip

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import build, manifest, settle, snapshot, write
from support.crawls import articles, crawl_of, note_of
from support.records import curate, lines, stored

from textprep import TextprepError
from textprep.engine.gc import gc
from textprep.steps.extract import step as extract

LIST = """\
# A comment
Spam.COM
  blog.host.org   # only this host, and what is below it
www.just-www.net
*.wild.org
0.0.0.0 first.io second.io
||ads.net^
! as ad blockers write one
https://whole-site.org/
bücher.de
192.0.2.7
forum.org/Bad Page/
http://www.forum.org/view?id=7#top
xxx
"""
BLOCKED = [
    *("http://spam.com", "HTTPS://a.b.SPAM.com:8080/x?y", "http://me:pw@spam.com./", "spam.com/a"),
    *("http://blog.host.org/", "http://a.blog.host.org/", "http://www.just-www.net/"),
    *("http://a.wild.org", "http://second.io", "//ads.net/a", "http://whole-site.org/deep/page"),
    *("http://xn--bcher-kva.de/", "http://www.BÜCHER.de/", "http://192.0.2.7/a", "http://a.xxx/"),
    *("https://www.forum.org/bad%20page", "https://forum.org/view?id=7"),
]
KEPT = [
    *("http://notspam.com/", "http://spam.com.evil.org/", "http://a.org/spam.com"),
    *("http://spam.com@a.org/", "http://a.org?to=me@spam.com", "http://host.org/"),
    *("http://other.host.org/", "http://a.just-www.net/", "http://192.0.2.70/"),
    *("http://forum.org/", "http://forum.org/bad%20pages", "http://forum.org/view?id=70"),
    *("http://[::1]/", "not a URL \ud800", "", None),
]


@pytest.fixture
def pages(tmp_path):
    return write(tmp_path / "a.jsonl", lines({"text": "a", "url": url} for url in BLOCKED + KEPT))


def kept(pages, blocklist, **settings):
    ledger = curate(pages, pages.with_name("out"), blocklist=blocklist, **settings).ledger
    return ledger.documents.written, ledger.documents.dropped


SAVED = {
    "plain.txt": LIST.encode(),
    "windows.txt": LIST.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell.txt": LIST.replace("\n", "\r\n").encode("utf-16"),
    "old-mac.txt": LIST.replace("\n", "\r").rstrip().encode(),
    "packed.gz": gzip.compress(LIST.encode()),
}


def test_a_list_blocks_its_entries_and_nothing_else_however_it_is_saved(pages, tmp_path, out):
    versions = set()
    for name, data in SAVED.items():
        assert kept(pages, write(tmp_path / name, data)) == (len(KEPT), {"blocked": len(BLOCKED)})
        assert [record["url"] for record in stored(out)][:-3] == KEPT[:-3]
        versions.add(manifest(out)["settings"]["blocklist"])
    assert len(versions) == 1


def test_several_lists_and_a_folder_of_ut1s(pages, tmp_path, out, dropped):
    write(tmp_path / "ut1/adult/domains", b"spam.com\nnot a domain\n")
    write(tmp_path / "ut1/adult/urls", b"forum.org/view?id=7\n")
    write(tmp_path / "ut1/adult/expressions", b"host.org\n")
    write(tmp_path / "ut1/ads/domains.gz", gzip.compress(b"ads.net\n"))
    write(tmp_path / "ut1/README.txt", b"These lists are for filters.\n")
    kept(pages, [tmp_path / "ut1", write(tmp_path / "mine", b"wild.org")])
    notes = list(map(note_of, dropped(out)))
    assert notes == [*["spam.com"] * 4, "wild.org", "ads.net", "a URL of forum.org"]


def test_another_field_and_a_table(tmp_path):
    table = pa.table({"text": ["a", "b"], "meta": [{"link": "http://spam.com"}, {"link": None}]})
    pq.write_table(table, file := tmp_path / "a.parquet")
    blocklist = write(tmp_path / "list", b"spam.com")
    ledger = build(file, tmp_path / "built", blocklist=blocklist, url_field="meta.link").ledger
    assert ledger.documents.dropped == {"blocked": 1}
    with pytest.raises(TextprepError, match=r"row 1: no field 'url'.*url_field"):
        build(file, tmp_path / "built", blocklist=blocklist)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"a.org\nb.org,adult\n", r"list, line 2: 'b.org,adult' is no domain, host or URL"),
        (b"a.org/forum/*", "line 1: .* is no domain"),
        (b"a.org b.org", "line 1: .* is no domain"),
        ("bücher.de".encode("cp1252"), "line 1: .* in UTF-8"),
        (gzip.compress(b"a.org\n" * 99)[:-9], "list: the gzip archive is cut short"),
        (None, "there is no file .*list"),
    ],
    ids=range(6),
)
def test_a_bad_list_is_refused_with_its_line(data, message, pages, tmp_path):
    with pytest.raises(TextprepError, match=message):
        kept(pages, write(tmp_path / "list", data) if data else tmp_path / "list")


def test_an_edit_redoes_only_the_units_whose_verdicts_change(
    tmp_path, out, small_units, monkeypatch
):
    extracted, honest = [], extract.extract_text
    monkeypatch.setattr(extract, "extract_text", lambda h, e: extracted.append(h) or honest(h, e))
    for seed, host in enumerate("abc"):
        write(tmp_path / f"crawl/{host}.warc", crawl_of(articles(4, seed), f"www.{host}.org"))
    for number, (entries, pages_extracted, units, written) in enumerate(
        [
            ("a.org/1", 11, 3, 11),
            ("a.org/1\nelsewhere.org", 0, 0, 11),
            ("a.org/1\nb.org/0", 3, 1, 10),
            ("# none", 8, 2, 12),
        ]
    ):
        settings = {"blocklist": write(tmp_path / "list", entries.encode())}
        settle()
        extracted.clear()
        expected = build(tmp_path / "crawl", out, dry_run=True, **settings).units_tokenized
        extracted.clear()
        summary = build(tmp_path / "crawl", out, **settings)
        assert (len(extracted), summary.units_tokenized) == (pages_extracted, units)
        assert (summary.ledger.documents.written, expected) == (written, units)
        build(tmp_path / "crawl", tmp_path / f"fresh{number}", **settings)
        assert snapshot(out) == snapshot(tmp_path / f"fresh{number}")
        gc(str(out), None, keep_current=True)


def test_an_append_needs_the_same_entries(tmp_path, pages, out):
    build(pages, out, blocklist=write(tmp_path / "list", b"spam.com"), append=True)
    build(pages, out, blocklist=write(tmp_path / "other", b"# why\nSPAM.com\n"), append=True)
    with pytest.raises(TextprepError, match="These have changed:\n- blocklist"):
        build(pages, out, blocklist=write(tmp_path / "list", b"ads.net"), append=True)


def test_a_list_of_no_bytes_gets_a_warning(tmp_path, out):
    pages = write(tmp_path / "a.jsonl", b'{"text": "a", "url": "https://a.example/"}')
    [warning] = curate(pages, out, blocklist=write(tmp_path / "list.txt", b"")).warnings
    assert "list.txt is empty" in warning
