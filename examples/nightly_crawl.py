"""Stands in for a crawler: prints made-up pages as JSON Lines, the same ones for the same day.

docs/walkthrough-nightly.md uses it: python examples/nightly_crawl.py monday > monday.jsonl
"""

import argparse
import json
import random

PAGES = 400
SENTENCES_PER_PAGE = 20
PLACES = ["the harbour", "the old mill", "the north bridge", "the orchard", "the market square"]
WEATHER = ["light rain", "a clear sky", "thick fog", "a cold wind", "some snow"]


def page(draw: random.Random) -> str:
    return " ".join(
        f"At {draw.randrange(24)}:00 {draw.choice(PLACES)} had {draw.choice(WEATHER)}."
        for _ in range(SENTENCES_PER_PAGE)
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("day", help="any word, which seeds the pages")
    draw = random.Random(parser.parse_args().day)
    for _ in range(PAGES):
        print(json.dumps({"text": page(draw)}))
