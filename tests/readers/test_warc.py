"""WARC files: every record is a page, is counted by its reason, or is an error that names it."""

import gzip
import zlib

import brotli
import pytest
import zstandard
from resiliparse.extract.html2text import extract_plain_text
from support import build, data_file, documents, pieces, reference, write
from support.crawls import HTML, articles, crawl_of, note_of, page, response, warc
from support.input_files import tar, wet
from support.records import curate, lines, stored
from warcio.archiveiterator import ArchiveIterator

import textprep
from textprep import TextprepError

TEXT = "Le café d’à côté – “quoted”"
PAGE = page(TEXT).encode()
URL = "https://example.org/a"


def chunked(body):
    parts = [body[:7], body[7:], b""]
    return b"".join(b"%x\r\n%s\r\n" % (len(part), part) for part in parts)


def raw_deflate(body):
    return zlib.compress(body)[2:-4]


def coded(body, content=None, transfer=None):
    codings = {"Content-Encoding": content, "Transfer-Encoding": transfer}
    return response(body, HTML | {name: value for name, value in codings.items() if value})


def read(responses, folder, **options):
    """Each page's text by its URL, and the ledger's drops."""
    file = write(
        folder / "a.warc", warc({"https://other.org/": page("Other"), **responses}, **options)
    )
    dropped = curate(file, folder / "out").ledger.documents.dropped
    assert dropped.pop("not_a_page") >= 1
    return {record["url"]: record["text"] for record in stored(folder / "out")[1:]}, dropped


def test_others_files_give_what_warcio_reads_of_them(out):
    files = sorted([*data_file("warc").iterdir(), data_file("html/articles.warc.gz")])
    expected, others = [], 0
    for file in files:
        with file.open("rb") as stream:
            for record in ArchiveIterator(stream):
                if record.rec_type != "response":
                    others += 1
                    continue
                html = record.content_stream().read().decode()
                options = {"alt_texts": False, "list_bullets": False, "comments": False}
                text = extract_plain_text(html, main_content=True, **options)
                headers = record.rec_headers
                expected.append((headers["WARC-Target-URI"], headers["WARC-Date"], text))
    ledger = curate(files, out).ledger.documents
    assert [(r["url"], r["date"], r["text"]) for r in stored(out)] == expected
    assert (ledger.written, ledger.dropped) == (49, {"not_a_page": others})
    assert [(r["domain"], r["crawl"]) for r in stored(out)[-3:]] == [
        ("iana.org", None),
        ("example.com", "Temporary%20Collection/Recording%20Session"),
        ("an.wikipedia.org", "CC-MAIN-2024-22"),
    ]


def test_a_crawl_builds_with_no_flag_and_its_urls_are_the_ids(tmp_path, out, command):
    texts = articles(5)
    write(tmp_path / "crawl/a.warc.gz", crawl_of(texts, gzip=True, requests=True))
    shown = command("build", tmp_path / "crawl", "-o", out, "--no-eos", "--executor", "inline")
    assert "11 read = 5 written + 6 not a page" in shown
    assert documents(out) == list(map(reference(), texts))
    firsts = [(piece["id"], piece["record"]) for piece in pieces(out) if piece["first"]]
    assert firsts == [(f"https://example.org/{n}", 3 + 2 * n) for n in range(5)]
    textprep.verify(out)


def test_every_way_of_sending_a_body_gives_its_text(tmp_path):
    sent = {
        "gzip": coded(gzip.compress(PAGE), "gzip"),
        "x-gzip": coded(gzip.compress(PAGE), "X-GZIP"),
        "deflate": coded(zlib.compress(PAGE), "deflate"),
        "raw deflate": coded(raw_deflate(PAGE), "deflate"),
        "brotli": coded(brotli.compress(PAGE), "br"),
        "zstd": coded(zstandard.compress(PAGE), "zstd"),
        "chunks": coded(chunked(PAGE), transfer="chunked"),
        "both": coded(chunked(gzip.compress(PAGE)), "gzip", "chunked"),
        "both in one header": coded(chunked(gzip.compress(PAGE)), transfer="gzip, chunked"),
        "stored decoded": coded(PAGE, "gzip", "chunked"),
        "stored without chunks": coded(gzip.compress(PAGE), "gzip", "chunked"),
        "a charset as the coding": coded(PAGE, "UTF-8"),
        "bare newlines": b"HTTP/1.0 200 OK\nContent-Type: text/html\n\n" + PAGE,
        "HTTP/2": b"HTTP/2 200\r\ncontent-type: TEXT/HTML;charset=UTF-8\r\n\r\n" + PAGE,
        "no type": response(PAGE, {}),
        "XHTML": response(PAGE, {"Content-Type": "application/xhtml+xml"}),
    }
    by_url = {f"http://a.org/{name.replace(' ', '-')}": block for name, block in sent.items()}
    assert read(by_url, tmp_path) == (dict.fromkeys(by_url, TEXT), {})


RUSSIAN = "Весной река поднялась, и жители снова построили свою мельницу на высоком берегу."
CHARSETS = [
    # The text, its encoding, what the server says, and what the page says.
    (TEXT, "cp1252", "ISO-8859-1", None),
    (TEXT, "cp1252", None, "latin1"),
    (TEXT, "utf-8", "iso-8859-1", None),
    ("café", "utf-8", None, None),
    (TEXT, "utf-8-sig", "koi8-r", None),
    (TEXT, "utf-16", None, None),
    (RUSSIAN, "koi8-r", '"KOI8-R"', "utf-8"),
    (RUSSIAN, "cp1251", "no-such-charset", "windows-1251"),
    (RUSSIAN, "cp1251", None, None),
    ("春になると川の水が増えた①", "cp932", "Shift_JIS", None),
    ("春になると川の水が増えた", "iso2022_jp", None, "iso-2022-jp"),
    ("春天河水上涨了𠮷", "gb18030", "gb2312", None),
    ("봄에 강물이 불었다 똠", "cp949", None, "euc-kr"),
]


def test_declared_and_detected_charsets(tmp_path):
    sent, expected = {}, {}
    for number, (text, encoding, of_server, of_page) in enumerate(CHARSETS):
        html = (f'<meta charset="{of_page}">' if of_page else "") + page(text)
        kind = "text/html" + (f"; charset={of_server}" if of_server else "")
        sent[f"{URL}{number}"] = response(html.encode(encoding), {"Content-Type": kind})
        expected[f"{URL}{number}"] = text
    # One bad byte must not make the whole page another encoding's.
    sent[URL] = response(PAGE.replace(b"Le", b"L\xff"), {"Content-Type": "text/html;charset=utf8"})
    assert read(sent, tmp_path) == (expected | {URL: TEXT.replace("Le", "L\ufffd")}, {})


def test_what_is_no_page_is_counted_and_listed_by_its_reason(tmp_path, dropped):
    sent = {
        ("bad_page.http_status", "404"): response(PAGE, status="404 Not Found"),
        ("bad_page.http_status", "301"): response(PAGE, status="301 Moved"),
        ("bad_page.not_html", "image/png"): response(b"\x89PNG", {"Content-Type": "image/png"}),
        ("bad_page.not_html", "it is binary"): response(b"%PDF-1.4 <p>no page</p>"),
        ("bad_page.not_html", "it has no Content-Type"): response(b"{}", {}),
        ("bad_page.bad_body", "gzip"): coded(b"\x1f\x8b" + bytes(range(99)), "gzip"),
        ("bad_page.bad_body", "chunked"): coded(chunked(PAGE)[:-30], transfer="chunked"),
        ("bad_page.no_text", None): "<html><script>go()</script></html>",
        ("bad_page.too_large", "over 5 MiB"): coded(gzip.compress(b"<p>" + b"a" * 10**7), "gzip"),
        ("not_a_page", "response"): b"20240518\nexample.org. 60 IN A 192.0.2.1\n",
    }
    by_url = {f"{URL}{number}": block for number, block in enumerate(sent.values())}
    texts, _ = read(by_url, tmp_path)
    listed = [(drop["id"], (drop["reason"], note_of(drop))) for drop in dropped(tmp_path / "out")]
    assert (texts, listed[1:]) == ({}, list(zip(by_url, sent, strict=True)))


def test_the_crawlers_own_finding_outweighs_the_servers_type(tmp_path):
    sent = {URL: response(PAGE, {"Content-Type": "text/plain"})}
    assert read(sent, tmp_path, **{"WARC-Identified-Payload-Type": "text/html"})[0] == {URL: TEXT}


def test_wgets_brackets_and_a_hosts_spelling(tmp_path, out):
    curate(write(tmp_path / "a.warc", warc({"<http://me@WWW.Bücher.de:80/A>": page("a")})), out)
    [record] = stored(out)
    assert (record["url"], record["domain"]) == ("http://me@WWW.Bücher.de:80/A", "xn--bcher-kva.de")


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_cut_off_file_is_an_error_that_names_it(is_compressed, tmp_path, out):
    whole, shorter = (crawl_of(articles(n), gzip=is_compressed) for n in (2, 1))
    start = whole.rindex(b"\x1f\x8b\x08" if is_compressed else b"WARC/1.0")
    for size in [*range(start + 1, len(whole) - 3, 37), len(whole) - 3]:
        with pytest.raises(TextprepError, match=r"cut\.warc\S*[,:] .*(cut short|corrupt)"):
            curate(write(tmp_path / f"cut.warc{'.gz' * is_compressed}", whole[:size]), out)
    write(tmp_path / f"good.warc{'.gz' * is_compressed}", shorter)
    ledger = curate(tmp_path / "*.warc*", out, on_error="skip", max_rejected=1).ledger
    assert (ledger.documents.written, ledger.rejected_files) == (1, 1)


def test_each_file_of_a_mixed_folder_is_read_as_what_it_is(tmp_path, out):
    plain = "x <b>stays</b>\nas it is"
    write(tmp_path / "in/a.warc.zst", zstandard.compress(crawl_of(["a page"])))
    write(tmp_path / "in/b.warc.wet.gz", wet([plain], gzip=True))
    curate(tmp_path / "in", out)
    write(tmp_path / "in/c.jsonl", lines([{"text": plain}]))
    curate(tmp_path / "in", out)
    assert [record["text"] for record in stored(out)] == ["a page", plain, plain]


@pytest.mark.parametrize("name", ["download.gz", "a.tar"])
def test_a_crawl_under_another_name_asks_for_the_flag(name, tmp_path, out):
    data = crawl_of(["a page"], gzip=True)
    file = write(tmp_path / name, tar({"a.warc.gz": data}) if name == "a.tar" else data)
    with pytest.raises(TextprepError, match=r"raw pages.*extract='resiliparse'"):
        curate(file, out)
    curate(file, out, extract="resiliparse")
    assert [record["text"] for record in stored(out)] == ["a page"]


def test_requests_do_not_count_toward_max_dropped(tmp_path, out):
    file = write(tmp_path / "a.warc", crawl_of(["a", "b", "c", ""], requests=True))
    build(file, out, max_dropped=0.3)
    with pytest.raises(TextprepError, match=r"25\.0% of the 4 documents"):
        build(file, out, max_dropped=0.2)
