"""WARC files for the tests. warcio writes them, which textprep does not use."""

import io

from warcio.warcwriter import WARCWriter

from support import texts

HTML = {"Content-Type": "text/html"}


def page(text):
    """Its main text is `text`, if that has only single spaces and newlines."""
    body = text.replace("&", "&amp;").replace("<", "&lt;").replace("\n", "<br>")
    return f"<html><body><nav><a href=/>Home</a></nav><main><p>{body}</p></main></body></html>"


def articles(count, seed=0):
    return [" ".join(text.split()) for text in texts(count, seed)]


def response(body, headers=HTML, status="200 OK"):
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    body = body.encode() if isinstance(body, str) else body
    return f"HTTP/1.1 {status}\r\n{head}\r\n".encode() + body


def warc(responses, gzip=False, crawl="CC-TEST", requests=False, **warc_headers):
    """`responses` are by URL: each is HTML, or the bytes that the server sent."""
    sink = io.BytesIO()
    writer = WARCWriter(sink, gzip=gzip)
    writer.write_record(writer.create_warcinfo_record("a.warc", {"isPartOf": crawl}))
    for url, sent in responses.items():
        blocks = {"request": b"GET / HTTP/1.1\r\n\r\n"} if requests else {}
        blocks["response"] = response(sent) if isinstance(sent, str) else sent
        for kind, block in blocks.items():
            # As a resource, whose block warcio leaves as it is.
            headers = {"WARC-Date": "2024-05-18T01:58:10Z"} | warc_headers
            record = writer.create_warc_record(
                url, "resource", io.BytesIO(block), len(block), "application/http", headers
            )
            record.rec_headers.replace_header("WARC-Type", kind)
            writer.write_record(record)
    return sink.getvalue()


def crawl_of(documents, host="example.org", **options):
    pages = {f"https://{host}/{number}": page(text) for number, text in enumerate(documents)}
    return warc(pages, **options)


def note_of(drop):
    """Of a line of `inspect --dropped --json`."""
    return drop["detail"].rpartition("(")[2][:-1] if drop["detail"].endswith(")") else None
