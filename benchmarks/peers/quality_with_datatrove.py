"""Usage: quality_with_datatrove.py PAGES.jsonl

Runs datatrove's stock quality filters, which split words with spaCy, and prints one JSON object:

    bytes              the UTF-8 size of the texts
    verdicts           by rule set, for each page null if it is kept, or else datatrove's reason
    cpu_seconds_alone  by rule set, for all pages
    kept, cpu_seconds  when the four run in a row, as in a pipeline. A dropped page then goes no
                       further, and the first two share their words
"""

import json
import sys
import time

from datatrove.data import Document
from datatrove.pipeline import filters
from datatrove.utils.text import split_into_words

FILTERS = {
    "gopher": filters.GopherQualityFilter(),
    "gopher-repetition": filters.GopherRepetitionFilter(),
    "c4": filters.C4QualityFilter(),
    "fineweb": filters.FineWebQualityFilter(),
}


def first_reason(chain, text):
    document = Document(text, id="")
    for rule_set in chain:
        if (verdict := rule_set.filter(document)) is not True:
            return verdict[1]
    return None


def judged(chain, texts):
    """Each text's verdict, and the CPU seconds for all."""
    start = time.process_time()
    verdicts = [first_reason(chain, text) for text in texts]
    return verdicts, time.process_time() - start


if __name__ == "__main__":
    [path] = sys.argv[1:]
    with open(path, "rb") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    split_into_words("Loading spaCy is not timed.")
    alone = {name: judged([rule_set], texts) for name, rule_set in FILTERS.items()}
    verdicts, seconds = judged(FILTERS.values(), texts)
    result = {
        "bytes": sum(len(text.encode()) for text in texts),
        "verdicts": {name: found[0] for name, found in alone.items()},
        "cpu_seconds_alone": {name: found[1] for name, found in alone.items()},
        "kept": verdicts.count(None),
        "cpu_seconds": seconds,
    }
    print(json.dumps(result))
