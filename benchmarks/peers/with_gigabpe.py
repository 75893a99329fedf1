"""Usage: with_gigabpe.py TEXT_FOLDER OUT_FILE"""

import sys
from pathlib import Path

import gigabpe

files = sorted(map(str, Path(sys.argv[1]).iterdir()))
gigabpe.train_tokenizer(files, vocab_size=32_000, output=sys.argv[2], pretokenizer="bytelevel")
