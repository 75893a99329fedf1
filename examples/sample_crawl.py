"""Writes a small made-up web crawl, and a benchmark: python examples/sample_crawl.py FOLDER

The same pages go into WARC files as HTML, and into JSON Lines as text. Every curation step has
something to find in them. A page's URL says which kind of page it is, so you can check what each
step caught. The seed is fixed, so every run writes the same files.
"""

import gzip
import html
import json
import random
import sys
from pathlib import Path

FILES = 4
chance = random.Random(0)

# A sentence takes one phrase from each line.
ENGLISH = """
The miller, A young baker, Our neighbour, The old pilot, A teacher, The council, Her brother
repaired, painted, measured, bought, described, cleaned, inspected, borrowed, moved, sketched, found
the, that, another, one, their, his
wooden, narrow, broken, heavy, famous, empty, yellow, modern, rusty, small, forgotten, expensive
boat, gate, clock, wagon, bridge, ladder, engine, table, lantern, fence, piano, stove, window, cart
near the, behind the, beside the, outside the, close to the, in front of the, far from the
harbour, school, market, station, library, orchard, chapel, river, bakery, museum, castle, farm
last spring, on Monday, before dawn, with great care, after lunch, in winter, and went home, again
"""
GERMAN = """
Der Müller, Eine junge Bäckerin, Unser Nachbar, Die Lehrerin, Ihr Bruder, Der Bürgermeister
reparierte, kaufte, beschrieb, putzte, prüfte, zeichnete
gestern, am Montag, im Frühling, nach dem Essen, schon wieder
das alte Boot, die schwere Uhr, den kleinen Wagen, die schmale Brücke, das gelbe Fenster
am Hafen, hinter der Schule, auf dem Markt, neben dem Bahnhof, vor der Kirche
"""
MENU = ["Home", "About us", "Our products", "Latest news", "Contact us", "Sign in", "Your basket"]
BANNER = "This site uses cookies to improve your visit."
SITES = {"german": "zeitung.example", "spam": "shop.watches.example", "mirror": "copies.example"}
PAGE = """<!doctype html><html><head><title>A page</title><script>track()</script></head><body>
<nav><a href="/">News</a> <a href="/sport">Sport</a></nav><main><p>{}</p></main>
<footer><a href="/legal">Legal notice</a></footer></body></html>"""
QUESTIONS = [
    "A baker sells 14 loaves on Monday and twice as many on Tuesday. How many is that in all?",
    "A train leaves at nine and covers 180 miles in three hours. What is its average speed?",
    "Seven friends share 91 marbles equally among themselves. How many does each one get?",
    "A garden is twelve metres long and five metres wide. How much fence goes around it?",
]


def sentences(count: int, phrases: str = ENGLISH) -> str:
    slots = [line.split(", ") for line in phrases.strip().splitlines()]
    return " ".join(" ".join(map(chance.choice, slots)) + "." for _ in range(count))


def article(*last_lines: str) -> str:
    paragraphs = [sentences(chance.randint(3, 6)) for _ in range(chance.randint(3, 8))]
    return "\n".join(["Home", BANNER, *paragraphs, *last_lines])


def brief() -> str:
    """Good prose, but just too short for Gopher's 50 words."""
    return f"{sentences(3)} Nobody objected. It went well."


def spam() -> str:
    return "\n".join([sentences(2), *["Buy the best watches at the lowest prices today!"] * 12])


def with_address(number: int) -> str:
    return article(f"Please write to editor{number}@example.org with any corrections.")


def pages() -> list[dict[str, str | int]]:
    articles = [article() for _ in range(700)]
    texts_by_kind = {
        "article": articles,
        "contact": [with_address(number) for number in range(25)],
        "missing": ["Sorry, we could not find that page."] * 30,
        "german": [sentences(12, GERMAN) for _ in range(60)],
        "menu": ["\n".join(chance.sample(MENU, len(MENU))) for _ in range(30)],
        "spam": [spam() for _ in range(30)],
        "brief": [brief() for _ in range(50)],
        "mirror": articles[:40],
        "repost": [f"{text}\nShared by a reader." for text in articles[40:70]],
        "homework": [article(f"Can anyone help? {QUESTIONS[n % 3]}") for n in range(5)],
    }
    return [
        {
            "url": f"https://{SITES.get(kind, 'news.example')}/{kind}/{number}",
            "status": 404 if kind == "missing" else 200,
            "text": text,
        }
        for kind, texts in texts_by_kind.items()
        for number, text in enumerate(texts)
    ]


def write_lines(path: Path, records: list[dict[str, str | int]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def warc_record(kind: str, block: str, url: object = None) -> bytes:
    """Each is compressed by itself, as in Common Crawl's files."""
    headers = f"WARC/1.0\r\nWARC-Type: {kind}\r\nWARC-Date: 2024-05-18T01:58:10Z\r\n"
    headers += f"WARC-Target-URI: {url}\r\nContent-Type: application/http\r\n" if url else ""
    headers += f"Content-Length: {len(block.encode())}\r\n"
    return gzip.compress(f"{headers}\r\n{block}\r\n\r\n".encode(), mtime=0)


def write_warc(path: Path, records: list[dict[str, str | int]]) -> None:
    parts = [warc_record("warcinfo", "isPartOf: SAMPLE\r\n")]
    for record in records:
        body = PAGE.format(html.escape(str(record["text"])).replace("\n", "<br>"))
        answer = f"HTTP/1.1 {record['status']}\r\nContent-Type: text/html\r\n\r\n{body}"
        parts.append(warc_record("request", "GET / HTTP/1.1\r\n\r\n", record["url"]))
        parts.append(warc_record("response", answer, record["url"]))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(parts))


def main(folder: Path) -> None:
    crawl = pages()
    chance.shuffle(crawl)
    for number in range(FILES):
        write_lines(folder / "pages" / f"{number}.jsonl", crawl[number::FILES])
        write_warc(folder / "warc" / f"{number}.warc.gz", crawl[number::FILES])
    write_lines(folder / "quiz.jsonl", [{"question": question} for question in QUESTIONS])
    print(f"Wrote {len(crawl):,} pages and {len(QUESTIONS)} questions to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
