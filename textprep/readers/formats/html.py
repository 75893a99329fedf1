"""A web page's bytes to its HTML. A job that extracts text reads `.html` files as this format."""

from textprep.readers.formats import Records, Scan, is_utf8
from textprep.readers.problems import NoDocument

MOST_PAGE_BYTES = 5 << 20  # Common Crawl cuts a page there
PAGE_TOO_LARGE = NoDocument("bad_page.too_large", "over 5 MiB")
# Browsers read these as the larger sets that Windows writes under their names.
SUPERSETS = {"gbk": "gb18030", "shift_jis": "cp932", "euc_kr": "cp949", "iso8859-11": "cp874"}
MOST_NULS = 2  # at a page's start. An image or an archive has more


def records(scan: Scan) -> Records:
    body = scan.stream.read(MOST_PAGE_BYTES + 1)
    html = PAGE_TOO_LARGE if len(body) > MOST_PAGE_BYTES else decode_html(body, None)
    yield 1, html if isinstance(html, NoDocument) else {scan.fields[0]: html}


def decode_html(body: bytes, charset: str | None) -> str | NoDocument:
    """`charset` is the one that the server has declared."""
    from resiliparse.parse.encoding import bytes_to_str, detect_encoding, map_encoding_to_html5

    # No text is UTF-8 by chance, and the detector mistakes a page with few accents for another.
    encoding = (
        ("utf-8" if not body.isascii() and is_utf8(body) else None)
        or (charset and map_encoding_to_html5(charset, fallback_utf8=False))
        or str(detect_encoding(body, from_html_meta=True))
    )
    html = bytes_to_str(body, SUPERSETS.get(encoding, encoding), "replace", fallback_encodings=())
    if html.startswith("%PDF-") or html.count("\0", 0, 1000) > MOST_NULS:
        return NoDocument("bad_page.not_html", "it is binary")
    return html
