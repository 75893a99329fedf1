"""The floor for a crawl: read with fastwarc and extract with resiliparse. One process a core.

Usage: extract_only.py FOLDER
"""

import os
import sys
from multiprocessing import Pool
from pathlib import Path

from fastwarc.warc import ArchiveIterator, WarcRecordType
from resiliparse.extract.html2text import extract_plain_text
from resiliparse.parse.encoding import bytes_to_str, detect_encoding

OPTIONS = {"main_content": True, "alt_texts": False, "list_bullets": False, "comments": False}


def extract(path: Path) -> int:
    characters = 0
    for record in ArchiveIterator(str(path), WarcRecordType.response, auto_decode="all"):
        body = record.reader.read()
        html = bytes_to_str(body, record.http_charset or detect_encoding(body, from_html_meta=True))
        characters += len(extract_plain_text(html, **OPTIONS))
    return characters


if __name__ == "__main__":
    with Pool(len(os.sched_getaffinity(0))) as pool:
        print(sum(pool.map(extract, sorted(Path(sys.argv[1]).iterdir()), chunksize=1)))
