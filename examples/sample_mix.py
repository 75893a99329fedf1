"""Writes made-up web pages and books: python examples/sample_mix.py FOLDER

The pages are in English, German and French, in very unequal amounts. Each has a random `score` from
0 to 5, which stands in for a quality classifier's. Every run writes the same files.
"""

import sys
from pathlib import Path

from sample_crawl import ENGLISH, GERMAN, chance, sentences, write_lines

FRENCH = """
Le meunier, Une jeune boulangère, Notre voisin, La maîtresse, Son frère, Le maire du village
a réparé, a acheté, a décrit, a nettoyé, a vérifié, a dessiné
le vieux bateau, la lourde horloge, la petite voiture, le pont étroit, la fenêtre jaune
près du port, derrière le moulin, sur le marché, à côté de la gare, devant la chapelle
hier soir, lundi dernier, au printemps, après le repas, encore une fois
"""
PAGES = {ENGLISH: 1200, GERMAN: 150, FRENCH: 50}
BOOKS = 60


def page(phrases: str) -> dict[str, str | int]:
    return {"text": sentences(chance.randint(8, 14), phrases), "score": chance.randint(0, 5)}


def book() -> dict[str, str | int]:
    return {"text": "\n".join(sentences(6) for _ in range(chance.randint(4, 40)))}


def main(folder: Path) -> None:
    pages = [page(phrases) for phrases, count in PAGES.items() for _ in range(count)]
    chance.shuffle(pages)
    write_lines(folder / "web.jsonl", pages)
    write_lines(folder / "books.jsonl", [book() for _ in range(BOOKS)])
    print(f"Wrote {len(pages):,} pages and {BOOKS} books to {folder}")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
